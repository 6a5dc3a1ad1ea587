//! Commands that act on a goal, and reach other people.

mod contacts;
mod goal;
mod pr;
mod recipients;
mod show;
mod steps;

use crate::flow::Result;
use crate::flow::context::Invocation;
use crate::flow::failure::Exit;

/// The commands for plans, pull requests and contacts.
#[derive(clap::Subcommand)]
pub enum Command {
    Plan(goal::Arguments),
    Pr(pr::Arguments),
    Contacts(contacts::Arguments),
}

pub fn run(invocation: &Invocation, command: Command) -> Result<Exit> {
    match command {
        Command::Plan(arguments) => goal::run(invocation, arguments),
        Command::Pr(arguments) => pr::run(invocation, arguments).map(|()| Exit::Done),
        Command::Contacts(arguments) => contacts::run(invocation, arguments).map(|()| Exit::Done),
    }
}
