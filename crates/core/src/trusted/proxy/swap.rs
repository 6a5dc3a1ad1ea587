//! Puts real values in place of shadows, in a request to their own host.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use bstr::ByteSlice;
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::exchange::MAX_BUFFERED_BODY;
use super::scrub::Replacement;
use super::{DenialReason, Origin};
use crate::trusted::secrets::{Place, Secret, Vault};

/// Headers that servers read a credential from, and do not store or return.
const AUTHENTICATION_HEADERS: [&str; 14] = [
    "authorization",
    "x-api-key",
    "api-key",
    "apikey",
    "x-api-token",
    "x-auth-token",
    "x-auth-key",
    "x-access-token",
    "x-goog-api-key",
    "private-token",
    "x-postmark-server-token",
    "x-shopify-access-token",
    "ocp-apim-subscription-key",
    "x-nuget-apikey",
];
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

pub(super) fn is_authentication(name: &HeaderName) -> bool {
    AUTHENTICATION_HEADERS.contains(&name.as_str())
}

pub(super) fn url_encoded(value: &str) -> String {
    utf8_percent_encode(value, RESERVED_IN_URLS).to_string()
}

pub(super) fn json_escaped(value: &str) -> String {
    let quoted = serde_json::Value::from(value).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// The secrets that one server may be sent, each with its real value.
pub(super) struct Swap<'a>(Vec<(&'a Secret, &'a str)>);

impl<'a> Swap<'a> {
    pub fn new(vault: &'a Vault, Origin { target, tls }: &Origin) -> Self {
        let secrets = vault.secrets().iter().filter(|_| *tls);
        Self(
            secrets
                .filter_map(|secret| Some((secret, secret.reveal_to(&target.host, target.port)?)))
                .collect(),
        )
    }

    pub fn is_agents_shadow(&self, value: &[u8]) -> bool {
        self.0
            .iter()
            .any(|(secret, _)| secret.is_for_agent() && secret.shadow().as_bytes() == value)
    }

    /// Whether any of the secrets is to be swapped in request bodies.
    pub fn reaches_body(&self) -> bool {
        self.opted_in(Place::Body).next().is_some()
    }

    /// Swaps the shadows in `headers`. Returns each changed Basic login as it is sent and as the
    /// client wrote it, so that the reply can be scrubbed of it.
    pub fn headers(&self, headers: &mut HeaderMap) -> Result<Vec<Replacement>, DenialReason> {
        let mut logins = Vec::new();
        if self.0.is_empty() {
            return Ok(logins);
        }
        for (name, value) in headers.iter_mut() {
            let place = Place::Header(name.clone());
            let swap = |text: &[u8]| {
                let allowed = self
                    .0
                    .iter()
                    .filter(|(secret, _)| is_authentication(name) || secret.opts_in(&place));
                allowed.fold(text.to_vec(), |text, (secret, real)| {
                    text.replace(secret.shadow(), real)
                })
            };
            let swapped = match basic_login(value) {
                Some((token, login)) if swap(&login) != login => {
                    let sent = STANDARD.encode(swap(&login));
                    logins.push((sent.clone().into(), token.into()));
                    format!("Basic {sent}").into_bytes()
                }
                _ => swap(value.as_bytes()),
            };
            if swapped != value.as_bytes() {
                *value = HeaderValue::from_bytes(&swapped)
                    .map_err(|_| DenialReason::UnsendableSecret)?;
                // This keeps it out of HTTP/2's compression tables, where lengths would betray it.
                value.set_sensitive(true);
            }
        }
        Ok(logins)
    }

    pub fn path_and_query(&self, uri: &Uri) -> String {
        let Some(query) = uri.query() else {
            return uri.path().to_owned();
        };
        let query = self
            .opted_in(Place::Query)
            .fold(query.to_owned(), |query, (secret, real)| {
                query.replace(secret.shadow(), &url_encoded(real))
            });
        format!("{}?{query}", uri.path())
    }

    pub fn body(&self, headers: &HeaderMap, body: &mut Vec<u8>) -> Result<(), DenialReason> {
        let kind = headers
            .get(header::CONTENT_TYPE)
            .map(|kind| kind.as_bytes().to_ascii_lowercase());
        let encode = match kind.unwrap_or_default() {
            kind if kind.contains_str("json") => json_escaped,
            kind if kind.contains_str("x-www-form-urlencoded") => url_encoded,
            _ => str::to_owned,
        };
        for (secret, real) in self.opted_in(Place::Body) {
            let shadow = secret.shadow();
            let real = encode(real);
            let growth = body.find_iter(shadow).count() * real.len().saturating_sub(shadow.len());
            if body.len() + growth > MAX_BUFFERED_BODY {
                return Err(DenialReason::TooLarge);
            }
            *body = body.replace(shadow, real);
        }
        Ok(())
    }

    fn opted_in(&self, place: Place) -> impl Iterator<Item = &(&'a Secret, &'a str)> {
        self.0
            .iter()
            .filter(move |(secret, _)| secret.opts_in(&place))
    }
}

/// The token of `Basic <token>`, and the `user:password` inside it.
fn basic_login(value: &HeaderValue) -> Option<(&str, Vec<u8>)> {
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    let token = scheme
        .eq_ignore_ascii_case("basic")
        .then_some(token.trim())?;
    Some((
        token,
        STANDARD_NO_PAD.decode(token.trim_end_matches('=')).ok()?,
    ))
}
