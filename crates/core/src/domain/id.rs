//! Names and identifiers. Each is checked when it is parsed.

use std::str::FromStr;
use std::{fmt, io};

use gix::ObjectId;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::io_error::{IoContext, IoError};

const MAX_NAME_LENGTH: usize = 80;
const MAX_SLUG_LENGTH: usize = 40;

/// Why a text is not a valid name or id.
#[derive(Debug, thiserror::Error)]
pub enum IdError {
    #[error(
        "a task name is up to {MAX_NAME_LENGTH} letters, digits, `-`, `_` and `.`, \
         starts with a letter or digit, and must be valid in a branch name"
    )]
    TaskName,
    #[error("expected a hexadecimal id")]
    Hexadecimal,
}

/// A task's name. It is safe to use unquoted in a ref, a file name and a shell command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TaskName(String);

impl TaskName {
    /// Makes a name from the first words of `text`.
    pub fn slug(text: &str) -> Self {
        let plain: String = text
            .nfkd()
            .filter(|&letter| !unicode_normalization::char::is_combining_mark(letter))
            .collect();
        let mut slug = String::new();
        let words = plain.split(|letter: char| !letter.is_ascii_alphanumeric());
        for word in words.filter(|word| !word.is_empty()) {
            if !slug.is_empty() {
                if slug.len() + 1 + word.len() > MAX_SLUG_LENGTH {
                    break;
                }
                slug.push('-');
            }
            slug.push_str(&word[..word.len().min(MAX_SLUG_LENGTH)].to_ascii_lowercase());
        }
        Self(if slug.is_empty() { "task".into() } else { slug })
    }

    /// Returns a variant of this name, for when it is taken. The suffix starts with a letter, so
    /// that it cannot be mistaken for the number of an attempt.
    pub fn with_suffix(&self, token: &Token) -> Self {
        Self(format!("{}-x{}", self.0, &token.0[..4]))
    }

    /// Returns the name of an attempt or a fork of this task.
    pub fn numbered(&self, number: u32) -> Result<Self, IdError> {
        Self::try_from(format!("{self}-{number}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the name of the task's branch.
    pub fn branch(&self) -> String {
        format!("ftl/{self}")
    }
}

impl TryFrom<String> for TaskName {
    type Error = IdError;

    fn try_from(name: String) -> Result<Self, IdError> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        let is_valid = name.len() <= MAX_NAME_LENGTH
            && name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
            && name.chars().all(is_plain)
            && gix::validate::tag::name(name.as_str().into()).is_ok();
        is_valid.then_some(Self(name)).ok_or(IdError::TaskName)
    }
}

/// Also accepts the name of the task's branch, `ftl/NAME`.
impl FromStr for TaskName {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        Self::try_from(text.strip_prefix("ftl/").unwrap_or(text).to_owned())
    }
}

impl fmt::Display for TaskName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0)
    }
}

/// A random id of sixteen hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Token(String);

impl Token {
    pub fn random() -> Result<Self, IoError> {
        let number = getrandom::u64()
            .map_err(|error| io::Error::other(error.to_string()))
            .doing("get a random number")?;
        Ok(Self(format!("{number:016x}")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Token {
    type Error = IdError;

    fn try_from(text: String) -> Result<Self, IdError> {
        let is_valid = text.len() == 16 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_valid.then_some(Self(text)).ok_or(IdError::Hexadecimal)
    }
}

/// The id of a git commit. It is stored in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CommitId(pub ObjectId);

impl TryFrom<String> for CommitId {
    type Error = IdError;

    fn try_from(text: String) -> Result<Self, IdError> {
        let id = ObjectId::from_hex(text.as_bytes());
        id.map(Self).map_err(|_| IdError::Hexadecimal)
    }
}

impl From<CommitId> for String {
    fn from(id: CommitId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for CommitId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slug_is_the_first_words_in_plain_letters() {
        for (text, slug) in [
            ("add a login form", "add-a-login-form"),
            ("  Fix: the café's `rm -rf`!\n", "fix-the-cafe-s-rm-rf"),
            ("登录", "task"),
            (&"word ".repeat(20), &["word"; 8].join("-")),
            (&"x".repeat(99), &"x".repeat(40)),
        ] {
            assert_eq!(TaskName::slug(text).as_str(), slug);
            assert!(slug.parse::<TaskName>().is_ok());
        }
    }

    #[test]
    fn names_that_a_ref_or_a_shell_would_misread_are_refused() {
        for bad in ["", "-x", "a/b", "a..b", "a.lock", "a.", "a b", "$(x)"] {
            assert!(bad.parse::<TaskName>().is_err(), "{bad:?}");
        }
        assert_eq!("ftl/v1.2_A".parse::<TaskName>().unwrap().as_str(), "v1.2_A");
    }
}
