//! Wraps a back end and a running sandbox, so that the rest of FTL can use any of them alike.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tokio::sync::mpsc;

use ftl_core::domain::choice::{Backend, Limits, SandboxOptions, Workspace};
use ftl_guest::protocol::Limit;

use crate::backend::{self, Channel, Instance, ProbedBackend, ServiceEnding};
use crate::proxy_socket::ProxySocketHandoff;
use crate::session::Output;
use crate::{Capabilities, ImageService, SandboxError, Spec, limits};

/// The back end that was chosen for a task, and has shown that it works here.
pub struct Runner {
    name: Backend,
    backend: Box<dyn ProbedBackend>,
    limits: Limits,
}

impl Runner {
    /// Chooses the first back end that `options` allow and that works on this machine.
    pub fn probe(options: &SandboxOptions) -> Result<Self, SandboxError> {
        Self::probe_with(options, None)
    }

    /// Like [`Self::probe`], but remembers success in the file `probe_cache`, so that the next task
    /// need not start a trial sandbox.
    pub fn probe_with(
        options: &SandboxOptions,
        probe_cache: Option<&Path>,
    ) -> Result<Self, SandboxError> {
        backend::first_that_works(options, |candidate| {
            let capabilities = candidate.capabilities();
            Ok(Self {
                name: candidate.name(),
                backend: candidate.probe(options, probe_cache)?,
                limits: if capabilities.keeps_checkpoints {
                    options.limits.for_other_machine()
                } else if capabilities.is_virtual_machine {
                    limits::of_virtual_machine(&options.limits)
                } else {
                    options.limits.clone()
                },
            })
        })
    }

    /// The back end's name, for records and cache keys. To decide what to do, ask
    /// [`Self::capabilities`] instead.
    pub fn kind(&self) -> Backend {
        self.name
    }

    /// What the back end can do on this machine.
    pub fn capabilities(&self) -> Capabilities {
        self.backend.capabilities()
    }

    /// The kind of workspace that a task gets when the settings ask for `wanted`.
    pub fn workspace(&self, wanted: Workspace) -> Workspace {
        if self.capabilities().has_overlay {
            wanted
        } else {
            Workspace::Copy
        }
    }

    /// Returns a notice if the workspace will not be of the `wanted` kind.
    pub fn workspace_notice(&self, wanted: Workspace) -> Option<String> {
        let reason = self.backend.why_no_overlay();
        let is_replaced = self.workspace(wanted) != wanted;
        is_replaced.then(|| format!("{reason}, so the workspace is a full copy"))
    }

    /// Returns a warning if `options` ask for something that this back end cannot do.
    pub fn ignored_settings_warning(&self, options: &SandboxOptions) -> Option<String> {
        let capabilities = self.capabilities();
        let ignores_cpus = options.limits.cpus.is_some() && !capabilities.has_cpu_limit;
        let ignores_runtime = options.docker_runtime.is_some() && !capabilities.has_runtime_choice;
        let cpus = "`limits.cpus` is not enforced for this task: \
                    it needs Docker, or a cgroup that you may divide (see docs/recovery.md)";
        let runtime = "`docker_runtime` applies only under Docker, not to this task";
        match (ignores_cpus, ignores_runtime) {
            (true, true) => Some(format!("{cpus}; {runtime}")),
            (true, false) => Some(cpus.into()),
            (false, true) => Some(runtime.into()),
            (false, false) => None,
        }
    }

    /// What the user must know about each task that runs on this back end.
    pub fn warning(&self) -> Option<&str> {
        self.backend.warning()
    }

    /// For `ftl doctor`: what was found, such as a version, an address and an image.
    pub fn diagnose(&self) -> Result<String, SandboxError> {
        self.backend.diagnose()
    }

    /// Identifies the sandbox's system programs, for cache keys. Packages that were built on one
    /// system may not run on another.
    pub fn system_id(&self) -> String {
        self.backend.system_id()
    }

    /// The `PATH` that the programs inside expect.
    pub fn system_path(&self) -> &str {
        self.backend.system_path()
    }

    /// The variables that the programs inside expect, such as an image's `JAVA_HOME`.
    pub fn system_environment(&self) -> &[(String, String)] {
        self.backend.system_environment()
    }

    /// Whether the programs inside come from the image that `ftl setup` builds.
    pub fn uses_ftls_image(&self) -> bool {
        self.backend.uses_ftls_image()
    }

    pub(super) async fn start(&self, spec: &Spec<'_>) -> Result<(Channel, Running), SandboxError> {
        let (channel, instance) = self.backend.start(spec).await?;
        let running = Running {
            instance,
            limits: self.limits.clone(),
            limit_reached: Mutex::default(),
        };
        Ok((channel, running))
    }

    pub(super) fn forget_probe(&self) {
        self.backend.forget_probe();
    }
}

/// A running sandbox, with what its guest has said about its limits.
pub(super) struct Running {
    instance: Box<dyn Instance>,
    limits: Limits,
    /// The limit that the last command reached, as the guest reported it.
    limit_reached: Mutex<Option<Limit>>,
}

impl Running {
    pub async fn boot_failure(&mut self) -> SandboxError {
        self.instance.boot_failure().await
    }

    pub fn take_handoff(&mut self) -> Option<ProxySocketHandoff> {
        self.instance.take_handoff()
    }

    pub async fn start_service(
        &self,
        service: &ImageService,
        outputs: mpsc::Sender<Output>,
    ) -> Result<ServiceEnding, SandboxError> {
        self.instance.start_service(service, outputs).await
    }

    pub async fn end_services(&self) {
        self.instance.end_services().await;
    }

    pub async fn save_work(&self) {
        self.instance.save_work().await;
    }

    pub async fn save_copies(&self, task_folders: &[PathBuf]) -> Result<(), SandboxError> {
        self.instance.save_copies(task_folders).await
    }

    pub async fn is_being_removed(&self) -> bool {
        self.instance.is_being_removed().await
    }

    pub fn missing_work(&self) -> Option<String> {
        self.instance.missing_work()
    }

    pub fn record_limit(&self, limit: Limit) {
        if let Ok(mut limit_reached) = self.limit_reached.lock() {
            *limit_reached = Some(limit);
        }
    }

    /// Describes the limit that ended the last command, whether the guest or the back end enforced
    /// it.
    pub async fn intervention(&self) -> Option<String> {
        let reported = self
            .limit_reached
            .lock()
            .ok()
            .and_then(|mut limit| limit.take());
        match reported {
            Some(limit) => Some(limits::describe(limit, &self.limits)),
            None => self.instance.intervention().await,
        }
    }

    pub async fn end(self, is_guest_alone: bool) {
        self.instance.end(is_guest_alone).await;
    }
}
