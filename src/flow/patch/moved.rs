//! Reads a task's branch after the user has reworded, squashed, rebased or added to it, and decides
//! whether its approval still counts.

mod renew;

use std::collections::HashSet;

use gix::ObjectId;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{State, Task};
use ftl_core::domain::verdict::Level;
use ftl_repo::Repo;
use ftl_repo::tree::Edits;

use super::approve;
use super::fetched::{FetchedBranch, GatedBranch};
use super::span::BranchCommits;
use crate::flow::context::Context;
use crate::flow::{Failure, Result};

/// A task's branch that is not where approval left it.
pub struct MovedBranch {
    /// The branch as it is. A file that was allowed before needs no new answer, as long as it is
    /// still as it was approved.
    pub branch: FetchedBranch,
    /// Whether the approval still counts, because the branch makes the change that was approved.
    pub is_same_change: bool,
    /// The tree that the approved change starts from.
    old_start: ObjectId,
    /// The approved change, made to the branch's present base. It may hold conflict markers.
    expected: ObjectId,
    /// The files of `expected` that hold conflict markers.
    pub conflicts: Vec<RepoPath>,
    /// Every path that an approval of the task has allowed.
    allowed_before: Vec<RepoPath>,
}

impl MovedBranch {
    /// Reads the task's branch, if the user has moved it.
    ///
    /// Returns None if the task has no approval, or its branch is unmoved or gone. It also returns
    /// None if a main line has merged the branch in another form, because a new approval would
    /// rewrite that line's commits.
    pub fn find(context: &Context, task: &Task) -> Result<Option<Self>> {
        let repo = &context.repo;
        let rounds = task.branch_rounds();
        let Some(approved) = rounds.last().and_then(|round| round.approved_tip()) else {
            return Ok(None);
        };
        let Some(tip) = repo.branch_tip(&task.name)?.filter(|&tip| tip != approved) else {
            return Ok(None);
        };
        let mut start = rounds[0].base;
        let Some(own) = BranchCommits::of_task(repo, task, start, tip)? else {
            return Ok(None);
        };
        // Approvals that the base has merged, and has kept as they are, are not the branch's own.
        let new_start = repo.tree_of(own.base)?;
        let new_end = repo.tree_of(tip)?;
        for merged in rounds.iter().filter_map(|round| round.approved_tip()) {
            if repo.descends(own.base, Some(merged))? {
                let remerged =
                    repo.merge(repo.tree_of(start)?, new_start, repo.tree_of(merged)?)?;
                if remerged.is_clean && remerged.tree == new_start {
                    start = Some(merged);
                }
            }
        }
        let non_merges = own.commits.iter().filter(|commit| commit.parents.len() < 2);
        let approved_commits = repo.commits(approved, &Vec::from_iter(start), &[])?;
        let has_more_commits = non_merges.count() > approved_commits.len();
        let mut branch = FetchedBranch::read(context, &task.name, &task.name.branch(), own)?;

        let old_start = repo.tree_of(start)?;
        let old_end = repo.tree_of(approved)?;
        let expected = repo.merge_labelled(old_start, new_start, old_end, "approved")?;
        let is_identical = repo.diff(old_start, old_end)? == repo.diff(new_start, new_end)?;
        let is_replayed = expected.is_clean && expected.tree == new_end;
        let is_same_change =
            (is_identical && !has_more_commits) || (is_replayed && branch.objections.is_empty());

        let mut allowed_before = Vec::new();
        for round in &rounds {
            if let Some(approval) = &round.approval {
                allowed_before.extend_from_slice(&approval.allowed);
            }
            allowed_before.extend_from_slice(&round.carried);
        }
        let differing = repo.diff(expected.tree, new_end)?.into_iter();
        let differing: HashSet<_> = differing.map(|file| file.path).collect();
        // Allowing a path allows all that is below it, so a file that became a folder is not
        // allowed again.
        let files = branch.changes.iter().map(|change| &change.path);
        let is_as_approved =
            |path: &&RepoPath| !differing.iter().any(|other| other.is_within(path));
        branch.already_allowed = files
            .filter(|path| approve::covers(&allowed_before, path))
            .filter(is_as_approved)
            .cloned()
            .collect();
        let moved = Self {
            branch,
            is_same_change,
            old_start,
            expected: expected.tree,
            conflicts: expected.conflicts,
            allowed_before,
        };
        for line in repo.main_lines()? {
            if repo.descends(Some(line), Some(tip))? {
                let undone = repo.merge(new_end, old_end, new_start)?;
                let has_whole_change =
                    is_identical || (undone.is_clean && undone.tree == old_start);
                let is_still_approved = has_whole_change && !moved.needs_approval();
                return Ok(is_still_approved.then_some(moved));
            }
        }
        Ok(Some(moved))
    }

    /// Returns the moved branch only if it needs a new approval, and the task has no running or
    /// pending follow-up.
    pub fn find_needing_approval(context: &Context, task: &Task) -> Result<Option<Self>> {
        if matches!(task.state, State::Running | State::Pending) {
            return Ok(None);
        }
        Ok(Self::find(context, task)?.filter(Self::needs_approval))
    }

    /// Whether the change differs from the approved one, or a commit lacks the trailers that `ftl
    /// check` asks for.
    pub fn needs_approval(&self) -> bool {
        !self.is_same_change || !self.branch.objections.is_empty()
    }

    /// The error for a command that cannot go on until the branch is approved again.
    pub fn refusal(&self) -> Failure {
        let name = &self.branch.name;
        Failure::refused(format!(
            "`{}` moved after you approved it",
            self.branch.label
        ))
        .hint(format!(
            "`ftl review {name}` shows what differs from the approved change"
        ))
        .hint(format!(
            "`ftl approve {name}` approves the branch as it now is"
        ))
    }

    /// Returns what a review shows: the difference from the approved change, with the gate's
    /// verdicts on the branch. Returns None if there is no difference.
    pub fn difference(&self, context: &Context) -> Result<Option<GatedBranch>> {
        let repo = &context.repo;
        let now = repo.tree_of(self.branch.tip)?;
        if now == self.expected {
            return Ok(None);
        }
        let before = self.review_start(repo)?;
        let mut reading = self.reading(context)?;
        let rules = repo.tree_of(repo.head())?;
        reading.patch = repo.written_changes(rules, &repo.diff(before, now)?)?;
        reading.summary = repo.summarise(self.expected, now)?;
        Ok(Some(reading))
    }

    /// Returns the tree that a review compares the branch with: `expected`, but with the base's
    /// version of each file whose conflict would otherwise hide what the branch brings.
    fn review_start(&self, repo: &Repo) -> Result<ObjectId> {
        let differing = repo.diff(self.expected, repo.tree_of(self.branch.tip)?)?;
        let mut edits = Edits::new();
        for in_base in repo.diff(self.expected, repo.tree_of(self.branch.base)?)? {
            if !self.conflicts.contains(&in_base.path) {
                continue;
            }
            let is_hidden = match differing.iter().find(|file| file.path == in_base.path) {
                // The base deleted the file, and the branch brings it back with further edits.
                Some(on_branch) => in_base.new.is_none() && on_branch.new.is_some(),
                None => true,
            };
            if is_hidden {
                edits.insert(in_base.path, in_base.new);
            }
        }
        Ok(repo.edit(self.expected, &edits)?)
    }

    /// Returns the branch's whole change, without the holds that the user has already answered.
    pub fn reading(&self, context: &Context) -> Result<GatedBranch> {
        let mut reading = self.branch.reading(context)?;
        let is_answered = |path: &RepoPath| self.branch.already_allowed.contains(path);
        reading.findings.retain(|finding| {
            finding.level != Level::Hold || !finding.path.as_ref().is_some_and(is_answered)
        });
        Ok(reading)
    }
}

/// Returns the tip of an approved task's branch, for a command that passes its commits on. Fails if
/// the branch needs a new approval. `approved` is where the approval left the branch.
pub fn approved_tip(context: &Context, task: &Task, approved: CommitId) -> Result<CommitId> {
    match MovedBranch::find(context, task)? {
        None => Ok(approved),
        Some(moved) if moved.needs_approval() => Err(moved.refusal()),
        Some(moved) => Ok(moved.branch.tip),
    }
}
