//! What `code` and `run` share: their flags, and the way from a request to a review.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::RangedI64ValueParser;

use ftl_core::domain::choice::Backend;
use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::id::TaskName;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::{Outcome, State, Task, TaskJson};
use ftl_core::domain::terminal::Terminal;
use ftl_repo::tasks::Stored;

use crate::cli::attempts;
use crate::cli::patch::review;
use crate::flow::context::Context;
use crate::flow::context::agents::choose_agent;
use crate::flow::exec::work::Work;
use crate::flow::failure::Exit;
use crate::flow::records::tasks;
use crate::flow::task::attempts::MAX_ATTEMPTS;
use crate::flow::task::{self, Conversation, Request};
use crate::flow::{Failure, Result};
use crate::ui::attempts::Board;
use crate::ui::progress::Progress;
use crate::ui::summary::{self, Length};
use crate::ui::terminal::TerminalPassthrough;
use crate::ui::{self, To, prompt};

/// A year, which keeps deadlines far from overflowing.
const MAX_TIMEOUT: u64 = 365 * 24 * 3600;

/// The flags that `code` and `run` share.
#[derive(clap::Args)]
pub struct Flags {
    /// The task's name [default: a slug of the task]
    #[arg(long)]
    name: Option<TaskName>,
    /// Follow up on that task, in its workspace and its agent's conversation
    #[arg(long = "continue", value_name = "NAME", conflicts_with = "name")]
    pub continues: Option<TaskName>,
    /// Make N attempts from one snapshot, named NAME-1 to NAME-N
    #[arg(short = 'n', value_name = "N", value_parser = count())]
    pub count: Option<u32>,
    /// How many attempts run at once [default: 16]
    #[arg(long, value_name = "J")]
    jobs: Option<NonZeroUsize>,
    /// The sandbox back end
    #[arg(long, env = "FTL_SANDBOX", ignore_case = true)]
    sandbox: Option<Backend>,
    /// Start without the packages that earlier tasks installed
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    pub after: After,
}

/// The flags that govern a turn.
#[derive(clap::Args)]
pub struct Running {
    /// Stop the agent after this long, and keep its work [default: 3600]
    #[arg(long, value_name = "SECS", value_parser = clap::value_parser!(u64).range(1..=MAX_TIMEOUT))]
    timeout: Option<u64>,
    /// Do not run tests on the patch
    #[arg(long)]
    no_tests: bool,
}

/// The flags that say what happens once the work is pending.
#[derive(clap::Args)]
pub struct After {
    /// Leave the work pending, even in a terminal
    #[arg(long)]
    no_review: bool,
    /// Review even without a terminal, reading the answers from stdin
    #[arg(long, conflicts_with_all = ["no_review", "json"])]
    pub review: bool,
    /// Print JSON, and leave the work pending
    #[arg(long)]
    pub json: bool,
}

pub fn count() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(MAX_ATTEMPTS))
}

impl Flags {
    fn request(&self, work: Work) -> Request {
        Request {
            name: self.name.clone(),
            continues: self.continues.clone(),
            sandbox: self.sandbox,
            is_fresh: self.fresh,
            ..self.running.request(work)
        }
    }
}

impl Running {
    pub fn request(&self, work: Work) -> Request {
        Request {
            timeout: self.timeout.map(Duration::from_secs),
            runs_tests: !self.no_tests,
            ..Request::new(work)
        }
    }
}

impl After {
    pub fn wants_review(&self) -> bool {
        self.review || (prompt::has_terminal() && !self.no_review && !self.json)
    }

    /// Where a command's own stdout goes.
    pub fn output(&self) -> To {
        if self.json { To::Stderr } else { To::Stdout }
    }
}

/// The task as it was typed, where `-` stands for stdin.
pub fn task_text(typed: String, may_be_empty: bool) -> Result<String> {
    let text = match typed.as_str() {
        "-" => prompt::piped_text().map_err(Failure::usage)?,
        _ => typed,
    };
    if text.trim().is_empty() && !may_be_empty {
        return Err(Failure::usage("the task is empty").hint("try `ftl code 'add a login form'`"));
    }
    Ok(text)
}

/// A follow-up has the agent of the task that it is `after`, and that agent's model, unless others
/// are named.
pub fn agent_work(
    context: &Context,
    after: Option<&Task>,
    name: Option<&str>,
    mut model: Option<String>,
    prompt: String,
    terminal: Option<Arc<dyn Terminal>>,
) -> Result<Work> {
    let own = after.and_then(|task| task.agent.as_deref());
    let mut agent = choose_agent(context, name.or(own), model.as_deref())?;
    if let Some(task) =
        after.filter(|task| task.model.is_some() && model.is_none() && own == Some(agent.name()))
    {
        model = task.model.clone();
        agent = choose_agent(context, own, model.as_deref())?;
    }
    Ok(Work::Agent {
        agent,
        prompt,
        model,
        terminal,
    })
}

pub fn exit_of(task: &Task) -> Exit {
    match task.outcome {
        Some(Outcome::Ok) => Exit::Done,
        Some(Outcome::Interrupted) => Exit::Interrupted,
        _ => Exit::AgentFailed,
    }
}

/// Several kinds of work take turns among the attempts.
pub fn start_attempts(context: &Context, kinds: &[Work], flags: &Flags) -> Result<Exit> {
    if let Some(name) = &flags.continues {
        return Err(Failure::usage("a follow-up is one task, with one agent")
            .hint(format!("try several with `ftl fork {name} -n N TASK`")));
    }
    let agents = kinds.len();
    let most = flags.count.unwrap_or(MAX_ATTEMPTS);
    if agents > most as usize {
        return Err(Failure::usage(format!(
            "{agents} agents need {agents} attempts, and there can be only {most}"
        ))
        .hint("name fewer agents, or raise -n"));
    }
    let numbers = 1..=flags.count.unwrap_or(agents as u32);
    let requests = numbers
        .zip(kinds.iter().cycle())
        .map(|(number, work)| Request {
            attempt: Some(number),
            ..flags.request(work.clone())
        });
    attempts::try_all(context, requests.collect(), flags.jobs, &flags.after)
}

pub fn start(
    context: &Context,
    work: Work,
    flags: &Flags,
    lent: Option<Arc<TerminalPassthrough>>,
) -> Result<Exit> {
    let mut stored = with_progress(
        flags.request(work),
        flags.after.output(),
        |request, progress| {
            let reporter = match lent.clone() {
                Some(lent) => lent.in_front_of(progress),
                None => progress,
            };
            task::run(context, request, reporter)
        },
    )?;
    let task = &stored.task;
    let exit = exit_of(&stored.task);
    let is_pending = task.state == State::Pending;
    if is_pending && flags.after.wants_review() && exit != Exit::Interrupted {
        if let Some(lent) = lent.filter(|lent| lent.was_typed_to()) {
            ui::heading("The sandbox has ended. What you type from here on goes to FTL.");
            lent.await_silence().doing("use the terminal")?;
        }
        review::review(context, &mut stored)?;
        // A follow-up may have made up for a turn that failed.
        let has_recovered = exit_of(&stored.task) == Exit::Done;
        return Ok(if has_recovered { Exit::Done } else { exit });
    }
    To::Stderr.write(format!(
        "\n{}",
        summary::render(task, Length::Short, To::Stderr)
    ));
    if is_pending {
        ui::hint(format!("review it with `ftl review {}`", task.name));
    } else if task.approval.is_some() {
        ui::say("The follow-up changed nothing.");
    }
    if flags.after.json {
        ui::json(&TaskJson::of(task))?;
    }
    Ok(exit)
}

/// Runs the task with its progress on screen, and asks nothing.
pub fn follow(context: &Context, request: Request, output: To) -> Result<Stored> {
    with_progress(request, output, |request, progress| {
        task::run(context, request, Arc::new(Unattended(progress)))
    })
}

/// Gives `text` to the agent of `task`, or starts a task with it, and shows the progress.
pub fn say(
    context: &Context,
    conversation: &mut Conversation,
    task: Option<&TaskName>,
    text: &str,
) -> Result<Stored> {
    let found = task.map(|name| tasks::find(context, name)).transpose()?;
    let after = found.as_ref().map(|stored| &stored.task);
    let request = Request {
        continues: task.cloned(),
        sandbox: context.sandbox_variable()?,
        ..Request::new(agent_work(context, after, None, None, text.into(), None)?)
    };
    with_progress(request, To::Stdout, |request, progress| {
        conversation.say(context, request, progress)
    })
}

/// Runs the requests under one display, and asks nothing. The results are in their order.
pub fn side_by_side(
    context: &Context,
    mut requests: Vec<Request>,
    jobs: Option<NonZeroUsize>,
) -> Result<Vec<Result<Stored>>> {
    for request in &mut requests {
        request.sandbox = request.sandbox.or(context.sandbox_variable()?);
    }
    let board = Board::new(requests.len(), To::Stderr);
    task::side_by_side(context, requests, jobs, &board)
}

fn with_progress(
    request: Request,
    output: To,
    run: impl FnOnce(Request, Arc<dyn Reporter>) -> Result<Stored>,
) -> Result<Stored> {
    let is_agent = matches!(request.work, Work::Agent { terminal: None, .. });
    let progress = Arc::new(Progress::new(is_agent, output));
    let stored = run(request, progress.clone());
    progress.close();
    stored
}

struct Unattended(Arc<dyn Reporter>);

impl Reporter for Unattended {
    fn report(&self, event: Event) {
        self.0.report(event);
    }
}
