use ftl_core::domain::choice::Backend;
use ftl_core::domain::plan::Action;

use super::pr::Destination;
use super::steps::Steps;
use super::{recipients, show};
use crate::cli::access::trust::trusted_context;
use crate::flow::context::Invocation;
use crate::flow::failure::Exit;
use crate::flow::plan::draft;
use crate::flow::plan::journal::{Journal, PlanLock};
use crate::flow::plan::status::{StepStatus, statuses};
use crate::flow::plan::tools::Tools;
use crate::flow::{Failure, Result};
use crate::ui::{self, prompt};

/// Turn a goal into tasks, pull requests and messages to approve
#[derive(clap::Args)]
pub struct Arguments {
    /// What you want done. Give the same goal again to resume its plan
    #[arg(required_unless_present = "resume")]
    goal: Option<String>,
    /// Show the plan, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the plan and its progress as JSON. Asks nothing unless you add --review
    #[arg(long)]
    json: bool,
    /// Ask even without a terminal, reading the answers from stdin
    #[arg(long)]
    review: bool,
    /// Continue this project's last plan
    #[arg(long, conflicts_with_all = ["goal", "new"])]
    resume: bool,
    /// Make a new plan, forgetting what was done for this goal before
    #[arg(long)]
    new: bool,
    /// The kind of sandbox to use
    #[arg(long, env = "FTL_SANDBOX", ignore_case = true)]
    sandbox: Option<Backend>,
    #[command(flatten)]
    destination: Destination,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<Exit> {
    let context = &trusted_context(invocation)?;
    let goal = match arguments.goal.clone() {
        Some(goal) => goal,
        None => Journal::latest(context)?
            .map(|journal| journal.goal)
            .ok_or_else(|| {
                Failure::usage("this project has no plan to resume")
                    .hint("start one with `ftl plan GOAL`")
            })?,
    };
    draft::check_goal(&goal)?;
    let is_interactive = arguments.review || (prompt::has_terminal() && !arguments.json);
    let notify = ui::say;
    let tools = Tools { context, notify };

    let claim = (!arguments.dry_run)
        .then(|| PlanLock::take(context, &goal))
        .transpose()?;
    let found = if arguments.new {
        None
    } else {
        Journal::find(context, &goal)?
    };
    let is_new = found.is_none();
    let mut journal = match found {
        Some(journal) => journal,
        None => Journal::new(&goal, draft::draft(context, &goal, notify)?),
    };
    if is_new {
        resolve_destinations(&tools, &mut journal, &arguments, is_interactive)?;
    } else if let Some(target) = &mut journal.target {
        arguments.destination.amend(context, target)?;
    }
    let before = statuses(context, &journal)?;
    show::plan(&journal, (!is_new).then_some(&before[..]));

    let mut exit = Exit::Done;
    if before.iter().all(|status| status.is_concluded()) {
        ui::say("This plan has ended, so there is nothing to do.");
        ui::hint("add --new to make a new plan for the same goal");
    } else if let Some(claim) = &claim {
        if is_new && is_interactive && prompt::confirm("Run this plan?")? != Some(true) {
            return Err(Failure::refused(
                "the plan was not started, so nothing was done",
            ));
        }
        claim.save(&journal)?;
        let mut steps = Steps {
            tools: &tools,
            journal: &mut journal,
            claim,
            sandbox: arguments.sandbox,
            is_interactive,
        };
        exit = steps.run()?;
        let after = statuses(context, &journal)?;
        show::outcome(&journal, &after, is_interactive);
        if exit == Exit::Done {
            exit = exit_for(&journal, &after);
        }
    }
    if arguments.json {
        ui::json(&show::json(&journal, &statuses(context, &journal)?))?;
    }
    Ok(exit)
}

/// Decides where a new plan's pull requests and messages go, and checks that they can be sent. In a
/// dry run, a problem is only a warning.
fn resolve_destinations(
    tools: &Tools,
    journal: &mut Journal,
    arguments: &Arguments,
    is_interactive: bool,
) -> Result<()> {
    let tolerate = |result: Result<()>| match result {
        Err(failure) if arguments.dry_run => {
            crate::cli::warn_of(&failure);
            Ok(())
        }
        other => other,
    };
    let mut actions = journal.entries.iter().map(|entry| &entry.step.action);
    if actions.any(|action| matches!(action, Action::PullRequest { .. })) {
        let target = arguments.destination.find(tools.context);
        tolerate(target.map(|target| journal.target = Some(target)))?;
    }
    tolerate(tools.check(journal))?;
    for failure in recipients::resolve_all(journal, is_interactive && !arguments.dry_run)? {
        tolerate(Err(failure))?;
    }
    Ok(())
}

/// Returns the exit code for a plan. A rejected task, a declined message and a pending task are not
/// failures.
fn exit_for(journal: &Journal, statuses: &[StepStatus]) -> Exit {
    let mut steps = journal.entries.iter().zip(statuses);
    match steps.find(|(_, status)| matches!(status, StepStatus::Failed | StepStatus::Unknown)) {
        Some((entry, _)) if entry.task().is_some() => Exit::AgentFailed,
        Some(_) => Exit::Refused,
        None => Exit::Done,
    }
}
