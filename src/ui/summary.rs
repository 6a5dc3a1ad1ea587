//! A task at a glance: what changed, what others make of it, and what was stopped.

use console::Style;

use ftl_core::domain::advice::{Advice, Severity};
use ftl_core::domain::id::CommitId;
use ftl_core::domain::task::{ChangedPath, Outcome, State, Status, Task};
use ftl_core::domain::test_run::{TestKind, TestResult, TestRun};
use ftl_core::domain::verdict::{Denied, Finding, Level, Withheld};
use ftl_core::trusted::gate;

use super::text::{self, Line, Row};
use super::{To, escape};

/// Of each kind that can run to thousands. Deletions, blocks and holds are never cut short.
const SHORT_LIST: usize = 20;
const TEST_OUTPUT_LINES: usize = 10;
const FAILED_TESTS: usize = 5;
const FOLLOW_UPS: usize = 3;
/// What an agent or a model says must not push the gate's verdicts out of sight.
const SHORT_TEXT: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    /// After a task's progress, which has shown the agent's words.
    Short,
    /// Above a review's files. What is cut is in the `appendix`.
    Review,
    Full,
}

/// Labelled lines about one patch.
struct Verdicts {
    length: Length,
    lines: Vec<Line>,
    /// How many entries of lists were left out.
    cut: usize,
}

pub fn render(task: &Task, length: Length, to: To) -> String {
    let branch = task.branch.iter().map(|branch| format!(", on {branch}"));
    let state = format!(" is {}{}", task.state, branch.collect::<String>());
    let title = Row::new(task.name.as_str(), &Style::new().bold()).then(&state, &Style::new());
    text::paint([title.into()].into_iter().chain(verdicts(task, length)), to)
}

pub fn verdicts(task: &Task, length: Length) -> Vec<Line> {
    let mut all = Verdicts::new(length);
    all.story(task);
    task.advice.iter().for_each(|advice| all.advice(advice));
    task.tests.iter().for_each(|run| all.tests(run));
    if length != Length::Review {
        all.files(task);
    }
    all.gate(&task.withheld, &task.findings);
    all.list(task.denied.iter().map(denied));
    if all.cut > 0 {
        let more = format!("and {} more, which `ftl show {}` lists", all.cut, task.name);
        all.row("", Style::new(), &more);
    }
    all.lines
}

/// What a fetched branch says of itself, and why its approval does not stand.
pub fn branch(message: &str, approver: &str, objections: &[String]) -> Vec<Line> {
    let mut lines = vec![row("task", &Style::new().dim(), &shortened(message))];
    lines.extend(
        objections
            .iter()
            .map(|why| row("approval", &Style::new().red(), why)),
    );
    if objections.is_empty() {
        let claim = format!("its trailers match its content, and name {approver} as the approver");
        lines.push(row("approval", &Style::new().green(), &claim));
    }
    lines
}

/// Which commit a review of a branch is about, and how much of its change is on the screen.
pub fn shown(tip: CommitId, note: Option<&str>) -> Line {
    let note = note.map(|note| format!(": {note}")).unwrap_or_default();
    row(
        "shown",
        &Style::new().dim(),
        &format!("{:.12}{note}", tip.to_string()),
    )
}

/// The gate's verdicts in full, for a patch that `ftl show` cannot list.
pub fn gate(withheld: &[Withheld], findings: &[Finding]) -> Vec<Line> {
    let mut all = Verdicts::new(Length::Full);
    all.gate(withheld, findings);
    all.lines
}

/// The whole of the texts that a review's verdicts cut short.
pub fn appendix(task: &Task) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut add = |title: &str, text: &str| {
        let bar = || Row::new("│ ", &Style::new().dim());
        lines.push(Line::prose(&format!("── {title}"), &Style::new().bold()));
        let line = |text| Line::prose(text, &Style::new()).behind(bar(), bar());
        lines.extend(text.trim_end().lines().map(line));
    };
    let advice = task.advice.as_ref();
    let adherence = advice.and_then(|advice| advice.prompt_adherence.as_ref());
    let concerns = advice.iter().flat_map(|advice| &advice.security_findings);
    let texts = [
        ("The task", Some(&task.prompt)),
        ("The agent's last words", task.summary.as_ref()),
        (
            "The reviewer's summary",
            advice.map(|advice| &advice.summary),
        ),
        (
            "The reviewer on the task",
            adherence.map(|adherence| &adherence.notes),
        ),
    ];
    let concerns = concerns.map(|concern| ("A concern of the reviewer's", Some(&concern.issue)));
    let follow_ups = task
        .follow_ups
        .iter()
        .map(|text| ("A follow-up", Some(text)));
    for (title, text) in texts.into_iter().chain(concerns).chain(follow_ups) {
        if let Some(text) = text.filter(|text| shortened(text) != one_line(text)) {
            add(title, text);
        }
    }
    for run in task
        .tests
        .iter()
        .filter(|run| run.result != TestResult::Passed)
    {
        if !run.output.trim().is_empty() {
            add(&format!("Output: {run}"), &run.output);
        }
    }
    lines
}

impl Verdicts {
    fn new(length: Length) -> Self {
        Self {
            length,
            lines: Vec::new(),
            cut: 0,
        }
    }

    fn row(&mut self, name: &str, style: Style, detail: &str) {
        self.lines.push(row(name, &style, detail));
    }

    fn gate(&mut self, withheld: &[Withheld], findings: &[Finding]) {
        self.list(withheld.iter().map(|file| {
            let reason = gate::reason(&file.rule).unwrap_or_default();
            let detail = format!("{} [{}] {reason}", file.path, file.rule);
            row("withheld", &Style::new().magenta(), &detail)
        }));
        let at = |level| findings.iter().filter(move |found| found.level == level);
        self.lines
            .extend(at(Level::Block).chain(at(Level::Hold)).map(finding));
        self.list(at(Level::Warn).map(finding));
    }

    fn list(&mut self, mut lines: impl Iterator<Item = Line>) {
        let room = match self.length {
            Length::Full => usize::MAX,
            _ => SHORT_LIST,
        };
        self.lines.extend(lines.by_ref().take(room));
        self.cut += lines.count();
    }

    /// Text of any length that FTL did not write.
    fn words(&mut self, name: &str, style: Style, start: &str, text: &str) {
        if self.length != Length::Full {
            return self.row(name, style, &format!("{start}{}", shortened(text)));
        }
        let text = format!("{start}{}", text.trim());
        for (index, line) in text.split('\n').enumerate() {
            self.row(if index == 0 { name } else { "" }, style.clone(), line);
        }
    }

    fn story(&mut self, task: &Task) {
        let is_short = self.length == Length::Short;
        let faint = Style::new().dim();
        if !is_short {
            self.words("task", faint.clone(), "", &task.prompt);
            let shown = match self.length {
                Length::Full => usize::MAX,
                _ => FOLLOW_UPS,
            };
            let unshown = task.follow_ups.len().saturating_sub(shown);
            self.cut += unshown;
            for text in &task.follow_ups[unshown..] {
                self.words("follow-up", faint.clone(), "", text);
            }
        }
        let said = task.summary.as_deref().unwrap_or_default();
        match task.outcome {
            Some(outcome) if outcome != Outcome::Ok => {
                let code = task.exit_code.map(|code| format!("exit code {code}"));
                let said = task.summary.as_deref().map(|said| match self.length {
                    Length::Review => shortened(said),
                    _ => said.into(),
                });
                let detail: Vec<_> = code.into_iter().chain(said).collect();
                self.row(&outcome.to_string(), Style::new().red(), &detail.join(": "));
            }
            _ if said.is_empty() => {}
            _ if task.state == State::Empty => self.row("note", Style::new().yellow(), said),
            _ if is_short => {}
            _ => self.words("agent", faint.clone(), "", said),
        }
        if self.length == Length::Full || task.commit.is_none() {
            for commit in &task.replaced {
                let detail = format!("an earlier turn's patch is kept as the commit {commit}");
                self.row("replaced", faint.clone(), &detail);
            }
        }
        if let Some(round) = task.earlier.last()
            && matches!(task.state, State::Pending | State::Empty)
        {
            let branch = round.name.branch();
            let wary = Style::new().yellow();
            let detail = format!("what you approved on {branch}, which lands with this patch");
            self.row("builds on", wary, &detail);
        }
        if let Some(usage) = &task.usage {
            self.row("usage", faint, &usage.to_string());
        }
    }

    fn advice(&mut self, advice: &Advice) {
        let plain = Style::new().cyan();
        let wary = Style::new().yellow();
        if let Some(error) = &advice.error {
            return self.row("reviewer", wary, &format!("gave no advice: {error}"));
        }
        self.words("reviewer", plain, "", &advice.summary);
        match &advice.prompt_adherence {
            Some(adherence) if !adherence.followed => {
                self.words("reviewer", wary.clone(), "off the task: ", &adherence.notes)
            }
            Some(adherence) if self.length == Length::Full => {
                self.words("", Style::new(), "follows the task: ", &adherence.notes)
            }
            _ => {}
        }
        for concern in &advice.security_findings {
            let style = match concern.severity {
                Severity::High => Style::new().red(),
                Severity::Medium | Severity::Low => wary.clone(),
            };
            let start = format!("{} risk {}", concern.severity, shortened(&concern.file));
            self.words(
                "reviewer",
                style,
                &format!("{}: ", start.trim_end()),
                &concern.issue,
            );
        }
        if !advice.unread.is_empty() {
            let unread = format!("did not read {} of the files in full", advice.unread.len());
            self.row("reviewer", wary, &unread);
        }
    }

    fn tests(&mut self, run: &TestRun) {
        let style = match run.result {
            TestResult::Passed => Style::new().green(),
            TestResult::Failed => Style::new().red(),
            TestResult::NotRun => Style::new().yellow(),
        };
        self.row("tests", style, &run.to_string());
        let (names, lines) = match self.length {
            Length::Full => (usize::MAX, usize::MAX),
            Length::Short => (FAILED_TESTS, TEST_OUTPUT_LINES),
            Length::Review => (FAILED_TESTS, usize::from(run.failures.is_empty())),
        };
        for test in run.failures.iter().take(names) {
            let before = match test.failed_before {
                Some(true) => " (failed before the change too)",
                Some(false) => " (a new failure)",
                None => "",
            };
            self.row(
                "",
                Style::new(),
                &format!("✗ {}{before}", shortened(&test.name)),
            );
        }
        self.cut += run.failures.len().saturating_sub(names);
        if run.result != TestResult::Passed || run.kind == TestKind::Generated {
            let output: Vec<_> = run.output.trim_end().lines().collect();
            for line in &output[output.len().saturating_sub(lines)..] {
                match self.length {
                    Length::Review => self.words("", Style::new(), "", line),
                    _ => {
                        let line = Line::code(Row::new(line, &Style::new()));
                        self.lines.push(line.labelled(label("", &Style::new())));
                    }
                }
            }
        }
    }

    fn files(&mut self, task: &Task) {
        let with = |wanted: Status| {
            let changes = task.changes.iter().filter(move |one| one.status == wanted);
            let (label, style) = status(wanted);
            changes.map(move |change| row(&label, &style, &name(change)))
        };
        for status in [Status::Added, Status::Modified, Status::Renamed] {
            self.list(with(status));
        }
        self.lines.extend(with(Status::Deleted));
        for path in &task.carried {
            let detail =
                format!("{path}: your uncommitted edits go on the branch, beneath the patch");
            self.row("carried", Style::new().yellow(), &detail);
        }
    }
}

pub(super) fn label(name: &str, style: &Style) -> Row {
    Row::new(&format!("  {name:<9} "), style)
}

pub(super) fn status(status: Status) -> (String, Style) {
    let style = match status {
        Status::Added => Style::new().green(),
        Status::Deleted => Style::new().red(),
        Status::Modified | Status::Renamed => Style::new().cyan(),
    };
    (status.to_string(), style)
}

pub(super) fn name(change: &ChangedPath) -> String {
    let from = change.from.iter().map(|from| format!("{from} -> "));
    escape::line(&format!("{}{}", from.collect::<String>(), change.path))
}

pub(super) fn finding(finding: &Finding) -> Line {
    let style = match finding.level {
        Level::Block => Style::new().red(),
        Level::Hold | Level::Warn => Style::new().yellow(),
    };
    row(&finding.level.to_string(), &style, &finding.description())
}

fn denied(Denied { host, count }: &Denied) -> Line {
    let noun = if *count == 1 { "request" } else { "requests" };
    row(
        "denied",
        &Style::new().magenta(),
        &format!("{host} ({count} {noun})"),
    )
}

fn row(name: &str, style: &Style, detail: &str) -> Line {
    Line::prose(detail, &Style::new()).labelled(label(name, style))
}

fn one_line(text: &str) -> String {
    let words = text
        .split([' ', '\n', '\t'])
        .filter(|word| !word.is_empty());
    escape::line(&words.collect::<Vec<_>>().join(" "))
}

fn shortened(text: &str) -> String {
    let text = one_line(text);
    match text.char_indices().nth(SHORT_TEXT) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
