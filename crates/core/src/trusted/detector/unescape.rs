//! Undoes the escapes of URLs, JSON, source code and HTML, in any mixture.
//!
//! Encoders differ in which characters they escape, so the text is unescaped instead of the value
//! being escaped. Line breaks are removed, with the indentation after them, which joins wrapped
//! base64. NULs are removed too, which turns UTF-16 into plain text.

use std::ops::Range;

use bstr::ByteSlice;

use super::needles::{Match, Needles};

/// How many bytes an escaped byte may take, for deciding how far apart a value's ends can be.
pub const MAX_GROWTH: usize = 8;
/// A longer text is read in overlapping pieces, which bounds memory.
const PIECE_BYTES: usize = 1 << 20;
const WORD: usize = 8;
const ENTITIES: [(&str, char); 5] = [
    ("amp", '&'),
    ("lt", '<'),
    ("gt", '>'),
    ("quot", '"'),
    ("apos", '\''),
];

/// A text with its escapes undone, and the way back to the original.
pub struct Unescaped {
    pub bytes: Vec<u8>,
    /// Each escape's place in `bytes`, and in the original.
    escapes: Vec<(Range<usize>, Range<usize>)>,
}

/// What an escape stands for.
enum Decoded {
    Nothing,
    Byte(u8),
    Character(char),
}

impl Unescaped {
    /// Undoes the escapes in `text`. Returns None if it has none.
    pub fn of(text: &[u8]) -> Option<Self> {
        let mut bytes = Vec::new();
        let mut escapes = Vec::new();
        let mut copied = 0;
        let mut at = 0;
        while let Some(skipped) = text[at..].find_byteset(b"%\\&\r\n\0") {
            at += skipped;
            let Some((length, decoded)) = escape_at(&text[at..]) else {
                at += 1;
                continue;
            };
            bytes.extend_from_slice(&text[copied..at]);
            let start = bytes.len();
            match decoded {
                Decoded::Nothing => {}
                Decoded::Byte(byte) => bytes.push(byte),
                Decoded::Character(letter) => bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes()),
            }
            escapes.push((start..bytes.len(), at..at + length));
            at += length;
            copied = at;
        }
        (copied > 0).then(|| {
            bytes.extend_from_slice(&text[copied..]);
            Self { bytes, escapes }
        })
    }

    /// The part of the original that `span`, which is not empty, was made from.
    pub fn locate(&self, span: Range<usize>) -> Range<usize> {
        self.source_of(span.start).start..self.source_of(span.end - 1).end
    }

    fn source_of(&self, byte: usize) -> Range<usize> {
        let before = self.escapes.partition_point(|(own, _)| own.start <= byte);
        match self.escapes[..before].last() {
            Some((own, source)) if own.contains(&byte) => source.clone(),
            Some((own, source)) => source.end + byte - own.end..source.end + byte - own.end + 1,
            None => byte..byte + 1,
        }
    }
}

/// The length and meaning of the escape that `text` starts with.
fn escape_at(text: &[u8]) -> Option<(usize, Decoded)> {
    let run = |from: usize, set: &[u8]| {
        from + text[from..]
            .iter()
            .take_while(|byte| set.contains(byte))
            .count()
    };
    let hex = |from: usize, digits: usize| number(text.get(from..from + digits)?, 16);
    match text[0] {
        b'\0' => Some((run(0, b"\0"), Decoded::Nothing)),
        b'\r' | b'\n' => Some((run(0, b"\r\n \t\0"), Decoded::Nothing)),
        b'%' => {
            // A URL inside a URL is escaped twice.
            let twice = hex(3, 2).filter(|_| text.starts_with(b"%25"));
            let (length, code) = twice.map(|code| (5, code)).or(hex(1, 2).map(|c| (3, c)))?;
            Some((length, decode_byte(code as u8)))
        }
        b'&' => {
            let length = text[..text.len().min(10)].find_byte(b';')?;
            let code = match &text[1..length] {
                [b'#', b'x' | b'X', digits @ ..] => number(digits, 16)?,
                [b'#', digits @ ..] => number(digits, 10)?,
                name => ENTITIES.iter().find(|(own, _)| own.as_bytes() == name)?.1 as u32,
            };
            Some((length + 1, decode_character(code)?))
        }
        // JSON inside JSON has several backslashes for one.
        _ => {
            let after = run(0, b"\\");
            let coded = match text.get(after) {
                Some(b'n' | b'r') => Some((run(after + 1, b" \t"), Decoded::Nothing)),
                Some(b't') => Some((after + 1, Decoded::Byte(b'\t'))),
                Some(b'x') => hex(after + 1, 2).map(|code| (after + 3, decode_byte(code as u8))),
                Some(b'u') => hex(after + 1, 4)
                    .and_then(decode_character)
                    .map(|decoded| (after + 5, decoded)),
                _ => None,
            };
            coded.or(Some((after, Decoded::Nothing)))
        }
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    let text = str::from_utf8(digits).ok()?;
    u32::from_str_radix(text, radix)
        .ok()
        .filter(|_| !text.starts_with('+'))
}

/// Decodes one byte. A line break or NUL is dropped, whether or not it was escaped.
fn decode_byte(byte: u8) -> Decoded {
    match byte {
        b'\r' | b'\n' | b'\0' => Decoded::Nothing,
        _ => Decoded::Byte(byte),
    }
}

fn decode_character(code: u32) -> Option<Decoded> {
    match u8::try_from(code) {
        Ok(byte) if byte.is_ascii() => Some(decode_byte(byte)),
        _ => char::from_u32(code).map(Decoded::Character),
    }
}

/// Returns the start of an escape that the end of `text` may have cut short, if there is one.
pub fn unfinished_escape(text: &[u8]) -> Option<usize> {
    let mut start = text.rfind_byteset(b"%\\&")?;
    let is_hex = |digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit);
    let is_unfinished = match &text[start..] {
        [b'%', b'2', b'5', rest @ ..] | [b'%', rest @ ..] => rest.len() < 2 && is_hex(rest),
        [b'\\', b'x', rest @ ..] => rest.len() < 2 && is_hex(rest),
        [b'\\', b'u', rest @ ..] => rest.len() < 4 && is_hex(rest),
        [b'\\', rest @ ..] => rest.is_empty(),
        [_, b'#', b'x' | b'X', rest @ ..] | [_, b'#', rest @ ..] => rest.len() < 7 && is_hex(rest),
        [_, rest @ ..] => ENTITIES
            .iter()
            .any(|(name, _)| name.as_bytes().starts_with(rest)),
        [] => false,
    };
    while text[start] == b'\\' && text[..start].ends_with(b"\\") {
        start -= 1;
    }
    is_unfinished.then_some(start)
}

/// A callback that gets a reading of a text (the text itself, or a part with its escapes undone),
/// and a function that maps a span of that reading back to the text.
pub type Visit<'a> = dyn FnMut(&[u8], &dyn Fn(Range<usize>) -> Range<usize>) + 'a;

/// Visits `text` itself, and then each part of it that has escapes, with those undone. Values whose
/// lengths are within `lengths` are whole in some reading.
pub fn each_reading(text: &[u8], lengths: Range<usize>, visit: &mut Visit) {
    visit(text, &|span| span);
    let overlap = lengths.end * MAX_GROWTH;
    let step = PIECE_BYTES.max(4 * overlap);
    for stretch in ascii_stretches(text, lengths.start) {
        for start in stretch.clone().step_by(step) {
            let piece = &text[start..stretch.end.min(start + step + overlap)];
            if let Some(unescaped) = Unescaped::of(piece) {
                visit(&unescaped.bytes, &|span| {
                    let span = unescaped.locate(span);
                    start + span.start..start + span.end
                });
            }
        }
    }
}

/// Ranges that cover every run of `shortest` or more ASCII bytes. Compressed data has next to none,
/// so a download is passed over quickly.
fn ascii_stretches(text: &[u8], shortest: usize) -> Vec<Range<usize>> {
    if shortest < 2 * WORD - 1 || text.is_ascii() {
        return Vec::from_iter(Some(0..text.len()));
    }
    let mut stretches: Vec<Range<usize>> = Vec::new();
    for (index, word) in text.as_chunks::<WORD>().0.iter().enumerate() {
        if u64::from_ne_bytes(*word) & 0x8080_8080_8080_8080 != 0 {
            continue;
        }
        let start = (index * WORD).saturating_sub(WORD);
        let end = text.len().min((index + 2) * WORD);
        match stretches.last_mut() {
            Some(last) if last.end >= start => last.end = end,
            _ => stretches.push(start..end),
        }
    }
    stretches
}

/// Each place where `text` holds one of the values, escaped or not. They are sorted by where they
/// start, with the longest first.
pub fn find_in_any_reading(needles: &Needles, text: &[u8]) -> Vec<Match> {
    let mut found = Vec::new();
    if !needles.is_empty() {
        let lengths = needles.shortest()..needles.longest();
        each_reading(text, lengths, &mut |reading, locate| {
            found.extend(needles.find(reading).into_iter().map(|one| Match {
                span: locate(one.span),
                ..one
            }));
        });
    }
    found.sort_by_key(|one| (one.span.start, std::cmp::Reverse(one.span.end), one.value));
    found.dedup_by(|one, other| one.span == other.span && one.value == other.value);
    found
}
