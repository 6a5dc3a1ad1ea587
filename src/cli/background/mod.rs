//! Commands for tasks that run in the background.

mod attach;
pub mod cells;
mod exec;
mod rm;
mod stop;
mod transcript;
mod wait;
mod watch;

use crate::flow::Result;
use crate::flow::context::Invocation;
use crate::flow::failure::Exit;

/// The commands that follow, enter, end and remove tasks.
#[derive(clap::Subcommand)]
pub enum Command {
    Watch(watch::Arguments),
    Attach(attach::Arguments),
    Wait(wait::Arguments),
    Stop(stop::Arguments),
    Exec(exec::Arguments),
    Transcript(transcript::Arguments),
    Rm(rm::Arguments),
}

pub fn run(invocation: &Invocation, command: Command) -> Result<Exit> {
    match command {
        Command::Attach(arguments) => return attach::run(invocation, arguments),
        Command::Wait(arguments) => return wait::run(invocation, arguments),
        Command::Watch(_) => watch::run(invocation),
        Command::Stop(arguments) => stop::run(invocation, arguments),
        Command::Exec(arguments) => exec::run(invocation, arguments),
        Command::Transcript(arguments) => transcript::run(invocation, arguments),
        Command::Rm(arguments) => rm::run(invocation, arguments),
    }
    .map(|()| Exit::Done)
}
