//! Removes the snapshots that the user names, each with its finished task: the task's record
//! would keep the snapshot from `git gc`.

use ftl_repo::tasks::{Stored, snapshot_id};
use ftl_services::log::Entry;

use super::gc;
use super::prune::{self, Need};
use super::snapshots::{self, Listed};
use crate::config::home::Home;
use crate::flow::access::audit;
use crate::flow::cloud::snapshots as bucket;
use crate::flow::context::{Invocation, Project};
use crate::flow::records::merged;
use crate::flow::{Failure, Result};

pub struct Cleaning {
    projects: Vec<Project>,
    /// Oldest first.
    pub chosen: Vec<Chosen>,
    /// Why some projects are left as they are.
    pub skipped: Vec<Failure>,
}

pub struct Chosen {
    pub snapshot: Listed,
    pub task: Option<Stored>,
    /// Why it stays.
    pub need: Option<Need>,
    project: usize,
}

/// Chooses the `newest` few, or all.
pub fn plan(invocation: &Invocation, newest: Option<usize>, everywhere: bool) -> Result<Cleaning> {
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
        let mut listed = snapshots::local_to(project)?;
        snapshots::add_bucket(&mut listed, project, false)?;
        // Read second, so that a task that starts meanwhile is never missed.
        let mut tasks = project.repo.tasks()?;
        let branches = project.repo.branch_names()?;
        // On a full disk this fails, and those tasks stay.
        let _ = merged::finish(project, tasks.iter_mut().flatten());
        let has_unreadable = tasks.iter().any(|task| task.is_err());
        for snapshot in listed {
            let mut known = tasks.iter().flatten();
            let task = known.find(|stored| snapshot_id(&stored.task.id) == snapshot.id);
            let need = match task {
                Some(stored) => prune::need(&stored.task, &branches),
                None => has_unreadable.then_some(Need::Unknown),
            };
            chosen.push(Chosen {
                snapshot,
                task: task.cloned(),
                need,
                project: number,
            });
        }
    }
    chosen.sort_by_key(|item| item.snapshot.created);
    chosen.drain(..newest.map_or(0, |count| chosen.len().saturating_sub(count)));
    Ok(Cleaning {
        projects,
        chosen,
        skipped,
    })
}

impl Cleaning {
    /// Returns how many went. One whose task has come into use meanwhile stays.
    pub fn perform(mut self) -> Result<usize> {
        let mut removed = 0;
        self.chosen.retain(|item| item.need.is_none());
        // Newest first: in the bucket, a later snapshot builds on an earlier one.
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

fn remove(project: &Project, Chosen { snapshot, task, .. }: Chosen) -> Result<bool> {
    let from_bucket = || match &snapshot.remote {
        Some(remote) => bucket::remove(&project.load_context()?, std::slice::from_ref(remote)),
        None => Ok(()),
    };
    if let Some(stored) = &task {
        let Some(held) = prune::Held::take(project, stored)? else {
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
    let entry = Entry::default().with("snapshot", &snapshot.id);
    audit::note(project, "clean", entry.with("result", "removed"))?;
    Ok(true)
}
