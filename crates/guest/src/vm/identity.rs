//! What must differ between the copies of one saved machine: random numbers, the clock and its ids.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::time::{ClockId, Timespec, clock_settime};

/// The files that are shown in place of the kernel's boot id and of `/etc/machine-id`.
pub const BOOT_ID: &str = "/ftl/machine/boot-id";
pub const MACHINE_ID: &str = "/ftl/machine/machine-id";

/// The requests that add to the kernel's entropy and make it use that at once, from `linux/random.h`.
const ADD_ENTROPY: u32 = 0x4008_5203;
const RESEED: u32 = 0x5207;

#[repr(C)]
struct Entropy {
    bits: i32,
    length: i32,
    bytes: [u8; 32],
}

pub fn set_clock(now: Duration) -> io::Result<()> {
    let now = Timespec::try_from(now).map_err(io::Error::other)?;
    Ok(clock_settime(ClockId::Realtime, now)?)
}

pub fn renew(seed: [u8; 32]) -> io::Result<()> {
    let mut random = File::open("/dev/urandom")?;
    let entropy = Entropy {
        bits: 256,
        length: 32,
        bytes: seed,
    };
    for request in [ADD_ENTROPY, RESEED] {
        // SAFETY: the first request takes this structure, and the second ignores its argument.
        if unsafe { libc::ioctl(random.as_raw_fd(), request as _, &entropy) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    let mut new_id = || {
        let mut bytes = [0; 16];
        random.read_exact(&mut bytes)?;
        io::Result::Ok(format!("{:032x}\n", u128::from_ne_bytes(bytes)))
    };
    fs::write(MACHINE_ID, new_id()?)?;
    let mut boot_id = new_id()?;
    for place in [20, 16, 12, 8] {
        boot_id.insert(place, '-');
    }
    fs::write(BOOT_ID, boot_id)
}
