//! Tells text from binary by content alone: an agent can write `.gitattributes`.

use std::collections::HashSet;

use bstr::ByteSlice;
use encoding_rs::{Encoding, UTF_8};

use crate::domain::change::Entry;
use crate::domain::text;

/// Whether `content` is not text. UTF-8, Latin-1 and its relatives, and UTF-16 with a byte-order
/// mark are text.
///
/// Git reads only the first 8,000 bytes. This reads all, because a payload can follow a script.
pub fn is_binary(content: &[u8]) -> bool {
    if is_utf16(content) {
        // Two bytes put before a script make it pass for UTF-16, but real UTF-16 has NULs.
        let has_no_nul = content.len() > 2 && !content.contains(&0);
        return has_no_nul || text::decode(content).contains(['\0', char::REPLACEMENT_CHARACTER]);
    }
    // One byte in ten of compressed data is such a control character; text has next to none.
    let controls = || {
        content
            .iter()
            .filter(|byte| matches!(byte, 1..=6 | 14..=26 | 28..=31 | 127))
            .count()
    };
    content.find_byte(0).is_some()
        || str::from_utf8(content).is_err() && controls() > content.len() / 32
}

pub fn is_utf16(content: &[u8]) -> bool {
    Encoding::for_bom(content).is_some_and(|(encoding, _)| encoding != UTF_8)
}

/// The stretches of a UTF-16 file that are plain text too, when read byte by byte as a shell does.
/// A stray line feed counts, since it starts a command.
pub fn plain_runs(content: &[u8]) -> HashSet<&[u8]> {
    let runs = content.split(|byte| !byte.is_ascii_graphic() && !b" \t\n".contains(byte));
    runs.filter(|run| run.len() > 3 || run.len() > 2 && run.contains(&b'\n'))
        .collect()
}

/// A file's content or a link's target.
pub fn bytes(entry: &Option<Entry>) -> Option<&[u8]> {
    match entry {
        Some(Entry::File { content, .. } | Entry::Link { target: content }) => Some(content),
        _ => None,
    }
}

pub fn is_link(entry: &Option<Entry>) -> bool {
    matches!(entry, Some(Entry::Link { .. }))
}

pub fn is_executable(entry: &Option<Entry>) -> bool {
    matches!(
        entry,
        Some(Entry::File {
            executable: true,
            ..
        })
    )
}

pub fn is_unread(entry: &Option<Entry>) -> bool {
    matches!(entry, Some(Entry::Unread(_)))
}
