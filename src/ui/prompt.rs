//! Questions. A terminal answers with one key on its own, a pipe with one line. Enter never means yes.

use std::io::{self, BufRead, IsTerminal, Read};

use console::Term;

use ftl_core::domain::io_error::{IoContext, IoError};
use ftl_core::domain::text;

use super::keyboard::{CTRL_D, Keyboard};
use super::{To, escape};

const MAX_PIPED_BYTES: u64 = 1 << 20;
/// What fails if a question gets an error.
const READ: &str = "read the input";

/// Whether a person is there to see a question and answer it.
pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Returns the value of the chosen word, which its first letter also picks, or none if input ends.
pub fn choose<T: Copy>(question: &str, choices: &[(&str, T)]) -> Result<Option<T>, IoError> {
    let question = To::Stderr.paint(escape::line(question)).bold();
    let keyboard = has_terminal()
        .then(Keyboard::take)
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
    Ok(match keyboard.burst().doing(READ)? {
        typed if typed == CTRL_D => None,
        // A late report of the cursor's position ends in `R`, so a capital is no answer.
        typed if typed.contains(char::is_uppercase) => Some(String::new()),
        typed => Some(typed),
    })
}

pub fn confirm(question: &str) -> Result<Option<bool>, IoError> {
    choose(
        &format!("{question} [y/n]"),
        &[("yes", true), ("no", false)],
    )
}

/// One trimmed line, or none if input ends. What a pipe answers is shown, as if typed.
pub fn line(question: &str) -> Result<Option<String>, IoError> {
    let is_typed = has_terminal();
    if is_typed {
        // What was typed before the question is no answer to it.
        drop(Keyboard::take().doing(READ)?);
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
    if input.read_until(b'\n', &mut bytes).doing(READ)? as u64 > MAX_PIPED_BYTES {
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

/// All of stdin.
pub fn piped_text() -> Result<String, IoError> {
    let mut bytes = Vec::new();
    if io::stdin()
        .take(MAX_PIPED_BYTES + 1)
        .read_to_end(&mut bytes)
        .doing(READ)? as u64
        > MAX_PIPED_BYTES
    {
        return Err(io::Error::other(
            "the text on stdin is over the limit of 1 MiB",
        ))
        .doing(READ);
    }
    Ok(text::decode(&bytes).into())
}
