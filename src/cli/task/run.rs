use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::sync::Arc;

use super::start::{Flags, start, start_attempts};
use crate::cli::access::trust::trusted_context;
use crate::flow::Result;
use crate::flow::context::Invocation;
use crate::flow::exec::drive::InputSource;
use crate::flow::exec::screen::Screen;
use crate::flow::exec::work::Work;
use crate::flow::failure::Exit;
use crate::ui::prompt;
use crate::ui::terminal::TerminalPassthrough;

/// Run any command in a sandbox, and keep its changes as a task
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub flags: Flags,
    /// The program and its arguments, after `--`
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<Exit> {
    let context = trusted_context(invocation)?;
    let flags = &arguments.flags;
    let after = &arguments.flags.after;
    let is_single = flags.count.is_none();
    let has_screen = prompt::has_terminal() && io::stdout().is_terminal() && !after.json;
    let terminal = (has_screen && is_single).then(|| Arc::new(TerminalPassthrough::default()));
    let attached = match &terminal {
        Some(terminal) => {
            InputSource::Terminal(Screen::new(terminal.clone(), invocation.detacher.clone()))
        }
        None if !is_single || flags.detach || after.review || io::stdin().is_terminal() => {
            InputSource::Text(String::new())
        }
        None => InputSource::Stdin,
    };
    let work = Work::Command {
        arguments: arguments.command,
        attached,
    };
    if is_single {
        start(&context, work, flags, terminal)
    } else {
        start_attempts(&context, &[work], flags)
    }
}
