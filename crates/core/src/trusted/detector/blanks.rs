//! Recognises a value that only marks where a secret is to be filled in.
//!
//! Such a value enters the sandbox as it is, so the whole of it has to be a blank. That is stricter
//! than `values::is_placeholder`: `changeme` often is the password, and people leave the brackets
//! round a value that they have filled in.

use super::names::{Meaning, Name, is_listed};
use super::values::{has_token, is_gibberish};

const BRACKETS: [(&str, &str); 3] = [("<", ">"), ("[", "]"), ("__", "__")];
/// These say what belongs in a blank.
const CONTENT_WORDS: &str = "KEY APIKEY TOKEN SECRET PASSWORD PASS PASSPHRASE SALT STRING VALUE";
/// An instruction to the reader starts with one of these.
const OPENING_WORDS: &str = "YOUR PASTE INSERT ENTER PUT ADD REPLACE";
/// In brackets, these stand for a value that has been left out.
const OMISSION_WORDS: &str = "REDACTED HIDDEN REMOVED OMITTED REQUIRED PLACEHOLDER TODO";
/// A longer run of words may be a passphrase.
const MAX_WORDS: usize = 6;
/// Fewer zeros may be a PIN.
const MIN_ZEROS: usize = 12;

/// Whether `value`, which is assigned to `name`, is only a blank to fill in.
pub fn is_blank(name: &Name, value: &str) -> bool {
    let is_whole = |text| is_repeated_filler(text) || is_instruction(text) || is_description(text);
    // A token starts with its kind, as in `sk-ant-...`, and a password does not.
    let mut rests = std::iter::successors(strip_tag(value), |rest| strip_tag(rest)).take(3);
    is_whole(value) || name.meaning() != Meaning::Password && rests.any(is_whole)
}

/// Strips a short tag such as `sk-` from the start of `value`. Returns None if it has none.
fn strip_tag(value: &str) -> Option<&str> {
    let (kind, rest) = value.split_once(['-', '_'])?;
    let letters = kind.trim_end_matches(|c: char| c.is_ascii_digit());
    (kind.len() <= 5 && !letters.is_empty() && letters.bytes().all(|b| b.is_ascii_lowercase()))
        .then_some(rest)
}

/// Whether `value` only repeats a filler character, as in `***`, `...`, `xxxx-xxxx` or a UUID of
/// zeros.
fn is_repeated_filler(value: &str) -> bool {
    let signs = || value.chars().filter(|sign| !"-_ ".contains(*sign));
    signs().next().is_some_and(|first| {
        let least = match first {
            '…' => 1,
            '*' | '•' | '.' | 'x' | 'X' | 'Y' | 'Z' => 3,
            '0' => MIN_ZEROS,
            _ => return false,
        };
        signs().all(|sign| sign == first) && signs().count() >= least
    })
}

/// Whether `value` is an instruction, such as `your-api-key` or `paste the token here`.
fn is_instruction(value: &str) -> bool {
    let Some(words) = words(value) else {
        return false;
    };
    let content = words.strip_suffix(&["HERE".into()]).unwrap_or(&words);
    matches!(content, [first, .., last]
        if is_listed(OPENING_WORDS, first) && is_listed(CONTENT_WORDS, last))
}

/// Whether `value` is a description in brackets, such as `<random 64 character string>` or
/// `[REDACTED]`.
fn is_description(value: &str) -> bool {
    let inner = BRACKETS
        .iter()
        .find_map(|(open, close)| value.strip_prefix(open)?.strip_suffix(close));
    inner.and_then(words).is_some_and(|words| {
        let is_last = |list| words.last().is_some_and(|word| is_listed(list, word));
        is_last(CONTENT_WORDS) || is_last(OMISSION_WORDS) || is_listed(OPENING_WORDS, &words[0])
    })
}

/// Splits `text` into upper-case words, or returns None if it is more than a few plain words. A
/// small number counts as a word if the text has spaces.
fn words(text: &str) -> Option<Vec<String>> {
    let is_word = |word: &str| {
        let is_length = text.contains(' ') && word.parse::<u8>().is_ok();
        is_length
            || word.bytes().all(|byte| byte.is_ascii_alphabetic())
                && !has_token(word)
                && !is_gibberish(word)
    };
    let words = || text.split([' ', '-', '_']);
    (words().count() <= MAX_WORDS && words().all(is_word))
        .then(|| words().map(str::to_ascii_uppercase).collect())
}
