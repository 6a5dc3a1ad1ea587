//! What the gate says about a change, in the form that JSON output and task records carry.

use serde::{Deserialize, Serialize};

use super::path::RepoPath;
use super::rule::RuleId;

/// Work that is left out of the commit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Withheld {
    /// As `RepoPath` displays it. A folder ends in `/`.
    pub path: String,
    pub rule: RuleId,
}

impl Withheld {
    pub fn repo_path(&self) -> Option<RepoPath> {
        RepoPath::from_quoted(self.path.trim_end_matches('/')).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Approval is refused until the path is fixed or skipped.
    Block,
    /// Approval needs a yes for the path.
    Hold,
    Warn,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    pub level: Level,
    pub rule: RuleId,
    /// None for a finding in a commit message.
    pub path: Option<RepoPath>,
    pub line: Option<u32>,
    /// Never holds the secret that was found.
    pub message: String,
}

impl Finding {
    /// Everything but the level.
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

/// Requests to one host that the proxy refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denied {
    pub host: String,
    pub count: u64,
}
