//! Recognises credentials by their formats, which `hooks-policy/credential-formats.toml` lists.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use bstr::ByteSlice;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::references::without_references;
use super::{Suspect, values};
use crate::domain::rule::RuleId;
use crate::trusted::known::SHADOW_PREFIX;

const SOURCE: &str = include_str!("../../../hooks-policy/credential-formats.toml");
/// How far past a match the end of a key of many lines may be.
const MAX_KEY_BYTES: usize = 16 << 10;

/// The contents of `hooks-policy/credential-formats.toml`, with an index of its keywords.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Formats {
    published: Vec<String>,
    pub(super) format: Vec<Format>,
    #[serde(skip)]
    keywords: Option<AhoCorasick>,
    /// For each keyword, the position of its format.
    #[serde(skip)]
    owners: Vec<usize>,
}

/// One kind of credential. The data file explains each field.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Format {
    pub(super) rule: RuleId,
    keywords: Vec<String>,
    pattern: String,
    until: Option<String>,
    #[serde(default)]
    password: bool,
    #[serde(default)]
    generated: bool,
    /// `pattern`, compiled on first use, since most texts need no pattern.
    #[serde(skip)]
    compiled: OnceLock<Option<Regex>>,
}

/// Parses the built-in formats once. Returns None if the data is broken, which a test rules out.
pub(super) fn formats() -> Option<&'static Formats> {
    static FORMATS: LazyLock<Option<Formats>> = LazyLock::new(|| {
        let mut formats: Formats = toml::from_str(SOURCE).ok()?;
        let mut keywords = Vec::new();
        for (position, format) in formats.format.iter().enumerate() {
            keywords.extend(&format.keywords);
            formats.owners.resize(keywords.len(), position);
        }
        let finder = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            // The prefilter looks for bytes that it assumes are rare, but they are common in
            // hashes.
            .prefilter(false)
            .kind(Some(AhoCorasickKind::DFA))
            .build(keywords);
        formats.keywords = Some(finder.ok()?);
        Some(formats)
    });
    FORMATS.as_ref()
}

/// Whether the text holds a test key that its maker publishes.
pub fn is_published(text: &[u8]) -> bool {
    let mut keys = formats().into_iter().flat_map(|formats| &formats.published);
    keys.any(|key| text.contains_str(key))
}

/// Finds the credentials in `text`, in the order of the formats. If the data is broken, the whole
/// text is suspect.
pub(super) fn find(text: &[u8]) -> Vec<Suspect> {
    let suspect = |rule, span| Suspect {
        rule,
        name: None,
        span,
    };
    let Some(formats) = formats() else {
        return vec![suspect(RuleId::UNKNOWN, 0..text.len())];
    };
    let mut is_triggered = vec![false; formats.format.len()];
    if let Some(finder) = &formats.keywords {
        for keyword in finder.find_overlapping_iter(text) {
            is_triggered[formats.owners[keyword.pattern().as_usize()]] = true;
        }
    }
    let triggered = formats
        .format
        .iter()
        .zip(is_triggered)
        .filter(|(_, is)| *is);
    let mut found = Vec::new();
    for (format, _) in triggered {
        let spans = format.find(text).into_iter();
        found.extend(spans.map(|span| suspect(format.rule.clone(), span)));
    }
    found
}

impl Format {
    pub(super) fn regex(&self) -> Option<&Regex> {
        let compile = || RegexBuilder::new(&self.pattern).unicode(false).build().ok();
        self.compiled.get_or_init(compile).as_ref()
    }

    fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let Some(regex) = self.regex() else {
            return Vec::from_iter(Some(0..text.len()));
        };
        let matches = regex.captures_iter(text);
        let values = matches.filter_map(|groups| groups.iter().flatten().last());
        values
            .filter(|value| self.is_secret(&value.as_bytes().to_str_lossy()))
            .map(|value| value.start()..self.end_of(text, value.range()))
            .collect()
    }

    fn is_secret(&self, value: &str) -> bool {
        if is_published(value.as_bytes()) || value.contains(SHADOW_PREFIX) {
            return false;
        }
        if self.generated && !values::is_generated(value) {
            return false;
        }
        if self.password {
            return is_password(&without_references(value));
        }
        let lower = value.to_ascii_lowercase();
        let placeholders = ["example", "xxxxxxxx", "your_", "your-", "placeholder"];
        self.until.is_some() || !placeholders.iter().any(|word| lower.contains(word))
    }

    /// Returns where the credential that starts with `found` ends. It looks for `until` as plain
    /// text, because source code can break a key's lines in more ways than a pattern can cover.
    fn end_of(&self, text: &[u8], found: Range<usize>) -> usize {
        let after = &text[found.end..text.len().min(found.end + MAX_KEY_BYTES)];
        let rest = self.until.as_ref().and_then(|end| after.find(end));
        let value = &text[found.start..found.end + rest.unwrap_or(0)];
        found.start + value.trim_ascii_end().len()
    }
}

/// Whether `value`, which stands where only a password can, is a real one.
fn is_password(value: &str) -> bool {
    let is_long_word = value.len() >= 12 && value.bytes().all(|byte| byte.is_ascii_alphabetic());
    values::is_generated(value) && !values::is_placeholder(value)
        || values::is_real_password(value) && !value.contains(['{', '<', '[', '(', '|'])
        || (is_long_word || values::is_phrase(value)) && !values::is_throw_away(value)
}
