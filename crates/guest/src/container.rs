//! What the guest adds to a container engine's restrictions, since engines differ in theirs.

use std::{fs, io};

use rustix::fs::{AtFlags, CWD, statat};
use rustix::io::Errno;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use crate::filter;

/// On x86-64 each call has a second number, for the x32 ABI, which has this bit set.
const X32: i64 = 0x4000_0000;

/// Checks that this process can have no capability and that the runtime is fit for an agent, and
/// filters its system calls.
pub fn confine() -> io::Result<()> {
    require_no_capabilities()?;
    // GNU's `ls` and `stat` pass this flag, so an agent could not work without it.
    if statat(CWD, "/", AtFlags::NO_AUTOMOUNT).err() == Some(Errno::INVAL) {
        let text = "this gVisor is too old: it refuses AT_NO_AUTOMOUNT, which even `ls` needs";
        return Err(io::Error::other(text));
    }
    for program in filters().map_err(io::Error::other)? {
        seccompiler::apply_filter(&program).map_err(io::Error::other)?;
    }
    Ok(())
}

/// Keeps this process and its children from ever gaining a capability.
pub fn drop_bounding_capabilities() {
    for capability in 0..u64::BITS {
        // SAFETY: takes no pointers. It fails for a number that this kernel does not know.
        unsafe {
            libc::prctl(
                libc::PR_CAPBSET_DROP,
                libc::c_ulong::from(capability),
                0,
                0,
                0,
            )
        };
    }
}

/// Podman does not report a container's capabilities, only how they differ from its defaults.
pub fn require_no_capabilities() -> io::Result<()> {
    if !has_no_capabilities(&fs::read_to_string("/proc/self/status")?) {
        return Err(io::Error::other("the engine did not drop every capability"));
    }
    Ok(())
}

fn has_no_capabilities(status: &str) -> bool {
    ["CapPrm:", "CapBnd:"].iter().all(|key| {
        let set = status.lines().find_map(|line| line.strip_prefix(key));
        set.is_some_and(|set| u64::from_str_radix(set.trim(), 16) == Ok(0))
    })
}

fn filters() -> Result<[BpfProgram; 3], BackendError> {
    // An older Docker lets vsock and io_uring through, which the filter of every sandbox stops.
    let instruction = |&[c0, c1, jt, jf, k0, k1, k2, k3]: &[u8; 8]| seccompiler::sock_filter {
        code: u16::from_ne_bytes([c0, c1]),
        jt,
        jf,
        k: u32::from_ne_bytes([k0, k1, k2, k3]),
    };
    let common = filter::compile()?;
    let common = common.as_chunks().0.iter().map(instruction).collect();

    // Podman lets a program make a user namespace, in which it would have every capability.
    let flag = libc::CLONE_NEWUSER as u64;
    let has_flag = SeccompCmpOp::MaskedEq(flag);
    let has_flag = SeccompCondition::new(0, SeccompCmpArgLen::Dword, has_flag, flag)?;
    let new_user = [SeccompRule::new(vec![has_flag])?];
    Ok([
        common,
        denying(
            &[libc::SYS_unshare, libc::SYS_clone],
            &new_user,
            libc::EPERM,
        )?,
        // A filter cannot read the flags of `clone3`. With this error, programs use `clone`.
        denying(&[libc::SYS_clone3], &[], libc::ENOSYS)?,
    ])
}

fn denying(calls: &[i64], rules: &[SeccompRule], error: i32) -> Result<BpfProgram, BackendError> {
    let numbers = calls.iter().flat_map(|&call| [call, call | X32]);
    SeccompFilter::new(
        numbers.map(|number| (number, rules.to_vec())).collect(),
        SeccompAction::Allow,
        SeccompAction::Errno(error as u32),
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_capability_or_a_missing_line_is_too_much() {
        assert!(has_no_capabilities("CapPrm:\t0000\nCapBnd:\t0000\n"));
        assert!(!has_no_capabilities("CapPrm:\t0000\nCapBnd:\t0400\n"));
        assert!(!has_no_capabilities("CapPrm:\t0000\n"));
    }
}
