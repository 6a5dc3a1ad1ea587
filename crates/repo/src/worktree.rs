//! Changes the user's files: all of them or none. The index and HEAD are never touched.
//!
//! Every new file is written to a staging folder and flushed first, so that neither a full disk nor
//! a power cut leaves half of one. Each is then swapped into place, and back again if a later one
//! fails. After a crash, `progress` tells how far that got.

mod staging;
mod swap;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::change::Entry;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;

use self::staging::Staging;
use self::swap::{FileVersion, Swap};
use crate::filters::Filters;
use crate::flush::flush;
use crate::tree::{Difference, Kind, Slot};
use crate::{Repo, RepoError, Result};

/// A change to the working tree whose new files are staged, and ready to be swapped into place.
pub struct WorktreeUpdate<'r> {
    repo: &'r Repo,
    /// The tree that the files will match.
    pub target: ObjectId,
    files: Vec<FileUpdate>,
    _staging: Staging,
}

/// The part of an update that concerns one file.
struct FileUpdate {
    path: RepoPath,
    swap: Swap,
}

/// How far the working tree has got in an update from one tree to another.
#[derive(Default)]
pub struct UpdateProgress {
    /// The files that match the new tree.
    pub landed: Vec<Difference>,
    /// The files that match neither tree.
    pub edited: Vec<RepoPath>,
    /// How many files still match the old tree.
    waiting: usize,
}

impl UpdateProgress {
    /// Whether every file matches the new tree.
    pub fn is_whole(&self) -> bool {
        self.edited.is_empty() && self.waiting == 0
    }
}

impl Repo {
    /// Prepares to take the working tree from `before` to `after`. The inner error lists the paths
    /// where the working tree has something that `before` lacks, and that the update would destroy.
    pub fn prepare_update(
        &self,
        before: ObjectId,
        after: ObjectId,
    ) -> Result<Result<WorktreeUpdate<'_>, Vec<RepoPath>>> {
        let differences = self.diff(before, after)?;
        let paths = differences.iter().map(|difference| &difference.path);
        let mut filters = self.unmasking_filters(&self.view(before), paths)?;
        let to_delete: HashSet<_> = differences
            .iter()
            .filter(|difference| difference.new.is_none())
            .map(|difference| &difference.path)
            .collect();
        let git_dir = self.git.git_dir();
        let mut staging = Staging::create(git_dir, self.root()).at(git_dir)?;

        let mut files = Vec::new();
        let mut in_the_way = Vec::new();
        for (number, Difference { path, old, new }) in differences.iter().enumerate() {
            if let Some(obstacle) = self.obstacle_above(path, &to_delete) {
                in_the_way.push(obstacle);
                continue;
            }
            // If a link above this path is about to be deleted, what the disk shows here is the
            // link's target, and does not count.
            let is_below_deletion = path.ancestors().any(|above| to_delete.contains(&above));
            let disk_path = self.on_disk(path);
            let version = FileVersion::of(&disk_path).filter(|_| !is_below_deletion);
            let present = fs::symlink_metadata(&disk_path)
                .ok()
                .filter(|_| !is_below_deletion);
            let is_expected = match (&present, old) {
                // A sparse checkout has files that are not on disk.
                (None, _) => true,
                (Some(_), Some(slot)) if self.has_same_large_file(path, *slot)? => true,
                (Some(_), Some(slot)) => match self.read_from_disk(path)? {
                    Some(entry) => self.is_stored_as(path, &entry, *slot, &mut filters)?,
                    None => true,
                },
                (Some(_), None) => self.will_be_vacated(path, &to_delete)?,
            };
            if !is_expected {
                in_the_way.push(path.clone());
                continue;
            }
            let replaced = present.filter(|found| old.is_some() && found.is_file());
            let mode = replaced.map(|file| file.mode());
            let wanted = match new.map(|slot| filters.load(path, slot)).transpose()? {
                // Git then shows a link as a file that holds its target.
                Some(Entry::Link { target }) if !self.setting_is_on("core.symlinks", true) => {
                    Some(Entry::File {
                        content: target,
                        executable: false,
                    })
                }
                other => other,
            };
            let folder = staging.beside(&self.nearest_folder(path));
            let staging_path = folder
                .map_err(RepoError::file(path))?
                .join(number.to_string());
            if let Some(entry) = wanted {
                stage(&entry, &staging_path, mode).map_err(RepoError::file(path))?;
            }
            files.push(FileUpdate {
                path: path.clone(),
                swap: Swap::new(disk_path, version, staging_path),
            });
        }
        in_the_way.dedup();
        // Deletions first, so that a file and a folder can trade places.
        files.sort_by_key(|file| file.swap.brings_file());
        let update = WorktreeUpdate {
            repo: self,
            target: after,
            files,
            _staging: staging,
        };
        Ok(if in_the_way.is_empty() {
            Ok(update)
        } else {
            Err(in_the_way)
        })
    }

    /// Compares the files on disk with both sides of the update from `from` to `to`.
    pub fn progress(&self, from: ObjectId, to: ObjectId) -> Result<UpdateProgress> {
        let differences = self.diff(from, to)?;
        let mut progress = UpdateProgress::default();
        let paths = differences.iter().map(|difference| &difference.path);
        let mut filters = self.unmasking_filters(&self.view(from), paths)?;
        for difference @ Difference { path, old, new } in &differences {
            let present = match self.obstacle_above(path, &HashSet::new()) {
                Some(_) => None,
                None => self.read_from_disk(path)?,
            };
            // A folder at this path counts as no file. The files in it have their own differences.
            let present = present.filter(|entry| !matches!(entry, Entry::Special));
            // If both sides have the same content, only the file's kind tells them apart.
            let has_same_content = old.zip(*new).is_some_and(|(old, new)| old.id == new.id);
            let mut matches_side = |side: &Option<Slot>| match (&present, side) {
                (Some(entry), Some(slot)) if !has_same_content || kind_of(entry) == slot.kind => {
                    self.is_stored_as(path, entry, *slot, &mut filters)
                }
                _ => Ok(present.is_none() && side.is_none()),
            };
            // Sides that differ only in their line ends can both pass. Then the bytes decide.
            let is_exactly_new = || match (&present, new) {
                (Some(Entry::File { content, .. }), Some(slot)) => self
                    .read_blob(slot.id)
                    .is_ok_and(|stored| *content == stored),
                _ => false,
            };
            let is_old = matches_side(old)?;
            let is_new = matches_side(new)?;
            if is_new && (!is_old || is_exactly_new()) {
                progress.landed.push(difference.clone());
            } else if is_old {
                progress.waiting += 1;
            } else {
                progress.edited.push(path.clone());
            }
        }
        Ok(progress)
    }

    /// Removes the staging folders of updates that were killed. The caller must make sure that no
    /// update is running.
    pub fn remove_stale_staging(&self) {
        staging::remove_stale(self.git.git_dir());
        staging::remove_stale(self.root());
    }

    /// Returns the innermost folder above `path` that exists on disk, with no link on the way to
    /// it.
    fn nearest_folder(&self, path: &RepoPath) -> PathBuf {
        let above = path.ancestors().map(|above| self.on_disk(&above));
        let folders = above.take_while(|disk_path| {
            disk_path
                .symlink_metadata()
                .is_ok_and(|found| found.is_dir())
        });
        folders.last().unwrap_or_else(|| self.root().into())
    }

    /// Whether `slot` is too large to read whole, and the file at `path` has exactly its bytes.
    fn has_same_large_file(&self, path: &RepoPath, slot: Slot) -> Result<bool> {
        let disk_path = self.on_disk(path);
        let is_file = disk_path
            .symlink_metadata()
            .is_ok_and(|found| found.is_file());
        if !is_file || !slot.is_file() || !self.is_large(slot.id)? {
            return Ok(false);
        }
        let blob = self.open_blob(slot.id)?;
        let is_same = fs::File::open(disk_path).and_then(|file| have_same_bytes(file, blob));
        is_same.map_err(RepoError::file(path))
    }

    /// Returns the link, file or nested repository that stands where `path` needs a folder, if
    /// there is one. The paths in `to_delete` are no obstacle.
    fn obstacle_above(&self, path: &RepoPath, to_delete: &HashSet<&RepoPath>) -> Option<RepoPath> {
        let mut above = path
            .ancestors()
            .take_while(|above| !to_delete.contains(above));
        above.find(|above| {
            let disk_path = self.on_disk(above);
            let is_not_folder = fs::symlink_metadata(&disk_path).is_ok_and(|found| !found.is_dir());
            is_not_folder || disk_path.join(".git").exists()
        })
    }

    /// Whether `entry`, which was read from disk, holds nothing but the content of `slot`, either
    /// as git stores it or as a checkout shows it.
    fn is_stored_as(
        &self,
        path: &RepoPath,
        entry: &Entry,
        slot: Slot,
        filters: &mut Filters,
    ) -> Result<bool> {
        Ok(match entry {
            Entry::File { content, .. } => {
                // Compare with a checkout instead of cleaning the file. What a clean filter strips,
                // such as a notebook's output, is in no commit and would be lost.
                let is_checkout = |shown: Entry| {
                    matches!(shown, Entry::File { content: shown, .. }
                        if shown.replace("\r\n", "\n") == content.replace("\r\n", "\n"))
                };
                let is_same = have_same_bytes(&content[..], self.open_blob(slot.id)?)?;
                is_same || is_checkout(filters.load(path, slot)?)
            }
            Entry::Link { target } => *target == self.read_blob(slot.id)?,
            _ => false,
        })
    }

    /// Whether all that is at or below `path` is about to be deleted.
    fn will_be_vacated(&self, path: &RepoPath, to_delete: &HashSet<&RepoPath>) -> Result<bool> {
        let disk_path = self.on_disk(path);
        if !fs::symlink_metadata(&disk_path).at(&disk_path)?.is_dir() {
            return Ok(to_delete.contains(path));
        }
        for entry in fs::read_dir(&disk_path).at(&disk_path)? {
            let child = path.join(entry.at(&disk_path)?.file_name().as_bytes())?;
            if !self.will_be_vacated(&child, to_delete)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn have_same_bytes(mut one: impl Read, mut other: impl Read) -> io::Result<bool> {
    let next_piece = |source: &mut dyn Read| {
        let mut piece = Vec::new();
        source.take(1 << 20).read_to_end(&mut piece).map(|_| piece)
    };
    loop {
        let piece = next_piece(&mut one)?;
        if piece != next_piece(&mut other)? {
            return Ok(false);
        }
        if piece.is_empty() {
            return Ok(true);
        }
    }
}

fn kind_of(entry: &Entry) -> Kind {
    match entry {
        Entry::File {
            executable: true, ..
        } => Kind::BlobExecutable,
        Entry::Link { .. } => Kind::Link,
        _ => Kind::Blob,
    }
}

/// Writes `entry` at `disk_path` in a staging folder. `kept_mode` is the mode of the file being
/// replaced, which may be more private than git records.
fn stage(entry: &Entry, disk_path: &Path, kept_mode: Option<u32>) -> io::Result<()> {
    let (content, executable) = match entry {
        Entry::File {
            content,
            executable,
        } => (content, *executable),
        Entry::Link { target } => return symlink(OsStr::from_bytes(target), disk_path),
        _ => return Err(io::Error::other("only files and links can be applied")),
    };
    let mut options = OpenOptions::new();
    options.write(true).create_new(true);
    let mut file = options
        .mode(if executable { 0o777 } else { 0o666 })
        .open(disk_path)?;
    file.write_all(content)?;
    if let Some(mode) = kept_mode {
        // Whoever may read an executable file may run it.
        let execute_bits = if executable { (mode & 0o444) >> 2 } else { 0 };
        file.set_permissions(Permissions::from_mode((mode & 0o666) | execute_bits))?;
    }
    Ok(())
}

impl WorktreeUpdate<'_> {
    /// Swaps every file into place. If this fails, every file is as it was, except for those that
    /// the user has saved meanwhile.
    pub fn perform(mut self) -> Result<()> {
        let swaps = self.files.iter().map(|file| &file.swap);
        flush(swaps.flat_map(|swap| [swap.staging_path.clone(), swap.worktree_path.clone()]))?;
        let mut done = 0;
        let outcome = self.swap_all(&mut done);
        if outcome.is_err() {
            self.roll_back(done)?;
        }
        let folders = self.files.iter().flat_map(|file| file.path.ancestors());
        let folders = folders.chain([RepoPath::root()]);
        let flushed = flush(folders.map(|folder| self.repo.on_disk(&folder)));
        outcome.and(flushed.map_err(Into::into))
    }

    /// Swaps the files in order, and counts in `done` how many have been swapped.
    fn swap_all(&mut self, done: &mut usize) -> Result<()> {
        for file in &mut self.files {
            file.perform(self.repo)?;
            *done += 1;
        }
        match self
            .files
            .iter()
            .find(|file| file.swap.was_written_after_swap())
        {
            Some(file) => Err(RepoError::file(&file.path)(swap::saved_just_now())),
            None => Ok(()),
        }
    }

    /// Swaps the first `done` files back. If one cannot go back, the others still do.
    fn roll_back(&mut self, done: usize) -> Result<()> {
        let mut outcome = Ok(());
        for file in self.files[..done].iter_mut().rev() {
            let undone = file.perform(self.repo);
            if !file.swap.has_unseen_version() {
                outcome = outcome.and(undone);
            }
        }
        outcome
    }
}

impl FileUpdate {
    /// Swaps this file. It makes the folders that the file needs and, as git does, removes those
    /// that end up empty.
    fn perform(&mut self, repo: &Repo) -> Result<()> {
        let folders: Vec<_> = self.path.ancestors().collect();
        // Where the disk ignores case, this very update may have made a link in another spelling.
        if folders.iter().any(|above| repo.on_disk(above).is_symlink()) {
            let error = io::Error::other("a folder above it is a link");
            return Err(RepoError::file(&self.path)(error));
        }
        let mut swap = || {
            if self.swap.brings_file() {
                fs::create_dir_all(repo.on_disk(&self.path.parent()))?;
                remove_empty_folders(&self.swap.worktree_path)?;
            }
            self.swap.perform()
        };
        let swapped = swap();
        if self.swap.worktree_path.symlink_metadata().is_err() {
            for folder in folders.iter().rev() {
                let is_in_use = repo.prefix.is_within(folder);
                if is_in_use || fs::remove_dir(repo.on_disk(folder)).is_err() {
                    break;
                }
            }
        }
        swapped.map_err(RepoError::file(&self.path))
    }
}

fn remove_empty_folders(disk_path: &Path) -> io::Result<()> {
    if !fs::symlink_metadata(disk_path).is_ok_and(|found| found.is_dir()) {
        return Ok(());
    }
    for entry in fs::read_dir(disk_path)? {
        remove_empty_folders(&entry?.path())?;
    }
    fs::remove_dir(disk_path)
}
