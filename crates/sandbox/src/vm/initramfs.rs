//! Makes the file system that a machine boots with: the guest's program, and the drivers it needs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use cpio::NewcBuilder;

use ftl_guest::vm::MODULES;

/// The modules that a machine needs, each after those that it uses. A kernel may have any of them
/// built in.
const DRIVERS: [&str; 14] = [
    "virtio_ring",
    "virtio",
    "virtio_mmio",
    "virtio_console",
    "virtio_blk",
    "overlay",
    "lz4_decompress",
    "squashfs",
    "crc16",
    "crc32c_generic",
    "libcrc32c",
    "mbcache",
    "jbd2",
    "ext4",
];
const FOLDER_MODE: u32 = 0o040_755;
const PROGRAM_MODE: u32 = 0o100_755;

pub fn write(guest: &Path, kernel: &Path, target: &File) -> io::Result<()> {
    let entry = |name: &str, mode| NewcBuilder::new(name).mode(mode);
    let mut entries = vec![
        (entry(MODULES, FOLDER_MODE), Vec::new()),
        (entry("init", PROGRAM_MODE), fs::read(guest)?),
    ];
    let found = modules_of(kernel);
    let needed = DRIVERS.iter().filter_map(|name| found.get(*name));
    for (number, module) in needed.enumerate() {
        let name = module.file_name().unwrap_or_default().to_string_lossy();
        let path = format!("{MODULES}/{number:02}-{name}");
        entries.push((entry(&path, PROGRAM_MODE), fs::read(module)?));
    }
    let readable = |(entry, content)| (entry, io::Cursor::new(content));
    cpio::write_cpio(entries.into_iter().map(readable), target).map(drop)
}

/// Returns the file of each of a kernel's modules, by name. As in every distribution, those of
/// `ROOT/boot/vmlinuz-VERSION` are in `ROOT/lib/modules/VERSION`.
fn modules_of(kernel: &Path) -> BTreeMap<String, PathBuf> {
    let name = kernel.file_name().unwrap_or_default().to_string_lossy();
    let place = name.split_once('-').zip(kernel.ancestors().nth(2));
    let mut folders =
        Vec::from_iter(place.map(|((_, version), root)| root.join("lib/modules").join(version)));
    let mut modules = BTreeMap::new();
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            } else if let Some((name, _)) = entry.file_name().to_string_lossy().split_once(".ko")
                // A link could bring any file of the host's into the machine.
                && entry.file_type().is_ok_and(|kind| kind.is_file())
            {
                modules.insert(name.into(), entry.path());
            }
        }
    }
    modules
}
