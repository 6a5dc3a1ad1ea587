//! Carries connections between the sandbox's loopback and the channel.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::mux::{MAX_STREAMS, Mux, Stream};
use crate::protocol::{CHUNK_BYTES, Destination, HANDOFF_VARIABLE, PROXY_PORT, send};

/// Further connections wait their turn, which leaves streams for the host's own requests.
const MAX_CONNECTIONS: usize = MAX_STREAMS * 3 / 4;

pub fn turns() -> Semaphore {
    Semaphore::new(MAX_CONNECTIONS)
}

pub async fn listen(forward: &[u16], mux: &Mux) -> io::Result<()> {
    let turns = Arc::new(turns());
    let forwarded = forward.iter().map(|&p| (p, Destination::Forward(p)));
    let proxy = std::env::var_os(HANDOFF_VARIABLE)
        .is_none()
        .then_some((PROXY_PORT, Destination::Proxy));
    for (port, destination) in forwarded.chain(proxy) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .await
            .map_err(|error| io::Error::other(format!("cannot listen on port {port}: {error}")))?;
        let mux = mux.clone();
        tokio::spawn(accept(listener, turns.clone(), move |socket, turn| {
            let mux = mux.clone();
            tokio::spawn(async move {
                let _turn = turn;
                let mut stream = mux.open().await?;
                send(&mut stream, &destination).await?;
                join(socket, stream).await
            });
        }));
    }
    Ok(())
}

/// Passes each connection to `serve`, which keeps the permit for as long as the connection lasts.
pub async fn accept(
    listener: TcpListener,
    turns: Arc<Semaphore>,
    serve: impl Fn(TcpStream, OwnedSemaphorePermit),
) {
    while let Ok(turn) = turns.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of descriptors, until a connection closes.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        serve(socket, turn);
    }
}

pub async fn connect(port: u16, stream: Stream) -> io::Result<()> {
    let socket = TcpStream::connect(("localhost", port)).await?;
    socket.set_nodelay(true)?;
    join(socket, stream).await
}

async fn join(mut socket: TcpStream, mut stream: Stream) -> io::Result<()> {
    copy_bidirectional_with_sizes(&mut socket, &mut stream, CHUNK_BYTES / 4, CHUNK_BYTES * 2)
        .await?;
    Ok(())
}
