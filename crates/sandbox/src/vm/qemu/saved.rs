//! The state of a paused machine. As a file, it is the memory, followed by the devices' state.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use super::monitor::MAX_STATE_BYTES;
use crate::vm::hardware::Hardware;
use crate::vm::sparse;

/// All that is needed to resume a machine, besides its disks. QEMU gets only copies of it.
pub struct Saved {
    /// A file that starts with the memory. If it is a paused machine's own, that must stay paused.
    pub(super) memory: File,
    pub(super) memory_bytes: u64,
    pub(super) devices: Vec<u8>,
}

impl Saved {
    pub fn read(mut file: File, hardware: &Hardware) -> io::Result<Self> {
        let memory_bytes = hardware.memory_bytes();
        let mut devices = Vec::new();
        file.seek(SeekFrom::Start(memory_bytes))?;
        (&file).take(MAX_STATE_BYTES).read_to_end(&mut devices)?;
        Ok(Self {
            memory: file,
            memory_bytes,
            devices,
        })
    }

    /// Writes it to an empty file.
    pub fn write(&self, file: &File) -> io::Result<()> {
        file.set_len(self.memory_bytes)?;
        sparse::copy(&self.memory, file, self.memory_bytes)?;
        file.write_all_at(&self.devices, self.memory_bytes)
    }
}
