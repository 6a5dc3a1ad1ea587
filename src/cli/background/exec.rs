use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::sync::Arc;

use ftl_core::domain::id::TaskName;

use crate::flow::Result;
use crate::flow::background::visit::{self, Console};
use crate::flow::context::{Invocation, Project};
use crate::flow::exec::input;
use crate::flow::records::tasks;
use crate::ui::progress::Progress;
use crate::ui::terminal::TerminalPassthrough;
use crate::ui::{To, prompt};

/// Run a command in a running task's sandbox
///
/// The command has the agent's folder and variables, and what it changes becomes part of the
/// patch. FTL exits with the command's exit code.
#[derive(clap::Args)]
pub struct Arguments {
    /// A running task
    name: TaskName,
    /// The program and its arguments, after `--`
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(invocation: &Invocation, Arguments { name, command }: Arguments) -> Result<()> {
    let project = Project::here(invocation)?;
    let task = tasks::find(&project, &name)?.task;
    let console = if prompt::has_terminal() && io::stdout().is_terminal() {
        Console::Terminal(Arc::new(TerminalPassthrough::default()))
    } else if io::stdin().is_terminal() {
        Console::Piped(input::from_reader(io::empty()))
    } else {
        Console::Piped(input::from_reader(io::stdin()))
    };
    let output = Progress::new(false, To::Stdout);
    match visit::exec(&project, &task, command, console, &output)? {
        0 => Ok(()),
        // The guest chose the number, and one that does not fit a byte could read as 0.
        code => std::process::exit(if (1..=255).contains(&code) { code } else { 255 }),
    }
}
