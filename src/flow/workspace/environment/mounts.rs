//! `mounts`: host folders shown read-only at the same path, and the toolchains in them.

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

use super::screened::left_out_of;
use super::secret::{Hidden, SCAN_FORMAT, Scan};
use crate::config::home::expand_home;
use crate::flow::context::Project;
use crate::flow::workspace::launch::{Launcher, private_folders};
use crate::flow::{Failure, Result};

/// What a toolchain is found by: its variable, and where that points if it is not set.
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
/// Each set of secrets has a listing of its own for a mount.
const LISTINGS_KEPT: usize = 8;
/// The kernel's and the daemons' folders, and the sandbox's own.
const NEVER: [&str; 8] = [
    "/dev",
    "/proc",
    "/run",
    "/sys",
    "/var/run",
    "/ftl",
    "/workspace",
    ftl_sandbox::HOME,
];

#[derive(Default)]
pub struct ResolvedMounts {
    pub mounts: Vec<Mount>,
    /// The folders of the host's PATH that the mounts or `/usr` bring in.
    pub path: Vec<String>,
    /// Those in `/usr` that come after `/usr/bin` on the host, and so do inside.
    pub late_path: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// What the mounts were found to hold, by the digest of the secrets that were looked for.
    hidden: Mutex<HashMap<String, Hidden>>,
}

pub fn toolchain_home(project: &Project, (variable, usual): (&str, &str)) -> PathBuf {
    expand_home(Path::new(
        project
            .environment
            .get(variable)
            .map_or(usual, String::as_str),
    ))
}

impl ResolvedMounts {
    pub fn resolve(
        project: &Project,
        runner: &Runner,
        named: &[PathBuf],
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let mut places: Vec<_> = named.iter().map(|path| expand_home(path)).collect();
        places.sort();
        places.dedup_by(|inner, outer| inner.starts_with(outer));
        let mut shown = Self::default();
        for inside in places {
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
            shown.mounts.push(Mount { host, inside });
        }

        // Such as `/usr/local/go/bin`. The system's usual folders keep their own order.
        let is_in_usr = |path: &Path| {
            let mut usual = runner.system_path().split(':');
            !runner.capabilities().uses_image
                && path.starts_with("/usr")
                && !usual.any(|folder| path == Path::new(folder))
        };
        let is_shown = |path: &Path| {
            let mut mounts = shown.mounts.iter();
            is_in_usr(path) || mounts.any(|mount| path.starts_with(&mount.inside))
        };
        let has_program = |folder: &Path| {
            shown
                .mounts
                .iter()
                .any(|mount| mount.inside.parent() == Some(folder) && mount.host.is_file())
        };
        let host_path = project
            .environment
            .get("PATH")
            .map_or("", String::as_str)
            .split(':');
        let is_system = |folder: &&str| Path::new(folder) == Path::new("/usr/bin");
        let early = Vec::from_iter(host_path.clone().take_while(|folder| !is_system(folder)));
        let (late, on_path): (Vec<_>, Vec<_>) = host_path
            .filter(|folder| is_shown(folder.as_ref()) || has_program(folder.as_ref()))
            .partition(|folder| is_in_usr(folder.as_ref()) && !early.contains(folder));
        shown.late_path = late.into_iter().map(String::from).collect();
        let bins = shown
            .mounts
            .iter()
            .filter(|mount| mount.inside.ends_with("bin"));
        shown.path = on_path
            .into_iter()
            .chain(bins.filter_map(|mount| mount.inside.to_str()))
            .map(String::from)
            .collect();
        let homes =
            TOOLCHAIN_HOMES.map(|toolchain| (toolchain.0, toolchain_home(project, toolchain)));
        shown.variables = homes
            .into_iter()
            .filter(|(_, home)| is_shown(home))
            .map(|(variable, home)| (variable.into(), home.display().to_string()))
            .collect();
        Ok(shown)
    }

    /// The files to show as empty. Those that hold a known secret are named to the user.
    pub fn masked(&self, launcher: &Launcher, known: &KnownSecrets) -> Vec<PathBuf> {
        let mut scanned = self.hidden.lock().unwrap_or_else(PoisonError::into_inner);
        let hidden = scanned.entry(known.digest().into()).or_insert_with(|| {
            let mut hidden = Hidden::default();
            for mount in &self.mounts {
                scan_again(launcher.context, mount, known, &mut hidden);
            }
            hidden
        });
        let names = hidden.by_content.iter().map(|place| place.display());
        if let Some(notice) = left_out_of("`mounts`", names) {
            launcher.reporter.report(Event::Notice(notice));
        }
        // Nothing can be mounted over a file that has gone since.
        let places = hidden.by_name.iter().chain(&hidden.by_content);
        places.filter(|place| place.exists()).cloned().collect()
    }
}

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
        .chain(NEVER.map(Path::new))
        .any(is_exposed)
}

/// Finds the secret files, and the sockets and pipes: read-only or not, they lead to the host.
pub fn mask(host: &Path, inside: &Path, masked: &mut Vec<PathBuf>) {
    let mut hidden = Hidden::default();
    Scan::default().update(host, inside, &KnownSecrets::default(), &mut hidden);
    masked.extend(hidden.by_name);
}

/// The same and the files that hold a known secret, reading only what has changed since an earlier
/// task did.
fn scan_again(project: &Project, mount: &Mount, known: &KnownSecrets, hidden: &mut Hidden) {
    let folder = project.home.home().path().join("mounts");
    let host = mount.host.as_os_str().as_encoded_bytes();
    let start = format!("v{SCAN_FORMAT}-{}-", key([host]));
    let file = folder.join(format!("{start}{}", key([known.digest()])));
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
        // Without it, the next task is only slower.
        let _ = save();
        remove_old_listings(&folder, &start);
    }
}

fn remove_old_listings(folder: &Path, start: &str) {
    let dated = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix(start)?;
        Some((entry.metadata().ok()?.modified().ok()?, entry.path()))
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut listings = Vec::from_iter(entries.filter_map(dated));
    listings.sort();
    for (_, file) in listings.into_iter().rev().skip(LISTINGS_KEPT) {
        let _ = fs::remove_file(file);
    }
}
