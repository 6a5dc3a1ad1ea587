use std::path::PathBuf;

use ftl_core::domain::io_error::IoContext;

use crate::cli::access::trust::trusted_context;
use crate::flow::Result;
use crate::flow::context::Invocation;
use crate::flow::patch::fetched::{self, TaskOrBranch, TaskOrBranchName};
use crate::flow::patch::{export, worktree_edits};
use crate::ui::{self, escape};

/// Check a task out in a git worktree, and print its path
#[derive(clap::Args)]
pub struct Arguments {
    /// A task's name, or an ftl/ branch that you fetched
    name: TaskOrBranchName,
    /// Where to put the worktree [default: PROJECT-NAME, beside the project]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

pub fn run(invocation: &Invocation, Arguments { name, folder }: Arguments) -> Result<()> {
    let context = trusted_context(invocation)?;
    let found = fetched::find(&context, &name)?;
    let mut default_folder = context.repo.root().as_os_str().to_owned();
    default_folder.push(format!("-{}", name.name));
    let folder = std::path::absolute(folder.unwrap_or(default_folder.into()))
        .doing("find the current folder")?;
    match export::worktree(&context, &found, &folder)? {
        None => ui::say(format!("Checked out {}.", name.name.branch())),
        Some(omitted) => {
            ui::say(format!(
                "Checked out {}, detached. You have not approved this code.",
                name.name
            ));
            omitted
                .iter()
                .for_each(|file| ui::detail(format!("without {}", file.path)));
            if let TaskOrBranch::Task(stored) = &found {
                if let Some(after) = &stored.task.after {
                    ui::detail(format!(
                        "with the work of `{}`, which it comes after",
                        after.task
                    ));
                }
                ui::hint(format!(
                    "if you edit it, `{}` takes your edits into the task",
                    worktree_edits::take_command(&stored.task, &folder)
                ));
            }
        }
    }
    Ok(ui::output(
        escape::line(&folder.display().to_string()) + "\n",
    )?)
}
