//! Joins a turn that another process runs: to follow it, or to run a command beside its agent.

use std::ffi::OsString;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::id::TaskName;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::Task;
use ftl_core::domain::terminal::Terminal;
use ftl_core::runtime;
use ftl_guest::protocol::Input;

use super::{supervisor_ended, turns_of, unreachable_supervisor};
use crate::flow::context::Project;
use crate::flow::exec::keyboard::{self, Keyboard, Typed};
use crate::flow::exec::screen::MAKE_ROOM;
use crate::flow::interrupt::InterruptListener;
use crate::flow::supervisor::client::{self, Connection};
use crate::flow::supervisor::messages::{FromViewer, Reply, Request};
use crate::flow::supervisor::queue::Place;
use crate::flow::{Failure, Result};

/// Why the user is no longer following a turn.
#[derive(PartialEq, Eq)]
pub enum Parting {
    TurnEnded,
    /// They pressed Ctrl-\, or closed their terminal.
    Left,
    /// They pressed Ctrl-C.
    Interrupted,
}

/// Shows the turn at `place` until it ends or the user leaves. `show_progress` is told whether an
/// agent reports its steps, and returns where the events go. A program that has a screen gets the
/// user's `terminal`.
pub fn attach(
    project: &Project,
    name: &TaskName,
    place: &Place,
    terminal: Option<Arc<dyn Terminal>>,
    show_progress: impl FnOnce(bool) -> Arc<dyn Reporter>,
) -> Result<Parting> {
    let mut interrupts = InterruptListener::catch(&project.stop).doing("handle signals")?;
    let quit = runtime::block_on(async { signal(SignalKind::quit()) }).flatten();
    let mut quit = quit.doing("handle signals")?;
    let has_terminal = terminal.is_some();
    let mut connection = match Connection::open(place, &Request::Attach { has_terminal }) {
        Err(_) if !place.is_held() => return Ok(Parting::TurnEnded),
        other => other.map_err(|error| unreachable_supervisor(name, &error))?,
    };
    let (for_ftl, mut keys_for_ftl) = mpsc::unbounded_channel();
    let mut show_progress = Some(show_progress);
    let mut reporter = None;
    let mut keyboard = None;
    let parting = loop {
        let next = runtime::block_on(async {
            loop {
                tokio::select! {
                    biased;
                    () = interrupts.next() => break Err(Parting::Interrupted),
                    _ = quit.recv() => break Err(Parting::Left),
                    Some(typed) = keys_for_ftl.recv() => match typed {
                        Typed::Escape => drop(client::call(place, &Request::Stop).await),
                        _ => break Err(Parting::Left),
                    },
                    reply = connection.replies.recv() => break reply.ok_or(Parting::TurnEnded),
                }
            }
        });
        match (next.doing("start the async runtime")?, &reporter, &terminal) {
            (Err(parting), ..) => break parting,
            (Ok(Reply::Status(status)), ..) => {
                reporter = show_progress.take().map(|show| show(status.reports_steps));
            }
            (Ok(Reply::Event(event)), Some(reporter), _) => reporter.report(event),
            (Ok(Reply::Ask(question)), Some(reporter), Some(_)) => {
                let reporter = reporter.clone();
                let sender = connection.sender.clone();
                std::thread::spawn(move || {
                    let answer = question
                        .host
                        .parse()
                        .ok()
                        .and_then(|host| reporter.ask(&host));
                    let _ = sender.blocking_send(FromViewer::Answer(question.number, answer));
                });
            }
            (Ok(Reply::Drawn(output)), _, Some(terminal)) => {
                if keyboard.is_none() {
                    let sender = connection.sender.clone();
                    keyboard = Some(pass_keys(
                        terminal,
                        sender,
                        FromViewer::Input,
                        for_ftl.clone(),
                    )?);
                }
                terminal.draw(&output);
            }
            (Ok(Reply::ScreenClosed), ..) => keyboard = None,
            _ => {}
        }
    };
    // This goes first, so that a question which is still on the screen stays open for others.
    drop(connection);
    if let Some((keyboard, terminal)) = keyboard.zip(terminal) {
        drop(keyboard);
        terminal.draw(MAKE_ROOM);
    }
    Ok(parting)
}

/// Takes the terminal, and sends its size and keys to the program. Other keys go to `for_ftl`.
fn pass_keys<Sent: Send + 'static>(
    terminal: &Arc<dyn Terminal>,
    sender: mpsc::Sender<Sent>,
    wrap: fn(Input) -> Sent,
    for_ftl: mpsc::UnboundedSender<Typed>,
) -> Result<Keyboard> {
    let handle = move |typed| match typed {
        Typed::Input(input) => drop(sender.try_send(wrap(input))),
        other => drop(for_ftl.send(other)),
    };
    handle(Typed::Input(Input::Resize(keyboard::size(&**terminal))));
    Ok(Keyboard::attach(terminal.clone(), handle).doing("use the terminal")?)
}

/// Where a command that runs beside the agent gets its input.
pub enum Console {
    Terminal(Arc<dyn Terminal>),
    Piped(mpsc::Receiver<Input>),
}

/// Runs a command in the task's sandbox, and returns its exit code. Without a terminal, its output
/// goes to `reporter`.
pub fn exec(
    project: &Project,
    task: &Task,
    command: Vec<OsString>,
    console: Console,
    reporter: &dyn Reporter,
) -> Result<i32> {
    let name = &task.name;
    let cannot_enter = |cause: &str| {
        Failure::refused(format!("cannot run a command in `{name}`: {cause}")).hint(format!(
            "`ftl run --continue {name} -- COMMAND` runs it as a turn of the task"
        ))
    };
    let place = turns_of(project, task).into_iter().next();
    let place = place.ok_or_else(|| cannot_enter(&format!("it is {}, not running", task.state)))?;
    let (terminal, piped) = match console {
        Console::Terminal(terminal) => (Some(terminal), None),
        Console::Piped(input) => (None, Some(input)),
    };
    let request = Request::Exec {
        arguments: command
            .into_iter()
            .map(|word| word.into_encoded_bytes().into())
            .collect(),
        terminal: terminal.as_deref().map(keyboard::size),
    };
    let mut interrupts = InterruptListener::catch(&project.stop).doing("handle signals")?;
    let connection = Connection::open(&place, &request);
    let mut connection = connection.map_err(|error| unreachable_supervisor(name, &error))?;
    let sender = connection.sender.clone();
    let (for_ftl, mut keys_for_ftl) = mpsc::unbounded_channel();
    let attach = |terminal| pass_keys(terminal, sender.clone(), |input| input, for_ftl);
    let _keyboard = terminal.as_ref().map(attach).transpose()?;
    if let Some(mut input) = piped {
        std::thread::spawn(move || {
            let chunks = std::iter::from_fn(|| input.blocking_recv());
            let _ = chunks
                .chain([Input::End])
                .try_for_each(|chunk| sender.blocking_send(chunk));
        });
    }
    loop {
        let next = runtime::block_on(async {
            tokio::select! {
                biased;
                () = interrupts.next() => Err(Failure::interrupted()),
                Some(_) = keys_for_ftl.recv() => Err(Failure::interrupted()),
                reply = connection.replies.recv() => reply.ok_or_else(|| supervisor_ended(name)),
            }
        });
        match (next.doing("start the async runtime")??, &terminal) {
            (Reply::Stdout(data) | Reply::Stderr(data), Some(terminal)) => terminal.draw(&data),
            (Reply::Stdout(data), None) => reporter.report(Event::Stdout(data.into())),
            (Reply::Stderr(data), None) => reporter.report(Event::Stderr(data.into())),
            (Reply::Exited(code), _) => return Ok(code),
            (Reply::Failed(cause), _) => return Err(cannot_enter(&cause)),
            _ => {}
        }
    }
}
