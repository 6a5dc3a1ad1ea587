//! The forms in which a value turns up, apart from the escapes that `unescape` undoes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use bstr::ByteSlice;

use super::unescape::Unescaped;

/// The shortest spelling that is searched for. A shorter one turns up by chance.
const MIN_SPELLING_LENGTH: usize = 8;
/// How forms, shells, SQL, YAML and Compose files write a character that is special to them.
const QUOTINGS: [(&str, &str); 5] = [
    (" ", "+"),
    ("'", r"'\''"),
    ("'", r#"'"'"'"#),
    ("'", "''"),
    ("$", "$$"),
];

/// One way of writing a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Text,
    Hex {
        is_upper_case: bool,
    },
    /// Base64 works in groups of three bytes, and the value starts `offset` bytes into one.
    Base64 {
        offset: usize,
        is_url_safe: bool,
    },
}

impl Encoding {
    pub fn encode(self, value: &[u8]) -> Vec<u8> {
        match self {
            Self::Text => value.to_vec(),
            Self::Hex {
                is_upper_case: false,
            } => hex::encode(value).into(),
            Self::Hex { .. } => hex::encode_upper(value).into(),
            Self::Base64 {
                offset,
                is_url_safe,
            } => {
                let mut encoded = STANDARD_NO_PAD.encode([&[0; 2][..offset], value].concat());
                if is_url_safe {
                    encoded = encoded.replace('+', "-").replace('/', "_");
                }
                // The characters at either end also depend on the bytes around the value.
                let own = (offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6;
                encoded.get(own).unwrap_or_default().into()
            }
        }
    }
}

/// Returns `value` itself, and then each of its other spellings once, with their encodings.
pub fn spellings(value: &[u8]) -> Vec<(Encoding, Vec<u8>)> {
    let mut texts = Vec::from_iter(QUOTINGS.map(|(plain, quoted)| value.replace(plain, quoted)));
    // What is left of the value when it holds a line break, or something like an escape.
    texts.extend(Unescaped::of(value).map(|unescaped| unescaped.bytes));
    if let Ok(text) = str::from_utf8(value) {
        let json = serde_json::Value::from(text).to_string();
        texts.push(json[1..json.len() - 1].into());
    }
    let hex = [false, true].map(|is_upper_case| Encoding::Hex { is_upper_case });
    let base64 = (0..3).flat_map(|offset| {
        [false, true].map(|is_url_safe| Encoding::Base64 {
            offset,
            is_url_safe,
        })
    });
    let encoded = hex.into_iter().chain(base64);
    let others = texts
        .into_iter()
        .map(|text| (Encoding::Text, text))
        .chain(encoded.map(|encoding| (encoding, encoding.encode(value))));

    let mut all = vec![(Encoding::Text, value.to_vec())];
    for (encoding, text) in others {
        if text.len() >= MIN_SPELLING_LENGTH && all.iter().all(|(_, listed)| *listed != text) {
            all.push((encoding, text));
        }
    }
    all
}

/// Whether a byte is a digit of either base64 alphabet, which include those of hex.
pub fn is_base64_digit(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/-_".contains(&byte)
}
