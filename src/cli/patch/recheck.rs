//! Changes a patch as the user chose, gates and tests it again, and says what has become worse.

use std::sync::Arc;

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{State, Task};
use ftl_core::domain::test_run::{TestResult, TestRun};
use ftl_core::domain::verdict::{Finding, Level};
use ftl_repo::tasks::Stored;

use super::saved_marks::{SavedMarks, Undo};
use crate::flow::Result;
use crate::flow::advice::testing;
use crate::flow::context::{Context, Project};
use crate::flow::failure::Exit;
use crate::flow::patch::worktree_edits;
use crate::flow::records::finish::record_tree;
use crate::flow::task::revise;
use crate::ui::diff::Edit;
use crate::ui::progress::Progress;
use crate::ui::{self, To};

/// Makes `edits` in the task's patch, and notes in `saved` how to take them back.
pub fn replace(
    context: &Context,
    stored: &mut Stored,
    saved: &mut SavedMarks,
    edits: Vec<Edit>,
) -> Result<()> {
    let before = stored.task.commit;
    let findings = stored.task.findings.clone();
    let progress = Arc::new(Progress::new(false, To::Stderr));
    let result = revise::replace_patch(context, stored, edits, progress.clone());
    progress.close();
    // The new patch is saved before it is tested, so it stays when the tests are interrupted.
    let has_failed = matches!(&result, Err(failure) if failure.exit != Exit::Interrupted);
    if let (Some(before), Some(after)) = (before, stored.task.commit)
        && before != after
        && !has_failed
    {
        let marks = saved.marks.clone();
        saved.undo = Some(Undo {
            before,
            marks,
            findings,
            after,
        });
        saved.save_or_warn();
    }
    result
}

/// Takes back the user's last change to the patch, and brings back the marks from before it.
pub fn undo(context: &Context, stored: &mut Stored, saved: &mut SavedMarks) -> Result<()> {
    let Some(undo) = saved.undo_for(&stored.task) else {
        return Ok(());
    };
    let before = undo.before;
    let marks = undo.marks.clone();
    let findings = undo.findings.clone();
    let progress = Arc::new(Progress::new(false, To::Stderr));
    let result = revise::restore_patch(context, stored, before, findings, progress.clone());
    progress.close();
    // The patch is saved before it is tested, so it may be back although the tests were interrupted.
    if result.is_err() && saved.undo_for(&stored.task).is_some() {
        return result;
    }
    saved.marks.take_choices_of(marks);
    saved.undo = None;
    result.and(saved.save())
}

/// The edits that turn one commit's files into another's, in order of their paths.
fn edits_between(
    project: &Project,
    old: impl Into<Option<CommitId>>,
    new: impl Into<Option<CommitId>>,
) -> Result<Vec<Edit>> {
    let repo = &project.repo;
    let changes = repo.changes(repo.tree_of(old)?, repo.tree_of(new)?)?;
    let mut edits = Vec::from_iter(changes.into_iter().map(|change| (change.path, change.new)));
    edits.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(edits)
}

/// Takes skipped files and hunks out of the patch. Returns the reasons, if any, why the user has to
/// look again before the rest is approved.
pub fn narrow(
    context: &Context,
    stored: &mut Stored,
    saved: &mut SavedMarks,
    mut edits: Vec<Edit>,
) -> Result<Vec<String>> {
    worktree_edits::refuse_if_untaken(context, &stored.task)?;
    ui::heading("Checking the patch without what you skipped");
    let before = stored.task.clone();
    replace(context, stored, saved, edits.clone())?;
    saved.marks.forget_skips();
    saved.save_or_warn();

    let after = &stored.task;
    let mut reasons = setbacks(&before, after);
    edits.sort_by(|one, other| one.0.cmp(&other.0));
    let is_as_chosen = after.state == State::Pending
        && after.snapshot == before.snapshot
        && edits_between(context, before.commit, after.commit)? == edits;
    if !is_as_chosen {
        reasons.push("the patch is not exactly what you chose".into());
    }
    if after
        .carried
        .iter()
        .any(|path| !before.carried.contains(path))
    {
        reasons.push("the branch needs more of your uncommitted edits".into());
    }
    Ok(reasons)
}

/// Tests the patch with `edits`, and leaves the task as it is. Prints and returns what fails anew.
pub fn try_out(context: &Context, task: &Task, edits: Vec<Edit>) -> Result<Vec<String>> {
    ui::heading("Testing the patch without what you skipped");
    let repo = &context.repo;
    let change = |(path, new): (RepoPath, Option<Entry>)| Change {
        path,
        old: None,
        new,
    };
    let changes: Vec<_> = edits.into_iter().map(change).collect();
    let tree = repo.tree_with_side(repo.tree_of(task.commit)?, &changes, |change| &change.new)?;
    let mut trial = task.clone();
    record_tree(repo, &mut trial, tree)?;
    let progress = Arc::new(Progress::new(false, To::Stderr));
    let tested = testing::run_again(context, &mut trial, progress.clone());
    progress.close();
    match tested {
        Err(failure) if failure.exit == Exit::Interrupted => return Err(failure),
        Err(failure) => {
            crate::cli::warn_of(&failure);
            return Ok(vec!["the tests could not run".into()]);
        }
        Ok(()) => {}
    }
    let worse = trial.tests.iter().filter(|run| is_worse(run, &task.tests));
    let show = |run: &TestRun| {
        run.output.lines().for_each(ui::detail);
        ui::say(run);
        run.failures.iter().for_each(ui::detail);
        run.to_string()
    };
    Ok(worse.map(show).collect())
}

/// Names each block in `after`, and each hold and failure of the tests that `before` did not have.
pub fn setbacks(before: &Task, after: &Task) -> Vec<String> {
    // A finding's line moves when a hunk above it goes.
    let count = |task: &Task, finding: &Finding| {
        let is_alike = |other: &&Finding| {
            other.level == finding.level
                && other.rule == finding.rule
                && other.path == finding.path
                && other.message == finding.message
        };
        task.findings.iter().filter(is_alike).count()
    };
    let describe = |finding: &Finding| {
        let state = match finding.level {
            Level::Block => "blocked",
            Level::Hold if count(after, finding) > count(before, finding) => "held",
            _ => return None,
        };
        let path = finding.path.as_ref().map(RepoPath::to_string);
        Some(format!(
            "{} is {state}",
            path.as_deref().unwrap_or("the patch")
        ))
    };
    let mut reasons: Vec<_> = after.findings.iter().filter_map(describe).collect();
    reasons.dedup();
    let worse = after
        .tests
        .iter()
        .filter(|run| is_worse(run, &before.tests));
    reasons.extend(worse.map(TestRun::to_string));
    if after.tests.is_empty() && !before.tests.is_empty() {
        reasons.push("the tests did not run".into());
    }
    reasons
}

/// Whether `run` has a failure that the user has not seen in the `earlier` runs.
fn is_worse(run: &TestRun, earlier: &[TestRun]) -> bool {
    let is_same = |old: &TestRun| {
        let is_known = |name: &String| old.failures.iter().any(|failure| failure.name == *name);
        old.kind == run.kind
            && old.result == run.result
            && run
                .failures
                .iter()
                .map(|failure| &failure.name)
                .all(is_known)
    };
    run.result != TestResult::Passed && !earlier.iter().any(is_same)
}
