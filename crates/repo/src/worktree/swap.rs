//! Replaces one file of the working tree, unless the user has just saved it.
//!
//! To look first and rename afterwards would lose a save between the two. So the file is exchanged
//! with its replacement in one call, looked at where it has ended up, and put back if it is not the
//! one that was expected. Taking a change back is the same swap again.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::staging::is_mount_point;

/// Identifies one version of a file by its metadata.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileVersion {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl FileVersion {
    /// Returns the version of the file or link at `path`, or None if a folder or nothing is there.
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::symlink_metadata(path).ok()?;
        (!file.is_dir()).then(|| Self {
            inode: file.ino(),
            size: file.size(),
            modified: (file.mtime(), file.mtime_nsec()),
        })
    }

    /// Whether this version is at `path`. It ignores the inode, which some disks change at a
    /// rename.
    fn is_at(self, path: &Path) -> bool {
        Self::of(path).is_some_and(|now| (now.size, now.modified) == (self.size, self.modified))
    }
}

/// A path in the working tree and one in a staging folder, whose contents can be exchanged. Either
/// may hold a file, or nothing.
pub struct Swap {
    pub worktree_path: PathBuf,
    pub staging_path: PathBuf,
    /// The version that FTL last saw or put in the working tree.
    in_worktree: Option<FileVersion>,
    /// The version that FTL last put in the staging folder.
    in_staging: Option<FileVersion>,
}

/// Returns the error for a file that the user saved while FTL was replacing it.
pub fn saved_just_now() -> io::Error {
    io::Error::other("it was saved just now; run the command again")
}

impl Swap {
    pub fn new(
        worktree_path: PathBuf,
        in_worktree: Option<FileVersion>,
        staging_path: PathBuf,
    ) -> Self {
        Self {
            worktree_path,
            in_worktree,
            in_staging: FileVersion::of(&staging_path),
            staging_path,
        }
    }

    /// Whether the next swap leaves a file in the working tree.
    pub fn brings_file(&self) -> bool {
        self.in_staging.is_some()
    }

    /// Whether the working tree holds a version of the file that FTL has not seen.
    pub fn has_unseen_version(&self) -> bool {
        FileVersion::of(&self.worktree_path).is_some_and(|now| Some(now) != self.in_worktree)
    }

    /// Whether a program that had the replaced file open has written to it since.
    pub fn was_written_after_swap(&self) -> bool {
        self.in_staging
            .is_some_and(|version| !version.is_at(&self.staging_path))
    }

    /// Swaps the two sides. If that fails, both are as they were.
    pub fn perform(&mut self) -> io::Result<()> {
        let present = FileVersion::of(&self.worktree_path);
        if present.is_some() && present != self.in_worktree {
            return Err(saved_just_now());
        }
        let arriving = FileVersion::of(&self.staging_path);
        let is_mounted =
            present.is_some() && arriving.is_some() && is_mount_point(&self.worktree_path);
        match (present, arriving) {
            (None, None) => {}
            (None, Some(_)) => rename_no_replace(&self.staging_path, &self.worktree_path)?,
            (Some(_), Some(_)) if is_mounted => {
                exchange_contents(&self.staging_path, &self.worktree_path)?
            }
            (Some(present), Some(_)) => {
                exchange(&self.staging_path, &self.worktree_path)?;
                if !present.is_at(&self.staging_path) {
                    exchange(&self.staging_path, &self.worktree_path)?;
                    return Err(saved_just_now());
                }
            }
            (Some(present), None) => {
                fs::rename(&self.worktree_path, &self.staging_path)?;
                if !present.is_at(&self.staging_path) {
                    rename_no_replace(&self.staging_path, &self.worktree_path)?;
                    return Err(saved_just_now());
                }
            }
        }
        let now = FileVersion::of(&self.worktree_path);
        if is_mounted {
            self.in_worktree = now;
            self.in_staging = FileVersion::of(&self.staging_path);
        } else {
            // A save since the swap must not pass for FTL's own file.
            let is_own = arriving.is_some_and(|version| version.is_at(&self.worktree_path));
            self.in_worktree = if is_own { now } else { arriving };
            self.in_staging = present;
        }
        Ok(())
    }
}

/// Whether the disk, such as an NFS share, has only the plain rename.
fn is_unsupported(error: Errno) -> bool {
    [Errno::INVAL, Errno::NOSYS, Errno::NOTSUP].contains(&error)
}

/// Renames `from` to `to`, and fails if something is there already.
fn rename_no_replace(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        Err(Errno::EXIST) => Err(saved_just_now()),
        Err(error) if is_unsupported(error) => fs::rename(from, to),
        other => Ok(other?),
    }
}

/// Exchanges two files, in one atomic step where the disk supports that.
fn exchange(staging_path: &Path, worktree_path: &Path) -> io::Result<()> {
    match renameat_with(CWD, staging_path, CWD, worktree_path, RenameFlags::EXCHANGE) {
        Err(error) if is_unsupported(error) => {
            let aside = staging_path.with_extension("aside");
            fs::hard_link(worktree_path, &aside)
                .or_else(|_| copy_with_time(worktree_path, &aside))?;
            fs::rename(staging_path, worktree_path)?;
            fs::rename(aside, staging_path)
        }
        other => Ok(other?),
    }
}

/// Exchanges two files by copying, for a file that is a mount point and so cannot be renamed.
fn exchange_contents(staging_path: &Path, worktree_path: &Path) -> io::Result<()> {
    let aside = staging_path.with_extension("aside");
    copy_with_time(worktree_path, &aside)?;
    if let Err(error) = copy_with_time(staging_path, worktree_path) {
        let _ = copy_with_time(&aside, worktree_path);
        return Err(error);
    }
    fs::rename(aside, staging_path)
}

fn copy_with_time(from: &Path, to: &Path) -> io::Result<()> {
    fs::copy(from, to)?;
    let copy = File::open(to)?;
    copy.set_modified(fs::metadata(from)?.modified()?)?;
    copy.sync_all()
}
