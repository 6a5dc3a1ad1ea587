//! The languages that the tester writes tests in.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A language that the tester can write tests in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Python,
    TypeScript,
    JavaScript,
    Rust,
    Go,
    Java,
    Cpp,
}

/// The error for a name that is not one of those languages.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not one of python, typescript, javascript, rust, go, java and cpp")]
pub struct UnknownLanguage(String);

impl Language {
    /// Whether the two languages share their projects and test runners. Of different languages,
    /// only TypeScript and JavaScript do.
    pub fn shares_tooling_with(self, other: Self) -> bool {
        let is_node = |language| matches!(language, Self::TypeScript | Self::JavaScript);
        self == other || (is_node(self) && is_node(other))
    }

    /// Returns a source file's language, going by its extension.
    pub fn of_file(name: &str) -> Option<Self> {
        let (_, extension) = name.rsplit_once('.')?;
        Some(match extension.to_ascii_lowercase().as_str() {
            "py" => Self::Python,
            "ts" | "tsx" | "mts" | "cts" => Self::TypeScript,
            "js" | "jsx" | "mjs" | "cjs" => Self::JavaScript,
            "rs" => Self::Rust,
            "go" => Self::Go,
            "java" => Self::Java,
            "cpp" | "cc" | "cxx" | "hpp" | "hh" | "h" => Self::Cpp,
            _ => return None,
        })
    }
}

impl FromStr for Language {
    type Err = UnknownLanguage;

    fn from_str(text: &str) -> Result<Self, UnknownLanguage> {
        Ok(match text.trim().to_ascii_lowercase().as_str() {
            "python" | "py" => Self::Python,
            "typescript" | "ts" => Self::TypeScript,
            "javascript" | "js" | "node" => Self::JavaScript,
            "rust" | "rs" => Self::Rust,
            "go" | "golang" => Self::Go,
            "java" => Self::Java,
            "cpp" | "c++" => Self::Cpp,
            _ => return Err(UnknownLanguage(text.into())),
        })
    }
}

impl fmt::Display for Language {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}
