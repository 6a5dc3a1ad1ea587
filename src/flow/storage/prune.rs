//! Keeps storage bounded by removing all but the latest of a project's finished tasks.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::time::Duration;

use ftl_core::domain::choice::Backend;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::limits::Retention;
use ftl_core::domain::task::{State, Task};
use ftl_repo::tasks::Stored;
use ftl_sandbox::store::Claim;
use ftl_sandbox::{Keep, backend, discard};

use super::gc;
use crate::flow::Result;
use crate::flow::context::{Context, Project};
use crate::flow::patch::recovery::WorktreeLock;
use crate::flow::records::{merged, proof};
use crate::flow::supervisor::queue;

/// Only one run in this many prunes, since reading every record would slow each run.
const RUNS_BETWEEN_PRUNINGS: u64 = 16;
const KEPT_PLANS: usize = 100;
const SWEEP_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// Why a task is not finished, and so must be kept.
#[derive(Clone, Copy)]
pub enum KeepReason {
    Running,
    Pending,
    /// All of its work is binaries, which `approve --allow` would admit.
    Admissible,
    /// It is approved, and its branch is not yet applied or merged.
    Unapplied,
    /// Its record cannot be read.
    Unknown,
}

/// How much one pruning removed.
#[derive(Default)]
pub struct Pruned {
    pub tasks: usize,
    /// The sandboxes that were removed from tasks whose records stay.
    pub sandboxes: usize,
}

/// Returns why `task` must be kept, or None if it is finished. `branches` are the names of the
/// branches under `ftl/`.
pub fn need(task: &Task, branches: &BTreeSet<String>) -> Option<KeepReason> {
    // If a follow-up was not approved, the branch is still at the approval before it.
    let approved = task.earlier.last().filter(|_| task.approval.is_none());
    let is_unapplied = approved.unwrap_or(task).state == State::Approved;
    match task.state {
        State::Running => Some(KeepReason::Running),
        State::Pending => Some(KeepReason::Pending),
        State::Empty if !task.admissible.is_empty() => Some(KeepReason::Admissible),
        _ => {
            (is_unapplied && branches.contains(task.name.as_str())).then_some(KeepReason::Unapplied)
        }
    }
}

/// Counts a run, and prunes if enough runs have passed. At most once a day it also sweeps up
/// leftovers, in `$FTL_HOME` and in `backend`, which the run has just used.
pub fn after_run(context: &Context, backend: Backend) -> Result<()> {
    // The file has one byte for each run since the last pruning.
    let path = context.home.run_counter();
    let mut options = OpenOptions::new();
    let mut counter = options.append(true).create(true).open(&path).at(&path)?;
    counter.write_all(b".").at(&path)?;
    let runs = counter.metadata().at(&path)?.len();
    if runs < RUNS_BETWEEN_PRUNINGS || counter.try_lock().is_err() {
        return Ok(());
    }
    counter.set_len(0).at(&path)?;
    prune(context, context.config.settings.keep)?;

    let stamp = context.home.home().last_sweep();
    let age = || fs::metadata(&stamp).ok()?.modified().ok()?.elapsed().ok();
    if age().is_none_or(|age| age > SWEEP_INTERVAL) {
        fs::write(&stamp, jiff::Timestamp::now().to_string()).at(&stamp)?;
        let swept = gc::remove_leftovers(context.home.home(), false, backend::named(backend))?;
        return swept.failures.into_iter().next().map_or(Ok(()), Err);
    }
    Ok(())
}

/// Removes the oldest finished tasks and idle sandboxes beyond what `keep` allows.
pub fn prune(project: &Project, keep: Retention) -> Result<Pruned> {
    let repo = &project.repo;
    let mut pruned = Pruned::default();
    let mut all = repo.tasks()?;
    let branches = repo.branch_names()?;
    // On a full disk this fails, and those tasks stay.
    let _ = merged::mark_merged_as_applied(project, all.iter_mut().flatten());
    let mut decided = Vec::new();
    for stored in all.into_iter().flatten() {
        let need = need(&stored.task, &branches);
        if let None | Some(KeepReason::Unapplied) = need {
            let order = (repo.last_saved(&stored)?, stored.task.created);
            decided.push((Reverse(order), need.is_none(), stored));
        }
    }
    decided.sort_by_key(|(order, ..)| *order);

    let mut records = 0;
    let mut sandboxes = 0;
    for (_, is_finished, stored) in &decided {
        let folder = project.home.home().tasks().join(stored.task.id.as_str());
        let has_sandbox = folder.exists();
        records += usize::from(*is_finished);
        sandboxes += usize::from(has_sandbox);
        let loses_record = *is_finished && records > keep.tasks;
        let loses_sandbox = has_sandbox && sandboxes > keep.sandboxes;
        if (loses_record || loses_sandbox)
            && let Some(locked) = LockedTask::take(project, stored)?
        {
            if loses_record {
                locked.remove_task()?;
                pruned.tasks += 1;
            } else {
                locked.remove_sandbox()?;
                pruned.sandboxes += 1;
            }
        }
    }
    // A process that holds this lock is about to add to the journal, so trimming waits for next
    // time.
    if let Some(_lock) = WorktreeLock::lock_journal_only(project)? {
        repo.trim_rescues()?;
        repo.trim_journals()?;
    }
    trim_plans(project);
    repo.remove_abandoned_objects();
    Ok(pruned)
}

/// Removes the journals of all but the latest plans.
fn trim_plans(project: &Project) {
    let files = fs::read_dir(project.home.plans())
        .into_iter()
        .flatten()
        .flatten();
    let mut journals: Vec<_> = files.map(|file| file.path()).collect();
    journals.retain(|path| path.extension().is_some_and(|ending| ending == "json"));
    journals
        .sort_by_cached_key(|path| Reverse(path.metadata().and_then(|file| file.modified()).ok()));
    for journal in journals.iter().skip(KEPT_PLANS) {
        let lock = journal.with_extension("lock");
        let file = File::open(&lock);
        if file.as_ref().map_or(true, |file| file.try_lock().is_ok()) {
            let _ = fs::remove_file(journal).and_then(|()| fs::remove_file(lock));
        }
    }
}

/// A task whose record has not changed since it was read, locked so that nothing can continue or
/// fork it.
pub(super) struct LockedTask<'a> {
    project: &'a Project,
    stored: &'a Stored,
    claim: Claim,
}

impl<'a> LockedTask<'a> {
    /// Locks the task. Returns None if it is in use, or its record has changed.
    pub fn take(project: &'a Project, stored: &'a Stored) -> Result<Option<Self>> {
        let claim = project.claim(&stored.task)?;
        let has_turn = !queue::held_in(project.home.home(), stored.task.id.as_str()).is_empty();
        let is_free =
            !has_turn && !matches!(claim, Claim::Busy) && project.repo.is_current(stored)?;
        Ok(is_free.then_some(Self {
            project,
            stored,
            claim,
        }))
    }

    fn remove_sandbox(self) -> Result<()> {
        if let Claim::Claimed(store) = self.claim {
            discard(store, Keep::Nothing)?;
        }
        Ok(())
    }

    /// Removes the sandbox first and then the record. A sandbox without a record would look like
    /// one whose repository has moved, and would be kept.
    pub fn remove_task(self) -> Result<()> {
        let project = self.project;
        let stored = self.stored;
        self.remove_sandbox()?;
        // Tasks of earlier releases have no notes.
        let _ = fs::remove_dir_all(project.home.task_notes(&stored.task.id));
        project.repo.delete_task(stored)?;
        proof::forget(project, &stored.task);
        Ok(())
    }
}
