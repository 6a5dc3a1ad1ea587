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
use self::swap::{Stamp, Swap};
use crate::filters::Filters;
use crate::flush::flush;
use crate::tree::{Difference, Kind, Slot};
use crate::{Repo, RepoError, Result};

/// An update that is ready to happen.
pub struct Update<'r> {
    repo: &'r Repo,
    /// The tree that the files will match.
    pub target: ObjectId,
    steps: Vec<Step>,
    _staging: Staging,
}

struct Step {
    path: RepoPath,
    swap: Swap,
}

/// How far the working tree is on its way from one tree to another.
#[derive(Default)]
pub struct Progress {
    pub landed: Vec<Difference>,
    /// Files that are like neither tree's.
    pub edited: Vec<RepoPath>,
    waiting: usize,
}

impl Progress {
    pub fn is_whole(&self) -> bool {
        self.edited.is_empty() && self.waiting == 0
    }
}

impl Repo {
    /// Prepares to take the working tree from `before` to `after`, or else returns the paths
    /// where it holds something that `before` does not, which would be lost.
    pub fn prepare_update(
        &self,
        before: ObjectId,
        after: ObjectId,
    ) -> Result<Result<Update<'_>, Vec<RepoPath>>> {
        let differences = self.diff(before, after)?;
        let paths = differences.iter().map(|difference| &difference.path);
        let mut filters = self.unmasking_filters(&self.view(before), paths)?;
        let leaving: HashSet<_> = differences
            .iter()
            .filter(|difference| difference.new.is_none())
            .map(|difference| &difference.path)
            .collect();
        let git_dir = self.git.git_dir();
        let mut staging = Staging::create(git_dir, self.root()).at(git_dir)?;

        let mut steps = Vec::new();
        let mut in_the_way = Vec::new();
        for (number, Difference { path, old, new }) in differences.iter().enumerate() {
            if let Some(obstacle) = self.obstacle_above(path, &leaving) {
                in_the_way.push(obstacle);
                continue;
            }
            // Below a link that is about to go, a look at the disk would see through it.
            let is_new_ground = path.ancestors().any(|above| leaving.contains(&above));
            let place = self.on_disk(path);
            let stamp = Stamp::of(&place).filter(|_| !is_new_ground);
            let present = fs::symlink_metadata(&place).ok().filter(|_| !is_new_ground);
            let is_expected = match (&present, old) {
                // A sparse checkout has files that are not on disk.
                (None, _) => true,
                (Some(_), Some(slot)) if self.has_same_large_file(path, *slot)? => true,
                (Some(_), Some(slot)) => match self.read_from_disk(path)? {
                    Some(entry) => self.is_stored_as(path, &entry, *slot, &mut filters)?,
                    None => true,
                },
                (Some(_), None) => self.will_be_vacated(path, &leaving)?,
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
            let spare = folder
                .map_err(RepoError::file(path))?
                .join(number.to_string());
            if let Some(entry) = wanted {
                stage(&entry, &spare, mode).map_err(RepoError::file(path))?;
            }
            steps.push(Step {
                path: path.clone(),
                swap: Swap::new(place, stamp, spare),
            });
        }
        in_the_way.dedup();
        // Deletions first, so that a file and a folder can trade places.
        steps.sort_by_key(|step| step.swap.brings_file());
        let update = Update {
            repo: self,
            target: after,
            steps,
            _staging: staging,
        };
        Ok(if in_the_way.is_empty() {
            Ok(update)
        } else {
            Err(in_the_way)
        })
    }

    pub fn progress(&self, from: ObjectId, to: ObjectId) -> Result<Progress> {
        let differences = self.diff(from, to)?;
        let mut progress = Progress::default();
        let paths = differences.iter().map(|difference| &difference.path);
        let mut filters = self.unmasking_filters(&self.view(from), paths)?;
        for difference @ Difference { path, old, new } in &differences {
            let present = match self.obstacle_above(path, &HashSet::new()) {
                Some(_) => None,
                None => self.read_from_disk(path)?,
            };
            // A folder in a file's place holds other differences.
            let present = present.filter(|entry| !matches!(entry, Entry::Special));
            let is_alike = old.zip(*new).is_some_and(|(old, new)| old.id == new.id);
            let mut is = |side: &Option<Slot>| match (&present, side) {
                (Some(entry), Some(slot)) if !is_alike || kind_of(entry) == slot.kind => {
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
            match (is(old)?, is(new)?) {
                (true, true) if is_exactly_new() => progress.landed.push(difference.clone()),
                (true, _) => progress.waiting += 1,
                (false, true) => progress.landed.push(difference.clone()),
                (false, false) => progress.edited.push(path.clone()),
            }
        }
        Ok(progress)
    }

    /// Clears up after an update that was killed. None may be under way.
    pub fn remove_stale_staging(&self) {
        staging::remove_stale(self.git.git_dir());
        staging::remove_stale(self.root());
    }

    /// The innermost folder above `path` that is on disk already, with no link on the way to it.
    fn nearest_folder(&self, path: &RepoPath) -> PathBuf {
        let above = path.ancestors().map(|above| self.on_disk(&above));
        let folders =
            above.take_while(|place| place.symlink_metadata().is_ok_and(|at| at.is_dir()));
        folders.last().unwrap_or_else(|| self.root().into())
    }

    /// Whether `slot` is too large to read whole, and the file at `path` has exactly its bytes.
    fn has_same_large_file(&self, path: &RepoPath, slot: Slot) -> Result<bool> {
        let place = self.on_disk(path);
        let is_file = place.symlink_metadata().is_ok_and(|found| found.is_file());
        if !is_file || !slot.is_file() || !self.is_large(slot.id)? {
            return Ok(false);
        }
        let blob = self.open_blob(slot.id)?;
        let is_same = fs::File::open(place).and_then(|file| have_same_bytes(file, blob));
        is_same.map_err(RepoError::file(path))
    }

    /// A link, file or other repository where `path` needs a folder of this one.
    fn obstacle_above(&self, path: &RepoPath, leaving: &HashSet<&RepoPath>) -> Option<RepoPath> {
        let mut above = path
            .ancestors()
            .take_while(|above| !leaving.contains(above));
        above.find(|above| {
            let place = self.on_disk(above);
            let is_not_folder = fs::symlink_metadata(&place).is_ok_and(|found| !found.is_dir());
            is_not_folder || place.join(".git").exists()
        })
    }

    fn is_stored_as(
        &self,
        path: &RepoPath,
        entry: &Entry,
        slot: Slot,
        filters: &mut Filters,
    ) -> Result<bool> {
        Ok(match entry {
            Entry::File { content, .. } => {
                // What a clean filter strips, such as a notebook's output, is in no commit.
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
    fn will_be_vacated(&self, path: &RepoPath, leaving: &HashSet<&RepoPath>) -> Result<bool> {
        let place = self.on_disk(path);
        if !fs::symlink_metadata(&place).at(&place)?.is_dir() {
            return Ok(leaving.contains(path));
        }
        for entry in fs::read_dir(&place).at(&place)? {
            if !self.will_be_vacated(
                &path.join(entry.at(&place)?.file_name().as_bytes())?,
                leaving,
            )? {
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

/// `kept_mode` is that of the file being replaced, which may be more private than git knows.
fn stage(entry: &Entry, place: &Path, kept_mode: Option<u32>) -> io::Result<()> {
    let (content, executable) = match entry {
        Entry::File {
            content,
            executable,
        } => (content, *executable),
        Entry::Link { target } => return symlink(OsStr::from_bytes(target), place),
        _ => return Err(io::Error::other("only files and links can be applied")),
    };
    let mut options = OpenOptions::new();
    options.write(true).create_new(true);
    let mut file = options
        .mode(if executable { 0o777 } else { 0o666 })
        .open(place)?;
    file.write_all(content)?;
    if let Some(mode) = kept_mode {
        let for_readers = if executable { (mode & 0o444) >> 2 } else { 0 };
        file.set_permissions(Permissions::from_mode(mode & 0o666 | for_readers))?;
    }
    Ok(())
}

impl Update<'_> {
    /// If this fails, every file is as it was, but for those that the user has saved meanwhile.
    pub fn perform(mut self) -> Result<()> {
        let swaps = self.steps.iter().map(|step| &step.swap);
        flush(swaps.flat_map(|swap| [swap.spare.clone(), swap.place.clone()]))?;
        let mut done = 0;
        let outcome = self.advance(&mut done);
        if outcome.is_err() {
            self.roll_back(done)?;
        }
        let folders = self.steps.iter().flat_map(|step| step.path.ancestors());
        let folders = folders.chain([RepoPath::root()]);
        let flushed = flush(folders.map(|folder| self.repo.on_disk(&folder)));
        outcome.and(flushed.map_err(Into::into))
    }

    fn advance(&mut self, done: &mut usize) -> Result<()> {
        for step in &mut self.steps {
            step.swap(self.repo)?;
            *done += 1;
        }
        match self.steps.iter().find(|step| step.swap.is_spare_saved()) {
            Some(step) => Err(RepoError::file(&step.path)(swap::saved_just_now())),
            None => Ok(()),
        }
    }

    /// One file that cannot go back does not keep the others from it.
    fn roll_back(&mut self, done: usize) -> Result<()> {
        let mut outcome = Ok(());
        for step in self.steps[..done].iter_mut().rev() {
            let undone = step.swap(self.repo);
            if !step.swap.is_saved() {
                outcome = outcome.and(undone);
            }
        }
        outcome
    }
}

impl Step {
    /// Also makes the folders that the file needs, and as git does, drops those that end up empty.
    fn swap(&mut self, repo: &Repo) -> Result<()> {
        let folders: Vec<_> = self.path.ancestors().collect();
        // Where the disk ignores case, this very update may have made a link in another spelling.
        if folders.iter().any(|above| repo.on_disk(above).is_symlink()) {
            let error = io::Error::other("a folder above it is a link");
            return Err(RepoError::file(&self.path)(error));
        }
        let mut swap = || {
            if self.swap.brings_file() {
                fs::create_dir_all(repo.on_disk(&self.path.parent()))?;
                remove_empty_folders(&self.swap.place)?;
            }
            self.swap.perform()
        };
        let swapped = swap();
        if self.swap.place.symlink_metadata().is_err() {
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

fn remove_empty_folders(place: &Path) -> io::Result<()> {
    if !fs::symlink_metadata(place).is_ok_and(|found| found.is_dir()) {
        return Ok(());
    }
    for entry in fs::read_dir(place)? {
        remove_empty_folders(&entry?.path())?;
    }
    fs::remove_dir(place)
}
