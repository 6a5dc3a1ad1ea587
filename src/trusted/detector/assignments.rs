//! Finds the values that are given to names which sound secret, in any language.
//!
//! No language is parsed. After such a name come punctuation and a few words (a type, a function, or
//! `value`), and then the first string. Whether that string is a secret is up to its looks.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use bstr::ByteSlice;

use super::names::{Meaning, Name, is_listed};
use super::references::without_references;
use super::{Suspect, is_published, values};
use crate::domain::path::RepoPath;
use crate::trusted::known::SHADOW_PREFIX;

const RULE: &str = "assigned-secret";
/// Every name that is worth a look holds one of these.
const KEYWORDS: &str = "secret token pass pwd key auth credential salt pepper bearer webhook jwt";
const MAX_NAME_BYTES: usize = 100;
/// How far a value may be from its name.
const MAX_GAP_BYTES: usize = 120;
const MAX_GAP_WORDS: usize = 4;
const MAX_VALUE_BYTES: usize = 16 << 10;
/// These may stand between a name and its value, even on the next line.
const VALUE_WORDS: &str = "value default defaultvalue content string or";
/// What C# has between a property and its value.
const ACCESSORS: &[u8] = b"{ get; set; }";
/// These come before the credential in an `Authorization` header.
const SCHEMES: &str = "bearer basic token bot apikey";
/// In these files, a value without quotes is an expression.
const SOURCE_ENDINGS: &str = "py js jsx mjs cjs ts tsx vue svelte rs go java kt kts scala groovy cs fs \
    rb php swift dart c h cc cpp hpp m ex exs erl lua pl r sql html erb";
/// The passwords in these are made up. A generated value still counts there.
const TEST_WORDS: &str = "TEST TESTS TESTING TESTDATA SPEC SPECS E2E CYPRESS FIXTURE FIXTURES MOCK MOCKS \
    FACTORIES SEED SEEDS SEEDER SEEDERS STORIES LOCALE LOCALES I18N";

/// A name that sounds secret, and the value after it.
pub struct Assignment<'t> {
    pub name: &'t str,
    pub meaning: Meaning,
    pub value: &'t str,
    pub span: Range<usize>,
    is_quoted: bool,
    /// Whether the value follows an operator, rather than being some function's argument.
    is_direct: bool,
}

/// What the kind of file says about the values in it.
#[derive(Clone, Copy, Default)]
struct FileKind {
    is_source: bool,
    is_test: bool,
}

/// The assignments whose values look like secrets, in order.
pub(super) fn find(file: Option<&RepoPath>, text: &[u8]) -> Vec<Suspect> {
    let mut assignments = all(text);
    assignments.extend(
        file.and_then(|file| whole_file(file, text))
            .filter(|_| assignments.is_empty()),
    );
    if assignments.is_empty() {
        return Vec::new();
    }
    let kind = file.map(FileKind::of).unwrap_or_default();
    let secrets = assignments.into_iter().filter(|one| one.is_secret(kind));
    let suspect = |one: Assignment| Suspect {
        rule: RULE,
        name: Some(one.name.into()),
        span: one.span,
    };
    secrets.map(suspect).collect()
}

/// Every assignment to a name that sounds secret, whatever its value, in order.
pub fn all(text: &[u8]) -> Vec<Assignment<'_>> {
    static FINDER: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).prefilter(false);
        builder.kind(Some(AhoCorasickKind::DFA));
        builder.build(KEYWORDS.split(' ')).ok()
    });
    let mut found = Vec::new();
    let mut done = 0;
    for keyword in FINDER.iter().flat_map(|finder| finder.find_iter(text)) {
        if keyword.start() < done {
            continue;
        }
        let name = name_around(text, keyword.range());
        done = name.end;
        if let Some(assignment) = assignment_to(text, name) {
            // A short value may be the next name, as in `token = getenv("API_TOKEN", "…")`.
            let is_long = assignment.value.len() > MAX_NAME_BYTES;
            if !assignment.value.contains([' ', '"'])
                && (is_long || values::is_generated(assignment.value))
            {
                done = assignment.span.end;
            }
            found.push(assignment);
        }
    }
    found
}

fn name_around(text: &[u8], keyword: Range<usize>) -> Range<usize> {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let before = text[..keyword.start].iter().rev().take(MAX_NAME_BYTES);
    let after = text[keyword.end..].iter().take(MAX_NAME_BYTES);
    keyword.start - before.take_while(is_in_name).count()
        ..keyword.end + after.take_while(is_in_name).count()
}

fn assignment_to(text: &[u8], name_span: Range<usize>) -> Option<Assignment<'_>> {
    // The end of a path, such as `checksum/secret`, or a variable that is being used.
    let is_use =
        text[..name_span.start].ends_with(b"$") && text[name_span.end..].starts_with(b" -");
    if text[..name_span.start].ends_with(b"/") && !text[..name_span.start].ends_with(b"//")
        || is_use
    {
        return None;
    }
    let place = value_after(text, &name_span)?;
    let name = str::from_utf8(&text[name_span]).ok()?;
    let meaning = Name::new(name).meaning();
    if matches!(meaning, Meaning::Harmless | Meaning::Other) && !is_webhook(name)
        || values::is_generated(name)
    {
        return None;
    }
    let mut span = place.span;
    if let Some((scheme, _)) = text[span.clone()].split_once_str(" ")
        && is_word_in(SCHEMES, scheme)
    {
        span.start += scheme.len() + 1;
    }
    Some(Assignment {
        name: name.trim_start_matches('-'),
        meaning,
        value: str::from_utf8(&text[span.clone()]).ok()?,
        span,
        is_quoted: place.is_quoted,
        is_direct: place.is_direct,
    })
}

/// A file such as `secrets/db_password.txt`, whose one line is the value.
fn whole_file<'t>(file: &'t RepoPath, text: &'t [u8]) -> Option<Assignment<'t>> {
    let value = str::from_utf8(text.get(..MAX_VALUE_BYTES).map_or(text, |_| b""))
        .ok()?
        .trim();
    if value.is_empty() || value.contains(char::is_whitespace) {
        return None;
    }
    let names = file.components().rev().take(2);
    let mut names =
        names.filter_map(|name| Some(str::from_utf8(name).ok()?.trim_end_matches(".txt")));
    let name = names.find(|name| {
        matches!(
            Name::new(name).meaning(),
            Meaning::Password | Meaning::Secret
        )
    })?;
    let start = text.find(value)?;
    Some(Assignment {
        name,
        meaning: Name::new(name).meaning(),
        value,
        span: start..start + value.len(),
        is_quoted: false,
        is_direct: true,
    })
}

struct Place {
    span: Range<usize>,
    is_quoted: bool,
    is_direct: bool,
}

/// Walks over what stands between a name and its value.
fn value_after(text: &[u8], name: &Range<usize>) -> Option<Place> {
    let mut at = name.end;
    let is_name_quoted = matches!(text[at..], [b'"' | b'\'' | b'`', ..] | [b'\\', b'"', ..]);
    if is_name_quoted {
        at += 1 + usize::from(text[at] == b'\\');
    }
    // The last punctuation that was passed.
    let mut sign = b' ';
    let mut is_assigned = is_name_quoted || takes_value_after_space(text, name);
    let mut words = 0;
    while at < text.len().min(name.end + MAX_GAP_BYTES) && words <= MAX_GAP_WORDS {
        let rest = &text[at..];
        let word = &rest[..rest
            .iter()
            .take(MAX_NAME_BYTES)
            .take_while(|b| b.is_ascii_alphanumeric() || **b == b'_')
            .count()];
        let is_direct = !b"([".contains(&sign);
        at += match rest {
            [b' ' | b'\t' | b'\r', ..] | [b'\\', b'"', ..] => 1,
            [b'\n', next @ ..] if continues_on_next_line(sign, next) => 1,
            _ if rest.starts_with(ACCESSORS) => ACCESSORS.len(),
            [b'#', b'"', ..] => 1,
            [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..] => 2,
            _ if let Some(length) = gap_to_next_line(rest) => {
                is_assigned = true;
                sign = b'=';
                length
            }
            // A YAML anchor.
            [b'&', name @ ..] if sign == b':' && !name.starts_with(b"'") && !is_type(rest) => {
                rest.find_byte(b' ')?
            }
            [b':', b'-' | b'=', ..] | [b'=', b'>', ..] | [b'<', b'-', ..] => {
                is_assigned = true;
                sign = b'=';
                2
            }
            [b'&' | b'<', b'\'', ..] => 2,
            [quote @ (b'"' | b'\'' | b'`'), ..] => {
                let span = quoted(text, at, *quote)?;
                // The name of a variable that is looked up first, as in `getenv("X") ?: "…"`.
                let is_lookup = !is_direct
                    && words > 0
                    && text[span.clone()]
                        .iter()
                        .all(|b| b.is_ascii_uppercase() || *b == b'_');
                if !is_lookup && !is_word_in(VALUE_WORDS, &text[span.clone()]) {
                    let is_quoted = true;
                    return (is_assigned || b"({".contains(&sign) && words == 0).then_some(Place {
                        span,
                        is_quoted,
                        is_direct,
                    });
                }
                span.len() + 2
            }
            _ if is_word_in(VALUE_WORDS, word)
                || word.ends_with(b"Default")
                || is_word_in(SCHEMES, word) && rest[word.len()..].starts_with(b" ") =>
            {
                is_assigned |= word.eq_ignore_ascii_case(b"or");
                word.len()
            }
            _ if is_assigned
                && words == 0
                && b"=:> ".contains(&sign)
                && is_bare_value(rest, sign) =>
            {
                let span = at..at + bare_length(text, name, at);
                return Some(Place {
                    span,
                    is_quoted: false,
                    is_direct,
                });
            }
            [b',', ..] if !is_name_quoted || words > 0 => return None,
            [own @ (b'=' | b':' | b'>' | b'|' | b'?'), ..] => {
                is_assigned = true;
                sign = *own;
                1
            }
            [
                own @ (b',' | b'(' | b')' | b'[' | b']' | b'{' | b'<' | b'&' | b'.' | b'@' | b'!'),
                ..,
            ] => {
                sign = *own;
                1
            }
            _ if !word.is_empty() && !b",{".contains(&sign) => {
                words += 1;
                word.len()
            }
            _ => return None,
        };
    }
    None
}

/// Whether a space is enough to give this name a value, as in `--token X`, `ENV TOKEN X` and
/// `requirepass X`. In a sentence it is not.
fn takes_value_after_space(text: &[u8], name: &Range<usize>) -> bool {
    let own = &text[name.clone()];
    let before = text[name.start.saturating_sub(MAX_GAP_BYTES)..name.start]
        .trim_end_with(|c| c == ' ' || c == '\t');
    let starts_line = before.is_empty() || before.ends_with(b"\n") || before.ends_with(b" :");
    text[name.end..].starts_with(b" ")
        && (starts_line
            || own.starts_with(b"-")
            || own.contains(&b'_')
            || !own.iter().any(u8::is_ascii_lowercase)
            || is_word_in("bearer password", own))
}

/// The length of what YAML's block scalars and property lists put before a value on the next line.
fn gap_to_next_line(text: &[u8]) -> Option<usize> {
    let text = &text[..text.len().min(MAX_GAP_BYTES)];
    let starts = [">-", "|-", ">", "|", "</key>"];
    let rest = starts
        .iter()
        .find_map(|start| text.strip_prefix(start.as_bytes()))?;
    let value = rest.trim_ascii_start();
    let length = text.len() - value.len();
    match value.strip_prefix(b"<string>") {
        Some(value) => Some(text.len() - value.len()),
        None => text[..length].contains(&b'\n').then_some(length),
    }
}

fn continues_on_next_line(sign: u8, next: &[u8]) -> bool {
    let next = next[..next.len().min(MAX_GAP_BYTES)].trim_ascii_start();
    let key = next.strip_prefix(b"\"").unwrap_or(next);
    key.starts_with(b"value")
        || key.starts_with(b"default")
        || b"=(,".contains(&sign) && matches!(next, [b'"' | b'\'', ..])
}

/// Whether a value without quotes starts here, rather than an operator, a type or a call.
fn is_bare_value(rest: &[u8], sign: u8) -> bool {
    let rest = &rest[..rest.len().min(MAX_GAP_BYTES)];
    let is_in_path = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_.:&[]<>?".contains(byte);
    let (word, after) = rest.split_at(rest.iter().take_while(is_in_path).count());
    let is_operator = word.is_empty() && b"=:>|?()[]{,".contains(&rest[0])
        || b":?[]>".contains(&rest[0])
        || rest[0] == b'.' && sign == b' ';
    let is_call = matches!(after, [b'(', b'"' | b'\'' | b'|', ..])
        || word.len() <= 2 && matches!(after, [b'"' | b'\'', ..] | [b'#' | b'@', b'"', ..])
        || word.ends_with(b"[")
        || word.ends_with(b"[]byte")
        || word == b"new";
    !(sign != b'=' && is_type(rest)) && !is_operator && !is_call
}

/// Whether `text` starts with a type that an assignment follows, as `Optional[str] = ` does.
fn is_type(text: &[u8]) -> bool {
    let text = &text[..text.len().min(MAX_GAP_BYTES / 2)];
    let is_in_type = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.:&'[]<>?| ".contains(byte);
    text.find(" = ")
        .is_some_and(|end| text[..end].iter().all(is_in_type))
}

/// How long the value at `start` is. Within a URL or a connection string, it ends at the next field.
fn bare_length(text: &[u8], name: &Range<usize>, start: usize) -> usize {
    let rest = &text[start..text.len().min(start + MAX_VALUE_BYTES)];
    let ends: &[u8] = match text[..name.start].last() {
        Some(b'?' | b'&') => b" \t\r\n\"'`<&#",
        Some(b';') => b" \t\r\n\"'`<;",
        _ => b" \t\r\n\"'`",
    };
    let value = &rest[..rest.find_byteset(ends).unwrap_or(rest.len())];
    let value = &value[..value.find("</").unwrap_or(value.len())];
    let mut value = value.trim_end_with(|c| ",;\\".contains(c));
    for [open, close] in [*b"{}", *b"[]", *b"()"] {
        if !value.contains(&open) {
            value = value.trim_end_with(|c| c == char::from(close));
        }
    }
    value.len()
}

/// What stands between the quote at `start` and its partner on the same line.
fn quoted(text: &[u8], start: usize, quote: u8) -> Option<Range<usize>> {
    // JSON inside a string has a backslash before each of its own quotes.
    let is_nested = text[..start].ends_with(b"\\");
    let mut at = start + 1;
    while at < start + MAX_VALUE_BYTES {
        match text[at.min(text.len())..] {
            [] | [b'\n', ..] => break,
            [b'\\', next, ..] if is_nested && next == quote => return Some(start + 1..at),
            [b'\\', ..] => at += 2,
            [own, ..] if own == quote => return Some(start + 1..at),
            _ => at += 1,
        }
    }
    None
}

fn is_word_in(list: &str, word: &[u8]) -> bool {
    list.split(' ')
        .any(|entry| entry.as_bytes().eq_ignore_ascii_case(word))
}

fn is_webhook(name: &str) -> bool {
    let name = Name::new(name);
    name.has("WEBHOOK") && name.ends_with("WEBHOOK URL")
}

impl FileKind {
    fn of(file: &RepoPath) -> Self {
        let path = file.as_bytes().to_str_lossy();
        let ending = path.rsplit_once('.').unwrap_or_default().1;
        Self {
            is_source: is_listed(SOURCE_ENDINGS, &ending.to_ascii_lowercase()),
            is_test: Name::new(&path).has(TEST_WORDS),
        }
    }
}

impl Assignment<'_> {
    fn is_secret(&self, file: FileKind) -> bool {
        let value = without_references(self.value);
        let is_exempt = value.len() < 8
            || value.contains(SHADOW_PREFIX)
            || values::is_placeholder(&value)
            || values::is_protected(&value)
            || is_published(value.as_bytes());
        if is_exempt {
            return false;
        }
        if let Some((_, location)) = value.split_once("://") {
            let path = location.split_once('/').unwrap_or_default().1;
            return is_webhook(self.name) && values::is_generated(path);
        }
        let is_code = !self.is_quoted && file.is_source;
        if is_code && value.contains(['(', '[', '{', '$'])
            || value.contains(' ')
            || is_webhook(self.name)
        {
            return false;
        }
        let name = Name::new(self.name);
        if values::is_generated(&value) {
            // By itself, `key` is as often a map's, and its value an id or a digest.
            let is_id = value
                .bytes()
                .skip(1)
                .all(|b| b.is_ascii_hexdigit() || b == b'-');
            let is_counting = ["0123456", "1234567", "abcdefg"]
                .iter()
                .any(|run| value.contains(run));
            return !is_counting
                && !(name.is_one_word() && name.has("KEY KEYS") && (is_id || value.len() < 20));
        }
        let may_be_chosen = self.meaning == Meaning::Password || name.ends_with("SECRET");
        let is_surely_meant =
            self.is_direct && name.ends_with_secret_word() && !value.contains(['/', '\\']);
        may_be_chosen
            && (is_surely_meant || values::is_strong(&value))
            && !is_code
            && !file.is_test
            && value == self.value
            && !value.contains(['(', '[', '{', '<', '|'])
            && values::is_real_password(&value)
    }
}
