//! Runs commands. There is one main command at a time, and every other process ends with it.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{Mutex, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::children::Children;
use crate::monitor::{Budget, Monitor, Sampling};
use crate::mux::Stream;
use crate::protocol::{CHUNK_BYTES, Command, Input, Reply, Role, WORKSPACE, receive, send};
use crate::pty::Pty;

/// The exit codes that a shell gives for a program that is missing, cannot start, or was killed.
const NOT_FOUND: i32 = 127;
const NOT_STARTED: i32 = 126;
const KILLED: i32 = 128 + libc::SIGKILL;
/// How long the output of a command that has exited may pause before it counts as complete. A
/// daemon that the command left behind can keep the pipes open.
const LAST_OUTPUT_PAUSE: Duration = Duration::from_millis(100);

type Reader = Box<dyn AsyncRead + Unpin + Send>;
type Writer = Box<dyn AsyncWrite + Unpin + Send>;

/// Runs a sandbox's commands, all under the same limits.
pub struct Commands {
    budget: Option<Budget>,
    children: Arc<Children>,
    phase: std::sync::Mutex<Phase>,
    /// The latest main command. Whoever follows it holds the lock.
    main: Mutex<Option<(Streams, Arc<Monitor>)>>,
    progress: watch::Sender<Progress>,
}

/// How far the latest main command is.
enum Progress {
    NotStarted,
    Running,
    /// It has ended with this code, and so has every other process.
    Exited(i32),
}

/// Where the sandbox is in the life of a main command.
enum Phase {
    /// No command has run yet.
    Fresh,
    /// Processes may be running, and this checks them against the limits.
    Busy(Sampling),
    /// The main command has ended, and the host may be reading the workspace.
    Ended,
}

/// A command that has started.
struct Started {
    id: Pid,
    exit_code: oneshot::Receiver<i32>,
    streams: Streams,
}

/// A command's input and output.
struct Streams {
    pty: Option<Pty>,
    /// None once it is closed.
    stdin: Option<Writer>,
    stdout: Reader,
    stderr: Reader,
}

impl Commands {
    pub fn new(budget: Option<Budget>) -> io::Result<Self> {
        Ok(Self {
            budget,
            children: Children::watch()?,
            phase: Phase::Fresh.into(),
            main: Mutex::default(),
            progress: watch::Sender::new(Progress::NotStarted),
        })
    }

    /// Starts the main command, and follows it.
    pub async fn run(
        self: &Arc<Self>,
        command: Command,
        stream: &mut Stream,
        closed: &CancellationToken,
    ) -> io::Result<()> {
        let monitor = self.monitor()?;
        let Started {
            exit_code, streams, ..
        } = match self.start(&command, &monitor) {
            Ok(started) => started,
            Err(error) => {
                self.end_all().await;
                self.progress.send_replace(Progress::Exited(NOT_STARTED));
                return report_no_start(&command, &error, stream).await;
            }
        };
        self.progress.send_replace(Progress::Running);
        let commands = self.clone();
        let failure_monitor = monitor.clone();
        tokio::spawn(async move {
            let code = exit_code.await.unwrap_or(NOT_STARTED);
            if code != 0 {
                failure_monitor.find_limit_behind_failure();
            }
            commands.end_all().await;
            commands.progress.send_replace(Progress::Exited(code));
        });
        *self.main.lock().await = Some((streams, monitor));
        self.follow(stream, closed).await
    }

    /// Relays the main command's input and output over `stream`, and sends its exit code once no
    /// process is left. Nothing can then write to the workspace while its changes are read. If the
    /// channel is `closed` first, the command goes on, and can be followed over another.
    pub async fn follow(&self, stream: &mut Stream, closed: &CancellationToken) -> io::Result<()> {
        let mut main = self.main.lock().await;
        let (streams, monitor) = main
            .as_mut()
            .ok_or(io::Error::other("nothing is running"))?;
        let (mut from_host, to_host) = tokio::io::split(&mut *stream);
        let to_host = Mutex::new(to_host);
        let output = async {
            tokio::try_join!(
                forward_output(&mut streams.stdout, Reply::Data, monitor, &to_host),
                forward_output(&mut streams.stderr, Reply::Stderr, monitor, &to_host),
            )?;
            let mut progress = self.progress.subscribe();
            loop {
                if let Progress::Exited(code) = *progress.borrow_and_update() {
                    return io::Result::Ok(code);
                }
                progress.changed().await.map_err(io::Error::other)?;
            }
        };
        let input = async {
            // A command is free to leave its input unread.
            let _ = forward_input(&mut from_host, &mut streams.stdin, streams.pty.as_ref()).await;
            streams.stdin = None;
            std::future::pending().await
        };
        let mut code = tokio::select! {
            biased;
            () = closed.cancelled() => Err(io::ErrorKind::BrokenPipe.into()),
            code = output => code,
            never = input => never,
        }?;
        if let Some(limit) = monitor.limit_reached() {
            send(stream, &Reply::LimitReached(limit)).await?;
            // It may have ended by itself just before it was stopped.
            code = if code == 0 { KILLED } else { code };
        }
        send(stream, &Reply::Exited(code)).await
    }

    /// Waits until the main command has started. Fails if it has ended.
    pub async fn await_main(&self) -> io::Result<()> {
        let mut progress = self.progress.subscribe();
        let started = progress.wait_for(|now| !matches!(now, Progress::NotStarted));
        match started.await.as_deref() {
            Ok(Progress::Running) => Ok(()),
            _ => Err(io::Error::other("its turn has ended")),
        }
    }

    /// Runs a command beside the main one. What it leaves running ends with the main command.
    pub async fn run_beside(
        &self,
        command: Command,
        role: Role,
        stream: &mut Stream,
    ) -> io::Result<()> {
        if role == Role::Visit && matches!(*self.phase(), Phase::Ended) {
            return Err(io::Error::other("its turn has ended"));
        }
        let monitor = self.monitor()?;
        let Started {
            id,
            exit_code,
            mut streams,
        } = match self.start(&command, &monitor) {
            Ok(started) => started,
            Err(error) => return report_no_start(&command, &error, stream).await,
        };
        let has_exited = CancellationToken::new();
        let (mut from_host, to_host) = tokio::io::split(&mut *stream);
        let to_host = Mutex::new(to_host);
        let output = async {
            let exit_code = async {
                let code = exit_code.await.unwrap_or(NOT_STARTED);
                has_exited.cancel();
                Ok(code)
            };
            let (code, (), ()) = tokio::try_join!(
                exit_code,
                forward_until_exit(&mut streams.stdout, Reply::Data, &has_exited, &to_host),
                forward_until_exit(&mut streams.stderr, Reply::Stderr, &has_exited, &to_host),
            )?;
            Ok(code)
        };
        let hang_up = async {
            let _ = forward_input(&mut from_host, &mut streams.stdin, streams.pty.as_ref()).await;
            streams.stdin = None;
            while receive::<Input>(&mut from_host).await.is_ok() {}
            Err(io::Error::from(io::ErrorKind::BrokenPipe))
        };
        let ended = tokio::select! { code = output => code, error = hang_up => error };
        if role == Role::Visit && !has_exited.is_cancelled() {
            let _ = kill_process_group(id, Signal::KILL);
        }
        // A daemon would be killed by writing to a pipe that has no reader.
        for mut rest in [streams.stdout, streams.stderr] {
            tokio::spawn(async move { tokio::io::copy(&mut rest, &mut tokio::io::sink()).await });
        }
        send(stream, &Reply::Exited(ended?)).await
    }

    /// Returns the monitor of the running commands, and starts one if there is none.
    fn monitor(&self) -> io::Result<Arc<Monitor>> {
        let mut phase = self.phase();
        if let Phase::Busy(sampling) = &*phase {
            return Ok(sampling.monitor());
        }
        let sampling = Monitor::start(self.budget)?;
        let monitor = sampling.monitor();
        *phase = Phase::Busy(sampling);
        Ok(monitor)
    }

    fn start(&self, command: &Command, monitor: &Monitor) -> io::Result<Started> {
        let pty = command.terminal.map(Pty::open).transpose()?;
        let mut child = spawn(command, pty.as_ref(), monitor)?;
        let exit_code = self.children.exit_code(&child);
        let (stdin, stdout, stderr): (Writer, Reader, Reader) = match &pty {
            Some(pty) => (
                Box::new(pty.file()?),
                Box::new(pty.file()?),
                Box::new(tokio::io::empty()),
            ),
            None => pipes(&mut child)?,
        };
        Ok(Started {
            id: Pid::from_child(&child),
            exit_code,
            streams: Streams {
                pty,
                stdin: Some(stdin),
                stdout,
                stderr,
            },
        })
    }

    async fn end_all(&self) {
        let _sampling = std::mem::replace(&mut *self.phase(), Phase::Ended);
        self.children.end_all().await;
    }

    fn phase(&self) -> MutexGuard<'_, Phase> {
        self.phase.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Answers as a shell does for a program that cannot be started.
async fn report_no_start(
    command: &Command,
    error: &io::Error,
    stream: &mut Stream,
) -> io::Result<()> {
    let program = command.arguments.first();
    let program = program
        .map(|name| OsStr::from_bytes(name))
        .unwrap_or_default();
    let text = format!("cannot run {program:?} in the sandbox: {error}\r\n");
    send(stream, &Reply::Stderr(text.into())).await?;
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    let code = if is_missing { NOT_FOUND } else { NOT_STARTED };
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
    from_host: &mut (impl AsyncRead + Unpin),
    stdin: &mut Option<Writer>,
    pty: Option<&Pty>,
) -> io::Result<()> {
    let stdin = stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
    loop {
        match receive(from_host).await? {
            Input::Data(data) => stdin.write_all(&data).await?,
            Input::Resize(size) => pty.map_or(Ok(()), |pty| pty.resize(size))?,
            Input::End => return Ok(()),
        }
    }
}

async fn forward_output(
    output: &mut Reader,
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

/// Forwards `output` until it ends, or pauses after its command has exited.
async fn forward_until_exit(
    output: &mut Reader,
    reply: fn(Bytes) -> Reply,
    has_exited: &CancellationToken,
    to_host: &Mutex<impl AsyncWrite + Unpin>,
) -> io::Result<()> {
    // A pipe holds at most this many chunks. Anything later is from a daemon.
    const CHUNKS_AFTER_EXIT: usize = 16;
    let mut late_chunks = 0;
    while late_chunks < CHUNKS_AFTER_EXIT {
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
        let read = match has_exited
            .run_until_cancelled(output.read_buf(&mut chunk))
            .await
        {
            Some(read) => read,
            None => {
                late_chunks += 1;
                let last = timeout(LAST_OUTPUT_PAUSE, output.read_buf(&mut chunk));
                last.await.unwrap_or(Ok(0))
            }
        };
        if read.unwrap_or(0) == 0 {
            break;
        }
        send(&mut *to_host.lock().await, &reply(chunk.freeze())).await?;
    }
    Ok(())
}
