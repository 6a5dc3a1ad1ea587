//! Folders where files wait on their way into the working tree, and out of it.
//!
//! A rename works within one mount only, so there is a folder for each mount that an update
//! touches. The one in the git folder has a link to each of the others, so that they can be found
//! after a crash.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use ftl_core::domain::folder::create_private;
use ftl_core::domain::id::Token;

const PREFIX: &str = ".ftl-apply-";
const LINK_PREFIX: &str = "elsewhere-";

/// Identifies a mount by its device, and by its id where the system gives one. The id is needed
/// because a bind mount has the same device.
type Mount = (u64, Option<u64>);

/// The staging folders of one update. They are removed when this is dropped.
pub struct Staging {
    root: PathBuf,
    name: String,
    main: PathBuf,
    folders: HashMap<Mount, PathBuf>,
}

impl Staging {
    pub fn create(git_dir: &Path, root: &Path) -> io::Result<Self> {
        let name = format!("{PREFIX}{}", Token::random()?.as_str());
        let main = git_dir.join(&name);
        let folders = HashMap::from([(mount_of(git_dir)?, main.clone())]);
        create_private(&main)?;
        Ok(Self {
            root: root.into(),
            name,
            main,
            folders,
        })
    }

    /// Returns a staging folder from which a file can be renamed into `folder`, which must exist in
    /// the working tree.
    pub fn beside(&mut self, folder: &Path) -> io::Result<PathBuf> {
        let mount = mount_of(folder)?;
        if let Some(known) = self.folders.get(&mount) {
            return Ok(known.clone());
        }
        // Put it at the top of the mount, which is a folder that no update removes.
        let above = folder.ancestors().take_while(|above| {
            above.starts_with(&self.root) && mount_of(above).is_ok_and(|other| other == mount)
        });
        let path = above.last().unwrap_or(folder).join(&self.name);
        let link = format!("{LINK_PREFIX}{}", self.folders.len());
        symlink(&path, self.main.join(link))?;
        create_private(&path)?;
        fs::write(path.join(".gitignore"), "*\n")?;
        self.folders.insert(mount, path.clone());
        Ok(path)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        remove(&self.main);
    }
}

/// Removes the staging folders that killed updates have left in `folder`. The caller must make sure
/// that no update is running.
pub fn remove_stale(folder: &Path) {
    entries_named(folder, PREFIX).for_each(|main| remove(&main));
}

fn remove(main: &Path) {
    let others = entries_named(main, LINK_PREFIX).filter_map(|link| fs::read_link(link).ok());
    for other in others.filter(|other| other.file_name() == main.file_name()) {
        let _ = fs::remove_dir_all(other);
    }
    let _ = fs::remove_dir_all(main);
}

fn entries_named(folder: &Path, start: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(move |entry| entry.file_name().as_bytes().starts_with(start.as_bytes()))
        .map(|entry| entry.path())
}

/// Whether a file has been mounted by itself, as containers do. Such a file cannot be renamed.
pub fn is_mount_point(file: &Path) -> bool {
    let ids = mount_id(file).zip(file.parent().and_then(mount_id));
    ids.is_some_and(|(own, folders)| own != folders)
}

fn mount_of(folder: &Path) -> io::Result<Mount> {
    Ok((fs::metadata(folder)?.dev(), mount_id(folder)))
}

#[cfg(target_os = "linux")]
fn mount_id(path: &Path) -> Option<u64> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    let found = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::MNT_ID).ok()?;
    (found.stx_mask & StatxFlags::MNT_ID.bits() != 0).then_some(found.stx_mnt_id)
}

#[cfg(not(target_os = "linux"))]
fn mount_id(_: &Path) -> Option<u64> {
    None
}
