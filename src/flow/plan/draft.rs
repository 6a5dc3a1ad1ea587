//! Asks the planner model for a plan. The model sees only the goal, and never a file or a contact.

use ftl_core::domain::plan::{Action, Plan};
use ftl_services::outreach::inert;

use super::credential_filter::CredentialFilter;
use crate::flow::advice::{Message, Models, Role, json_in};
use crate::flow::context::Context;
use crate::flow::{Failure, Result};

const MAX_GOAL_CHARACTERS: usize = 8000;
const INSTRUCTIONS: &str = "\
You turn a developer's goal into a plan. Reply with one JSON object that fits the schema below, and nothing else.

- Plan only what the goal asks for, in as few steps as will do.
- A coding agent sees the repository and its own `task`, and not the goal. Give it every detail that concerns it, and leave out the pull requests and messages.
- Coding steps run side by side unless `after` orders them. One that builds on another, or changes the same files, must come after it.
- A message that reports on a step must come after that step. The link of each pull request that it comes after is added to it for you.
- `to` is copied from the goal letter for letter. Never complete a name or make up an address. Use one step for each recipient.
- Titles and messages are plain text, with no markup, mentions or placeholders.
- If the goal cannot be met with these actions, reply with an empty list of steps.";

pub fn check_goal(goal: &str) -> Result<()> {
    match goal.trim().chars().count() {
        0 => Err(Failure::usage("the goal is empty")
            .hint("try `ftl plan 'add a login form, and open a PR'`")),
        1..=MAX_GOAL_CHARACTERS => Ok(()),
        _ => Err(Failure::usage(format!(
            "the goal is over the limit of {MAX_GOAL_CHARACTERS} characters"
        ))),
    }
}

/// Asks the model for a plan. If the plan is not valid, tells the model what is wrong and asks once
/// more.
pub fn draft(context: &Context, goal: &str, notify: fn(String)) -> Result<Plan> {
    let credential_filter = CredentialFilter::new(context)?;
    if credential_filter.holds_credential(goal)? {
        return Err(Failure::usage("the goal holds a credential")
            .hint("write the variable's name instead, since a model reads the goal and may copy it into messages"));
    }
    let model = Models::open(context, None)?.require(Role::Planner)?;
    notify(format!("Planning with {}.", model.name()));
    let schema = Plan::schema();
    let system = format!("{INSTRUCTIONS}\n\n{schema}");
    let schema = serde_json::from_str(&schema).map_err(Failure::not_ready)?;
    let mut messages = vec![Message::User(goal.into())];
    let reply = model.ask(&system, &messages, &schema)?;
    let problems = match parse_reply(&reply, goal, &credential_filter)? {
        Ok(plan) => return Ok(plan),
        Err(problems) => problems.join("\n- "),
    };
    notify("That plan is not valid; asking for one repair.".into());
    // Providers refuse an empty message.
    let reply = if reply.trim().is_empty() {
        "{}".into()
    } else {
        reply
    };
    messages.push(Message::Assistant(reply));
    messages.push(Message::User(format!(
        "That plan is not valid:\n- {problems}\n\nReply with the whole plan, corrected."
    )));
    let repaired = model.ask(&system, &messages, &schema)?;
    parse_reply(&repaired, goal, &credential_filter)?.map_err(|problems| {
        Failure::refused("the plan is still not valid after one repair, so nothing was done")
            .details(problems)
            .hint("a plan can write code, open pull requests, and send Slack messages and mail")
            .hint("reword the goal, or choose another model with `ftl config set planner MODEL`")
    })
}

/// Parses the plan in a model's reply, and makes its texts harmless with `inert`. The inner error
/// lists what is wrong with the plan, for the model to repair.
fn parse_reply(
    reply: &str,
    goal: &str,
    credential_filter: &CredentialFilter,
) -> Result<std::result::Result<Plan, Vec<String>>> {
    let Some(json) = json_in(reply).filter(|json| json.get("steps").is_some()) else {
        return Ok(Err(vec![
            "the reply has no well-formed JSON object with `steps`".into(),
        ]));
    };
    let mut plan = match Plan::read(json, goal) {
        Ok(plan) => plan,
        problems => return Ok(problems),
    };
    for step in &mut plan.steps {
        let texts = match &mut step.action {
            // The task's text becomes the message of a commit that may be pushed.
            Action::Code { task } => {
                *task = inert::disable_closing_keywords(&inert::text(task));
                task.clone()
            }
            Action::PullRequest { title, .. } => {
                *title = inert::title(title);
                title.clone()
            }
            Action::Slack { text, .. } => {
                *text = inert::text(text);
                text.clone()
            }
            Action::Mail { subject, text, .. } => {
                *subject = inert::line(subject);
                *text = inert::text(text);
                format!("{subject}\n{text}")
            }
        };
        if credential_filter.holds_credential(&texts)? {
            let problem = format!(
                "step `{}`: its text holds what looks like a credential",
                step.id
            );
            return Ok(Err(vec![problem]));
        }
    }
    Ok(Ok(plan))
}
