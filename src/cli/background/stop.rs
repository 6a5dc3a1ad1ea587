use ftl_core::domain::id::TaskName;
use ftl_core::domain::task::TaskJson;

use crate::flow::context::{Invocation, Project};
use crate::flow::records::tasks;
use crate::flow::{Result, background};
use crate::ui;

/// End a running task, and keep its work for review
///
/// Follow-ups that are queued behind it are dropped. `ftl transcript` still has their text.
#[derive(clap::Args)]
pub struct Arguments {
    /// The task to stop
    name: TaskName,
    /// Print the task as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(invocation: &Invocation, Arguments { name, json }: Arguments) -> Result<()> {
    let project = Project::here(invocation)?;
    let task = tasks::find(&project, &name)?.task;
    let name = &task.name;
    let turns = background::stop(&project, &task)?;
    let task = background::wait(&project, name, None)?.0.task;
    match turns {
        0 => ui::say(format!("{name} is not running.")),
        1 => ui::say(format!("Stopped {name}.")),
        2 => ui::say(format!(
            "Stopped {name}, and dropped the follow-up that was queued."
        )),
        _ => ui::say(format!(
            "Stopped {name}, and dropped {} queued follow-ups.",
            turns - 1
        )),
    }
    super::wait::report(&project, &task);
    if json {
        ui::json(&TaskJson::of(&task))?;
    }
    Ok(())
}
