//! What the gate says about a change and what the proxy denied, in the form that JSON output and
//! task records carry.

use serde::{Deserialize, Serialize};

use super::path::RepoPath;
use super::rule::RuleId;

/// A file or folder that the gate keeps out of the patch, and the rule that does so.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Withheld {
    /// The path as `RepoPath` displays it. A folder ends in `/`.
    pub path: String,
    pub rule: RuleId,
}

impl Withheld {
    pub fn repo_path(&self) -> Option<RepoPath> {
        RepoPath::from_quoted(self.path.trim_end_matches('/')).ok()
    }
}

/// The effect that a finding has on approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Approval is refused until the path is fixed or skipped.
    Block,
    /// Approval needs a yes for the path.
    Hold,
    /// The finding is shown in the review, and stops nothing.
    Warn,
}

/// One block, hold or warning, with its rule and place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    pub level: Level,
    pub rule: RuleId,
    /// The file that the finding is about, or None if it is about a commit message.
    pub path: Option<RepoPath>,
    pub line: Option<u32>,
    /// The explanation for the user. It never contains the secret that was found.
    pub message: String,
}

impl Finding {
    /// Formats the place, the rule and the message, without the level.
    pub fn description(&self) -> String {
        let place = self
            .path
            .as_ref()
            .map_or("commit message".into(), RepoPath::to_string);
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{place}{line} [{}] {}", self.rule, self.message)
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}: {}", self.level, self.description())
    }
}

/// The number of requests to one host that the proxy denied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denied {
    pub host: String,
    pub count: u64,
}
