//! The title and the description of a pull request. What the user wrote is sent as it is, and what
//! an agent wrote is made inert.

use ftl_core::domain::id::CommitId;
use ftl_core::domain::task::Task;
use ftl_core::domain::trailers::Trailers;
use ftl_services::outreach::inert;

use super::template;
use crate::flow::context::Context;
use crate::flow::patch::moved::MovedBranch;
use crate::flow::patch::{commits, message};
use crate::flow::plan::coding;
use crate::flow::plan::credential_filter::CredentialFilter;
use crate::flow::{Failure, Result};

/// GitHub's limits.
const MAX_TITLE_CHARACTERS: usize = 256;
const MAX_BODY_CHARACTERS: usize = 65_536;
/// The limit for each section of the description.
const MAX_BLOCK_CHARACTERS: usize = 4000;
/// The most lines that a list in the description shows.
const MAX_LISTED: usize = 50;

/// What the user or a plan has decided about a pull request's text.
#[derive(Default)]
pub struct Wording {
    pub title: Option<String>,
    /// The whole description, in place of the template and FTL's own.
    pub body: Option<String>,
    /// The name of one of the project's several templates.
    pub template: Option<String>,
    pub is_draft: bool,
}

impl Wording {
    /// The wording of a plan's step, whose title a model wrote.
    pub fn planned(context: &Context, title: &str) -> Result<Self> {
        Ok(Self {
            title: Some(inert::title(&CredentialFilter::new(context)?.clean(title)?)),
            ..Self::default()
        })
    }

    pub(super) fn title(&self, context: &Context, task: &Task, tip: CommitId) -> Result<String> {
        let filter = CredentialFilter::new(context)?;
        let Some(title) = self.title.as_deref().map(str::trim) else {
            return default_title(context, task, tip, &filter);
        };
        if title.is_empty() || title.contains(char::is_control) {
            return Err(
                Failure::usage("the title must be one line of text").hint("put the rest in --body")
            );
        }
        checked("title", title, MAX_TITLE_CHARACTERS, &filter)
    }

    pub(super) fn body(&self, context: &Context, task: &Task, tip: CommitId) -> Result<String> {
        let filter = CredentialFilter::new(context)?;
        if let Some(body) = &self.body {
            return checked("description", body, MAX_BODY_CHARACTERS, &filter);
        }
        let trailers = Trailers::parse(&context.repo.commit(tip)?.message);
        let approver = trailers.map(|(found, _)| found.approver);
        let description = describe(context, task, tip, &approver.unwrap_or_default(), &filter)?;
        let Some(template) = template::read(context, task, self.template.as_deref())? else {
            return Ok(description);
        };
        let room = MAX_BODY_CHARACTERS.saturating_sub(description.chars().count() + 2);
        let template = checked("template", template.trim_end(), room, &filter)
            .map_err(|failure| failure.hint("or write the description yourself, with --body"))?;
        Ok(format!("{template}\n\n{description}"))
    }
}

/// Returns the user's own `text` with plain line ends, or fails if it must not be sent.
fn checked(what: &str, text: &str, limit: usize, filter: &CredentialFilter) -> Result<String> {
    let text = text.replace("\r\n", "\n");
    if text.chars().count() > limit {
        return Err(Failure::usage(format!(
            "the pull request's {what} is over the limit of {limit} characters"
        ))
        .hint("shorten it"));
    }
    if filter.holds_credential(&text)? || filter.holds_credential(&inert::text(&text))? {
        return Err(
            Failure::refused(format!("the pull request's {what} holds a credential"))
                .hint("write the variable's name instead"),
        );
    }
    Ok(text)
}

/// Returns the subject of the branch's first commit, or of the task's request if that became
/// several.
fn default_title(
    context: &Context,
    task: &Task,
    tip: CommitId,
    filter: &CredentialFilter,
) -> Result<String> {
    let repo = &context.repo;
    let first = task.rounds().next().unwrap_or(task);
    let own = commits::of_round(repo, first)?;
    let drafted = message::draft_subject(first);
    let subject_of = |text: String| text.lines().next().unwrap_or_default().to_owned();
    let subject = match (&own[..], MovedBranch::find(context, task)?) {
        // The user has reworded the branch, or squashed it.
        (_, Some(moved)) if moved.branch.commits == [tip] => subject_of(moved.branch.text),
        ([only], _) => subject_of(commits::text_of(only)),
        _ => drafted.clone(),
    };
    // The subject of an approved commit may be an agent's, and stays so through a rebase.
    let mut approved = Vec::new();
    for round in task.rounds().filter(|round| round.from_branch.is_none()) {
        let made = commits::of_round(repo, round)?;
        approved.extend(made.iter().map(commits::text_of).map(subject_of));
    }
    let is_users = if subject == drafted {
        has_users_words(context, task)
    } else {
        first.from_branch.is_none() && !approved.contains(&subject)
    };
    let is_users = is_users || message::was_typed(context, task, &subject);
    let subject = filter.clean(&subject)?;
    let title = if is_users {
        subject
    } else {
        inert::title(&subject)
    };
    Ok(title.chars().take(MAX_TITLE_CHARACTERS).collect())
}

/// Whether the task's requests are prose of the user's, and not command lines, a planner's text or
/// the message of a fetched branch.
fn has_users_words(context: &Context, task: &Task) -> bool {
    let first = task.rounds().next().unwrap_or(task);
    first.agent.is_some() && first.from_branch.is_none() && !coding::is_planned(context, first)
}

/// Describes the task. Only the headings are Markdown: all other text is in code blocks, and all but
/// the user's own requests is disarmed too.
fn describe(
    context: &Context,
    task: &Task,
    tip: CommitId,
    approver: &str,
    credential_filter: &CredentialFilter,
) -> Result<String> {
    let list = |mut lines: Vec<String>, none: &str| {
        if let Some(more @ 1..) = lines.len().checked_sub(MAX_LISTED) {
            lines.truncate(MAX_LISTED);
            lines.push(format!("and {more} more"));
        }
        if lines.is_empty() {
            none.into()
        } else {
            lines.join("\n")
        }
    };
    // A renewed round repeats the requests of the rounds before it.
    let asked = task
        .rounds()
        .enumerate()
        .filter(|(number, round)| *number == 0 || round.from_branch.is_none());
    let asked = asked.flat_map(|(_, round)| [&round.prompt].into_iter().chain(&round.follow_ups));
    let asked = asked.map(|request| message::typed_part(request));
    let requests = Vec::from_iter(asked.filter(|typed| !typed.is_empty())).join("\n\n");
    let tests = task.tests.iter().map(|run| {
        if run.commit == task.commit {
            run.to_string()
        } else {
            format!("{run} (before files were skipped or added at approval)")
        }
    });
    let withheld = task.rounds().flat_map(|round| &round.withheld);
    let withheld = withheld.map(|file| format!("{} [{}]", file.path, file.rule));
    let mut approval = vec![format!("{approver} approved {tip}")];
    for round in task.rounds().filter_map(|round| round.approval.as_ref()) {
        approval.extend(round.allowed.iter().map(|path| format!("allowed: {path}")));
        approval.extend(round.skipped.iter().map(|path| format!("skipped: {path}")));
    }
    let sections = [
        ("Task", Some(requests)),
        (
            "What the agent says it did",
            task.answer.clone().or(task.summary.clone()),
        ),
        ("Tests", Some(list(tests.collect(), "none were run"))),
        ("Withheld files", Some(list(withheld.collect(), "none"))),
        ("Approval", Some(list(approval, ""))),
    ];
    let mut parts = Vec::new();
    for (heading, text) in sections {
        let Some(text) = text else { continue };
        let mut text = credential_filter.clean(&text)?;
        if let Some((end, _)) = text.char_indices().nth(MAX_BLOCK_CHARACTERS) {
            text.replace_range(end.., "...");
        }
        let block = if heading == "Task" && has_users_words(context, task) {
            inert::fenced(&text)
        } else {
            inert::block(&text)
        };
        parts.push(format!("## {heading}\n\n{block}"));
    }
    Ok(parts.join("\n\n"))
}
