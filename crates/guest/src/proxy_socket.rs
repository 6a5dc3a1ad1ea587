//! The guest's half of handing the proxy's listening socket to the host, for a sandbox that shares
//! the host's kernel.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixDatagram;

use uds::UnixDatagramExt;

use crate::protocol::{HANDOFF_VARIABLE, PROXY_PORT};

/// Listens on the proxy's port, and sends the socket to the host. The guest's process calls this
/// first, inside the sandbox.
pub fn hand_out_proxy_port() -> io::Result<()> {
    let descriptor = std::env::var(HANDOFF_VARIABLE).map_err(io::Error::other)?;
    let descriptor = descriptor.parse().map_err(io::Error::other)?;
    // SAFETY: the host left this descriptor open for this call alone.
    let handoff = unsafe { UnixDatagram::from_raw_fd(descriptor) };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, PROXY_PORT))?;
    // Many connections may have to wait, so the queue is long.
    // SAFETY: takes no pointers.
    unsafe { libc::listen(listener.as_raw_fd(), 1024) };
    handoff.send_fds(&[0], &[listener.as_raw_fd()]).map(drop)
}
