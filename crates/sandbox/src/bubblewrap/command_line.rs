//! Builds the `bwrap` command that starts a sandbox: what it mounts, and what it takes away.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use ftl_core::domain::choice::Limits;
use ftl_guest::protocol;

use super::cgroup::Cgroup;
use super::features::{Features, Mounter};
use super::outer::OuterNamespace;
use crate::confine::confine;
use crate::limits::memory;
use crate::{HOME, SandboxError, Spec, USER_ID, Workspace};

pub const GUEST: &str = "/ftl/guest";
const SYSTEM_FOLDERS: [&str; 7] = [
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
];
/// These are hidden because a locally built service keeps its settings and sockets in them.
const HIDDEN_SYSTEM_FOLDERS: [&str; 2] = ["/usr/local/etc", "/usr/local/var"];
/// Debian's Ruby installs gems here, and their programs in `/usr/local/bin`.
const SYSTEM_GEMS: &str = "/var/lib/gems";
const LOADER_CACHE: &str = "/etc/ld.so.cache";

/// A `bwrap` command that is still taking mounts. The order matters: a later mount covers an
/// earlier one.
pub struct CommandLine {
    command: Command,
    features: Features,
    outer: OuterNamespace,
}

impl CommandLine {
    /// Returns what every sandbox starts from. It has new namespaces and no capabilities, and shows
    /// nothing of the host but its system folders.
    pub fn locked_down(program: &Path, features: Features, limits: &Limits) -> io::Result<Self> {
        let mut command = Command::new(program);
        let id = USER_ID.to_string();
        command
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::null())
            // Ctrl-C goes to FTL alone, which ends the agent and keeps its work.
            .process_group(0)
            .args(["--unshare-all", "--unshare-user"])
            .args(["--uid", &id, "--gid", &id, "--cap-drop", "ALL"])
            .args(["--hostname", "ftl", "--new-session"]);
        let mut line = Self {
            command,
            features,
            outer: OuterNamespace::default(),
        };
        show_system_folders(&mut line.command, Path::new("/"));
        line.command.args(["--proc", "/proc", "--dev", "/dev"]);
        for folder in ["/tmp", "/var/tmp", "/dev/shm"] {
            line.add_temporary_folder(folder, memory(limits).bytes())?;
        }
        Ok(line)
    }

    /// Adds an empty overlay if FTL is to mount overlays, so that a trial shows whether it can.
    pub fn add_trial_overlay(&mut self) -> io::Result<()> {
        if self.features.overlays != Mounter::Ftl {
            return Ok(());
        }
        let [lower, upper, work] = [(); 3].map(|()| self.outer.add_folder());
        self.add_overlay(&[lower?], [upper?, work?], protocol::WORKSPACE)
    }

    /// Adds the guest, the home, the workspace and all else that `spec` asks for.
    pub fn add_task(&mut self, spec: &Spec) -> Result<(), SandboxError> {
        // The trial sandbox ends by itself, and must not have this option: if `bwrap` dies just as
        // it starts its child, the child waits for ever.
        self.command.arg("--die-with-parent");
        match &spec.etc {
            Some(etc) => self.option("--ro-bind", &[&etc.folder, &"/etc"]),
            None => self.option("--ro-bind-try", &[&LOADER_CACHE, &LOADER_CACHE]),
        }
        self.option("--ro-bind-try", &[&SYSTEM_GEMS, &SYSTEM_GEMS]);
        self.option("--ro-bind", &[&std::env::current_exe()?, &GUEST]);
        self.add_home_and_workspace(spec)?;

        for folder in hidden_folders(&spec.private) {
            self.option("--tmpfs", &[&folder]);
        }
        for mount in &spec.mounts {
            self.option("--ro-bind", &[&mount.host, &mount.inside]);
        }
        let empty = spec.store.path("empty");
        if !spec.masked.is_empty() {
            fs::write(&empty, "").map_err(SandboxError::storage(&empty))?;
        }
        for file in &spec.masked {
            self.option("--ro-bind", &[&empty, file]);
        }
        for (link, target) in &spec.links {
            self.option("--symlink", &[target, link]);
        }
        if can_link_at(&spec.host_path) {
            self.option("--symlink", &[&protocol::WORKSPACE, &spec.host_path]);
        }
        // The guest finds changes under /ftl, so the agent must not be able to rearrange it.
        self.command.args(["--tmpfs", "/ftl/run"]);
        self.command.args(["--remount-ro", "/"]);
        Ok(())
    }

    /// Whether the command makes namespaces of its own before `bwrap` starts.
    pub fn has_outer_namespace(&self) -> bool {
        !self.outer.is_empty()
    }

    /// Adds the restrictions, and returns the command. It still needs the program to run.
    pub fn finish(mut self, cgroup: Option<&Cgroup>) -> io::Result<Command> {
        if let Some(cgroup) = cgroup {
            cgroup.attach(&mut self.command)?;
        }
        confine(&mut self.command, self.features.can_disable_userns, &[])?;
        // This comes last, because the steps above may need root's power over the whole machine.
        self.outer.attach(&mut self.command);
        Ok(self.command)
    }

    fn add_home_and_workspace(&mut self, spec: &Spec) -> Result<(), SandboxError> {
        let description = spec.store.describe()?;
        let in_store = |name| spec.store.path(name);
        let unmountable = |error: io::Error| super::explain_failure(&error.to_string());
        if description.home_layers.is_empty() || description.workspace == Workspace::Copy {
            self.option("--bind", &[&in_store("home"), &HOME]);
        } else {
            let writable = [in_store("home"), in_store("home-work")];
            self.add_overlay(&description.home_layers, writable, HOME)
                .map_err(unmountable)?;
        }

        let upper = in_store("upper");
        match description.workspace {
            Workspace::Overlay => {
                let writable = [upper.clone(), in_store("work")];
                self.add_overlay(&description.layers, writable, protocol::WORKSPACE)
                    .map_err(unmountable)?;
                self.option("--ro-bind", &[&upper, &protocol::UPPER]);
            }
            Workspace::Copy => {
                self.option("--bind", &[&upper, &protocol::WORKSPACE]);
                self.option("--ro-bind", &[&in_store("manifest"), &protocol::MANIFEST]);
            }
        }
        Ok(())
    }

    /// Mounts an overlay of `layers`, lowest first, at `inside`.
    fn add_overlay(
        &mut self,
        layers: &[PathBuf],
        [upper, work]: [PathBuf; 2],
        inside: &str,
    ) -> io::Result<()> {
        if self.features.overlays == Mounter::Bwrap {
            for layer in layers {
                self.option("--overlay-src", &[layer]);
            }
            self.option("--overlay", &[&upper, &work, &inside]);
        } else {
            let mounted = self.outer.add_overlay(layers, &upper, &work)?;
            self.option("--bind", &[&mounted, &inside]);
        }
        Ok(())
    }

    /// Mounts a folder in memory that holds at most `bytes`.
    fn add_temporary_folder(&mut self, inside: &str, bytes: i64) -> io::Result<()> {
        match self.features.sized_folders {
            Mounter::Bwrap => self.option("--size", &[&bytes.to_string()]),
            Mounter::Ftl => {
                let mounted = self.outer.add_temporary_folder(bytes)?;
                self.option("--bind", &[&mounted, &inside]);
                return Ok(());
            }
            // The guest still counts the folder's files towards the memory limit.
            Mounter::Nobody => {}
        }
        self.command.args(["--perms", "1777", "--tmpfs", inside]);
        Ok(())
    }

    fn option(&mut self, name: &str, values: &[&dyn AsRef<OsStr>]) {
        self.command.arg(name).args(values);
    }
}

/// Makes `bwrap` show the system folders that are in `root`, read-only.
pub fn show_system_folders(bwrap: &mut Command, root: &Path) {
    for folder in SYSTEM_FOLDERS {
        let source = root.join(folder.trim_start_matches('/'));
        match fs::read_link(&source) {
            Ok(target) => bwrap.arg("--symlink").arg(target).arg(folder),
            Err(_) => bwrap.arg("--ro-bind-try").arg(source).arg(folder),
        };
    }
}

/// Returns the private folders that must be covered because they are inside a system folder, such
/// as a project in `/usr/src/app`.
pub fn hidden_folders(private: &[PathBuf]) -> Vec<PathBuf> {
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
