use std::ffi::OsString;
use std::num::NonZeroUsize;

use ftl_core::domain::id::TaskName;
use ftl_core::domain::task::TaskJson;

use super::run_and_rank;
use crate::cli::access::trust::trusted_context;
use crate::cli::task::start::{ReviewFlags, TurnFlags, agent_work, count_parser, task_text};
use crate::flow::background::live_fork;
use crate::flow::context::{Context, Invocation};
use crate::flow::exec::drive::InputSource;
use crate::flow::exec::screen::Screen;
use crate::flow::exec::work::Work;
use crate::flow::failure::Exit;
use crate::flow::records::tasks;
use crate::flow::task::live_copy::LiveCopy;
use crate::flow::task::{Request, attempts};
use crate::flow::{Failure, Result};
use crate::ui;

/// Copy a task, to try several follow-ups from the same point
///
/// Each copy has the task's files, its installed packages and its agent's conversation. Running
/// processes are copied only with --live.
#[derive(clap::Args)]
pub struct Arguments {
    /// The task to copy
    name: TaskName,
    /// A follow-up for every copy; `-` reads it from stdin
    task: Option<String>,
    /// How many copies to make
    #[arg(short = 'n', value_name = "N", default_value = "1", value_parser = count_parser())]
    count: u32,
    /// Copy a running task with its processes, and go on with the copies in the background. It needs
    /// the sandbox `vm`
    #[arg(long, conflicts_with_all = ["jobs", "review"])]
    pub live: bool,
    /// How many copies run at once [default: 16]
    #[arg(long, value_name = "J")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    turn: TurnFlags,
    #[command(flatten)]
    after: ReviewFlags,
    /// A command to run in every copy, in place of a follow-up
    #[arg(last = true, conflicts_with = "task")]
    command: Vec<OsString>,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<Exit> {
    let context = trusted_context(invocation)?;
    if arguments.live {
        return fork_live(&context, &arguments);
    }
    let name = &arguments.name;
    let work = match arguments.task {
        Some(task) => {
            let original = tasks::find(&context, name)?.task;
            let prompt = task_text(task, false)?;
            Some(agent_work(
                &context,
                Some(&original),
                None,
                None,
                prompt,
                None,
            )?)
        }
        None if arguments.command.is_empty() => None,
        None => Some(Work::Command {
            arguments: arguments.command,
            attached: InputSource::Text(String::new()),
        }),
    };
    let forks = attempts::fork(&context, name, arguments.count)?;
    let names: Vec<_> = forks.iter().map(|fork| fork.name.as_str()).collect();
    ui::say(format!(
        "Forked {name} as {}. Files, packages and the conversation are copied; running processes are not.",
        names.join(", ")
    ));
    let Some(work) = work else {
        ui::hint(format!(
            "continue with `ftl code --continue {} TASK`",
            names[0]
        ));
        if arguments.after.json {
            ui::json(&TaskJson::of_each(&forks))?;
        }
        return Ok(Exit::Done);
    };
    let requests = forks.into_iter().map(|fork| Request {
        continues: Some(fork.name),
        ..arguments.turn.request(work.clone())
    });
    run_and_rank(
        &context,
        requests.collect(),
        arguments.jobs,
        &arguments.after,
    )
}

fn fork_live(context: &Context, arguments: &Arguments) -> Result<Exit> {
    let name = &arguments.name;
    if arguments.task.is_some() || !arguments.command.is_empty() {
        return Err(Failure::usage(
            "a live copy goes on with what its original is running, and takes no follow-up",
        )
        .hint(format!(
            "fork first; `ftl exec {name}-1 -- COMMAND` then runs a command in a copy"
        )));
    }
    let request = |copy: LiveCopy| {
        let screen = copy.of.picture.clone().map(Screen::showing);
        let task = &copy.task;
        let work = match copy.of.agent_has_task {
            Some(has_task) => {
                let prompt = has_task.then(|| task.follow_ups.last().unwrap_or(&task.prompt));
                let prompt = prompt.cloned().unwrap_or_default();
                agent_work(context, Some(task), None, None, prompt, screen)?
            }
            None => Work::Command {
                arguments: Vec::new(),
                attached: screen.map_or(InputSource::Text(String::new()), InputSource::Terminal),
            },
        };
        let asked = arguments.turn.request(work);
        Ok(Request {
            id: Some(task.id.clone()),
            name: Some(task.name.clone()),
            timeout: asked.timeout.or(copy.of.timeout),
            runs_tests: asked.runs_tests && copy.of.runs_tests,
            copy: Some(copy),
            ..asked
        })
    };
    let copies = live_fork::save_copies(context, name, arguments.count)?;
    let requests = copies
        .into_iter()
        .map(request)
        .collect::<Result<Vec<_>>>()?;
    let all_at_once = NonZeroUsize::new(requests.len());
    run_and_rank(context, requests, all_at_once, &arguments.after)
}
