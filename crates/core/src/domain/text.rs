//! Decodes bytes as text.

use std::borrow::Cow;

/// Decodes UTF-8, or the UTF-16 that a byte-order mark announces. The mark is dropped.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}
