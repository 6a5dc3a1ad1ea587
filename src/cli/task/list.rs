use ftl_core::domain::task::TaskJson;

use crate::cli::background::cells;
use crate::flow::Result;
use crate::flow::background::overview::{self, Row};
use crate::flow::context::{Invocation, Project};
use crate::flow::records::tasks::{self, Turns};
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
    let (tasks, failures) = overview::of_project(&project, &Turns::now(&project))?;
    failures.iter().for_each(crate::cli::warn_of);
    if tasks.is_empty() {
        ui::say("No tasks yet. Start one with `ftl code 'TASK'`.");
        return Ok(());
    }
    let header = [
        "NAME", "STATE", "FILES", "RESULT", "COST", "CREATED", "TASK",
    ];
    Ok(ui::output(table::render(header, tasks.iter().map(row)))?)
}

fn row(task: &Row) -> [String; 7] {
    let heading = &task.heading;
    [
        heading.name.to_string(),
        task.state().to_string(),
        heading.files.to_string(),
        cells::result(task),
        cells::cost(task),
        ui::local_time(heading.created),
        console::truncate_str(&heading.title, PROMPT_WIDTH, "…").into(),
    ]
}
