//! Loads the kernel's drivers, and finds the machine's ports and disks.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Disk, MODULES};

/// How long a device may take to appear once its driver is loaded.
const PATIENCE: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(2);
/// The flag of `finit_module` for a file that the kernel has to decompress.
const IS_COMPRESSED: i32 = 4;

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

/// The kernel's name for each disk, such as `vda`, by its serial number.
pub struct DiskNames(HashMap<String, String>);

impl DiskNames {
    pub fn find() -> io::Result<Self> {
        let with_serial = |name: String| {
            let serial = fs::read_to_string(format!("/sys/block/{name}/serial"));
            Some((serial.ok()?, name))
        };
        wait_for("the kernel has no driver for virtio disks", || {
            let names = HashMap::from_iter(names_in("/sys/block").filter_map(with_serial));
            let mut all = Disk::of_a_task().chain([Disk::Root]);
            let is_complete = all.all(|disk| names.contains_key(&disk.serial()));
            is_complete.then_some(Self(names))
        })
    }

    /// Returns the device of `disk`, in a `folder` that has all devices.
    pub fn device(&self, folder: &str, disk: Disk) -> PathBuf {
        Path::new(folder).join(self.0.get(&disk.serial()).map_or("", String::as_str))
    }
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
