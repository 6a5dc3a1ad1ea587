//! Pooled HTTP connections to allowed servers, each opened by the dialer.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{Request, Response, Uri, header};
use hudsucker::Body;
use hyper::body::Incoming;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioIo, TokioTimer};

use super::denial::RequestError;
use super::dial::Dialer;
use super::{DenialReason, Origin, Stream};
use crate::runtime::Executor;

/// The HTTP client that sends allowed requests on to their servers.
pub(super) struct Upstream {
    dialer: Arc<Dialer>,
    any_version: Client<Connector, Body>,
    /// The client for WebSocket requests, since only HTTP/1.1 has `Upgrade`.
    upgrading: Client<Connector, Body>,
}

/// Why a request got no reply.
pub struct SendError {
    cause: RequestError,
    /// False only if there was no connection to send it on.
    pub may_have_arrived: bool,
}

impl From<SendError> for RequestError {
    fn from(error: SendError) -> Self {
        error.cause
    }
}

impl Upstream {
    pub fn new(dialer: Arc<Dialer>) -> Self {
        let client = |protocols| {
            Client::builder(Executor)
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(Duration::from_secs(30))
                .pool_max_idle_per_host(64)
                .http1_preserve_header_case(true)
                .http1_title_case_headers(true)
                // A few slow readers must not use up the window that all of a host's streams share.
                .http2_initial_stream_window_size(1 << 20)
                .http2_initial_connection_window_size(32 << 20)
                .build(Connector {
                    dialer: dialer.clone(),
                    protocols,
                })
        };
        Self {
            any_version: client(&["h2", "http/1.1"]),
            upgrading: client(&["http/1.1"]),
            dialer,
        }
    }

    pub async fn send(
        &self,
        origin: &Origin,
        path: &str,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, SendError> {
        *request.uri_mut() = format!("{origin}{path}").parse().map_err(|_| SendError {
            cause: DenialReason::Malformed.into(),
            may_have_arrived: false,
        })?;
        // The pool turns this into HTTP/2 where the server chose that.
        *request.version_mut() = http::Version::HTTP_11;
        if !origin.tls
            && let Some(proxy) = self.dialer.company_proxy(origin)
            && let Some(login) = proxy.basic_auth()
        {
            request
                .headers_mut()
                .insert(header::PROXY_AUTHORIZATION, login.clone());
        }
        let upgrades = request.headers().contains_key(header::UPGRADE);
        let client = if upgrades {
            &self.upgrading
        } else {
            &self.any_version
        };
        client.request(request).await.map_err(|error| SendError {
            cause: RequestError::from_error(&error),
            may_have_arrived: !error.is_connect(),
        })
    }
}

#[derive(Clone)]
struct Connector {
    dialer: Arc<Dialer>,
    protocols: &'static [&'static str],
}

impl tower_service::Service<Uri> for Connector {
    type Response = UpstreamConnection;
    type Error = RequestError;
    type Future = BoxFuture<'static, Result<UpstreamConnection, RequestError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), RequestError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Self { dialer, protocols } = self.clone();
        Box::pin(async move {
            let origin = Origin::of(&uri).ok_or(DenialReason::Malformed)?;
            let mut stream = dialer.dial(&origin).await?;
            let mut is_h2 = false;
            if origin.tls {
                let tls = dialer
                    .handshake(&origin.target.host, stream, protocols)
                    .await?;
                is_h2 = tls.get_ref().1.alpn_protocol() == Some(b"h2");
                stream = Box::new(tls);
            }
            let is_proxy = !origin.tls && dialer.company_proxy(&origin).is_some();
            Ok(UpstreamConnection {
                stream: TokioIo::new(stream),
                is_h2,
                is_proxy,
            })
        })
    }
}

/// An open connection, with what hyper's pool needs to know about it.
struct UpstreamConnection {
    stream: TokioIo<Box<dyn Stream>>,
    is_h2: bool,
    is_proxy: bool,
}

impl Connection for UpstreamConnection {
    fn connected(&self) -> Connected {
        let connected = Connected::new().proxy(self.is_proxy);
        if self.is_h2 {
            connected.negotiated_h2()
        } else {
            connected
        }
    }
}

impl Read for UpstreamConnection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl Write for UpstreamConnection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
