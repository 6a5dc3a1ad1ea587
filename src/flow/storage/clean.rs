//! Removes the snapshots that the user names. Each one's finished task is removed with it, since
//! the task's record would keep `git gc` from freeing the snapshot.

use ftl_repo::tasks::{Stored, snapshot_id};
use ftl_services::log::LogEntry;

use super::gc;
use super::prune::{self, KeepReason};
use super::snapshots::{self, ListedSnapshot};
use crate::config::home::Home;
use crate::flow::access::audit;
use crate::flow::cloud::snapshots as bucket;
use crate::flow::context::{Invocation, Project};
use crate::flow::records::merged;
use crate::flow::{Failure, Result};

/// The snapshots that `ftl snapshots clean` has chosen, and has not yet removed.
pub struct CleanPlan {
    projects: Vec<Project>,
    /// The chosen snapshots, oldest first.
    pub chosen: Vec<CleanCandidate>,
    /// An error for each project that cannot be opened, and so is left as it is.
    pub skipped: Vec<Failure>,
}

/// A snapshot that the user asked to remove, with its task if it has one.
pub struct CleanCandidate {
    pub snapshot: ListedSnapshot,
    pub task: Option<Stored>,
    /// Why it must be kept, or None if it can be removed.
    pub need: Option<KeepReason>,
    /// The index of its project in `projects`.
    project: usize,
}

/// Chooses the `newest` few snapshots, or all of them, in this project or `everywhere`.
pub fn plan(invocation: &Invocation, newest: Option<usize>, everywhere: bool) -> Result<CleanPlan> {
    let mut projects = Vec::new();
    let mut skipped = Vec::new();
    if everywhere {
        for known in snapshots::known_projects(invocation, &Home::locate()?) {
            match known {
                Ok(project) => projects.push(project),
                Err(failure) => skipped.push(failure),
            }
        }
    } else {
        projects.push(Project::here(invocation)?);
    }
    let mut chosen = Vec::new();
    for (number, project) in projects.iter().enumerate() {
        let mut listed = snapshots::list_local(project)?;
        snapshots::add_bucket(&mut listed, project, false)?;
        // Tasks are read after snapshots, so that a task that starts meanwhile is never missed.
        let mut tasks = project.repo.tasks()?;
        let branches = project.repo.branch_names()?;
        // On a full disk this fails, and those tasks stay.
        let _ = merged::mark_merged_as_applied(project, tasks.iter_mut().flatten());
        let has_unreadable = tasks.iter().any(|task| task.is_err());
        for snapshot in listed {
            let mut known = tasks.iter().flatten();
            let task = known.find(|stored| snapshot_id(&stored.task.id) == snapshot.id);
            let need = match task {
                Some(stored) => prune::need(&stored.task, &branches),
                None => has_unreadable.then_some(KeepReason::Unknown),
            };
            chosen.push(CleanCandidate {
                snapshot,
                task: task.cloned(),
                need,
                project: number,
            });
        }
    }
    chosen.sort_by_key(|item| item.snapshot.created);
    chosen.drain(..newest.map_or(0, |count| chosen.len().saturating_sub(count)));
    Ok(CleanPlan {
        projects,
        chosen,
        skipped,
    })
}

impl CleanPlan {
    /// Removes the snapshots that nothing needs, and returns how many. One whose task has come into
    /// use meanwhile stays.
    pub fn perform(mut self) -> Result<usize> {
        let mut removed = 0;
        self.chosen.retain(|item| item.need.is_none());
        // The newest goes first, since in the bucket a later snapshot builds on an earlier one.
        self.chosen.reverse();
        for (number, project) in self.projects.iter().enumerate() {
            for item in self.chosen.extract_if(.., |item| item.project == number) {
                removed += usize::from(remove(project, item)?);
            }
            gc::prune_layers(&project.home, false, false)?;
        }
        Ok(removed)
    }
}

fn remove_from_bucket(project: &Project, snapshot: &ListedSnapshot) -> Result<()> {
    match &snapshot.remote {
        Some(remote) => bucket::remove(&project.load_context()?, std::slice::from_ref(remote)),
        None => Ok(()),
    }
}

/// Removes a task with its snapshot, sandbox and notes, whether or not its work has landed.
pub fn remove_task(project: &Project, stored: &Stored) -> Result<()> {
    let task = &stored.task;
    let held = prune::LockedTask::take(project, stored)?.ok_or_else(|| {
        Failure::refused(format!("`{}` is in use, or has just changed", task.name)).hint(format!(
            "see it with `ftl show {}`, and try again",
            task.name
        ))
    })?;
    let mut in_bucket = Vec::new();
    snapshots::add_bucket(&mut in_bucket, project, false)?;
    let id = snapshot_id(&task.id);
    for snapshot in in_bucket.iter().filter(|snapshot| snapshot.id == id) {
        remove_from_bucket(project, snapshot)?;
    }
    held.remove_task()?;
    let entry = LogEntry::default()
        .with("name", &task.name)
        .with("snapshot", id);
    audit::note(project, "clean", entry.with("result", "removed"))
}

/// Removes one snapshot, locally and from the bucket. Returns false if its task is in use.
fn remove(
    project: &Project,
    CleanCandidate { snapshot, task, .. }: CleanCandidate,
) -> Result<bool> {
    let from_bucket = || remove_from_bucket(project, &snapshot);
    if let Some(stored) = &task {
        let Some(held) = prune::LockedTask::take(project, stored)? else {
            return Ok(false);
        };
        from_bucket()?;
        held.remove_task()?;
    } else {
        from_bucket()?;
        if snapshot.is_local {
            project.repo.delete_snapshot(&snapshot.id)?;
        }
    }
    let entry = LogEntry::default().with("snapshot", &snapshot.id);
    audit::note(project, "clean", entry.with("result", "removed"))?;
    Ok(true)
}
