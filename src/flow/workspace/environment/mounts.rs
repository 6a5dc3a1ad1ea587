//! The `mounts` setting: host folders that a sandbox shows read-only at the same path, and the
//! toolchains in them.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use ftl_core::domain::digest::key;
use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::folder::create_private;
use ftl_core::trusted::known::KnownSecrets;
use ftl_sandbox::{Mount, Runner};

use super::screened::left_out_notice;
use super::secret::{HiddenFiles, SCAN_FORMAT, Scan};
use crate::config::home::expand_home;
use crate::flow::context::Project;
use crate::flow::workspace::launch::{Launcher, private_folders};
use crate::flow::{Failure, Result};

/// The variable that names each toolchain's folder, and the folder to use if it is not set.
pub const TOOLCHAIN_HOMES: [(&str, &str); 11] = [
    ("RUSTUP_HOME", "~/.rustup"),
    ("PYENV_ROOT", "~/.pyenv"),
    ("UV_PYTHON_INSTALL_DIR", "~/.local/share/uv/python"),
    ("GOROOT", ""),
    ("JAVA_HOME", ""),
    ("ASDF_DATA_DIR", "~/.asdf"),
    ("DOTNET_ROOT", ""),
    ("MISE_DATA_DIR", "~/.local/share/mise"),
    ("RBENV_ROOT", "~/.rbenv"),
    ("VOLTA_HOME", "~/.volta"),
    ("PLAYWRIGHT_BROWSERS_PATH", "~/.cache/ms-playwright"),
];
/// How many saved scans of one mount are kept. Each set of secrets needs its own.
const SCANS_KEPT: usize = 8;
/// Folders that can never be mounted: the kernel's, the daemons' and the sandbox's own.
const NEVER_MOUNTED: [&str; 8] = [
    "/dev",
    "/proc",
    "/run",
    "/sys",
    "/var/run",
    "/ftl",
    "/workspace",
    ftl_sandbox::HOME,
];

/// The checked `mounts` setting, with the `PATH` entries and variables that its toolchains need.
#[derive(Default)]
pub struct ResolvedMounts {
    pub mounts: Vec<Mount>,
    /// The folders of the host's `PATH` that the mounts or `/usr` make visible. They come before
    /// the system's usual folders.
    pub path: Vec<String>,
    /// The folders in `/usr` that follow `/usr/bin` in the host's `PATH`, and so come last here.
    pub late_path: Vec<String>,
    /// The variables that name a toolchain's folder, for those that the sandbox shows.
    pub variables: Vec<(String, String)>,
    /// The files to hide in the mounts, by the digest of the secrets that were searched for.
    hidden: Mutex<HashMap<String, HiddenFiles>>,
}

pub fn toolchain_home(project: &Project, (variable, usual): (&str, &str)) -> PathBuf {
    let value = project.environment.get(variable);
    expand_home(Path::new(value.map_or(usual, String::as_str)))
}

impl ResolvedMounts {
    /// Checks the paths that the setting names. One that does not exist is skipped with a notice,
    /// and one that would expose something private is an error.
    pub fn resolve(
        project: &Project,
        runner: &Runner,
        named: &[PathBuf],
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let mut paths: Vec<_> = named.iter().map(|path| expand_home(path)).collect();
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        let mut resolved = Self::default();
        for inside in paths {
            let refuse =
                |problem| Failure::usage(format!("`mounts` names {}, {problem}", inside.display()));
            if !inside.is_absolute() || inside.iter().any(|name| name == "..") {
                return Err(refuse("which must start with `/` or `~`, and have no `..`"));
            }
            let Ok(host) = inside.canonicalize() else {
                reporter.report(Event::Notice(format!(
                    "the mount {} does not exist",
                    inside.display()
                )));
                continue;
            };
            if is_forbidden(project, &host) || is_forbidden(project, &inside) {
                return Err(refuse(
                    "which would expose your home, the project, FTL's files or the system's",
                )
                .hint("name a narrower folder, or use `share` for one in the project"));
            }
            resolved.mounts.push(Mount { host, inside });
        }

        resolved.add_toolchains(project, runner);
        Ok(resolved)
    }

    /// Sets the `PATH` entries and variables of the toolchains that the sandbox will show.
    fn add_toolchains(&mut self, project: &Project, runner: &Runner) {
        let mounts = &self.mounts;
        // This matches a folder such as `/usr/local/go/bin`, but not the system's usual folders,
        // which keep their own order.
        let is_in_usr = |path: &Path| {
            let mut usual = runner.system_path().split(':');
            !runner.capabilities().uses_image
                && path.starts_with("/usr")
                && !usual.any(|folder| path == Path::new(folder))
        };
        let is_shown = |path: &Path| {
            is_in_usr(path) || mounts.iter().any(|mount| path.starts_with(&mount.inside))
        };
        let has_mounted_program = |folder: &Path| {
            mounts
                .iter()
                .any(|mount| mount.inside.parent() == Some(folder) && mount.host.is_file())
        };

        let mut is_after_usr_bin = false;
        let mut before_usr_bin = Vec::new();
        let host_path = project.environment.get("PATH").map_or("", String::as_str);
        for entry in host_path.split(':') {
            let folder = Path::new(entry);
            is_after_usr_bin |= folder == Path::new("/usr/bin");
            if !is_after_usr_bin {
                before_usr_bin.push(entry);
            }
            if !is_shown(folder) && !has_mounted_program(folder) {
                continue;
            }
            if is_in_usr(folder) && !before_usr_bin.contains(&entry) {
                self.late_path.push(entry.into());
            } else {
                self.path.push(entry.into());
            }
        }
        for mount in mounts.iter().filter(|mount| mount.inside.ends_with("bin")) {
            self.path.extend(mount.inside.to_str().map(String::from));
        }
        for (variable, usual) in TOOLCHAIN_HOMES {
            let home = toolchain_home(project, (variable, usual));
            if is_shown(&home) {
                self.variables
                    .push((variable.into(), home.display().to_string()));
            }
        }
    }

    /// Returns the files in the mounts to show as empty, and tells the user which of them hold a
    /// known secret.
    pub fn masked(&self, launcher: &Launcher, known: &KnownSecrets) -> Vec<PathBuf> {
        let mut scanned = self.hidden.lock().unwrap_or_else(PoisonError::into_inner);
        let hidden = scanned.entry(known.digest().into()).or_insert_with(|| {
            let mut hidden = HiddenFiles::default();
            for mount in &self.mounts {
                scan_mount(launcher.context, mount, known, &mut hidden);
            }
            hidden
        });
        let names = hidden.by_content.iter().map(|path| path.display());
        if let Some(notice) = left_out_notice("`mounts`", names) {
            launcher.reporter.report(Event::Notice(notice));
        }
        // A file that has been removed since the scan cannot be mounted over.
        let paths = hidden.by_name.iter().chain(&hidden.by_content);
        paths.filter(|path| path.exists()).cloned().collect()
    }
}

/// Whether mounting `path` would expose the project, FTL's home, all of the user's home, or one of
/// the folders in `NEVER_MOUNTED`.
pub fn is_forbidden(project: &Project, path: &Path) -> bool {
    let user_home = std::env::home_dir();
    let is_exposed = |folder: &Path| {
        let is_home = Some(folder) == user_home.as_deref();
        let folder = folder.canonicalize().unwrap_or(folder.into());
        folder.starts_with(path) || (!is_home && path.starts_with(folder))
    };
    private_folders(project)
        .iter()
        .map(PathBuf::as_path)
        .chain(NEVER_MOUNTED.map(Path::new))
        .any(is_exposed)
}

/// Adds to `masked` the files below `host` that are secret by their names. It also adds sockets and
/// pipes, which reach the host even through a read-only mount.
pub fn mask(host: &Path, inside: &Path, masked: &mut Vec<PathBuf>) {
    let mut hidden = HiddenFiles::default();
    Scan::default().update(host, inside, &KnownSecrets::default(), &mut hidden);
    masked.extend(hidden.by_name);
}

/// Adds to `hidden` what [`mask`] would find, and the files that hold a known secret. The scan is
/// saved, so that the next task reads only what has changed.
fn scan_mount(project: &Project, mount: &Mount, known: &KnownSecrets, hidden: &mut HiddenFiles) {
    let folder = project.home.home().path().join("mounts");
    let host = mount.host.as_os_str().as_encoded_bytes();
    let prefix = format!("v{SCAN_FORMAT}-{}-", key([host]));
    let file = folder.join(format!("{prefix}{}", key([known.digest()])));
    let earlier = fs::read(&file).ok();
    let earlier = earlier.and_then(|bytes| postcard::from_bytes(&bytes).ok());
    let mut scan: Scan = earlier.unwrap_or_default();
    if scan.update(&mount.host, &mount.inside, known, hidden) {
        let save = || {
            create_private(&folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            draft.write_all(&postcard::to_stdvec(&scan).map_err(io::Error::other)?)?;
            io::Result::Ok(draft.persist(&file)?)
        };
        // If saving fails, the next task is only slower.
        let _ = save();
        remove_old_scans(&folder, &prefix);
    }
}

fn remove_old_scans(folder: &Path, prefix: &str) {
    let dated = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix(prefix)?;
        Some((entry.metadata().ok()?.modified().ok()?, entry.path()))
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut scans = Vec::from_iter(entries.filter_map(dated));
    scans.sort();
    for (_, file) in scans.into_iter().rev().skip(SCANS_KEPT) {
        let _ = fs::remove_file(file);
    }
}
