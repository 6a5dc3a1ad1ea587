//! The bubblewrap back end: namespaces, the host's system folders, and an overlay.

pub(crate) mod cgroup;
pub(crate) mod command_line;
mod features;
mod outer;
mod process;

use std::path::{Path, PathBuf};
use std::{fs, io};

use futures_util::future::LocalBoxFuture;

use ftl_core::domain::choice::{Backend, Limits, SandboxOptions};
use ftl_guest::protocol;

use self::cgroup::{Cgroup, Delegation};
use self::command_line::{CommandLine, GUEST};
use self::features::{Features, Mounter, can_hold_overlay};
use self::process::Process;
use crate::backend::{ProbedBackend, SandboxBackend, Started};
use crate::limits::without_cgroups;
use crate::probe_cache::ProbeCache;
use crate::proxy_socket::ProxySocketHandoff;
use crate::storage::{Storage, TaskFolder};
use crate::{Capabilities, SandboxError, Spec};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub(crate) const INSTALL: &str =
    "install it with `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`";
const UBUNTU_RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

/// The back end that runs each sandbox under `bwrap`.
pub struct Bubblewrap;

impl SandboxBackend for Bubblewrap {
    fn name(&self) -> Backend {
        Backend::Bubblewrap
    }

    fn title(&self) -> &'static str {
        "bubblewrap"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            uses_image: false,
            has_overlay: true,
            has_host_mounts: true,
            has_cpu_limit: true,
            has_runtime_choice: false,
            stores_on_host: true,
            runs_service_images: false,
            keeps_checkpoints: false,
            is_virtual_machine: false,
        }
    }

    fn storage(&self) -> &'static dyn Storage {
        &TaskFolder
    }

    fn suits_this_system(&self) -> bool {
        cfg!(target_os = "linux")
    }

    fn probe(
        &self,
        options: &SandboxOptions,
        probe_cache: Option<&Path>,
    ) -> Result<Box<dyn ProbedBackend>, SandboxError> {
        let mut probed = ProbedBubblewrap::probe(&options.limits, probe_cache)?;
        let folder = options.tasks_folder.as_deref();
        probed.home_can_hold_overlay = folder.is_none_or(can_hold_overlay);
        Ok(Box::new(probed))
    }

    fn check_installed(&self, options: &SandboxOptions) -> Result<String, SandboxError> {
        ProbedBubblewrap::probe(&options.limits, None)?;
        Ok("bubblewrap, which needs no image".into())
    }
}

/// A `bwrap` program that has shown that it can make a sandbox here.
struct ProbedBubblewrap {
    program: PathBuf,
    features: Features,
    home_can_hold_overlay: bool,
    /// Where each sandbox gets a cgroup, if this user may make any.
    delegation: Option<Delegation>,
    probe_cache: Option<ProbeCache>,
    limits: Limits,
}

impl ProbedBackend for ProbedBubblewrap {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_overlay: self.overlays() != Mounter::Nobody,
            has_cpu_limit: self.delegation.as_ref().is_some_and(Delegation::has_cpu),
            ..Bubblewrap.capabilities()
        }
    }

    fn why_no_overlay(&self) -> &str {
        if !self.home_can_hold_overlay {
            "the file system of FTL's folder cannot hold an overlay (FTL_HOME names another folder)"
        } else if is_restricted_by_apparmor() {
            "AppArmor keeps FTL from mounting overlays until you run `ftl setup`"
        } else {
            "neither FTL nor this bubblewrap can mount overlays here"
        }
    }

    fn diagnose(&self) -> Result<String, SandboxError> {
        let overlays = match self.overlays() {
            Mounter::Bwrap => "has overlays".into(),
            Mounter::Ftl => "has overlays, which FTL mounts for it".into(),
            Mounter::Nobody => format!(
                "{}, so each workspace is a full copy",
                self.why_no_overlay()
            ),
        };
        let limits = match self.try_cgroup() {
            Ok(Some(cgroup)) if cgroup.limits_cpus() => {
                "a cgroup limits memory, processes and processors".into()
            }
            Ok(Some(_)) => "a cgroup limits memory and processes".into(),
            Ok(None) => "no delegated cgroup, so limits are sampled".into(),
            Err(error) => format!("no usable cgroup ({error}), so limits are sampled"),
        };
        Ok(format!("{overlays}; {limits}"))
    }

    fn system_id(&self) -> String {
        fs::read_to_string("/etc/os-release").unwrap_or_default()
    }

    fn system_path(&self) -> &str {
        SYSTEM_PATH
    }

    fn start<'a>(
        &'a self,
        spec: &'a Spec<'a>,
    ) -> LocalBoxFuture<'a, Result<Started, SandboxError>> {
        Box::pin(async move { self.spawn(spec) })
    }

    fn forget_probe(&self) {
        self.probe_cache.iter().for_each(ProbeCache::forget);
    }
}

impl ProbedBubblewrap {
    /// Starts an empty sandbox, so that FTL learns before any work whether this machine can run
    /// one. It skips the trial if the file `probe_cache` says that one has succeeded.
    fn probe(limits: &Limits, probe_cache: Option<&Path>) -> Result<Self, SandboxError> {
        let program = which::which("bwrap").map_err(|_| SandboxError::Unavailable {
            problem: "no usable sandbox: bubblewrap (`bwrap`) is not installed".into(),
            fix: INSTALL.into(),
        })?;
        let probe_cache = probe_cache.and_then(|file| ProbeCache::new(&program, file));
        let features = match probe_cache.as_ref().and_then(ProbeCache::load) {
            Some(features) => features,
            None => {
                let features =
                    Features::find(&program, |tried| run_trial(&program, tried, limits, None));
                let features = features.map_err(|error| explain_failure(&error.to_string()))?;
                probe_cache.iter().for_each(|cache| cache.save(&features));
                features
            }
        };
        Ok(Self {
            program,
            features,
            home_can_hold_overlay: true,
            delegation: Delegation::find(limits),
            probe_cache,
            limits: limits.clone(),
        })
    }

    /// Returns who mounts a task's overlays.
    fn overlays(&self) -> Mounter {
        if self.home_can_hold_overlay {
            self.features.overlays
        } else {
            Mounter::Nobody
        }
    }

    /// Runs an empty sandbox in a cgroup, and returns that cgroup.
    fn try_cgroup(&self) -> io::Result<Option<Cgroup>> {
        let Some(delegation) = &self.delegation else {
            return Ok(None);
        };
        let cgroup = delegation.create(&self.limits)?.required();
        run_trial(&self.program, self.features, &self.limits, Some(&cgroup))?;
        Ok(Some(cgroup))
    }

    /// Makes a sandbox's cgroup. The guest enforces every limit but `limits.cpus` anyway, so only
    /// that one turns a failure into a refusal.
    fn create_cgroup(&self) -> Result<Option<Cgroup>, SandboxError> {
        let Some(delegation) = &self.delegation else {
            return Ok(None);
        };
        match delegation.create(&self.limits) {
            Ok(cgroup) => Ok(Some(cgroup)),
            Err(error) if delegation.has_cpu() && self.limits.cpus.is_some() => {
                Err(SandboxError::Unavailable {
                    problem: format!("cannot make a cgroup for the sandbox: {error}"),
                    fix: "remove `limits.cpus` from the settings, or use Docker".into(),
                })
            }
            Err(error) => {
                tracing::debug!(%error, "the sandbox gets no cgroup");
                Ok(None)
            }
        }
    }

    fn spawn(&self, spec: &Spec) -> Result<Started, SandboxError> {
        let explain = |error: io::Error| explain_failure(&error.to_string());
        let cgroup = self.create_cgroup()?;
        let mut line = CommandLine::locked_down(&self.program, self.features, &self.limits)
            .map_err(explain)?;
        line.add_task(spec)?;
        let has_outer_namespace = line.has_outer_namespace();
        let mut command = line.finish(cgroup.as_ref()).map_err(explain)?;
        let handoff = ProxySocketHandoff::attach(&mut command)?;
        // The guest samples in a cgroup too. The kernel only refuses a process or kills one, where
        // the guest ends the whole command.
        let guest_limits = without_cgroups(&self.limits).encode();
        command.args(["--setenv", protocol::ALLOWANCE, &guest_limits]);
        command.args(["--as-pid-1", "--", GUEST, ftl_guest::ARGUMENT]);
        let etc = spec.etc.as_ref().map(|etc| etc.in_use.try_clone());
        Process::start(command, handoff, cgroup, etc.transpose()?).map_err(|error| {
            // Only an error number comes back from the new process. The trial has made the same
            // namespaces, but no overlay on this disk.
            if has_outer_namespace {
                explain_failure(&format!("mounting an overlay: {error}"))
            } else {
                explain(error)
            }
        })
    }
}

/// Runs a sandbox that does nothing.
fn run_trial(
    program: &Path,
    features: Features,
    limits: &Limits,
    cgroup: Option<&Cgroup>,
) -> io::Result<()> {
    let mut line = CommandLine::locked_down(program, features, limits)?;
    line.add_trial_overlay()?;
    let mut command = line.finish(cgroup)?;
    let trial = command.args(["--", "/bin/sh", "-c", ":"]).output()?;
    if trial.status.success() {
        return Ok(());
    }
    Err(io::Error::other(String::from_utf8_lossy(&trial.stderr)))
}

/// Whether a program needs an AppArmor profile in order to use user namespaces, as on Ubuntu 24.04.
pub fn is_restricted_by_apparmor() -> bool {
    fs::read(UBUNTU_RESTRICTION).is_ok_and(|value| value.starts_with(b"1"))
}

/// Turns an error message from `bwrap` into a cause and a fix.
fn explain_failure(message: &str) -> SandboxError {
    let message = message.trim();
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    let fix = if says(&["Unknown option"]) {
        "upgrade bubblewrap to 0.6.1 or newer"
    } else if says(&["overlay"]) {
        "set \"workspace\": \"copy\" in the settings, or point FTL_HOME at a local disk"
    } else if is_restricted_by_apparmor() || says(&["uid map", "RTM_NEWADDR"]) {
        "user namespaces look restricted, as on Ubuntu 24.04: \
         `ftl setup` offers an AppArmor profile that allows them for FTL (see docs/sandbox.md)"
    } else {
        "bubblewrap needs user namespaces: allow them for this user or container \
         (see docs/sandbox.md)"
    };
    SandboxError::Unavailable {
        problem: format!("no usable sandbox: bubblewrap could not start ({message})"),
        fix: fix.into(),
    }
}
