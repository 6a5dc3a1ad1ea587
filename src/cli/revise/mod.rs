//! Commands that change a task's patch without an agent.

use crate::flow::Result;
use crate::flow::context::Invocation;
use crate::flow::failure::Exit;

/// The commands that edit a task, and bring it up to date.
#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(_invocation: &Invocation, command: Command) -> Result<Exit> {
    match command {}
}
