//! The host's end of the channel to one running guest.
//!
//! The agent may have taken over the guest. So every answer is limited in size and time here, and
//! checked by the gate afterwards.

use std::future::Future;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncReadExt, BufReader, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use ftl_core::domain::path::RepoPath;
use ftl_core::runtime::{self, Scope};
use ftl_guest::mux::{Mux, Stream, WeakMux};
use ftl_guest::protocol::{
    Area, Command, Destination, Input, ListedEntry, Reply, Request, Role, Setup, receive, send,
};

use crate::backend::{Channel, ServiceEnding};
use crate::runner::Running;
use crate::{ImageService, Runner, SandboxError, Spec, Usage};

/// How long a guest may take to start.
const BOOT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a guest may take, in all, to list and send the files that it is asked for.
const FILE_REQUESTS_TIMEOUT: Duration = Duration::from_secs(900);
/// How long a guest may take to end the agent's processes, or to exit.
pub(super) const GRACE_PERIOD: Duration = Duration::from_secs(10);
/// How long closing a session waits for the guest to confirm that all other processes have ended.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const PATHS_PER_REQUEST: usize = 1000;
const MAX_LISTED_BYTES: usize = 256 << 20;
const OUTPUTS_IN_FLIGHT: usize = 16;

/// Serves one connection that a program in the sandbox made, until it closes.
pub type ConnectionHandler =
    Arc<dyn Fn(Destination, Channel) -> BoxFuture<'static, ()> + Send + Sync>;

/// A running sandbox, in which the host can run commands and list and read files.
pub struct Session {
    mux: Mux,
    running: Running,
    /// The tasks that serve the channel and the sandbox's connections.
    scope: Scope,
    /// The size of all listings so far, which is limited to `MAX_LISTED_BYTES`.
    listed_bytes: AtomicUsize,
    /// When files were first listed or read. The deadline for all such requests runs from then.
    first_file_request: Mutex<Option<Instant>>,
    /// Whether this is a live copy whose main command has yet to be followed.
    has_running_command: AtomicBool,
}

/// Reaches into a running sandbox from async code. It does not keep the sandbox alive.
#[derive(Clone)]
pub struct Connector(WeakMux);

impl Connector {
    /// Opens a stream to a port on the sandbox's loopback.
    pub async fn connect(&self, port: u16) -> io::Result<Stream> {
        let mut stream = self.0.open().await?;
        send(&mut stream, &Request::Connect(port)).await?;
        Ok(stream)
    }

    /// Runs `command` beside the main command, which may start later, and returns its exit code.
    /// Whatever it leaves running ends with the main command.
    pub async fn exec_beside(
        &self,
        command: Command,
        role: Role,
        input: mpsc::Receiver<Input>,
        outputs: mpsc::Sender<Output>,
    ) -> Result<i32, SandboxError> {
        let mut stream = self.0.open().await?;
        send(&mut stream, &Request::ExecBeside(command, role)).await?;
        let (mut replies, to_guest) = tokio::io::split(stream);
        let listen = async {
            loop {
                let output = match next_reply(&mut replies).await? {
                    Reply::Data(data) => Output::Stdout(data),
                    Reply::Stderr(data) => Output::Stderr(data),
                    Reply::Exited(code) => return Ok(code),
                    _ => return Err(protocol_error()),
                };
                let _ = outputs.send(output).await;
            }
        };
        tokio::select! { code = listen => code, never = feed(input, to_guest) => never }
    }
}

/// Sends a command its input, and then waits for ever.
async fn feed<T>(mut input: mpsc::Receiver<Input>, mut to_guest: WriteHalf<Stream>) -> T {
    while let Some(input) = input.recv().await
        && send(&mut to_guest, &input).await.is_ok()
    {}
    let _ = send(&mut to_guest, &Input::End).await;
    std::future::pending().await
}

/// A piece of what a command printed.
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
}

/// How a command ended: by itself with an exit code, or stopped by the caller for a `Reason`.
pub enum ExecOutcome<Reason> {
    Exited(i32),
    Stopped(Reason),
}

impl Session {
    /// Starts a sandbox and sets up its guest. The sandbox dies when the calling thread ends.
    pub fn boot(
        runner: &Runner,
        spec: &Spec,
        setup: Setup,
        connection_handler: ConnectionHandler,
    ) -> Result<Self, SandboxError> {
        tracing::debug!(backend = %runner.kind(), "starting a sandbox");
        let scope = Scope::new()?;
        let (mux, running) = scope.block_on(async {
            let (channel, running) = runner
                .start(spec)
                .await
                .inspect_err(|_| runner.forget_probe())?;
            let (mux, incoming, driver) = Mux::with_driver(channel, yamux::Mode::Client);
            scope.spawn(driver);
            scope.spawn(serve_connections(incoming, connection_handler.clone()));
            Ok::<_, SandboxError>((mux, running))
        })?;
        let mut session = Self {
            mux,
            running,
            scope,
            listed_bytes: AtomicUsize::default(),
            first_file_request: Mutex::default(),
            has_running_command: (spec.usage == Usage::LiveCopy).into(),
        };
        let handoff = session.running.take_handoff();
        let set_up = async {
            session.call(Request::Setup(setup)).await?;
            match handoff.map(|handoff| handoff.serve(connection_handler)) {
                // A guest that has sent nothing relays the proxy's connections over the channel.
                Some(Err(error)) if error.kind() != io::ErrorKind::WouldBlock => Err(error.into()),
                _ => Ok::<_, SandboxError>(()),
            }
        };
        let failure = match session.within(BOOT_TIMEOUT, set_up) {
            Ok(()) => return Ok(session),
            Err(SandboxError::Channel(_)) => session.scope.block_on(session.running.boot_failure()),
            Err(other) => other,
        };
        runner.forget_probe();
        session.close();
        Err(failure)
    }

    /// Describes the limit that ended the last command, such as the memory limit, if one did.
    pub fn intervention(&self) -> Option<String> {
        self.scope.block_on(self.running.intervention())
    }

    /// Whether the sandbox can take a further turn.
    pub fn is_usable(&self) -> bool {
        self.mux.is_open() && !self.scope.block_on(self.running.is_being_removed())
    }

    /// Says how old the task's files are, if they may lack the last of its work.
    pub fn missing_work(&self) -> Option<String> {
        self.running.missing_work()
    }

    /// Returns a handle for connecting to the sandbox's ports, and for running further commands.
    pub fn connector(&self) -> Connector {
        Connector(self.mux.downgrade())
    }

    /// Starts `service` on the sandbox's loopback, in place of an earlier one with the same port.
    /// It ends with the next main command. Fails if the back end runs no containers.
    pub async fn start_service(
        &self,
        service: &ImageService,
        outputs: mpsc::Sender<Output>,
    ) -> Result<ServiceEnding, SandboxError> {
        self.running.start_service(service, outputs).await
    }

    /// Saves a copy of the sandbox, with its main command running, in the folder of each of these
    /// tasks. A sandbox whose usage is [`Usage::LiveCopy`] goes on from there.
    pub fn save_copies(&self, task_folders: &[PathBuf]) -> Result<(), SandboxError> {
        self.within(BOOT_TIMEOUT, self.call(Request::AwaitCommand))?;
        self.scope.block_on(self.running.save_copies(task_folders))
    }

    /// Runs `command` until it ends, `stop` resolves or `output` gives a reason to stop. By then
    /// every process that it started has ended too, and so has every service. In a live copy, the
    /// first call follows the command that was copied instead.
    pub fn exec<Reason: Send>(
        &self,
        command: Command,
        input: mpsc::Receiver<Input>,
        stop: impl Future<Output = Reason>,
        mut output: impl FnMut(Output) -> Option<Reason> + Send,
    ) -> Result<ExecOutcome<Reason>, SandboxError> {
        let (outputs, mut pending_output) = mpsc::channel(OUTPUTS_IN_FLIGHT);
        let (request_stop, mut stop_requests) = mpsc::channel(1);
        let stop = async {
            tokio::select! {
                reason = stop => reason,
                Some(reason) = stop_requests.recv() => reason,
            }
        };
        let ended = std::thread::scope(|scope| {
            // Output has a thread of its own, since a pager that blocks it must not delay `stop`.
            scope.spawn(move || {
                while let Some(next) = pending_output.blocking_recv() {
                    if let Some(reason) = output(next) {
                        // Only the first reason counts.
                        let _ = request_stop.try_send(reason);
                    }
                }
            });
            self.scope
                .block_on(self.run_command(command, input, stop, outputs))
        });
        self.scope.block_on(self.running.end_services());
        self.scope.block_on(self.running.save_work());
        let ended = ended?;
        // The last of the output may have given a reason to stop after the command exited.
        Ok(match (ended, stop_requests.try_recv()) {
            (ExecOutcome::Exited(_), Ok(reason)) => ExecOutcome::Stopped(reason),
            (ended, _) => ended,
        })
    }

    /// Starts `command`, and passes on its input and output until it exits or `stop` resolves.
    async fn run_command<Reason>(
        &self,
        command: Command,
        input: mpsc::Receiver<Input>,
        stop: impl Future<Output = Reason>,
        outputs: mpsc::Sender<Output>,
    ) -> Result<ExecOutcome<Reason>, SandboxError> {
        let request = if self.has_running_command.swap(false, Ordering::SeqCst) {
            Request::Follow
        } else {
            Request::Exec(command)
        };
        let (mut replies, to_guest) = tokio::io::split(self.send_request(request).await?);
        let is_stopping = CancellationToken::new();
        let mut listen = std::pin::pin!(async {
            loop {
                let output = match next_reply(&mut replies).await? {
                    Reply::Data(data) => Output::Stdout(data),
                    Reply::Stderr(data) => Output::Stderr(data),
                    Reply::LimitReached(limit) => {
                        self.running.record_limit(limit);
                        continue;
                    }
                    Reply::Exited(code) => return Ok(code),
                    _ => return Err(protocol_error()),
                };
                tokio::select! {
                    biased;
                    _ = outputs.send(output) => {}
                    () = is_stopping.cancelled() => {}
                }
            }
        });
        // Both halves of a yamux stream share one waker, so one task has to drive them.
        let reason = tokio::select! {
            biased;
            reason = stop => reason,
            code = &mut listen => return code.map(ExecOutcome::Exited),
            never = feed(input, to_guest) => never,
        };
        is_stopping.cancel();
        let stopping = async { tokio::try_join!(self.call(Request::Stop), listen) };
        timeout(GRACE_PERIOD, stopping).await.map_err(timed_out)??;
        Ok(ExecOutcome::Stopped(reason))
    }

    /// Returns the entries of each of these workspace folders.
    pub fn list(&self, folders: &[RepoPath]) -> Result<Vec<Vec<ListedEntry>>, SandboxError> {
        self.list_in(Area::Workspace, folders)
    }

    /// Returns the content of each of these workspace files. Each must have the size that its
    /// listing gave.
    pub fn read(&self, files: &[(RepoPath, u64)]) -> Result<Vec<Bytes>, SandboxError> {
        self.read_in(Area::Workspace, files)
    }

    pub fn list_in(
        &self,
        area: Area,
        folders: &[RepoPath],
    ) -> Result<Vec<Vec<ListedEntry>>, SandboxError> {
        let mut listings = Vec::new();
        for batch in folders.chunks(PATHS_PER_REQUEST) {
            self.within_file_deadline(async {
                let request = Request::List(area, batch.iter().map(path_bytes).collect());
                let mut replies = BufReader::new(self.send_request(request).await?);
                for folder in batch {
                    let mut listing = Vec::new();
                    loop {
                        match next_reply(&mut replies).await? {
                            Reply::Entry(entry) => {
                                // The folder's path counts too, since the caller joins it to each
                                // name.
                                self.count_listed(
                                    folder.as_bytes().len() + entry.bytes_in_memory(),
                                )?;
                                listing.push(entry);
                            }
                            Reply::End if has_distinct_names(&listing) => {
                                break listings.push(listing);
                            }
                            _ => return Err(protocol_error()),
                        }
                    }
                }
                Ok(())
            })?;
        }
        Ok(listings)
    }

    pub fn read_in(
        &self,
        area: Area,
        files: &[(RepoPath, u64)],
    ) -> Result<Vec<Bytes>, SandboxError> {
        let mut contents = Vec::new();
        for batch in files.chunks(PATHS_PER_REQUEST) {
            self.within_file_deadline(async {
                let paths = batch.iter().map(|(path, _)| path_bytes(path));
                let mut replies = BufReader::new(
                    self.send_request(Request::Read(area, paths.collect()))
                        .await?,
                );
                for &(_, size) in batch {
                    let mut content = Vec::with_capacity(size as usize);
                    loop {
                        let left = size as usize - content.len();
                        match next_reply(&mut replies).await? {
                            Reply::Data(data) if data.len() <= left => content.extend(&*data),
                            Reply::End if left == 0 => break contents.push(content.into()),
                            _ => return Err(protocol_error()),
                        }
                    }
                }
                Ok(())
            })?;
        }
        Ok(contents)
    }

    /// Resets the size and time limits on listing and reading, for a sandbox that is read more than
    /// once.
    pub fn reset_read_limits(&self) {
        self.listed_bytes.store(0, Ordering::Relaxed);
        *self
            .first_file_request
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// Counts `bytes` towards the limit on listings, and fails once that is exceeded.
    fn count_listed(&self, bytes: usize) -> Result<(), SandboxError> {
        if self.listed_bytes.fetch_add(bytes, Ordering::Relaxed) > MAX_LISTED_BYTES {
            let text = "its folders list more paths than FTL's limit of 256 MiB";
            return Err(SandboxError::Guest(text.into()));
        }
        Ok(())
    }

    /// Runs `work` within the one deadline that all requests about files share.
    fn within_file_deadline<T>(
        &self,
        work: impl Future<Output = Result<T, SandboxError>>,
    ) -> Result<T, SandboxError> {
        let first = self.first_file_request.lock();
        let started = *first
            .unwrap_or_else(PoisonError::into_inner)
            .get_or_insert_with(Instant::now);
        self.within(
            FILE_REQUESTS_TIMEOUT.saturating_sub(started.elapsed()),
            work,
        )
    }

    /// The scope for async tasks that must end when this sandbox does.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Ends the sandbox, and returns once nothing runs in it and its ports are free.
    pub fn close(self) {
        let is_guest_alone = self.within(CLOSE_TIMEOUT, self.call(Request::Stop)).is_ok();
        // The guest exits when its channel closes, and the kernel then ends the rest.
        drop(self.mux);
        self.scope.block_on(self.running.end(is_guest_alone));
        drop(self.scope);
    }

    /// Sends `request` on a new stream, and returns the stream for reading the replies.
    async fn send_request(&self, request: Request) -> Result<Stream, SandboxError> {
        let mut stream = self.mux.open().await?;
        send(&mut stream, &request).await?;
        Ok(stream)
    }

    /// Sends `request`, and waits for the guest to confirm it.
    async fn call(&self, request: Request) -> Result<(), SandboxError> {
        let mut replies = self.send_request(request).await?;
        match next_reply(&mut replies).await? {
            Reply::End => Ok(()),
            _ => Err(protocol_error()),
        }
    }

    fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, SandboxError>>,
    ) -> Result<T, SandboxError> {
        self.scope
            .block_on(async { timeout(limit, work).await.map_err(timed_out)? })
    }
}

/// Passes each stream that the guest opens to `connection_handler`, with its destination.
async fn serve_connections(
    mut incoming: mpsc::UnboundedReceiver<Stream>,
    connection_handler: ConnectionHandler,
) {
    while let Some(mut stream) = incoming.recv().await {
        let connection_handler = connection_handler.clone();
        runtime::spawn(async move {
            // A destination is a few bytes; anything longer is not one.
            let mut header = (&mut stream).take(16);
            if let Ok(Ok(destination)) = timeout(GRACE_PERIOD, receive(&mut header)).await {
                connection_handler(destination, Box::new(stream)).await;
            }
        });
    }
}

/// Receives one reply, and turns the guest's report of a failure into an error.
async fn next_reply(
    stream: &mut (impl tokio::io::AsyncRead + Unpin),
) -> Result<Reply, SandboxError> {
    match receive(stream).await? {
        Reply::Failed(text) => Err(SandboxError::Guest(text.chars().take(500).collect())),
        reply => Ok(reply),
    }
}

fn has_distinct_names(listing: &[ListedEntry]) -> bool {
    let mut names = std::collections::HashSet::new();
    listing.iter().all(|entry| names.insert(&entry.name))
}

fn path_bytes(path: &RepoPath) -> Bytes {
    Bytes::copy_from_slice(path.as_bytes())
}

fn protocol_error() -> SandboxError {
    SandboxError::Channel(io::Error::other("its answer broke the protocol"))
}

fn timed_out(_: tokio::time::error::Elapsed) -> SandboxError {
    SandboxError::Channel(io::ErrorKind::TimedOut.into())
}
