//! One round of a task: a patch, what was found out about it, and what the user decided.

use std::ops::Deref;

use super::{Applied, Approval, ChangedPath, State};
use crate::domain::advice::{Advice, GeneratedTests};
use crate::domain::id::CommitId;
use crate::domain::path::RepoPath;
use crate::domain::test_run::TestRun;
use crate::domain::verdict::Finding;

/// The part of a task that starts anew when a follow-up comes after an approval.
#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    pub(super) decision: Decision,
    /// HEAD when the task started, or the last approved commit for a later round. None before a
    /// repository's first commit.
    pub base: Option<CommitId>,
    pub snapshot: CommitId,
    /// The snapshot plus the checked patch.
    pub commit: Option<CommitId>,
    pub changes: Vec<ChangedPath>,
    pub findings: Vec<Finding>,
    pub tests: Vec<TestRun>,
    /// What the agent was asked, or the command line.
    pub prompt: String,
    /// What was asked after `prompt`, in order.
    pub follow_ups: Vec<String>,
    /// Files whose uncommitted edits the branch needs beneath the patch.
    pub carried: Vec<RepoPath>,
    pub advice: Option<Advice>,
    pub generated: Option<GeneratedTests>,
    /// The tip of the branch that the patch was read from, if no agent of this task made it. Such
    /// a round holds the branch's whole change, so it replaces the rounds before it.
    pub from_branch: Option<CommitId>,
    /// `commit`, or else `snapshot`, as it was when the latest follow-up began.
    pub before_turn: Option<CommitId>,
    /// The files in which `ftl sync` left conflict markers that are still there.
    pub unresolved: Vec<RepoPath>,
}

/// Where a round stands. Anything may read it, and only the transitions in `life` change it.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub state: State,
    pub branch: Option<String>,
    pub approval: Option<Approval>,
    pub applied: Option<Applied>,
}

impl Round {
    pub(super) fn new(state: State, base: Option<CommitId>, snapshot: CommitId) -> Self {
        Self {
            decision: Decision {
                state,
                branch: None,
                approval: None,
                applied: None,
            },
            base,
            snapshot,
            commit: None,
            changes: Vec::new(),
            findings: Vec::new(),
            tests: Vec::new(),
            prompt: String::new(),
            follow_ups: Vec::new(),
            carried: Vec::new(),
            advice: None,
            generated: None,
            from_branch: None,
            before_turn: None,
            unresolved: Vec::new(),
        }
    }

    /// The commit that approval made of this round.
    pub fn approved_tip(&self) -> Option<CommitId> {
        self.approval.as_ref().map(|approval| approval.tip)
    }
}

/// There is no `DerefMut`, so assigning to `state` elsewhere does not compile.
impl Deref for Round {
    type Target = Decision;

    fn deref(&self) -> &Decision {
        &self.decision
    }
}
