//! Creates, fills and removes the host folders that hold a sandbox's files.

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
use ftl_core::domain::layer::LayerItem;
use ftl_core::domain::path::RepoPath;

/// Creates a private folder if it is missing, waits for its lock, and returns the locked file.
pub fn create_locked(path: &Path) -> io::Result<File> {
    create_private(path)?;
    let lock = File::create(path.join("lock"))?;
    lock.lock().map(|()| lock)
}

/// Returns the free and the total bytes of the disk that `folder` is on.
pub fn disk_space(folder: &Path) -> io::Result<(u64, u64)> {
    let disk = rustix::fs::statvfs(folder)?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    Ok((bytes(disk.f_bavail), bytes(disk.f_blocks)))
}

/// Writes one item into the folder `layer`.
///
/// Nothing is ever replaced, so a link cannot redirect a later item: the item's folder is made
/// first, and making a link of the same name then fails.
pub fn put(layer: &Path, path: &RepoPath, item: LayerItem<'_>) -> io::Result<()> {
    let full_path = layer.join(path.as_path());
    let create = |executable| {
        let mode = if executable { 0o755 } else { 0o644 };
        let mut options = OpenOptions::new();
        options
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&full_path)
    };
    match item {
        LayerItem::Folder => fs::create_dir(full_path),
        LayerItem::FolderTime(time) => File::open(full_path)?.set_modified(time),
        LayerItem::File {
            content,
            executable,
            modified,
        } => {
            let mut file = create(executable)?;
            file.write_all(content)?;
            file.set_modified(modified)
        }
        LayerItem::Stream {
            content,
            executable,
            modified,
        } => {
            let mut file = io::BufWriter::with_capacity(1 << 20, create(executable)?);
            io::copy(content, &mut file)?;
            file.into_inner()?.set_modified(modified)
        }
        LayerItem::Link { target } => symlink(OsStr::from_bytes(target), full_path),
        LayerItem::SameAsFile(other) => link_or_copy(other, &full_path),
        LayerItem::Whiteout => whiteout(&full_path),
    }
}

/// Gives `file` a second name. Some disks have no hard links, and there it is copied.
pub fn link_or_copy(file: &Path, new: &Path) -> io::Result<()> {
    fs::hard_link(file, new)
        .or_else(|_| io::copy(&mut File::open(file)?, &mut File::create_new(new)?).map(drop))
}

/// Does that for each file in the folder `from`.
pub fn link_files(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        link_or_copy(&from.join(&name), &to.join(name))
    })
}

/// Makes a whiteout, which hides a file of a lower layer. It is the device 0:0, the only device
/// that any user may make.
#[cfg(target_os = "linux")]
fn whiteout(full_path: &Path) -> io::Result<()> {
    let made = rustix::fs::mknodat(CWD, full_path, FileType::CharacterDevice, Mode::empty(), 0);
    Ok(made?)
}

/// Makes a named pipe in place of a whiteout, since outside Linux only root may make a device. The
/// Docker back end turns it into a real whiteout. A layer has no other named pipes.
#[cfg(not(target_os = "linux"))]
fn whiteout(full_path: &Path) -> io::Result<()> {
    let status = std::process::Command::new("mkfifo")
        .arg(full_path)
        .status()?;
    status
        .success()
        .then_some(())
        .ok_or_else(|| io::Error::other("mkfifo failed"))
}

/// A folder on the way down to the one that is being emptied.
struct Level {
    /// Its device and inode.
    id: (u64, u64),
    /// The subfolders that remain in it. The last is the one that is being emptied.
    folders: Vec<CString>,
}

/// Removes a folder, whatever modes an agent left in it, without following links. The folder may be
/// of any depth, since only one is open at a time and no full path is built.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(metadata) if !metadata.is_dir() => return fs::remove_file(path),
        _ => {}
    }
    match remove_contents(path).and_then(|()| fs::remove_dir(path)) {
        // Another FTL was removing it too.
        Err(error) if error.kind() == io::ErrorKind::NotFound => remove(path),
        other => other,
    }
}

fn remove_contents(path: &Path) -> io::Result<()> {
    let mut current = enter(CWD, &CString::new(path.as_os_str().as_bytes())?)?;
    let mut levels = vec![remove_files(&current)?];
    while let Some(level) = levels.last() {
        if let Some(name) = level.folders.last() {
            current = enter(&current, name)?;
            levels.push(remove_files(&current)?);
            continue;
        }
        levels.pop();
        if let Some(above) = levels.last_mut()
            && let Some(name) = above.folders.pop()
        {
            current = enter(&current, c"..")?;
            // If a folder has just been moved, `..` may lead outside `path`.
            if id_of(&current)? != above.id {
                return Err(io::Error::other("a folder in it was moved meanwhile"));
            }
            rustix::fs::unlinkat(&current, &name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(())
}

/// Opens the folder `name` in `above` without following a link, and makes it readable if needed.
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
    let metadata = File::from(folder.try_clone()?).metadata()?;
    Ok((metadata.dev(), metadata.ino()))
}

/// Removes everything in `folder` except its subfolders, which it returns.
fn remove_files(folder: &OwnedFd) -> io::Result<Level> {
    // An error is ignored here: if the mode matters, the removal below reports it.
    let _ = rustix::fs::fchmod(folder, Mode::RWXU);
    let mut folders = Vec::new();
    for entry in Dir::read_from(folder)?.collect::<Result<Vec<_>, _>>()? {
        let name = entry.file_name();
        let kind = match entry.file_type() {
            FileType::Unknown => {
                let metadata = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
                FileType::from_raw_mode(metadata.st_mode)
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
