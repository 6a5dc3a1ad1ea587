//! What models other than the agent make of a task. A model chose all of this text, after reading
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
    /// The gravest first.
    pub security_findings: Vec<Concern>,
    pub prompt_adherence: Option<Adherence>,
    /// Files that the reviewer did not see in full, because the patch is too long.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<RepoPath>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concern {
    pub severity: Severity,
    /// As the model spelled it. It may be empty, or name no file of the patch.
    pub file: String,
    pub issue: String,
}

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

/// The tester's tests. Their result is among the task's `tests`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generated {
    pub model: String,
    pub language: Language,
    /// A commit with no parent, whose tree holds `files` and nothing else.
    pub commit: CommitId,
    pub files: Vec<RepoPath>,
    /// Whether they have had their one repair.
    pub repaired: bool,
    /// Whether the user made them part of the patch.
    pub kept: bool,
}

impl Generated {
    /// What the task's ref must keep from `git gc`.
    pub fn commits(&self) -> Vec<CommitId> {
        vec![self.commit]
    }
}
