//! Many streams over the one channel, by yamux.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

/// A peer that opens more loses the channel. With `MAX_BUFFERED_BYTES`, this bounds the memory
/// that a hostile guest can make the host spend.
pub const MAX_STREAMS: usize = 1280;
const MAX_BUFFERED_BYTES: usize = MAX_STREAMS * yamux::DEFAULT_CREDIT as usize + (16 << 20);

/// Each frame costs system calls and a wake-up on both sides.
const MAX_FRAME_BYTES: usize = 128 << 10;

pub type Stream = Compat<yamux::Stream>;
type Opening = oneshot::Sender<yamux::Result<yamux::Stream>>;

#[derive(Clone)]
pub struct Mux(mpsc::UnboundedSender<Opening>);

/// Does not keep the channel open.
#[derive(Clone)]
pub struct WeakMux(mpsc::WeakUnboundedSender<Opening>);

impl WeakMux {
    pub async fn open(&self) -> io::Result<Stream> {
        Mux(self.0.upgrade().ok_or(io::ErrorKind::BrokenPipe)?)
            .open()
            .await
    }
}

impl Mux {
    pub fn downgrade(&self) -> WeakMux {
        WeakMux(self.0.downgrade())
    }

    /// Also returns the streams that the peer opens, which end when the channel does.
    pub fn start(
        channel: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        mode: yamux::Mode,
    ) -> (Self, mpsc::UnboundedReceiver<Stream>) {
        let (mux, incoming, driver) = Self::with_driver(channel, mode);
        tokio::spawn(driver);
        (mux, incoming)
    }

    /// Like [`Self::start`], but nothing moves until the caller runs the returned future.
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
        let (opener, mut openings) = mpsc::unbounded_channel::<Opening>();
        let (accepted, incoming) = mpsc::unbounded_channel();
        let mut waiting = None;

        // Polling for inbound streams is what moves every byte, in both directions.
        let driver = poll_fn(move |context| {
            loop {
                if waiting.is_none() {
                    match openings.poll_recv(context) {
                        Poll::Ready(None) => return Poll::Ready(()),
                        Poll::Ready(opening) => waiting = opening,
                        Poll::Pending => {}
                    }
                }
                if let Some(opening) = waiting.take() {
                    match connection.poll_new_outbound(context) {
                        Poll::Ready(stream) => {
                            let _ = opening.send(stream);
                            continue;
                        }
                        Poll::Pending => waiting = Some(opening),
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
        let (opening, opened) = oneshot::channel();
        let _ = self.0.send(opening);
        let stream = opened.await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(stream.map_err(io::Error::other)?.compat())
    }
}
