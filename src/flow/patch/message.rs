//! The message of an approved commit: drafted from the task, typed by the user, or kept from a
//! commit of the agent's. Branches get pushed, so none of them may carry a credential.

mod layout;
#[cfg(test)]
mod tests;
mod untrusted;

use std::fs;
use std::io::Write;

use bstr::ByteSlice;

use ftl_core::domain::folder::create_private;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::follow_ups::{CONFLICTS_OPENING, REVIEW_COMMENTS_OPENING};
use ftl_core::domain::task::{ChangedPath, Status, Task};
use ftl_core::domain::trailers::Trailers;
use ftl_core::domain::verdict::Level;
use ftl_core::trusted::gate::Gate;
use ftl_services::outreach::inert;

use self::layout::{COLUMNS, Opening};
use crate::flow::context::{Context, Project};
use crate::flow::{Failure, Result};

const MAX_REQUEST_LINES: usize = 20;
const MAX_FOLLOW_UPS: usize = 10;
const MAX_ACCOUNT_LINES: usize = 30;
const MAX_KEPT_LINES: usize = 100;
/// The file in a task's notes that lists the subjects which the user typed, one on each line.
const TYPED_SUBJECTS: &str = "typed-subjects.v1.txt";

/// How FTL starts what it adds to a follow-up, each with a subject for a commit that has no other
/// request. Such text quotes the agent's code, and says nothing of what was done.
const GENERATED_REQUESTS: [(&str, &str); 2] = [
    (REVIEW_COMMENTS_OPENING, "Address review comments"),
    (CONFLICTS_OPENING, "Resolve merge conflicts"),
];

/// A message that the user typed, and that is fit for a commit.
#[derive(Clone)]
pub struct TypedMessage(String);

impl TypedMessage {
    /// Joins the paragraphs that were given with `-m`. Returns None if there are none.
    pub fn new(context: &Context, paragraphs: &[String]) -> Result<Option<Self>> {
        if paragraphs.is_empty() {
            return Ok(None);
        }
        let tidy = |paragraph: &String| {
            let lines = paragraph.trim_start_matches('\u{feff}').lines();
            let text = Vec::from_iter(lines.map(str::trim_end)).join("\n");
            Some(text.trim_matches('\n').to_owned()).filter(|text| !text.is_empty())
        };
        let text = Vec::from_iter(paragraphs.iter().filter_map(tidy)).join("\n\n");
        if text.is_empty() {
            return Err(Failure::usage("the commit message is empty")
                .hint("give -m some text, or leave it out and FTL drafts a message"));
        }
        if let Some(letter) = text.chars().find(|letter| !is_message_character(letter)) {
            return Err(Failure::usage(format!(
                "the commit message holds the control character {}",
                letter.escape_default()
            ))
            .hint("remove it, and approve again"));
        }
        if Trailers::strip(&text) != text.trim() {
            return Err(
                Failure::usage("the commit message has a line of FTL's own trailers")
                    .hint("remove the `FTL-` lines; approving writes new ones"),
            );
        }
        let gate_context = context.current_gate_context()?;
        let base = context.repo.base(context.repo.empty_tree(), &[])?;
        if hides_credential(&text, &Gate::new(&base, &gate_context)?) {
            return Err(Failure::refused("the commit message holds a credential")
                .hint("write the variable's name instead, since the branch may be pushed"));
        }
        Ok(Some(Self(sanitise_message(&text))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Notes that the subject is the user's own, which its commit does not show.
    pub(super) fn remember(&self, project: &Project, task: &Task) -> Result<()> {
        let folder = project.home.task_notes(&task.id);
        let path = folder.join(TYPED_SUBJECTS);
        let subject = self.0.trim().lines().next().unwrap_or_default();
        let write = || -> std::io::Result<()> {
            create_private(&folder)?;
            let mut file = fs::File::options().create(true).append(true).open(&path)?;
            file.write_all(format!("{subject}\n").as_bytes())
        };
        Ok(write().at(&path)?)
    }
}

/// Whether the user is known to have given `subject` to an approval of `task`.
pub fn was_typed(project: &Project, task: &Task, subject: &str) -> bool {
    let path = project.home.task_notes(&task.id).join(TYPED_SUBJECTS);
    fs::read_to_string(path).is_ok_and(|typed| typed.lines().any(|line| line == subject))
}

/// Whether a commit's last paragraph, where git looks for trailers, has lines that are not FTL's.
/// Only the user can have put them there.
pub(super) fn has_own_trailers(message: &[u8]) -> bool {
    let message = message.to_str_lossy();
    let last = message.trim_end().rsplit_once("\n\n");
    last.is_some_and(|(_, last)| !Trailers::strip(last).is_empty())
}

/// Drafts the message of the task's commit, without trailers. A part that holds a credential is
/// left out, and without its request the subject only names the task.
pub fn commit_text(task: &Task, gate: &Gate) -> String {
    let name_only = format!("Task {}", task.name);
    let is_safe = |text: &String| !text.is_empty() && !hides_credential(text, gate);
    if hides_credential(&task.prompt, gate) {
        return name_only;
    }
    if task.from_branch.is_some() {
        // The request is a commit's message already.
        return sanitise_message(&[task.prompt.clone(), follow_ups(task, gate)].join("\n\n"))
            .trim()
            .into();
    }
    let Opening { subject, body } = describe(task);
    let body = [body, follow_ups(task, gate), account(task, gate)];
    let parts = [subject]
        .into_iter()
        .chain(body.into_iter().filter(is_safe));
    let text = sanitise_message(&Vec::from_iter(parts).join("\n\n"));
    Some(text).filter(is_safe).unwrap_or(name_only)
}

/// Returns the subject that the task's request gives. It may hold a credential.
pub fn draft_subject(task: &Task) -> String {
    describe(task).subject
}

fn describe(task: &Task) -> Opening {
    if task.agent.is_some() || task.from_branch.is_some() {
        describe_request(task)
    } else {
        describe_command(task)
    }
}

/// Returns what the user typed of a request, without the line comments or the conflicts that FTL
/// has added.
pub fn typed_part(request: &str) -> &str {
    let starts = GENERATED_REQUESTS.iter();
    let end = starts.filter_map(|(start, _)| request.find(start)).min();
    request[..end.unwrap_or(request.len())].trim()
}

fn describe_request(task: &Task) -> Opening {
    let mut generated = GENERATED_REQUESTS.into_iter();
    if let Some((_, subject)) = generated.find(|(start, _)| task.prompt.starts_with(start)) {
        return Opening::new(subject.into(), String::new());
    }
    // An agent's own interface starts without a request.
    let without_request = task
        .agent
        .as_ref()
        .map(|agent| format!("Work with {agent}"));
    if without_request.as_ref() == Some(&task.prompt) {
        return Opening::new(summarise(&task.changes), String::new());
    }
    let request = layout::as_instruction(&printable(typed_part(&task.prompt)));
    let opening = Opening::of(&request)
        .unwrap_or_else(|| Opening::new(summarise(&task.changes), request.clone()));
    let body = layout::fill(&opening.body, MAX_REQUEST_LINES);
    Opening::new(opening.subject, untrusted::without_headers(&body))
}

fn describe_command(task: &Task) -> Opening {
    let script = script_of(&printable(&task.prompt));
    let whole = format!("Run {script}");
    let subject = layout::shorten(whole.lines().next().unwrap_or_default());
    let subject = subject.filter(|subject| subject != "Run");
    let subject = subject.unwrap_or_else(|| summarise(&task.changes));
    if subject == whole {
        return Opening::new(subject, String::new());
    }
    let lines = script.lines().map(|line| format!("    {line}"));
    let quoted = layout::fill(&Vec::from_iter(lines).join("\n"), MAX_REQUEST_LINES);
    Opening::new(subject, format!("This is the result of:\n\n{quoted}"))
}

/// Returns the script of a command such as `sh -c SCRIPT`, or else the command as it is.
fn script_of(command: &str) -> String {
    match &shlex::split(command).unwrap_or_default()[..] {
        [shell, flags, script]
            if ["sh", "bash", "dash", "zsh"].contains(&shell.as_str())
                && flags.starts_with('-')
                && flags.ends_with('c') =>
        {
            script.trim().into()
        }
        _ => command.trim().into(),
    }
}

/// Lists the first sentence of each follow-up that says what was wanted.
fn follow_ups(task: &Task, gate: &Gate) -> String {
    let mut items = Vec::new();
    for request in &task.follow_ups {
        if hides_credential(request, gate) {
            continue;
        }
        let request = printable(typed_part(request));
        let request = match task.agent {
            Some(_) => layout::as_instruction(&request),
            None => format!("Run {}", script_of(&request)),
        };
        let (sentence, _) = layout::first_sentence(&request);
        let item = layout::fill(&format!("- {sentence}"), 3);
        // Replies such as "yes" or "try again" only steer the conversation.
        if sentence.split_whitespace().count() > 2 && !items.contains(&item) {
            items.push(item);
        }
    }
    if items.is_empty() {
        return String::new();
    }
    items.truncate(MAX_FOLLOW_UPS);
    format!("Also:\n{}", items.join("\n"))
}

/// Says what was done, in the agent's words, or failing that in the reviewer's.
fn account(task: &Task, gate: &Gate) -> String {
    let earlier = task.earlier.last().and_then(|round| round.answer.as_ref());
    let answer = task.answer.as_ref().filter(|&text| Some(text) != earlier);
    let summary = task.advice.as_ref().map(|advice| &advice.summary);
    let texts = answer.into_iter().chain(summary);
    let mut accounts = texts
        .filter(|text| !hides_credential(text, gate))
        .map(|text| harmless_account(text));
    accounts.find(|text| !text.is_empty()).unwrap_or_default()
}

fn harmless_account(answer: &str) -> String {
    let prose = untrusted::defuse(&untrusted::prose_of(&inert::text(answer)));
    let body = untrusted::without_headers(&layout::fill(&prose, MAX_ACCOUNT_LINES));
    untrusted::without_trailers(&body)
}

/// Makes the message of one of the agent's own commits harmless, and gives it a subject that fits.
/// Returns None if it holds a credential.
pub(super) fn kept_text(message: &str, changes: &[ChangedPath], gate: &Gate) -> Option<String> {
    let kept = harmless_message(message, changes);
    (!hides_credential(message, gate) && !hides_credential(&kept, gate)).then_some(kept)
}

fn harmless_message(message: &str, changes: &[ChangedPath]) -> String {
    let text = untrusted::defuse(&inert::text(message));
    let (first_line, rest) = text.split_once('\n').unwrap_or((&text, ""));
    let first_line = first_line.trim();
    let subject = layout::shorten(first_line).unwrap_or_else(|| summarise(changes));
    let body = if subject == first_line { rest } else { &text };
    let body = untrusted::without_headers(&layout::fill(body, MAX_KEPT_LINES));
    let kept = sanitise_message(format!("{subject}\n\n{body}").trim_end());
    untrusted::without_trailers(&kept)
}

/// The message of the commit that follows the agent's own, with the rest of the reviewed patch.
pub(super) fn leftover_text(changes: &[ChangedPath]) -> String {
    format!(
        "{}\n\nThis is the part of the approved change that the commits before it lack.",
        summarise(changes)
    )
}

/// Makes a subject from the files that a change touches.
fn summarise(changes: &[ChangedPath]) -> String {
    let all_are = |status| changes.iter().all(|change| change.status == status);
    let verbs = [
        (Status::Added, "Add"),
        (Status::Deleted, "Remove"),
        (Status::Renamed, "Move"),
    ];
    let verb = verbs.into_iter().find(|&(status, _)| all_are(status));
    let verb = verb.map_or("Update", |(_, verb)| verb);
    let names = Vec::from_iter(changes.iter().map(|change| change.path.to_string()));
    let counted = match names.len() {
        1 => format!("{verb} 1 file"),
        count => format!("{verb} {count} files"),
    };
    // An agent chose the names, so only plain ones are shown.
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-/".contains(letter);
    let named = format!("{verb} {}", names.join(" and "));
    let can_name = matches!(names.len(), 1 | 2)
        && named.len() <= COLUMNS
        && names.concat().chars().all(is_plain)
        && untrusted::defuse(&named) == named;
    if can_name { named } else { counted }
}

/// Whether the gate finds a credential in `text`. A mere warning does not count.
pub fn holds_credential(text: &[u8], gate: &Gate) -> bool {
    gate.check_message(text)
        .iter()
        .any(|finding| finding.level != Level::Warn)
}

/// Like `holds_credential`, but also finds one that invisible characters break up.
fn hides_credential(text: &str, gate: &Gate) -> bool {
    holds_credential(text.as_bytes(), gate) || holds_credential(inert::text(text).as_bytes(), gate)
}

fn is_message_character(letter: &char) -> bool {
    !letter.is_control() || "\n\t".contains(*letter)
}

fn printable(text: &str) -> String {
    let letters = text.trim_start_matches('\u{feff}').chars();
    letters.filter(is_message_character).collect()
}

/// Removes control characters, and indents the lines that `git am` would take for the start of a
/// patch or of another mail.
pub fn sanitise_message(text: &str) -> String {
    let text: String = text.chars().filter(is_message_character).collect();
    let indent = |(number, line): (usize, &str)| {
        let starts = ["---", "diff -", "Index: ", "@@ -"];
        let is_start = starts.iter().any(|start| line.starts_with(start))
            || line.starts_with("From ") && line.contains(':');
        format!("{}{line}", if number > 0 && is_start { " " } else { "" })
    };
    text.split_inclusive('\n').enumerate().map(indent).collect()
}

#[expect(clippy::unwrap_used, reason = "the patterns are constants")]
fn compile(pattern: &str) -> regex::Regex {
    regex::Regex::new(pattern).unwrap()
}
