//! One call to a model, from its admission to its end, and what it counts for at each point.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, header};
use http_body_util::BodyExt;
use hudsucker::Body;

use super::body::MeteredBody;
use super::counts::{Reading, estimate};
use super::reply::ReplyReader;
use super::request::without_usage_option;
use super::{Meter, ModelRequest, lock};
use crate::domain::budget::{Price, Tokens};
use crate::domain::task::Usage;
use crate::trusted::proxy::upstream::SendError;

/// The most input that a call can bring in by naming a conversation that the provider has stored.
const MAX_STORED_INPUT: u64 = 1_000_000;

/// A call that the meter has admitted. Dropping it counts the call, however it ended.
pub struct Call {
    meter: Arc<Meter>,
    open: Arc<OpenCall>,
}

/// What the meter knows of a call that has not ended.
pub(super) struct OpenCall {
    request: ModelRequest,
    /// The price of each model that may answer, or the first of them that has none.
    prices: Result<Vec<Price>, Option<String>>,
    /// Whether the task has a budget, so that a doubt must count against it.
    is_limited: bool,
    /// The estimate for a stored conversation, if the request names one.
    stored_input: u64,
    stage: Mutex<Stage>,
    /// Whether the reply has been read to its end.
    is_whole: AtomicBool,
}

enum Stage {
    /// The call has not left, or it failed in a way that providers do not charge for.
    Free,
    Sent,
    Answered(Box<ReplyReader>),
}

impl Call {
    pub(super) fn new(meter: Arc<Meter>, open: Arc<OpenCall>) -> Self {
        Self { meter, open }
    }

    /// Sends the call with `send`. If this future is dropped, the call counts as cut off.
    pub async fn send<B, Sending: Future<Output = Result<Response<B>, SendError>>>(
        &self,
        mut head: Parts,
        body: Bytes,
        send: impl Fn(Request<Body>) -> Sending,
    ) -> Result<Response<B>, SendError> {
        *lock(&self.open.stage) = Stage::Sent;
        let mut result = send(Request::from_parts(head.clone(), body.clone().into())).await;
        // A server that does not know the option for usage may refuse the request for it.
        let is_refused = |reply: &Response<B>| matches!(reply.status().as_u16(), 400 | 422);
        if self.open.request.has_added_usage_option && result.as_ref().is_ok_and(is_refused) {
            drop(result);
            let body = without_usage_option(&body);
            head.headers
                .insert(header::CONTENT_LENGTH, body.len().into());
            result = send(Request::from_parts(head, body.into())).await;
        }
        *lock(&self.open.stage) = match &result {
            Ok(reply) if reply.status().is_success() => {
                Stage::Answered(Box::new(ReplyReader::new(reply.headers())))
            }
            Err(error) if error.may_have_arrived => Stage::Sent,
            _ => Stage::Free,
        };
        result
    }

    /// Wraps the reply's uncompressed body, so that it is counted as the client reads it.
    pub fn count(self, body: Body) -> Body {
        let is_stream = match &*lock(&self.open.stage) {
            Stage::Answered(reader) => reader.is_server_sent_events(),
            Stage::Free | Stage::Sent => return body,
        };
        let hides_usage = is_stream && self.open.request.has_added_usage_option;
        MeteredBody::new(body, self, hides_usage).boxed().into()
    }

    pub(super) fn read(&self, data: &[u8]) {
        if let Stage::Answered(reader) = &mut *lock(&self.open.stage) {
            reader.push(data);
        }
    }

    /// Notes that the reply has been read to its end.
    pub(super) fn note_end(&self) {
        self.open.is_whole.store(true, Ordering::Relaxed);
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.meter.settle(&self.open);
    }
}

impl OpenCall {
    /// `largest_call` is the tokens of the task's largest call so far.
    pub fn new(
        request: ModelRequest,
        prices: Result<Vec<Price>, Option<String>>,
        is_limited: bool,
        largest_call: u64,
    ) -> Self {
        Self {
            stored_input: if request.has_stored_input {
                largest_call
            } else {
                0
            },
            request,
            prices,
            is_limited,
            stage: Mutex::new(Stage::Free),
            is_whole: AtomicBool::new(false),
        }
    }

    /// Returns the model whose lack of a price leaves the call without a cost.
    pub fn unpriced_model(&self) -> Option<&str> {
        self.prices.as_ref().err()?.as_deref()
    }

    /// Returns the most that the call can use: a token for each byte of the request, at the dearest
    /// input price, and all the output that it allows.
    pub fn worst_case(&self) -> Usage {
        let mut input = self.request.bytes;
        if self.request.has_stored_input {
            input += MAX_STORED_INPUT;
        }
        self.priced(Tokens {
            input,
            cache_read: 0,
            cache_write: input,
            cache_write_hour: input,
            output: self.request.max_output,
        })
    }

    /// Returns what the call counts for if it ends now, or None if it counts for nothing.
    pub fn usage(&self) -> Option<Usage> {
        let reading = match &*lock(&self.stage) {
            Stage::Free => return None,
            Stage::Sent => Reading::default(),
            Stage::Answered(reader) => reader.reading(),
        };
        let request = &self.request;
        let has_usage = reading.reported != Tokens::default();
        // With no usage in its reply, a request to an unknown API may be only a login or a log.
        if !has_usage && !request.is_known_api && !self.is_limited {
            return None;
        }
        let mut tokens = reading.reported;
        if tokens.input == 0 {
            tokens.input = estimate(request.bytes).saturating_add(self.stored_input);
        }
        let unreported = if has_usage || (request.is_known_api && reading.is_json) {
            reading.unreported_output
        } else {
            estimate(reading.bytes)
        };
        tokens.output = tokens.output.saturating_add(unreported);
        // A provider finishes a call that is not streamed, even if nobody waits for the answer.
        let is_cut_off = !self.is_whole.load(Ordering::Relaxed) && reading.reported.output == 0;
        let is_unseen = is_cut_off || (!has_usage && tokens.output == 0);
        if is_unseen && !request.is_streamed && request.is_known_api && self.is_limited {
            tokens.output = tokens.output.max(request.max_output);
        }
        Some(self.priced(tokens))
    }

    /// Prices `tokens` as the dearest of the models that may answer.
    fn priced(&self, tokens: Tokens) -> Usage {
        let prices = self.prices.iter().flatten();
        let costs = prices.map(|price| price.of(tokens, self.request.is_fast));
        Usage {
            input_tokens: tokens.input,
            output_tokens: tokens.output,
            dollars: costs.reduce(f64::max),
        }
    }
}
