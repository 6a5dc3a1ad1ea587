//! Recognises this project's secrets in bytes, without ever handing one out.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use sha2::{Digest, Sha256};

use super::gate::encoded;

/// Shorter values turn up in ordinary text by chance.
pub const MIN_KNOWN_LENGTH: usize = 16;
pub(super) const SHADOW_PREFIX: &str = "ftl_shadow_";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Real,
    Shadow,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Sighting<'a> {
    /// The variable that the value belongs to.
    pub name: &'a str,
    pub kind: Kind,
    pub offset: usize,
}

#[derive(Clone, Default)]
pub struct KnownSecrets {
    matcher: Option<AhoCorasick>,
    /// Finds whether there is any real value, which is far quicker than finding them all.
    any_real: Option<AhoCorasick>,
    /// How each value's encodings start.
    encoded_starts: Option<AhoCorasick>,
    owners: Vec<(String, Kind)>,
    digest: String,
}

impl KnownSecrets {
    /// Takes each value with its variable's name. Short ones are passed over.
    pub fn new<'a>(
        values: impl IntoIterator<Item = (&'a str, Kind, &'a [u8])>,
    ) -> Result<Self, aho_corasick::BuildError> {
        let (mut owners, mut patterns, mut digest) = (Vec::new(), Vec::new(), Sha256::new());
        for (name, kind, value) in values {
            if value.len() < MIN_KNOWN_LENGTH {
                continue;
            }
            if kind == Kind::Real {
                digest.update(Sha256::digest(value));
            }
            for spelling in spellings(value) {
                owners.push((name.to_owned(), kind));
                patterns.push(spelling);
            }
        }
        let starts = patterns.iter().flat_map(|value| encoded_starts(value));
        let encoded_starts = (!patterns.is_empty()).then(|| among_digits(starts));
        let reals = patterns.iter().zip(&owners);
        let reals = reals.filter_map(|(value, (_, kind))| (*kind == Kind::Real).then_some(value));
        let reals: Vec<_> = reals.collect();
        let mut first_match = AhoCorasick::builder();
        first_match.match_kind(MatchKind::LeftmostFirst);
        let any_real = (!reals.is_empty()).then(|| first_match.build(reals));
        let matcher = (!patterns.is_empty()).then(|| AhoCorasick::new(patterns));
        Ok(Self {
            encoded_starts: encoded_starts.transpose()?,
            matcher: matcher.transpose()?,
            any_real: any_real.transpose()?,
            owners,
            digest: hex::encode(digest.finalize()),
        })
    }

    pub fn find<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = Sighting<'a>> {
        self.spans(bytes).map(|(name, kind, span)| Sighting {
            name,
            kind,
            offset: span.start,
        })
    }

    /// As `find`, with the whole extent of each value.
    pub(super) fn spans<'a>(
        &'a self,
        bytes: &[u8],
    ) -> impl Iterator<Item = (&'a str, Kind, Range<usize>)> {
        let hits = (self.matcher.iter()).flat_map(move |all| all.find_overlapping_iter(bytes));
        hits.map(|hit| {
            let (name, kind) = &self.owners[hit.pattern().as_usize()];
            (name.as_str(), *kind, hit.range())
        })
    }

    /// Whether decoding `digits`, which are in lower case and the standard alphabet, could show a
    /// known value or any shadow.
    pub(super) fn may_be_encoded_in(&self, digits: &[u8]) -> bool {
        static SHADOW: LazyLock<Option<AhoCorasick>> =
            LazyLock::new(|| among_digits(encoded_starts(SHADOW_PREFIX.as_bytes())).ok());
        SHADOW.as_ref().is_none_or(|shadow| shadow.is_match(digits))
            || (self.encoded_starts.as_ref()).is_some_and(|starts| starts.is_match(digits))
    }

    /// The length of the longest value.
    pub(super) fn longest(&self) -> usize {
        self.matcher
            .as_ref()
            .map_or(0, AhoCorasick::max_pattern_len)
    }

    /// `text` for a service outside, with `[secret NAME]` in place of each real value, whether
    /// plain or in JSON, URL, hex or base64 encoding. Lines keep their numbers.
    pub fn mask(&self, text: &str) -> String {
        let reals = |bytes: &[u8]| {
            let spans = self.spans(bytes).filter(|(_, kind, _)| *kind == Kind::Real);
            Vec::from_iter(spans.map(|(name, _, span)| (span, name)))
        };
        let mut found = reals(text.as_bytes());
        encoded::each_reading(text.as_bytes(), self, &mut |decoded, locate| {
            found.extend((reals(decoded).into_iter()).map(|(span, name)| (locate(span), name)));
        });
        found.sort_by_key(|(span, _)| span.start);
        let (mut masked, mut done) = (String::new(), 0);
        for (span, name) in found {
            let start = text.floor_char_boundary(span.start);
            if start >= done {
                masked.extend([&text[done..start], "[secret ", name, "]"]);
                done = start;
            }
            let end = text.ceil_char_boundary(span.end).max(done);
            masked.extend(text[done..end].matches('\n'));
            done = end;
        }
        masked + &text[done..]
    }

    pub fn has_real_values(&self) -> bool {
        self.any_real.is_some()
    }

    pub fn holds_real_value(&self, bytes: &[u8]) -> bool {
        (self.any_real.as_ref()).is_some_and(|reals| reals.is_match(bytes))
    }

    /// Changes when the real values do, so that the result of a scan can be cached.
    pub fn digest(&self) -> &str {
        &self.digest
    }
}

/// The value, and what JSON makes of it if that differs.
fn spellings(value: &[u8]) -> Vec<Vec<u8>> {
    let mut all = vec![value.to_vec()];
    if let Ok(text) = str::from_utf8(value) {
        let quoted = serde_json::Value::from(text).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        all.extend([escaped.into(), escaped.replace('/', r"\/").into()]);
    }
    all.dedup();
    all
}

/// No byte is rare among digits, so looking for one first only slows the search.
fn among_digits(
    starts: impl IntoIterator<Item = String>,
) -> Result<AhoCorasick, aho_corasick::BuildError> {
    AhoCorasick::builder().prefilter(false).build(starts)
}

/// What any hex or base64 text that holds `value` must hold, in lower case. Base64 works in groups
/// of three bytes, so one of the first three bytes starts a group.
fn encoded_starts(value: &[u8]) -> [String; 4] {
    let base64 = |skip: usize| {
        STANDARD_NO_PAD
            .encode(&value[skip..skip + 9])
            .to_ascii_lowercase()
    };
    [hex::encode(&value[..9]), base64(0), base64(1), base64(2)]
}
