//! Separates a branch's own commits from those that it has from a main line.

use std::collections::BTreeSet;

use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::task::Task;
use ftl_core::domain::trailers::TrailerBlock;
use ftl_repo::Repo;
use ftl_repo::history::Commit;

use crate::flow::Result;

/// A branch's own commits. Its change is the difference from `base` to the last of them.
pub(super) struct BranchCommits {
    /// The latest main-line commit that the branch contains, because it started there or merged it.
    pub base: Option<CommitId>,
    /// For a fetched branch: the tips of other main lines that it has merged, and that `base`
    /// lacks. What those bring is part of the branch's change, though no approval covers it.
    pub other_bases: Vec<CommitId>,
    /// The commits, parents first. There is always at least one.
    pub commits: Vec<Commit>,
}

impl BranchCommits {
    /// Finds the commits of a branch that has no task here.
    pub fn of_fetched(repo: &Repo, name: &TaskName, tip: CommitId) -> Result<Self> {
        let has_task_trailer = |commit: &Commit| names_task(commit, &[name]);
        let mut known = repo.main_lines()?;
        let not_in_head = repo.commits(tip, &Vec::from_iter(repo.head()), &[])?;
        known.extend(repo.head().filter(|_| !not_in_head.is_empty()));
        let mut commits = Vec::new();
        if !known.is_empty() {
            commits = repo.commits(tip, &known, &[])?;
        }
        // A main line that HEAD lags behind may have merged some of the branch already.
        let own: BTreeSet<_> = commits.iter().map(|commit| commit.id).collect();
        let is_missed = |commit: &Commit| !own.contains(&commit.id) && has_task_trailer(commit);
        if commits.is_empty() || not_in_head.iter().any(is_missed) {
            commits = not_in_head;
        }
        if commits.is_empty() {
            commits = merged_commits(repo, tip, has_task_trailer)?;
        }
        Self::new(repo, commits)
    }

    /// Finds the commits on the branch of a task that started from `start`. Returns None if the
    /// branch has no commit of its own, as after a reset to main.
    pub fn of_task(
        repo: &Repo,
        task: &Task,
        start: Option<CommitId>,
        tip: CommitId,
    ) -> Result<Option<Self>> {
        let names: Vec<_> = task.rounds().map(|round| &round.name).collect();
        let mut known = Vec::from_iter(start);
        let since_start = repo.commits(tip, &known, &[])?;
        let first_with_trailer = since_start.iter().find(|commit| names_task(commit, &names));
        for line in repo.main_lines()? {
            if !repo.descends(Some(line), Some(tip))? {
                known.push(line);
            } else if let Some(first) = first_with_trailer {
                // The line has merged the branch, so only the trailers show where that began.
                known.extend(first.parents.first());
            } else {
                return Ok(None);
            }
        }
        // The user may have rebased the task's branch onto another of their branches, whose commits
        // are then not part of the change. A branch that they merged into it is part of the change.
        if let Some(first) = first_with_trailer
            && let Some(&parent) = first.parents.first()
            && repo.has_branch_between(parent, first.id)?
        {
            known.push(parent);
        }
        let commits = repo.commits(tip, &known, &[])?;
        if commits.is_empty() {
            return Ok(None);
        }
        // Other bases need no objection here, because a task's whole change is compared with what
        // the user approved.
        Ok(Some(Self {
            other_bases: Vec::new(),
            ..Self::new(repo, commits)?
        }))
    }

    fn new(repo: &Repo, commits: Vec<Commit>) -> Result<Self> {
        let own: BTreeSet<_> = commits.iter().map(|commit| commit.id).collect();
        let parents = commits.iter().flat_map(|commit| &commit.parents);
        let outside: BTreeSet<_> = parents.filter(|id| !own.contains(id)).copied().collect();
        let mut bases = repo.independent(Vec::from_iter(outside))?.into_iter();
        Ok(Self {
            base: bases.next(),
            other_bases: bases.collect(),
            commits,
        })
    }
}

/// Whether the commit's trailers name one of these tasks.
fn names_task(commit: &Commit, names: &[&TaskName]) -> bool {
    let is_named = |block: &TrailerBlock| {
        names
            .iter()
            .any(|name| name.as_str() == block.trailers.task)
    };
    TrailerBlock::all(&commit.message).iter().any(is_named)
}

/// Returns the commits of a branch that HEAD has merged: its last commit, and those just before it
/// whose trailers name the task.
fn merged_commits(
    repo: &Repo,
    tip: CommitId,
    has_task_trailer: impl Fn(&Commit) -> bool,
) -> Result<Vec<Commit>> {
    let is_merge = |commit: &Commit| commit.parents.len() > 1;
    let mut commits: Vec<Commit> = Vec::new();
    let mut next = Some(tip);
    while let Some(id) = next {
        let commit = repo.commit(id)?;
        if !has_task_trailer(&commit) && !is_merge(&commit) && !commits.iter().all(is_merge) {
            break;
        }
        let first_parent = commit.parents.first().copied();
        next = first_parent.filter(|id| repo.has_object(id.0));
        commits.push(commit);
    }
    // Merges beneath the branch's first commit belong to the main line.
    while commits.len() > 1 && commits.last().is_some_and(is_merge) {
        commits.pop();
    }
    commits.reverse();
    Ok(commits)
}
