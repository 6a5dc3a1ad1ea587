use std::io::{self, IsTerminal};

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::{State, Task};

use crate::flow::Result;
use crate::flow::context::{Invocation, Project};
use crate::flow::interrupt::DeferSignalsGuard;
use crate::flow::patch::fetched::TaskOrBranchName;
use crate::flow::records::tasks;
use crate::ui::review::{Origin, ReviewDocument};
use crate::ui::{self, To, diff, pager};

/// Show a task's patch
///
/// In a terminal, it opens in git's pager. When piped, it is printed in the form that `git apply`
/// takes.
#[derive(clap::Args)]
pub struct Arguments {
    /// A task's name, or an ftl/ branch that you fetched
    name: TaskOrBranchName,
    /// Do not use the pager
    #[arg(long)]
    no_pager: bool,
}

pub fn run(invocation: &Invocation, Arguments { name, no_pager }: Arguments) -> Result<()> {
    let project = Project::here(invocation)?;
    show(&project, &super::show::find(&project, &name)?, !no_pager)
}

pub fn show(project: &Project, task: &Task, is_paged: bool) -> Result<()> {
    if task.state == State::Running {
        return Err(tasks::still_running(&task.name));
    }
    if !io::stdout().is_terminal() {
        return Ok(ui::output(tasks::patch_text(project, task)?)?);
    }
    let mut document = ReviewDocument::new(task.name.to_string(), &task.findings);
    let patch = tasks::contents(project, task)?.patch;
    document.add(Origin::Patch, diff::files(&patch, &task.changes));
    let text = document.render(To::Stdout);
    if !is_paged {
        return Ok(ui::output(text)?);
    }
    let pager = project.repo.pager()?;
    // The pager handles Ctrl-C itself.
    let _deferred = DeferSignalsGuard::new();
    Ok(pager::show(&pager, pager::LIKE_GIT, &text, To::Stdout).doing("show the diff")?)
}
