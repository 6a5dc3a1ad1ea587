//! One request and its reply: check, swap, send, count, scrub.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hudsucker::Body;
use hyper::body::{Body as _, Incoming};
use hyper::ext::ReasonPhrase;
use tokio::sync::OwnedSemaphorePermit;

use super::connection::Continuation;
use super::denial::RequestError;
use super::meter::{Candidate, HostKind};
use super::policy::Access;
use super::scrub::{ScrubTable, ScrubbedBody, Scrubber};
use super::signing::{PendingSignature, may_echo_token};
use super::swap::Swap;
use super::{DenialReason, Origin, Shared, Target, lock, usual_port, websocket};

/// The largest request body that is read into memory. Anthropic's API has the same limit.
pub(super) const MAX_BUFFERED_BODY: usize = 32 << 20;
const DISCARD_TIME: Duration = Duration::from_secs(2);
const HOP_HEADERS: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "proxy-authenticate",
    "te",
    "transfer-encoding",
    "upgrade",
    "http2-settings",
];
/// Some servers let these replace the method or path that a rule was checked against.
pub(super) const OVERRIDE_HEADERS: [&str; 5] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];
/// These would have a reply arrive in pieces or in a form that cannot be searched.
const UNSEARCHABLE_HEADERS: [&str; 4] = [
    "range",
    "if-range",
    "sec-websocket-extensions",
    "grpc-accept-encoding",
];

/// Checks one request, sends it on with real values in place of shadows, and returns the scrubbed
/// reply.
pub(super) async fn relay(
    shared: &Arc<Shared>,
    origin: &Origin,
    mut request: Request<Incoming>,
    continuation: &Continuation,
) -> Result<Response<Body>, RequestError> {
    let slot = shared
        .requests
        .clone()
        .try_acquire_owned()
        .map_err(|_| DenialReason::Busy)?;
    let client_upgrade =
        websocket::is_requested(&request).then(|| hyper::upgrade::on(&mut request));
    let upgrades = client_upgrade.is_some();
    let (mut head, body) = request.into_parts();
    let uploads = upgrades || !body.is_end_stream();
    let body_length = body.size_hint().exact();
    let version = head.version;
    let swap = Swap::new(&shared.vault, origin);
    let guard = shared
        .model
        .as_ref()
        .filter(|model| model.guards(&origin.target.host));
    let admit = async {
        check(shared, origin, &mut head, uploads).await?;
        prepare_headers(&mut head.headers, upgrades);
        let signing = PendingSignature::take_from(&shared.vault, origin, &mut head)?;
        if let Some(model) = guard {
            model.check_head(&mut head, &swap)?;
        }
        let candidate = match shared.meter_for(&origin.target.host) {
            Some((meter, kind)) => Candidate::of(meter, kind, &head, uploads, body_length)?,
            None => None,
        };
        Ok::<_, RequestError>((signing, candidate))
    };
    let (mut signing, candidate) = match admit.await {
        Err(error) if version == http::Version::HTTP_2 => {
            discard(body).await;
            return Err(error);
        }
        other => other?,
    };
    let model = guard.filter(|model| model.host == origin.target.host);
    let body_checker = model.filter(|model| model.checks_bodies());
    let mut body = Body::from(body);
    let is_hashed = signing.as_ref().is_some_and(PendingSignature::needs_body);
    let must_read = body_checker.is_some() || swap.reaches_body() || is_hashed;
    let mut call = None;
    if candidate.is_some() || (must_read && !body.is_end_stream()) {
        let mut whole = buffer(shared, &mut head, body).await?;
        if let Some(model) = body_checker {
            model.check_body(&whole.bytes)?;
        }
        if let Some(candidate) = candidate {
            call = candidate.admit(head.uri.path(), &mut whole.bytes).await?;
        }
        swap.body(&head.headers, &mut whole.bytes)?;
        head.headers
            .insert(header::CONTENT_LENGTH, whole.bytes.len().into());
        if let Some(signing) = &mut signing {
            signing.hash(&mut head, &whole.bytes);
        }
        body = Bytes::from_owner(whole).into();
    }
    if !body.is_end_stream() && !head.headers.contains_key(header::CONTENT_LENGTH) {
        // Left to itself, hyper takes a GET of unknown length to have no body.
        head.headers.insert(
            header::TRANSFER_ENCODING,
            HeaderValue::from_static("chunked"),
        );
    }
    let mut logins = swap.headers(&mut head.headers)?;
    if let Some(model) = model {
        logins.extend(model.add_headers(origin, &mut head.headers, shared.vault.known()));
    }
    let path = swap.path_and_query(&head.uri);
    let mut scrub =
        shared
            .scrub_tables
            .for_reply(&shared.vault, &origin.target.host, logins.clone());
    if scrub.is_some() || call.is_some() {
        remove(&mut head.headers, &UNSEARCHABLE_HEADERS);
        head.headers.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
    }

    let is_head = head.method == Method::HEAD;
    let (server, path) = model
        .and_then(|model| model.gateway_route(origin, &path))
        .unwrap_or((origin, path));
    let mut quotable = Vec::new();
    if let Some(signing) = signing {
        let url = format!("{server}{path}");
        quotable = signing.sign(shared.signer.as_ref(), &mut head, url).await?;
    }
    let may_echo = may_echo_token(&server.target.host, &head.headers);
    shared.denial_log.record_reached(&origin.target);
    let send = |request| shared.upstream.send(server, &path, request);
    let mut response = match &call {
        Some(call) => {
            // The body of a call is in memory already.
            let body = body.collect().await.map_err(|_| DenialReason::Malformed)?;
            call.send(head, body.to_bytes(), send).await?
        }
        None => send(Request::from_parts(head, body)).await?,
    };
    // A data service such as S3 quotes a request only in an error. Its other replies are not
    // scrubbed for the signature, so they keep their lengths and checksums.
    if !quotable.is_empty() && (may_echo || !response.status().is_success()) {
        let host = &origin.target.host;
        let replacements = [logins, quotable.clone()].concat();
        let with_secrets = shared
            .scrub_tables
            .for_reply(&shared.vault, host, replacements);
        scrub = Some(with_secrets.unwrap_or_else(|| Scrubber::new([ScrubTable::new(quotable)])));
    }

    let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if switches {
        let is_readable = scrub.is_none()
            || !response
                .headers()
                .contains_key(header::SEC_WEBSOCKET_EXTENSIONS);
        let Some(client) = client_upgrade
            .filter(|_| is_readable && websocket::has_upgrade_header(response.headers()))
        else {
            return Err(RequestError::Failed(
                "it switched to a protocol that was not asked for".into(),
            ));
        };
        let server = hyper::upgrade::on(&mut response);
        *lock(continuation) = Some(Box::pin(websocket::relay(client, server, scrub.clone())));
    }
    let mut response = response.map(Body::from);
    *response.version_mut() = http::Version::HTTP_11;
    if scrub.is_some() || call.is_some() {
        response = make_searchable(response, is_head)?;
    }
    if let Some(call) = call {
        response = response.map(|body| call.count(body));
    }
    if let Some(scrub) = &scrub {
        response.extensions_mut().remove::<ReasonPhrase>();
        scrub.headers(response.headers_mut());
    }
    strip_hop_headers(response.headers_mut(), switches);
    // This header would make the client try HTTP/3, which cannot leave the sandbox.
    response.headers_mut().remove(header::ALT_SVC);
    Ok(response.map(|body| finish(body, scrub, slot)))
}

/// Reads and drops the body of a denied request, for a short time. A client whose stream is reset
/// while it sends would report the reset, and not the reason in the reply.
async fn discard(mut body: Incoming) {
    let all = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = tokio::time::timeout(DISCARD_TIME, all).await;
}

/// Checks that the request names `origin` and no other server, and that the rules allow it.
async fn check(
    shared: &Shared,
    origin: &Origin,
    head: &mut Parts,
    uploads: bool,
) -> Result<(), DenialReason> {
    // A server that hosts many sites would route by these, whatever name the connection was made to.
    let hosts = head
        .headers
        .get_all(header::HOST)
        .iter()
        .map(|value| value.to_str().unwrap_or_default());
    for name in hosts.chain(head.uri.authority().map(|authority| authority.as_str())) {
        let names = |port| Target::parse(name, Some(port)).as_ref() == Some(&origin.target);
        if !names(usual_port(origin.tls)) && !names(origin.target.port) {
            return Err(DenialReason::NameMismatch);
        }
    }
    if !head.uri.path().starts_with('/') {
        return Err(DenialReason::Malformed);
    }
    let access = shared.policy.access(&origin.target).await?;
    if !access.admits(&head.method, head.uri.path(), uploads) {
        return Err(DenialReason::MethodOrPath);
    }
    let meter = shared.meter_for(&origin.target.host);
    let has_budget =
        meter.is_some_and(|(meter, kind)| kind != HostKind::Secrets && meter.is_limited());
    if has_budget || !matches!(access, Access::Whole) {
        remove(&mut head.headers, &OVERRIDE_HEADERS);
    }
    Ok(())
}

fn prepare_headers(headers: &mut HeaderMap, upgrades: bool) {
    let wants_trailers =
        tokens(headers, header::TE).any(|token| token.eq_ignore_ascii_case("trailers"));
    // A body sent in chunks has no length, whatever the client claims beside it.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    strip_hop_headers(headers, upgrades);
    remove(
        headers,
        &["host", "expect", "x-forwarded-host", "forwarded"],
    );
    if wants_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    // HTTP/2 may split cookies over several headers, and HTTP/1.1 may not.
    let cookies: Vec<_> = headers
        .get_all(header::COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(header::COOKIE, joined);
    }
}

fn strip_hop_headers(headers: &mut HeaderMap, upgrades: bool) {
    let named: Vec<_> = tokens(headers, header::CONNECTION)
        .map(str::to_owned)
        .collect();
    remove(headers, &named);
    remove(headers, &HOP_HEADERS);
    if upgrades {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

fn remove(headers: &mut HeaderMap, names: &[impl AsRef<str>]) {
    for name in names {
        headers.remove(name.as_ref());
    }
}

/// A request body in memory, which gives its share of the budget back once it has been sent.
struct Buffered {
    bytes: Vec<u8>,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Buffered {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Reads and decompresses a whole request body.
async fn buffer(shared: &Shared, head: &mut Parts, body: Body) -> Result<Buffered, DenialReason> {
    let declared = body.size_hint().exact();
    // Each layer of compression costs a decoder's memory.
    let layers = tokens(&head.headers, header::CONTENT_ENCODING).count();
    if layers > 1 {
        return Err(DenialReason::Malformed);
    }
    if declared > Some(MAX_BUFFERED_BODY as u64) {
        return Err(DenialReason::TooLarge);
    }
    let is_encoded = head.headers.contains_key(header::CONTENT_ENCODING);
    let limit = declared
        .filter(|_| !is_encoded)
        .map_or(MAX_BUFFERED_BODY, |length| length as usize);
    // The whole share is taken first, so that half-read bodies cannot wait on one another.
    let share = shared
        .buffered_bytes
        .clone()
        .acquire_many_owned(limit as u32)
        .await;
    let mut share = share.map_err(|_| DenialReason::Busy)?;

    let decoded = hudsucker::decode_request(Request::from_parts(head.clone(), body));
    let (decoded_head, mut body) = decoded.map_err(|_| DenialReason::Malformed)?.into_parts();
    *head = decoded_head;
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let data = frame
            .map_err(|_| DenialReason::Malformed)?
            .into_data()
            .unwrap_or_default();
        if bytes.len() + data.len() > limit {
            return Err(DenialReason::TooLarge);
        }
        bytes.extend_from_slice(&data);
    }
    // A body of unknown length took the largest share, and may be kept until its reply starts.
    bytes.shrink_to_fit();
    drop(share.split(limit - bytes.len()));
    Ok(Buffered {
        bytes,
        _share: share,
    })
}

/// Undoes compression, which some servers apply although they were asked not to.
fn make_searchable(
    response: Response<Body>,
    is_head: bool,
) -> Result<Response<Body>, RequestError> {
    if is_head || response.body().is_end_stream() {
        return Ok(response);
    }
    let unreadable = || {
        RequestError::Failed("its reply has an encoding that cannot be searched for secrets".into())
    };
    if tokens(response.headers(), header::TRANSFER_ENCODING)
        .any(|token| !token.eq_ignore_ascii_case("chunked"))
    {
        return Err(unreadable());
    }
    let mut response = hudsucker::decode_response(response).map_err(|_| unreadable())?;
    // A shadow is seldom as long as its secret.
    response.headers_mut().remove(header::CONTENT_LENGTH);
    Ok(response)
}

/// Wraps a reply's body so that it is scrubbed and holds `slot`. The request then counts as open
/// until its reply has been read or dropped.
fn finish(body: Body, scrub: Option<Scrubber>, slot: OwnedSemaphorePermit) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let body = body.map_err(move |error| {
        let _held = &slot;
        error
    });
    match scrub {
        Some(scrub) => ScrubbedBody::new(body, scrub).boxed().into(),
        None => body.boxed().into(),
    }
}
