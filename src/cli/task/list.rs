use ftl_core::domain::task::{Heading, TaskJson};

use crate::flow::Result;
use crate::flow::context::{Invocation, Project};
use crate::flow::records::tasks;
use crate::ui::{self, table};

const PROMPT_WIDTH: usize = 40;

/// List this project's tasks, oldest first
#[derive(clap::Args)]
pub struct Arguments {
    /// Print the tasks as a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<()> {
    let project = Project::here(invocation)?;
    if arguments.json {
        let (tasks, failures) = tasks::all(&project)?;
        failures.iter().for_each(crate::cli::warn_of);
        return Ok(ui::json(&TaskJson::of_each(&tasks))?);
    }
    let (tasks, failures) = tasks::headings(&project)?;
    failures.iter().for_each(crate::cli::warn_of);
    if tasks.is_empty() {
        ui::say("No tasks yet. Start one with `ftl code 'TASK'`.");
        return Ok(());
    }
    let header = ["NAME", "STATE", "FILES", "CREATED", "TASK"];
    Ok(ui::output(table::render(header, tasks.iter().map(row)))?)
}

fn row(task: &Heading) -> [String; 5] {
    [
        task.name.to_string(),
        task.state.to_string(),
        task.files.to_string(),
        ui::local_time(task.created),
        console::truncate_str(&task.title, PROMPT_WIDTH, "…").into(),
    ]
}
