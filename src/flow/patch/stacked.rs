//! Approves a task that started from another task's result, with `--after`.
//!
//! Its snapshot holds the other task's work, which git cannot tell from the user's uncommitted
//! edits. That work may reach a branch only through the other task's own approval.

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{StackedOn, State, Task};

use super::moved;
use crate::flow::context::Context;
use crate::flow::records::proof;
use crate::flow::{Failure, Result};

/// Moves the base of the task's first patch to the other task's approved commit, if there is one.
/// Returns a warning if the branch will lack work that the task started from.
pub(super) fn put_on_top(context: &Context, task: &mut Task) -> Result<Option<String>> {
    let repo = &context.repo;
    let is_first_patch = task.earlier.is_empty() && task.from_branch.is_none();
    let Some(after) = task.after.clone().filter(|_| is_first_patch) else {
        return Ok(None);
    };
    let snapshot = repo.tree_of(task.snapshot)?;
    let mut beneath = repo.tree_of(after.snapshot)?;
    if let Some(other) = find(context, &after)?
        && let Some(round) = approved_rounds(context, &other).pop()
        && let Some(approved) = round.approved_tip()
    {
        let tip = Some(moved::approved_tip(context, &other, approved)?);
        if repo.descends(tip, task.base)? {
            task.base = tip;
        }
        if repo.descends(task.base, tip)? {
            beneath = repo.tree_of(round.commit)?;
            // Later approvals of the other task only add to what this one started from.
            for earlier in other.rounds().filter(|round| round.approval.is_some()) {
                if repo.tree_of(earlier.commit)? == snapshot {
                    return Ok(None);
                }
            }
        }
    }
    Ok((beneath != snapshot).then(|| {
        format!(
            "the branch of `{}` lacks work of `{}` that it started from, because no approval has put that work beneath it",
            task.name, after.task
        )
    }))
}

/// Refuses if one of the `carried` files, which go beneath the patch as the user's uncommitted
/// edits, would bring or take back work of a task that this one is stacked on.
pub(super) fn refuse_carried_work(
    context: &Context,
    task: &Task,
    carried: &[RepoPath],
) -> Result<()> {
    let Some(after) = &task.after else {
        return Ok(());
    };
    let mut paths = Vec::new();
    for path in carried {
        if !has_only_users_edits(context, task, path)? {
            paths.push(path);
        }
    }
    if paths.is_empty() {
        return Ok(());
    }
    let name = &task.name;
    let other_name = &after.task;
    let other = find(context, after)?;
    let is_waiting =
        other.is_some_and(|other| matches!(other.state, State::Pending | State::Running));
    let failure = Failure::refused(format!(
        "`{name}` builds on work of `{other_name}` that no approval has put beneath it, in"
    ))
    .details(paths);
    let failure = if is_waiting && task.earlier.is_empty() {
        failure.hint(format!(
            "approve that first, with `ftl approve {other_name}`"
        ))
    } else {
        failure.hint(format!(
            "commit the work that it needs, then bring it up to date with `ftl sync {name}`"
        ))
    };
    Err(failure.hint(format!(
        "or leave those files out with `ftl approve {name} --skip PATH`"
    )))
}

/// Whether all that the file had when `task` started is either the user's own, or on the branch
/// beneath the task's.
fn has_only_users_edits(context: &Context, task: &Task, path: &RepoPath) -> Result<bool> {
    let repo = &context.repo;
    let mut names = vec![path.clone()];
    let mut task = task.clone();
    let mut seen = Vec::new();
    while let Some(after) = task.after.clone().filter(|after| !seen.contains(&after.id)) {
        seen.push(after.id.clone());
        add_former_names(&task, &mut names);
        let version = |commit: Option<CommitId>| {
            let tree = repo.view(repo.tree_of(commit)?);
            let files = names.iter().map(|name| tree.get(name));
            files.collect::<ftl_repo::Result<Vec<_>>>()
        };
        let first = task.earlier.first().unwrap_or(&task);
        let at_start = version(Some(first.snapshot))?;
        let other = find(context, &after)?;
        let beneath = match &other {
            Some(other) => approved_beneath(context, other, first.base)?,
            None => None,
        };
        let Some((other, approved)) = other.zip(beneath) else {
            return Ok(at_start == version(Some(after.snapshot))?);
        };
        if at_start != version(Some(approved))? {
            return Ok(false);
        }
        task = other;
    }
    Ok(task.after.is_none())
}

/// Adds the names that a file had before `task` renamed it. A rename moves the lines that the task
/// started from to the new name, and its approval does not cover them.
fn add_former_names(task: &Task, names: &mut Vec<RepoPath>) {
    for round in Vec::from_iter(task.rounds()).into_iter().rev() {
        let changes = round.changes.iter();
        let own = changes.filter(|change| names.contains(&change.path));
        let former = Vec::from_iter(own.filter_map(|change| change.from.clone()));
        names.extend(former);
    }
}

/// Returns the result of the latest approval of `other` that `base` contains.
fn approved_beneath(
    context: &Context,
    other: &Task,
    base: Option<CommitId>,
) -> Result<Option<CommitId>> {
    let repo = &context.repo;
    // The user may have reworded the branch since its latest approval.
    let mut reworded = repo.branch_tip(&other.name)?;
    for round in approved_rounds(context, other).into_iter().rev() {
        for tip in round.approved_tip().into_iter().chain(reworded.take()) {
            if repo.descends(base, Some(tip))? {
                return Ok(round.commit);
            }
        }
    }
    Ok(None)
}

/// Returns the other task, unless it has been removed. A new task may have taken its name.
fn find(context: &Context, after: &StackedOn) -> Result<Option<Task>> {
    let stored = context.repo.task(&after.task)?;
    Ok(stored.map(|it| it.task).filter(|task| task.id == after.id))
}

fn approved_rounds<'t>(context: &Context, task: &'t Task) -> Vec<&'t Task> {
    let mut rounds = task.branch_rounds();
    rounds.retain(|round| proof::exists(context, round));
    rounds
}
