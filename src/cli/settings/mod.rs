//! Commands about FTL's own settings and help.

mod aws;
mod config;
mod generate;

use crate::flow::Result;
use crate::flow::context::Invocation;
use crate::flow::failure::Exit;

/// The commands for settings, shell completions and the man page.
#[derive(clap::Subcommand)]
pub enum Command {
    Config(config::Arguments),
    Completions(generate::Completions),
    Man(generate::Man),
}

pub fn run(invocation: &Invocation, command: Command) -> Result<Exit> {
    match command {
        Command::Config(arguments) => config::run(invocation, arguments),
        Command::Completions(arguments) => generate::completions(arguments),
        Command::Man(arguments) => generate::man(arguments),
    }
    .map(|()| Exit::Done)
}
