//! Builds what the review of a task shows.

use ftl_core::domain::change::Change;
use ftl_core::domain::task::Task;

use crate::flow::context::Project;
use crate::flow::patch::{forecast, worktree_edits};
use crate::flow::records::{finish, tasks};
use crate::flow::{Result, advice};
use crate::ui::diff;
use crate::ui::review::{Origin, ReviewDocument};
use crate::ui::summary::{self, Length};

/// How many conflicting paths the review names.
const MAX_CONFLICTS: usize = 10;

/// Returns the task's summary and diff, and also its patch.
pub fn build(project: &Project, task: &Task) -> Result<(ReviewDocument, Vec<Change>)> {
    let contents = tasks::contents(project, task)?;
    let mut document = ReviewDocument::new(task.name.to_string(), &task.findings);
    document.summary = summary::task_lines(task, Length::Review);
    document.details = summary::details(task);
    document.can_be_changed = true;
    document.add(Origin::Patch, diff::files(&contents.patch, &task.changes));
    let mut carried = Vec::new();
    let mut stacked = Vec::new();
    for change in contents.carried {
        match finish::other_task_behind(&project.repo, task, &change.path)? {
            Some(_) => stacked.push(change),
            None => carried.push(change),
        }
    }
    document.add(Origin::Carried, diff::files(&carried, &[]));
    document.add(Origin::Stacked, diff::files(&stacked, &[]));
    if task.generated.as_ref().is_some_and(|tests| !tests.kept) {
        let tests = advice::generated_files(project, task)?;
        document.add(Origin::Generated, diff::files(&tests, &[]));
    }
    Ok((document, contents.patch))
}

/// Adds what has changed since the latest follow-up began, if there has been one.
pub fn add_last_turn(project: &Project, task: &Task, document: &mut ReviewDocument) -> Result<()> {
    let repo = &project.repo;
    if let (Some(before), Some(after)) = (task.before_turn, task.commit) {
        let before = repo.tree_of(before)?;
        let after = repo.tree_of(after)?;
        let changes = repo.changes(before, after)?;
        document.set_last_turn(diff::files(&changes, &repo.summarise(before, after)?));
    }
    Ok(())
}

/// Says at the top what would stop the patch from landing. A check that fails says so there too,
/// because approving and applying make their own checks.
pub fn add_cautions(project: &Project, task: &Task, document: &mut ReviewDocument) {
    let name = &task.name;
    let mut add = |label: &str, found: Result<Vec<String>>| {
        let texts = found.unwrap_or_else(|failure| {
            vec![format!("FTL could not check this: {}", failure.message)]
        });
        for text in texts {
            document.add_caution(label, &text);
        }
    };
    let untaken = worktree_edits::untaken(project, task).map(|folders| {
        let folders = folders.iter().map(|folder| folder.display());
        let describe = |folder| {
            format!(
                "{folder} has edits that the patch lacks. `ftl edit {name} --from DIR` takes them."
            )
        };
        folders.map(describe).collect()
    });
    add("worktree", untaken);
    add(
        "conflict",
        describe_conflicts(project, task).map(Vec::from_iter),
    );
}

fn describe_conflicts(project: &Project, task: &Task) -> Result<Option<String>> {
    let patch = task.commit.map(|commit| forecast::Patch {
        snapshot: task.snapshot,
        commit,
    });
    let paths = forecast::conflicts(project, patch.as_slice())?.concat();
    let mut named: Vec<_> = paths
        .iter()
        .take(MAX_CONFLICTS)
        .map(ToString::to_string)
        .collect();
    if paths.len() > MAX_CONFLICTS {
        named.push(format!("and {} more", paths.len() - MAX_CONFLICTS));
    }
    Ok((!paths.is_empty()).then(|| {
        format!(
            "The patch no longer merges with your files, in {}. `ftl sync {}` brings it up to date.",
            named.join(", "),
            task.name
        )
    }))
}
