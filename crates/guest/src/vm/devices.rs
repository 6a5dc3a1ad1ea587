//! Loads the kernel's drivers, and finds the machine's ports and disks.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Disk, MODULES};

/// How long a device may take to appear once its driver is loaded.
const PATIENCE: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(2);
/// The flag of `finit_module` for a file that the kernel has to decompress.
const IS_COMPRESSED: i32 = 4;
/// The request and the operation that add a partition, from `linux/blkpg.h`.
const BLKPG: u32 = 0x1269;
const ADD_PARTITION: i32 = 1;

#[repr(C)]
struct PartitionRequest {
    operation: i32,
    flags: i32,
    size: i32,
    partition: *const Partition,
}

#[repr(C)]
struct Partition {
    start: u64,
    length: u64,
    number: i32,
    unused_names: [u8; 128],
}

pub fn load_drivers() -> io::Result<()> {
    let entries = fs::read_dir(Path::new("/").join(MODULES))?;
    let mut modules = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    modules.sort();
    for module in modules {
        let is_plain = module.extension().is_some_and(|end| end == "ko");
        let flags = if is_plain { 0 } else { IS_COMPRESSED };
        rustix::system::finit_module(File::open(&module)?, c"", flags)
            .map_err(|error| io::Error::other(format!("cannot load {module:?}: {error}")))?;
    }
    Ok(())
}

/// Opens the port that has this number, once the host is connected to it.
pub fn open_port(number: u32) -> io::Result<File> {
    let end = format!("p{number}");
    let port = wait_for("the kernel has no driver for virtio ports", || {
        let name = names_in("/dev").find(|name| name.starts_with("vport") && name.ends_with(&end));
        let path = Path::new("/dev").join(name?);
        File::options().read(true).write(true).open(path).ok()
    })?;
    // Until then, a read would look as if the host had gone.
    wait_for("the host is not connected", || {
        let mut polled = [PollFd::new(&port, PollFlags::OUT)];
        poll(&mut polled, Some(&Timespec::default())).ok()?;
        (!polled[0].revents().contains(PollFlags::HUP)).then_some(())
    })?;
    Ok(port)
}

/// Returns the kernel's name for `disk`, such as `vda`.
pub fn name_of(disk: Disk) -> io::Result<String> {
    let has_serial = |name: &String| {
        fs::read_to_string(format!("/sys/block/{name}/serial"))
            .is_ok_and(|serial| serial == disk.serial())
    };
    wait_for("the kernel has no driver for virtio disks", || {
        names_in("/sys/block").find(has_serial)
    })
}

/// Divides `disk` into partitions of these sizes, and returns their devices.
pub fn divide(disk: &Path, sizes: &[u64]) -> io::Result<Vec<PathBuf>> {
    let device = File::open(disk)?;
    let mut start = 0;
    let mut partitions = Vec::new();
    for (number, &length) in (1..).zip(sizes) {
        let partition = Partition {
            start,
            length,
            number,
            unused_names: [0; 128],
        };
        let request = PartitionRequest {
            operation: ADD_PARTITION,
            flags: 0,
            size: size_of::<Partition>() as i32,
            partition: &partition,
        };
        // SAFETY: this request takes these two structures, which live through the call.
        if unsafe { libc::ioctl(device.as_raw_fd(), BLKPG as _, &request) } < 0 {
            return Err(io::Error::last_os_error());
        }
        partitions.push(format!("{}{number}", disk.display()).into());
        start += length;
    }
    Ok(partitions)
}

fn names_in(folder: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

fn wait_for<T>(problem: &str, mut look: impl FnMut() -> Option<T>) -> io::Result<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(found) = look() {
            return Ok(found);
        }
        std::thread::sleep(LOOK_INTERVAL);
    }
    Err(io::Error::other(problem))
}
