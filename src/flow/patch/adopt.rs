//! Turns a branch into a task, for the commands that work on tasks.

use gix::ObjectId;
use jiff::Timestamp;

use ftl_core::domain::choice::Backend;
use ftl_core::domain::id::{TaskName, Token};
use ftl_core::domain::task::{Approval, NewTask, Outcome, Task};
use ftl_repo::snapshot::CapturedTree;
use ftl_repo::tasks::Stored;

use super::fetched::{self, FetchedBranch};
use super::shown;
use crate::flow::Result;
use crate::flow::context::{Context, Project};
use crate::flow::records::{finish, register};

/// What a task that is made from a branch will be used for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TaskPurpose {
    /// It will only be shown, so its trees are the branch's own.
    Reading,
    /// Its files will enter a sandbox, so secrets are kept out of its trees, as for a snapshot.
    Sandbox,
}

/// Returns a task whose patch is what the gate keeps of `branch`. The task is approved if `ftl
/// apply` would take the branch as it is, and otherwise pending. Nothing is stored.
pub fn task_of(context: &Context, branch: &FetchedBranch, purpose: TaskPurpose) -> Result<Task> {
    let repo = &context.repo;
    let reading = branch.reading(context)?;
    let mut start = repo.tree_of(branch.base)?;
    let mut result = reading.tree;
    let mut left_out = Vec::new();
    if purpose == TaskPurpose::Sandbox {
        let known = context.known_secrets()?;
        let screen = context.screen(&known)?;
        result = repo.capture_unreviewed(start, result, &screen)?;
        let captured = repo.capture_tree(start, &screen)?;
        start = captured.tree;
        left_out = captured.left_out;
    }
    let created = Timestamp::now();
    let mut task = Task::new(NewTask {
        name: branch.name.clone(),
        id: Token::random()?,
        created,
        sandbox: Backend::Auto,
        base: branch.base,
        snapshot: repo.commit_snapshot(start, created)?,
        left_out,
        prompt: branch.text.clone(),
        agent: None,
        model: None,
        folder: None,
        attempt: None,
    });
    task.from_branch = Some(branch.tip);
    task.outcome = Some(Outcome::Ok);
    finish::record_tree(repo, &mut task, result)?;
    task.end_turn()?;
    let is_approved = branch.objections.is_empty()
        && reading.withheld.is_empty()
        && reading.is_clear
        && task.commit.is_some();
    task.withheld = reading.withheld;
    task.findings = reading.findings;
    if is_approved {
        task.approve(Approval {
            tip: branch.tip,
            proposed: task.commit,
            allowed: branch.already_allowed.clone(),
            skipped: Vec::new(),
        })?;
    }
    Ok(task)
}

/// Stores the branch `name` as a task of the user's. Returns None if there is no such branch, or if
/// a task already has that name.
pub fn record_branch(project: &Project, name: &TaskName) -> Result<Option<Stored>> {
    if project.repo.task(name)?.is_some() {
        return Ok(None);
    }
    let context = project.load_context()?.require_trust()?;
    let Some(branch) = fetched::branch(&context, name, None)? else {
        return Ok(None);
    };
    shown::require_unmoved(project, &branch)?;
    let task = task_of(&context, &branch, TaskPurpose::Sandbox)?;
    shown::forget(project, name);
    register::register(project, task, true).map(Some)
}

/// Returns a committed tree as a snapshot would have it, without the secrets.
pub(super) fn snapshot_of(context: &Context, tree: ObjectId) -> Result<CapturedTree> {
    let known = context.known_secrets()?;
    Ok(context.repo.capture_tree(tree, &context.screen(&known)?)?)
}
