//! Commands about what an agent may reach.

mod allow;
mod auth;
mod logs;
mod secrets;
pub mod trust;

use crate::flow::Result;
use crate::flow::context::Invocation;
use crate::flow::failure::Exit;

/// The commands about what a sandbox may reach.
#[derive(clap::Subcommand)]
pub enum Command {
    Trust(trust::Arguments),
    Auth(auth::Arguments),
    Secrets(secrets::Arguments),
    Allow(allow::Arguments),
    Logs(logs::Arguments),
}

pub fn run(invocation: &Invocation, command: Command) -> Result<Exit> {
    match command {
        Command::Trust(arguments) => trust::run(invocation, arguments),
        Command::Auth(arguments) => auth::run(arguments),
        Command::Secrets(arguments) => secrets::run(invocation, arguments),
        Command::Allow(arguments) => allow::run(invocation, arguments),
        Command::Logs(arguments) => logs::run(invocation, arguments),
    }
    .map(|()| Exit::Done)
}
