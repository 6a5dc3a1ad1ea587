//! Marks a task as applied if the user has merged its branch with git instead of `ftl apply`.

use std::collections::BTreeSet;

use ftl_core::domain::task::{Landing, State, Task};
use ftl_core::domain::trailers::Trailers;
use ftl_repo::tasks::Stored;
use ftl_repo::{Repo, RepoError};

use crate::flow::Result;
use crate::flow::context::Project;

/// Returns the latest approved round, if it has not been applied and no follow-up is under way.
fn waiting_round(task: &Task) -> Option<&Task> {
    let round = task.rounds().rfind(|round| round.approval.is_some())?;
    let is_open = matches!(task.state, State::Running | State::Pending);
    (round.state == State::Approved && !is_open).then_some(round)
}

/// Marks as applied each of `tasks` that has been merged into a main line. It runs no git command
/// unless one of them is approved, and then the same few for any number of tasks.
pub fn mark_merged_as_applied<'s>(
    project: &Project,
    tasks: impl IntoIterator<Item = &'s mut Stored>,
) -> Result<()> {
    let repo = &project.repo;
    let mut waiting: Vec<_> = tasks.into_iter().collect();
    waiting.retain(|stored| waiting_round(&stored.task).is_some());
    let rounds = waiting.iter().flat_map(|stored| stored.task.rounds());
    let Some(oldest) = rounds.map(|round| round.created).min() else {
        return Ok(());
    };
    let main_lines = repo.main_lines()?;
    let merged_branches = repo.branches_merged_into(&main_lines)?;
    let digests = repo.digests_since(&main_lines, oldest)?;
    for stored in waiting {
        let round = waiting_round(&stored.task);
        let Some(tip) = round.and_then(|round| Some(round.approval.as_ref()?.tip)) else {
            continue;
        };
        let approved = repo.commit(tip)?;
        // A merge, a rebase, a cherry-pick and a plain squash all keep the digest in a message.
        let digest = Trailers::parse(&approved.message).and_then(|(_, digest)| digest);
        let is_merged = digest.is_some_and(|digest| digests.contains(&digest))
            || is_rewritten_and_merged(repo, &stored.task, approved.tree, &merged_branches)?;
        if is_merged
            && stored
                .task
                .record_landing(&tip.to_string(), Landing::Present)
        {
            match repo.save_task(stored) {
                // Another process changed the task. The next command checks it again.
                Err(RepoError::Raced(_)) => {}
                other => other?,
            }
        }
    }
    Ok(())
}

/// Whether the user rewrote the task's branch and then merged it. The tip must still have the
/// task's trailer or its tree, because a branch that was only reset to main also counts as merged.
fn is_rewritten_and_merged(
    repo: &Repo,
    task: &Task,
    approved: gix::ObjectId,
    merged_branches: &BTreeSet<String>,
) -> Result<bool> {
    if !merged_branches.contains(task.name.as_str()) {
        return Ok(false);
    }
    let Some(tip) = repo.branch_tip(&task.name)? else {
        return Ok(false);
    };
    let tip = repo.commit(tip)?;
    let trailers = Trailers::parse(&tip.message);
    let is_marked = trailers.is_some_and(|(trailers, _)| trailers.task == task.name.as_str());
    Ok(is_marked || tip.tree == approved)
}
