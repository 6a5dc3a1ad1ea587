//! The main lines of history, which `ftl/*` branches start from and are merged into.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use jiff::Timestamp;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::trailers::DIGEST;

use crate::git::{parse_id, unexpected_output};
use crate::{Repo, Result};

const LOCAL_DEFAULTS: [&str; 2] = ["refs/heads/main", "refs/heads/master"];
/// The first of these that exists is the default branch of `origin`.
const ORIGIN_DEFAULTS: [&str; 3] = [
    "refs/remotes/origin/HEAD",
    "refs/remotes/origin/main",
    "refs/remotes/origin/master",
];
/// How wrong a commit's date may be, since other machines' clocks set it too.
const CLOCK_ERROR_SECONDS: i64 = 24 * 3600;

/// A local or remote-tracking branch. Its names are full ref names.
struct Branch {
    name: String,
    tip: CommitId,
    /// The branch's upstream, or an empty string if it has none.
    upstream: String,
}

fn is_ftl_branch(name: &str) -> bool {
    let on_remote = name.strip_prefix("refs/remotes/");
    name.starts_with("refs/heads/ftl/") || on_remote.is_some_and(|name| name.contains("/ftl/"))
}

impl Repo {
    /// Returns the tips of the main lines: `main`, `master`, the branch that is checked out, their
    /// upstreams, and the default branch of `origin`. Commits on these need no review, so the list
    /// never has an `ftl/*` branch, or a remote's branch that the user has merely fetched.
    pub fn main_lines(&self) -> Result<Vec<CommitId>> {
        let current = self.current_branch()?;
        let mut local = LOCAL_DEFAULTS.to_vec();
        local.extend(current.as_deref());
        let listed = self.branches(&[&local[..], &ORIGIN_DEFAULTS].concat())?;
        let named = |name: &&str| listed.iter().find(|branch| branch.name == *name);
        let mut lines: Vec<_> = local.iter().filter_map(named).collect();
        lines.extend(ORIGIN_DEFAULTS.iter().find_map(named));
        let mut tips: Vec<_> = lines.iter().map(|line| line.tip).collect();
        let upstreams: Vec<_> = lines
            .iter()
            .map(|line| line.upstream.as_str())
            .filter(|name| !name.is_empty() && !is_ftl_branch(name))
            .collect();
        if !upstreams.is_empty() {
            tips.extend(self.resolve_all(&upstreams)?.into_iter().flatten());
        }
        tips.sort();
        tips.dedup();
        Ok(tips)
    }

    /// Whether a local branch outside `ftl/` contains `parent`, but not `child`.
    pub fn has_branch_between(&self, parent: CommitId, child: CommitId) -> Result<bool> {
        let filters = [
            format!("--contains={parent}"),
            format!("--no-contains={child}"),
        ];
        let branches = self.branches(&[&filters[0], &filters[1], "refs/heads/"])?;
        Ok(!branches.is_empty())
    }

    /// Lists the branches that `git for-each-ref` selects with `arguments`. It omits `ftl/*`
    /// branches, and symbolic refs that point to one.
    fn branches(&self, arguments: &[&str]) -> Result<Vec<Branch>> {
        let call = self.git.call("for-each-ref");
        let call = call.args(["--format=%(objectname) %(refname) %(upstream) %(symref)"]);
        let listed = call.args(arguments).run()?;
        let mut branches = Vec::new();
        for line in listed.to_str_lossy().lines() {
            let [id, name, upstream, target] = Vec::from_iter(line.split(' '))[..] else {
                return Err(unexpected_output(line.as_bytes()));
            };
            if !is_ftl_branch(name) && !is_ftl_branch(target) {
                branches.push(Branch {
                    name: name.into(),
                    tip: CommitId(parse_id(id.as_bytes())?),
                    upstream: upstream.into(),
                });
            }
        }
        Ok(branches)
    }

    /// Returns the `ftl/*` branches that one of `tips` contains, named without `ftl/`.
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

    /// Returns the digests of the approvals in the history of `tips`, back to the time `since`.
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
