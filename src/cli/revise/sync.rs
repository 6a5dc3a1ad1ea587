use ftl_core::domain::id::TaskName;
use ftl_core::domain::task::Task;
use ftl_repo::tasks::Stored;

use super::{open_project, show, unresolved, with_progress};
use crate::cli::task::start;
use crate::flow::context::{Context, Invocation};
use crate::flow::failure::Exit;
use crate::flow::records::tasks;
use crate::flow::task::{Conversation, Request, revise};
use crate::flow::{Failure, Result};
use crate::ui::{self, To};

/// Merge your newer commits and edits into a task
#[derive(clap::Args)]
pub struct Arguments {
    /// The task's name
    name: TaskName,
    /// Have the task's agent resolve any conflicts
    #[arg(long)]
    resolve: bool,
    /// Print the task as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<Exit> {
    let context = open_project(invocation)?;
    let mut stored = tasks::find(&context, &arguments.name)?;
    let mut has_changed = with_progress(|progress| revise::sync(&context, &mut stored, progress))?;
    let name = stored.task.name.clone();
    if has_changed {
        ui::say(format!("Merged your files into `{name}`."));
    } else {
        ui::say(format!(
            "Nothing to merge: `{name}` already starts from your files."
        ));
    }

    let wants_agent = arguments.resolve && !stored.task.unresolved.is_empty();
    let mut exit = Exit::Done;
    if wants_agent && stored.task.agent.is_some() {
        stored = ask_agent(&context, &stored.task, arguments.json).map_err(|failure| {
            failure.hint(format!(
                "`ftl sync {name} --resolve` tries the conflicts again"
            ))
        })?;
        exit = start::exit_of(&stored.task);
        has_changed = true;
    }
    let task = &stored.task;
    show(task, has_changed, arguments.json)?;
    if exit != Exit::Done || task.unresolved.is_empty() {
        return Ok(exit);
    }
    if wants_agent && task.agent.is_none() {
        return Err(Failure::refused(format!(
            "`{name}` ran a command, so it has no agent to resolve the conflicts in"
        ))
        .details(&task.unresolved)
        .hint(format!("resolve them with `ftl edit {name}`"))
        .hint(format!(
            "or bring in an agent: `ftl code --continue {name} 'resolve the conflict markers'`"
        )));
    }
    Err(unresolved(task))
}

/// Gives the conflicts to the task's agent, as a follow-up.
fn ask_agent(context: &Context, task: &Task, json: bool) -> Result<Stored> {
    let prompt = revise::resolving_prompt(task);
    if !json {
        let mut conversation = Conversation::default();
        return start::send_to_agent(context, &mut conversation, Some(&task.name), &prompt);
    }
    let request = Request {
        continues: Some(task.name.clone()),
        ..Request::new(start::agent_work(
            context,
            Some(task),
            None,
            None,
            prompt,
            None,
        )?)
    };
    start::run_unattended(context, request, To::Stderr)
}
