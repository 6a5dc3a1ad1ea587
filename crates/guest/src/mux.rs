//! Carries many streams over the one channel, using yamux.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

/// The most streams that may be open at once. A peer that opens more loses the channel. With
/// `MAX_BUFFERED_BYTES`, this bounds the memory that a hostile guest can make the host spend.
pub const MAX_STREAMS: usize = 1280;
const MAX_BUFFERED_BYTES: usize = MAX_STREAMS * yamux::DEFAULT_CREDIT as usize + (16 << 20);

/// Frames are large, because each costs system calls and a wake-up on both sides.
const MAX_FRAME_BYTES: usize = 128 << 10;

/// One two-way stream within the channel.
pub type Stream = Compat<yamux::Stream>;
/// Asks the driver for a new stream, which it sends back through this.
type OpenRequest = oneshot::Sender<yamux::Result<yamux::Stream>>;

/// A handle for opening streams. The channel closes when the last one is dropped.
#[derive(Clone)]
pub struct Mux(mpsc::UnboundedSender<OpenRequest>);

/// A handle for opening streams that does not keep the channel open.
#[derive(Clone)]
pub struct WeakMux(mpsc::WeakUnboundedSender<OpenRequest>);

impl WeakMux {
    pub async fn open(&self) -> io::Result<Stream> {
        let opener = self.0.upgrade().ok_or(io::ErrorKind::BrokenPipe)?;
        Mux(opener).open().await
    }
}

impl Mux {
    /// Whether the channel has not ended yet.
    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    pub fn downgrade(&self) -> WeakMux {
        WeakMux(self.0.downgrade())
    }

    /// Multiplexes `channel`. Also returns a queue of the streams that the peer opens, which ends when
    /// the channel does, and a future that the caller must run for anything to move.
    pub fn with_driver(
        channel: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        mode: yamux::Mode,
    ) -> (
        Self,
        mpsc::UnboundedReceiver<Stream>,
        impl Future<Output = ()> + Send + 'static,
    ) {
        let mut config = yamux::Config::default();
        config
            .set_split_send_size(MAX_FRAME_BYTES)
            .set_max_num_streams(MAX_STREAMS)
            .set_max_connection_receive_window(Some(MAX_BUFFERED_BYTES));
        // yamux reads and writes a frame's header and body separately.
        let channel = tokio::io::BufStream::new(channel);
        let mut connection = yamux::Connection::new(channel.compat(), config, mode);
        let (opener, mut requests) = mpsc::unbounded_channel::<OpenRequest>();
        let (accepted, incoming) = mpsc::unbounded_channel();
        let mut waiting = None;

        // Polling for inbound streams is what moves every byte, in both directions.
        let driver = poll_fn(move |context| {
            loop {
                if waiting.is_none() {
                    match requests.poll_recv(context) {
                        Poll::Ready(None) => return Poll::Ready(()),
                        Poll::Ready(request) => waiting = request,
                        Poll::Pending => {}
                    }
                }
                if let Some(request) = waiting.take() {
                    match connection.poll_new_outbound(context) {
                        Poll::Ready(stream) => {
                            let _ = request.send(stream);
                            continue;
                        }
                        Poll::Pending => waiting = Some(request),
                    }
                }
                let Some(Ok(stream)) = std::task::ready!(connection.poll_next_inbound(context))
                else {
                    return Poll::Ready(());
                };
                let _ = accepted.send(stream.compat());
            }
        });
        (Self(opener), incoming, driver)
    }

    pub async fn open(&self) -> io::Result<Stream> {
        let (request, opened) = oneshot::channel();
        let _ = self.0.send(request);
        let stream = opened.await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(stream.map_err(io::Error::other)?.compat())
    }
}
