//! Takes the JSON out of a reply's framing, and gives it to the scanner.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, header};
use serde::Deserialize;

use super::counts::Reading;
use super::scan::Scanner;

const DATA_FIELD: &[u8] = b"data:";
/// A message of an AWS event stream starts with its length, that of its headers, and a checksum.
const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
/// A longer message is not kept. One that has usage is a few hundred bytes.
const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// Bedrock's headers for a reply in any model's own format, with the count that each gives.
const COUNT_HEADERS: [(&str, &str); 2] = [
    ("x-amzn-bedrock-input-token-count", "usage/inputTokens"),
    ("x-amzn-bedrock-output-token-count", "usage/outputTokens"),
];

/// Reads the usage in one reply, in bounded memory.
pub(super) struct ReplyReader {
    framing: Framing,
    scanner: Scanner,
    bytes: u64,
    /// Whether a header has counted all of the output.
    is_counted: bool,
}

enum Framing {
    /// One JSON object, a list of them, or one on each line.
    Plain,
    ServerSentEvents(Line),
    AwsEventStream(Message),
}

/// How far a line of server-sent events has been read.
#[derive(Clone, Copy)]
enum Line {
    /// It has matched this many bytes of [`DATA_FIELD`].
    Start(usize),
    Data,
    Other,
}

/// The message of an AWS event stream that is being read.
#[derive(Default)]
struct Message {
    bytes: Vec<u8>,
    /// How much is left of a message that is too long to keep.
    to_skip: usize,
}

/// Bedrock's `InvokeModelWithResponseStream` wraps each of the model's own events in base64.
#[derive(Deserialize)]
struct Wrapped<'a> {
    #[serde(borrow)]
    bytes: Cow<'a, str>,
}

impl ReplyReader {
    pub fn new(headers: &HeaderMap) -> Self {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let kind = text(header::CONTENT_TYPE.as_str()).unwrap_or_default();
        let kind = kind.split(';').next().unwrap_or_default();
        let framing = match kind.trim().to_ascii_lowercase().as_str() {
            "text/event-stream" => Framing::ServerSentEvents(Line::Start(0)),
            "application/vnd.amazon.eventstream" => Framing::AwsEventStream(Message::default()),
            _ => Framing::Plain,
        };
        let mut scanner = Scanner::default();
        let mut is_counted = false;
        for (name, path) in COUNT_HEADERS {
            if let Some(count) = text(name).and_then(|count| count.parse().ok()) {
                is_counted |= scanner.counts.note(path, count);
            }
        }
        Self {
            framing,
            scanner,
            bytes: 0,
            is_counted,
        }
    }

    pub fn is_server_sent_events(&self) -> bool {
        matches!(self.framing, Framing::ServerSentEvents(_))
    }

    pub fn push(&mut self, data: &[u8]) {
        self.bytes += data.len() as u64;
        match &mut self.framing {
            Framing::Plain => self.scanner.push(data),
            Framing::ServerSentEvents(line) => line.push(data, &mut self.scanner),
            Framing::AwsEventStream(message) => message.push(data, &mut self.scanner),
        }
    }

    pub fn reading(&self) -> Reading {
        let mut reading = self.scanner.reading();
        reading.bytes = self.bytes;
        if self.is_counted {
            reading.unreported_output = 0;
        }
        reading
    }
}

impl Line {
    fn push(&mut self, data: &[u8], scanner: &mut Scanner) {
        for &byte in data {
            *self = match (*self, byte) {
                (same, b'\r') => same,
                // An empty line ends an event.
                (Self::Start(0), b'\n') => {
                    scanner.end_object();
                    Self::Start(0)
                }
                (_, b'\n') => Self::Start(0),
                (Self::Data, _) => {
                    scanner.push(&[byte]);
                    Self::Data
                }
                (Self::Start(matched), _) if DATA_FIELD[matched..] == [byte] => Self::Data,
                (Self::Start(matched), _) if DATA_FIELD[matched] == byte => {
                    Self::Start(matched + 1)
                }
                _ => Self::Other,
            };
        }
    }
}

impl Message {
    fn push(&mut self, mut data: &[u8], scanner: &mut Scanner) {
        while !data.is_empty() {
            let skipped = self.to_skip.min(data.len());
            self.to_skip -= skipped;
            data = &data[skipped..];

            let wanted = self.length() - self.bytes.len();
            let (now, later) = data.split_at(wanted.min(data.len()));
            self.bytes.extend_from_slice(now);
            data = later;

            let length = self.length();
            if length > MAX_MESSAGE_BYTES {
                self.to_skip = length - self.bytes.len();
                scanner.skip(length as u64);
                self.bytes.clear();
            } else if length == self.bytes.len() {
                self.scan_payload(scanner);
                self.bytes.clear();
            }
        }
    }

    /// Returns the message's length, or that of the prelude until the prelude has arrived.
    fn length(&self) -> usize {
        if self.bytes.len() < PRELUDE_BYTES {
            return PRELUDE_BYTES;
        }
        self.number_at(0).max(PRELUDE_BYTES)
    }

    fn number_at(&self, start: usize) -> usize {
        let bytes = self.bytes[start..].first_chunk();
        bytes.map_or(0, |bytes| u32::from_be_bytes(*bytes) as usize)
    }

    fn scan_payload(&self, scanner: &mut Scanner) {
        let start = PRELUDE_BYTES.saturating_add(self.number_at(4));
        let end = self.bytes.len() - CHECKSUM_BYTES;
        let payload = self.bytes.get(start..end).unwrap_or_default();
        let wrapped = serde_json::from_slice::<Wrapped>(payload).ok();
        let inner = wrapped.and_then(|wrapped| STANDARD.decode(&*wrapped.bytes).ok());
        scanner.push(inner.as_deref().unwrap_or(payload));
        scanner.end_object();
    }
}
