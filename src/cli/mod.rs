//! The command line. It parses the arguments, runs one command, and returns its exit code.

mod access;
pub mod acp;
mod attempts;
mod background;
mod help;
mod machine;
mod patch;
mod plan;
mod revise;
mod settings;
mod shell;
mod task;

use std::process::ExitCode;

use clap::{FromArgMatches, Parser, Subcommand};

use ftl_core::domain::io_error::IoContext;
use ftl_guest::proxy_socket;

use crate::flow::context::{Invocation, redaction};
use crate::flow::detach::Detacher;
use crate::flow::failure::Exit;
use crate::flow::{Failure, Result, interrupt};
use crate::ui;

/// Run coding agents in a sandbox, and bring back only a patch that you review
#[derive(Parser)]
#[command(name = "ftl", bin_name = "ftl", version)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Task(task::Command),
    #[command(flatten)]
    Background(background::Command),
    #[command(flatten)]
    Patch(patch::Command),
    #[command(flatten)]
    Revise(revise::Command),
    #[command(flatten)]
    Attempts(attempts::Command),
    #[command(flatten)]
    Plan(plan::Command),
    #[command(flatten)]
    Access(access::Command),
    #[command(flatten)]
    Machine(machine::Command),
    #[command(flatten)]
    Settings(settings::Command),
    Acp(acp::Arguments),
}

pub fn main() -> ExitCode {
    keep_freed_memory();
    if std::env::args_os()
        .nth(1)
        .is_some_and(|first| first == ftl_guest::ARGUMENT)
    {
        if let Err(error) = proxy_socket::hand_out_proxy_port() {
            ui::error(format!("the guest cannot open the proxy's port: {error}"));
            return ExitCode::FAILURE;
        }
        return ftl_guest::main();
    }
    let mut invocation = Invocation::default();
    let command = parse().command;
    let ran = allow_detaching(&mut invocation, command.as_ref())
        .and_then(|()| dispatch(&invocation, command));
    let exit = ran.unwrap_or_else(|failure| {
        show_error(&failure);
        failure.exit
    });
    invocation.flush().iter().for_each(warn_of);
    ftl_core::runtime::let_tasks_finish();
    ExitCode::from(exit as u8)
}

/// Tells glibc to keep freed memory. By default it returns each large buffer to the kernel, and
/// then faults its pages in again for the next one.
fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: takes no pointers, and no other thread runs yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

/// Parses the command line, or prints help or an error and exits. It also accepts `--config aws`,
/// which is how the Python FTL spelled `config --aws`.
fn parse() -> Arguments {
    let mut words: Vec<_> = std::env::args_os().collect();
    if words
        .get(1..3)
        .is_some_and(|two| two == ["--config", "aws"])
    {
        words[1] = "config".into();
        words[2] = "--aws".into();
    }
    let mut matches = help::command().get_matches_from(words);
    Arguments::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit())
}

/// Prepares for going into the background, if the user gave `-d` or could ask for it with a key.
/// This must come before any thread is started.
fn allow_detaching(invocation: &mut Invocation, command: Option<&Command>) -> Result<()> {
    let at_once = match command {
        Some(Command::Task(task::Command::Code(code))) => code.flags.detach,
        Some(Command::Task(task::Command::Run(run))) => run.flags.detach,
        Some(Command::Attempts(attempts::Command::Fork(fork))) => fork.live,
        Some(Command::Patch(patch::Command::Review(_))) => false,
        _ => return Ok(()),
    };
    if at_once || ui::prompt::has_terminal() {
        invocation.detacher = Some(Detacher::split(at_once).doing("start a process")?);
    }
    Ok(())
}

fn dispatch(invocation: &Invocation, command: Option<Command>) -> Result<Exit> {
    start_debug_log()?;
    interrupt::install().doing("handle signals")?;
    // Recover from an interrupted apply before anything else. `undo` does that itself. `check` runs
    // in git's hooks and `completions` on a Tab, where no file may change.
    use patch::Command::{Check, Undo};
    use settings::Command::Completions;
    if !matches!(
        command,
        Some(Command::Patch(Undo | Check(_)) | Command::Settings(Completions(_)))
    ) {
        patch::undo::recover_first(invocation);
    }
    let Some(command) = command else {
        return shell::run(invocation);
    };
    match command {
        Command::Task(command) => task::run(invocation, command),
        Command::Background(command) => background::run(invocation, command),
        Command::Patch(command) => patch::run(invocation, command),
        Command::Revise(command) => revise::run(invocation, command),
        Command::Attempts(command) => attempts::run(invocation, command),
        Command::Plan(command) => plan::run(invocation, command),
        Command::Access(command) => access::run(invocation, command),
        Command::Settings(command) => settings::run(invocation, command),
        Command::Machine(command) => machine::run(invocation, command),
        Command::Acp(arguments) => acp::run(arguments),
    }
}

fn start_debug_log() -> Result<()> {
    let level = std::env::var_os("FTL_LOG").unwrap_or_default();
    if level.eq_ignore_ascii_case("debug") {
        ui::debug_log::start();
    } else if !level.is_empty() {
        return Err(Failure::usage("FTL_LOG has a value that FTL does not know")
            .hint("set FTL_LOG=debug for a diagnostic log on stderr, or unset it"));
    }
    Ok(())
}

/// Calls `act` for every item, even if it fails for some. Returns the last failure, and warns of the
/// others.
fn each_or_warn<T>(items: &[T], act: impl Fn(&T) -> Result<()>) -> Result<()> {
    let mut failures: Vec<_> = items.iter().filter_map(|item| act(item).err()).collect();
    let last = failures.pop();
    failures.iter().for_each(warn_of);
    last.map_or(Ok(()), Err)
}

/// Prints a failure that ends the command.
fn show_error(failure: &Failure) {
    let failure = redaction::masked(failure);
    if failure.exit != Exit::Interrupted {
        ui::error(&failure.message);
    }
    explain(&failure);
}

/// Prints a failure that does not end the command.
fn warn_of(failure: &Failure) {
    warn_in(&Invocation::default(), failure);
}

/// Like [`warn_of`], and masks the secrets of the project that `invocation` works in.
fn warn_in(invocation: &Invocation, failure: &Failure) {
    let failure = redaction::masked_for(invocation, failure);
    ui::warn(&failure.message);
    explain(&failure);
}

/// Prints a failure's details and hints.
fn explain(failure: &Failure) {
    failure.details.iter().for_each(ui::detail);
    failure.hints.iter().for_each(ui::hint);
}
