//! The main lines of history, which `ftl/*` branches start from and are merged into.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use jiff::Timestamp;

use crate::domain::id::CommitId;
use crate::domain::trailers::DIGEST;
use crate::repo::git::parse_id;
use crate::repo::{Repo, Result};

const DEFAULT_BRANCHES: [&str; 5] = [
    "refs/heads/main",
    "refs/heads/master",
    "refs/remotes/*/HEAD",
    "refs/remotes/*/main",
    "refs/remotes/*/master",
];
/// Commits are dated by the clocks of other machines too.
const CLOCK_ERROR_SECONDS: i64 = 24 * 3600;

impl Repo {
    /// The tips of the default branches, here and on each remote, and of the branch that is
    /// checked out, unless that is an `ftl/*` branch.
    pub fn main_lines(&self) -> Result<Vec<CommitId>> {
        let call = self.git.call("for-each-ref");
        let call = call.args(["--format=%(objectname) %(refname)"]);
        let listed = call.args(DEFAULT_BRANCHES).run()?;
        let mut tips = Vec::new();
        for (id, name) in listed.lines().filter_map(|line| line.split_once_str(" ")) {
            if !name.contains_str("/ftl/") {
                tips.push(CommitId(parse_id(id)?));
            }
        }
        let current = self.current_branch()?;
        if current.is_some_and(|name| !name.starts_with("refs/heads/ftl/")) {
            tips.extend(self.head());
        }
        tips.sort();
        tips.dedup();
        Ok(tips)
    }

    /// The names under `ftl/` of the branches that one of `tips` contains.
    pub fn branches_merged_into(&self, tips: &[CommitId]) -> Result<BTreeSet<String>> {
        if tips.is_empty() {
            return Ok(BTreeSet::new());
        }
        let call = self.git.call("for-each-ref");
        let listed = call
            .args(tips.iter().map(|tip| format!("--merged={tip}")))
            .args(["--format=%(refname:lstrip=3)", "refs/heads/ftl/"])
            .run()?;
        Ok(listed
            .lines()
            .map(|name| name.to_str_lossy().into())
            .collect())
    }

    /// The digests of the approvals in the history of `tips`, back to `since`.
    pub fn digests_since(&self, tips: &[CommitId], since: Timestamp) -> Result<BTreeSet<String>> {
        if tips.is_empty() {
            return Ok(BTreeSet::new());
        }
        let since = since.as_second() - CLOCK_ERROR_SECONDS;
        let call = self.git.call("rev-list");
        let messages = call
            .args(["--format=%B", "--fixed-strings", "--grep", DIGEST])
            .args([format!("--max-age={since}")])
            .args(tips.iter().map(CommitId::to_string))
            .args(["--"])
            .run()?;
        let messages = messages.to_str_lossy();
        let lines = messages.lines().map(str::trim);
        let digests = lines.filter_map(|line| line.strip_prefix(DIGEST));
        Ok(digests.map(String::from).collect())
    }
}
