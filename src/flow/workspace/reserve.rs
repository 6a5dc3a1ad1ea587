//! A file that reserves space on a disk that is filling up, and is removed once the disk is full.
//! Collecting a task, rejecting one and even deleting a ref all have to write a little first.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::config::home::Home;

const RESERVE_BYTES: u64 = 8 << 20;
/// With more free space than this there is no reserve, since the guest stops an agent long before
/// the disk is full.
const ROOMY_BYTES: u64 = 4 << 30;
const FULL_BYTES: u64 = 512 << 10;

/// Returns the free space on the disk that has `folder`, or None if the disk does not report it.
fn free_bytes(folder: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    (disk.f_blocks > 0).then(|| disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn is_full(folder: &Path) -> bool {
    free_bytes(folder).is_some_and(|free| free < FULL_BYTES)
}

/// Whether the disk has too little free space for a task to run.
pub fn is_low_on_space(folder: &Path) -> bool {
    free_bytes(folder).is_some_and(|free| free < 2 * RESERVE_BYTES)
}

/// Creates the reserve at the start of a task, if space is tight. An error is ignored, since the
/// task can run without a reserve.
pub fn create_if_tight(home: &Home) {
    let is_tight = |free: &u64| (4 * FULL_BYTES..ROOMY_BYTES).contains(free);
    if let Some(free) = free_bytes(home.path()).filter(is_tight)
        && let Ok(mut file) = File::create_new(home.reserve_file())
    {
        let size = RESERVE_BYTES.min(free / 8);
        let _ = io::copy(&mut io::repeat(0).take(size), &mut file);
    }
}

pub fn release_if_full(home: &Home) {
    if is_full(home.path()) {
        let _ = fs::remove_file(home.reserve_file());
    }
}
