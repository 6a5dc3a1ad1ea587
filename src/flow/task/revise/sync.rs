//! Brings the user's HEAD and working tree into a task, which then starts from them.

use std::collections::BTreeSet;
use std::sync::Arc;

use gix::ObjectId;
use jiff::Timestamp;

use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::task::follow_ups::CONFLICTS_OPENING;
use ftl_core::domain::task::{State, Task};
use ftl_repo::Repo;
use ftl_repo::merge::CONFLICT_NOTE_ENDING;
use ftl_repo::snapshot::{CapturedTree, MaskAligner};
use ftl_repo::tasks::{Stored, snapshot_id};
use ftl_repo::tree::{Kind, Slot};

use super::revision::{Proposal, Revision, result_of, test_again};
use crate::flow::access::audit::{self, AuditEvent};
use crate::flow::context::Context;
use crate::flow::records::proof;
use crate::flow::task::sandbox::current_secrets::mask_notices;
use crate::flow::{Failure, Result};

/// Merges the user's files into the task, and gates, saves and tests it. Conflicts get markers, and
/// are listed in the task's `unresolved`. Returns false if there was nothing to merge.
pub fn sync(context: &Context, stored: &mut Stored, reporter: Arc<dyn Reporter>) -> Result<bool> {
    let repo = &context.repo;
    let before = stored.task.clone();
    let survey = repo.survey()?;
    let revision = Revision::start(context, stored, &repo.env_files(&survey)?, &*reporter)?;
    refuse_if_approved(&before)?;
    let now = repo.capture(survey, &context.screen(&revision.gate_context.known)?)?;

    let aligner = repo.aligner()?;
    let mut task = before.clone();
    let [base, start] = starting_trees(repo, &aligner, &mut task, now.tree, &*reporter)?;
    let sides = [
        aligner.align(base)?,
        aligner.align(start)?,
        aligner.align(result_of(repo, &task)?)?,
    ];
    let is_as_stacked = task.after.is_some() == before.after.is_some();
    if sides[0] == sides[1] && now.head == before.base && is_as_stacked {
        move_snapshot_ref(repo, &before)?;
        return Ok(false);
    }
    let merged = repo.merge_marked(sides, &task.name)?;
    // Only the patch's own files need the masks that made the sides alike.
    let patch = repo.diff(sides[1], merged.tree)?;
    let old_side = patch.iter().filter(|file| file.old.is_some());
    let snapshot = repo.edit(
        start,
        &old_side.map(|file| (file.path.clone(), file.old)).collect(),
    )?;
    let new_side = patch.into_iter().map(|file| (file.path, file.new));
    let tree = repo.edit(snapshot, &new_side.collect())?;
    announce(repo, &before, &now, &*reporter)?;

    // An empty task has no commit to keep its snapshot, whose files its sandbox may have been given.
    if task.commit.is_none() {
        task.replaced.push(before.snapshot);
    }
    task.snapshot = repo.commit_snapshot(snapshot, Timestamp::now())?;
    task.base = now.head;
    task.left_out = now.left_out;
    task.before_turn = None;
    task.unresolved.extend(merged.conflicts);
    let proposal = Proposal {
        task,
        tree,
        edited: BTreeSet::new(),
        unstored: Vec::new(),
        earlier_findings: Vec::new(),
    };
    revision.save(stored, proposal)?;
    proof::forget(context, &before);
    move_snapshot_ref(repo, &stored.task)?;
    audit::record(context, AuditEvent::Synced, &stored.task)?;
    test_again(context, stored, reporter)?;
    Ok(true)
}

/// Returns the request that asks the task's agent to resolve its conflicts.
pub fn resolving_prompt(task: &Task) -> String {
    let files: String = task
        .unresolved
        .iter()
        .map(|path| format!("- {path}\n"))
        .collect();
    let is_note = |name: &[u8]| name.ends_with(CONFLICT_NOTE_ENDING.as_bytes());
    let notes = if task.unresolved.iter().any(|path| is_note(path.name())) {
        format!(
            " A file that ends in {CONFLICT_NOTE_ENDING} says what to do, and must then be deleted."
        )
    } else {
        String::new()
    };
    format!(
        "{CONFLICTS_OPENING} were merged into your work, and these files have conflict markers:\n\n\
         {files}\n\
         The side called `yours` is mine, and the side called `task` is your work. Keep what both \
         sides meant to do, remove every marker, and change nothing else.{notes}"
    )
}

/// An approved change lives on its branch, and later rounds go on top of that, so git moves it.
fn refuse_if_approved(task: &Task) -> Result<()> {
    if task.rounds().all(|round| round.approval.is_none()) {
        return Ok(());
    }
    let name = &task.name;
    let failure = match task.state {
        State::Applied => {
            return Err(Failure::refused(format!("`{name}` is already applied"))
                .hint("a new task starts from your files as they are now"));
        }
        State::Approved => Failure::refused(format!(
            "`{name}` is already approved, so its branch holds it"
        )),
        _ => Failure::refused(format!(
            "`{name}` builds on an approved change, which a sync cannot move"
        ))
        .hint(format!(
            "first put all of it on its branch, with `ftl approve {name}`"
        )),
    };
    Err(failure.hint(format!(
        "bring the branch up to date with `git rebase HEAD {}`, switch back, and run `ftl approve {name}`",
        name.branch()
    )))
}

/// Returns the tree that the task's patch is taken from, and the tree that it is to start from.
///
/// The snapshot of a stacked task holds the work of another, which the user's files `now` may
/// lack. That work stays beneath the task until they have it.
fn starting_trees(
    repo: &Repo,
    aligner: &MaskAligner,
    task: &mut Task,
    now: ObjectId,
    reporter: &dyn Reporter,
) -> Result<[ObjectId; 2]> {
    let snapshot = repo.tree_of(task.snapshot)?;
    let Some(mut stacked) = task.after.take() else {
        return Ok([snapshot, now]);
    };
    let bottom = repo.tree_of(stacked.snapshot)?;
    let ours = aligner.align(now)?;
    let merged = repo.merge(aligner.align(bottom)?, ours, aligner.align(snapshot)?)?;
    if merged.is_clean && merged.tree == ours {
        return Ok([snapshot, now]);
    }
    let other = stacked.task.clone();
    let name = &task.name;
    let found = repo
        .task(&other)?
        .filter(|found| found.task.id == stacked.id);
    let notify = |text| reporter.report(Event::Notice(text));
    match found.map(|found| found.task.state) {
        Some(State::Applied) => {
            notify(format!(
                "`{other}` is applied, so `{name}` now has only as much of its work as your files do"
            ));
            Ok([snapshot, now])
        }
        None | Some(State::Rejected) => {
            notify(format!(
                "`{other}` was rejected or removed, so the work that `{name}` took from it is now part of the patch"
            ));
            Ok([bottom, now])
        }
        Some(_) if merged.is_clean => {
            notify(format!(
                "`{name}` still builds on the work of `{other}`, which your files lack"
            ));
            stacked.snapshot = repo.commit_snapshot(now, Timestamp::now())?;
            task.after = Some(stacked);
            Ok([snapshot, merged.tree])
        }
        Some(_) => Err(Failure::refused(format!(
            "`{name}` builds on `{other}`, whose work conflicts with your files in"
        ))
        .details(merged.conflicts)
        .hint(format!(
            "run `ftl sync {other}`, approve and apply that task, and then sync this one"
        ))),
    }
}

/// Tells the user what the task's sandbox will lack of their files, if that is news.
fn announce(repo: &Repo, task: &Task, now: &CapturedTree, reporter: &dyn Reporter) -> Result<()> {
    for file in now
        .left_out
        .iter()
        .filter(|file| !task.left_out.contains(file))
    {
        reporter.report(Event::LeftOut(file.clone()));
    }
    let changed = repo.diff(repo.tree_of(task.snapshot)?, now.tree)?;
    let mut masked = now.masked.clone();
    masked.retain(|masked| changed.iter().any(|file| file.path == masked.path));
    let mut notices = mask_notices(&masked);
    let is_submodule = |slot: Slot| slot.kind == Kind::Commit;
    for file in changed
        .iter()
        .filter(|file| file.new.is_some_and(is_submodule))
    {
        notices.push(format!(
            "the submodule {} has moved; the tests get it, but the agent's sandbox keeps the one it had",
            file.path
        ));
    }
    for notice in notices {
        reporter.report(Event::Notice(notice));
    }
    Ok(())
}

/// Points the task's entry in `ftl snapshots` at its snapshot. The record keeps that commit too, so
/// a crash before this loses nothing, and the next sync makes up for it.
fn move_snapshot_ref(repo: &Repo, task: &Task) -> Result<()> {
    let name = format!("refs/ftl/snapshots/{}", snapshot_id(&task.id));
    let old = repo.resolve(&name)?;
    if old != Some(task.snapshot) {
        repo.move_ref(&name, old, Some(task.snapshot))?;
    }
    Ok(())
}
