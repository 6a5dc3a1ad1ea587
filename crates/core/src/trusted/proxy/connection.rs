//! One connection from the sandbox: plain proxy requests, or a CONNECT and what follows it.
//!
//! ```text
//! CONNECT ─ allowed? ─┬─ TLS, right name ─┬─ nothing to swap or check: tunnel
//!                     │                   └─ otherwise: decrypt ─┐
//!                     └─ plain HTTP ─────────────────────────────┴─ each request to `exchange`
//! ```

use std::convert::Infallible;
use std::io::Cursor;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{Method, Request, Response};
use hudsucker::Body;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use super::denial::RequestError;
use super::policy::Access;
use super::{DenialReason, Origin, Shared, Stream, Target, exchange, lock, splice};
use crate::runtime::Executor;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_STREAMS: u32 = 1000;
/// How long to wait for the client's first bytes. In SSH or SMTP the server speaks first, so the
/// client would wait for ever.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
const TLS_HANDSHAKE_RECORD: u8 = 22;
/// A fatal `access_denied` alert, which is all that a TLS client can be told.
const TLS_ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

/// What takes over the connection after a CONNECT or an upgrade. It runs in the connection's own
/// task, so it keeps counting against the limit and ends when that task does.
pub(super) type Continuation = Mutex<Option<BoxFuture<'static, ()>>>;

pub(super) async fn serve(shared: Arc<Shared>, stream: Box<dyn Stream>) {
    serve_http(shared, stream, None, false).await;
}

/// Serves HTTP on `stream`. `connect_origin` is the server that an earlier CONNECT named, if any.
/// Every request must then be for that server.
fn serve_http(
    shared: Arc<Shared>,
    stream: Box<dyn Stream>,
    connect_origin: Option<Origin>,
    is_h2: bool,
) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let continuation = Arc::new(Continuation::default());
        let service = service_fn(|request| {
            let shared = shared.clone();
            let connect_origin = connect_origin.clone();
            let continuation = continuation.clone();
            async move {
                Ok::<_, Infallible>(respond(&shared, connect_origin, request, &continuation).await)
            }
        });
        let stream = TokioIo::new(stream);
        let ending = if is_h2 {
            let mut builder = http2::Builder::new(Executor);
            builder
                .max_concurrent_streams(MAX_STREAMS)
                .max_header_list_size(MAX_HEAD_BYTES as u32);
            builder.serve_connection(stream, service).await
        } else {
            let mut builder = http1::Builder::new();
            builder
                .max_buf_size(MAX_HEAD_BYTES)
                .preserve_header_case(true);
            builder
                .serve_connection(stream, service)
                .with_upgrades()
                .await
        };
        if ending.is_err_and(|error| error.is_parse()) {
            let reason = match &connect_origin {
                Some(origin) if !origin.tls => DenialReason::UnknownProtocol,
                _ => DenialReason::Malformed,
            };
            let target = connect_origin.as_ref().map(|origin| &origin.target);
            shared.denial_log.deny(target, reason);
        }
        let continuation = lock(&continuation).take();
        if let Some(continuation) = continuation {
            continuation.await;
        }
    })
}

async fn respond(
    shared: &Arc<Shared>,
    connect_origin: Option<Origin>,
    request: Request<Incoming>,
    continuation: &Continuation,
) -> Response<Body> {
    let is_connect = request.method() == Method::CONNECT;
    let origin = match connect_origin {
        Some(origin) if is_connect => {
            return shared
                .denial_log
                .refuse(Some(&origin.target), &DenialReason::Malformed.into());
        }
        Some(origin) => Some(origin),
        None if is_connect => request
            .uri()
            .authority()
            .and_then(|authority| Target::parse(authority.as_str(), None))
            .map(|target| Origin { target, tls: true }),
        None => Origin::of(request.uri()),
    };
    let Some(origin) = origin else {
        return shared
            .denial_log
            .refuse(None, &DenialReason::Malformed.into());
    };
    let result = if is_connect {
        connect(shared, &origin, request, continuation).await
    } else {
        exchange::relay(shared, &origin, request, continuation).await
    };
    result.unwrap_or_else(|error| shared.denial_log.refuse(Some(&origin.target), &error))
}

/// Answers a CONNECT. If it is allowed, sets `continuation` to serve the rest of the connection.
async fn connect(
    shared: &Arc<Shared>,
    origin: &Origin,
    request: Request<Incoming>,
    continuation: &Continuation,
) -> Result<Response<Body>, RequestError> {
    let target = origin.target.clone();
    let is_whole = matches!(shared.policy.access(&target).await?, Access::Whole);
    let must_read = !is_whole
        || shared.has_credentials_for(&target.host)
        || shared.meter_for(&target.host).is_some();
    // A tunnel's server is dialled before the reply, which is the last chance to explain a failure
    // to the client. Node sends plain HTTP through CONNECT, so port 80 is unlikely to need a
    // tunnel.
    let server = if must_read || target.port == 80 {
        None
    } else {
        Some(shared.dialer.dial(origin).await?)
    };

    let shared = shared.clone();
    *lock(continuation) = Some(Box::pin(async move {
        if let Ok(client) = hyper::upgrade::on(request).await
            && let Err(error) = serve_after_connect(
                &shared,
                &target,
                Box::new(TokioIo::new(client)),
                must_read,
                server,
            )
            .await
        {
            shared.denial_log.record(Some(&target), &error);
        }
    }));
    Ok(Response::new(Body::empty()))
}

/// Serves what follows an accepted CONNECT: plain HTTP, TLS that the proxy decrypts, or a tunnel.
/// `server` is the tunnel's other end, if it has been dialled already.
async fn serve_after_connect(
    shared: &Arc<Shared>,
    target: &Target,
    mut client: Box<dyn Stream>,
    must_read: bool,
    server: Option<Box<dyn Stream>>,
) -> Result<(), RequestError> {
    let mut seen = Vec::new();
    let greeting = tokio::time::timeout(GREETING_TIMEOUT, greeting(&mut client, &mut seen)).await;
    let tls = match greeting.map_err(|_| DenialReason::UnknownProtocol)?? {
        Greeting::HungUp => return Ok(()),
        Greeting::NotTls => false,
        // An address has no server name. With any other name, a shared front end would pick another site.
        Greeting::Tls(name) if name.as_deref() == target.host.name() => true,
        Greeting::Tls(_) => {
            shared
                .denial_log
                .deny(Some(target), DenialReason::NameMismatch);
            let _ = client.write_all(&TLS_ACCESS_DENIED).await;
            let _ = client.shutdown().await;
            return Ok(());
        }
    };
    let (reader, writer) = tokio::io::split(client);
    let mut client = tokio::io::join(Cursor::new(seen).chain(reader), writer);
    let origin = Origin {
        target: target.clone(),
        tls,
    };

    if !tls {
        drop(server);
        serve_http(shared.clone(), Box::new(client), Some(origin), false).await;
    } else if must_read {
        let config = shared
            .authority
            .issue(&target.host)
            .map_err(|error| RequestError::from_error(&*error))?;
        let client = TlsAcceptor::from(config).accept(client).await.map_err(|error| {
            RequestError::Failed(format!("a program in the sandbox ended the TLS handshake ({error}); it must trust the certificates in SSL_CERT_FILE"))
        })?;
        let is_h2 = client.get_ref().1.alpn_protocol() == Some(b"h2");
        serve_http(shared.clone(), Box::new(client), Some(origin), is_h2).await;
    } else {
        let mut server = match server {
            Some(server) => server,
            None => shared.dialer.dial(&origin).await?,
        };
        shared.denial_log.record_reached(target);
        splice(&mut client, &mut server).await;
    }
    Ok(())
}

/// What the client's first bytes after a CONNECT turn out to be.
enum Greeting {
    HungUp,
    NotTls,
    /// A TLS ClientHello, with the server name that it asks for.
    Tls(Option<String>),
}

/// Reads as far as the end of a TLS ClientHello, keeping every byte in `seen`.
async fn greeting(client: &mut impl Stream, seen: &mut Vec<u8>) -> Result<Greeting, DenialReason> {
    let mut acceptor = Acceptor::default();
    let mut buffer = [0; 4096];
    while seen.len() < MAX_HEAD_BYTES {
        let Ok(length @ 1..) = client.read(&mut buffer).await else {
            return Ok(Greeting::HungUp);
        };
        let mut fresh = &buffer[..length];
        seen.extend_from_slice(fresh);
        if seen[0] != TLS_HANDSHAKE_RECORD {
            return Ok(Greeting::NotTls);
        }
        while !fresh.is_empty() {
            let Ok(1..) = acceptor.read_tls(&mut fresh) else {
                return Err(DenialReason::UnknownProtocol);
            };
            if let Some(accepted) = acceptor
                .accept()
                .map_err(|_| DenialReason::UnknownProtocol)?
            {
                let hello = accepted.client_hello();
                return Ok(Greeting::Tls(
                    hello
                        .server_name()
                        .map(|name| name.trim_end_matches('.').to_ascii_lowercase()),
                ));
            }
        }
    }
    Err(DenialReason::UnknownProtocol)
}
