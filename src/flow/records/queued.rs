//! Markers for turns that wait in a queue. They are empty files in the task's notes, and tell later
//! commands what became of a turn whose process was killed before it began.

use std::fs;
use std::path::PathBuf;

use ftl_core::domain::folder::create_private;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::{Outcome, Task};
use ftl_repo::tasks::Stored;

use crate::flow::access::audit::{self, AuditEvent};
use crate::flow::context::Project;
use crate::flow::failure::Exit;
use crate::flow::supervisor::queue::Place;
use crate::flow::{Failure, Result};

const FOLLOW_UP_ENDING: &str = ".queued.v1";

/// The marker of a task that has had no turn yet. It tells that task from one whose sandbox has gone
/// missing.
fn marker(project: &Project, task: &Task) -> PathBuf {
    project.home.task_notes(&task.id).join("queued.v1")
}

fn follow_up_marker(project: &Project, task: &Task, place: &Place) -> PathBuf {
    project
        .home
        .task_notes(&task.id)
        .join(format!("{}{FOLLOW_UP_ENDING}", place.number))
}

fn create(project: &Project, task: &Task, marker: PathBuf) -> Result<()> {
    let folder = project.home.task_notes(&task.id);
    Ok(create_private(&folder)
        .and_then(|()| fs::write(marker, ""))
        .at(&folder)?)
}

pub fn mark(project: &Project, task: &Task) -> Result<()> {
    create(project, task, marker(project, task))
}

pub fn mark_follow_up(project: &Project, task: &Task, place: &Place) -> Result<()> {
    create(project, task, follow_up_marker(project, task, place))
}

/// Removes the marker of a follow-up that has given up, if it has one.
pub fn unmark_follow_up(project: &Project, task: &Task, place: &Place) {
    let _ = fs::remove_file(follow_up_marker(project, task, place));
}

/// Removes the markers of the turn at `place`, which has begun, and of all turns before it.
pub fn unmark_up_to(project: &Project, task: &Task, place: &Place) {
    let earlier = follow_up_markers(project, task).filter(|(number, _)| *number <= place.number);
    for file in earlier.map(|(_, file)| file).chain([marker(project, task)]) {
        let _ = fs::remove_file(file);
    }
}

fn follow_up_markers(
    project: &Project,
    task: &Task,
) -> impl Iterator<Item = (u64, PathBuf)> + use<> {
    let entries = fs::read_dir(project.home.task_notes(&task.id))
        .into_iter()
        .flatten()
        .flatten();
    entries.filter_map(|entry| {
        let number = entry
            .file_name()
            .to_str()?
            .strip_suffix(FOLLOW_UP_ENDING)?
            .parse()
            .ok()?;
        Some((number, entry.path()))
    })
}

/// Returns an error if the last turn was a follow-up that was killed in the queue. Call this only
/// for a task whose turns have all ended.
pub fn lost_follow_up(project: &Project, task: &Task) -> Option<Failure> {
    let name = &task.name;
    follow_up_markers(project, task).next()?;
    let mut failure = Failure::refused(format!(
        "a queued follow-up to `{name}` never started, because its process was killed"
    ));
    failure.exit = Exit::AgentFailed;
    Some(failure.hint(format!(
        "`ftl transcript {name}` has its text; send it again with `--continue {name}`"
    )))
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
    audit::record(project, AuditEvent::Finished, &stored.task)
}
