//! Finds where a name's value stands, without parsing any language.
//!
//! After a name come punctuation and a few words (a type, a function, or `value`), and then the
//! value. Every search has a fixed reach, so the time that a text takes is linear in its length.

use std::ops::Range;

use bstr::ByteSlice;

pub(super) const MAX_NAME_BYTES: usize = 100;
pub(super) const MAX_VALUE_BYTES: usize = 16 << 10;
/// How far a value may be from its name.
const MAX_GAP_BYTES: usize = 120;
const MAX_GAP_WORDS: usize = 6;
/// How far into a list, a map or a call an item may start.
const MAX_LIST_BYTES: usize = 512;
/// The shortest argument that counts as a token with no name beside it. A shorter one is as likely
/// to be an id.
const MIN_TOKEN_BYTES: usize = 25;
/// These may stand between a name and its value, even on the next line.
const VALUE_WORDS: &str = "value default defaultvalue content string or";
/// These come before the credential in an `Authorization` header.
const SCHEMES: &str = "bearer basic token bot apikey";
/// What C# has between a property and its value.
const ACCESSORS: &[u8] = b"{ get; set; }";
/// The delimiters of raw strings in Ruby, Perl, Elixir, Lua, C++ and XML.
const RAW_QUOTES: [(&str, &str); 8] = [
    ("%q(", ")"),
    ("%q{", "}"),
    ("q{", "}"),
    ("~s(", ")"),
    ("~S(", ")"),
    ("[[", "]]"),
    ("R\"(", ")\""),
    ("<![CDATA[", "]]>"),
];

/// Where a value is in the text, and how it is written.
pub(super) struct FoundValue {
    pub span: Range<usize>,
    pub form: Form,
}

/// How a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// Without quotes, after an operator or a space.
    Bare,
    /// In quotes, after an operator or a space.
    Quoted,
    /// In quotes, as the first thing in a bracket.
    Argument,
    /// In quotes, anywhere in a list, a map or a call.
    Item,
}

/// A string in a list, a map or a call.
pub(super) struct Item<'t> {
    /// The item's own name, as in a map. It is empty if the item has none.
    pub key: &'t [u8],
    pub span: Range<usize>,
}

/// The whole name that `keyword` is a part of.
pub(super) fn name_around(text: &[u8], keyword: Range<usize>) -> Range<usize> {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let before = text[..keyword.start].iter().rev().take(MAX_NAME_BYTES);
    let after = text[keyword.end..].iter().take(MAX_NAME_BYTES);
    let start = keyword.start - before.take_while(is_in_name).count();
    start..keyword.end + after.take_while(is_in_name).count()
}

/// The first value after `name`, without a scheme such as `Bearer`.
pub(super) fn value_after(text: &[u8], name: &Range<usize>) -> Option<FoundValue> {
    let before = &text[..name.start];
    // The end of a path, such as `checksum/secret` or `/users/:secret`.
    let is_in_path = before.ends_with(b"/") && !before.ends_with(b"//")
        || before.ends_with(b"/:") && !text[name.end..].starts_with(b"=");
    let is_use = before.ends_with(b"$") && text[name.end..].starts_with(b" -");
    // The end of a string such as `"MODE=secret"`.
    let is_value = before.ends_with(b"=") && text[name.end..].starts_with(b"\",");
    if is_in_path || is_use || is_value {
        return None;
    }
    let mut place = skip_to_value(text, name)?;
    if let Some((scheme, _)) = text[place.span.clone()].split_once_str(" ")
        && is_word_in(SCHEMES, scheme)
    {
        place.span.start += scheme.len() + 1;
    }
    Some(place)
}

/// Skips the punctuation and words after a name, and returns the value that follows them. Returns
/// None if they do not form an assignment.
fn skip_to_value(text: &[u8], name: &Range<usize>) -> Option<FoundValue> {
    let closing_quote = match text[name.end..] {
        [b'"' | b'\'' | b'`', ..] => 1,
        [b'\\', b'"', ..] => 2,
        _ => 0,
    };
    // Ruby and Elixir quote a name with a colon, as in `set :token, "…"`.
    let is_symbol = text[..name.start].ends_with(b" :") && text[name.end..].starts_with(b",");
    let is_name_quoted = closing_quote > 0 || is_symbol;
    let mut at = name.end + closing_quote;
    // `sign` is the last punctuation that was skipped.
    let mut sign = b' ';
    let mut is_assigned = is_name_quoted || takes_value_after_space(text, name);
    let mut words = 0;
    while at < text.len().min(name.end + MAX_GAP_BYTES) && words <= MAX_GAP_WORDS {
        let rest = &text[at..];
        let word = leading(rest, b"_");
        at += match rest {
            [b' ' | b'\t' | b'\r', ..] | [b'\\' | b'#', b'"', ..] | [b'*', b'b', b'"', ..] => 1,
            [b'\n', next @ ..] if continues_on_next_line(sign, next) => 1,
            [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..] => 2,
            _ if rest.starts_with(ACCESSORS) => ACCESSORS.len(),
            _ if is_assigned && let Some(span) = raw_string(text, at) => {
                return Some(FoundValue {
                    span,
                    form: Form::Quoted,
                });
            }
            _ if let Some(length) = assigning_sign(rest) => {
                is_assigned = true;
                sign = b'=';
                length
            }
            _ if sign != b'='
                && let Some(length) = type_length(rest) =>
            {
                words += 1;
                length
            }
            // A YAML anchor.
            [b'&', ..] if sign == b':' => within_gap(rest).find_byte(b' ')?,
            [quote @ (b'"' | b'\'' | b'`'), ..] => {
                let Some(span) = quoted(text, at, *quote) else {
                    // Logs cut lines short, and a value that has lost its closing quote is still
                    // one.
                    let span = at + 1..at + 1 + bare_length(text, name, at + 1);
                    return is_assigned.then_some(FoundValue {
                        span,
                        form: Form::Bare,
                    });
                };
                let content = &text[span.clone()];
                let form = if b"([".contains(&sign) {
                    Form::Argument
                } else {
                    Form::Quoted
                };
                // The name of a variable that is looked up first, as in `getenv("X") ?: "…"`.
                let is_lookup = form == Form::Argument
                    && words > 0
                    && content.iter().all(|b| b.is_ascii_uppercase() || *b == b'_');
                if !is_lookup && !is_word_in(VALUE_WORDS, content) {
                    let is_next_key = sign == b',' && text[span.end + 1..].starts_with(b":");
                    let is_value =
                        is_assigned && !is_next_key || b"({".contains(&sign) && words == 0;
                    return is_value.then_some(FoundValue { span, form });
                }
                span.len() + 2
            }
            _ if is_filler(word, rest) => {
                is_assigned |= word.eq_ignore_ascii_case(b"or");
                word.len()
            }
            _ if is_assigned
                && words == 0
                && b"=:> ".contains(&sign)
                && is_bare_value(rest, sign) =>
            {
                let span = at..at + bare_length(text, name, at);
                // The next attribute of a tag, as in `<password from_env="…">`.
                let is_attribute = sign == b' '
                    && text[..span.end].ends_with(b"=")
                    && text[span.end..].starts_with(b"\"");
                return (!is_attribute).then_some(FoundValue {
                    span,
                    form: Form::Bare,
                });
            }
            [b',', ..] if !is_name_quoted || words > 0 => return None,
            [own, ..] if b"=:>|?,()[]{<&.@!".contains(own) => {
                is_assigned |= b"=:>|?".contains(own);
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

/// The strings in the bracket that follows `name`, as in `login("u", "p")`, `jwt.sign(a, "k")`,
/// `KEYS = ["a", "b"]` and `"tokens": {"a": "b"}`. In a deeper bracket, only a
/// string that is being converted counts, as in `[]byte("k")`.
pub(super) fn items_after<'t>(text: &'t [u8], name: &Range<usize>) -> Vec<Item<'t>> {
    let mut items = Vec::new();
    let Some(mut at) = after_opening_bracket(text, name.end) else {
        return items;
    };
    let end = text.len().min(at + MAX_LIST_BYTES);
    let mut depth = 1;
    // The last word or string, and the one that names the item which is being read.
    let mut last: &[u8] = b"";
    let mut key: &[u8] = b"";
    while at < end && depth > 0 {
        let word = leading(&text[at..], b"_");
        match text[at] {
            quote @ (b'"' | b'\'') => {
                let Some(span) = quoted(text, at, quote) else {
                    break;
                };
                at = span.end;
                last = &text[span.clone()];
                let next = within_gap(&text[at + 1..]).trim_ascii_start().first();
                let is_converted = text[..span.start - 1].ends_with(b"(") && next == Some(&b')');
                if (depth == 1 || is_converted) && !matches!(next, Some(b':' | b'=')) {
                    items.push(Item { key, span });
                }
            }
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth -= 1,
            b':' | b'=' if depth == 1 => key = last,
            b',' if depth == 1 => key = b"",
            _ if !word.is_empty() => {
                last = word;
                at += word.len() - 1;
            }
            _ => {}
        }
        at += 1;
    }
    items
}

/// Each call whose first argument is one long word in quotes: the function's name, and that word.
pub(super) fn calls_with_a_long_word(text: &[u8]) -> impl Iterator<Item = [Range<usize>; 2]> {
    text.find_iter("(").filter_map(|bracket| {
        let quote = bracket + 1 + usize::from(text[bracket + 1..].starts_with(b"b"));
        let sign = text.get(quote).filter(|byte| b"\"'".contains(byte))?;
        let word = quote + 1..quote + 1 + leading(&text[quote + 1..], b"_-=").len();
        let is_whole = word.len() >= MIN_TOKEN_BYTES && text.get(word.end) == Some(sign);
        is_whole.then(|| [name_around(text, bracket..bracket), word])
    })
}

fn after_opening_bracket(text: &[u8], name_end: usize) -> Option<usize> {
    let rest = within_gap(&text[name_end..]);
    let has_method = rest.starts_with(b".") || rest.starts_with(b"::");
    let method = if has_method {
        leading(rest, b".:_")
    } else {
        b""
    };
    let operator = rest
        .iter()
        .take_while(|byte| b"\"' :=>".contains(byte))
        .count();
    let is_assigned = rest[..operator].find_byteset(b":=").is_some();
    if rest.get(method.len()) == Some(&b'(') {
        Some(name_end + method.len() + 1)
    } else {
        // An Elixir tuple is a record, and in a lock file it holds digests.
        let is_list = b"([{".contains(rest.get(operator)?) && !rest[operator..].starts_with(b"{:");
        (is_assigned && is_list).then_some(name_end + operator + 1)
    }
}

/// Whether a space is enough to give this name a value, as in `--token X`, `ENV TOKEN X` and
/// `requirepass X`. In a sentence it is not.
fn takes_value_after_space(text: &[u8], name: &Range<usize>) -> bool {
    let own = &text[name.clone()];
    let before = &text[name.start.saturating_sub(MAX_GAP_BYTES)..name.start];
    let before = before.trim_end_with(|c| c == ' ' || c == '\t');
    let starts_line = before.is_empty() || before.ends_with(b"\n") || before.ends_with(b" :");
    matches!(text[name.end..], [b' ' | b'\t', ..])
        && (starts_line
            || own.find_byteset(b"-_").is_some()
            || !own.iter().any(u8::is_ascii_lowercase)
            || is_word_in("auth bearer password", own))
}

/// The length of an operator of two characters, or of what YAML's block scalars and property lists
/// put before a value on the next line.
fn assigning_sign(text: &[u8]) -> Option<usize> {
    if matches!(
        text,
        [b':', b'-' | b'=', ..] | [b'=', b'>', ..] | [b'<', b'-', ..]
    ) {
        return Some(2);
    }
    let text = within_gap(text);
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

/// The length of a type that an assignment follows, such as `Optional[str]` or `[u8; 32]`.
fn type_length(text: &[u8]) -> Option<usize> {
    let own = leading(within_gap(text), b"_.:;&'[]<>?| ");
    let is_type = own.ends_with(b" ")
        && text[own.len()..].starts_with(b"= ")
        && (own[0].is_ascii_alphabetic() || b"&[".contains(&own[0]))
        // Outside brackets, a semicolon ends the statement.
        && (!own.contains(&b';') || own.ends_with(b"] "));
    is_type.then_some(own.len())
}

/// Whether `word`, which `rest` starts with, only announces the value.
fn is_filler(word: &[u8], rest: &[u8]) -> bool {
    is_word_in(VALUE_WORDS, word)
        || word.ends_with(b"Default")
        || is_word_in(SCHEMES, word) && rest[word.len()..].starts_with(b" ")
}

fn continues_on_next_line(sign: u8, next: &[u8]) -> bool {
    let next = within_gap(next).trim_ascii_start();
    let key = next.strip_prefix(b"\"").unwrap_or(next);
    key.starts_with(b"value")
        || key.starts_with(b"default")
        || b"=(,".contains(&sign) && matches!(next, [b'"' | b'\'', ..])
}

/// Whether a value without quotes starts here, rather than an operator, a call or a string's
/// prefix.
fn is_bare_value(rest: &[u8], sign: u8) -> bool {
    let word = leading(rest, b"_.:&[]<>?");
    let after = &rest[word.len()..];
    let is_operator = b"=:>|?()[]{,".contains(&rest[0]) || rest[0] == b'.' && sign == b' ';
    let is_call = matches!(after, [b'(', b'"' | b'\'' | b'|', ..])
        || word.ends_with(b"[")
        || word.ends_with(b"[]byte")
        || word == b"new";
    let is_prefix =
        word.len() <= 2 && matches!(after, [b'"' | b'\'', ..] | [b'#' | b'@', b'"', ..]);
    !is_operator && !is_call && !is_prefix
}

/// How long the value at `start` is. Within a URL or a connection string, it ends at the next
/// field.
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

/// Returns the span between the quote at `start` and its closing quote, or None if the line has no
/// closing quote.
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

/// What a string such as `%q(…)` holds, if one starts at `start`.
fn raw_string(text: &[u8], start: usize) -> Option<Range<usize>> {
    let mut quotes = RAW_QUOTES.iter();
    let (open, close) = quotes.find(|(open, _)| text[start..].starts_with(open.as_bytes()))?;
    let start = start + open.len();
    let length = text[start..text.len().min(start + MAX_LIST_BYTES)].find(close)?;
    Some(start..start + length)
}

/// The letters, digits and bytes of `others` that `text` starts with.
fn leading<'t>(text: &'t [u8], others: &[u8]) -> &'t [u8] {
    let is_own = |byte: &&u8| byte.is_ascii_alphanumeric() || others.contains(byte);
    &text[..within_gap(text).iter().take_while(is_own).count()]
}

/// Cuts `text` to the longest gap that may lie between a name and its value.
fn within_gap(text: &[u8]) -> &[u8] {
    &text[..text.len().min(MAX_GAP_BYTES)]
}

fn is_word_in(list: &str, word: &[u8]) -> bool {
    list.split(' ')
        .any(|entry| entry.as_bytes().eq_ignore_ascii_case(word))
}
