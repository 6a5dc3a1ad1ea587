//! The host's end of the channel to one running guest.
//!
//! The guest may be the agent's by now: every answer is bounded in size and time here, and
//! judged by the gate afterwards.

use std::future::Future;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use ftl_core::domain::path::RepoPath;
use ftl_core::runtime::{self, Scope};
use ftl_guest::mux::{Mux, Stream, WeakMux};
use ftl_guest::protocol::{
    Area, Command, Destination, Input, Listed, Reply, Request, Setup, receive, send,
};

use crate::backend::Channel;
use crate::runner::Running;
use crate::{Runner, SandboxError, Spec};

/// How long a guest may take to start, and to hand over all the files that it is asked for.
const PATIENCE: Duration = Duration::from_secs(120);
const PATIENCE_FOR_FILES: Duration = Duration::from_secs(900);
/// How long it may take to end the agent's processes, and to end itself.
pub(super) const GRACE: Duration = Duration::from_secs(10);
const MOMENT: Duration = Duration::from_secs(1);
const PATHS_PER_REQUEST: usize = 1000;
const MAX_LISTED_BYTES: usize = 256 << 20;
const OUTPUTS_IN_FLIGHT: usize = 16;

/// Serves a connection that a program inside made, to its end.
pub type ConnectionHandler =
    Arc<dyn Fn(Destination, Channel) -> BoxFuture<'static, ()> + Send + Sync>;

pub struct Session {
    mux: Mux,
    running: Running,
    /// The tasks that serve the channel and the sandbox's connections.
    scope: Scope,
    listed_bytes: AtomicUsize,
    first_question: Mutex<Option<Instant>>,
}

#[derive(Clone)]
pub struct Connector(WeakMux);

impl Connector {
    pub async fn connect(&self, port: u16) -> io::Result<Stream> {
        let mut stream = self.0.open().await?;
        send(&mut stream, &Request::Connect(port)).await?;
        Ok(stream)
    }
}

pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
}

pub enum Ended<Reason> {
    Exited(i32),
    Stopped(Reason),
}

impl Session {
    /// The sandbox dies with the thread that calls this.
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
            scope.spawn(admit(incoming, connection_handler.clone()));
            Ok::<_, SandboxError>((mux, running))
        })?;
        let mut session = Self {
            mux,
            running,
            scope,
            listed_bytes: AtomicUsize::default(),
            first_question: Mutex::default(),
        };
        let handoff = session.running.take_handoff();
        let set_up = async {
            session.call(Request::Setup(setup)).await?;
            Ok(handoff.map_or(Ok(()), |handoff| handoff.serve(connection_handler))?)
        };
        let failure = match session.within(PATIENCE, set_up) {
            Ok(()) => return Ok(session),
            Err(SandboxError::Channel(_)) => session.scope.block_on(session.running.boot_failure()),
            Err(other) => other,
        };
        runner.forget_probe();
        session.close();
        Err(failure)
    }

    /// What the back end did to the agent, such as ending it at a memory limit.
    pub fn intervention(&self) -> Option<String> {
        self.scope.block_on(self.running.intervention())
    }

    /// Opens streams to ports on the sandbox's loopback.
    pub fn connector(&self) -> Connector {
        Connector(self.mux.downgrade())
    }

    /// Runs `command` until it ends, `stop` resolves or `output` gives a reason to stop. By then
    /// every process that it started has ended too.
    pub fn exec<Reason: Send>(
        &self,
        command: Command,
        input: mpsc::Receiver<Input>,
        stop: impl Future<Output = Reason>,
        mut output: impl FnMut(Output) -> Option<Reason> + Send,
    ) -> Result<Ended<Reason>, SandboxError> {
        let (outputs, mut heard) = mpsc::channel(OUTPUTS_IN_FLIGHT);
        let (object, mut objections) = mpsc::channel(1);
        let stop = async {
            tokio::select! { reason = stop => reason, Some(reason) = objections.recv() => reason }
        };
        std::thread::scope(|scope| {
            // On a thread of its own, since a pager that holds up output must not hold up `stop`.
            scope.spawn(move || {
                while let Some(next) = heard.blocking_recv() {
                    drop(output(next).map(|reason| object.try_send(reason)));
                }
            });
            self.scope
                .block_on(self.follow(command, input, stop, outputs))
        })
        .map(|ended| match (ended, objections.try_recv()) {
            (Ended::Exited(_), Ok(reason)) => Ended::Stopped(reason),
            (ended, _) => ended,
        })
    }

    async fn follow<Reason>(
        &self,
        command: Command,
        mut input: mpsc::Receiver<Input>,
        stop: impl Future<Output = Reason>,
        outputs: mpsc::Sender<Output>,
    ) -> Result<Ended<Reason>, SandboxError> {
        let (mut replies, mut to_guest) = tokio::io::split(self.ask(Request::Exec(command)).await?);
        let feed = async {
            while let Some(input) = input.recv().await {
                send(&mut to_guest, &input).await?;
            }
            send(&mut to_guest, &Input::End).await
        };
        let is_stopping = CancellationToken::new();
        let mut listen = std::pin::pin!(async {
            loop {
                let output = match next(&mut replies).await? {
                    Reply::Data(data) => Output::Stdout(data),
                    Reply::Stderr(data) => Output::Stderr(data),
                    Reply::Overstepped(limit) => {
                        self.running.note(limit);
                        continue;
                    }
                    Reply::Exited(code) => return Ok(code),
                    _ => return Err(unexpected()),
                };
                tokio::select! { biased; _ = outputs.send(output) => {}, () = is_stopping.cancelled() => {} }
            }
        });
        // Both halves of a yamux stream share one waker, so one task has to drive them.
        let reason = tokio::select! {
            biased;
            reason = stop => reason,
            code = &mut listen => return code.map(Ended::Exited),
            never = async { let _ = feed.await; std::future::pending().await } => never,
        };
        is_stopping.cancel();
        let stopping = async { tokio::try_join!(self.call(Request::Stop), listen) };
        timeout(GRACE, stopping).await.map_err(timed_out)??;
        Ok(Ended::Stopped(reason))
    }

    /// The entries of each workspace folder.
    pub fn list(&self, folders: &[RepoPath]) -> Result<Vec<Vec<Listed>>, SandboxError> {
        self.list_in(Area::Workspace, folders)
    }

    /// The content of each workspace file, which must have the size that its listing gave.
    pub fn read(&self, files: &[(RepoPath, u64)]) -> Result<Vec<Bytes>, SandboxError> {
        self.read_in(Area::Workspace, files)
    }

    pub fn list_in(
        &self,
        area: Area,
        folders: &[RepoPath],
    ) -> Result<Vec<Vec<Listed>>, SandboxError> {
        let mut listings = Vec::new();
        for batch in folders.chunks(PATHS_PER_REQUEST) {
            self.patiently(async {
                let request = Request::List(area, batch.iter().map(on_the_wire).collect());
                let mut replies = BufReader::new(self.ask(request).await?);
                for folder in batch {
                    let mut listing = Vec::new();
                    loop {
                        match next(&mut replies).await? {
                            Reply::Entry(entry) => {
                                // The caller will join the two.
                                self.spend(folder.as_bytes().len() + entry.weight())?;
                                listing.push(entry);
                            }
                            Reply::End if has_distinct_names(&listing) => {
                                break listings.push(listing);
                            }
                            _ => return Err(unexpected()),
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
            self.patiently(async {
                let paths = batch.iter().map(|(path, _)| on_the_wire(path));
                let mut replies =
                    BufReader::new(self.ask(Request::Read(area, paths.collect())).await?);
                for &(_, size) in batch {
                    let mut content = Vec::with_capacity(size as usize);
                    loop {
                        let left = size as usize - content.len();
                        match next(&mut replies).await? {
                            Reply::Data(data) if data.len() <= left => content.extend(&*data),
                            Reply::End if left == 0 => break contents.push(content.into()),
                            _ => return Err(unexpected()),
                        }
                    }
                }
                Ok(())
            })?;
        }
        Ok(contents)
    }

    /// Starts the limits on listing and reading afresh, for a sandbox that is read more than once.
    pub fn renew_allowance(&self) {
        self.listed_bytes.store(0, Ordering::Relaxed);
        *self
            .first_question
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = None;
    }

    fn spend(&self, bytes: usize) -> Result<(), SandboxError> {
        if self.listed_bytes.fetch_add(bytes, Ordering::Relaxed) > MAX_LISTED_BYTES {
            let text = "its folders list more paths than FTL's limit of 256 MiB";
            return Err(SandboxError::Guest(text.into()));
        }
        Ok(())
    }

    /// All questions about files share one deadline.
    fn patiently<T>(
        &self,
        work: impl Future<Output = Result<T, SandboxError>>,
    ) -> Result<T, SandboxError> {
        let first = self.first_question.lock();
        let started = *first
            .unwrap_or_else(PoisonError::into_inner)
            .get_or_insert_with(Instant::now);
        self.within(PATIENCE_FOR_FILES.saturating_sub(started.elapsed()), work)
    }

    /// For tasks that must end when this sandbox does.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Ends the sandbox, and returns once nothing runs in it and its ports are free.
    pub fn close(self) {
        let is_alone = self.within(MOMENT, self.call(Request::Stop)).is_ok();
        // The guest exits when its channel closes, and the kernel then ends the rest.
        drop(self.mux);
        self.scope.block_on(self.running.end(is_alone));
        drop(self.scope);
    }

    async fn ask(&self, request: Request) -> Result<Stream, SandboxError> {
        let mut stream = self.mux.open().await?;
        send(&mut stream, &request).await?;
        Ok(stream)
    }

    async fn call(&self, request: Request) -> Result<(), SandboxError> {
        match next(&mut self.ask(request).await?).await? {
            Reply::End => Ok(()),
            _ => Err(unexpected()),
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

async fn admit(
    mut incoming: mpsc::UnboundedReceiver<Stream>,
    connection_handler: ConnectionHandler,
) {
    while let Some(mut stream) = incoming.recv().await {
        let connection_handler = connection_handler.clone();
        runtime::spawn(async move {
            // A destination is a few bytes; anything longer is not one.
            let mut header = (&mut stream).take(16);
            if let Ok(Ok(destination)) = timeout(GRACE, receive(&mut header)).await {
                connection_handler(destination, Box::new(stream)).await;
            }
        });
    }
}

async fn next(stream: &mut (impl tokio::io::AsyncRead + Unpin)) -> Result<Reply, SandboxError> {
    match receive(stream).await? {
        Reply::Failed(text) => Err(SandboxError::Guest(text.chars().take(500).collect())),
        reply => Ok(reply),
    }
}

fn has_distinct_names(listing: &[Listed]) -> bool {
    let mut names = std::collections::HashSet::new();
    listing.iter().all(|entry| names.insert(&entry.name))
}

fn on_the_wire(path: &RepoPath) -> Bytes {
    Bytes::copy_from_slice(path.as_bytes())
}

fn unexpected() -> SandboxError {
    SandboxError::Channel(io::Error::other("its answer broke the protocol"))
}

fn timed_out(_: tokio::time::error::Elapsed) -> SandboxError {
    SandboxError::Channel(io::ErrorKind::TimedOut.into())
}
