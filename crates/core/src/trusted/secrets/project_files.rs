//! Decides what the sandbox gets for each of the project's env files: the file as it is, the file
//! with shadows, or nothing.

use std::collections::HashMap;

use super::env_file::{self, Code, Contents};
use super::variables::{Role, Variable, precedence};
use super::{EnvFile, VaultOptions, VaultSources};
use crate::trusted::detector::names::{Meaning, Name};
use crate::trusted::detector::{self, values};
use crate::trusted::known::KnownSecrets;

/// An env file, parsed.
pub(super) struct ProjectFile<'a> {
    pub file: &'a EnvFile,
    /// Its path, as `Variable::source` spells it.
    pub source: String,
    contents: Contents,
    /// Whether secrets from a store take its place.
    is_replaced: bool,
}

pub(super) fn read<'a>(sources: &VaultSources<'a>, extras: &VaultOptions) -> Vec<ProjectFile<'a>> {
    let parse = |file: &'a EnvFile| ProjectFile {
        file,
        source: file.path.to_string(),
        contents: env_file::parse(&file.content),
        is_replaced: extras.fetched.is_some() && precedence(file) == Some(2),
    };
    sources.env_files.iter().map(parse).collect()
}

impl ProjectFile<'_> {
    /// Returns the file's variables, and then the values in its comments and on lines that cannot
    /// be parsed. Those are only searched for.
    pub fn variables(&self) -> Vec<Variable<'_>> {
        let entries = &self.contents.entries;
        let last_lines: HashMap<_, _> = entries.iter().map(|entry| &entry.name).zip(0..).collect();
        let is_loaded =
            self.file.visible && self.file.unread.is_none() && self.contents.problem.is_none();
        let role = if self.is_replaced {
            Role::Unused
        } else {
            Role::InFile(self.file)
        };
        let mut variables = Vec::new();
        for (position, entry) in entries.iter().enumerate() {
            variables.push(Variable {
                written: Some(&entry.written),
                committed: &self.file.committed,
                is_loaded: is_loaded && last_lines[&entry.name] == position,
                ..Variable::new(&entry.name, &entry.value, &self.source, role)
            });
        }
        let commented_out = self.private_comments().map(|comment| {
            env_file::parse(comment.trim_start_matches(['#', ' ', '\t']).as_bytes())
        });
        let commented_out = commented_out
            .flat_map(|contents| contents.entries)
            .map(|entry| (entry.name, entry.value));
        for (name, value) in self.contents.guesses.iter().cloned().chain(commented_out) {
            variables.push(Variable {
                committed: &self.file.committed,
                ..Variable::new(&name, &value, &self.source, Role::Unused)
            });
        }
        variables
    }

    /// Returns the comments and unparsable lines that are not committed, and so may be private.
    fn private_comments(&self) -> impl Iterator<Item = &str> {
        let comments = self.contents.lines.iter().map(|line| line.comment.as_str());
        comments.filter(|comment| !self.is_public(comment))
    }

    fn is_public(&self, comment: &str) -> bool {
        self.file.committed.contains(comment.trim())
    }

    /// Returns why the whole file stays out of the sandbox, or None if it enters. `is_plain` says
    /// that all its values are plain.
    pub fn reason_to_hide(&self, is_plain: bool, known: &KnownSecrets) -> Option<&'static str> {
        if !self.file.visible || self.is_replaced {
            Some(".ftlignore lists the file, or it is not checked out")
        } else if self.file.unread.is_some() {
            Some("the file cannot be read whole")
        } else if self.contents.problem.is_some() && !(is_plain && self.is_harmless_as_text(known))
        {
            Some("the file has an ambiguous line")
        } else {
            None
        }
    }

    /// What the user should know about a file that cannot be used as usual.
    pub fn notice(&self, is_hidden: bool) -> Option<String> {
        let path = &self.source;
        if !self.file.visible || self.is_replaced {
            return None;
        }
        if let Some(reason) = self.file.unread {
            return Some(format!("{path} stays out of the sandbox: {reason}."));
        }
        let (line, problem) = self.contents.problem?;
        Some(if is_hidden {
            format!(
                "{path}, line {line}: {problem}. The file stays out of the sandbox until you fix the line."
            )
        } else {
            format!(
                "{path}, line {line}: {problem}. The file holds no secret and enters as it is, but sets no variable."
            )
        })
    }

    /// Returns the content that the sandbox gets. `seen` pairs each of the file's variables with
    /// what the sandbox sees of it.
    pub fn for_sandbox(&self, seen: &[(&Variable, &str)], known: &KnownSecrets) -> Vec<u8> {
        let is_unchanged = seen
            .iter()
            .all(|(variable, value)| variable.value == *value);
        if is_unchanged && self.is_harmless_as_text(known) {
            return self.file.content.to_vec();
        }
        let mut entries = self.contents.entries.iter().zip(seen);
        let mut text = String::new();
        for line in &self.contents.lines {
            let code = match &line.code {
                Code::Nothing => None,
                Code::Name(name) => Some(name.clone()),
                Code::Entry => entries
                    .next()
                    .map(|(entry, (_, value))| entry.with_value(value)),
            };
            // People keep old keys in comments.
            let is_kept =
                self.is_public(&line.comment) && !known.holds_real_value(line.comment.as_bytes());
            if code.is_some() || is_kept {
                let comment = if is_kept { line.comment.as_str() } else { "" };
                text.extend([&code.unwrap_or_default(), comment, "\n"]);
            }
        }
        if !crate::domain::text::decode(&self.file.content).ends_with(['\n', '\r']) {
            text.pop();
        }
        text.into()
    }

    /// Whether the file shows no sign of a secret outside the values of its variables.
    fn is_harmless_as_text(&self, known: &KnownSecrets) -> bool {
        let may_hold_secret = |comment: &str| {
            let is_sensitive = |word| {
                matches!(
                    Name::new(word).meaning(),
                    Meaning::Password | Meaning::Secret | Meaning::Unclear
                )
            };
            let mut words = comment.split(|c: char| c.is_whitespace() || "=:".contains(c));
            words.any(|word| {
                is_sensitive(word)
                    || values::has_token(word)
                    || values::is_real_password(word)
                    || word.contains('@')
            })
        };
        let is_linted_clean = || {
            let text = crate::domain::text::decode(&self.file.content);
            detector::suspects(Some(&self.file.path), text.as_bytes()).is_empty()
        };
        !self.private_comments().any(may_hold_secret)
            && !known.holds_real_value(&self.file.content)
            && (self.contents.problem.is_none() || is_linted_clean())
    }
}
