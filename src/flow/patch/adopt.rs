//! Makes a task of a branch, for the commands that work on tasks.

use gix::ObjectId;
use jiff::Timestamp;

use super::fetched::{self, Fetched};
use super::shown;
use crate::config::Config;
use crate::domain::choice::Backend;
use crate::domain::id::{TaskName, Token};
use crate::domain::task::{Approval, NewTask, Outcome, Task};
use crate::flow::project::{Project, require_trust};
use crate::flow::{Result, finish, record};
use crate::repo::snapshot::Captured;
use crate::repo::tasks::Stored;

/// What a task made of a branch is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// Its trees are the branch's own.
    Reading,
    /// Its trees are fit for a sandbox, as a snapshot is.
    Sandbox,
}

/// A task whose patch is what the gate keeps of `branch`. It is approved if `ftl apply` would take
/// the branch as it is, and otherwise pending. Nothing is recorded.
pub fn task_of(project: &Project, config: &Config, branch: &Fetched, purpose: Use) -> Result<Task> {
    let repo = &project.repo;
    let reading = branch.reading(project, config)?;
    let mut start = repo.tree_of(branch.base)?;
    let mut result = reading.tree;
    let mut left_out = Vec::new();
    if purpose == Use::Sandbox {
        let known = project.known_secrets(config)?;
        let screen = project.screen(&known)?;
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
            allowed: branch.vouched.clone(),
            skipped: Vec::new(),
        })?;
    }
    Ok(task)
}

/// Records the branch `name` as a task of the user's, if there is such a branch and no such task.
pub fn record_branch(project: &Project, name: &TaskName) -> Result<Option<Stored>> {
    if project.repo.task(name)?.is_some() {
        return Ok(None);
    }
    let config = require_trust(project.config()?)?;
    let Some(branch) = fetched::branch(project, &config, name, None)? else {
        return Ok(None);
    };
    shown::require_unmoved(project, &branch)?;
    let task = task_of(project, &config, &branch, Use::Sandbox)?;
    shown::forget(project, name);
    record::register(project, task, true).map(Some)
}

/// A committed tree as a snapshot would have it, without the secrets.
pub(super) fn snapshot_of(project: &Project, config: &Config, tree: ObjectId) -> Result<Captured> {
    let known = project.known_secrets(config)?;
    Ok(project.repo.capture_tree(tree, &project.screen(&known)?)?)
}
