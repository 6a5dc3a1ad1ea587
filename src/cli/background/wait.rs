use std::time::{Duration, Instant};

use ftl_core::domain::id::TaskName;
use ftl_core::domain::task::{State, Task, TaskJson};

use crate::cli::task::start::{MAX_TIMEOUT_SECS, exit_of};
use crate::flow::context::{Invocation, Project};
use crate::flow::failure::Exit;
use crate::flow::records::{last_failure, tasks};
use crate::flow::{Failure, Result, background};
use crate::ui::summary::{self, Length};
use crate::ui::{self, To};

/// Wait until tasks have ended, with their tests
///
/// It also waits for queued follow-ups. It exits as the last turn would have in the foreground, and
/// for several tasks with the highest of their codes.
#[derive(clap::Args)]
pub struct Arguments {
    /// The tasks to wait for
    #[arg(required = true, value_name = "NAME")]
    names: Vec<TaskName>,
    /// Give up after this long and exit 1; the tasks go on
    #[arg(long, value_name = "SECS", value_parser = clap::value_parser!(u64).range(..=MAX_TIMEOUT_SECS))]
    timeout: Option<u64>,
    /// Print the task as JSON, or an array for several
    #[arg(long)]
    json: bool,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<Exit> {
    let project = Project::here(invocation)?;
    let deadline = arguments
        .timeout
        .map(|seconds| Instant::now() + Duration::from_secs(seconds));
    // A mistyped name is reported at once, and not after the wait for the others.
    let whole_name = |typed| Ok(tasks::find(&project, typed)?.task.name);
    let names = arguments
        .names
        .iter()
        .map(whole_name)
        .collect::<Result<Vec<_>>>()?;
    let mut tasks = Vec::new();
    let mut unfinished = Vec::new();
    let mut exits = vec![Exit::Done];
    for name in &names {
        let (stored, has_ended) = background::wait(&project, name, deadline)?;
        if has_ended {
            exits.push(report(&project, &stored.task));
        } else {
            unfinished.push(name.as_str());
        }
        tasks.push(stored.task);
    }
    match &tasks[..] {
        [task] if arguments.json => ui::json(&TaskJson::of(task))?,
        _ if arguments.json => ui::json(&TaskJson::of_each(&tasks))?,
        _ => {}
    }
    if let Some(first) = unfinished.first() {
        return Err(Failure::refused(format!(
            "timed out while waiting for {}",
            unfinished.join(", ")
        ))
        .hint(format!(
            "it goes on; wait again, or end it with `ftl stop {first}`"
        )));
    }
    Ok(exits
        .into_iter()
        .max_by_key(|&exit| exit as u8)
        .unwrap_or(Exit::Done))
}

/// Prints how the task's last turn ended, and returns the exit code that the turn had.
pub fn report(project: &Project, task: &Task) -> Exit {
    To::Stderr.write(summary::render(task, Length::Short, To::Stderr));
    if let Some(failure) = last_failure::load(project, task) {
        crate::cli::show_error(&failure);
        return failure.exit;
    }
    if task.state == State::Pending {
        ui::hint(format!("review it with `ftl review {}`", task.name));
    }
    exit_of(task)
}
