//! Shares ports between a sandbox and the host.

use std::net::Ipv4Addr;

use tokio::net::TcpListener;

use ftl_core::runtime;
use ftl_sandbox::session::Session;

use super::launch::Launcher;
use crate::flow::access::network::network_settings;
use crate::flow::{Failure, Result};

/// Makes the `publish` ports reachable on the host's loopback, until the session closes.
pub fn publish(launcher: &Launcher, session: &Session) -> Result<()> {
    for &port in &network_settings(launcher.context)?.publish {
        let bound = session
            .scope()
            .block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, port)));
        let listener = bound.map_err(|error| {
            Failure::not_ready(format!("cannot publish port {port}: {error}"))
                .hint("stop what is using it, or change `network.publish`")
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
    }
    Ok(())
}
