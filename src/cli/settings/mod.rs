//! Commands about FTL's own settings and help.

mod aws;
mod completions;
mod config;
mod man;

use crate::flow::Result;
use crate::flow::context::Invocation;
use crate::flow::failure::Exit;

/// The commands for settings, shell completions and the man page.
#[derive(clap::Subcommand)]
pub enum Command {
    Config(config::Arguments),
    Completions(completions::Arguments),
    Man(man::Arguments),
}

pub fn run(invocation: &Invocation, command: Command) -> Result<Exit> {
    match command {
        Command::Config(arguments) => config::run(invocation, arguments),
        Command::Completions(arguments) => completions::run(arguments),
        Command::Man(arguments) => man::run(arguments),
    }
    .map(|()| Exit::Done)
}
