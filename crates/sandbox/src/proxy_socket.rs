//! Where the sandbox shares the host's kernel, the proxy's connections need not cross the channel.
//!
//! Before the guest serves anything, its process listens on the sandbox's loopback, hands that
//! socket out, and closes the way that it went by. The host then accepts for itself, which spares
//! a download two copies and a process.

use std::io;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use rustix::io::{FdFlags, fcntl_setfd};
use uds::UnixDatagramExt;

use ftl_core::runtime;
use ftl_guest::protocol::{Destination, HANDOFF_VARIABLE};
use ftl_guest::relay;

use crate::session::ConnectionHandler;

/// The host's end of the socket pair over which the guest hands out its listening socket.
pub struct ProxySocketHandoff(UnixDatagram);

impl ProxySocketHandoff {
    /// `command` holds the options of `bwrap` so far, and has been confined.
    pub fn cut(command: &mut Command) -> io::Result<Self> {
        let (outside, inside) = UnixDatagram::pair()?;
        outside.set_nonblocking(true)?;
        command.args([
            "--setenv",
            HANDOFF_VARIABLE,
            &inside.as_raw_fd().to_string(),
        ]);
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(move || Ok(fcntl_setfd(&inside, FdFlags::empty())?)) };
        Ok(Self(outside))
    }

    /// Call it once the guest has answered, and before anything else has run inside.
    pub fn serve(self, connection_handler: ConnectionHandler) -> io::Result<()> {
        let mut descriptors = [-1];
        if self.0.recv_fds(&mut [0], &mut descriptors)?.1 != 1 {
            return Err(io::Error::other("it gave no socket for the proxy"));
        }
        // SAFETY: the kernel has just made this descriptor, and nothing else knows of it.
        let listener = unsafe { TcpListener::from_raw_fd(descriptors[0]) };
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let serve = move |socket: tokio::net::TcpStream, turn| {
            let served = connection_handler(Destination::Proxy, Box::new(socket));
            runtime::spawn(async move {
                let _turn = turn;
                served.await;
            });
        };
        runtime::spawn(relay::accept(listener, Arc::new(relay::turns()), serve));
        Ok(())
    }
}
