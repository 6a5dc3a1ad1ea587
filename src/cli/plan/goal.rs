use ftl_core::domain::choice::Backend;
use ftl_core::domain::plan::Action;

use super::pr::Destination;
use super::steps::Steps;
use super::{recipients, show};
use crate::cli::access::trust::trusted_context;
use crate::flow::context::Invocation;
use crate::flow::failure::Exit;
use crate::flow::plan::draft;
use crate::flow::plan::journal::{Claim, Journal};
use crate::flow::plan::status::{Status, statuses};
use crate::flow::plan::tools::Tools;
use crate::flow::{Failure, Result};
use crate::ui::{self, prompt};

/// Turn a goal into coding tasks, pull requests and messages, each needing your yes
#[derive(clap::Args)]
pub struct Arguments {
    /// What you want done; the same goal again resumes its plan
    #[arg(required_unless_present = "resume")]
    goal: Option<String>,
    /// Show the plan, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the plan and its progress as JSON; asks nothing, unless with --review
    #[arg(long)]
    json: bool,
    /// Ask even without a terminal, reading the answers from stdin
    #[arg(long)]
    review: bool,
    /// Go on with this project's last plan
    #[arg(long, conflicts_with_all = ["goal", "new"])]
    resume: bool,
    /// Plan afresh, forgetting what was done for this goal before
    #[arg(long)]
    new: bool,
    /// The sandbox back end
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
    let asks = arguments.review || (prompt::has_terminal() && !arguments.json);
    let notify = ui::say;
    let tools = Tools { context, notify };

    let claim = (!arguments.dry_run)
        .then(|| Claim::take(context, &goal))
        .transpose()?;
    let found = match arguments.new {
        true => None,
        false => Journal::find(context, &goal)?,
    };
    let is_new = found.is_none();
    let mut journal = match found {
        Some(journal) => journal,
        None => Journal::new(&goal, draft::draft(context, &goal, notify)?),
    };
    if is_new {
        settle(&tools, &mut journal, &arguments, asks)?;
    } else if let Some(target) = &mut journal.target {
        arguments.destination.amend(context, target)?;
    }
    let before = statuses(context, &journal)?;
    show::plan(&journal, (!is_new).then_some(&before[..]));

    let mut exit = Exit::Done;
    if before.iter().all(|status| status.is_settled()) {
        ui::say("This plan has ended, so there is nothing to do.");
        ui::hint("add --new to plan the same goal afresh");
    } else if let Some(claim) = &claim {
        if is_new && asks && prompt::confirm("Run this plan?")? != Some(true) {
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
            asks,
        };
        exit = steps.run()?;
        let after = statuses(context, &journal)?;
        show::outcome(&journal, &after, asks);
        if exit == Exit::Done {
            exit = exit_for(&journal, &after);
        }
    }
    if arguments.json {
        ui::json(&show::json(&journal, &statuses(context, &journal)?))?;
    }
    Ok(exit)
}

/// Fixes where everything goes. A dry run only says what stands in the way.
fn settle(tools: &Tools, journal: &mut Journal, arguments: &Arguments, asks: bool) -> Result<()> {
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
    for failure in recipients::settle(journal, asks && !arguments.dry_run)? {
        tolerate(Err(failure))?;
    }
    Ok(())
}

/// A rejection, a no and a task left pending are not failures.
fn exit_for(journal: &Journal, statuses: &[Status]) -> Exit {
    let mut steps = journal.entries.iter().zip(statuses);
    match steps.find(|(_, status)| matches!(status, Status::Failed | Status::Unknown)) {
        Some((entry, _)) if entry.task().is_some() => Exit::AgentFailed,
        Some(_) => Exit::Refused,
        None => Exit::Done,
    }
}
