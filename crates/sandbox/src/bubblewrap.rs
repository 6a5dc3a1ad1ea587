//! The bubblewrap back end: namespaces, the host's system folders, and an overlay.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io};

use futures_util::future::LocalBoxFuture;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use ftl_core::domain::choice::{Backend, Limits, SandboxOptions};
use ftl_guest::protocol;

use crate::backend::{Channel, Instance, ProbedBackend, SandboxBackend, Started};
use crate::confine::confine;
use crate::limits::{memory, without_cgroups};
use crate::probe_cache::ProbeCache;
use crate::proxy_socket::ProxySocketHandoff;
use crate::session::GRACE_PERIOD;
use crate::storage::{Storage, TaskFolder};
use crate::{Capabilities, HOME, SandboxError, Spec, USER_ID, Workspace};

const MAX_STDERR_BYTES: u64 = 4096;
const GUEST: &str = "/ftl/guest";
const SYSTEM_FOLDERS: [&str; 7] = [
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
];
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// These are hidden because a locally built service keeps its settings and sockets in them.
const HIDDEN_SYSTEM_FOLDERS: [&str; 2] = ["/usr/local/etc", "/usr/local/var"];
/// Debian's Ruby installs gems here, and their programs in `/usr/local/bin`.
const SYSTEM_GEMS: &str = "/var/lib/gems";
const LOADER_CACHE: &str = "/etc/ld.so.cache";
const INSTALL: &str =
    "install it with `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`";
/// How long to wait for overlays to unmount when that is optional. It is enough if the disk has
/// little to flush.
const SHORT_UNMOUNT_WAIT: Duration = Duration::from_millis(10);
const OVERLAY_INDEX: &str = "/sys/module/overlay/parameters/index";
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
            has_cpu_limit: false,
            has_runtime_choice: false,
            stores_on_host: true,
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
        let probed = ProbedBubblewrap::probe(&options.limits, probe_cache)?;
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
    /// Overlays came with bubblewrap 0.11.
    has_overlay: bool,
    probe_cache: Option<ProbeCache>,
    limits: Limits,
}

impl ProbedBackend for ProbedBubblewrap {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_overlay: self.has_overlay,
            ..Bubblewrap.capabilities()
        }
    }

    fn why_no_overlay(&self) -> &str {
        "this bubblewrap has no overlays (0.11 has)"
    }

    fn diagnose(&self) -> Result<String, SandboxError> {
        let found = if self.has_overlay {
            "has overlays"
        } else {
            "older than 0.11, so each workspace is a full copy"
        };
        Ok(found.into())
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
        let run_trial = || {
            let mut command = lock_down(&program, limits);
            confine(&mut command)?;
            let trial = command.args(["--", "/bin/sh", "-c", ":"]).output()?;
            if !trial.status.success() {
                return Err(io::Error::other(String::from_utf8_lossy(&trial.stderr)));
            }
            let help = Command::new(&program).arg("--help").output()?;
            Ok(String::from_utf8_lossy(&help.stdout).contains("--overlay-src"))
        };
        let probe_cache = probe_cache.and_then(|file| ProbeCache::new(&program, file));
        let has_overlay = match probe_cache.as_ref().and_then(ProbeCache::load) {
            Some(has_overlay) => has_overlay,
            None => {
                let has_overlay =
                    run_trial().map_err(|error| explain_failure(&error.to_string()))?;
                if let Some(cache) = &probe_cache {
                    cache.save(has_overlay);
                }
                has_overlay
            }
        };
        Ok(Self {
            program,
            has_overlay,
            probe_cache,
            limits: limits.clone(),
        })
    }

    fn spawn(&self, spec: &Spec) -> Result<Started, SandboxError> {
        let (command, handoff) = self.command(spec)?;
        let mut command = tokio::process::Command::from(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command
            .spawn()
            .map_err(|e| explain_failure(&e.to_string()))?;
        let pipes = child.stdout.take().zip(child.stdin.take());
        let (stdout, stdin) = pipes.ok_or(io::Error::from(io::ErrorKind::BrokenPipe))?;
        let channel: Channel = Box::new(tokio::io::join(stdout, stdin));
        let etc = spec.etc.as_ref().map(|etc| etc.in_use.try_clone());
        let process = Process {
            child,
            handoff: Some(handoff),
            _etc: etc.transpose()?,
        };
        Ok((channel, Box::new(process)))
    }

    /// Builds the `bwrap` command line for `spec`. The order matters: a later mount covers an
    /// earlier one.
    fn command(&self, spec: &Spec) -> Result<(Command, ProxySocketHandoff), SandboxError> {
        let mut command = lock_down(&self.program, &self.limits);
        // The trial sandbox ends by itself, and must not have this option: if `bwrap` dies just as
        // it starts its child, the child waits for ever.
        command.arg("--die-with-parent");
        let description = spec.store.describe()?;
        let in_store = |name| spec.store.path(name);

        match &spec.etc {
            Some(etc) => option(&mut command, "--ro-bind", &[&etc.folder, &"/etc"]),
            None => option(
                &mut command,
                "--ro-bind-try",
                &[&LOADER_CACHE, &LOADER_CACHE],
            ),
        }
        option(&mut command, "--ro-bind-try", &[&SYSTEM_GEMS, &SYSTEM_GEMS]);
        option(
            &mut command,
            "--ro-bind",
            &[&std::env::current_exe()?, &GUEST],
        );
        if description.home_layers.is_empty() || description.workspace == Workspace::Copy {
            option(&mut command, "--bind", &[&in_store("home"), &HOME]);
        } else {
            add_overlay(
                &mut command,
                &description.home_layers,
                [in_store("home"), in_store("home-work")],
                HOME,
            );
        }

        let upper = in_store("upper");
        let workspace = protocol::WORKSPACE;
        match description.workspace {
            Workspace::Overlay => {
                add_overlay(
                    &mut command,
                    &description.layers,
                    [upper.clone(), in_store("work")],
                    workspace,
                );
                option(&mut command, "--ro-bind", &[&upper, &protocol::UPPER]);
            }
            Workspace::Copy => {
                let manifest = in_store("manifest");
                option(&mut command, "--bind", &[&upper, &workspace]);
                option(&mut command, "--ro-bind", &[&manifest, &protocol::MANIFEST]);
            }
        }

        for folder in hidden_folders(&spec.private) {
            option(&mut command, "--tmpfs", &[&folder]);
        }
        for mount in &spec.mounts {
            option(&mut command, "--ro-bind", &[&mount.host, &mount.inside]);
        }
        let empty = in_store("empty");
        if !spec.masked.is_empty() {
            fs::write(&empty, "").map_err(SandboxError::storage(&empty))?;
        }
        for file in &spec.masked {
            option(&mut command, "--ro-bind", &[&empty, file]);
        }
        for (link, target) in &spec.links {
            option(&mut command, "--symlink", &[target, link]);
        }
        if can_link_at(&spec.host_path) {
            option(&mut command, "--symlink", &[&workspace, &spec.host_path]);
        }
        // The guest finds changes under /ftl, so the agent must not be able to rearrange it.
        command.args(["--tmpfs", "/ftl/run", "--remount-ro", "/"]);
        confine(&mut command).map_err(|error| explain_failure(&error.to_string()))?;
        let handoff = ProxySocketHandoff::attach(&mut command)?;
        let guest_limits = without_cgroups(&self.limits).encode();
        command.args(["--setenv", protocol::ALLOWANCE, &guest_limits]);
        command.args(["--as-pid-1", "--", GUEST, ftl_guest::ARGUMENT]);
        Ok((command, handoff))
    }
}

/// The `bwrap` process of one sandbox.
struct Process {
    child: tokio::process::Child,
    handoff: Option<ProxySocketHandoff>,
    /// Keeps the sandbox's `/etc` in the cache.
    _etc: Option<fs::File>,
}

impl Instance for Process {
    fn boot_failure(&mut self) -> LocalBoxFuture<'_, SandboxError> {
        Box::pin(async move {
            let mut message = Vec::new();
            if let Some(stderr) = self.child.stderr.take() {
                let mut start = stderr.take(MAX_STDERR_BYTES);
                let _ = timeout(GRACE_PERIOD, start.read_to_end(&mut message)).await;
            }
            explain_failure(&String::from_utf8_lossy(&message))
        })
    }

    fn take_handoff(&mut self) -> Option<ProxySocketHandoff> {
        self.handoff.take()
    }

    /// As the guest exits, the kernel unmounts its overlays. It first flushes their whole disk,
    /// including what other programs have written there. FTL need not wait for that, unless the
    /// overlay index is on: the kernel would then refuse to mount the same layers meanwhile.
    fn end(mut self: Box<Self>, is_guest_alone: bool) -> LocalBoxFuture<'static, ()> {
        let is_exclusive = fs::read(OVERLAY_INDEX).is_ok_and(|value| value.starts_with(b"Y"));
        let wait = if is_guest_alone && !is_exclusive {
            SHORT_UNMOUNT_WAIT
        } else {
            GRACE_PERIOD
        };
        Box::pin(async move {
            if timeout(wait, self.child.wait()).await.is_err() {
                let _ = self.child.kill().await;
            }
        })
    }
}

/// Mounts an overlay of `layers`, lowest first, at `inside`.
fn add_overlay(
    command: &mut Command,
    layers: &[PathBuf],
    [upper, work]: [PathBuf; 2],
    inside: &str,
) {
    for layer in layers {
        option(command, "--overlay-src", &[layer]);
    }
    option(command, "--overlay", &[&upper, &work, &inside]);
}

fn option(command: &mut Command, name: &str, values: &[&dyn AsRef<OsStr>]) {
    command.arg(name).args(values);
}

/// Returns the `bwrap` command that every sandbox starts from. It has new namespaces and no
/// capabilities, and shows nothing of the host but its system folders.
fn lock_down(program: &Path, limits: &Limits) -> Command {
    let mut command = Command::new(program);
    let id = USER_ID.to_string();
    command
        .env_clear()
        .current_dir("/")
        .stdin(Stdio::null())
        // Ctrl-C goes to FTL alone, which ends the agent and keeps its work.
        .process_group(0)
        .args(["--unshare-all", "--unshare-user", "--disable-userns"])
        .args(["--uid", &id, "--gid", &id, "--cap-drop", "ALL"])
        .args(["--hostname", "ftl", "--new-session"]);
    for folder in SYSTEM_FOLDERS {
        match fs::read_link(folder) {
            Ok(target) => option(&mut command, "--symlink", &[&target, &folder]),
            Err(_) => option(&mut command, "--ro-bind-try", &[&folder, &folder]),
        }
    }
    command.args(["--proc", "/proc", "--dev", "/dev"]);
    let size = memory(limits).bytes().to_string();
    for folder in ["/tmp", "/var/tmp", "/dev/shm"] {
        command.args(["--size", &size, "--perms", "1777", "--tmpfs", folder]);
    }
    command
}

/// Returns the private folders that must be covered because they are inside a system folder, such
/// as a project in `/usr/src/app`.
fn hidden_folders(private: &[PathBuf]) -> Vec<PathBuf> {
    let is_inside_system = |folder: &PathBuf| {
        let mut above = folder.ancestors().skip(1);
        // A service account's home may be `/usr/sbin`, which holds no secrets and is needed.
        let is_programs = folder.ends_with("bin") || folder.ends_with("sbin");
        above.any(|above| SYSTEM_FOLDERS.map(Path::new).contains(&above)) && !is_programs
    };
    let candidates = private.iter().map(PathBuf::as_path);
    let mut folders: Vec<_> = candidates
        .chain(HIDDEN_SYSTEM_FOLDERS.map(Path::new))
        .filter_map(|folder| folder.canonicalize().ok())
        .filter(is_inside_system)
        .collect();
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    folders
}

/// Whether a link can be made at `path` without being in, at or above a folder that the sandbox
/// needs.
fn can_link_at(path: &Path) -> bool {
    let reserved = ["/etc", "/dev", "/proc", "/ftl", HOME, protocol::WORKSPACE];
    let is_clear = |used: &str| !path.starts_with(used) && !Path::new(used).starts_with(path);
    let is_scratch = ["/tmp", "/var", "/var/tmp"].map(Path::new).contains(&path);
    reserved.into_iter().chain(SYSTEM_FOLDERS).all(is_clear) && !is_scratch
}

/// Turns an error message from `bwrap` into a cause and a fix.
fn explain_failure(message: &str) -> SandboxError {
    let message = message.trim();
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    let is_restricted = fs::read(UBUNTU_RESTRICTION).is_ok_and(|value| value.starts_with(b"1"));
    let fix = if says(&["Unknown option"]) {
        "upgrade bubblewrap to 0.8 or newer"
    } else if says(&["overlay"]) {
        "set \"workspace\": \"copy\" in the settings, or point FTL_HOME at a local disk"
    } else if is_restricted || says(&["uid map", "RTM_NEWADDR"]) {
        "user namespaces look restricted, as on Ubuntu 24.04: \
         give bwrap an AppArmor profile that allows `userns` (see docs/sandbox.md)"
    } else {
        "bubblewrap needs user namespaces: allow them for this user or container \
         (see docs/sandbox.md)"
    };
    SandboxError::Unavailable {
        problem: format!("no usable sandbox: bubblewrap could not start ({message})"),
        fix: fix.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_private_folders_that_a_system_folder_would_show_are_covered() {
        let private = ["/usr/share", "/usr/share/doc", "/usr", "/usr/sbin", "/tmp"];
        let mut hidden = hidden_folders(&private.map(PathBuf::from));
        hidden.retain(|folder| !folder.starts_with("/usr/local"));
        assert_eq!(hidden, [Path::new("/usr/share")]);
    }

    #[test]
    fn the_host_path_never_displaces_what_the_sandbox_needs() {
        for taken in ["/", "/home", "/workspace/app", "/usr/src/app", "/tmp"] {
            assert!(!can_link_at(Path::new(taken)), "{taken}");
        }
        for free in ["/home/dev/app", "/tmp/app", "/workspaces/app"] {
            assert!(can_link_at(Path::new(free)), "{free}");
        }
    }
}
