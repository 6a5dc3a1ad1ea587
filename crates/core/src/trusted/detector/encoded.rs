//! Finds a provider's format inside base64, as a Kubernetes Secret or a kubeconfig has it.

use std::ops::{Range, RangeInclusive};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::{Suspect, formats};

/// The lengths of base64 that are decoded. A longer run is a picture or an archive.
const LENGTHS: RangeInclusive<usize> = 24..=16_384;
/// A line of wrapped base64 is at least this long, unless it is the last.
const MIN_WRAPPED_LINE: usize = 60;

pub(super) fn find(text: &[u8]) -> Vec<Suspect> {
    let mut found = Vec::new();
    let mut start = 0;
    while start < text.len() {
        let mut end = run_end(text, start);
        if end - start >= *LENGTHS.start()
            && decoded_text(&text[start..start + LENGTHS.start()]).is_some()
        {
            let mut digits = text[start..end].to_vec();
            let width = digits.len();
            let mut is_full_line = width >= MIN_WRAPPED_LINE && width.is_multiple_of(4);
            while is_full_line && let Some(next) = next_line(text, end) {
                digits.extend(&text[next.clone()]);
                is_full_line = next.len() == width;
                end = next.end;
            }
            let inner = decoded_text(&digits).filter(|_| LENGTHS.contains(&digits.len()));
            let suspect = inner.and_then(|inner| formats::find(&inner).into_iter().next());
            found.extend(suspect.map(|suspect| Suspect {
                span: start..end,
                ..suspect
            }));
        }
        start = end + 1;
    }
    found
}

fn run_end(text: &[u8], start: usize) -> usize {
    let is_digit = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    start + text[start..].iter().take_while(is_digit).count()
}

/// Returns the span of the base64 digits on the line after the one that ends at `end`, or None if
/// that line is not text in base64.
fn next_line(text: &[u8], end: usize) -> Option<Range<usize>> {
    let is_line_end = |at: usize| matches!(text.get(at), None | Some(b'\r' | b'\n'));
    let start = text.len() - text[end..].trim_ascii_start().len();
    let digits = start..run_end(text, start);
    let padding = text[digits.end..]
        .iter()
        .take_while(|byte| **byte == b'=')
        .count();
    let after = digits.end + padding;
    let is_last_line = (after - start).is_multiple_of(4) && ends_data(&text[after..], padding > 0);
    let is_base64 = !digits.is_empty()
        && (is_line_end(after) || is_last_line)
        && decoded_text(&text[digits.clone()]).is_some();
    (is_line_end(end) && is_base64).then_some(digits)
}

/// Whether `rest` closes base64, and is not the value in a line such as `KEY="text"`.
fn ends_data(rest: &[u8], is_padded: bool) -> bool {
    let starts_value = |text: &[u8]| match text {
        [b'/', b'>', ..] => false,
        [b'$' | b'~' | b'/', ..] | [b'.', b'/', ..] => true,
        _ => text.first().is_some_and(u8::is_ascii_alphanumeric),
    };
    match rest {
        [b'"' | b'\'' | b'`', inside @ ..] => !starts_value(inside),
        [b'<' | b']', ..] => true,
        _ => is_padded && !starts_value(rest),
    }
}

fn decoded_text(run: &[u8]) -> Option<Vec<u8>> {
    STANDARD_NO_PAD
        .decode(run)
        .ok()
        .filter(|bytes| bytes.is_ascii())
}
