//! Room that FTL sets aside on a disk that is getting full. Collecting a task, rejecting one and
//! even deleting a ref all have to write a little first.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::config::home::Home;

const RESERVE_BYTES: u64 = 8 << 20;
/// With more free than this, the guest stops an agent long before the disk is full.
const ROOMY_BYTES: u64 = 4 << 30;
const FULL_BYTES: u64 = 512 << 10;

/// None if the disk does not say.
fn free_bytes(folder: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    (disk.f_blocks > 0).then(|| disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn is_full(folder: &Path) -> bool {
    free_bytes(folder).is_some_and(|free| free < FULL_BYTES)
}

/// Whether too little is free for a task to run.
pub fn is_short(folder: &Path) -> bool {
    free_bytes(folder).is_some_and(|free| free < 2 * RESERVE_BYTES)
}

/// For the start of a task. Without a reserve, the task goes ahead all the same.
pub fn set_aside(home: &Home) {
    let is_tight = |free: &u64| (4 * FULL_BYTES..ROOMY_BYTES).contains(free);
    if let Some(free) = free_bytes(home.path()).filter(is_tight)
        && let Ok(mut file) = File::create_new(home.reserve())
    {
        let _ = io::copy(
            &mut io::repeat(0).take(RESERVE_BYTES.min(free / 8)),
            &mut file,
        );
    }
}

pub fn release_if_full(home: &Home) {
    if is_full(home.path()) {
        let _ = fs::remove_file(home.reserve());
    }
}
