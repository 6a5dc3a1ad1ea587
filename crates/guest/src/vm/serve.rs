//! The guest of a virtual machine: gives up root, and serves one channel after another.

use std::fs::File;
use std::future::pending;
use std::io;
use std::os::unix::net::UnixStream;

use rustix::process::{Gid, Uid, setsid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use super::port::Port;
use super::{Marker, Order, mounts, skip_past};
use crate::changes::ManifestCache;
use crate::children::kill_all;
use crate::monitor::Budget;
use crate::pod::wire;
use crate::protocol::{USER_ID, receive};
use crate::{Server, container};

/// Runs the guest, in a process that init has just made. Init passes on orders over `link`.
pub fn main(port: File, mut link: UnixStream) -> io::Result<()> {
    crate::require_process_1()?;
    mounts::mount_proc()?;
    setsid()?;
    container::drop_bounding_capabilities();
    let user = Uid::from_raw(USER_ID);
    let group = Gid::from_raw(USER_ID);
    set_thread_groups(&[])?;
    set_thread_res_gid(group, group, group)?;
    set_thread_res_uid(user, user, user)?;
    container::confine()?;
    crate::run(async {
        wire::write(&mut link, &())?;
        link.set_nonblocking(true)?;
        let (openings, wanted) = mpsc::unbounded_channel();
        let mut link = tokio::net::UnixStream::from_std(link)?;
        let follow_orders = async {
            loop {
                match receive(&mut link).await? {
                    Order::OpenChannel(marker, limits) => {
                        let _ = openings.send((marker, Budget::starting_now(limits)));
                    }
                    Order::StopCommands => kill_all(),
                    _ => return Err(io::ErrorKind::InvalidInput.into()),
                }
            }
        };
        tokio::select! {
            failed = follow_orders => failed,
            failed = serve_channels(&port, wanted) => failed,
        }
    })
}

/// Serves each channel until the next is wanted. The commands go on from one to the next.
async fn serve_channels(
    port: &File,
    mut wanted: mpsc::UnboundedReceiver<(Marker, Budget)>,
) -> io::Result<()> {
    let (mut marker, budget) = wanted.recv().await.ok_or(io::ErrorKind::BrokenPipe)?;
    let server = Server::new(Some(budget), ManifestCache::default())?;
    loop {
        let serve = async {
            let mut channel = BufReader::new(Port::new(port)?);
            channel.write_all(&marker).await?;
            skip_past(marker, &mut channel).await?;
            server.serve(channel).await;
            // Init ends the machine, once the files are on its disks.
            pending().await
        };
        marker = tokio::select! {
            biased;
            Some((next, _)) = wanted.recv() => next,
            failed = serve => return failed,
        };
    }
}
