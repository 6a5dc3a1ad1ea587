//! Finding, showing and rejecting tasks. Finding one also recovers it, if its FTL was killed.

use ftl_core::domain::change::Change;
use ftl_core::domain::id::{TaskName, Token};
use ftl_core::domain::task::{Heading, Outcome, State, Task};
use ftl_repo::RepoError;
use ftl_repo::tasks::{Listed, Stored};
use ftl_sandbox::store::{Claim, TaskStore};
use ftl_sandbox::{Keep, discard};

use super::{crash_notes, finish, merged, names, queued};
use crate::config::home::Home;
use crate::flow::access::audit::{self, AuditEvent};
use crate::flow::context::Project;
use crate::flow::supervisor::client;
use crate::flow::supervisor::messages::Status;
use crate::flow::supervisor::queue::{self, Place};
use crate::flow::workspace::{caches, reserve};
use crate::flow::{Failure, Result};

/// A patch, with the content on both sides.
#[derive(Default)]
pub struct Contents {
    pub patch: Vec<Change>,
    /// The user's uncommitted edits that the branch needs beneath it.
    pub carried: Vec<Change>,
}

/// Finds the task of this name, or the only one whose name starts with it.
pub fn find(project: &Project, typed: &TaskName) -> Result<Stored> {
    let home = project.home.home();
    let held_before = queue::held(home);
    let mut stored = load_typed(project, typed)?;
    let id = stored.task.id.clone();
    let turns = client::statuses(&queue::held_in(home, id.as_str()));
    let live = client::live(&Vec::from_iter(turns.into_iter().flatten()));
    // The last turn may have saved its results and ended since the record was read.
    if live.is_none() && held_before.iter().any(|place| place.queue == id.as_str()) {
        stored = load(project, &stored.task.name)?;
    }
    let mut stored = recover_if_abandoned(project, stored)?;
    // A repository that cannot be written to still shows its tasks.
    let _ = merged::mark_merged_as_applied(project, [&mut stored]);
    stored.task.live = live;
    Ok(stored)
}

fn load_typed(project: &Project, typed: &TaskName) -> Result<Stored> {
    match project.repo.task(typed)? {
        Some(stored) => Ok(stored),
        None => load(
            project,
            &names::complete(project, typed)?.ok_or_else(|| names::unknown(typed))?,
        ),
    }
}

/// Reads the record of exactly this name, as it is stored.
pub fn load(project: &Project, name: &TaskName) -> Result<Stored> {
    project.repo.task(name)?.ok_or_else(|| names::unknown(name))
}

/// The turns that are running or queued on this machine, oldest first.
pub struct Turns(pub Vec<(Place, Status)>);

impl Turns {
    pub fn now(project: &Project) -> Self {
        Self::in_home(project.home.home())
    }

    pub fn in_home(home: &Home) -> Self {
        let mut places = queue::held(home);
        places.retain(|place| place.queue != queue::MACHINE);
        let statuses = client::statuses(&places);
        let turns = places.into_iter().zip(statuses);
        Self(
            turns
                .filter_map(|(place, status)| Some((place, status?)))
                .collect(),
        )
    }

    pub fn of(&self, task: &Token) -> (Vec<Place>, Vec<Status>) {
        let own = self
            .0
            .iter()
            .filter(|(place, _)| place.queue == task.as_str());
        own.cloned().unzip()
    }
}

/// Returns every task, oldest first, and a failure for each one that could not be read or
/// recovered.
pub fn all(project: &Project) -> Result<(Vec<Task>, Vec<Failure>)> {
    let turns = Turns::now(project);
    let (whole, failures) = bring_up_to_date(project, project.repo.tasks()?);
    let mut tasks: Vec<_> = whole.into_iter().map(|stored| stored.task).collect();
    for task in &mut tasks {
        task.live = client::live(&turns.of(&task.id).1);
    }
    tasks.sort_by_key(|task| task.created);
    Ok((tasks, failures))
}

/// Like `all`, but returns only what a table shows, which is faster to read.
pub fn headings(project: &Project) -> Result<(Vec<Heading>, Vec<Failure>)> {
    let mut headings = Vec::new();
    let mut whole = Vec::new();
    for listed in project.repo.headings()? {
        match listed {
            Ok(Listed::Heading(heading)) => headings.push(heading),
            Ok(Listed::Whole(stored)) => whole.push(Ok(*stored)),
            Err(error) => whole.push(Err(error)),
        }
    }
    let (whole, failures) = bring_up_to_date(project, whole);
    headings.extend(whole.iter().map(|stored| Heading::of(&stored.task)));
    headings.sort_by_key(|heading| heading.created);
    Ok((headings, failures))
}

/// Recovers the tasks whose FTL was killed, and marks those whose branches were merged as applied.
fn bring_up_to_date(
    project: &Project,
    records: Vec<ftl_repo::Result<Stored>>,
) -> (Vec<Stored>, Vec<Failure>) {
    let mut tasks = Vec::new();
    let mut failures = Vec::new();
    for record in records {
        match record {
            Ok(stored) if stored.task.state == State::Running => {
                match recover_if_abandoned(project, stored.clone()) {
                    Ok(recovered) => tasks.push(recovered),
                    Err(failure) => {
                        failures.push(failure);
                        tasks.push(stored);
                    }
                }
            }
            Ok(stored) => tasks.push(stored),
            Err(error) => failures.push(error.into()),
        }
    }
    // A repository that cannot be written to still lists its tasks.
    let _ = merged::mark_merged_as_applied(project, &mut tasks);
    (tasks, failures)
}

/// Locks and returns the task's folder. Returns None if the folder has been removed.
pub fn open_store(project: &Project, task: &Task) -> Result<Option<TaskStore>> {
    match project.claim(task)? {
        Claim::Claimed(store) if store.is_prepared() => Ok(Some(store)),
        // FTL was killed while rebuilding the folder, so no agent has worked in it.
        Claim::Claimed(store) => Ok(discard(store, Keep::Nothing).map(|()| None)?),
        Claim::Missing => Ok(None),
        Claim::Busy => Err(
            Failure::refused(format!("`{}` is open in another FTL", task.name))
                .hint("continue it there, or exit that FTL first"),
        ),
    }
}

fn recover_if_abandoned(project: &Project, stored: Stored) -> Result<Stored> {
    let is_supervised = || !queue::held_in(project.home.home(), stored.task.id.as_str()).is_empty();
    if stored.task.state != State::Running || is_supervised() {
        return Ok(stored);
    }
    recover(project, stored)
}

/// Collects and saves the work of a task that is recorded as running, unless an FTL holds its
/// sandbox. No supervisor may be at the head of its queue, other than the caller.
pub fn recover(project: &Project, stored: Stored) -> Result<Stored> {
    if stored.task.state != State::Running {
        return Ok(stored);
    }
    let claim = project.claim(&stored.task)?;
    // The turn may have ended normally since the record was read.
    let mut stored = load(project, &stored.task.name)?;
    let store = match claim {
        _ if stored.task.state != State::Running => return Ok(stored),
        Claim::Claimed(store) if store.is_prepared() => store,
        Claim::Busy => return Ok(stored),
        Claim::Claimed(_) | Claim::Missing if queued::is_marked(project, &stored.task) => {
            let cause = "its supervisor ended while it was queued";
            queued::give_up(project, &mut stored, Outcome::Crashed, cause)?;
            return Ok(stored);
        }
        Claim::Claimed(_) | Claim::Missing => return without_sandbox(project, stored),
    };
    let task = &mut stored.task;
    crash_notes::restore(&store, task);
    let context = project.load_context()?.require_trust()?;
    let gate_context = context.current_gate_context()?;
    let collected = finish::collect(&context, &gate_context, &store, None, task);
    finish::conclude(project, store, &mut stored, collected)?;
    Ok(stored)
}

/// Ends the turn of a task whose sandbox is missing, keeping the patch of its earlier turns. The
/// result is not saved, because the sandbox may be in another `$FTL_HOME` or on an unmounted disk.
fn without_sandbox(project: &Project, mut stored: Stored) -> Result<Stored> {
    let task = &mut stored.task;
    task.end_turn()?;
    task.outcome = Some(Outcome::Crashed);
    task.summary = Some(format!(
        "its sandbox is not in {}, so its last turn cannot be collected; \
         point FTL_HOME at where it ran, or drop it with `ftl reject {}`",
        project.home.home().path().display(),
        task.name
    ));
    Ok(stored)
}

pub fn contents(project: &Project, task: &Task) -> Result<Contents> {
    let (repo, Some(commit)) = (&project.repo, task.commit) else {
        return Ok(Contents::default());
    };
    let tree = repo.tree_of(commit)?;
    let mut carried = Vec::new();
    if !task.carried.is_empty()
        && let Ok(transplant) = repo.transplant(task, tree)?
    {
        carried = repo.changes(repo.tree_of(task.base)?, transplant.beneath)?;
    }
    let patch = repo.changes(repo.tree_of(task.snapshot)?, tree)?;
    Ok(Contents { patch, carried })
}

/// Returns the patch in the form that `git apply` takes.
pub fn patch_text(project: &Project, task: &Task) -> Result<Vec<u8>> {
    let repo = &project.repo;
    let result = task.commit.unwrap_or(task.snapshot);
    Ok(repo.patch_text(repo.tree_of(task.snapshot)?, repo.tree_of(result)?)?)
}

/// A task after `reject`.
pub struct Rejected {
    pub task: Task,
    /// What happened to work outside the task's patch, if the user would not expect it.
    pub warning: Option<String>,
}

/// Rejects a task, and removes its sandbox. The patch stays in git, and withheld files stay in the
/// task's layer. This also works on a task whose work cannot be collected.
pub fn reject(project: &Project, name: &TaskName) -> Result<Rejected> {
    if is_disk_full(project) {
        make_room_to_collect(project, name);
    }
    let mut stored = find(project, name).or_else(|_| load_typed(project, name))?;
    let name = &stored.task.name.clone();
    if stored.task.live.is_some() {
        require_idle(&stored.task)?;
    }
    let claim = project.claim(&stored.task)?;
    let state = stored.task.state;
    match (state, &claim) {
        (State::Running, Claim::Busy) => return Err(still_running(name)),
        (State::Approved | State::Applied, _) => {
            return Err(already_approved(project, &stored.task));
        }
        (State::Rejected, _) => {
            return Ok(Rejected {
                task: stored.task,
                warning: None,
            });
        }
        _ => stored.task.reject()?,
    }
    let keep = if stored.task.withheld.is_empty() && state != State::Running {
        Keep::Nothing
    } else {
        Keep::Workspace
    };
    let mut store = match claim {
        Claim::Claimed(store) => Some(store),
        Claim::Busy | Claim::Missing => None,
    };
    let is_uncollected = state == State::Running;
    let mut warning = store.as_ref().filter(|_| is_uncollected).map(|store| {
        let place = store.describe_location();
        format!("its last turn could not be collected; that work stays in {place} until the task is cleaned")
    });
    let mut saved = project.repo.save_task(&mut stored);
    // The sandbox may be what has filled the disk, and then nothing can be saved until it has gone.
    if saved
        .as_ref()
        .is_err_and(|error| !matches!(error, RepoError::Raced(_)))
        && is_disk_full(project)
        && let Some(store) = store.take()
    {
        discard(store, Keep::Nothing)?;
        let lost = if is_uncollected {
            Some("the work of its last turn, which could not be collected")
        } else {
            (!stored.task.withheld.is_empty()).then_some("its withheld files")
        };
        warning =
            lost.map(|lost| format!("the disk is full, so its sandbox was removed with {lost}"));
        saved = project.repo.save_task(&mut stored);
    }
    saved?;
    let discarded = store.map_or(Ok(()), |store| discard(store, keep));
    audit::record(project, AuditEvent::Rejected, &stored.task)?;
    discarded?;
    Ok(Rejected {
        task: stored.task,
        warning,
    })
}

fn is_disk_full(project: &Project) -> bool {
    [project.repo.common_dir(), project.home.home().path()]
        .into_iter()
        .all(reserve::is_full)
}

/// Frees disk space without touching a killed task's work, by removing the caches and its agent's
/// home.
fn make_room_to_collect(project: &Project, name: &TaskName) {
    if let Ok(Stored { task, .. }) = load_typed(project, name)
        && task.state == State::Running
        && let Ok(Claim::Claimed(store)) = project.claim(&task)
    {
        caches::free_caches(project.home.home());
        // Whatever this frees or fails to free, collecting is tried next.
        let _ = discard(store, Keep::Workspace);
    }
}

/// Returns the failure for rejecting an approved task. It suggests deleting the branch only if that
/// has not moved, because the record does not keep commits that were added later.
fn already_approved(project: &Project, task: &Task) -> Failure {
    let name = &task.name;
    let branch = task.name.branch();
    let failure = Failure::refused(format!("`{name}` is already {}", task.state));
    match project.repo.branch_tip(name) {
        Ok(None) | Err(_) => failure,
        Ok(tip) if tip == task.approved_tip() => {
            failure.hint(format!("`git branch -D {branch}` deletes its branch"))
        }
        Ok(Some(_)) => failure.hint(format!(
            "its branch has changed since; `git branch -m {branch} NEW-NAME` keeps those commits and finishes the task"
        )),
    }
}

/// Fails if a turn of the task is running or queued.
pub fn require_idle(task: &Task) -> Result<()> {
    if task.shown_state() == State::Running {
        return Err(still_running(&task.name));
    }
    Ok(())
}

pub fn still_running(name: &TaskName) -> Failure {
    Failure::refused(format!("`{name}` is still running")).hint(format!(
        "`ftl wait {name}` waits for it, and `ftl stop {name}` ends it and keeps its work"
    ))
}
