//! The summary of a task: what changed, what the tests and the reviewer model say, and what the
//! gate and the proxy stopped.

mod withheld;

use console::Style;

use ftl_core::domain::advice::{Advice, Severity};
use ftl_core::domain::id::CommitId;
use ftl_core::domain::task::{ChangedPath, Outcome, State, Status, Task};
use ftl_core::domain::test_run::{TestKind, TestResult, TestRun};
use ftl_core::domain::verdict::{Denied, Finding, Level, Withheld};

use super::text::{self, Line, Row};
use super::{To, escape};

/// How many entries a shortened summary shows of a list that could run to thousands. Deletions,
/// blocks and holds are always listed in full.
const MAX_LIST_ENTRIES: usize = 20;
const MAX_TEST_OUTPUT_LINES: usize = 10;
const MAX_FAILED_TESTS: usize = 5;
const MAX_FOLLOW_UPS: usize = 3;
/// Text from an agent or a model is cut to this length, so that it cannot push the gate's verdicts
/// off the screen.
const MAX_TEXT_CHARS: usize = 200;

/// How much a summary includes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    /// For the end of a turn. It omits the task and the agent's message, which the progress view
    /// has just shown.
    Short,
    /// For the top of a review. It omits the files, which the review lists itself. The full version
    /// of a shortened text is in the review's details.
    Review,
    /// For `ftl show`. Nothing is shortened or folded.
    Full,
}

/// A summary that is being built, one labelled line at a time.
struct Summary {
    length: Length,
    lines: Vec<Line>,
    /// How many list entries were omitted.
    omitted: usize,
}

/// The summary under a title that gives the task's name and state.
pub fn render(task: &Task, length: Length, to: To) -> String {
    let mut state = format!(" is {}", task.shown_state());
    if let Some(live) = task.live {
        state += &format!(" ({})", live.activity);
    }
    if let Some(branch) = &task.branch {
        state += &format!(", on {branch}");
    }
    let title = Row::new(task.name.as_str(), &Style::new().bold()).then(&state, &Style::new());
    text::paint(
        [title.into()].into_iter().chain(task_lines(task, length)),
        to,
    )
}

/// The lines of a task's summary, without a title.
pub fn task_lines(task: &Task, length: Length) -> Vec<Line> {
    let show_command = format!("ftl show {}", task.name);
    let mut summary = Summary::new(length);
    summary.add_overview(task);
    if let Some(advice) = &task.advice {
        summary.add_advice(advice);
    }
    for run in &task.tests {
        summary.add_test_run(run);
    }
    if length != Length::Review {
        summary.add_files(task);
    }
    if length == Length::Full {
        summary.add_list(task.withheld.iter().map(withheld::line));
    } else {
        let (others, caches) = withheld::fold_caches(&task.withheld, &show_command);
        summary.add_list(others.into_iter().map(withheld::line));
        summary.lines.extend(caches);
    }
    summary.add_findings(&task.findings);
    summary.add_list(task.denied.iter().map(denied));
    if summary.omitted > 0 {
        let more = format!("and {} more, which `{show_command}` lists", summary.omitted);
        summary.add_line("", Style::new(), &more);
    }
    summary.lines
}

/// The summary of a branch under review: its commit message, and whether its approval is valid.
/// `objections` are the reasons why it is not.
pub fn branch(message: &str, approver: &str, objections: &[String]) -> Vec<Line> {
    let mut lines = vec![labelled_line(
        "task",
        &Style::new().dim(),
        &shortened(message),
    )];
    for objection in objections {
        lines.push(labelled_line("approval", &Style::new().red(), objection));
    }
    if objections.is_empty() {
        let claim = format!("its trailers match its content, and name {approver} as the approver");
        lines.push(labelled_line("approval", &Style::new().green(), &claim));
    }
    lines
}

/// The line that names the commit under review. `note` says how much of its change is shown.
pub fn commit_line(tip: CommitId, note: Option<&str>) -> Line {
    let note = note.map(|note| format!(": {note}")).unwrap_or_default();
    labelled_line(
        "shown",
        &Style::new().dim(),
        &format!("{:.12}{note}", tip.to_string()),
    )
}

/// The gate's verdicts on a branch. They are neither shortened nor folded, because `ftl show`
/// cannot list them for every branch, and a cache in a commit is not routine.
pub fn gate(files: &[Withheld], findings: &[Finding]) -> Vec<Line> {
    let mut summary = Summary::new(Length::Full);
    summary.add_list(files.iter().map(withheld::line));
    summary.add_findings(findings);
    summary.lines
}

/// The details at the end of a review: the full version of each text that the summary shortened,
/// and the output of tests that did not pass.
pub fn details(task: &Task) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut add = |title: &str, text: &str| {
        let bar = || Row::new("│ ", &Style::new().dim());
        lines.push(Line::prose(&format!("── {title}"), &Style::new().bold()));
        let line = |text| Line::prose(text, &Style::new()).with_margins(bar(), bar());
        lines.extend(text.trim_end().lines().map(line));
    };
    let mut texts = vec![("The task", &task.prompt)];
    if let Some(message) = &task.summary {
        texts.push(("The agent's final message", message));
    }
    if let Some(advice) = &task.advice {
        texts.push(("The reviewer's summary", &advice.summary));
        if let Some(adherence) = &advice.prompt_adherence {
            texts.push(("Whether the patch follows the task", &adherence.notes));
        }
        for concern in &advice.security_findings {
            texts.push(("A concern from the reviewer", &concern.issue));
        }
    }
    texts.extend(task.follow_ups.iter().map(|text| ("A follow-up", text)));
    for (title, text) in texts {
        if shortened(text) != one_line(text) {
            add(title, text);
        }
    }
    for run in &task.tests {
        if run.result != TestResult::Passed && !run.output.trim().is_empty() {
            add(&format!("Output: {run}"), &run.output);
        }
    }
    lines
}

impl Summary {
    fn new(length: Length) -> Self {
        Self {
            length,
            lines: Vec::new(),
            omitted: 0,
        }
    }

    fn add_line(&mut self, name: &str, style: Style, detail: &str) {
        self.lines.push(labelled_line(name, &style, detail));
    }

    fn add_findings(&mut self, findings: &[Finding]) {
        let at = |level| findings.iter().filter(move |found| found.level == level);
        self.lines
            .extend(at(Level::Block).chain(at(Level::Hold)).map(finding));
        self.add_list(at(Level::Warn).map(finding));
    }

    /// Adds as many of `lines` as the summary's length allows, and counts the rest as omitted.
    fn add_list(&mut self, mut lines: impl Iterator<Item = Line>) {
        let limit = match self.length {
            Length::Full => usize::MAX,
            _ => MAX_LIST_ENTRIES,
        };
        self.lines.extend(lines.by_ref().take(limit));
        self.omitted += lines.count();
    }

    /// Adds `start` and then `text`, which FTL did not write and which can have any length.
    fn add_text(&mut self, name: &str, style: Style, start: &str, text: &str) {
        if self.length != Length::Full {
            return self.add_line(name, style, &format!("{start}{}", shortened(text)));
        }
        self.add_lines(name, style, &format!("{start}{}", text.trim()));
    }

    /// Adds the whole of `text`, line by line.
    fn add_lines(&mut self, name: &str, style: Style, text: &str) {
        for (index, line) in text.trim_end().split('\n').enumerate() {
            self.add_line(if index == 0 { name } else { "" }, style.clone(), line);
        }
    }

    /// Adds the task, its follow-ups, how the agent ended and its usage.
    fn add_overview(&mut self, task: &Task) {
        let is_short = self.length == Length::Short;
        let dim = Style::new().dim();
        if !is_short {
            self.add_text("task", dim.clone(), "", &task.prompt);
            let shown = match self.length {
                Length::Full => usize::MAX,
                _ => MAX_FOLLOW_UPS,
            };
            let omitted = task.follow_ups.len().saturating_sub(shown);
            self.omitted += omitted;
            for text in &task.follow_ups[omitted..] {
                self.add_text("follow-up", dim.clone(), "", text);
            }
        }
        let message = task.summary.as_deref().unwrap_or_default();
        match task.outcome {
            Some(outcome) if outcome != Outcome::Ok => {
                let code = task.exit_code.map(|code| format!("exit code {code}"));
                let message = task.summary.as_deref().map(|message| match self.length {
                    Length::Review => shortened(message),
                    _ => message.into(),
                });
                let detail: Vec<_> = code.into_iter().chain(message).collect();
                self.add_lines(&outcome.to_string(), Style::new().red(), &detail.join(": "));
            }
            _ if message.is_empty() => {}
            // The progress view has just shown the agent's message, but not what FTL added to it.
            _ if task.state == State::Empty && is_short => {
                let last_line = message.trim_end().lines().last().unwrap_or_default();
                self.add_line("note", Style::new().yellow(), last_line)
            }
            _ if task.state == State::Empty => {
                self.add_lines("note", Style::new().yellow(), message)
            }
            _ if is_short => {}
            _ => self.add_text("agent", dim.clone(), "", message),
        }
        if let Some(answer) = task
            .answer
            .as_ref()
            .filter(|answer| !is_short && !message.starts_with(*answer))
        {
            self.add_text("agent", dim.clone(), "before that: ", answer);
        }
        if let Some(stacked) = &task.after {
            self.add_line(
                "after",
                dim.clone(),
                &format!("{}, whose result it started from", stacked.task),
            );
        }
        if self.length == Length::Full || task.commit.is_none() {
            for commit in &task.replaced {
                let detail = format!("an earlier turn's patch is kept as the commit {commit}");
                self.add_line("replaced", dim.clone(), &detail);
            }
        }
        if let Some(round) = task.earlier.last()
            && matches!(task.state, State::Pending | State::Empty)
        {
            let branch = round.name.branch();
            let caution = Style::new().yellow();
            let detail = format!("what you approved on {branch}, which is applied with this patch");
            self.add_line("builds on", caution, &detail);
        }
        if let Some(usage) = &task.usage {
            self.add_line("usage", dim, &usage.to_string());
        }
    }

    fn add_advice(&mut self, advice: &Advice) {
        let neutral = Style::new().cyan();
        let caution = Style::new().yellow();
        if let Some(error) = &advice.error {
            return self.add_line("reviewer", caution, &format!("gave no advice: {error}"));
        }
        self.add_text("reviewer", neutral, "", &advice.summary);
        match &advice.prompt_adherence {
            Some(adherence) if !adherence.followed => self.add_text(
                "reviewer",
                caution.clone(),
                "off the task: ",
                &adherence.notes,
            ),
            Some(adherence) if self.length == Length::Full => {
                self.add_text("", Style::new(), "follows the task: ", &adherence.notes)
            }
            _ => {}
        }
        for concern in &advice.security_findings {
            let style = match concern.severity {
                Severity::High => Style::new().red(),
                Severity::Medium | Severity::Low => caution.clone(),
            };
            let start = format!("{} risk {}", concern.severity, shortened(&concern.file));
            self.add_text(
                "reviewer",
                style,
                &format!("{}: ", start.trim_end()),
                &concern.issue,
            );
        }
        if !advice.unread.is_empty() {
            let unread = format!("did not read {} of the files in full", advice.unread.len());
            self.add_line("reviewer", caution, &unread);
        }
    }

    fn add_test_run(&mut self, run: &TestRun) {
        let style = match run.result {
            TestResult::Passed => Style::new().green(),
            TestResult::Failed => Style::new().red(),
            TestResult::NotRun => Style::new().yellow(),
        };
        self.add_line("tests", style, &run.to_string());
        let (max_failures, max_output_lines) = match self.length {
            Length::Full => (usize::MAX, usize::MAX),
            Length::Short => (MAX_FAILED_TESTS, MAX_TEST_OUTPUT_LINES),
            Length::Review => (MAX_FAILED_TESTS, usize::from(run.failures.is_empty())),
        };
        for test in run.failures.iter().take(max_failures) {
            let before = match test.failed_before {
                Some(true) => " (failed before the change too)",
                Some(false) => " (a new failure)",
                None => "",
            };
            self.add_line(
                "",
                Style::new(),
                &format!("✗ {}{before}", shortened(&test.name)),
            );
        }
        self.omitted += run.failures.len().saturating_sub(max_failures);
        if run.result != TestResult::Passed || run.kind == TestKind::Generated {
            let output: Vec<_> = run.output.trim_end().lines().collect();
            for line in &output[output.len().saturating_sub(max_output_lines)..] {
                match self.length {
                    Length::Review => self.add_text("", Style::new(), "", line),
                    _ => {
                        let line = Line::code(Row::new(line, &Style::new()));
                        self.lines.push(line.labelled(label("", &Style::new())));
                    }
                }
            }
        }
    }

    fn add_files(&mut self, task: &Task) {
        let with_status = |wanted: Status| {
            let changes = task.changes.iter().filter(move |one| one.status == wanted);
            let (label, style) = status_label(wanted);
            changes.map(move |change| labelled_line(&label, &style, &changed_path(change)))
        };
        for status in [Status::Added, Status::Modified, Status::Renamed] {
            self.add_list(with_status(status));
        }
        self.lines.extend(with_status(Status::Deleted));
        for path in &task.carried {
            // An approval carries nothing but the user's own edits.
            let detail = match task.after.as_ref().filter(|_| task.approval.is_none()) {
                Some(after) => format!(
                    "{path}: the patch needs it as `{}` left it; that task's work needs its own approval",
                    after.task
                ),
                None => {
                    format!("{path}: your uncommitted edits go on the branch, beneath the patch")
                }
            };
            self.add_line("carried", Style::new().yellow(), &detail);
        }
    }
}

/// The column of labels at the left of a summary.
pub(super) fn label(name: &str, style: &Style) -> Row {
    Row::new(&format!("  {name:<9} "), style)
}

pub(super) fn status_label(status: Status) -> (String, Style) {
    let style = match status {
        Status::Added => Style::new().green(),
        Status::Deleted => Style::new().red(),
        Status::Modified | Status::Renamed => Style::new().cyan(),
    };
    (status.to_string(), style)
}

/// A changed file's path, or `old -> new` for a rename.
pub(super) fn changed_path(change: &ChangedPath) -> String {
    escape::line(&match &change.from {
        Some(from) => format!("{from} -> {}", change.path),
        None => change.path.to_string(),
    })
}

pub(super) fn finding(finding: &Finding) -> Line {
    let style = match finding.level {
        Level::Block => Style::new().red(),
        Level::Hold | Level::Warn => Style::new().yellow(),
    };
    labelled_line(&finding.level.to_string(), &style, &finding.description())
}

fn denied(Denied { host, count }: &Denied) -> Line {
    let noun = if *count == 1 { "request" } else { "requests" };
    labelled_line(
        "denied",
        &Style::new().magenta(),
        &format!("{host} ({count} {noun})"),
    )
}

fn labelled_line(name: &str, style: &Style, detail: &str) -> Line {
    Line::prose(detail, &Style::new()).labelled(label(name, style))
}

/// Escapes `text`, and collapses its white space.
fn one_line(text: &str) -> String {
    let words = text
        .split([' ', '\n', '\t'])
        .filter(|word| !word.is_empty());
    escape::line(&words.collect::<Vec<_>>().join(" "))
}

fn shortened(text: &str) -> String {
    let text = one_line(text);
    match text.char_indices().nth(MAX_TEXT_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
