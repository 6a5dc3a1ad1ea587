//! Moves the guest into a network namespace of its own, where the cluster allows that.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};
use std::{fs, io};

use rustix::process::{getegid, geteuid};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

/// The argument that tries [`enter`], in a process that then exits.
pub const TRY: &str = "--pod-try-namespace";

/// Whether [`enter`] works. A failure halfway cannot be undone, so another process tries it first.
pub fn is_allowed() -> bool {
    let mut trial = Command::new(super::GUEST);
    let status = trial.arg(TRY).stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}

/// Leaves this process with only a loopback, the same user, and no capability. It must have one thread.
pub fn enter() -> io::Result<()> {
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    // SAFETY: takes no pointers.
    checked(unsafe { libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNET) })?;
    // A runtime with a kernel of its own may lack this file, and then needs none.
    let _ = fs::write("/proc/self/setgroups", "deny");
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    raise_loopback()?;
    drop_capabilities()
}

pub fn raise_loopback() -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this request takes an `ifreq`, which lives through the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })
}

/// A new user namespace starts with every capability. `container::confine` checks that none is left.
fn drop_capabilities() -> io::Result<()> {
    crate::container::drop_bounding_capabilities();
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    Ok(set_capabilities(None, none)?)
}

fn checked(result: libc::c_int) -> io::Result<()> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
