//! Recognises the places where a value names another variable, or a store, instead of holding text.

use super::names::is_listed;
use super::values::{has_token, is_decorated};

/// Each opens and closes a reference in some shell or template language. Longer ones come first.
const BRACKETS: [(&str, &str); 10] = [
    ("${{", "}}"),
    ("{{", "}}"),
    ("${", "}"),
    ("$(", ")"),
    ("#{", "}"),
    ("<%", "%>"),
    ("%env(", ")%"),
    ("%(", ")s"),
    ("%", "%"),
    ("{", "}"),
];
/// These start the address of a secret in a password manager or cloud store.
const STORES: &str = "op:// vault: ref+ sm:// ssm: secretref: keyring: arn:aws \
    @Microsoft.KeyVault( env: env( $env:";
/// The programs that mark a value in backticks as a command. Backticks alone do not, since Node's
/// dotenv reads them as quotes.
const COMMANDS: &str = "cat head gh op pass aws az gcloud vault security openssl uuidgen git";

/// Removes the references from `value`. A reference's default, as in `${NAME:-default}`, is kept.
pub fn without_references(value: &str) -> String {
    if STORES.split(' ').any(|start| value.starts_with(start)) || is_command(value) {
        return String::new();
    }
    let mut literal = String::new();
    let mut rest = value;
    while let Some(start) = rest.find(['$', '{', '#', '<', '%']) {
        literal.push_str(&rest[..start]);
        rest = &rest[start..];
        let is_in_word = literal.ends_with(char::is_alphanumeric);
        let (length, default) = reference_at(rest, is_in_word).unwrap_or((1, &rest[..1]));
        literal.push_str(default);
        rest = &rest[length..];
    }
    literal + rest
}

fn is_command(value: &str) -> bool {
    let command = value
        .strip_prefix('`')
        .and_then(|rest| rest.strip_suffix('`'));
    command.is_some_and(|command| {
        is_listed(COMMANDS, leading_name(command)) && !has_token(command) && !is_decorated(command)
    })
}

/// The length of the reference that `text` starts with, and its default.
fn reference_at(text: &str, is_in_word: bool) -> Option<(usize, &str)> {
    const MAX_LENGTH: usize = 300;
    let text = &text[..text.floor_char_boundary(MAX_LENGTH)];
    let Some((open, close)) = BRACKETS.iter().find(|(open, _)| text.starts_with(open)) else {
        // `pa$word` is a password, and `$DB_HOST` is not.
        let name = leading_name(text.strip_prefix('$')?);
        let is_reference =
            is_conventional(name) && !(is_in_word && name.contains(char::is_lowercase));
        return is_reference.then_some((1 + name.len(), ""));
    };
    let after = &text[open.len()..];
    let inner = &after[..closing(after, open, close)?];
    let length = open.len() + inner.len() + close.len();
    let name = leading_name(inner);
    if *open == "%" {
        return (name == inner && is_conventional(name)).then_some((length, ""));
    }
    if *open == "{" {
        let is_word = name == inner && name.len() > 2 && !name.contains(char::is_numeric);
        return is_word.then_some((length, ""));
    }
    let rest = &inner[name.len()..];
    let default = [":-", ":=", "-", "=", ":", "|"]
        .iter()
        .find_map(|sign| rest.strip_prefix(sign))
        .filter(|default| *open == "${" && !name.is_empty() && !default.starts_with(['?', '+']));
    match default {
        Some(default) if default.starts_with('$') => Some((length, "")),
        Some(default) => Some((length, default)),
        None => {
            // Ruby and Elixir start a template's variables with `@`.
            let is_code = |c: char| {
                c.is_ascii_alphanumeric()
                    || " _.-/:?+|'\"()[]=,$<{}".contains(c)
                    || c == '@' && matches!(*open, "<%" | "#{")
            };
            let is_reference = inner.len() > 1 || !name.is_empty();
            (is_reference && inner.chars().all(is_code) && !has_token(inner))
                .then_some((length, ""))
        }
    }
}

/// Finds `close` in `text`, skipping any references that are nested in this one.
fn closing(text: &str, open: &str, close: &str) -> Option<usize> {
    let mut ends = text.match_indices(close).map(|(at, _)| at).enumerate();
    let (_, end) =
        ends.find(|&(closed, at)| open == close || text[..at].matches(open).count() <= closed)?;
    Some(end)
}

fn leading_name(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    &text[..end.unwrap_or(text.len())]
}

/// Whether `name` is written as people write the names of variables.
fn is_conventional(name: &str) -> bool {
    let is_one_case = !name.contains(char::is_lowercase)
        || name.contains('_') && !name.contains(char::is_uppercase);
    let starts_with_letters = name.bytes().take_while(|b| !b.is_ascii_digit()).count() >= 2;
    (starts_with_letters || name.contains('_')) && is_one_case && !has_token(name)
}
