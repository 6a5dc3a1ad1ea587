use std::path::{Path, PathBuf};

use ftl_core::domain::id::TaskName;
use ftl_core::domain::io_error::IoContext;
use ftl_repo::linked::LinkedWorktree;
use ftl_repo::tasks::Stored;

use super::{open_project, show, unresolved, with_progress};
use crate::flow::context::{Context, Invocation};
use crate::flow::failure::Exit;
use crate::flow::patch::worktree_edits::{project_behind, take_command};
use crate::flow::records::tasks;
use crate::flow::task::revise;
use crate::flow::{Failure, Result};
use crate::ui;

/// Change a task's patch by hand
#[derive(clap::Args)]
pub struct Arguments {
    /// The task's name
    name: TaskName,
    /// The files to open in git's editor [default: the patch's text files]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Take the edits in this worktree of the task, and open no editor
    #[arg(long, value_name = "DIR", conflicts_with = "paths")]
    from: Option<PathBuf>,
    /// Print the task as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<Exit> {
    let folder = arguments.from.map(std::path::absolute).transpose();
    let folder = folder.doing("find the folder that --from names")?;
    if let Some(folder) = folder.as_ref().filter(|folder| !folder.is_dir()) {
        return Err(
            Failure::usage(format!("there is no folder {}", folder.display()))
                .hint("`git worktree list` shows the worktrees"),
        );
    }
    let paths = Vec::from_iter(
        arguments
            .paths
            .iter()
            .map(|path| from_top_of_worktree(path)),
    );
    let context = open_project(invocation)?;
    let mut stored = tasks::find(&context, &arguments.name)?;
    let unresolved_before = stored.task.unresolved.clone();
    let has_changed = match &folder {
        Some(folder) => with_progress(|progress| {
            revise::take_edits_from(&context, &mut stored, folder, progress)
        })?,
        None => edit_copies(&context, &mut stored, &paths)?,
    };
    let task = &stored.task;
    if !has_changed {
        ui::say(format!(
            "There are no new edits, so `{}` is unchanged.",
            task.name
        ));
    }
    show(task, has_changed, arguments.json)?;
    if task
        .unresolved
        .iter()
        .any(|path| !unresolved_before.contains(path))
    {
        return Err(unresolved(task));
    }
    Ok(Exit::Done)
}

/// Rewrites the path of a file in a task's worktree so that it starts from the top, which is where
/// `open_project` goes. Any other path stays as it is.
fn from_top_of_worktree(typed: &Path) -> PathBuf {
    let here = Path::new(".");
    let rewrite = || {
        project_behind(here).ok()??;
        let top = LinkedWorktree::around(here)?.folder.canonicalize().ok()?;
        let folder = here.canonicalize().ok()?.strip_prefix(top).ok()?.to_owned();
        typed.exists().then(|| folder.join(typed))
    };
    rewrite().unwrap_or_else(|| typed.into())
}

/// Opens the editor, and saves what the user changes. Returns whether they changed anything.
fn edit_copies(context: &Context, stored: &mut Stored, typed: &[PathBuf]) -> Result<bool> {
    let task = &stored.task;
    for folder in revise::kept_copies(context, task) {
        ui::warn(format!("an earlier edit was left in {}", folder.display()));
        ui::hint(format!(
            "`{}` takes it, and deleting that folder drops it",
            take_command(task, &folder)
        ));
    }
    let paths = revise::editable_paths(context, task, typed)?;
    let edits = revise::edit_in_editor(context, task, &paths)?;
    if edits.is_empty() {
        return Ok(false);
    }
    with_progress(|progress| revise::replace_patch(context, stored, edits, progress))?;
    Ok(true)
}
