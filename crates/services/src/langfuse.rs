//! Sends trace spans to Langfuse, as OpenTelemetry (OTLP) JSON over HTTP.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::RETRY_AFTER;
use serde_json::{Value, json};
use url::Url;

use ftl_core::domain::id::Token;
use ftl_core::trusted::secrets::Credential;

use crate::http::{Http, HttpError, causes};

pub const KEY_VARIABLES: [&str; 2] = ["LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY"];
pub const HOST_VARIABLES: [&str; 2] = ["LANGFUSE_HOST", "LANGFUSE_BASE_URL"];
const DEFAULT_HOST: &str = "https://cloud.langfuse.com";
const TIMEOUT: Duration = Duration::from_secs(15);
const ATTEMPTS: u64 = 3;
/// The longest wait before a retry. If Langfuse asks for more, the spans go with a later batch.
const MAX_WAIT_SECONDS: u64 = 5;
/// The size limit for each attribute's text. Langfuse limits a whole request to 5 MB.
const MAX_TEXT_BYTES: usize = 200_000;

/// Why spans did not reach Langfuse.
#[derive(Debug, thiserror::Error)]
pub enum LangfuseError {
    #[error("LANGFUSE_HOST is not a URL; write it as https://cloud.langfuse.com")]
    BadHost,
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error(
        "Langfuse does not accept the keys; check them, and that LANGFUSE_HOST names their region"
    )]
    Keys,
    #[error("Langfuse kept throttling")]
    Throttled,
    #[error("Langfuse did not answer ({0}); check LANGFUSE_HOST and the network")]
    Unreachable(String),
    #[error("Langfuse rejected some spans ({0}), which are dropped")]
    Rejected(String),
}

/// One timed piece of work in a trace, such as a turn, a tool or a model call.
#[derive(Default)]
pub struct Span {
    /// Langfuse's observation type.
    pub kind: &'static str,
    pub name: String,
    pub start: Timestamp,
    pub is_root: bool,
    pub input: Option<String>,
    pub output: Option<String>,
    pub error: Option<String>,
    pub generation: Option<Generation>,
    pub metadata: Vec<(&'static str, String)>,
}

/// The model, token counts and cost of a span that is a model call.
pub struct Generation {
    pub model: String,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub dollars: Option<f64>,
}

/// The ids that place a span in its trace. The root span has the same id as the trace, so any
/// process that knows the trace can add a child span.
pub struct SpanIds<'a> {
    pub trace: &'a Token,
    /// The span's own id, or None for the root span.
    pub id: Option<&'a Token>,
}

impl Span {
    pub fn new(kind: &'static str, name: &str, start: Timestamp) -> Self {
        let name = name.into();
        Self {
            kind,
            name,
            start,
            ..Self::default()
        }
    }

    /// Encodes the span as OTLP JSON, with the current time as its end.
    pub fn to_otlp(&self, SpanIds { trace, id }: &SpanIds) -> Value {
        let mut attributes = Vec::new();
        let mut add = |key: &str, text: &str| {
            let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
            attributes
                .push(json!({"key": format!("langfuse.{key}"), "value": {"stringValue": text}}));
        };
        add("observation.type", self.kind);
        if id.is_none() {
            add("trace.name", &self.name);
        }
        for (key, text) in [
            ("input", &self.input),
            ("output", &self.output),
            ("status_message", &self.error),
        ] {
            if let Some(text) = text {
                add(&format!("observation.{key}"), text);
            }
        }
        if self.error.is_some() {
            add("observation.level", "ERROR");
        }
        for (key, text) in &self.metadata {
            add(&format!("observation.metadata.{key}"), text);
        }
        if let Some(call) = &self.generation {
            add("observation.model.name", &call.model);
            let counts = [("input", call.input_tokens), ("output", call.output_tokens)];
            let counts = counts
                .into_iter()
                .filter_map(|(side, count)| Some((side, count?)));
            add(
                "observation.usage_details",
                &Value::from_iter(counts).to_string(),
            );
            if let Some(dollars) = call.dollars {
                add(
                    "observation.cost_details",
                    &json!({"total": dollars}).to_string(),
                );
            }
        }
        let mut span = json!({
            "traceId": trace.as_str().repeat(2),
            "spanId": id.unwrap_or(trace),
            "name": self.name,
            "kind": 1,
            "startTimeUnixNano": self.start.as_nanosecond().to_string(),
            "endTimeUnixNano": Timestamp::now().as_nanosecond().to_string(),
            "attributes": attributes,
            "status": {"code": if self.error.is_some() { 2 } else { 0 }},
        });
        if id.is_some() {
            span["parentSpanId"] = trace.as_str().into();
        }
        span
    }
}

/// A client for one Langfuse project.
pub struct Langfuse {
    http: Http,
    host: Option<Credential>,
    public_key: Credential,
    secret_key: Credential,
}

impl Langfuse {
    pub fn new(
        http: Http,
        host: Option<Credential>,
        public_key: Credential,
        secret_key: Credential,
    ) -> Self {
        Self {
            http,
            host,
            public_key,
            secret_key,
        }
    }

    /// Sends `spans`, and blocks until done. Retries on the statuses that OTLP calls retryable.
    pub fn send(&self, spans: &[Value]) -> Result<(), LangfuseError> {
        #[expect(clippy::disallowed_methods, reason = "this is Langfuse's address")]
        let host = self.host.as_ref().map_or(DEFAULT_HOST, Credential::expose);
        let url = format!("{}/api/public/otel/v1/traces", host.trim_end_matches('/'));
        let url = Url::parse(&url)
            .ok()
            .filter(Url::has_host)
            .ok_or(LangfuseError::BadHost)?;
        let client = self.http.client_with_limit(&url, TIMEOUT)?;
        let body = json!({"resourceSpans": [{
            "resource": {"attributes": [{"key": "service.name", "value": {"stringValue": "ftl"}}]},
            "scopeSpans": [{"scope": {"name": "ftl", "version": env!("CARGO_PKG_VERSION")}, "spans": spans}],
        }]});
        let exchange = async {
            let mut attempt = 0;
            loop {
                attempt += 1;
                #[expect(clippy::disallowed_methods, reason = "the keys go to Langfuse")]
                let request = client
                    .post(url.clone())
                    .json(&body)
                    .basic_auth(self.public_key.expose(), Some(self.secret_key.expose()))
                    .header("x-langfuse-ingestion-version", "4");
                let reply = request
                    .send()
                    .await
                    .map_err(|error| LangfuseError::Unreachable(causes(&error)))?;
                let retry_after = reply
                    .headers()
                    .get(RETRY_AFTER)
                    .and_then(|value| value.to_str().ok()?.parse().ok());
                let status = reply.status();
                let wait = retry_after.unwrap_or(attempt);
                match status.as_u16() {
                    200..300 => return check_accepted(&reply.json().await.unwrap_or_default()),
                    429 | 502..=504 if attempt < ATTEMPTS && wait <= MAX_WAIT_SECONDS => {
                        tokio::time::sleep(Duration::from_secs(wait)).await;
                    }
                    429 => return Err(LangfuseError::Throttled),
                    401 | 403 => return Err(LangfuseError::Keys),
                    400 | 413 => return Err(LangfuseError::Rejected(format!("HTTP {status}"))),
                    _ => return Err(LangfuseError::Unreachable(format!("HTTP {status}"))),
                }
            }
        };
        ftl_core::runtime::block_on(exchange)
            .map_err(|error| LangfuseError::Unreachable(error.to_string()))?
    }
}

/// Fails if Langfuse rejected any span. OTLP reports that inside a successful reply, with the count
/// as either text or a number.
fn check_accepted(reply: &Value) -> Result<(), LangfuseError> {
    let count = &reply["partialSuccess"]["rejectedSpans"];
    match count.as_u64().or_else(|| count.as_str()?.parse().ok()) {
        Some(count @ 1..) => Err(LangfuseError::Rejected(format!("{count} of them"))),
        _ => Ok(()),
    }
}
