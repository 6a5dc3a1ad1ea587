//! The back ends, behind the one thing that they do.

use std::path::Path;
use std::sync::Mutex;

use tokio::io::{AsyncRead, AsyncWrite};

use ftl_core::domain::choice::{Backend, Limits, SandboxOptions};
use ftl_guest::protocol::Limit;

use crate::bubblewrap::{Bubblewrap, Process};
use crate::docker::{self, Container, Docker};
use crate::proxy_socket::ProxySocketHandoff;
use crate::store::TaskStore;
use crate::{SandboxError, Spec, limits};

/// The ending of a task's folder while it is being removed.
pub const DISCARDED: &str = "discarded";

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// The guest's stdout and stdin.
pub type Channel = Box<dyn Duplex>;

/// A back end that has shown that it works here.
pub enum Runner {
    Bubblewrap(Bubblewrap),
    Docker(Box<Docker>),
}

pub(super) struct Running {
    sandbox: Sandbox,
    limits: Limits,
    /// As the guest reported it for the last command.
    met: Mutex<Option<Limit>>,
}

enum Sandbox {
    Bubblewrap(Process),
    Docker(Box<Container>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    Nothing,
    /// What the agent did to the workspace, but not its home.
    Workspace,
}

impl Runner {
    pub fn probe(options: &SandboxOptions) -> Result<Self, SandboxError> {
        Self::probe_with(options, None)
    }

    /// Takes the word of the file `probe_cache` that bubblewrap works, and keeps that up to date.
    pub fn probe_with(
        options: &SandboxOptions,
        probe_cache: Option<&Path>,
    ) -> Result<Self, SandboxError> {
        let bubblewrap = || Bubblewrap::probe(&options.limits, probe_cache).map(Self::Bubblewrap);
        let docker = || Docker::probe(options).map(Box::new).map(Self::Docker);
        match options.backend {
            Backend::Docker => docker(),
            Backend::Auto if options.image.is_some() => docker(),
            Backend::Bubblewrap => bubblewrap(),
            Backend::Auto if !cfg!(target_os = "linux") => docker(),
            Backend::Auto => {
                bubblewrap().or_else(|first| docker().map_err(|second| neither(first, second)))
            }
        }
    }

    /// For when a sandbox did not start.
    pub(super) fn forget_probe(&self) {
        if let Self::Bubblewrap(bubblewrap) = self {
            bubblewrap.forget_probe();
        }
    }

    pub fn kind(&self) -> Backend {
        match self {
            Self::Bubblewrap(_) => Backend::Bubblewrap,
            Self::Docker(_) => Backend::Docker,
        }
    }

    pub fn has_overlay(&self) -> bool {
        match self {
            Self::Bubblewrap(bubblewrap) => bubblewrap.has_overlay(),
            Self::Docker(_) => true,
        }
    }

    /// Stands for the programs inside: what was built with one set may not run with another.
    pub fn system_id(&self) -> String {
        match self {
            Self::Bubblewrap(_) => std::fs::read_to_string("/etc/os-release").unwrap_or_default(),
            Self::Docker(docker) => docker.image().id.clone(),
        }
    }

    /// The folders that programs are looked for in.
    pub fn system_path(&self) -> &str {
        match self {
            Self::Bubblewrap(_) => "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            Self::Docker(docker) => docker.image().path(),
        }
    }

    /// What the programs inside expect to be set, such as an image's `JAVA_HOME`.
    pub fn system_environment(&self) -> &[(String, String)] {
        match self {
            Self::Bubblewrap(_) => &[],
            Self::Docker(docker) => &docker.image().environment,
        }
    }

    pub(super) async fn start(&self, spec: &Spec<'_>) -> Result<(Channel, Running), SandboxError> {
        let (channel, sandbox, limits) = match self {
            Self::Bubblewrap(bubblewrap) => {
                let (channel, process) = bubblewrap.start(spec)?;
                (channel, Sandbox::Bubblewrap(process), &bubblewrap.limits)
            }
            Self::Docker(docker) => {
                let (channel, container) = docker.start(spec).await?;
                (
                    channel,
                    Sandbox::Docker(Box::new(container)),
                    docker.limits(),
                )
            }
        };
        let running = Running {
            sandbox,
            limits: limits.clone(),
            met: Mutex::default(),
        };
        Ok((channel, running))
    }
}

/// One message for two back ends that both failed.
fn neither(bubblewrap: SandboxError, docker: SandboxError) -> SandboxError {
    use SandboxError::Unavailable;
    match (bubblewrap, docker) {
        (
            Unavailable { problem, fix },
            Unavailable {
                problem: other,
                fix: other_fix,
            },
        ) => Unavailable {
            problem: format!("{problem},\nand {other}"),
            fix: format!("for bubblewrap, {fix}\nfor Docker, {other_fix}"),
        },
        (Unavailable { .. }, other) | (other, _) => other,
    }
}

impl Running {
    /// Why the guest never answered.
    pub async fn boot_failure(&mut self) -> SandboxError {
        match &mut self.sandbox {
            Sandbox::Bubblewrap(process) => process.boot_failure().await,
            Sandbox::Docker(container) => container.boot_failure(&self.limits).await,
        }
    }

    pub fn take_handoff(&mut self) -> Option<ProxySocketHandoff> {
        match &mut self.sandbox {
            Sandbox::Bubblewrap(process) => process.handoff.take(),
            Sandbox::Docker(_) => None,
        }
    }

    pub fn note(&self, limit: Limit) {
        drop(self.met.lock().map(|mut met| met.replace(limit)));
    }

    pub async fn intervention(&self) -> Option<String> {
        let met = self.met.lock().ok().and_then(|mut met| met.take());
        match (met, &self.sandbox) {
            (Some(limit), _) => Some(limits::describe(limit, &self.limits)),
            (None, Sandbox::Bubblewrap(_)) => None,
            (None, Sandbox::Docker(container)) => container.intervention(&self.limits).await,
        }
    }

    /// Returns once nothing of the sandbox runs. The channel has been closed. The guest
    /// `is_alone` if it has said that it ended every other process.
    pub async fn end(self, is_alone: bool) {
        match self.sandbox {
            Sandbox::Bubblewrap(process) => process.end(is_alone).await,
            Sandbox::Docker(container) => container.end().await,
        }
    }
}

impl TaskStore {
    /// Where a person can find what the task wrote in its workspace.
    pub fn whereabouts(&self) -> String {
        let task = self.describe().ok();
        let in_docker = task.filter(|task| task.backend == Backend::Docker);
        in_docker
            .and_then(|_| docker::whereabouts(self).ok())
            .unwrap_or_else(|| self.path("upper").display().to_string())
    }
}

/// Removes what a task that is not running has stored.
pub fn discard(store: TaskStore, keep: Keep) -> Result<(), SandboxError> {
    if store
        .describe()
        .is_ok_and(|task| task.backend == Backend::Docker)
    {
        docker::discard(&store, keep)?;
    }
    match keep {
        Keep::Nothing => {
            // Renamed first, so that a crash leaves no half of a sandbox under its task's name.
            let own: std::path::PathBuf = store.path("").components().collect();
            let doomed = own.with_extension(DISCARDED);
            match std::fs::rename(&own, &doomed) {
                Ok(()) => crate::folder::remove(&doomed).map_err(SandboxError::storage(doomed)),
                // On a full disk even a new name may not fit.
                Err(_) => store.remove(),
            }
        }
        Keep::Workspace => store.empty_home(),
    }
}
