//! Host folders that hold what a sandbox sees or wrote.

use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use ftl_core::domain::folder::create_private;
use ftl_core::domain::layer::Item;
use ftl_core::domain::path::RepoPath;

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
    let create = |executable| {
        let mode = if executable { 0o755 } else { 0o644 };
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(mode).open(&place)
    };
    match item {
        Item::Folder => fs::create_dir(place),
        Item::FolderTime(time) => File::open(place)?.set_modified(time),
        Item::File {
            content,
            executable,
            modified,
        } => {
            let mut file = create(executable)?;
            file.write_all(content)?;
            file.set_modified(modified)
        }
        Item::Stream {
            content,
            executable,
            modified,
        } => {
            let mut file = io::BufWriter::with_capacity(1 << 20, create(executable)?);
            io::copy(content, &mut file)?;
            file.into_inner()?.set_modified(modified)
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
    let made = rustix::fs::mknodat(CWD, place, FileType::CharacterDevice, Mode::empty(), 0);
    Ok(made?)
}

/// Elsewhere only root may. The Docker back end takes a named pipe for one, as no layer has any.
#[cfg(not(target_os = "linux"))]
fn whiteout(place: &Path) -> io::Result<()> {
    let status = std::process::Command::new("mkfifo").arg(place).status()?;
    status
        .success()
        .then_some(())
        .ok_or_else(|| io::Error::other("mkfifo failed"))
}

/// A folder on the way down to the one that is being emptied.
struct Level {
    /// Its device and inode.
    id: (u64, u64),
    /// The folders still in it. The last is the one that was entered.
    folders: Vec<CString>,
}

/// Removes a folder whatever modes an agent left in it, without following links. Only one folder
/// is open at a time and no path is spelled out, so it may be of any depth.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(found) if !found.is_dir() => return fs::remove_file(path),
        _ => {}
    }
    match empty(path).and_then(|()| fs::remove_dir(path)) {
        // Another FTL was removing it too.
        Err(error) if error.kind() == io::ErrorKind::NotFound => remove(path),
        other => other,
    }
}

fn empty(path: &Path) -> io::Result<()> {
    let mut here = enter(CWD, &CString::new(path.as_os_str().as_bytes())?)?;
    let mut levels = vec![remove_files(&here)?];
    while let Some(level) = levels.last() {
        if let Some(name) = level.folders.last() {
            here = enter(&here, name)?;
            levels.push(remove_files(&here)?);
            continue;
        }
        levels.pop();
        if let Some(above) = levels.last_mut()
            && let Some(name) = above.folders.pop()
        {
            here = enter(&here, c"..")?;
            // Otherwise a folder that is moved just now would lead out of `path`.
            if id_of(&here)? != above.id {
                return Err(io::Error::other("a folder in it was moved meanwhile"));
            }
            rustix::fs::unlinkat(&here, &name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(())
}

fn enter(above: impl AsFd, name: &CStr) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || rustix::fs::openat(&above, name, flags, Mode::empty());
    match open() {
        Err(Errno::ACCESS) => {
            rustix::fs::chmodat(&above, name, Mode::RWXU, AtFlags::empty())?;
            Ok(open()?)
        }
        other => Ok(other?),
    }
}

fn id_of(folder: &OwnedFd) -> io::Result<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    let found = File::from(folder.try_clone()?).metadata()?;
    Ok((found.dev(), found.ino()))
}

/// Leaves the folders.
fn remove_files(folder: &OwnedFd) -> io::Result<Level> {
    // If this fails and was needed, the removal says so.
    let _ = rustix::fs::fchmod(folder, Mode::RWXU);
    let mut folders = Vec::new();
    for entry in Dir::read_from(folder)?.collect::<Result<Vec<_>, _>>()? {
        let name = entry.file_name();
        let kind = match entry.file_type() {
            FileType::Unknown => {
                let found = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
                FileType::from_raw_mode(found.st_mode)
            }
            known => known,
        };
        if kind != FileType::Directory {
            rustix::fs::unlinkat(folder, name, AtFlags::empty())?;
        } else if name != c"." && name != c".." {
            folders.push(name.to_owned());
        }
    }
    let id = id_of(folder)?;
    Ok(Level { id, folders })
}
