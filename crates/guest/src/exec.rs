//! Runs one command, and kills every process that it leaves behind.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};

use bytes::{Bytes, BytesMut};
use rustix::process::{Pid, WaitOptions, wait};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::Mutex;

use crate::monitor::{Budget, Monitor};
use crate::mux::Stream;
use crate::protocol::{CHUNK_BYTES, Command, Input, Reply, WORKSPACE, receive, send};
use crate::pty::Pty;

/// The exit codes that a shell gives for a program that is missing, cannot start, or was killed.
const NOT_FOUND: i32 = 127;
const NOT_STARTED: i32 = 126;
const KILLED: i32 = 128 + libc::SIGKILL;

type Reader = Box<dyn AsyncRead + Unpin + Send>;
type Writer = Box<dyn AsyncWrite + Unpin + Send>;

/// Runs `command`, relays its input and output over `stream`, and sends its exit code.
pub async fn run(command: Command, budget: Option<Budget>, stream: &mut Stream) -> io::Result<()> {
    let pty = command.terminal.map(Pty::open).transpose()?;
    let (monitor, sampling) = Monitor::start(budget)?;
    let mut child = match spawn(&command, pty.as_ref(), &monitor) {
        Ok(child) => child,
        Err(error) => {
            let program = command
                .arguments
                .first()
                .map(|name| OsStr::from_bytes(name));
            let program = program.unwrap_or_default();
            let text = format!("cannot run {program:?} in the sandbox: {error}\r\n");
            send(stream, &Reply::Stderr(text.into())).await?;
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            let code = if is_missing { NOT_FOUND } else { NOT_STARTED };
            return send(stream, &Reply::Exited(code)).await;
        }
    };
    let main = Pid::from_child(&child);
    let reaper_monitor = monitor.clone();
    let reaper = tokio::task::spawn_blocking(move || {
        let _sampling = sampling;
        reap(main, &reaper_monitor)
    });
    let (stdin, stdout, stderr): (Writer, Reader, Reader) = match &pty {
        Some(pty) => (
            Box::new(pty.file()?),
            Box::new(pty.file()?),
            Box::new(tokio::io::empty()),
        ),
        None => pipes(&mut child)?,
    };

    let (from_host, to_host) = tokio::io::split(&mut *stream);
    let to_host = Mutex::new(to_host);
    let output = async {
        tokio::try_join!(
            forward_output(stdout, Reply::Data, &monitor, &to_host),
            forward_output(stderr, Reply::Stderr, &monitor, &to_host),
        )?;
        reaper.await.map_err(io::Error::other)
    };
    let input = async {
        // A command is free to leave its input unread.
        let _ = forward_input(from_host, stdin, pty.as_ref()).await;
        std::future::pending().await
    };
    let mut code = tokio::select! { code = output => code, never = input => never }?;
    if let Some(limit) = monitor.limit_reached() {
        send(stream, &Reply::LimitReached(limit)).await?;
        // It may have ended by itself just before it was stopped.
        code = if code == 0 { KILLED } else { code };
    }
    send(stream, &Reply::Exited(code)).await
}

fn spawn(command: &Command, pty: Option<&Pty>, monitor: &Monitor) -> io::Result<Child> {
    let mut arguments = command
        .arguments
        .iter()
        .map(|argument| OsStr::from_bytes(argument));
    let mut process = std::process::Command::new(arguments.next().unwrap_or_default());
    let folder = Path::new(WORKSPACE).join(OsStr::from_bytes(&command.folder));
    // The user may have started in a folder that is empty or ignored.
    std::fs::create_dir_all(&folder)?;
    process.args(arguments).current_dir(folder);
    process
        .env_clear()
        .envs(command.environment.iter().cloned());
    match pty {
        Some(pty) => pty.attach(&mut process)?,
        None => {
            process.process_group(0).stdin(Stdio::piped());
            process.stdout(Stdio::piped()).stderr(Stdio::piped());
        }
    }
    monitor.limit_processes(&mut process);
    process.spawn()
}

fn pipes(child: &mut Child) -> io::Result<(Writer, Reader, Reader)> {
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    Ok((
        Box::new(ChildStdin::from_std(stdin)?),
        Box::new(ChildStdout::from_std(stdout)?),
        Box::new(ChildStderr::from_std(stderr)?),
    ))
}

async fn forward_input(
    mut from_host: impl AsyncRead + Unpin,
    mut stdin: Writer,
    pty: Option<&Pty>,
) -> io::Result<()> {
    loop {
        match receive(&mut from_host).await? {
            Input::Data(data) => stdin.write_all(&data).await?,
            Input::Resize(size) => pty.map_or(Ok(()), |pty| pty.resize(size))?,
            Input::End => return Ok(()),
        }
    }
}

async fn forward_output(
    mut output: Reader,
    reply: fn(Bytes) -> Reply,
    monitor: &Monitor,
    to_host: &Mutex<impl AsyncWrite + Unpin>,
) -> io::Result<()> {
    loop {
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
        // Reading a terminal fails once its last user has gone, whereas a pipe just ends.
        let length = output.read_buf(&mut chunk).await.unwrap_or(0);
        if length == 0 || !monitor.allows_output(chunk.len()) {
            return Ok(());
        }
        send(&mut *to_host.lock().await, &reply(chunk.freeze())).await?;
    }
}

/// Waits for `main`, kills every other process, and returns the exit code of `main` once none is
/// left. Nothing can then write to the workspace while its changes are read.
fn reap(main: Pid, monitor: &Monitor) -> i32 {
    let mut code = NOT_STARTED;
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == main => {
                let signalled = status.terminating_signal().map(|signal| 128 + signal);
                code = status.exit_status().or(signalled).unwrap_or(code);
                if code != 0 {
                    monitor.find_limit_behind_failure();
                }
                kill_all();
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => return code,
        }
    }
}

/// Kills every process in the sandbox except the guest.
pub fn kill_all() {
    // SAFETY: `kill` takes no pointers. The guest runs only as process 1 of its own namespace,
    // where -1 means the sandbox's other processes.
    unsafe { libc::kill(-1, libc::SIGKILL) };
}
