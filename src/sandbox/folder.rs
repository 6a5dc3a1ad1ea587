//! Host folders that hold what a sandbox sees or wrote.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::domain::folder::create_private;
use crate::domain::layer::Item;
use crate::domain::path::RepoPath;

/// Also waits for the folder's lock.
pub fn create_locked(path: &Path) -> io::Result<File> {
    create_private(path)?;
    let lock = File::create(path.join("lock"))?;
    lock.lock().map(|()| lock)
}

/// Writes one item of a layer. Nothing is ever replaced, so no link can redirect a later item:
/// its folder was made first, and the link then fails.
pub fn put(layer: &Path, path: &RepoPath, item: Item<'_>) -> io::Result<()> {
    let place = layer.join(path.as_path());
    match item {
        Item::Folder => fs::create_dir(place),
        Item::File {
            content,
            executable,
            modified,
        } => {
            let mut file = OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(if executable { 0o755 } else { 0o644 })
                .open(place)?;
            file.write_all(content)?;
            file.set_modified(modified)
        }
        Item::Link { target } => symlink(OsStr::from_bytes(target), place),
        // Some disks have no hard links.
        Item::Twin(other) => fs::hard_link(other, &place).or_else(|_| {
            io::copy(&mut File::open(other)?, &mut File::create_new(place)?).map(drop)
        }),
        Item::Whiteout => whiteout(&place),
    }
}

/// Any user may make this one device, 0:0.
#[cfg(target_os = "linux")]
fn whiteout(place: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, FileType, Mode, mknodat};
    let made = mknodat(CWD, place, FileType::CharacterDevice, Mode::empty(), 0);
    Ok(made?)
}

/// Elsewhere only root may. The Docker back end takes a named pipe for one, as no layer has any.
#[cfg(not(target_os = "linux"))]
fn whiteout(place: &Path) -> io::Result<()> {
    let status = Command::new("mkfifo").arg(place).status()?;
    (status.success().then_some(())).ok_or_else(|| io::Error::other("mkfifo failed"))
}

/// Removes a folder whatever modes an agent left in it, without following links.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            // Unlike a walk by path, chmod copes with any depth.
            let mut chmod = Command::new("chmod");
            chmod.args(["-R", "u+rwX", "--"]).arg(path);
            chmod.stderr(Stdio::null()).status()?;
            fs::remove_dir_all(path)
        }
        other => other,
    }
}
