//! Remembers that `bwrap` has worked here, which spares each task a trial sandbox.
//!
//! It decides only which back end is tried. A sandbox that then fails to start is a refusal as
//! ever, and the next task makes the trial again.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone)]
pub(super) struct ProbeCache {
    file: PathBuf,
    /// The program, and where it runs: one home may serve several machines and containers.
    setting: String,
}

impl ProbeCache {
    pub fn about(program: &Path, file: &Path) -> Option<Self> {
        let found = fs::metadata(program).ok()?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let mounts = fs::read_link("/proc/self/ns/mnt").ok()?;
        let stamp = (found.dev(), found.ino(), found.ctime(), found.ctime_nsec());
        let user = rustix::process::geteuid().as_raw();
        Some(Self {
            file: file.into(),
            setting: format!("v{FORMAT_VERSION} {stamp:?} {user} {mounts:?} {boot}"),
        })
    }

    /// Whether it has overlays, if it is known to work.
    pub fn recall(&self) -> Option<bool> {
        let text = fs::read_to_string(&self.file).ok()?;
        text.strip_prefix(&self.setting)?.parse().ok()
    }

    pub fn keep(&self, has_overlay: bool) {
        let _ = fs::write(&self.file, format!("{}{has_overlay}", self.setting));
    }

    pub fn forget(&self) {
        let _ = fs::remove_file(&self.file);
    }
}
