//! Carries connections between the sandbox's loopback and the channel.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::mux::{MAX_STREAMS, Mux, Stream};
use crate::protocol::{CHUNK_BYTES, Destination, PROXY_PORT, send};
use crate::proxy_socket;

/// The most connections that are relayed at once. Further ones wait, which leaves streams for the
/// host's own requests.
const MAX_CONNECTIONS: usize = MAX_STREAMS * 3 / 4;

/// Returns a semaphore with one permit for each connection that may be open at once.
pub fn connection_permits() -> Semaphore {
    Semaphore::new(MAX_CONNECTIONS)
}

/// The sandbox's listening ports, and the channel that their connections go over.
#[derive(Default)]
pub(crate) struct Relay {
    channel: watch::Sender<Option<Mux>>,
    is_listening: AtomicBool,
}

impl Relay {
    /// Sends new connections over `mux`.
    pub fn use_channel(&self, mux: Mux) {
        self.channel.send_replace(Some(mux));
    }

    /// Listens on the `forward` ports and the proxy's, and relays each connection to the host. It
    /// leaves out the proxy's port if the host listens there itself. Only the first call counts.
    pub async fn listen(&self, forward: &[u16]) -> io::Result<()> {
        if self.is_listening.swap(true, Ordering::SeqCst) {
            return Ok(());
        }
        let permits = Arc::new(connection_permits());
        let forwarded = forward
            .iter()
            .map(|&port| (port, Destination::Forward(port)));
        let proxy = (!proxy_socket::is_handed_out()).then_some((PROXY_PORT, Destination::Proxy));
        for (port, destination) in forwarded.chain(proxy) {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
                .await
                .map_err(|error| {
                    io::Error::other(format!("cannot listen on port {port}: {error}"))
                })?;
            let channel = self.channel.subscribe();
            tokio::spawn(accept(listener, permits.clone(), move |socket, permit| {
                let channel = channel.clone();
                tokio::spawn(async move {
                    let _permit = permit;
                    let mut stream = open_stream(channel).await?;
                    send(&mut stream, &destination).await?;
                    copy_both_ways(socket, stream).await
                });
            }));
        }
        Ok(())
    }
}

/// Opens a stream to the host. In a sandbox that was just copied, this waits for the new channel.
async fn open_stream(mut channel: watch::Receiver<Option<Mux>>) -> io::Result<Stream> {
    let open = channel.wait_for(|mux| mux.as_ref().is_some_and(Mux::is_open));
    let mux = open.await.ok().and_then(|mux| mux.clone());
    mux.ok_or(io::ErrorKind::BrokenPipe)?.open().await
}

/// Passes each connection to `serve`, which keeps the permit for as long as the connection lasts.
pub async fn accept(
    listener: TcpListener,
    permits: Arc<Semaphore>,
    serve: impl Fn(TcpStream, OwnedSemaphorePermit),
) {
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            // The process is out of descriptors, so wait for a connection to close.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        serve(socket, permit);
    }
}

/// Connects `stream` to a port on the sandbox's loopback.
pub async fn connect(port: u16, stream: Stream) -> io::Result<()> {
    let socket = TcpStream::connect(("localhost", port)).await?;
    socket.set_nodelay(true)?;
    copy_both_ways(socket, stream).await
}

async fn copy_both_ways(mut socket: TcpStream, mut stream: Stream) -> io::Result<()> {
    copy_bidirectional_with_sizes(&mut socket, &mut stream, CHUNK_BYTES / 4, CHUNK_BYTES * 2)
        .await?;
    Ok(())
}
