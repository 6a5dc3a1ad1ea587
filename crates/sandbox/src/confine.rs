//! Restricts a bubblewrap sandbox in ways that namespaces do not: it filters system calls, closes
//! inherited descriptors and protects the host's devices.

use std::io;
use std::process::Command;

/// Makes `command`, a `bwrap` command line that is still taking options, start under a system call
/// filter and inherit no descriptor but stdin, stdout and stderr. It also forbids nested user
/// namespaces, in which the agent would hold every capability. `can_disable_userns` says whether
/// `bwrap` has an option for that. The `denied_calls` are refused besides the usual ones.
#[cfg(target_os = "linux")]
pub fn confine(
    command: &mut Command,
    can_disable_userns: bool,
    denied_calls: &[libc::c_long],
) -> io::Result<()> {
    use std::io::Write;
    use std::os::fd::AsRawFd;
    use std::os::unix::process::CommandExt;

    use rustix::fs::{Mode, OFlags, open};
    use rustix::io::{FdFlags, fcntl_setfd};

    let (filter, mut writer) = io::pipe()?;
    if can_disable_userns {
        command.arg("--disable-userns");
    } else {
        writer.write_all(&user_namespace_filter())?;
    }
    writer.write_all(&ftl_guest::filter::compile_with(denied_calls).map_err(io::Error::other)?)?;
    command.args(["--seccomp", &filter.as_raw_fd().to_string()]);

    let is_root = rustix::process::geteuid().is_root();
    if is_root {
        // If FTL runs as root, the agent owns the kernel's files, even with no capability.
        command.args(["--remount-ro", "/proc"]);
    }
    let inherited = open_descriptors()?;
    let prepare = move || {
        for &descriptor in &inherited {
            // SAFETY: takes no pointers, and a descriptor that has closed only gives an error.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        fcntl_setfd(&filter, FdFlags::empty())?;
        // If the machine runs out of memory, the kernel ends the sandbox before anything else.
        if let Ok(score) = open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty()) {
            let _ = rustix::io::write(score, b"1000");
        }
        if is_root {
            make_devices_read_only()?;
        }
        Ok(())
    };
    // SAFETY: the closure makes system calls only; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub fn confine(_: &mut Command, _: bool, _: &[libc::c_long]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Returns classic BPF instructions that refuse to make a user namespace. Any other call falls
/// through to the instructions that follow, which must check the architecture.
#[cfg(target_os = "linux")]
fn user_namespace_filter() -> Vec<u8> {
    use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};

    const LOAD: u32 = BPF_LD | BPF_W | BPF_ABS;
    const IF_EQUAL: u32 = BPF_JMP | BPF_JEQ;
    /// Where `seccomp_data` has the call's number, and the low half of its first argument.
    const NUMBER: u32 = 0;
    const FLAGS: u32 = if cfg!(target_endian = "little") {
        16
    } else {
        20
    };
    /// On x86-64 each call has a second number, for the x32 ABI, which has this bit set.
    const X32: u32 = 0x4000_0000;

    let fail_with = |error: i32| libc::SECCOMP_RET_ERRNO | error as u32;
    // Each has an operation, how many instructions to skip if true and if false, and a value.
    let instructions = [
        (LOAD, [0, 0], NUMBER),
        (BPF_ALU | BPF_AND, [0, 0], !X32),
        // A filter cannot read the flags of `clone3`. This error makes callers use `clone`.
        (IF_EQUAL, [0, 1], libc::SYS_clone3 as u32),
        (BPF_RET, [0, 0], fail_with(libc::ENOSYS)),
        (IF_EQUAL, [1, 0], libc::SYS_clone as u32),
        (IF_EQUAL, [0, 3], libc::SYS_unshare as u32),
        (LOAD, [0, 0], FLAGS),
        (BPF_JMP | BPF_JSET, [0, 1], libc::CLONE_NEWUSER as u32),
        (BPF_RET, [0, 0], fail_with(libc::EPERM)),
    ];
    let mut bytes = Vec::new();
    for (operation, skips, value) in instructions {
        bytes.extend((operation as u16).to_ne_bytes());
        bytes.extend::<[u8; 2]>(skips);
        bytes.extend(value.to_ne_bytes());
    }
    bytes
}

/// Lists this process's descriptors other than stdin, stdout and stderr. A shell or `make` may have
/// passed down one of a host file or socket.
#[cfg(target_os = "linux")]
fn open_descriptors() -> io::Result<Vec<i32>> {
    let names = std::fs::read_dir("/proc/self/fd")?.flatten();
    let numbers = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(numbers.filter(|&number| number > 2).collect())
}

/// Remounts `/dev` read-only in a new mount namespace. Bubblewrap binds the host's own `/dev/null`
/// and similar devices, whose mode their owner could change for the whole machine. A read-only
/// mount stops that, and the devices still work.
#[cfg(target_os = "linux")]
fn make_devices_read_only() -> io::Result<()> {
    use rustix::mount::{MountFlags, MountPropagationFlags, mount_change, mount_remount};
    use rustix::thread::{UnshareFlags, unshare_unsafe};

    // SAFETY: only the mount namespace is unshared, not the table of descriptors.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change(c"/", private)?;
    let read_only = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID;
    Ok(mount_remount(c"/dev", read_only, c"")?)
}
