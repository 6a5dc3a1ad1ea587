//! Flushes writes to disk, so that they survive a power cut. That is slow, so FTL does it only when
//! it changes the user's files.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gix::ObjectId;

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;

use crate::quarantine::loose;
use crate::{Repo, Result, is_absent};

/// With more paths than this, it is quicker to flush each whole disk once.
const MAX_SINGLE_FLUSHES: usize = 200;

/// Flushes files and folders, and the parent folder of each. A path that does not exist is skipped.
pub fn flush(paths: impl IntoIterator<Item = PathBuf>) -> io::Result<()> {
    let mut all = BTreeSet::new();
    for path in paths {
        all.extend(path.parent().map(Path::to_owned));
        all.insert(path);
    }
    let by_disk = cfg!(target_os = "linux") && all.len() > MAX_SINGLE_FLUSHES;
    let mut disks = HashSet::new();
    // Reverse order flushes a folder's contents before the folder.
    for path in all.iter().rev() {
        let found = match path.symlink_metadata() {
            Err(error) if is_absent(&error) => continue,
            other => other.at(path)?,
        };
        // A link cannot be opened, and is flushed with its folder.
        let can_open = found.is_file() || found.is_dir();
        let is_flushed = by_disk && disks.contains(&found.dev());
        if !can_open || is_flushed {
            continue;
        }
        let flushed = File::open(path).and_then(|file| {
            if by_disk {
                flush_disk(&file)
            } else {
                file.sync_all()
            }
        });
        match flushed {
            Ok(()) => {
                disks.insert(found.dev());
            }
            Err(error) if cannot_be_flushed(&error) => {}
            failed => failed.at(path)?,
        }
    }
    Ok(())
}

/// Flushes the whole file system that `file` is on.
#[cfg(target_os = "linux")]
fn flush_disk(file: &File) -> io::Result<()> {
    Ok(rustix::fs::syncfs(file)?)
}

#[cfg(not(target_os = "linux"))]
fn flush_disk(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// Whether an error only means that flushing is impossible here. Some network disks cannot flush a
/// folder, and the user may not be allowed to open a folder above the project.
fn cannot_be_flushed(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, NotFound, PermissionDenied, Unsupported};
    matches!(
        error.kind(),
        InvalidInput | NotFound | PermissionDenied | Unsupported
    )
}

impl Repo {
    /// Returns a handle that flushes each ref that it moves, after the new objects that the ref
    /// needs.
    pub fn durable(&self) -> Self {
        Self {
            is_durable: true,
            ..self.clone()
        }
    }

    /// Returns the settings that make git flush a ref or the index before renaming it into place.
    /// There are none unless this handle is durable.
    pub(super) fn flush_settings(&self) -> Vec<String> {
        let settings = ["core.fsync=reference,index", "core.fsyncMethod=fsync"];
        let wanted = settings.into_iter().filter(|_| self.is_durable);
        wanted.map(String::from).collect()
    }

    /// Flushes the file `name` in the git folder, which is a ref or `index`, and the folders that
    /// lead to it.
    pub(super) fn flush_in_git_folder(&self, name: &str) -> Result<()> {
        if !self.is_durable {
            return Ok(());
        }
        let names = Path::new(name).ancestors().chain([Path::new("reftable")]);
        let names = names.filter(|name| !name.as_os_str().is_empty());
        let folders = [self.git.git_dir(), &self.common_dir];
        Ok(flush(
            names.flat_map(|name| folders.map(|folder| folder.join(name))),
        )?)
    }

    /// Flushes these loose objects. Git flushes packs itself, but not loose objects.
    pub(super) fn flush_objects(&self, ids: &[ObjectId]) -> Result<()> {
        if !self.is_durable {
            return Ok(());
        }
        let store = self.common_dir.join("objects");
        let objects = ids.iter().map(|&id| loose(&store, id));
        Ok(flush(objects.chain([store.join("pack")]))?)
    }

    /// Flushes both sides of what differs between two trees, which an earlier command may have
    /// written only a moment ago.
    pub fn flush_difference(&self, old: ObjectId, new: ObjectId) -> Result<()> {
        let mut paths = BTreeSet::from([RepoPath::root()]);
        for difference in self.diff(old, new)? {
            paths.extend(difference.path.ancestors());
            paths.insert(difference.path);
        }
        let mut ids = Vec::new();
        for side in [self.view(old), self.view(new)] {
            for path in &paths {
                ids.extend(side.get(path)?.map(|slot| slot.id));
            }
        }
        self.flush_objects(&ids)
    }
}
