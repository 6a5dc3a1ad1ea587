//! Answers the requests on a supervisor's control socket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{mpsc, oneshot};
use tokio::task::block_in_place;

use ftl_core::domain::event::Event;
use ftl_core::runtime;
use ftl_guest::protocol::{Command, Input, Role, TerminalSize, receive, send};
use ftl_sandbox::session::Output;

use super::messages::{FromViewer, Inspection, Reply, Request};
use super::transcript::Kind;
use super::{SandboxAccess, SandboxState, Supervisor, socket};
use crate::flow::exec::screen::{Drawing, Screen};

const TURN_ENDED: &str = "its agent or command has ended";

pub async fn serve(listener: UnixListener, supervisor: Arc<Supervisor>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if socket::is_own_user(&stream) => {
                runtime::spawn(answer(stream, supervisor.clone()));
            }
            Ok(_) => {}
            // The process is out of descriptors, so wait for a connection to close.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn answer(mut stream: UnixStream, supervisor: Arc<Supervisor>) -> io::Result<()> {
    let reply = match receive(&mut stream).await? {
        Request::Status => Reply::Status(supervisor.status()),
        Request::Stop => {
            supervisor.stop.cancel();
            Reply::Done
        }
        Request::Answer(number, answer) => {
            if block_in_place(|| supervisor.answer(number, Some(answer))) {
                Reply::Done
            } else {
                Reply::Failed("that question is no longer open".into())
            }
        }
        Request::Attach { has_terminal } => {
            return attach(&mut stream, &supervisor, has_terminal).await;
        }
        Request::Exec {
            arguments,
            terminal,
        } => exec(&mut stream, &supervisor, arguments, terminal)
            .await
            .unwrap_or_else(Reply::Failed),
        Request::Inspect(inspection) => inspect(&supervisor, inspection)
            .await
            .unwrap_or_else(Reply::Failed),
    };
    send(&mut stream, &reply).await
}

/// Waits until the turn's sandbox is up. The error says why it cannot be entered.
async fn sandbox_of(supervisor: &Supervisor) -> Result<SandboxAccess, String> {
    if supervisor.state().is_queued {
        return Err("it is queued, and has no sandbox yet".into());
    }
    let mut states = supervisor.sandbox.subscribe();
    let started = states.wait_for(|state| !matches!(state, SandboxState::NotStarted));
    match started.await.as_deref() {
        Ok(SandboxState::Open(access)) => Ok(access.clone()),
        _ => Err(TURN_ENDED.into()),
    }
}

async fn inspect(supervisor: &Supervisor, inspection: Inspection) -> Result<Reply, String> {
    let is_open = matches!(*supervisor.sandbox.borrow(), SandboxState::Open(_));
    if matches!(inspection, Inspection::Conversation) && !is_open {
        return Ok(Reply::Work(Bytes::new()));
    }
    let (sender, result) = oneshot::channel();
    let _ = sandbox_of(supervisor)
        .await?
        .inspections
        .send(Some((inspection, sender)));
    let found = result.await.map_err(|_| TURN_ENDED)?;
    found.map(Reply::Work).map_err(|failure| failure.message)
}

/// Runs a command beside the agent. It is killed if the client goes away.
async fn exec(
    stream: &mut UnixStream,
    supervisor: &Supervisor,
    arguments: Vec<Bytes>,
    terminal: Option<TerminalSize>,
) -> Result<Reply, String> {
    let access = sandbox_of(supervisor).await?;
    let line = arguments.join(&b' ');
    let note = format!(
        "you ran this in the sandbox: {}",
        String::from_utf8_lossy(&line)
    );
    supervisor.transcript.add(Kind::Note, &note);
    let command = Command {
        arguments,
        environment: access.environment,
        folder: access.folder,
        terminal,
    };

    let (mut from_client, mut to_client) = stream.split();
    let (keys, input) = mpsc::channel(4);
    let (outputs, mut pending_output) = mpsc::channel(4);
    let read_input = async {
        while let Ok(next) = receive::<Input>(&mut from_client).await {
            let _ = keys.send(next).await;
        }
    };
    let write_output = async {
        while let Some(output) = pending_output.recv().await {
            let reply = match output {
                Output::Stdout(data) => Reply::Stdout(data),
                Output::Stderr(data) => Reply::Stderr(data),
            };
            send(&mut to_client, &reply).await?;
        }
        Ok(())
    };
    let run = access
        .connector
        .exec_beside(command, Role::Visit, input, outputs);
    tokio::select! {
        ended = async { tokio::try_join!(run, write_output) } => match ended {
            Ok((code, ())) => Ok(Reply::Exited(code)),
            Err(error) => Err(error.to_string()),
        },
        () = read_input => Ok(Reply::Done),
    }
}

/// Counts a viewer as one who can answer questions, for as long as it lives.
struct Listener<'a>(&'a Supervisor);

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        self.0.state().questions.listeners -= 1;
    }
}

async fn attach(
    stream: &mut UnixStream,
    supervisor: &Supervisor,
    has_terminal: bool,
) -> io::Result<()> {
    let _listener = has_terminal.then(|| {
        supervisor.state().questions.listeners += 1;
        Listener(supervisor)
    });
    let screen = supervisor.screen.as_deref().filter(|_| has_terminal);
    let (mut from_viewer, mut to_viewer) = stream.split();
    let read = async {
        loop {
            match receive(&mut from_viewer).await? {
                FromViewer::Input(input) => {
                    if let Some(screen) = screen {
                        screen.send(input);
                    }
                }
                FromViewer::Answer(number, answer) => {
                    block_in_place(|| supervisor.answer(number, answer));
                }
            }
        }
    };
    tokio::select! {
        result = read => result,
        result = show(&mut to_viewer, supervisor, screen) => result,
    }
}

/// Sends a viewer the latest events and the screen, and then all that follows.
async fn show(
    viewer: &mut (impl tokio::io::AsyncWrite + Unpin),
    supervisor: &Supervisor,
    screen: Option<&Screen>,
) -> io::Result<()> {
    let mut backlog = vec![Reply::Status(supervisor.status())];
    let (question, mut events) = {
        let state = supervisor.state();
        // The start of the present stage may be too old to be among the recent events.
        let stage = state.stage.map(Event::StageStarted);
        let stage = stage.filter(|started| !state.recent.contains(started));
        let recent = stage.into_iter().chain(state.recent.iter().cloned());
        backlog.extend(recent.map(Reply::Event));
        let question = state.status.question.clone();
        let question = question.filter(|_| supervisor.invocation.is_detached());
        (question, supervisor.viewers.subscribe())
    };
    let (redraw, mut drawings) = screen.map(Screen::join).unzip();
    // The question comes last, so that the screen does not cover it.
    backlog.extend(redraw.flatten().map(Reply::Drawn));
    backlog.extend(question.map(Reply::Ask));
    for reply in backlog {
        send(viewer, &reply).await?;
    }
    loop {
        let reply = tokio::select! {
            biased;
            event = events.recv() => match event {
                Ok(Reply::Done) | Err(RecvError::Closed) => return Ok(()),
                Ok(reply) => reply,
                Err(RecvError::Lagged(_)) => Reply::Event(Event::Warning(
                    "some output came too fast to show; `ftl transcript` has it".into(),
                )),
            },
            Some(drawing) = OptionFuture::from(drawings.as_mut().map(|one| one.recv())) => match drawing {
                Ok(Drawing::Output(data)) => Reply::Drawn(data),
                Ok(Drawing::Closed) => Reply::ScreenClosed,
                // The viewer has fallen behind, so it gets the whole screen again.
                Err(_) => {
                    let redraw;
                    (redraw, drawings) = screen.map(Screen::join).unzip();
                    redraw.flatten().map_or(Reply::ScreenClosed, Reply::Drawn)
                }
            },
        };
        send(viewer, &reply).await?;
    }
}
