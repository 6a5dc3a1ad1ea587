//! A reply's body, which is counted on its way to the client.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bstr::ByteSlice;
use bytes::Bytes;
use http_body_util::BodyExt;
use hudsucker::Body;
use hyper::body::Frame;
use tokio::sync::oneshot;

use super::Call;
use crate::runtime;

/// A longer line cannot be the chunk that has only usage, so it is not held back.
const MAX_USAGE_LINE: usize = 8 << 10;
/// How long a reply is read after its client has left. That is enough for what the provider has
/// already sent, and too short for it to write much more.
const DRAIN_TIME: Duration = Duration::from_millis(200);

/// Passes each piece of a reply on as it arrives, after showing it to the call's reader.
pub(super) struct MeteredBody {
    /// The original body and its call, or None once it has ended.
    open: Option<(Body, Call)>,
    filter: Option<UsageFilter>,
    /// Takes the body and its call, if the client leaves before the end.
    to_drain: Option<oneshot::Sender<(Body, Call)>>,
}

impl MeteredBody {
    pub fn new(body: Body, call: Call, hides_usage: bool) -> Self {
        let (to_drain, abandoned) = oneshot::channel();
        runtime::spawn(drain(abandoned));
        Self {
            open: Some((body, call)),
            filter: hides_usage.then(UsageFilter::default),
            to_drain: Some(to_drain),
        }
    }
}

impl Drop for MeteredBody {
    fn drop(&mut self) {
        if let (Some(open), Some(to_drain)) = (self.open.take(), self.to_drain.take()) {
            let _ = to_drain.send(open);
        }
    }
}

/// Counts the part of a reply that its client left unread, and then hangs up on the provider.
async fn drain(abandoned: oneshot::Receiver<(Body, Call)>) {
    let Ok((mut body, call)) = abandoned.await else {
        return;
    };
    let rest = async {
        while let Some(frame) = body.frame().await {
            let Ok(frame) = frame else { return };
            call.read(&frame.into_data().unwrap_or_default());
        }
        call.note_end();
    };
    let _ = tokio::time::timeout(DRAIN_TIME, rest).await;
}

impl hyper::body::Body for MeteredBody {
    type Data = Bytes;
    type Error = hudsucker::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let this = self.get_mut();
        while let Some((body, call)) = &mut this.open {
            let frame = match ready!(Pin::new(body).poll_frame(context)) {
                Some(Ok(frame)) => frame,
                Some(Err(error)) => {
                    this.open = None;
                    return Poll::Ready(Some(Err(error)));
                }
                None => {
                    // The call is counted before the client sees the reply end.
                    call.note_end();
                    this.open = None;
                    break;
                }
            };
            if let Some(data) = frame.data_ref() {
                call.read(data);
            }
            let Some(filter) = &mut this.filter else {
                return Poll::Ready(Some(Ok(frame)));
            };
            let kept = filter.push(&frame.into_data().unwrap_or_default());
            if !kept.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(kept.into()))));
            }
        }
        let rest = this.filter.take().map(|filter| filter.line);
        let rest = rest.filter(|rest| !rest.is_empty());
        Poll::Ready(rest.map(|rest| Ok(Frame::data(rest.into()))))
    }
}

/// Removes the chunk of usage from a Chat Completions stream whose client did not ask for it. That
/// chunk has no choices, which breaks a client that reads `choices[0]`.
#[derive(Default)]
pub(super) struct UsageFilter {
    /// The start of a line that has not ended. No client can act on that yet.
    line: Vec<u8>,
}

impl UsageFilter {
    pub fn push(&mut self, data: &[u8]) -> Vec<u8> {
        let mut kept = Vec::new();
        for piece in data.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            let has_ended = piece.ends_with(b"\n");
            if has_ended && has_only_usage(&self.line) {
                self.line.clear();
            } else if has_ended || self.line.len() > MAX_USAGE_LINE {
                kept.append(&mut self.line);
            }
        }
        kept
    }
}

fn has_only_usage(line: &[u8]) -> bool {
    line.starts_with(b"data:")
        && line.contains_str(r#""prompt_tokens""#)
        && (line.contains_str(r#""choices":[]"#) || line.contains_str(r#""choices": []"#))
}
