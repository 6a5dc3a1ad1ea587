use crate::cli::access::trust::trusted_config;
use crate::domain::task::Task;
use crate::flow::patch::adopt::{self, Use};
use crate::flow::patch::fetched::{self, Found, Named};
use crate::flow::patch::shown;
use crate::flow::project::Project;
use crate::flow::{Result, tasks};
use crate::ui::summary::{self, Length};
use crate::ui::{self, To};

/// Show what a task changed, and what was stopped
#[derive(clap::Args)]
pub struct Arguments {
    /// A task, or a fetched ftl/* branch
    name: Named,
    /// Print the task as JSON
    #[arg(long)]
    json: bool,
}

/// The task of that name, or one that stands for the branch, which then counts as shown.
pub fn find(project: &Project, named: &Named) -> Result<Task> {
    if !named.is_branch_alone(project)? {
        return Ok(tasks::find(project, &named.name)?.task);
    }
    let config = trusted_config(project)?;
    match fetched::find(project, &config, named)? {
        Found::Task(stored) => Ok(stored.task),
        Found::Branch(branch) => {
            shown::note(project, &branch)?;
            adopt::task_of(project, &config, &branch, Use::Reading)
        }
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let task = find(&Project::here()?, &arguments.name)?;
    if arguments.json {
        return Ok(ui::json(&task)?);
    }
    Ok(ui::output(summary::render(
        &task,
        Length::Full,
        To::Stdout,
    ))?)
}
