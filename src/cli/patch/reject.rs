use ftl_core::domain::id::TaskName;

use crate::flow::Result;
use crate::flow::context::{Invocation, Project};
use crate::flow::records::tasks;
use crate::ui;

/// Reject a task, and delete its sandbox
#[derive(clap::Args)]
pub struct Arguments {
    /// The tasks to reject
    #[arg(required = true, value_name = "NAME")]
    names: Vec<TaskName>,
}

/// Rejects each task, and goes on to the rest if one cannot be rejected.
pub fn run(invocation: &Invocation, Arguments { names }: Arguments) -> Result<()> {
    let project = Project::here(invocation)?;
    crate::cli::each_or_warn(&names, |name| reject(&project, name))
}

pub fn reject(project: &Project, name: &TaskName) -> Result<()> {
    let tasks::Rejected { task, warning } = tasks::reject(project, name)?;
    let name = &task.name;
    ui::say(format!("Rejected {name}."));
    warning.iter().for_each(ui::warn);
    if let Some(round) = task.earlier.last() {
        let branch = round.name.branch();
        ui::say(format!("What you approved before stays on {branch}."));
    }
    if task.commit.is_some() {
        ui::hint(format!("`ftl diff {name}` still prints its patch"));
    }
    Ok(())
}
