//! Finds shadows by their format, in any encoding: the process that made one may be long gone.

use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::rules::LazyRegex;
use crate::trusted::detector::needles::Needles;
use crate::trusted::detector::spellings::{Encoding, is_base64_digit, spellings};
use crate::trusted::detector::unescape::each_reading;
use crate::trusted::known::SHADOW_PREFIX;

const SHORTEST_SHADOW: usize = SHADOW_PREFIX.len() + "a_".len() + 16;
/// How much text is decoded for one shadow. It is enough for one with a long name, in hex.
const MAX_DIGITS: usize = 1024;

/// Every spelling of `SHADOW_PREFIX`, with its encoding.
static STARTS: LazyLock<(Vec<Encoding>, Needles)> = LazyLock::new(|| {
    let (encodings, starts) = spellings(SHADOW_PREFIX.as_bytes()).into_iter().unzip();
    (encodings, Needles::new(starts))
});
/// Matches a decoded shadow, except for its first letter, of which base64 may have kept only a
/// part.
static SHADOW: LazyLock<LazyRegex> =
    LazyLock::new(|| String::from("^.?tl_shadow_[a-z0-9_.-]+_[0-9a-f]{16}").into());

/// Where each shadow in `text` starts.
pub fn shadows(text: &[u8]) -> Vec<Range<usize>> {
    let (encodings, starts) = &*STARTS;
    let mut found = Vec::new();
    each_reading(text, SHORTEST_SHADOW..MAX_DIGITS, &mut |reading, locate| {
        for start in starts.find(reading) {
            let rest = reading[start.span.start..].iter().take(MAX_DIGITS);
            let digits = Vec::from_iter(
                rest.copied()
                    .take_while(|byte| is_base64_digit(*byte) || *byte == b'.'),
            );
            let decoded = decode(digits, encodings[start.value]);
            if SHADOW.get().is_none_or(|shadow| shadow.is_match(&decoded)) {
                found.push(locate(start.span));
            }
        }
    });
    found
}

/// Decodes as much as it can from the start of `digits`.
fn decode(mut digits: Vec<u8>, encoding: Encoding) -> Vec<u8> {
    match encoding {
        Encoding::Text => digits,
        Encoding::Hex { .. } => {
            let length = digits.iter().take_while(|b| b.is_ascii_hexdigit()).count();
            hex::decode(&digits[..length / 2 * 2]).unwrap_or_default()
        }
        Encoding::Base64 { offset, .. } => {
            digits.retain(|digit| *digit != b'.');
            let standard = digits.iter().map(|digit| match digit {
                b'-' => b'+',
                b'_' => b'/',
                other => *other,
            });
            // Zero digits complete the first group and the last.
            let mut groups = vec![b'A'; (offset * 8).div_ceil(6)];
            groups.extend(standard);
            groups.resize(groups.len().next_multiple_of(4), b'A');
            let decoded = STANDARD_NO_PAD.decode(groups).unwrap_or_default();
            decoded.get(offset..).unwrap_or_default().to_vec()
        }
    }
}
