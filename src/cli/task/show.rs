use ftl_core::domain::task::{State, Task, TaskJson};

use crate::cli::access::trust::load_trusted;
use crate::flow::Result;
use crate::flow::context::{Context, Invocation, Project};
use crate::flow::patch::adopt::{self, TaskPurpose};
use crate::flow::patch::fetched::{self, FetchedBranch, TaskOrBranch, TaskOrBranchName};
use crate::flow::patch::forecast::{self, Patch};
use crate::flow::patch::{earlier, shown};
use crate::flow::records::tasks;
use crate::ui::summary::{self, Length};
use crate::ui::{self, To};

/// Show what a task changed, and what FTL stopped
#[derive(clap::Args)]
pub struct Arguments {
    /// A task's name, or an ftl/ branch that you fetched
    name: TaskOrBranchName,
    /// Print the task as JSON
    #[arg(long)]
    json: bool,
}

/// Finds the task of that name. For a fetched branch, it builds a task from the branch, and records
/// that the user has seen the branch's tip.
pub fn find(project: &Project, named: &TaskOrBranchName) -> Result<Task> {
    if !named.names_a_branch(project)? {
        return Ok(tasks::find(project, &named.name)?.task);
    }
    let context = load_trusted(project)?;
    match fetched::find(&context, named)? {
        TaskOrBranch::Task(stored) => Ok(stored.task),
        TaskOrBranch::Branch(branch) => {
            warn_of_taken_back(&context, &branch)?;
            shown::note(project, &branch)?;
            adopt::task_of(&context, &branch, TaskPurpose::Reading)
        }
    }
}

/// Warns if the branch has dropped changes that the user applied from it earlier. The branch's
/// patch does not show those removals.
fn warn_of_taken_back(context: &Context, branch: &FetchedBranch) -> Result<()> {
    let changes = earlier::taken_back(context, branch)?;
    if !changes.is_empty() {
        let label = &branch.label;
        ui::warn(format!(
            "{label} also takes back what you applied from it to"
        ));
        changes.iter().for_each(|change| ui::detail(&change.path));
        ui::hint(format!("`ftl review {label}` shows those lines"));
    }
    Ok(())
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<()> {
    let project = Project::here(invocation)?;
    let task = find(&project, &arguments.name)?;
    if arguments.json {
        return Ok(ui::json(&TaskJson::of(&task))?);
    }
    ui::output(summary::render(&task, Length::Full, To::Stdout))?;
    if let Some(commit) = task.commit.filter(|_| task.shown_state() == State::Pending) {
        let snapshot = task.snapshot;
        // The summary stands even if the working tree cannot be read.
        let found = forecast::conflicts(&project, &[Patch { snapshot, commit }]);
        let paths = found.unwrap_or_default().concat();
        if !paths.is_empty() {
            let paths = ui::text::first_paths(paths.iter());
            ui::warn(format!(
                "the patch conflicts with your files as they are now, in {paths}"
            ));
            ui::hint(format!(
                "`ftl sync {}` brings the task up to date",
                task.name
            ));
        }
    }
    Ok(())
}
