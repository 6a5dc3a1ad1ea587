//! Turns real values in replies back into shadows, as the bytes stream past.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use hyper::body::{Body, Frame};

use super::lock;
use crate::domain::host::Host;
use crate::trusted::detector::needles::Needles;
use crate::trusted::detector::spellings;
use crate::trusted::detector::unescape::{
    MAX_GROWTH, Unescaped, find_in_any_reading, unfinished_escape,
};
use crate::trusted::secrets::Vault;

/// A line may be part of wrapped base64. It is held back for that reason only if it ends in this
/// many bytes of the start of a value.
const MIN_WRAPPED_START: usize = 8;

/// The bytes to look for, and the bytes to put in their place.
pub(super) type Replacement = (Vec<u8>, Vec<u8>);

/// One search table for each set of secrets, built by the first reply that needs it.
#[derive(Default)]
pub(super) struct ScrubTables(Mutex<HashMap<Vec<bool>, Arc<ScrubTable>>>);

impl ScrubTables {
    /// Returns a scrubber for one reply from `host`, or None if there is nothing to scrub.
    /// `logins` are further replacements for this reply alone.
    pub fn for_reply(
        &self,
        vault: &Vault,
        host: &Host,
        logins: Vec<Replacement>,
    ) -> Option<Scrubber> {
        let bound: Vec<_> = vault
            .secrets()
            .iter()
            .map(|secret| secret.belongs_to(host))
            .collect();
        if !bound.contains(&true) {
            return (!logins.is_empty()).then(|| Scrubber::new([ScrubTable::new(logins)]));
        }
        let mut tables = lock(&self.0);
        let table = match tables.get(&bound) {
            Some(table) => table.clone(),
            None => {
                // Where two variables share a value, the shadow that works on this host is preferred.
                let mut secrets: Vec<_> = vault.secrets().iter().collect();
                secrets.sort_by_key(|secret| !secret.belongs_to(host));
                let pairs = secrets.into_iter().filter_map(|secret| {
                    Some(spellings(
                        secret.sought_in_replies_from(host)?,
                        secret.shadow(),
                    ))
                });
                let table = ScrubTable::new(pairs.flatten().collect());
                tables.entry(bound).or_insert(table).clone()
            }
        };
        drop(tables);
        let logins = (!logins.is_empty()).then(|| ScrubTable::new(logins));
        Some(Scrubber::new(logins.into_iter().chain([table])))
    }
}

/// Each spelling of a real value, with its shadow in the same encoding.
pub(super) fn spellings(real: &str, shadow: &str) -> Vec<Replacement> {
    let all = spellings::spellings(real.as_bytes()).into_iter();
    all.map(|(encoding, text)| (text, encoding.encode(shadow.as_bytes())))
        .collect()
}

/// A set of replacements, prepared for searching.
pub(super) struct ScrubTable {
    /// The values to replace. They are sorted, so that the start of one can be found by bisection.
    sought: Needles,
    replacements: Vec<Vec<u8>>,
    /// Whether some value starts with a character that encoders escape.
    may_start_escaped: bool,
}

impl ScrubTable {
    pub fn new(mut pairs: Vec<Replacement>) -> Arc<Self> {
        pairs.retain(|(sought, _)| !sought.is_empty());
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|a, b| a.0 == b.0);
        let (sought, replacements): (Vec<_>, _) = pairs.into_iter().unzip();
        Arc::new(Self {
            may_start_escaped: sought.iter().any(|value| !value[0].is_ascii_alphanumeric()),
            sought: Needles::new(sought),
            replacements,
        })
    }

    /// Returns the scrubbed start of `text`, and the end that a later chunk could turn into a value.
    /// Holding back only that much is what keeps an event stream prompt.
    fn scrub(&self, text: &Bytes, is_last: bool) -> (Bytes, Bytes) {
        let undecided = |from: usize| {
            if is_last {
                text.len()
            } else {
                from + self.decided_length(&text[from..])
            }
        };
        let mut clean = Vec::new();
        let mut done = 0;
        let mut end = undecided(0);
        for hit in find_in_any_reading(&self.sought, text) {
            if hit.span.start >= end {
                break;
            }
            if hit.span.start < done {
                continue;
            }
            clean.extend_from_slice(&text[done..hit.span.start]);
            clean.extend_from_slice(&self.replacements[hit.value]);
            done = hit.span.end;
            if done > end {
                end = undecided(done);
            }
        }
        if done == 0 {
            return (text.slice(..end), text.slice(end..));
        }
        clean.extend_from_slice(&text[done..end]);
        (clean.into(), text.slice(end..))
    }

    /// How much of `text` no later chunk can make part of a value, escaped or not.
    fn decided_length(&self, text: &[u8]) -> usize {
        let start = text
            .len()
            .saturating_sub(self.sought.longest() * MAX_GROWTH);
        let tail = &text[start..];
        let complete = &tail[..unfinished_escape(tail).unwrap_or(tail.len())];
        let escaped = match Unescaped::of(complete) {
            None => self.start_of_value(complete),
            Some(unescaped) => self.start_of_value(&unescaped.bytes).and_then(|at| {
                let span = unescaped.locate(at..unescaped.bytes.len());
                let is_long = unescaped.bytes.len() - at >= MIN_WRAPPED_START;
                (span.end == complete.len() || is_long).then_some(span.start)
            }),
        };
        let unfinished = self.may_start_escaped.then_some(complete.len());
        let starts = [self.start_of_value(tail), escaped, unfinished];
        start + starts.into_iter().flatten().min().unwrap_or(tail.len())
    }

    /// The first position at which the rest of `text` is the start of a longer value.
    fn start_of_value(&self, text: &[u8]) -> Option<usize> {
        let values = self.sought.values();
        let earliest = text.len().saturating_sub(self.sought.longest());
        (earliest..text.len()).find(|&position| {
            let tail = &text[position..];
            let next = values.partition_point(|value| value.as_slice() <= tail);
            values
                .get(next)
                .is_some_and(|value| value.starts_with(tail))
        })
    }
}

/// Scrubs one stream. It applies its tables in order, and keeps the bytes that each holds back.
#[derive(Clone)]
pub(super) struct Scrubber(Vec<(Arc<ScrubTable>, Bytes)>);

impl Scrubber {
    pub fn new(tables: impl IntoIterator<Item = Arc<ScrubTable>>) -> Self {
        Self(
            tables
                .into_iter()
                .map(|table| (table, Bytes::new()))
                .collect(),
        )
    }

    /// Takes the next chunk of the stream, and returns the scrubbed bytes that are safe to pass on.
    pub fn push(&mut self, mut chunk: Bytes, is_last: bool) -> Bytes {
        for (table, held) in &mut self.0 {
            if !held.is_empty() {
                chunk = [&held[..], &chunk[..]].concat().into();
            }
            (chunk, *held) = table.scrub(&chunk, is_last);
        }
        chunk
    }

    /// Scrubs a complete text, such as a header, without affecting the stream.
    pub fn whole(&self, text: &[u8]) -> Bytes {
        self.0
            .iter()
            .fold(Bytes::copy_from_slice(text), |text, (table, _)| {
                table.scrub(&text, true).0
            })
    }

    pub fn headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            let clean = self.whole(value.as_bytes());
            if clean != value.as_bytes() {
                *value =
                    HeaderValue::from_maybe_shared(clean).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }
}

/// An HTTP body whose data and trailers are scrubbed as they are read.
pub(super) struct ScrubbedBody<B> {
    /// The original body, or None once it has ended.
    inner: Option<B>,
    scrub: Scrubber,
    trailers: Option<HeaderMap>,
}

impl<B> ScrubbedBody<B> {
    pub fn new(inner: B, scrub: Scrubber) -> Self {
        Self {
            inner: Some(inner),
            scrub,
            trailers: None,
        }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for ScrubbedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.get_mut();
        while let Some(inner) = &mut this.inner {
            // An error is passed on without the held bytes, which may be most of a secret.
            let clean = match ready!(Pin::new(&mut *inner).poll_frame(context))
                .transpose()?
                .map(Frame::into_data)
            {
                Some(Ok(data)) => {
                    let is_last = inner.is_end_stream();
                    if is_last {
                        this.inner = None;
                    }
                    this.scrub.push(data, is_last)
                }
                ending => {
                    this.trailers = ending.and_then(|frame| frame.err()?.into_trailers().ok());
                    this.inner = None;
                    this.scrub.push(Bytes::new(), true)
                }
            };
            if !clean.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(clean))));
            }
        }
        Poll::Ready(this.trailers.take().map(|mut trailers| {
            this.scrub.headers(&mut trailers);
            Ok(Frame::trailers(trailers))
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_none() && self.trailers.is_none()
    }
}
