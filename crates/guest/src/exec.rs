//! Runs one command, and ends whatever it leaves behind.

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

use crate::mux::Stream;
use crate::protocol::{CHUNK_BYTES, Command, Input, Reply, WORKSPACE, receive, send};
use crate::pty::Pty;
use crate::watch::{Terms, Watch};

/// What a shell answers for a program that it cannot find or cannot start.
const NOT_FOUND: i32 = 127;
const NOT_STARTED: i32 = 126;
const KILLED: i32 = 128 + libc::SIGKILL;

type Reader = Box<dyn AsyncRead + Unpin + Send>;
type Writer = Box<dyn AsyncWrite + Unpin + Send>;

pub async fn run(command: Command, terms: Option<Terms>, stream: &mut Stream) -> io::Result<()> {
    let pty = command.terminal.map(Pty::open).transpose()?;
    let (watch, duty) = Watch::start(terms)?;
    let mut child = match spawn(&command, pty.as_ref(), &watch) {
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
    let watching = watch.clone();
    let reaper = tokio::task::spawn_blocking(move || {
        let _duty = duty;
        reap(main, &watching)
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
            pass_on(stdout, Reply::Data, &watch, &to_host),
            pass_on(stderr, Reply::Stderr, &watch, &to_host),
        )?;
        reaper.await.map_err(io::Error::other)
    };
    let input = async {
        // A command is free to leave its input unread.
        let _ = feed(from_host, stdin, pty.as_ref()).await;
        std::future::pending().await
    };
    let mut code = tokio::select! { code = output => code, never = input => never }?;
    if let Some(limit) = watch.met() {
        send(stream, &Reply::Overstepped(limit)).await?;
        // It may have ended by itself just before it was stopped.
        code = if code == 0 { KILLED } else { code };
    }
    send(stream, &Reply::Exited(code)).await
}

fn spawn(command: &Command, pty: Option<&Pty>, watch: &Watch) -> io::Result<Child> {
    let mut arguments = command.arguments.iter().map(|a| OsStr::from_bytes(a));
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
    watch.restrain(&mut process);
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

async fn feed(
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

async fn pass_on(
    mut output: Reader,
    reply: fn(Bytes) -> Reply,
    watch: &Watch,
    to_host: &Mutex<impl AsyncWrite + Unpin>,
) -> io::Result<()> {
    loop {
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
        // A terminal whose last user has gone ends in an error, where a pipe just ends.
        if output.read_buf(&mut chunk).await.unwrap_or(0) == 0 || !watch.admits(chunk.len()) {
            return Ok(());
        }
        send(&mut *to_host.lock().await, &reply(chunk.freeze())).await?;
    }
}

/// Does the work of an init process until no process is left, so that nothing can write to the
/// workspace while its changes are read. Returns the exit code of `main`.
fn reap(main: Pid, watch: &Watch) -> i32 {
    let mut code = NOT_STARTED;
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == main => {
                let signalled = status.terminating_signal().map(|signal| 128 + signal);
                code = status.exit_status().or(signalled).unwrap_or(code);
                if code != 0 {
                    watch.look_for_cause();
                }
                kill_all();
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => return code,
        }
    }
}

pub fn kill_all() {
    // SAFETY: `kill` takes no pointers. The guest runs only as process 1 of its own namespace,
    // where -1 means the sandbox's other processes.
    unsafe { libc::kill(-1, libc::SIGKILL) };
}
