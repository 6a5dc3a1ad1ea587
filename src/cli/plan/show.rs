//! Prints a plan, its tool calls and its outcome.

use serde_json::{Value, json};

use ftl_core::domain::io_error::IoError;
use ftl_core::domain::plan::Action;
use ftl_core::domain::task::{Outcome, State, Task};

use crate::flow::plan::journal::{Journal, JournalStep, StepProgress};
use crate::flow::plan::pull_request::{PreparedPullRequest, PullRequest};
use crate::flow::plan::status::StepStatus;
use crate::flow::plan::tools::ToolCall;
use crate::ui::summary::{self, Length};
use crate::ui::{self, To, prompt};

const MAX_COMMITS: usize = 20;

/// Prints text behind a bar, so that it cannot be mistaken for FTL's own lines.
fn quote(text: &str, indent: &str) {
    for line in text.lines() {
        ui::say(format!("{indent}│ {line}").trim_end());
    }
}

/// Prints the plan's steps. `statuses` is given only for a plan that has been started.
pub fn plan(journal: &Journal, statuses: Option<&[StepStatus]>) {
    ui::heading(if statuses.is_some() {
        "The plan, as it stands"
    } else {
        "The plan"
    });
    for (index, entry) in journal.entries.iter().enumerate() {
        let step = &entry.step;
        let whom = |typed: &str| match &entry.recipient {
            Some(recipient) => recipient.to_string(),
            None => format!("{typed} (to be asked)"),
        };
        let (what, text) = match &step.action {
            Action::Code { task } => ("code".into(), task.clone()),
            Action::PullRequest { of, title } => {
                let target = journal.target.as_ref();
                let place = target.map_or("GitHub", |target| &target.repository);
                (format!("pull request of {of} on {place}"), title.clone())
            }
            Action::Slack { to, text } => (format!("Slack message to {}", whom(to)), text.clone()),
            Action::Mail { to, subject, text } => (
                format!("mail to {}", whom(to)),
                format!("Subject: {subject}\n{text}"),
            ),
        };
        let after = if step.after.is_empty() {
            String::new()
        } else {
            format!(", after {}", step.after.join(" and "))
        };
        let status = statuses
            .map(|all| format!(" [{}]", all[index]))
            .unwrap_or_default();
        ui::detail(format!("{}. {}: {what}{after}{status}", index + 1, step.id));
        quote(&text, "     ");
    }
    ui::say("");
}

/// Prints the task's summary, unless a review is about to show the same and more.
pub fn summary_unless_reviewed(task: &Task, is_interactive: bool) {
    if !(is_interactive && task.state == State::Pending && task.outcome == Some(Outcome::Ok)) {
        let summary = summary::render(task, Length::Short, To::Stderr);
        To::Stderr.write(format!("\n{summary}"));
    }
}

/// Prints what a tool call would send.
pub fn call(call: &ToolCall) {
    match call {
        ToolCall::PullRequest(offer) => pull_request(offer),
        ToolCall::Slack { to, text, .. } => {
            ui::heading(&format!("Slack message to {to}"));
            quote(text, "  ");
        }
        ToolCall::Mail {
            mailer,
            to,
            subject,
            text,
        } => {
            ui::heading(&format!("Mail to {to}"));
            ui::detail(format!("From: {}", mailer.sender()));
            ui::detail(format!("Subject: {subject}"));
            quote(text, "  ");
        }
    }
}

fn pull_request(offer: &PreparedPullRequest) {
    let proposal = &offer.proposal;
    let repository = &proposal.head.to;
    let base = &proposal.base;
    match &offer.existing {
        Some(pull) => ui::heading(&format!("New commits for {}", pull.html_url)),
        None => {
            let head = &proposal.head;
            let kind = if proposal.is_draft {
                "Draft pull"
            } else {
                "Pull"
            };
            ui::heading(&format!(
                "{kind} request on {repository}, from {head} into {base}"
            ));
            ui::detail(format!("Title: {}", proposal.title));
            quote(&proposal.body, "  ");
        }
    }
    if offer.is_pushed {
        ui::detail("The branch is already pushed.");
    } else {
        ui::detail(format!(
            "Pushes {} to {}, which publishes:",
            proposal.head.branch, offer.url
        ));
        list_commits(&offer.commits, offer.others);
    }
    match offer.from_fork.as_deref() {
        None => ui::warn(format!(
            "{base} of {repository} has not been fetched, so the pull request may have more commits from your fork; fetch it as a remote to see them"
        )),
        Some([]) => {}
        Some(commits) => {
            ui::detail(format!(
                "The pull request has these commits from your fork, which {base} of {repository} lacked when you last fetched it:"
            ));
            list_commits(commits, offer.others_from_fork);
        }
    }
}

/// Lists `commits`, and warns of the `others` among them, which are not the task's.
fn list_commits(commits: &[String], others: usize) {
    for commit in commits.iter().take(MAX_COMMITS) {
        ui::detail(format!("  {commit}"));
    }
    match commits.len() {
        0 => ui::detail("  no new commit"),
        1..=MAX_COMMITS => {}
        count => ui::detail(format!("  and {} more", count - MAX_COMMITS)),
    }
    match others {
        0 => {}
        1 => ui::warn("1 of these commits is not this task's patch"),
        count => ui::warn(format!(
            "{count} of these commits are not this task's patch"
        )),
    }
}

/// Says that the branch already has a pull request.
pub fn fulfilled(offer: &PreparedPullRequest, pull: &PullRequest) {
    let branch = offer.name.branch();
    let state = &pull.state;
    ui::say(format!(
        "{branch} already has a pull request, which is {state}."
    ));
}

pub fn confirm(what: &ToolCall) -> std::result::Result<Option<bool>, IoError> {
    call(what);
    prompt::confirm(match what {
        ToolCall::PullRequest(offer) if offer.existing.is_some() => "Push them?",
        ToolCall::PullRequest(offer) if offer.is_pushed => "Open this pull request?",
        ToolCall::PullRequest(_) => "Push, and open this pull request?",
        ToolCall::Slack { .. } => "Send this message?",
        ToolCall::Mail { .. } => "Send this mail?",
    })
}

pub fn outcome(journal: &Journal, statuses: &[StepStatus], is_interactive: bool) {
    ui::heading("Outcome");
    let ids = journal.entries.iter().map(|entry| entry.step.id.len());
    let width = ids.max().unwrap_or_default();
    for (entry, status) in journal.entries.iter().zip(statuses) {
        let note = match (status, entry.task()) {
            (StepStatus::Approved, Some(name)) => name.branch(),
            (StepStatus::Pending | StepStatus::Failed, Some(name)) => format!("`ftl show {name}`"),
            _ => entry.url().unwrap_or_default().into(),
        };
        let line = format!("{:width$}  {:8}  {note}", entry.step.id, status.to_string());
        ui::detail(line.trim_end());
    }
    if !statuses.iter().all(|status| status.is_concluded()) {
        ui::hint(if is_interactive {
            "continue with `ftl plan --resume`"
        } else {
            "nothing is approved or sent until you agree; run `ftl plan --resume` in a terminal, or add --review"
        });
    }
}

pub fn json(journal: &Journal, statuses: &[StepStatus]) -> Value {
    let step = |(entry, status): (&JournalStep, &StepStatus)| {
        let problem = match &entry.progress {
            StepProgress::Failed { problem } => Some(problem),
            _ => None,
        };
        json!({
            "id": entry.step.id, "after": entry.step.after, "action": entry.step.action,
            "state": status, "task": entry.task().filter(|_| *status != StepStatus::Waiting),
            "recipient": entry.recipient, "url": entry.url(), "problem": problem,
        })
    };
    json!({
        "version": journal.version,
        "goal": journal.goal,
        "repository": journal.target.as_ref().map(|target| &target.repository),
        "steps": Vec::from_iter(journal.entries.iter().zip(statuses).map(step)),
    })
}
