//! Files with holes: a machine's memory and its disks. Only what the machine has used takes room, so
//! only that is copied.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;

const BLOCK_BYTES: u64 = 512;

/// Returns an empty file that has no name. On Linux it is in memory.
pub fn anonymous() -> io::Result<File> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{MemfdFlags, memfd_create};
        Ok(memfd_create("ftl-vm", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
    }
    #[cfg(not(target_os = "linux"))]
    tempfile::tempfile()
}

/// Returns a file of zeros that has no name. On Linux, nobody can change its length.
pub fn zeros(length: u64) -> io::Result<File> {
    let file = anonymous()?;
    file.set_len(length)?;
    #[cfg(target_os = "linux")]
    rustix::fs::fcntl_add_seals(
        &file,
        rustix::fs::SealFlags::GROW | rustix::fs::SealFlags::SHRINK,
    )?;
    Ok(file)
}

/// How much room a file takes.
pub fn bytes_used(metadata: io::Result<std::fs::Metadata>) -> u64 {
    metadata.map_or(0, |metadata| metadata.blocks() * BLOCK_BYTES)
}

/// Copies the first `length` bytes of `from` to `to`, which has that many zeros, and skips the holes.
#[cfg(target_os = "linux")]
pub fn copy(mut from: &File, mut to: &File, length: u64) -> io::Result<()> {
    use rustix::fs::SeekFrom::{Data, Hole};
    let mut end = 0;
    while end < length {
        let start = match rustix::fs::seek(from, Data(end)) {
            Err(rustix::io::Errno::NXIO) => break,
            found => found?.min(length),
        };
        end = rustix::fs::seek(from, Hole(start))?.clamp(start, length);
        from.seek(SeekFrom::Start(start))?;
        to.seek(SeekFrom::Start(start))?;
        io::copy(&mut from.take(end - start), &mut to)?;
    }
    Ok(())
}

/// The same for other systems, where what has just been written can still show as a hole.
#[cfg(not(target_os = "linux"))]
pub fn copy(mut from: &File, to: &File, length: u64) -> io::Result<()> {
    use std::os::unix::fs::FileExt;
    const PIECE_BYTES: usize = 64 << 10;
    let zeros = [0; PIECE_BYTES];
    let mut buffer = vec![0; PIECE_BYTES];
    from.seek(SeekFrom::Start(0))?;
    for start in (0..length).step_by(PIECE_BYTES) {
        let piece = &mut buffer[..(length - start).min(PIECE_BYTES as u64) as usize];
        from.read_exact(piece)?;
        if *piece != zeros[..piece.len()] {
            to.write_all_at(piece, start)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_copy_has_the_same_bytes_up_to_its_length_and_takes_no_room_for_the_holes() {
        let length = 1 << 30;
        let [from, to] = [2 * length, length].map(|length| zeros(length).unwrap());
        let places = [0, 4095, 700 << 20, length - 4];
        for place in places.into_iter().chain([length, length + (1 << 20)]) {
            from.write_all_at(b"data", place).unwrap();
        }
        copy(&from, &to, length).unwrap();
        for place in places {
            let mut read = [0; 4];
            to.read_exact_at(&mut read, place).unwrap();
            assert_eq!(&read, b"data");
        }
        assert!(bytes_used(to.metadata()) < 64 << 20);
    }
}
