//! Turns a task's approved rounds into the versions of one change.
//!
//! A renewed approval holds the branch's change since its base, and supersedes the rounds before
//! it. That base may have merged some of those rounds. They stay part of the task's change, because
//! the user's own branch need not have them. A round's removal of uncommitted work stays part of it
//! too, because the branch never showed that removal.

use std::collections::BTreeSet;

use gix::ObjectId;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Task;
use ftl_core::domain::trailers::Trailers;
use ftl_repo::Repo;
use ftl_repo::journal::KEPT_STEPS;

use super::commits;
use super::incoming::NOTHING_APPLIED;
use super::land::LockedWorktree;
use super::versions::{Record, Version};
use crate::flow::{Failure, Result};

/// The whole change of a task that has an approval.
pub(super) struct TaskVersions<'t> {
    /// The tree that every version starts from.
    pub start: ObjectId,
    /// Every approved form of the change, oldest first.
    pub versions: Vec<Version>,
    /// The superseded rounds that are part of the change though the branch does not show them,
    /// oldest first.
    pub in_base: Vec<&'t Task>,
}

/// An approved round that a renewed approval has replaced.
struct Superseded<'t> {
    round: &'t Task,
    tip: CommitId,
    /// Where the branch's change started at the time.
    branch_start: ObjectId,
    /// `branch_start` with the user's uncommitted edits that the branch carried.
    patch_start: ObjectId,
    /// The snapshot that the task started from, and what this round made of it. None if this round
    /// is a renewal, or comes after one.
    in_snapshot: Option<[ObjectId; 2]>,
}

impl<'t> TaskVersions<'t> {
    pub fn of(worktree: &LockedWorktree, task: &'t Task) -> Result<Self> {
        let repo = &worktree.project.repo;
        let first = task.branch_rounds()[0];
        let superseded = superseded_rounds(worktree, task)?;
        let mut start = repo.tree_of(first.snapshot)?;
        let mut in_base = Vec::new();
        let mut restored = BTreeSet::new();
        // Move the start back past each superseded round that it contains, latest first.
        for old in superseded.iter().rev() {
            let reverted = worktree.revert(old.patch_start, repo.tree_of(old.tip)?, start)?;
            if !reverted.is_clean
                && old.is_in(repo, first.base)?
                && !old.is_in(repo, worktree.head)?
            {
                return Err(Failure::refused(format!(
                    "{NOTHING_APPLIED}: `{}` builds on commits that you lack; they merged part of its change and then edited",
                    task.name
                ))
                .details(reverted.conflicts)
                .hint("bring your branch up to date, then run the command again"));
            }
            let with_work = old.restore_removed_work(worktree, reverted.tree)?;
            let files = repo.diff(reverted.tree, with_work)?;
            restored.extend(files.into_iter().map(|file| file.path));
            if with_work != worktree.aligner.align(start)? {
                in_base.insert(0, old.round);
                start = with_work;
            }
        }
        Ok(Self {
            start,
            versions: build_versions(worktree, task, &superseded, start, &restored)?,
            in_base,
        })
    }
}

impl Superseded<'_> {
    /// Returns `tree` with the uncommitted work that this round removed.
    fn restore_removed_work(&self, worktree: &LockedWorktree, tree: ObjectId) -> Result<ObjectId> {
        match self.in_snapshot {
            Some([old, new]) => Ok(worktree.revert(old, new, tree)?.tree),
            None => Ok(tree),
        }
    }

    /// Whether the history of `line` has merged or copied this round.
    fn is_in(&self, repo: &Repo, line: Option<CommitId>) -> Result<bool> {
        let digests = repo.digests_since(&Vec::from_iter(line), self.round.created)?;
        let is_copied = digest_of(repo, self.tip)?.is_some_and(|own| digests.contains(&own));
        Ok(is_copied || repo.descends(line, Some(self.tip))?)
    }
}

/// Returns each approved round with the commit that its approval made, oldest first.
fn approved_rounds(task: &Task) -> Vec<(&Task, CommitId)> {
    task.rounds()
        .filter_map(|round| Some((round, round.approved_tip()?)))
        .collect()
}

/// Returns the approved rounds that came before the latest renewal, oldest first.
fn superseded_rounds<'t>(worktree: &LockedWorktree, task: &'t Task) -> Result<Vec<Superseded<'t>>> {
    let repo = &worktree.project.repo;
    let mut rounds = approved_rounds(task);
    rounds.truncate(rounds.len() - task.branch_rounds().len());
    let mut superseded = Vec::<Superseded>::new();
    for (round, tip) in rounds {
        let mut branch_start = repo.tree_of(round.base)?;
        let patch_start;
        let mut snapshot = None;
        if round.from_branch.is_some() {
            for old in superseded.iter().rev() {
                let end = repo.tree_of(old.tip)?;
                branch_start = worktree.revert(old.patch_start, end, branch_start)?.tree;
            }
            patch_start = branch_start;
        } else if let Some(previous) = superseded.last() {
            branch_start = previous.branch_start;
            patch_start = previous.patch_start;
            snapshot = previous.in_snapshot.map(|[old, _]| old);
        } else {
            patch_start = tree_beneath_patch(repo, round)?;
            snapshot = Some(repo.tree_of(round.snapshot)?);
        }
        let approved = repo.tree_of(round.commit)?;
        superseded.push(Superseded {
            round,
            tip,
            branch_start,
            patch_start,
            in_snapshot: snapshot.map(|old| [old, approved]),
        });
    }
    Ok(superseded)
}

/// Returns `tree` with the uncommitted work that `rounds` removed from the files in `paths`.
fn with_removed_work(
    worktree: &LockedWorktree,
    tree: ObjectId,
    rounds: &[Superseded],
    paths: &BTreeSet<RepoPath>,
) -> Result<ObjectId> {
    if paths.is_empty() {
        return Ok(tree);
    }
    let repo = &worktree.project.repo;
    let mut whole = tree;
    for round in rounds.iter().rev() {
        whole = round.restore_removed_work(worktree, whole)?;
    }
    let mut files = repo.diff(tree, whole)?;
    files.retain(|file| paths.contains(&file.path));
    let edits = files.into_iter().map(|file| (file.path, file.new));
    Ok(repo.edit(tree, &edits.collect())?)
}

/// Returns the approved rounds as versions of a change to `start`, oldest first. `restored` names
/// the files in which uncommitted work was put back into `start`.
fn build_versions(
    worktree: &LockedWorktree,
    task: &Task,
    superseded: &[Superseded],
    start: ObjectId,
    restored: &BTreeSet<RepoPath>,
) -> Result<Vec<Version>> {
    let repo = &worktree.project.repo;
    let steps = repo.steps(KEPT_STEPS)?;
    let rounds = approved_rounds(task);
    let digests = repo.digests_since(&Vec::from_iter(worktree.head), rounds[0].0.created)?;
    let mut versions = Vec::new();
    // A round's digest in HEAD's history counts only if the rounds that it builds on are here too.
    let mut has_earlier_rounds = true;
    for (number, (round, tip)) in rounds.into_iter().enumerate() {
        has_earlier_rounds |= round.from_branch.is_some();
        let mut tree = repo.tree_of(round.commit)?;
        // The branch has been rewritten since, perhaps on another base.
        if let Some(old) = superseded.get(number) {
            let start_after =
                |rounds| with_removed_work(worktree, old.branch_start, rounds, restored);
            if !round.carried.is_empty() {
                let before = start_after(&superseded[..number])?;
                let carried = worktree.replay(before, tree_beneath_patch(repo, round)?, start)?;
                versions.push(Version::new(worktree, carried, None)?);
            }
            let before = start_after(&superseded[..=number])?;
            tree = worktree.replay(before, repo.tree_of(tip)?, start)?;
        }
        let source = tip.to_string();
        let step = steps
            .iter()
            .find(|step| step.source.as_ref() == Some(&source));
        let mut version = Version::new(worktree, tree, step)?;
        if has_earlier_rounds && digest_of(repo, tip)?.is_some_and(|own| digests.contains(&own)) {
            version.record = Record::Here;
        } else if round.applied.is_some() {
            version.record = version.record.max(Record::Elsewhere);
        }
        has_earlier_rounds = version.record == Record::Here;
        versions.push(version);
    }
    Ok(versions)
}

/// Returns the digest in a commit's trailers. It identifies the approval after a merge, a rebase, a
/// cherry-pick or a plain squash.
fn digest_of(repo: &Repo, tip: CommitId) -> Result<Option<String>> {
    Ok(Trailers::parse(&repo.commit(tip)?.message).and_then(|(_, digest)| digest))
}

/// Returns the tree that an approved round's commits start from, with any edits that it carried.
fn tree_beneath_patch(repo: &Repo, round: &Task) -> Result<ObjectId> {
    let own = commits::of_round(repo, round)?;
    let parent = own.first().and_then(|first| first.parents.first().copied());
    Ok(repo.tree_of(parent)?)
}
