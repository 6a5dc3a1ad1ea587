//! The meter's two looks at a request: at its head, and then at its body.

use std::sync::Arc;

use http::header;
use http::request::Parts;

use super::route::{Api, HostKind, Route};
use super::{Call, DenialReason, Meter, ModelRequest};
use crate::trusted::proxy::exchange::MAX_BUFFERED_BODY;

/// A request whose head says that it may be a call to a model.
pub struct Candidate<'a> {
    meter: &'a Arc<Meter>,
    kind: HostKind,
    api: Api,
}

impl<'a> Candidate<'a> {
    /// Returns None if the request is not to be counted. `uploads` says that it has a body or opens
    /// a WebSocket.
    pub fn of(
        meter: &'a Arc<Meter>,
        kind: HostKind,
        head: &Parts,
        uploads: bool,
        body_length: Option<u64>,
    ) -> Result<Option<Self>, DenialReason> {
        let is_limited = meter.is_limited();
        let fits_in_memory = body_length.is_some_and(|length| length <= MAX_BUFFERED_BODY as u64);
        let is_plain = fits_in_memory && !head.headers.contains_key(header::CONTENT_ENCODING);
        match Route::of(kind, head, uploads) {
            Route::Uncountable if is_limited && head.headers.contains_key(header::UPGRADE) => {
                Err(DenialReason::ModelWebsocket)
            }
            Route::Uncountable if is_limited => Err(DenialReason::Uncountable),
            Route::Free | Route::Uncountable => Ok(None),
            // This may be an upload, and only a budget is a reason to refuse or decompress one.
            Route::Counted(api)
                if !is_limited
                    && !is_plain
                    && (api == Api::Unknown || kind == HostKind::Secrets) =>
            {
                Ok(None)
            }
            Route::Counted(api) => Ok(Some(Self { meter, kind, api })),
        }
    }

    /// Waits until the budget has room for the call. Returns None if the body shows that it is no
    /// call to a model.
    pub async fn admit(self, path: &str, body: &mut Vec<u8>) -> Result<Option<Call>, DenialReason> {
        let Some(mut request) = ModelRequest::read(self.kind, self.api, path, body) else {
            return Ok(None);
        };
        if (request.is_deferred || request.is_unreadable) && self.meter.is_limited() {
            return Err(DenialReason::Uncountable);
        }
        request.ask_for_usage(body);
        self.meter.admit(request).await.map(Some)
    }
}
