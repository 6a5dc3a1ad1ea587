//! Reads an env file line by line, so that one bad line does not hide the values on the others.

use dotenv::{EnvLoader, EnvSequence, ParseErrorKind};

use crate::domain::text;
use crate::trusted::detector::values;

/// Stands for the name of a value on a line that has none.
const NO_NAME: &str = "UNNAMED";
const UNCLOSED_QUOTE: &str = "a quote is opened and never closed";

/// What an env file holds. `$` is never expanded.
#[derive(Default)]
pub(super) struct Contents {
    /// The variables, in the order in which they are written.
    pub entries: Vec<Entry>,
    /// Every line, for writing the file again.
    pub lines: Vec<Line>,
    /// The first line that programs read in different ways, and what is wrong with it.
    pub problem: Option<(usize, &'static str)>,
    /// The names and values that some program might read from the lines that cannot be parsed.
    pub guesses: Vec<(String, String)>,
}

/// One line, or the several lines of a quoted value.
#[derive(Default)]
pub(super) struct Line {
    pub code: Code,
    /// The comment, with the `#` and the spaces before that. For a line that cannot be parsed, this
    /// is the whole line.
    pub comment: String,
}

/// What stands before a line's comment.
#[derive(Default)]
pub(super) enum Code {
    #[default]
    Nothing,
    /// A name alone, which Docker takes to mean the caller's value.
    Name(String),
    /// The next of the file's `entries`.
    Entry,
}

/// One variable.
pub(super) struct Entry {
    pub name: String,
    pub value: String,
    /// Its lines as they were written, without a comment.
    pub written: String,
}

pub(super) fn parse(content: &[u8]) -> Contents {
    let text = text::decode(content)
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let mut contents = Contents::default();
    let mut rest = text.as_str();
    let mut number = 1;
    // This remembers the quote characters that have no closing quote. Without it, each later one
    // would start another search to the end of the file.
    let mut unclosed = Vec::new();
    while !rest.is_empty() {
        let line = rest.lines().next().unwrap_or_default();
        let length = contents
            .read(rest, line, &mut unclosed)
            .unwrap_or_else(|problem| {
                contents.problem.get_or_insert((number, problem));
                contents.guesses.extend(guesses(line));
                contents.lines.push(Line {
                    code: Code::Nothing,
                    comment: line.into(),
                });
                line.len()
            });
        number += 1 + rest[..length].matches('\n').count();
        rest = rest.get(length + 1..).unwrap_or_default();
    }
    contents
}

impl Contents {
    /// Reads the entry or comment that starts at `line`, the first line of `text`. Returns its
    /// length without the last line break.
    fn read(
        &mut self,
        text: &str,
        line: &str,
        unclosed: &mut Vec<char>,
    ) -> Result<usize, &'static str> {
        let code = before_comment(line);
        let Some((left, right)) = code.split_once('=') else {
            let name = name_in(code);
            let looks_like_value = !is_name(name)
                || values::has_token(name)
                || name.contains(char::is_lowercase) && !name.contains('_');
            if !name.is_empty() && looks_like_value {
                return Err("expected NAME=VALUE (a value of several lines needs quotes)");
            }
            let written = code.trim_end();
            self.lines.push(Line {
                code: if name.is_empty() {
                    Code::Nothing
                } else {
                    Code::Name(written.into())
                },
                comment: line[written.len()..].into(),
            });
            return Ok(line.len());
        };
        let value_start = code.len() - right.trim_start().len();
        let mut end = code.trim_end().len();
        let mut length = line.len();
        if let Some(quote @ ('"' | '\'')) = text[value_start..].chars().next() {
            if unclosed.contains(&quote) {
                return Err(UNCLOSED_QUOTE);
            }
            let Some(closing) = closing_quote(text, value_start, quote) else {
                unclosed.push(quote);
                return Err(UNCLOSED_QUOTE);
            };
            end = closing + 1;
            let after = text[end..].lines().next().unwrap_or_default();
            length = end + after.len();
            if !before_comment(after).trim().is_empty() {
                return Err("text follows the closing quote");
            }
        }
        let written = &text[..end];
        let name = name_in(left);
        let entry = Entry {
            name: name.into(),
            value: value_of(&written[left.trim_end().len() - name.len()..])?,
            written: written.into(),
        };
        if let Some(problem) = ambiguity(&entry, right) {
            return Err(problem);
        }
        self.entries.push(entry);
        self.lines.push(Line {
            code: Code::Entry,
            comment: text[end..length].into(),
        });
        Ok(length)
    }
}

/// `#` starts a comment at the start of a line, or after a space.
fn before_comment(line: &str) -> &str {
    let mut signs = line.match_indices('#').map(|(at, _)| at);
    let start = signs.find(|&at| at == 0 || line[..at].ends_with([' ', '\t']));
    &line[..start.unwrap_or(line.len())]
}

fn name_in(left: &str) -> &str {
    let left = left.trim();
    match left.split_once([' ', '\t']) {
        Some(("export" | "set" | "SET", name)) => {
            name.trim_start().trim_start_matches("-x ").trim_start()
        }
        _ => left,
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

fn closing_quote(text: &str, opening: usize, quote: char) -> Option<usize> {
    let mut letters = text[opening + 1..].char_indices();
    while let Some((at, letter)) = letters.next() {
        if letter == quote {
            return Some(opening + 1 + at);
        } else if letter == '\\' && quote == '"' {
            letters.next();
        }
    }
    None
}

/// Parses one `NAME=VALUE` and returns the value. The errors are fixed texts, because the parser's
/// own message would quote the line with its secret.
fn value_of(written: &str) -> Result<String, &'static str> {
    let loader = EnvLoader::with_reader(written.as_bytes()).sequence(EnvSequence::InputOnly);
    match loader.substitution(false).load() {
        Ok(pairs) => Ok(pairs.values().next().cloned().unwrap_or_default()),
        Err(dotenv::Error::Parse(error, _))
            if matches!(
                error.kind(),
                ParseErrorKind::InvalidKeyCharacter(_) | ParseErrorKind::InvalidValueCharacter(_)
            ) =>
        {
            Err("there is a control character (save the file as UTF-8)")
        }
        Err(_) => Err("expected NAME=VALUE (a value of several lines needs quotes)"),
    }
}

/// Returns why programs would read this entry in different ways, or None if they agree.
fn ambiguity(
    Entry {
        name,
        value,
        written,
    }: &Entry,
    after_sign: &str,
) -> Option<&'static str> {
    // The last line of wrapped base64 reads as a name, and names enter the sandbox.
    let is_base64_tail = matches!(value.as_str(), "" | "=")
        && !name.contains('_')
        && name.contains(char::is_lowercase)
        && values::has_token(name);
    if written.contains(char::REPLACEMENT_CHARACTER) {
        Some("this is not UTF-8 (save the file as UTF-8)")
    } else if !is_name(name) || is_base64_tail {
        Some("this does not start with a name (a value of several lines needs quotes)")
    } else if after_sign.starts_with('#')
        && !after_sign[1..].trim().is_empty()
        && !after_sign.starts_with("# ")
    {
        Some("`=#` starts a value for some programs and a comment for others (add quotes)")
    } else {
        None
    }
}

/// The values that some program might read on a line which cannot be parsed.
fn guesses(line: &str) -> Vec<(String, String)> {
    let is_padding = |c: char| c.is_whitespace() || "\"'`".contains(c);
    let named = line
        .split_once(['=', ':'])
        .map(|(left, right)| {
            let last_word = left.split_whitespace().next_back().unwrap_or_default();
            (last_word.trim_matches(is_padding), right)
        })
        .filter(|(name, _)| is_name(name) && !values::is_generated(name));
    let (name, right) = named.unwrap_or((NO_NAME, line));
    let right = right.trim_matches(is_padding);
    let words = right
        .split(is_padding)
        .map(|word| word.trim_start_matches('#'));
    let first = words.clone().next();
    let generated = words.filter(|word| values::is_generated(word));
    let mut values = Vec::from_iter([right].into_iter().chain(first).chain(generated));
    values.dedup();
    values
        .iter()
        .map(|value| (name.into(), (*value).into()))
        .collect()
}

impl Entry {
    /// Returns the entry's line with another value, in the same quotes if that is safe.
    pub fn with_value(&self, value: &str) -> String {
        let is_literal = |text: &str| !text.contains(['\\', '\n', '"', '\'']);
        let (left, right) = self.written.split_once('=').unwrap_or_default();
        let old = right.trim_start().trim_matches(['"', '\'']);
        if value == self.value {
            self.written.clone()
        } else if old == self.value && is_literal(value) {
            format!("{left}={}", right.replacen(old, value, 1))
        } else {
            render(&self.name, value).trim_end().into()
        }
    }
}

/// Formats one line, quoted in the way that the common readers and the shell agree on.
pub(super) fn render(name: &str, value: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "_-.,/:@+=%".contains(c);
    if value.chars().all(is_bare) {
        format!("{name}={value}\n")
    } else if !value.contains(['\'', '\\', '\n', '\r']) && !value.contains("${") {
        format!("{name}='{value}'\n")
    } else {
        let escaped = value.replace('\\', r"\\").replace('"', "\\\"");
        format!("{name}=\"{}\"\n", escaped.replace('\r', r"\r"))
    }
}
