//! Why a request was stopped: what the agent is told, and what is kept for the review.

use std::collections::HashSet;
use std::error::Error;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use http::{HeaderValue, Response, StatusCode, header};
use hudsucker::Body;
use hyper::ext::ReasonPhrase;

use super::tally::Tally;
use super::{Observer, Target, lock};
use crate::domain::host::Host;
use crate::domain::verdict::Denied;
use crate::trusted::secrets::Vault;

/// The most hosts that are recorded by name. The sandbox can make up names without end, so the rest
/// are counted together.
pub(super) const MAX_HOSTS: usize = 256;
/// After this many, the observer hears only of new hosts, so that the log cannot fill the disk.
const MAX_REPORTS: u64 = 1000;
const OTHER_HOSTS: &str = "(other hosts)";
const SECRET_HOST: &str = "(a name that holds a secret)";
const NO_HOST: &str = "(no host)";

/// Why the proxy denied a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DenialReason {
    NotAllowed,
    Declined,
    MethodOrPath,
    PrivateAddress,
    NameMismatch,
    UnknownProtocol,
    ForeignCredential,
    ProviderFetch,
    ModelWebsocket,
    OverBudget,
    UnknownPrice,
    Uncountable,
    UnsendableSecret,
    NotSigned,
    Unsignable,
    TooLarge,
    Malformed,
    NotForwarded,
    Busy,
}

impl DenialReason {
    /// Returns the reason's short code. Clients and the log depend on it, so it must not change.
    pub fn code(self) -> &'static str {
        self.code_and_message().0
    }

    /// Whether the budget stops the turn with this refusal. The turn's summary then says why, so
    /// the host is not listed as denied.
    pub fn stops_turn(self) -> bool {
        matches!(self, Self::OverBudget | Self::UnknownPrice)
    }

    fn code_and_message(self) -> (&'static str, &'static str) {
        match self {
            Self::NotAllowed => (
                "not-allowed",
                "no rule allows this host and port; the user can add one with `ftl allow`",
            ),
            Self::Declined => ("declined", "the user declined this host"),
            Self::MethodOrPath => (
                "method-or-path",
                "the rules for this host do not allow this method, path or upload; the user can add one with `ftl allow`",
            ),
            Self::PrivateAddress => (
                "private-address",
                "it leads to a loopback, private or link-local address; the user can list the name in `network.private`, or a local port in `network.forward`",
            ),
            Self::NameMismatch => (
                "name-mismatch",
                "the TLS server name or the Host header differs from the host that was asked for",
            ),
            Self::UnknownProtocol => (
                "unknown-protocol",
                "only HTTP and TLS pass through the proxy",
            ),
            Self::ForeignCredential => (
                "foreign-credential",
                "the model's host takes only the key that this task was given",
            ),
            Self::ProviderFetch => (
                "provider-fetch",
                "the request could make the model's provider fetch a URL or call a remote MCP server; the user can set `network.provider_fetch`",
            ),
            Self::ModelWebsocket => (
                "model-websocket",
                "WebSocket messages to the model's host cannot be checked; use HTTP",
            ),
            Self::OverBudget => (
                "over-budget",
                "the task has reached its budget; the user can raise it",
            ),
            Self::UnknownPrice => (
                "unknown-price",
                "the task has a budget in dollars, and this model's price is unknown; the user can add it to `prices`",
            ),
            Self::Uncountable => (
                "uncountable",
                "the task has a budget, and FTL could not tell what this request costs; make an ordinary call to the model, in valid JSON with no repeated key",
            ),
            Self::UnsendableSecret => (
                "unsendable-secret",
                "the real value has characters that a header cannot carry; the user should check it for line breaks",
            ),
            Self::NotSigned => (
                "aws-not-signed",
                "this AWS call is signed only if the user binds this exact host, with `ftl allow --secret AWS_SECRET_ACCESS_KEY HOST`",
            ),
            Self::Unsignable => (
                "aws-unsignable",
                "only a SigV4 Authorization header over HTTPS can be signed again, not a presigned URL, SigV4a, or a body that is signed chunk by chunk",
            ),
            Self::TooLarge => (
                "too-large",
                "a request body that must be read is limited to 32 MiB",
            ),
            Self::Malformed => (
                "malformed",
                "this is not a well-formed request for an HTTP proxy",
            ),
            Self::NotForwarded => (
                "not-forwarded",
                "this port is not forwarded; the user can add it to `network.forward`",
            ),
            Self::Busy => (
                "busy",
                "too many connections or requests are open; close some",
            ),
        }
    }

    fn status(self) -> StatusCode {
        match self {
            // On this status, Codex falls back to HTTP at once.
            Self::ModelWebsocket => StatusCode::UPGRADE_REQUIRED,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Malformed => StatusCode::BAD_REQUEST,
            // Codex and Aider retry a 402 or a 403, but no agent retries this.
            Self::OverBudget | Self::UnknownPrice => StatusCode::BAD_REQUEST,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::FORBIDDEN,
        }
    }
}

impl fmt::Display for DenialReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.code_and_message().1)
    }
}

/// One denied request, as the observer is told of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    pub host: String,
    pub port: u16,
    pub reason: DenialReason,
}

/// Why a request was not completed: the proxy denied it, or it failed on the way.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum RequestError {
    #[error("{0}")]
    Denied(DenialReason),
    #[error("{0}")]
    Failed(String),
}

impl From<DenialReason> for RequestError {
    fn from(reason: DenialReason) -> Self {
        Self::Denied(reason)
    }
}

impl RequestError {
    /// Converts the innermost cause of `error`, which says the most. If that is a `RequestError`
    /// that hyper has wrapped, it is returned as it is.
    pub fn from_error(mut error: &(dyn Error + 'static)) -> Self {
        while let Some(cause) = error.source() {
            error = cause;
        }
        error
            .downcast_ref()
            .cloned()
            .unwrap_or_else(|| Self::Failed(error.to_string()))
    }
}

/// Records which hosts were denied, reached or unreachable, and tells the observer.
pub(super) struct DenialLog {
    observer: Arc<dyn Observer>,
    vault: Arc<Vault>,
    denied: Mutex<Vec<Denied>>,
    /// How many calls the budget has refused. They are not in `denied`.
    budget_refusals: AtomicU64,
    tally: Tally,
    reached: Mutex<HashSet<Target>>,
    failures: Mutex<HashSet<(Host, String)>>,
}

impl DenialLog {
    pub fn new(observer: Arc<dyn Observer>, vault: Arc<Vault>) -> Self {
        Self {
            vault,
            observer,
            denied: Mutex::default(),
            budget_refusals: AtomicU64::default(),
            tally: Tally::new("deny"),
            reached: Mutex::default(),
            failures: Mutex::default(),
        }
    }

    pub fn denied(&self) -> Vec<Denied> {
        lock(&self.denied).clone()
    }

    pub fn record(&self, target: Option<&Target>, error: &RequestError) {
        match (error, target) {
            (RequestError::Denied(reason), _) => self.deny(target, *reason),
            (RequestError::Failed(cause), Some(Target { host, .. })) => {
                let mut reported = lock(&self.failures);
                let is_new =
                    reported.len() < MAX_HOSTS && reported.insert((host.clone(), cause.clone()));
                drop(reported);
                if is_new {
                    let safe_name = self.safe_name(host);
                    self.observer
                        .failed(&safe_name, &cause.replace(&host.to_string(), &safe_name));
                }
            }
            (RequestError::Failed(_), None) => {}
        }
    }

    pub fn record_reached(&self, target: &Target) {
        let mut reported = lock(&self.reached);
        let is_new = reported.len() < MAX_HOSTS
            && !reported.contains(target)
            && reported.insert(target.clone());
        drop(reported);
        if is_new {
            self.observer
                .reached(&self.safe_name(&target.host), target.port);
        }
    }

    /// Returns the host's name, or a placeholder if the name contains a real secret. A value that
    /// was passed in must not reach the screen, the log or the task's record that way.
    fn safe_name(&self, host: &Host) -> String {
        if self.vault.is_spelled_in(host) {
            SECRET_HOST.into()
        } else {
            host.to_string()
        }
    }

    pub fn deny(&self, target: Option<&Target>, reason: DenialReason) {
        self.tally.add(reason.code());
        let host = target.map_or_else(|| NO_HOST.into(), |target| self.safe_name(&target.host));
        let port = target.map_or(0, |target| target.port);
        if reason.stops_turn() {
            if self.budget_refusals.fetch_add(1, Ordering::Relaxed) < MAX_REPORTS {
                self.observer.denied(&Denial { host, port, reason });
            }
            return;
        }
        let mut all = lock(&self.denied);
        let mut report = all.iter().map(|entry| entry.count).sum::<u64>() < MAX_REPORTS;
        let has_room = all.len() < MAX_HOSTS || all.iter().any(|entry| entry.host == host);
        let key = if has_room { &host } else { OTHER_HOSTS };
        if let Some(entry) = all.iter_mut().find(|entry| entry.host == key) {
            entry.count += 1;
        } else {
            all.push(Denied {
                host: key.into(),
                count: 1,
            });
            report = true;
        }
        drop(all);
        if report {
            self.observer.denied(&Denial { host, port, reason });
        }
    }

    /// Records the error, and builds the response that explains it to the client.
    pub fn refuse(&self, target: Option<&Target>, error: &RequestError) -> Response<Body> {
        self.record(target, error);
        let place = target.map_or_else(|| "the request".into(), Target::to_string);
        let (status, code, sentence) = match error {
            RequestError::Denied(reason) => (
                reason.status(),
                reason.code(),
                format!("FTL denied {place}: {reason}"),
            ),
            RequestError::Failed(cause) => (
                StatusCode::BAD_GATEWAY,
                "upstream",
                format!("FTL could not reach {place}: {cause}"),
            ),
        };
        let mut response = Response::new(Body::from(format!("{sentence}\n")));
        *response.status_mut() = status;
        // Of a failed CONNECT, most clients show only the status line.
        if let Ok(phrase) = ReasonPhrase::try_from(sentence) {
            response.extensions_mut().insert(phrase);
        }
        let headers = response.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("text/plain; charset=utf-8"),
        );
        headers.insert("x-ftl-reason", HeaderValue::from_static(code));
        // Without this, Claude Code retries for three minutes.
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
        response
    }
}
