//! A task's checkpoints, in its folder. Applied to its layers in order, they give what it has written.
//!
//! Each is an archive from the guest, so nothing in it is trusted, and the host never unpacks one.
//! `NUMBER.all` has the differences from the layers, and `NUMBER.more` those from the one before.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ftl_core::domain::folder::create_private;

use super::{Result, SandboxError, unavailable};

const FOLDER: &str = "checkpoints.v1";
/// An empty file, last changed when the checkpoints were last known to be complete.
const TAKEN: &str = "taken";
const DRAFT: &str = "draft";
const ALL: &str = "all";
const MORE: &str = "more";
/// Once the later checkpoints outweigh the first by this much, one new one replaces them all.
const MAX_EXCESS_BYTES: u64 = 64 << 20;
const MAX_COUNT: usize = 500;
const MIN_FREE_BYTES: u64 = 256 << 20;
const MAX_RESERVE_BYTES: u64 = 2 << 30;
const COPY_BYTES: usize = 256 << 10;

/// The checkpoints of one task.
pub struct Checkpoints(PathBuf);

impl Checkpoints {
    pub fn in_task_folder(task: &Path) -> Self {
        Self(task.join(FOLDER))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// The files to apply, in order.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = self.stored().map_err(SandboxError::storage(&self.0))?;
        let first = files.iter().rposition(|file| has_extension(file, ALL));
        Ok(files.split_off(first.unwrap_or(0)))
    }

    fn stored(&self) -> io::Result<Vec<PathBuf>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other?,
        };
        let mut files = entries
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()?;
        files.retain(|file| has_extension(file, ALL) || has_extension(file, MORE));
        files.sort();
        Ok(files)
    }

    /// Returns whether the next checkpoint is to replace all of these, and how large it may be so that
    /// together they stay within `max_bytes`.
    pub fn plan_next(&self, must_have_all: bool, max_bytes: u64) -> Result<(bool, u64)> {
        let size = |file: &PathBuf| file.metadata().map_or(0, |metadata| metadata.len());
        let sizes = Vec::from_iter(self.files()?.iter().map(size));
        let total: u64 = sizes.iter().sum();
        let is_wasteful = sizes.len() >= MAX_COUNT
            || total > max_bytes / 2
            || sizes
                .first()
                .is_some_and(|first| total > 2 * first + MAX_EXCESS_BYTES);
        let has_all = must_have_all || is_wasteful;
        Ok((
            has_all,
            if has_all {
                max_bytes
            } else {
                max_bytes - total
            },
        ))
    }

    pub fn taken_at(&self) -> Option<SystemTime> {
        fs::metadata(self.0.join(TAKEN)).ok()?.modified().ok()
    }

    pub fn mark_taken(&self, time: SystemTime) -> Result<()> {
        let marked = create_private(&self.0)
            .and_then(|()| File::create(self.0.join(TAKEN))?.set_modified(time));
        marked.map_err(SandboxError::storage(&self.0))
    }

    /// Copies `archive` to a draft. The outer error is that of reading it.
    pub fn draft(&self, archive: &mut dyn Read, max_bytes: u64) -> io::Result<Result<Draft>> {
        let not_stored = |error| Ok(Err(SandboxError::storage(&self.0)(error)));
        // There is one draft at a time, so one that a killed FTL left is replaced.
        let _ = fs::remove_file(self.0.join(DRAFT));
        let mut file = match tempfile::Builder::new()
            .prefix(DRAFT)
            .rand_bytes(0)
            .tempfile_in(&self.0)
        {
            Ok(file) => file,
            Err(error) => return not_stored(error),
        };
        let mut buffer = vec![0; COPY_BYTES];
        let mut size = 0;
        while let length @ 1.. = archive.read(&mut buffer)? {
            size += length as u64;
            if size > max_bytes {
                let problem =
                    "the task's files are far over its disk limit, so no checkpoint was taken";
                return Ok(Err(unavailable(problem, "`limits.disk` allows more")));
            }
            let written = self
                .require_room(size)
                .and_then(|()| file.write_all(&buffer[..length]));
            if let Err(error) = written {
                return not_stored(error);
            }
        }
        Ok(Ok(Draft { file, size }))
    }

    /// A large draft must leave more free, so that it cannot take the room of other tasks' small ones.
    fn require_room(&self, size: u64) -> io::Result<()> {
        let (free, _) = crate::folder::disk_space(&self.0)?;
        if free < MIN_FREE_BYTES + size.min(MAX_RESERVE_BYTES) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    /// Makes `draft` the last checkpoint. If it `has_all` the differences, the others are removed.
    pub fn add(&self, draft: Draft, has_all: bool) -> Result<()> {
        if draft.size == 0 && !has_all {
            return Ok(());
        }
        let add = || {
            let earlier = self.stored()?;
            let last = earlier
                .last()
                .and_then(|file| file.file_stem()?.to_str()?.parse::<u64>().ok());
            let name = format!(
                "{:010}.{}",
                last.unwrap_or(0) + 1,
                if has_all { ALL } else { MORE }
            );
            draft.file.as_file().sync_data()?;
            draft.file.persist(self.0.join(name))?;
            for file in earlier.iter().filter(|_| has_all) {
                let _ = fs::remove_file(file);
            }
            io::Result::Ok(())
        };
        add().map_err(SandboxError::storage(&self.0))
    }
}

/// A checkpoint that does not count yet. It is removed on drop.
pub struct Draft {
    file: tempfile::NamedTempFile,
    size: u64,
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|own| own == extension)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents(checkpoints: &Checkpoints) -> Vec<String> {
        let files = checkpoints.files().unwrap();
        files
            .iter()
            .map(|file| fs::read_to_string(file).unwrap())
            .collect()
    }

    #[test]
    fn they_add_up_until_a_whole_one_replaces_them_and_one_too_large_is_dropped() {
        let task = tempfile::tempdir().unwrap();
        let checkpoints = Checkpoints::in_task_folder(task.path());
        checkpoints.mark_taken(SystemTime::now()).unwrap();
        let add = |text: &str, has_all| {
            let draft = checkpoints.draft(&mut text.as_bytes(), 5).unwrap()?;
            checkpoints.add(draft, has_all)
        };
        for text in ["one", "", "two"] {
            add(text, false).unwrap();
        }
        assert!(add("too long", true).is_err());
        assert_eq!(contents(&checkpoints), ["one", "two"]);
        add("all", true).unwrap();
        add("more", false).unwrap();
        assert_eq!(contents(&checkpoints), ["all", "more"]);
        assert_eq!(fs::read_dir(checkpoints.folder()).unwrap().count(), 3);
    }
}
