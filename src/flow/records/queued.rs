//! A task that is recorded while it waits in a queue, and so has no sandbox yet.

use std::fs;
use std::path::PathBuf;

use ftl_core::domain::folder::create_private;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::{Outcome, Task};
use ftl_repo::tasks::Stored;

use crate::flow::Result;
use crate::flow::access::audit::{self, AuditEvent};
use crate::flow::context::Project;

/// The empty file that tells such a task from one whose sandbox has gone missing.
fn marker(project: &Project, task: &Task) -> PathBuf {
    project.home.task_notes(&task.id).join("queued.v1")
}

pub fn mark(project: &Project, task: &Task) -> Result<()> {
    let folder = project.home.task_notes(&task.id);
    let marked = create_private(&folder).and_then(|()| fs::write(marker(project, task), ""));
    Ok(marked.at(&folder)?)
}

pub fn unmark(project: &Project, task: &Task) -> Result<()> {
    let marker = marker(project, task);
    Ok(fs::remove_file(&marker).at(&marker)?)
}

pub fn is_marked(project: &Project, task: &Task) -> bool {
    marker(project, task).exists()
}

/// Ends the task with no patch. Its record keeps its request and its snapshot.
pub fn give_up(
    project: &Project,
    stored: &mut Stored,
    outcome: Outcome,
    cause: &str,
) -> Result<()> {
    let task = &mut stored.task;
    task.end_turn()?;
    task.outcome = Some(outcome);
    task.summary = Some(format!("it never started: {cause}"));
    project.repo.save_task(stored)?;
    // Another command may be doing the same.
    let _ = unmark(project, &stored.task);
    audit::record(project, AuditEvent::Finished, &stored.task)
}
