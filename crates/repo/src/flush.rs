//! Makes what has been written outlast a power cut. Only a change to the user's files pays for this.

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

/// For more than this many, one flush of each disk is quicker.
const MOST_SINGLE_FLUSHES: usize = 200;

/// Flushes files and folders, and the folder that names each. One that does not exist is skipped.
pub fn flush(places: impl IntoIterator<Item = PathBuf>) -> io::Result<()> {
    let mut all = BTreeSet::new();
    for place in places {
        all.extend(place.parent().map(Path::to_owned));
        all.insert(place);
    }
    let by_disk = cfg!(target_os = "linux") && all.len() > MOST_SINGLE_FLUSHES;
    let mut disks = HashSet::new();
    // What a folder holds comes before the folder.
    for place in all.iter().rev() {
        let found = match place.symlink_metadata() {
            Err(error) if is_absent(&error) => continue,
            other => other.at(place)?,
        };
        // A link cannot be opened, and is flushed with its folder.
        if !(found.is_file() || found.is_dir()) || by_disk && disks.contains(&found.dev()) {
            continue;
        }
        let flushed = File::open(place).and_then(|file| flush_file(&file, by_disk));
        match flushed {
            Ok(()) => drop(disks.insert(found.dev())),
            Err(error) if cannot_be_flushed(&error) => {}
            failed => failed.at(place)?,
        }
    }
    Ok(())
}

fn flush_file(file: &File, whole_disk: bool) -> io::Result<()> {
    match whole_disk {
        #[cfg(target_os = "linux")]
        true => Ok(rustix::fs::syncfs(file)?),
        _ => file.sync_all(),
    }
}

/// Some network disks flush no folders, and a folder above the project may be closed to the user.
fn cannot_be_flushed(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, NotFound, PermissionDenied, Unsupported};
    matches!(
        error.kind(),
        InvalidInput | NotFound | PermissionDenied | Unsupported
    )
}

impl Repo {
    /// A handle that flushes each ref that it moves, and before that the new objects that it needs.
    pub fn durable(&self) -> Self {
        Self {
            is_durable: true,
            ..self.clone()
        }
    }

    /// The settings that make git itself flush a ref or the index before renaming it into place.
    pub(super) fn flush_settings(&self) -> Vec<String> {
        let settings = ["core.fsync=reference,index", "core.fsyncMethod=fsync"];
        let wanted = settings.into_iter().filter(|_| self.is_durable);
        wanted.map(String::from).collect()
    }

    /// Flushes the folders that lead to a ref, or with `index` to the index.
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

    /// Git flushes packs itself, but not loose objects.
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
