//! Asks the user questions. On a terminal the answer is one key on its own, and from a pipe it is
//! one line. Enter never means yes.

use std::io::{self, BufRead, IsTerminal, Read};

use console::Term;

use ftl_core::domain::io_error::{IoContext, IoError};
use ftl_core::domain::text;

use super::keyboard::{CTRL_D, Keyboard};
use super::{To, escape};

const MAX_PIPED_BYTES: u64 = 1 << 20;
/// The action that an error message names if reading an answer fails.
const READ: &str = "read the input";

/// Whether a person is there to see a question and answer it.
pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks until the answer is one of the words in `choices`, or its first letter, and returns that
/// word's value. Returns `None` if the input ends.
pub fn choose<T: Copy>(question: &str, choices: &[(&str, T)]) -> Result<Option<T>, IoError> {
    let question = To::Stderr.paint(escape::line(question)).bold();
    let keyboard = has_terminal()
        .then(Keyboard::open)
        .transpose()
        .doing(READ)?;
    To::Stderr.write(format!("{question} "));
    loop {
        let Some(answer) = next_answer(keyboard.as_ref())? else {
            To::Stderr.write("\n");
            return Ok(None);
        };
        let answer = answer.to_lowercase();
        let is_meant = |word: &str| answer == word || answer == word[..1];
        if let Some((word, value)) = choices.iter().find(|(word, _)| is_meant(word)) {
            To::Stderr.write(format!("{word}\n"));
            return Ok(Some(*value));
        }
        if !has_terminal() && !answer.is_empty() {
            To::Stderr.write(format!(
                "`{}` is not an answer\n{question} ",
                escape::line(&answer)
            ));
        }
    }
}

fn next_answer(keyboard: Option<&Keyboard>) -> Result<Option<String>, IoError> {
    let Some(keyboard) = keyboard else {
        return next_line();
    };
    Ok(match keyboard.read_burst().doing(READ)? {
        typed if typed == CTRL_D => None,
        // A terminal's late report of the cursor's position ends in `R`, so ignore capitals.
        typed if typed.contains(char::is_uppercase) => Some(String::new()),
        typed => Some(typed),
    })
}

/// Asks for a yes or a no. Returns `None` if the input ends.
pub fn confirm(question: &str) -> Result<Option<bool>, IoError> {
    choose(
        &format!("{question} [y/n]"),
        &[("yes", true), ("no", false)],
    )
}

/// Asks for one line and trims it. Returns `None` if the input ends. An answer from a pipe is
/// echoed, as if it had been typed.
pub fn line(question: &str) -> Result<Option<String>, IoError> {
    let is_typed = has_terminal();
    if is_typed {
        // Drop the keys that were typed before the question, since they do not answer it.
        drop(Keyboard::open().doing(READ)?);
    }
    To::Stderr.write(format!(
        "{} ",
        To::Stderr.paint(escape::line(question)).bold()
    ));
    let answer = next_line()?;
    if !is_typed || answer.is_none() {
        To::Stderr.write(escape::line(answer.as_deref().unwrap_or_default()) + "\n");
    }
    Ok(answer)
}

/// The next line of stdin, trimmed.
pub fn next_line() -> Result<Option<String>, IoError> {
    let mut bytes = Vec::new();
    let mut input = io::stdin().lock().take(MAX_PIPED_BYTES + 1);
    let length = input.read_until(b'\n', &mut bytes).doing(READ)?;
    if length as u64 > MAX_PIPED_BYTES {
        return Err(io::Error::other(
            "a line on stdin is over the limit of 1 MiB",
        ))
        .doing(READ);
    }
    if bytes.contains(&0) {
        return Err(io::Error::other(
            "stdin holds UTF-16 or binary data, and not UTF-8 text",
        ))
        .doing(READ);
    }
    Ok((!bytes.is_empty()).then(|| text::decode(&bytes).trim().into()))
}

/// Reads a value without showing it.
pub fn hidden(question: &str) -> Result<String, IoError> {
    if !has_terminal() {
        return piped_text();
    }
    To::Stderr.write(format!("{} ", escape::line(question)));
    Term::stderr().read_secure_line().doing(READ)
}

/// Reads all of stdin as text.
pub fn piped_text() -> Result<String, IoError> {
    let mut bytes = Vec::new();
    let mut input = io::stdin().take(MAX_PIPED_BYTES + 1);
    let length = input.read_to_end(&mut bytes).doing(READ)?;
    if length as u64 > MAX_PIPED_BYTES {
        return Err(io::Error::other(
            "the text on stdin is over the limit of 1 MiB",
        ))
        .doing(READ);
    }
    Ok(text::decode(&bytes).into())
}
