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

/// Tells one version of a file from the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    /// None for a folder, or for nothing.
    pub fn of(place: &Path) -> Option<Self> {
        let file = fs::symlink_metadata(place).ok()?;
        (!file.is_dir()).then(|| Self {
            inode: file.ino(),
            size: file.size(),
            modified: (file.mtime(), file.mtime_nsec()),
        })
    }

    /// Leaves out the inode, which some disks change at a rename.
    fn is_at(self, place: &Path) -> bool {
        Self::of(place).is_some_and(|now| (now.size, now.modified) == (self.size, self.modified))
    }
}

/// A place in the working tree, and one in a staging folder. Either may hold a file, or nothing.
pub struct Swap {
    pub place: PathBuf,
    pub spare: PathBuf,
    /// What FTL last saw at `place`, or put there.
    expected: Option<Stamp>,
    /// The same for `spare`.
    waiting: Option<Stamp>,
}

pub fn saved_just_now() -> io::Error {
    io::Error::other("it was saved just now; run the command again")
}

impl Swap {
    pub fn new(place: PathBuf, expected: Option<Stamp>, spare: PathBuf) -> Self {
        Self {
            place,
            expected,
            waiting: Stamp::of(&spare),
            spare,
        }
    }

    /// Whether the next swap leaves a file at `place`.
    pub fn brings_file(&self) -> bool {
        self.waiting.is_some()
    }

    /// Whether `place` holds a version that FTL does not know.
    pub fn is_saved(&self) -> bool {
        Stamp::of(&self.place).is_some_and(|now| Some(now) != self.expected)
    }

    /// Whether a program that had the replaced file open has written to it since.
    pub fn is_spare_saved(&self) -> bool {
        self.waiting.is_some_and(|stamp| !stamp.is_at(&self.spare))
    }

    /// Swaps the two sides. If that fails, both are as they were.
    pub fn perform(&mut self) -> io::Result<()> {
        let present = Stamp::of(&self.place);
        if present.is_some() && present != self.expected {
            return Err(saved_just_now());
        }
        let arriving = Stamp::of(&self.spare);
        let is_mounted = present.is_some() && arriving.is_some() && is_mount_point(&self.place);
        match (present, arriving) {
            (None, None) => {}
            (None, Some(_)) => move_to_free_place(&self.spare, &self.place)?,
            (Some(_), Some(_)) if is_mounted => exchange_contents(&self.spare, &self.place)?,
            (Some(present), Some(_)) => {
                exchange(&self.spare, &self.place)?;
                if !present.is_at(&self.spare) {
                    exchange(&self.spare, &self.place)?;
                    return Err(saved_just_now());
                }
            }
            (Some(present), None) => {
                fs::rename(&self.place, &self.spare)?;
                if !present.is_at(&self.spare) {
                    move_to_free_place(&self.spare, &self.place)?;
                    return Err(saved_just_now());
                }
            }
        }
        let now = Stamp::of(&self.place);
        if is_mounted {
            self.expected = now;
            self.waiting = Stamp::of(&self.spare);
        } else {
            // A save since the swap must not pass for FTL's own file.
            let is_own = arriving.is_some_and(|stamp| stamp.is_at(&self.place));
            self.expected = if is_own { now } else { arriving };
            self.waiting = present;
        }
        Ok(())
    }
}

/// Whether the disk, such as an NFS share, has only the plain rename.
fn is_unsupported(error: Errno) -> bool {
    [Errno::INVAL, Errno::NOSYS, Errno::NOTSUP].contains(&error)
}

fn move_to_free_place(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        Err(Errno::EXIST) => Err(saved_just_now()),
        Err(error) if is_unsupported(error) => fs::rename(from, to),
        other => Ok(other?),
    }
}

fn exchange(spare: &Path, place: &Path) -> io::Result<()> {
    match renameat_with(CWD, spare, CWD, place, RenameFlags::EXCHANGE) {
        Err(error) if is_unsupported(error) => {
            let aside = spare.with_extension("aside");
            fs::hard_link(place, &aside).or_else(|_| copy_with_time(place, &aside))?;
            fs::rename(spare, place)?;
            fs::rename(aside, spare)
        }
        other => Ok(other?),
    }
}

/// For a file that has to be written where it is.
fn exchange_contents(spare: &Path, place: &Path) -> io::Result<()> {
    let aside = spare.with_extension("aside");
    copy_with_time(place, &aside)?;
    if let Err(error) = copy_with_time(spare, place) {
        let _ = copy_with_time(&aside, place);
        return Err(error);
    }
    fs::rename(aside, spare)
}

fn copy_with_time(from: &Path, to: &Path) -> io::Result<()> {
    fs::copy(from, to)?;
    let copy = File::open(to)?;
    copy.set_modified(fs::metadata(from)?.modified()?)?;
    copy.sync_all()
}
