//! Ways to take a task's work elsewhere: as mail for `git am`, or as a git worktree.

use std::path::Path;

use gix::ObjectId;

use ftl_core::domain::change::Change;
use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::task::{State, Task};
use ftl_core::domain::trailers::TASK;
use ftl_core::domain::verdict::{Finding, Level, Withheld};
use ftl_core::trusted::gate::{CheckedPatch, Gate};
use ftl_repo::Repo;
use ftl_repo::base::Base;

use super::approve::{self, Answers};
use super::fetched::Found;
use super::moved::{self, Moved};
use crate::flow::context::Context;
use crate::flow::records::tasks;
use crate::flow::{Failure, Result};

fn result_of(task: &Task) -> Result<CommitId> {
    match task.commit {
        _ if task.state == State::Running => Err(tasks::still_running(&task.name)),
        Some(commit) => Ok(commit),
        None => Err(Failure::refused(format!("`{}` has no changes", task.name))
            .hint(format!("`ftl show {}` lists what was withheld", task.name))),
    }
}

pub fn mail(context: &Context, found: &Found) -> Result<Vec<u8>> {
    let repo = &context.repo;
    let commits = match found {
        Found::Branch(fetched)
            if fetched.objections.is_empty() && is_straight(repo, &fetched.commits)? =>
        {
            fetched.commits.clone()
        }
        // Exactly what a review shows, under a message that hides nothing.
        Found::Branch(fetched) => vec![repo.commit_internally(
            repo.tree_of(fetched.tip)?,
            &Vec::from_iter(fetched.base),
            &format!("{}\n\n{TASK}{}", fetched.text, fetched.name),
        )?],
        Found::Task(stored) => match &stored.task.approval {
            Some(approval) => approved(context, &stored.task, approval.tip)?,
            None => unapproved(context, &stored.task)?,
        },
    };
    let mails = commits.into_iter().map(|commit| Ok(repo.as_mail(commit)?));
    Ok(mails.collect::<Result<Vec<_>>>()?.join(&b'\n'))
}

/// A mail cannot hold a merge.
fn is_straight(repo: &Repo, commits: &[CommitId]) -> Result<bool> {
    for &commit in commits {
        if repo.commit(commit)?.parents.len() > 1 {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The branch's commits if their approval stands, or else those that approval made.
fn approved(context: &Context, task: &Task, tip: CommitId) -> Result<Vec<CommitId>> {
    let repo = &context.repo;
    if let Some(moved) = Moved::find(context, task)?
        && !moved.needs_approval()
        && is_straight(repo, &moved.branch.commits)?
    {
        return Ok(moved.branch.commits);
    }
    let base = task.branch_rounds().first().and_then(|round| round.base);
    let commits = repo.commits(tip, &Vec::from_iter(base), &[])?;
    let commits: Vec<_> = commits.iter().map(|commit| commit.id).collect();
    if is_straight(repo, &commits)? {
        return Ok(commits);
    }
    let text = format!("Task {0}\n\n{TASK}{0}", task.name);
    Ok(vec![repo.commit_internally(
        repo.tree_of(tip)?,
        &Vec::from_iter(base),
        &text,
    )?])
}

/// The commits that approval would make, without the approval.
fn unapproved(context: &Context, task: &Task) -> Result<Vec<CommitId>> {
    let repo = &context.repo;
    let name = &task.name;
    let tree = repo.tree_of(result_of(task)?)?;
    let gate_context = context.current_gate_context()?;
    let text = approve::commit_text(task, &Gate::new(&repo.base(tree, &[])?, &gate_context)?);
    let commit = |tree, parent: Option<_>, text: &str| {
        repo.commit_internally(
            tree,
            &Vec::from_iter(parent),
            &format!("{text}\n\n{TASK}{name}"),
        )
    };
    let Ok(transplant) = repo.transplant(task, tree)? else {
        return Ok(vec![commit(tree, Some(task.snapshot), &text)?]);
    };
    let mut commits = Vec::new();
    if !transplant.carried.is_empty() {
        commits.push(commit(
            transplant.beneath,
            task.base,
            &approve::carried_text(name),
        )?);
    }
    commits.push(commit(
        transplant.tree_for(tree).unwrap_or(tree),
        commits.last().copied().or(task.base),
        &text,
    )?);
    Ok(commits)
}

/// Returns what a detached worktree was made without, or none for a worktree of the branch.
pub fn worktree(context: &Context, found: &Found, folder: &Path) -> Result<Option<Vec<Withheld>>> {
    let repo = &context.repo;
    let on_branch = |name, tip| {
        let branch = TaskName::branch(name);
        match repo.branch_tip(name)? {
            None => repo.move_ref(&format!("refs/heads/{branch}"), None, Some(tip))?,
            Some(now) if now != tip => {
                return Err(Failure::refused(format!(
                    "`{branch}` no longer holds the approved change"
                ))
                .hint(format!(
                    "rename it with `git branch -m {branch} NEW`, and try again"
                )));
            }
            Some(_) => {}
        }
        Ok(repo.add_worktree(folder, &branch).map(|()| None)?)
    };
    let (parent, tree, patch): (_, ObjectId, _) = match found {
        Found::Task(stored) => {
            let task = &stored.task;
            if let Some(approval) = &task.approval {
                return on_branch(
                    &task.name,
                    moved::approved_tip(context, task, approval.tip)?,
                );
            }
            let snapshot = repo.tree_of(task.snapshot)?;
            let result = repo.tree_of(result_of(task)?)?;
            let base = repo.base(snapshot, &task.left_out)?;
            let changes = repo.changes(snapshot, result)?;
            let patch = without_held(context, &base, changes, &task.findings)?;
            (
                Some(task.snapshot),
                repo.tree_with(snapshot, &patch, Some(result))?,
                patch,
            )
        }
        Found::Branch(fetched) => {
            let fork = repo.tree_of(fetched.base)?;
            let changes = fetched.changes.clone();
            let patch = without_held(context, &repo.base(fork, &[])?, changes, &[])?;
            if patch.withheld().is_empty()
                && patch.obstacles().is_empty()
                && fetched.objections.is_empty()
                && repo
                    .branch_tip(&fetched.name)?
                    .is_none_or(|tip| tip == fetched.tip)
            {
                return on_branch(&fetched.name, fetched.tip);
            }
            (
                fetched.base,
                repo.tree_with(fork, &patch, Some(repo.tree_of(fetched.tip)?))?,
                patch,
            )
        }
    };
    let commit = repo.commit_internally(
        tree,
        &Vec::from_iter(parent),
        "FTL: an unapproved patch, without its held files",
    )?;
    repo.publish(&[commit.0], || {
        repo.add_worktree(folder, &commit.to_string())
    })?;
    Ok(Some(patch.withheld().to_vec()))
}

/// Editors and shells run held files as soon as the folder is opened.
fn without_held(
    context: &Context,
    base: &Base,
    changes: Vec<Change>,
    recorded: &[Finding],
) -> Result<CheckedPatch> {
    let gate_context = context.current_gate_context()?;
    let gate = Gate::new(base, &gate_context)?;
    let whole = gate.check(changes.clone(), &Answers::default())?;
    let held = whole
        .findings()
        .iter()
        .chain(recorded)
        .filter(|finding| finding.level == Level::Hold);
    let skip = held.filter_map(|finding| finding.path.clone()).collect();
    Ok(gate.check(
        changes,
        &Answers {
            allow: Vec::new(),
            skip,
        },
    )?)
}
