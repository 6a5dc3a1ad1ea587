//! Commands that change a task's patch without an agent.

mod edit;
mod sync;

use std::path::Path;
use std::sync::Arc;

use ftl_core::domain::event::Reporter;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::{State, Task, TaskJson};

use crate::cli::access::trust::trusted_context;
use crate::flow::context::{Context, Invocation};
use crate::flow::failure::Exit;
use crate::flow::patch::worktree_edits;
use crate::flow::{Failure, Result};
use crate::ui::progress::Progress;
use crate::ui::summary::{self, Length};
use crate::ui::{self, To};

/// The commands that edit a task, and bring it up to date.
#[derive(clap::Subcommand)]
pub enum Command {
    Edit(edit::Arguments),
    Sync(sync::Arguments),
}

pub fn run(invocation: &Invocation, command: Command) -> Result<Exit> {
    match command {
        Command::Edit(arguments) => edit::run(invocation, arguments),
        Command::Sync(arguments) => sync::run(invocation, arguments),
    }
}

/// Opens the project. In a task's worktree that is the working tree which the worktree was made
/// from, because the files here are unapproved code and not the user's own.
fn open_project(invocation: &Invocation) -> Result<Context> {
    if let Some(root) = worktree_edits::project_behind(Path::new("."))? {
        std::env::set_current_dir(&root).at(&root)?;
    }
    trusted_context(invocation)
}

fn with_progress<T>(work: impl FnOnce(Arc<dyn Reporter>) -> Result<T>) -> Result<T> {
    let progress = Arc::new(Progress::new(false, To::Stderr));
    let result = work(progress.clone());
    progress.close();
    result
}

/// Shows the task as a command has left it.
fn show(task: &Task, has_changed: bool, json: bool) -> Result<()> {
    if has_changed {
        To::Stderr.write(summary::render(task, Length::Short, To::Stderr));
        if task.state == State::Pending && task.unresolved.is_empty() {
            ui::hint(format!("review it with `ftl review {}`", task.name));
        }
    }
    if json {
        ui::json(&TaskJson::of(task))?;
    }
    Ok(())
}

/// The failure of a command that leaves conflict markers in the task.
fn unresolved(task: &Task) -> Failure {
    let name = &task.name;
    let failure = Failure::refused(format!(
        "`{name}` has conflicts, which are marked in its own files and not in yours"
    ))
    .details(&task.unresolved)
    .hint(format!("resolve them with `ftl edit {name}`"));
    match task.agent {
        Some(_) => failure.hint(format!(
            "or have the agent do it: `ftl sync {name} --resolve`"
        )),
        None => failure,
    }
}
