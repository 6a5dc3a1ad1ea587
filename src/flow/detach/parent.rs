//! The process that the user's shell waits for, while its child does the work.

use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, c_int, c_void};
use rustix::process::{Pid, WaitOptions, waitpid};

/// The child's process id and the connection to it, for the signal handler.
static CHILD: AtomicI32 = AtomicI32::new(0);
static LINK: AtomicI32 = AtomicI32::new(-1);

/// Forks, and returns the child's connection to the parent. In the parent it never returns.
///
/// The parent sends a byte for each Ctrl-\. The child sends one when it has left the terminal.
pub fn fork() -> io::Result<UnixStream> {
    let (mut to_child, to_parent) = UnixStream::pair()?;
    // SAFETY: no other thread runs, so the child may do anything. It ignores Ctrl-\, as will the
    // programs that it starts, since the terminal sends that to the whole job.
    let child = unsafe {
        libc::signal(SIGQUIT, libc::SIG_IGN);
        libc::fork()
    };
    if child < 0 {
        return Err(io::Error::last_os_error());
    }
    let Some(child) = Pid::from_raw(child) else {
        return Ok(to_parent);
    };
    drop(to_parent);
    CHILD.store(child.as_raw_nonzero().get(), Ordering::SeqCst);
    LINK.store(to_child.as_raw_fd(), Ordering::SeqCst);
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        // SAFETY: all zeros is a valid `sigaction`, and the handler suits SA_SIGINFO.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = pass_on as *const () as libc::sighandler_t;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
    let has_detached = to_child.read_exact(&mut [0]).is_ok();
    std::process::exit(if has_detached { 0 } else { exit_code(child) })
}

/// Waits for the child, and returns its exit code as a shell would give it.
fn exit_code(child: Pid) -> i32 {
    let waited = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
    let Ok(Some((_, status))) = waited else {
        return 1;
    };
    let signalled = status.terminating_signal().map(|signal| 128 + signal);
    status.exit_status().or(signalled).unwrap_or(1)
}

extern "C" fn pass_on(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel gives a valid `info`, and a signal handler may make these calls.
    unsafe {
        // The terminal sends Ctrl-C to the child as well, and a second one would end it at once.
        let is_ctrl_c = signal == SIGINT && (*info).si_pid() == 0;
        if signal == SIGQUIT {
            libc::write(LINK.load(Ordering::SeqCst), [0_u8].as_ptr().cast(), 1);
        } else if !is_ctrl_c {
            libc::kill(CHILD.load(Ordering::SeqCst), signal);
        }
    }
}
