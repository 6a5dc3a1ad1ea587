//! Names the signals that tell FTL to end.

use std::ffi::c_int;

use signal_hook::consts::{SIGHUP, SIGTERM};

/// Returns SIGTERM, and the SIGHUP of a closed terminal unless it is ignored, as `nohup` arranges.
pub fn terminating() -> impl Iterator<Item = c_int> {
    // SAFETY: all zeros is a valid `sigaction`, and the call only fills it in.
    let is_ignored = unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGHUP, std::ptr::null(), &mut present);
        present.sa_sigaction == libc::SIG_IGN
    };
    [SIGTERM].into_iter().chain((!is_ignored).then_some(SIGHUP))
}
