//! A machine's memory, as a file that both QEMU and FTL have open. Only the pages that the machine
//! has touched take room, so saving or resuming copies only those.

use std::fs::File;
use std::io::{self, Read, Seek};

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

/// Returns a file of zeros that has no name.
pub fn empty(mebibytes: u64) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let file = File::from(rustix::fs::memfd_create(
        "ftl-vm",
        rustix::fs::MemfdFlags::CLOEXEC,
    )?);
    #[cfg(not(target_os = "linux"))]
    let file = tempfile::tempfile()?;
    file.set_len(mebibytes << 20)?;
    Ok(file)
}

/// Copies all but the holes of `from` to the same places in `to`, which must be as long.
pub fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    if from.metadata()?.len() != to.metadata()?.len() {
        return Err(io::Error::other("the saved memory has the wrong size"));
    }
    let mut end = 0;
    loop {
        let start = match seek(from, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return Ok(()),
            found => found?,
        };
        end = seek(from, SeekFrom::Hole(start))?;
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut from.take(end - start), &mut to)?;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileExt, MetadataExt};

    use super::*;

    #[test]
    fn a_copy_has_the_same_bytes_and_takes_no_room_for_the_holes() {
        let [from, to] = [(); 2].map(|()| empty(1024).unwrap());
        let places = [0, 4095, 700 << 20, (1 << 30) - 4];
        for place in places {
            from.write_all_at(b"data", place).unwrap();
        }
        copy(&from, &to).unwrap();
        for place in places {
            let mut read = [0; 4];
            to.read_exact_at(&mut read, place).unwrap();
            assert_eq!(&read, b"data");
        }
        assert!(to.metadata().unwrap().blocks() * 512 < 64 << 20);
        assert!(copy(&from, &empty(1).unwrap()).is_err());
    }
}
