//! Makes the commits that approving a round puts on the task's branch.

use std::collections::HashSet;

use bstr::ByteSlice;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Task;
use ftl_core::domain::trailers::Trailers;
use ftl_repo::Repo;
use ftl_repo::approval::{ApprovedCommit, GatedTree};
use ftl_repo::history::Commit;

use super::approve::{carried_text, checked_out_refusal, trailers};
use super::message::TypedMessage;
use crate::flow::{Failure, Result};

/// What the trailers say in place of an agent's name, for a commit of the user's own edits.
const NO_AGENT: &str = "none";

/// A commit that is yet to be made.
pub(super) struct PlannedCommit {
    tree: GatedTree,
    text: String,
    is_typed: bool,
    trailers: Trailers,
}

impl PlannedCommit {
    /// The commit that holds the round's patch.
    pub fn patch(task: &Task, tree: GatedTree, text: String, allowed: Vec<RepoPath>) -> Self {
        let trailers = trailers(task, allowed);
        Self {
            tree,
            text,
            is_typed: false,
            trailers,
        }
    }

    /// The same, with a message that the user typed.
    pub fn typed(
        task: &Task,
        tree: GatedTree,
        message: &TypedMessage,
        allowed: Vec<RepoPath>,
    ) -> Self {
        Self {
            is_typed: true,
            ..Self::patch(task, tree, message.as_str().into(), allowed)
        }
    }

    /// The commit that holds the user's uncommitted edits. It allows all of its files, because
    /// their holds have been answered and any binary is the user's own.
    pub fn carried(task: &Task, tree: GatedTree) -> Self {
        let mut planned = Self::patch(task, tree, carried_text(&task.name), task.carried.clone());
        planned.trailers.agent = NO_AGENT.into();
        planned
    }
}

/// The result of committing a round.
pub(super) struct Committed {
    /// The round's last commit, made on top of what was approved before.
    pub approved: CommitId,
    /// The branch's present tip, or None if there is no branch.
    pub old_tip: Option<CommitId>,
    /// Where the branch must move to. That is `approved`, unless the user has moved the branch. In
    /// that case the same commits are made again on top of the user's.
    pub new_tip: CommitId,
}

/// Makes the planned commits. It moves no ref.
pub(super) fn commit_round(
    repo: &Repo,
    task: &Task,
    planned: &[PlannedCommit],
) -> Result<Committed> {
    let parent = task.from_branch.or(task.base);
    let rounds = task.branch_rounds();
    let branch_base = rounds.first().map_or(task.base, |round| round.base);
    let start = repo.tree_of(branch_base)?;
    let commit = |plan: &PlannedCommit, tree: GatedTree, parent| {
        repo.commit_approved(ApprovedCommit {
            branch_start: (tree.id() == plan.tree.id()).then_some(start),
            is_typed: plan.is_typed,
            ..ApprovedCommit::new(tree, parent, &plan.text, plan.trailers.clone())
        })
    };
    let no_commit = || Failure::refused(format!("`{}` has no changes to approve", task.name));
    let mut approved = parent;
    for plan in planned {
        approved = Some(commit(plan, plan.tree, approved)?);
    }
    let approved = approved.ok_or_else(no_commit)?;
    let old_tip = repo.branch_tip(&task.name)?;
    let mut committed = Committed {
        approved,
        old_tip,
        new_tip: approved,
    };
    let Some(old_tip) = old_tip else {
        return Ok(committed);
    };
    // An interrupted approval may already have moved the branch.
    if has_same_content(repo, old_tip, approved)? {
        return Ok(committed);
    }
    let branch = task.name.branch();
    let rename_hint = format!("rename it with `git branch -m {branch} NEW`, and approve again");
    let is_tasks_branch = task.from_branch.is_some()
        || task
            .earlier
            .last()
            .is_some_and(|round| round.name == task.name);
    if !is_tasks_branch {
        return Err(
            Failure::refused(format!("`{branch}` already exists, and holds other work"))
                .hint(rename_hint),
        );
    }
    if repo.is_checked_out(&branch)? {
        return Err(checked_out_refusal(&task.name));
    }
    if Some(old_tip) == parent {
        return Ok(committed);
    }

    // The user has moved the branch, so make the commits again on top of it.
    committed.new_tip = old_tip;
    let mut before = repo.tree_of(parent)?;
    for plan in planned {
        let onto = repo.tree_of(committed.new_tip)?;
        let merged = repo.merge_gated(before, onto, plan.tree, task.name.as_str())?;
        // Rename detection can take the patch to a file that nobody reviewed.
        let named = repo.diff(before, plan.tree.id())?.into_iter();
        let named: HashSet<_> = named.map(|file| file.path).collect();
        let changed = repo
            .diff(onto, merged.tree.id())?
            .into_iter()
            .map(|file| file.path);
        let mut conflicts = merged.conflicts;
        conflicts.extend(changed.filter(|path| !named.contains(path)));
        if !merged.is_clean || !conflicts.is_empty() {
            return Err(Failure::refused(format!(
                "`{branch}` moved after you approved it, and the follow-up conflicts with that in"
            ))
            .details(conflicts)
            .hint(format!(
                "{rename_hint}; then merge the two branches with git"
            )));
        }
        committed.new_tip = commit(plan, merged.tree, Some(committed.new_tip))?;
        before = plan.tree.id();
    }
    Ok(committed)
}

/// Returns the commits that hold an approved round's patch, oldest first. They do not include one
/// that carries the user's uncommitted edits.
pub fn of_round(repo: &Repo, round: &Task) -> Result<Vec<Commit>> {
    let Some(tip) = round.approved_tip() else {
        return Ok(Vec::new());
    };
    let mut commits = repo.commits(tip, &Vec::from_iter(round.base), &[])?;
    let carried = carried_text(&round.name);
    // A kept commit could have the same text, but its trailers name the agent.
    let is_carried = |commit: &Commit| {
        let trailers = Trailers::parse(&commit.message);
        text_of(commit) == carried && trailers.is_some_and(|(found, _)| found.agent == NO_AGENT)
    };
    commits.retain(|commit| commit.parents.len() < 2 && !is_carried(commit));
    Ok(commits)
}

/// Returns a commit's message without FTL's trailers.
pub fn text_of(commit: &Commit) -> String {
    Trailers::strip(&commit.message.to_str_lossy())
}

/// Whether two commits have the same tree and the same message.
fn has_same_content(repo: &Repo, one: CommitId, other: CommitId) -> Result<bool> {
    let one = repo.commit(one)?;
    let other = repo.commit(other)?;
    Ok(one.tree == other.tree && one.message == other.message)
}
