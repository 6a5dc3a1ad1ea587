//! Shares ports between sandboxes and the host.

use std::fs::{File, TryLockError};
use std::io::ErrorKind::{AddrInUse, PermissionDenied};
use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::net::TcpListener;

use ftl_core::domain::event::Event;
use ftl_core::domain::folder;
use ftl_core::domain::io_error::IoContext;
use ftl_core::runtime;
use ftl_sandbox::session::Session;

use super::launch::Launcher;
use crate::flow::access::network::network_settings;
use crate::flow::interrupt::InterruptListener;
use crate::flow::{Failure, Result};

/// How the notice starts that says that tests wait for their turn at a port.
pub const WAITING_NOTICE: &str = "waiting for other tests to finish with the forwarded port";
/// The folder in `$FTL_HOME` with an empty file to lock for each forwarded port.
const LOCK_FOLDER: &str = "ports";
/// How often a lock is tried. A blocking wait for it could not be interrupted.
const LOCK_INTERVAL: Duration = Duration::from_millis(50);

/// Makes the `publish` ports reachable on the host's loopback until the session closes, and reports
/// where each one is.
pub fn publish(launcher: &Launcher, session: &Session) -> Result<()> {
    for &port in &network_settings(launcher.context)?.publish {
        let (listener, url) = session.scope().block_on(listen(port)).map_err(|error| {
            Failure::not_ready(format!("cannot publish port {port}: {error}"))
                .hint("remove it from `network.publish`, or run fewer tasks at once")
        })?;
        let connector = session.connector();
        session.scope().spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let connector = connector.clone();
                runtime::spawn(async move {
                    socket.set_nodelay(true)?;
                    let mut stream = connector.connect(port).await?;
                    tokio::io::copy_bidirectional(&mut socket, &mut stream).await
                });
            }
        });
        launcher.reporter.report(Event::Published { port, url });
    }
    Ok(())
}

/// Listens on `port`, or on a free one if that is taken or only for root. Also returns the URL.
async fn listen(port: u16) -> std::io::Result<(TcpListener, String)> {
    let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
        Err(error) if matches!(error.kind(), AddrInUse | PermissionDenied) => {
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?
        }
        bound => bound?,
    };
    // With `localhost`, a browser might reach another program that has the same port on IPv6.
    let url = format!("http://{}", listener.local_addr()?);
    Ok((listener, url))
}

/// Keeps all other tests that use this `$FTL_HOME` away from some forwarded ports, until it is
/// dropped or FTL ends.
#[must_use]
pub struct ForwardedPortsGuard {
    _locks: Vec<File>,
}

/// Waits until no other tests use any of the `forward` ports. Two test runs would disturb each
/// other in one database.
pub fn wait_for_turn(launcher: &Launcher) -> Result<ForwardedPortsGuard> {
    let folder = launcher.context.home.home().path().join(LOCK_FOLDER);
    let mut locks = Vec::new();
    // The ports are in order, so two runs never each hold a port that the other waits for.
    for port in network_settings(launcher.context)?.forward {
        folder::create_private(&folder).at(&folder)?;
        let path = folder.join(format!("v1-{port}"));
        let file = File::create(&path).at(&path)?;
        let is_mine = || match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error).at(&path),
            Ok(()) => Ok(true),
        };
        if !is_mine()? {
            let stop = &launcher.context.stop;
            let mut interrupts = InterruptListener::catch(stop).doing("handle signals")?;
            let notice = format!("{WAITING_NOTICE} {port}");
            launcher.reporter.report(Event::Notice(notice));
            let wait = async {
                while !is_mine()? {
                    tokio::select! {
                        () = interrupts.next() => return Err(Failure::interrupted()),
                        () = tokio::time::sleep(LOCK_INTERVAL) => {}
                    }
                }
                Ok(())
            };
            runtime::block_on(wait).doing("start the async runtime")??;
        }
        locks.push(file);
    }
    Ok(ForwardedPortsGuard { _locks: locks })
}
