//! Exports a task's work, as mail for `git am` or as a git worktree.

use std::path::Path;

use gix::ObjectId;

use ftl_core::domain::change::Change;
use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::task::{State, Task};
use ftl_core::domain::trailers::TASK;
use ftl_core::domain::verdict::{Finding, Level, Withheld};
use ftl_core::trusted::gate::{CheckedPatch, Gate};
use ftl_repo::Repo;
use ftl_repo::base::GateBase;
use ftl_repo::tree::Edits;

use super::approve::{self, Answers};
use super::fetched::TaskOrBranch;
use super::moved::{self, MovedBranch};
use super::worktree_edits::TaskWorktree;
use crate::flow::context::Context;
use crate::flow::records::{finish, tasks};
use crate::flow::{Failure, Result};

/// Returns the commit that holds the task's patch. Fails if the task is running or has no patch.
fn patch_commit(task: &Task) -> Result<CommitId> {
    if task.state == State::Running {
        return Err(tasks::still_running(&task.name));
    }
    task.commit.ok_or_else(|| {
        Failure::refused(format!("`{}` has no changes", task.name))
            .hint(format!("`ftl show {}` lists what was withheld", task.name))
    })
}

/// Returns the commits of a task or a branch in the form that `git am` takes.
pub fn mail(context: &Context, found: &TaskOrBranch) -> Result<Vec<u8>> {
    let repo = &context.repo;
    let commits = match found {
        TaskOrBranch::Branch(fetched)
            if fetched.objections.is_empty() && is_linear(repo, &fetched.commits)? =>
        {
            fetched.commits.clone()
        }
        // Any other branch becomes one commit with exactly what a review shows, under a message
        // that cannot hide a patch.
        TaskOrBranch::Branch(fetched) => vec![repo.commit_internally(
            repo.tree_of(fetched.tip)?,
            &Vec::from_iter(fetched.base),
            &format!("{}\n\n{TASK}{}", fetched.text, fetched.name),
        )?],
        TaskOrBranch::Task(stored) => match &stored.task.approval {
            Some(approval) => approved_commits(context, &stored.task, approval.tip)?,
            None => unapproved_commits(context, &stored.task)?,
        },
    };
    let mails = commits
        .into_iter()
        .map(|commit| Ok(repo.format_as_mail(commit)?));
    Ok(mails.collect::<Result<Vec<_>>>()?.join(&b'\n'))
}

/// Whether none of the commits is a merge. A mail cannot hold a merge.
fn is_linear(repo: &Repo, commits: &[CommitId]) -> Result<bool> {
    for &commit in commits {
        if repo.commit(commit)?.parents.len() > 1 {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns the branch's commits if their approval still counts, or else those that the approval
/// made. If these include a merge, they become one commit.
fn approved_commits(context: &Context, task: &Task, tip: CommitId) -> Result<Vec<CommitId>> {
    let repo = &context.repo;
    if let Some(moved) = MovedBranch::find(context, task)?
        && !moved.needs_approval()
        && is_linear(repo, &moved.branch.commits)?
    {
        return Ok(moved.branch.commits);
    }
    let base = task.branch_rounds().first().and_then(|round| round.base);
    let commits = repo.commits(tip, &Vec::from_iter(base), &[])?;
    let commits: Vec<_> = commits.iter().map(|commit| commit.id).collect();
    if is_linear(repo, &commits)? {
        return Ok(commits);
    }
    let text = format!("Task {0}\n\n{TASK}{0}", task.name);
    let squashed = repo.commit_internally(repo.tree_of(tip)?, &Vec::from_iter(base), &text)?;
    Ok(vec![squashed])
}

/// Returns the commits that approving the task would make, but with no approval in their trailers.
fn unapproved_commits(context: &Context, task: &Task) -> Result<Vec<CommitId>> {
    let repo = &context.repo;
    let name = &task.name;
    let tree = repo.tree_of(patch_commit(task)?)?;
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
    let head = repo.tree_of(task.base)?;
    let mut users_edits = Edits::new();
    let mut other_task = None;
    for file in repo.diff(head, transplant.beneath)? {
        if let Some(other) = finish::other_task_behind(repo, task, &file.path)? {
            other_task = Some(other);
        } else {
            users_edits.insert(file.path, file.new);
        }
    }
    let mut commits = Vec::new();
    if !users_edits.is_empty() {
        let carried_text = approve::carried_text(name);
        commits.push(commit(
            repo.edit(head, &users_edits)?,
            task.base,
            &carried_text,
        )?);
    }
    if let Some(other) = other_task {
        let text = format!(
            "Work of task {other} that task {name} builds on\n\n\
             These files are as that task left them. No approval covers this commit."
        );
        let parent = commits.last().copied().or(task.base);
        commits.push(commit(transplant.beneath, parent, &text)?);
    }
    let patched = transplant.tree_for(tree).unwrap_or(tree);
    let parent = commits.last().copied().or(task.base);
    commits.push(commit(patched, parent, &text)?);
    Ok(commits)
}

/// Makes a git worktree in `folder`.
///
/// An approved change is checked out on its branch, and this returns None. Any other change gets a
/// detached worktree without its held files, and this returns the files that were left out.
pub fn worktree(
    context: &Context,
    found: &TaskOrBranch,
    folder: &Path,
) -> Result<Option<Vec<Withheld>>> {
    let repo = &context.repo;
    let add_on_branch = |name, tip| {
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
        TaskOrBranch::Task(stored) => {
            let task = &stored.task;
            if let Some(approval) = &task.approval {
                let tip = moved::approved_tip(context, task, approval.tip)?;
                return add_on_branch(&task.name, tip);
            }
            // The work of a task that this one is stacked on is gated, and shown, with the patch.
            let start = task.users_snapshot();
            let snapshot = repo.tree_of(start)?;
            let result = repo.tree_of(patch_commit(task)?)?;
            let base = repo.base(snapshot, &task.left_out)?;
            let changes = repo.changes(snapshot, result)?;
            let patch = without_held(context, &base, changes, &task.findings)?;
            let tree = repo.tree_with(snapshot, &patch, Some(result))?;
            (Some(start), tree, patch)
        }
        TaskOrBranch::Branch(fetched) => {
            let start = repo.tree_of(fetched.base)?;
            let changes = fetched.changes.clone();
            let patch = without_held(context, &repo.base(start, &[])?, changes, &[])?;
            let is_approved = patch.withheld().is_empty()
                && patch.obstacles().is_empty()
                && fetched.objections.is_empty();
            if is_approved
                && repo
                    .branch_tip(&fetched.name)?
                    .is_none_or(|tip| tip == fetched.tip)
            {
                return add_on_branch(&fetched.name, fetched.tip);
            }
            let tree = repo.tree_with(start, &patch, Some(repo.tree_of(fetched.tip)?))?;
            (fetched.base, tree, patch)
        }
    };
    let commit = repo.commit_internally(
        tree,
        &Vec::from_iter(parent),
        "FTL: an unapproved patch, without its held files",
    )?;
    repo.publish(&[commit.0], || repo.add_unapproved_worktree(folder, commit))?;
    if let TaskOrBranch::Task(stored) = found {
        TaskWorktree::start_watching(context, &stored.task, folder, commit)?;
    }
    Ok(Some(patch.withheld().to_vec()))
}

/// Gates `changes`, and skips each file that is held now or in the `recorded` findings. Editors and
/// shells run such files as soon as the folder is opened.
fn without_held(
    context: &Context,
    base: &GateBase,
    changes: Vec<Change>,
    recorded: &[Finding],
) -> Result<CheckedPatch> {
    let gate_context = context.current_gate_context()?;
    let gate = Gate::new(base, &gate_context)?;
    let unskipped = gate.check(changes.clone(), &Answers::default())?;
    let held = unskipped
        .findings()
        .iter()
        .chain(recorded)
        .filter(|finding| finding.level == Level::Hold);
    let skip = held.filter_map(|finding| finding.path.clone()).collect();
    let answers = Answers {
        allow: Vec::new(),
        skip,
    };
    Ok(gate.check(changes, &answers)?)
}
