use std::io::{self, IsTerminal};

use crate::domain::task::{State, Task};
use crate::flow::interrupt::Deferred;
use crate::flow::patch::fetched::Named;
use crate::flow::project::Project;
use crate::flow::{Result, tasks};
use crate::ui::review::{Origin, Sheet};
use crate::ui::{self, To, diff, pager};

/// Show a task's patch in your pager; when piped, as `git apply` takes it
#[derive(clap::Args)]
pub struct Arguments {
    /// A task, or a fetched ftl/* branch
    name: Named,
    /// Do not use the pager
    #[arg(long)]
    no_pager: bool,
}

pub fn run(Arguments { name, no_pager }: Arguments) -> Result<()> {
    let project = Project::here()?;
    show(&project, &super::show::find(&project, &name)?, !no_pager)
}

pub fn show(project: &Project, task: &Task, is_paged: bool) -> Result<()> {
    if task.state == State::Running {
        return Err(tasks::still_running(&task.name));
    }
    if !io::stdout().is_terminal() {
        return Ok(ui::output(tasks::patch_text(project, task)?)?);
    }
    let mut sheet = Sheet::new(task.name.to_string(), &task.findings);
    let patch = tasks::contents(project, task)?.patch;
    sheet.add(Origin::Patch, diff::files(&patch, &task.changes));
    let text = sheet.render(To::Stdout);
    if !is_paged {
        return Ok(ui::output(text)?);
    }
    // Ctrl-C is the pager's to take.
    let (pager, _deferred) = (project.repo.pager()?, Deferred::new());
    Ok(pager::show(&pager, pager::LIKE_GIT, &text, To::Stdout)?)
}
