//! Which commits of a branch are its own, and which it has from a main line.

use std::collections::BTreeSet;

use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::task::Task;
use ftl_core::domain::trailers::Block;
use ftl_repo::Repo;
use ftl_repo::history::Commit;

use crate::flow::Result;

/// A branch's own commits. Its change is the difference from `base` to the last of them.
pub(super) struct Span {
    /// The latest commit of a main line that the branch has, by its start or by a merge.
    pub base: Option<CommitId>,
    /// For a fetched branch: the tips of other main lines that it has merged, and `base` lacks. What
    /// those bring is part of its change, though no commit of its own answers for that.
    pub other_bases: Vec<CommitId>,
    /// Parents first, and never empty.
    pub commits: Vec<Commit>,
}

impl Span {
    /// For a branch with no task here.
    pub fn of_fetched(repo: &Repo, name: &TaskName, tip: CommitId) -> Result<Self> {
        let is_marked = |commit: &Commit| is_of(commit, &[name]);
        let main_lines = repo.main_lines()?;
        let lacking = repo.commits(tip, &Vec::from_iter(repo.head()), &[])?;
        let mut known = main_lines;
        known.extend(repo.head().filter(|_| !lacking.is_empty()));
        let mut commits = Vec::new();
        if !known.is_empty() {
            commits = repo.commits(tip, &known, &[])?;
        }
        // A main line that HEAD lags behind may have merged some of the branch already.
        let own: BTreeSet<_> = commits.iter().map(|commit| commit.id).collect();
        let is_lost = |commit: &Commit| !own.contains(&commit.id) && is_marked(commit);
        if commits.is_empty() || lacking.iter().any(is_lost) {
            commits = lacking;
        }
        if commits.is_empty() {
            commits = merged_commits(repo, tip, is_marked)?;
        }
        Self::new(repo, commits)
    }

    /// For the branch of a task that started from `start`. None if the branch has nothing of its
    /// own, as after a reset to main.
    pub fn of_task(
        repo: &Repo,
        task: &Task,
        start: Option<CommitId>,
        tip: CommitId,
    ) -> Result<Option<Self>> {
        let names: Vec<_> = task.rounds().map(|round| &round.name).collect();
        let mut known = Vec::from_iter(start);
        let since_start = repo.commits(tip, &known, &[])?;
        let first_marked = since_start.iter().find(|commit| is_of(commit, &names));
        for line in repo.main_lines()? {
            if !repo.descends(Some(line), Some(tip))? {
                known.push(line);
            } else if let Some(first) = first_marked {
                // The line has merged the branch, so only the trailers show where that began.
                known.extend(first.parents.first());
            } else {
                return Ok(None);
            }
        }
        // The user may have rebased it onto any branch of theirs. One that they merge into it is
        // part of its change.
        if let Some(first) = first_marked
            && let Some(&beneath) = first.parents.first()
            && repo.has_branch_between(beneath, first.id)?
        {
            known.push(beneath);
        }
        let commits = repo.commits(tip, &known, &[])?;
        if commits.is_empty() {
            return Ok(None);
        }
        // A task's whole change is compared with what the user approved.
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
fn is_of(commit: &Commit, names: &[&TaskName]) -> bool {
    let is_named = |block: &Block| {
        names
            .iter()
            .any(|name| name.as_str() == block.trailers.task)
    };
    Block::all(&commit.message).iter().any(is_named)
}

/// The commits of a branch that HEAD has merged: its last, and the marked ones just before that.
fn merged_commits(
    repo: &Repo,
    tip: CommitId,
    is_marked: impl Fn(&Commit) -> bool,
) -> Result<Vec<Commit>> {
    let is_merge = |commit: &Commit| commit.parents.len() > 1;
    let mut commits: Vec<Commit> = Vec::new();
    let mut next = Some(tip);
    while let Some(id) = next {
        let commit = repo.commit(id)?;
        if !is_marked(&commit) && !is_merge(&commit) && !commits.iter().all(is_merge) {
            break;
        }
        next = commit
            .parents
            .first()
            .copied()
            .filter(|id| repo.has_object(id.0));
        commits.push(commit);
    }
    // Merges beneath the branch's first commit are main's.
    while commits.len() > 1 && commits.last().is_some_and(is_merge) {
        commits.pop();
    }
    commits.reverse();
    Ok(commits)
}
