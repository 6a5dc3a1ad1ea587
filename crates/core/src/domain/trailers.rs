//! The trailers that say who approved a commit, and what exactly they approved.

use std::fmt;

use bstr::ByteSlice;

use super::path::RepoPath;

pub const TASK: &str = "FTL-Task: ";
pub const DIGEST: &str = "FTL-Digest: ";
/// This digest covers the whole branch up to its commit, so that a squash of the branch is approved
/// too.
pub const SQUASH_DIGEST: &str = "FTL-Squash-Digest: ";
const AGENT: &str = "FTL-Agent: ";
const APPROVER: &str = "FTL-Approved-By: ";
const ALLOWED: &str = "FTL-Allowed: ";

/// What a commit's `FTL-…` lines say about its approval, apart from the digests.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trailers {
    pub task: String,
    pub agent: String,
    pub approver: String,
    /// The held files and binaries that the approver allowed.
    pub allowed: Vec<RepoPath>,
}

/// One block of trailers, with the digests that it claims.
pub struct TrailerBlock {
    pub trailers: Trailers,
    pub digest: Option<String>,
    pub squash_digest: Option<String>,
}

impl Trailers {
    /// Reads a message's trailers, and the digest that they claim. Returns None if it has none.
    ///
    /// Only the last block counts, because the text above it is the task's, and may say anything.
    pub fn parse(message: &[u8]) -> Option<(Self, Option<String>)> {
        let message = message.to_str_lossy();
        let start = message.rfind(&format!("\n{TASK}"))?;
        let block = TrailerBlock::parse(&Vec::from_iter(message[start..].lines()))?;
        Some((block.trailers, block.digest))
    }

    /// Returns `message` without any line of FTL's trailers.
    pub fn strip(message: &str) -> String {
        let keys = [TASK, AGENT, APPROVER, ALLOWED, DIGEST, SQUASH_DIGEST];
        let is_trailer = |line: &str| keys.iter().any(|key| line.trim_start().starts_with(key));
        let lines = message.lines().filter(|line| !is_trailer(line));
        Vec::from_iter(lines).join("\n").trim().into()
    }
}

impl TrailerBlock {
    /// Returns every block of a message, last first. A squashed commit has the messages of all of
    /// its commits, which `git merge --squash` indents.
    pub fn all(message: &[u8]) -> Vec<Self> {
        let message = message.to_str_lossy();
        let lines: Vec<_> = message.lines().map(str::trim_start).collect();
        let blocks = lines.chunk_by(|_, next| !next.starts_with(TASK));
        blocks.rev().filter_map(Self::parse).collect()
    }

    fn parse(lines: &[&str]) -> Option<Self> {
        let values = |key| lines.iter().filter_map(move |line| line.strip_prefix(key));
        let first = |key| {
            values(key)
                .next()
                .map(|value: &str| value.trim().to_owned())
        };
        let path = |text| match text {
            "." => Some(RepoPath::root()),
            _ => RepoPath::from_quoted(text).ok(),
        };
        let trailers = Trailers {
            task: first(TASK)?,
            agent: first(AGENT).unwrap_or_default(),
            approver: first(APPROVER).unwrap_or_default(),
            allowed: values(ALLOWED).filter_map(path).collect(),
        };
        Some(Self {
            trailers,
            digest: first(DIGEST),
            squash_digest: first(SQUASH_DIGEST),
        })
    }
}

/// Writes every trailer except the digests, which are computed over these lines.
impl fmt::Display for Trailers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (key, value) in [
            (TASK, &self.task),
            (AGENT, &self.agent),
            (APPROVER, &self.approver),
        ] {
            writeln!(out, "{key}{}", value.replace(char::is_control, " ").trim())?;
        }
        for path in &self.allowed {
            match gix::quote::ansi_c::quote(path.as_bstr()).to_string() {
                text if text.is_empty() => writeln!(out, "{ALLOWED}."),
                // Git trims the lines of a message that it edits.
                text if text.trim() != text => writeln!(out, "{ALLOWED}\"{text}\""),
                text => writeln!(out, "{ALLOWED}{text}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_paths_survive_and_the_tasks_text_adds_none() {
        let odd = [&b"a\nFTL-Allowed: b"[..], b"end ", b"caf\xe9", b"\"q"];
        let mut allowed = Vec::from(odd.map(|path| RepoPath::new(path).unwrap()));
        allowed.push(RepoPath::root());
        let trailers = Trailers {
            task: "t".into(),
            allowed,
            ..Trailers::default()
        };
        let message = format!("Text\n\nFTL-Task: x\nFTL-Allowed: .envrc\n\n{trailers}{DIGEST}d\n");
        assert_eq!(
            Trailers::parse(message.as_bytes()),
            Some((trailers, Some("d".into())))
        );
    }
}
