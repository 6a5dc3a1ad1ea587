//! Builds a machine's file system: first the image's root, and later one task's workspace and home.

use std::ffi::{CString, OsStr};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, chown, chroot, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, StatVfsMountFlags, fstatvfs, makedev, mknodat, syncfs};
use rustix::mount::{MountFlags, mount_bind, mount_remount};
use rustix::process::Uid;
use rustix::thread::set_thread_res_uid;

use super::devices::DiskNames;
use super::identity::{BOOT_ID, MACHINE_ID};
use super::{Disk, Layout};
use crate::copy;
use crate::protocol::{HOME, LOWER, MANIFEST, UPPER, USER_ID, WORKSPACE};

/// The folder of all that only init may reach.
const PRIVATE: &str = "/ftl/machine";
pub const CGROUPS: &str = "/ftl/machine/cgroups";
const DEVICES: &str = "/ftl/machine/devices";
/// The lowest layer of each overlay, since a read-only overlay needs two.
const EMPTY: &str = "/ftl/machine/empty";
/// The folders of a task's disk: what the task has written, and the overlay's scratch space.
const FILES: &str = "files";
const WORK: &str = "work";

const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
const READ_ONLY: MountFlags = PLAIN.union(MountFlags::RDONLY);
/// The journal is written each second. A new disk's empty tables are left as holes.
const DISK_OPTIONS: &str = "commit=1,errors=remount-ro,discard,noinit_itable";
/// Changes are found by the names in the upper layer, and a moved folder by its inode number.
const OVERLAY_OPTIONS: &str = "index=off,metacopy=off,redirect_dir=on,xino=on";
const SANDBOX_DEVICES: [(&str, u32, u32); 7] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
    ("ptmx", 5, 2),
];

/// Mounts what init needs in order to find its devices.
pub fn mount_kernel_folders() -> io::Result<()> {
    mount("devtmpfs", "dev", "/dev", MountFlags::empty(), "")?;
    mount("proc", "proc", "/proc", PLAIN, "")?;
    mount("sysfs", "sys", "/sys", PLAIN, "")
}

/// Makes the image the root of this process, with all that does not depend on the task.
pub fn enter_image(disks: &DiskNames) -> io::Result<()> {
    let device = disks.device("/dev", Disk::Root);
    mount("squashfs", device, "/image", READ_ONLY, "")?;
    mount("tmpfs", "additions", "/additions", PLAIN, "")?;
    for name in [FILES, WORK] {
        fs::create_dir(Path::new("/additions").join(name))?;
    }
    let options = format!("lowerdir=/image,upperdir=/additions/{FILES},workdir=/additions/{WORK}");
    mount("overlay", "root", "/sandbox", PLAIN, &options)?;
    chroot("/sandbox")?;
    std::env::set_current_dir("/")?;

    mount("tmpfs", "private", PRIVATE, PLAIN, "mode=700")?;
    fs::create_dir(EMPTY)?;
    mount("devtmpfs", "dev", DEVICES, MountFlags::empty(), "")?;
    mount("cgroup2", "cgroups", CGROUPS, PLAIN, "")?;
    mount("sysfs", "sys", "/sys", READ_ONLY, "")?;
    make_devices()?;
    let options = format!("mode=1777,size=100%,uid={USER_ID},gid={USER_ID}");
    for folder in ["/tmp", "/var/tmp", "/dev/shm", "/ftl/run"] {
        mount("tmpfs", "tmpfs", folder, PLAIN, &options)?;
    }
    // A container engine would add these files to the image.
    replace_file("/etc/hostname", "ftl\n")?;
    // Node 18 tries only the first address of `localhost`, so that has only one.
    replace_file("/etc/hosts", "127.0.0.1 localhost ftl\n::1 ip6-localhost\n")?;
    replace_file("/etc/machine-id", "")?;
    for id in [MACHINE_ID, BOOT_ID] {
        File::create(id)?;
    }
    Ok(mount_bind(MACHINE_ID, "/etc/machine-id")?)
}

/// Mounts the `/proc` of this process's own namespace.
pub fn mount_proc() -> io::Result<()> {
    mount("proc", "proc", "/proc", PLAIN, "")?;
    Ok(mount_bind(BOOT_ID, "/proc/sys/kernel/random/boot_id")?)
}

fn make_devices() -> io::Result<()> {
    let flags = MountFlags::NOSUID;
    mount("tmpfs", "dev", "/dev", flags, "mode=755")?;
    let umask = rustix::process::umask(Mode::empty());
    for (name, major, minor) in SANDBOX_DEVICES {
        let path = Path::new("/dev").join(name);
        let kind = FileType::CharacterDevice;
        mknodat(CWD, path, kind, 0o666.into(), makedev(major, minor))?;
    }
    rustix::process::umask(umask);
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("fd/{number}"), Path::new("/dev").join(name))?;
    }
    mount("devpts", "devpts", "/dev/pts", flags, "mode=620")
}

/// The top folders of a task's own disks, once they are mounted.
#[derive(Default)]
pub struct MountedDisks(Vec<File>);

impl MountedDisks {
    /// Mounts the workspace and the home, and makes the root read-only.
    pub fn mount(disks: &DiskNames, layout: &Layout) -> io::Result<Self> {
        let mut layers = Vec::new();
        for layer in (0..layout.layers + layout.home_layers).map(Disk::Layer) {
            let folder = Path::new(PRIVATE).join(layer.serial());
            mount(
                "squashfs",
                disks.device(DEVICES, layer),
                &folder,
                READ_ONLY,
                "",
            )?;
            layers.push(folder);
        }
        let (layers, home_layers) = layers.split_at(layout.layers);
        let workspace = mount_disk(disks, Disk::Workspace)?;
        let home = mount_disk(disks, Disk::Home)?;

        if layout.is_copy {
            let manifest = copy_once(layers, &workspace)?;
            copy_once(home_layers, &home)?;
            bind(workspace.join(FILES), WORKSPACE)?;
            replace_file(MANIFEST, "")?;
            mount_bind(manifest, MANIFEST)?;
        } else {
            mount_overlay(layers, Some(&workspace), WORKSPACE)?;
            mount_overlay(layers, None, LOWER)?;
            bind(workspace.join(FILES), UPPER)?;
            mount_remount(UPPER, READ_ONLY | MountFlags::BIND, "")?;
        }
        if layout.is_copy || home_layers.is_empty() {
            bind(home.join(FILES), HOME)?;
        } else {
            mount_overlay(home_layers, Some(&home), HOME)?;
        }
        if let Some(path) = &layout.host_path {
            let path = Path::new(OsStr::from_bytes(path));
            // In an image, only root can enter this folder.
            if path.starts_with("/root") {
                mount("tmpfs", "tmpfs", "/root", PLAIN, "mode=755")?;
            }
            bind(WORKSPACE, path)?;
        }
        mount_remount("/", READ_ONLY | MountFlags::BIND, "")?;
        let opened = [File::open(workspace)?, File::open(home)?];
        Ok(Self(opened.into()))
    }

    /// Writes all files to the disks.
    pub fn flush(&self) -> io::Result<()> {
        let flush = |disk: &File| {
            syncfs(disk)?;
            // This is what ext4 does after a write has failed.
            if fstatvfs(disk)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
                return Err(io::ErrorKind::ReadOnlyFilesystem.into());
            }
            Ok(())
        };
        self.0.iter().map(flush).fold(Ok(()), Result::and)
    }
}

/// Mounts one of the task's disks, gives a new one its folders, and returns where it is.
fn mount_disk(disks: &DiskNames, disk: Disk) -> io::Result<PathBuf> {
    let top = Path::new(PRIVATE).join(disk.serial());
    let flags = PLAIN | MountFlags::NOATIME;
    mount(
        "ext4",
        disks.device(DEVICES, disk),
        &top,
        flags,
        DISK_OPTIONS,
    )?;
    for name in [FILES, WORK] {
        fs::create_dir_all(top.join(name))?;
    }
    chown(top.join(FILES), Some(USER_ID), Some(USER_ID))?;
    Ok(top)
}

/// Copies `layers` to `disk`, unless an earlier machine has, and returns the manifest of the copy.
fn copy_once(layers: &[PathBuf], disk: &Path) -> io::Result<PathBuf> {
    let manifest = disk.join("manifest");
    if manifest.exists() {
        return Ok(manifest);
    }
    // The copies must be the agent's. No program of its own runs yet, so it may enter the folder.
    let act_as = |user: u32| {
        chown(PRIVATE, Some(user), None)?;
        io::Result::Ok(set_thread_res_uid(None, Uid::from_raw(user), None)?)
    };
    act_as(USER_ID)?;
    let stamps = copy::flatten(layers, &disk.join(FILES));
    set_thread_res_uid(None, Uid::ROOT, None)?;
    act_as(0)?;
    let draft = manifest.with_extension("draft");
    copy::write_manifest(&stamps?, &draft)?;
    syncfs(File::open(disk)?)?;
    fs::rename(draft, &manifest)?;
    Ok(manifest)
}

/// Mounts an overlay of `layers`, lowest first. Without a `disk` it is read-only.
fn mount_overlay(layers: &[PathBuf], disk: Option<&Path>, target: &str) -> io::Result<()> {
    let lower = String::from_iter(layers.iter().rev().map(|one| format!("{}:", one.display())));
    let mut options = format!("lowerdir={lower}{EMPTY},{OVERLAY_OPTIONS}");
    if let Some(disk) = disk.map(Path::display) {
        options += &format!(",upperdir={disk}/{FILES},workdir={disk}/{WORK}");
    }
    mount("overlay", "overlay", target, PLAIN, &options)
}

fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) -> io::Result<()> {
    fs::create_dir_all(&target)?;
    Ok(mount_bind(source.as_ref(), target.as_ref())?)
}

fn mount(
    kind: &str,
    source: impl AsRef<Path>,
    target: impl AsRef<Path>,
    flags: MountFlags,
    options: &str,
) -> io::Result<()> {
    let target = target.as_ref();
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(target)?;
    let options = CString::new(options)?;
    rustix::mount::mount(source.as_ref(), target, kind, flags, &*options)
        .map_err(|error| io::Error::other(format!("cannot mount {kind} at {target:?}: {error}")))
}

/// Writes a file of the root, in place of whatever the image has there.
fn replace_file(path: &str, content: &str) -> io::Result<()> {
    let _ = fs::remove_file(path);
    fs::create_dir_all(Path::new(path).parent().unwrap_or(Path::new("/")))?;
    fs::write(path, content)
}
