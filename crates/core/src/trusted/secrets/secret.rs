//! A real value, its shadow, and where the one may be swapped for the other.

use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use super::{Place, issuers};
use crate::domain::host::{Host, HostPattern};
use crate::trusted::known::MIN_KNOWN_LENGTH;

/// A shaped shadow differs from every real token in at least this many characters.
const MIN_MADE_UP: usize = 12;

/// A real value with its shadow, and the hosts and parts of a request in which the proxy swaps
/// them.
pub(in crate::trusted) struct Secret {
    pub(super) name: String,
    pub(super) real: SecretString,
    pub(super) shadow: String,
    pub(super) hosts: Vec<HostPattern>,
    pub(super) places: Vec<Place>,
    /// Whether finding the value somewhere means a leak rather than chance.
    pub(super) distinctive: bool,
    pub(super) is_for_agent: bool,
}

impl Secret {
    pub fn shadow(&self) -> &str {
        &self.shadow
    }

    /// Whether this is the key of the running agent.
    pub fn is_for_agent(&self) -> bool {
        self.is_for_agent
    }

    /// Returns the real value if it is bound to this host and port. The caller must send it only
    /// over TLS.
    pub fn reveal_to(&self, host: &Host, port: u16) -> Option<&str> {
        self.hosts
            .iter()
            .any(|own| own.matches(host, port))
            .then(|| self.real.expose_secret())
    }

    pub fn belongs_to(&self, host: &Host) -> bool {
        self.hosts.iter().any(|own| own.matches_host(host))
    }

    /// The real value, if replies from `host` must be searched for it.
    pub fn sought_in_replies_from(&self, host: &Host) -> Option<&str> {
        (self.distinctive || self.belongs_to(host)).then(|| self.real.expose_secret())
    }

    pub fn opts_in(&self, place: &Place) -> bool {
        self.places.contains(place)
    }
}

/// Makes an ordinary shadow, which does not depend on the real value. `ordinal` tells the values of
/// one name apart.
pub(super) fn plain_shadow(seed: &str, name: &str, ordinal: usize) -> String {
    let digest = Sha256::digest(format!("ftl shadow {seed} {name} {ordinal}"));
    let name = name
        .to_ascii_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("ftl_shadow_{name}_{}", hex::encode(&digest[..8]))
}

/// Makes a shadow with the token's prefix, length and kind of characters. Returns None if the token
/// is too short for the credential lint to search for its shadow.
///
/// Such a shadow has no `ftl_shadow_` prefix to be recognised by. So it is the same in every run,
/// which lets a later approval recognise it. Only the name and the shape go into it, never the
/// token's own characters.
pub(super) fn shaped_shadow(name: &str, real: &str, ordinal: usize) -> Option<String> {
    if real.len() < MIN_KNOWN_LENGTH {
        return None;
    }
    let prefix = issuers::prefix(real).unwrap_or_else(|| generic_prefix(real));
    let prefix = if real.len() - prefix.len() < MIN_MADE_UP {
        ""
    } else {
        prefix
    };
    let rest = &real.as_bytes()[prefix.len()..];
    let is_hex = rest
        .iter()
        .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'));
    let alphabet: &[u8] = if is_hex {
        b"0123456789abcdef"
    } else {
        b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
    };
    let is_jwt = prefix == "eyJ";
    let made_up = rest.iter().enumerate().map(|(index, &byte)| {
        if (is_jwt && byte == b'.') || (is_hex && byte == b'-') {
            return char::from(byte);
        }
        let digest = Sha256::digest(format!("ftl shadow {name} {ordinal} {index}"));
        char::from(alphabet[usize::from(digest[0]) % alphabet.len()])
    });
    Some(prefix.chars().chain(made_up).collect())
}

/// Returns the prefix of a token from an unknown service: a short lower-case tag and its separator,
/// then `live` or `test` if that follows.
fn generic_prefix(real: &str) -> &str {
    if real.starts_with("eyJ") {
        return "eyJ";
    }
    let tag = real.bytes().take_while(u8::is_ascii_lowercase).count();
    if !(1..=6).contains(&tag) || !real[tag..].starts_with(['_', '-']) {
        return "";
    }
    let mode = ["live_", "test_", "live-", "test-"]
        .into_iter()
        .find(|mode| real[tag + 1..].starts_with(mode));
    &real[..tag + 1 + mode.map_or(0, str::len)]
}
