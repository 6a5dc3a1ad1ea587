use ftl_core::domain::id::TaskName;
use ftl_core::domain::task::{State, Task};
use ftl_core::trusted::gate;

use crate::flow::context::{Invocation, Project};
use crate::flow::records::{names, tasks};
use crate::flow::storage::clean;
use crate::flow::storage::prune::{self, KeepReason};
use crate::flow::{Failure, Result};
use crate::ui::{self, prompt};

/// Remove tasks, with their sandboxes and transcripts
///
/// It asks before it drops work that has not landed. A task's ftl/ branch stays.
#[derive(clap::Args)]
pub struct Arguments {
    /// The whole names of the tasks to remove
    #[arg(required = true, value_name = "NAME")]
    names: Vec<TaskName>,
    /// Do not ask
    #[arg(short, long, visible_alias = "force", visible_short_alias = 'f')]
    yes: bool,
}

/// Removes each task, and goes on to the rest if one cannot be removed.
pub fn run(invocation: &Invocation, Arguments { names, yes }: Arguments) -> Result<()> {
    let project = Project::here(invocation)?;
    crate::cli::each_or_warn(&names, |name| remove(&project, name, yes))
}

fn remove(project: &Project, name: &TaskName, is_confirmed: bool) -> Result<()> {
    if let Some(whole) = names::complete(project, name)? {
        return Err(names::unknown(name).hint(format!(
            "`ftl rm` takes only whole names, such as `{whole}`"
        )));
    }
    let stored = tasks::find(project, name)?;
    let task = &stored.task;
    if task.live.is_some() {
        return Err(tasks::still_running(name));
    }
    if let Some(loss) = unlanded_work(project, task)?.filter(|_| !is_confirmed) {
        ui::say(format!("{name} has {loss}."));
        if prompt::confirm("Remove it?")? != Some(true) {
            return Err(
                Failure::refused(format!("`{name}` was not removed")).hint(format!(
                    "see it with `ftl show {name}`; `ftl rm {name} --yes` does not ask"
                )),
            );
        }
    }
    clean::remove_task(project, &stored)?;
    ui::say(format!("Removed {name}."));
    if project.repo.branch_tip(name)?.is_some() {
        let branch = name.branch();
        ui::hint(format!(
            "its branch stays; `git branch -d {branch}` deletes it once it is merged"
        ));
    }
    Ok(())
}

/// Describes the work that the task holds and the user does not have yet, if any.
fn unlanded_work(project: &Project, task: &Task) -> Result<Option<&'static str>> {
    let has_withheld = task.withheld.iter().any(|file| !gate::is_disposable(file));
    Ok(match prune::need(task, &project.repo.branch_names()?) {
        Some(KeepReason::Unapplied) => Some("an approved change that is only on its branch"),
        Some(KeepReason::Admissible) => Some("withheld files that you can still allow"),
        Some(_) => Some("a patch that you have not approved"),
        None if task.state == State::Approved => {
            Some("an approved change that you have not applied")
        }
        None if task.state == State::Empty && has_withheld => Some("withheld files"),
        None => None,
    })
}
