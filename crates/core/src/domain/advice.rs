//! What the reviewer and the tester add to a task. A model chose all of this text after reading
//! what the agent wrote, so it is shown escaped and decides nothing.

use serde::{Deserialize, Serialize};

use super::id::CommitId;
use super::language::Language;
use super::path::RepoPath;

/// The reviewer's opinion of the patch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advice {
    pub model: String,
    /// Why there is no opinion. The other fields are then empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub summary: String,
    /// The reviewer's concerns, the most severe first.
    pub security_findings: Vec<Concern>,
    pub prompt_adherence: Option<Adherence>,
    /// Files that the reviewer did not see in full, because the patch is too long.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<RepoPath>,
}

/// A security problem that the reviewer sees in the patch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concern {
    pub severity: Severity,
    /// The file as the model spelled it. It may be empty, or name no file of the patch.
    pub file: String,
    pub issue: String,
}

/// How serious the reviewer thinks a concern is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    High,
    Medium,
    Low,
}

impl std::fmt::Display for Severity {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(out)
    }
}

/// Whether the patch does what was asked, and no more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adherence {
    pub followed: bool,
    pub notes: String,
}

/// The tests that the tester wrote. Their result is among the task's `tests`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GeneratedTests {
    pub model: String,
    pub language: Language,
    /// A commit with no parent, whose tree holds `files` and nothing else.
    pub commit: CommitId,
    pub files: Vec<RepoPath>,
    /// Whether the tester has used its one chance to repair them.
    pub repaired: bool,
    /// Whether the user made them part of the patch.
    pub kept: bool,
}

impl GeneratedTests {
    /// Returns the commits that the task's ref must keep from `git gc`.
    pub fn commits(&self) -> Vec<CommitId> {
        vec![self.commit]
    }
}
