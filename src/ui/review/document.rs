//! What one review shows, and what the user has answered about each file. A follow-up gets a new
//! document, so an answer never applies to a patch other than the one it was given for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use console::Style;

use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Status;
use ftl_core::domain::verdict::{Finding, Level};
use ftl_core::trusted::gate::Answers;

use super::view::Document;
use crate::ui::diff::FileDiff;
use crate::ui::highlight::Highlighter;
use crate::ui::text::{self, Line, Row};
use crate::ui::{To, escape, summary};

/// How long printing waits for syntax highlighting. Files that are not ready are printed without
/// it.
const HIGHLIGHT_TIME_LIMIT: Duration = Duration::from_millis(1500);
/// How many lines are written at a time.
const LINES_PER_WRITE: usize = 512;

/// Why a file is in the review.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The patch changes it.
    Patch,
    /// The user's uncommitted edits, which the branch needs beneath the patch.
    Carried,
    /// A test that the tester wrote.
    Generated,
    /// The user applied a change to it from a fetched branch, and the branch has since dropped that
    /// change.
    Reverted,
}

/// One file in the review, with the gate's findings about it.
pub(super) struct ReviewedFile {
    pub diff: FileDiff,
    origin: Origin,
    findings: Vec<Finding>,
}

/// The content of a review, and the user's answers so far.
///
/// Section 0 is the summary with the list of files. Each file then has a section, and the last one
/// has the details, if there are any.
#[derive(Default)]
pub struct ReviewDocument {
    pub title: String,
    /// The summary at the top.
    pub summary: Vec<Line>,
    /// The details at the end, which are too long for the summary.
    pub details: Vec<Line>,
    /// A message that says why the review has opened again.
    pub notice: Option<String>,
    pub takes_follow_ups: bool,
    /// Whether the user wants the generated tests added to the patch.
    pub keeps_tests: bool,
    pub(super) files: Vec<ReviewedFile>,
    findings: BTreeMap<RepoPath, Vec<Finding>>,
    accepted: BTreeSet<RepoPath>,
    skipped: BTreeSet<RepoPath>,
}

/// A block or a hold that the user has not answered yet, and that prevents approval.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct OpenFinding {
    pub path: RepoPath,
    pub level: Level,
}

impl OpenFinding {
    /// The question to ask, which is printed after the path.
    pub fn question(&self) -> &'static str {
        match self.level {
            Level::Block => "is blocked. Approve the rest without it?",
            _ => "is held. Allow it? If not, it is skipped.",
        }
    }
}

impl ReviewDocument {
    pub fn new(title: String, findings: &[Finding]) -> Self {
        let mut document = Self {
            title,
            ..Self::default()
        };
        for finding in findings {
            if let Some(path) = finding.path.clone() {
                document
                    .findings
                    .entry(path)
                    .or_default()
                    .push(finding.clone());
            }
        }
        document
    }

    pub fn add(&mut self, origin: Origin, diffs: Vec<FileDiff>) {
        for diff in diffs {
            let findings = diff.paths().filter_map(|path| self.findings.get(path));
            self.files.push(ReviewedFile {
                findings: findings.flatten().cloned().collect(),
                diff,
                origin,
            });
        }
    }

    /// The user's answers, for the gate. Only held files are listed as allowed, because accepting
    /// any other file must not admit a withheld binary.
    pub fn answers(&self) -> Answers {
        let is_held = |path: &&RepoPath| self.strictest_level(path) == Some(Level::Hold);
        let allowed = self.accepted.iter().filter(is_held);
        Answers {
            allow: allowed
                .filter(|path| !self.is_skipped(path))
                .cloned()
                .collect(),
            skip: self.skipped.iter().cloned().collect(),
        }
    }

    /// The whole document as text, for a stream or a pager.
    pub fn render(&mut self, to: To) -> String {
        self.highlight_all(to);
        (0..self.section_count())
            .map(|section| self.render_section(section, to))
            .collect()
    }

    /// Writes the whole document a few lines at a time, so that a large one is never in memory as
    /// text.
    pub fn print(&mut self, to: To) {
        self.highlight_all(to);
        for section in 0..self.section_count() {
            self.print_section(section, to);
        }
    }

    pub(super) fn print_section(&self, section: usize, to: To) {
        let length = self.line_count(section);
        for start in (0..length).step_by(LINES_PER_WRITE) {
            let indexes = start..length.min(start + LINES_PER_WRITE);
            to.write(text::paint(
                indexes.map(|index| self.line(section, index)),
                to,
            ));
        }
    }

    fn highlight_all(&mut self, to: To) {
        if !to.has_colours() {
            return;
        }
        let highlighter = Highlighter::start();
        let deadline = Instant::now() + HIGHLIGHT_TIME_LIMIT;
        let requested = (0..self.section_count())
            .filter(|&section| self.request_highlights(section, &highlighter))
            .count();
        for _ in 0..requested {
            let time_left = deadline.saturating_duration_since(Instant::now());
            if let Ok((index, highlights)) = highlighter.results.recv_timeout(time_left) {
                self.files[index].diff.highlights = highlights;
            }
        }
    }

    fn render_section(&self, section: usize, to: To) -> String {
        let lines = (0..self.line_count(section)).map(|index| self.line(section, index));
        text::paint(lines, to)
    }

    /// Sends a section's file to the highlighter. Returns false if there was nothing left to send.
    pub(super) fn request_highlights(&mut self, section: usize, highlighter: &Highlighter) -> bool {
        let Some(index) = section.checked_sub(1) else {
            return false;
        };
        let source = self
            .files
            .get_mut(index)
            .and_then(|file| file.diff.source.take());
        source.is_some_and(|source| highlighter.sources.send((index, source)).is_ok())
    }

    /// The file that a section shows, if it shows one.
    pub(super) fn file(&self, section: usize) -> Option<&ReviewedFile> {
        self.files.get(section.checked_sub(1)?)
    }

    pub(super) fn section_of(&self, path: &RepoPath) -> Option<usize> {
        let has_path = |file: &ReviewedFile| file.diff.paths().any(|own| own == path);
        Some(self.files.iter().position(has_path)? + 1)
    }

    pub(super) fn is_held(&self, section: usize) -> bool {
        let is_held = |path: &RepoPath| self.strictest_level(path) == Some(Level::Hold);
        self.file(section)
            .is_some_and(|file| file.diff.paths().any(is_held))
    }

    /// Accepts or skips a section's file. Returns a message that says what was done, or why nothing
    /// was.
    pub(super) fn choose(&mut self, section: usize, accepts: bool) -> Result<String, &'static str> {
        let file = self
            .file(section)
            .ok_or("Move to a file first, with n or p.")?;
        if file.origin == Origin::Generated {
            return Ok(self.keep_tests(accepts).into());
        }
        let paths: Vec<_> = file.diff.paths().cloned().collect();
        let is_blocked = paths
            .iter()
            .any(|path| self.strictest_level(path) == Some(Level::Block));
        if accepts && is_blocked {
            return Err("A blocked file cannot be accepted. Skip it, or have the agent fix it.");
        }
        let verb = if accepts { "Accepted" } else { "Skipped" };
        let done = format!("{verb} {}.", file.diff.change.path);
        for path in paths {
            self.set_accepted(path, accepts);
        }
        Ok(done)
    }

    pub(super) fn keep_tests(&mut self, keeps: bool) -> &'static str {
        self.keeps_tests = keeps;
        if keeps {
            "The generated tests will join the patch."
        } else {
            "The generated tests will stay out of the patch."
        }
    }

    fn set_accepted(&mut self, path: RepoPath, accepts: bool) {
        if accepts {
            self.skipped.remove(&path);
            self.accepted.insert(path);
        } else {
            self.accepted.remove(&path);
            self.skipped.insert(path);
        }
    }

    /// The first block or hold that still needs an answer.
    pub(super) fn open_finding(&self) -> Option<OpenFinding> {
        self.findings.keys().find_map(|path| {
            let level = self
                .strictest_level(path)
                .filter(|&level| level != Level::Warn)?;
            let is_open = !self.is_skipped(path) && !self.accepted.contains(path);
            let path = path.clone();
            is_open.then_some(OpenFinding { path, level })
        })
    }

    /// Records the answer to a finding's question, and returns whether that resolves the finding.
    pub(super) fn answer(&mut self, finding: OpenFinding, is_yes: bool) -> bool {
        if finding.level == Level::Hold {
            self.set_accepted(finding.path, is_yes);
            return true;
        }
        // For a block, a yes means to approve the rest without this file.
        if is_yes {
            self.set_accepted(finding.path, false);
        }
        is_yes
    }

    pub(super) fn has_tests(&self) -> bool {
        self.files
            .iter()
            .any(|file| file.origin == Origin::Generated)
    }

    pub(super) fn is_all_skipped(&self) -> bool {
        let is_out = |file: &ReviewedFile| match file.origin {
            Origin::Generated => !self.keeps_tests,
            _ => file.diff.paths().any(|path| self.is_skipped(path)),
        };
        self.files.iter().all(is_out)
    }

    /// The counts that the user must not miss, such as `4 changed, 1 deleted, 1 held`. They are
    /// short enough for the title bar.
    pub(super) fn counts_line(&self) -> String {
        let files = || {
            self.files
                .iter()
                .filter(|file| matches!(file.origin, Origin::Patch | Origin::Reverted))
        };
        let at = |level| {
            self.findings
                .keys()
                .filter(move |path| self.strictest_level(path) == Some(level))
        };
        let deleted = files().filter(|file| file.diff.change.status == Status::Deleted);
        let skipped = files().filter(|file| file.diff.paths().any(|path| self.is_skipped(path)));
        let counts = [
            (files().count(), "changed"),
            (deleted.count(), "deleted"),
            (at(Level::Block).count(), "blocked"),
            (at(Level::Hold).count(), "held"),
            (skipped.count(), "skipped"),
        ];
        let present = counts.iter().filter(|(count, _)| *count > 0);
        let words: Vec<_> = present
            .map(|(count, word)| format!("{count} {word}"))
            .collect();
        words.join(", ")
    }

    fn strictest_level(&self, path: &RepoPath) -> Option<Level> {
        self.findings
            .get(path)?
            .iter()
            .map(|finding| finding.level)
            .min()
    }

    /// Whether `path` or a path above it is skipped. The gate does the same: skipping a file also
    /// skips a folder of the same name.
    fn is_skipped(&self, path: &RepoPath) -> bool {
        self.skipped.contains(path) || path.ancestors().any(|above| self.skipped.contains(&above))
    }

    /// Appends the file's counts of added and removed lines to `row`, and a status such as
    /// `[held]`.
    fn with_status(&self, row: Row, file: &ReviewedFile) -> Line {
        let diff = &file.diff;
        let plain = Style::new();
        let level = diff
            .paths()
            .filter_map(|path| self.strictest_level(path))
            .min();
        let is_accepted = diff.paths().any(|path| self.accepted.contains(path));
        let (status, style) = match (file.origin, level) {
            (Origin::Generated, _) if self.keeps_tests => ("kept", Style::new().green()),
            (Origin::Generated, _) => ("not kept", Style::new().dim()),
            _ if diff.paths().any(|path| self.is_skipped(path)) => {
                ("skipped", Style::new().magenta())
            }
            (_, Some(Level::Block)) => ("blocked", Style::new().red()),
            _ if is_accepted => ("accepted", Style::new().green()),
            (_, Some(Level::Hold)) => ("held", Style::new().yellow()),
            _ => ("", plain.clone()),
        };
        let mut row = row.then(" ", &plain);
        if diff.added > 0 {
            row = row.then(&format!(" +{}", diff.added), &Style::new().green());
        }
        if diff.removed > 0 {
            row = row.then(&format!(" -{}", diff.removed), &Style::new().red());
        }
        if !status.is_empty() {
            row = row.then(&format!("  [{status}]"), &style);
        }
        row.into()
    }

    /// The file's line in the list of files.
    fn list_entry(&self, file: &ReviewedFile) -> Line {
        let (label, style) = match file.origin {
            Origin::Patch => summary::status_label(file.diff.change.status),
            Origin::Carried => ("carried".into(), Style::new().yellow()),
            Origin::Generated => ("generated".into(), Style::new().dim()),
            Origin::Reverted => ("reverted".into(), Style::new().red()),
        };
        let name = Row::new(&summary::changed_path(&file.diff.change), &Style::new());
        self.with_status(name, file)
            .labelled(summary::label(&label, &style))
    }

    /// The first line of the file's section.
    fn heading(&self, file: &ReviewedFile) -> Line {
        let notes = file.diff.notes.iter().map(|note| format!(" ({note})"));
        let title = file.diff.change.path.to_string() + &notes.collect::<String>();
        let bold = Style::new().bold();
        self.with_status(Row::new(&escape::line(&title), &bold), file)
            .labelled(Row::new("── ", &bold))
    }
}

impl ReviewedFile {
    fn explanation(&self) -> Option<&'static str> {
        match self.origin {
            Origin::Patch => None,
            Origin::Carried => {
                Some("Your uncommitted edits, which the branch needs beneath the patch.")
            }
            Origin::Generated => Some("A generated test. It joins the patch only if you keep it."),
            Origin::Reverted => Some(
                "The branch reverts a change that you applied. Skip the file to keep the change.",
            ),
        }
    }

    /// How many lines come before the file's hunks: its heading, any explanation, and its findings.
    fn header_lines(&self) -> usize {
        1 + usize::from(self.explanation().is_some()) + self.findings.len()
    }
}

impl Document for ReviewDocument {
    fn section_count(&self) -> usize {
        1 + self.files.len() + usize::from(!self.details.is_empty())
    }

    /// Includes the empty line that ends each section.
    fn line_count(&self, section: usize) -> usize {
        let content = match self.file(section) {
            Some(file) => file.header_lines() + file.diff.line_count(),
            None if section == 0 => self.summary.len() + self.files.len(),
            None => self.details.len(),
        };
        content + 1
    }

    fn line(&self, section: usize, index: usize) -> Line {
        if index + 1 == self.line_count(section) {
            return Line::default();
        }
        let Some(file) = self.file(section) else {
            return match (section, index.checked_sub(self.summary.len())) {
                (0, Some(position)) => self.list_entry(&self.files[position]),
                (0, None) => self.summary[index].clone(),
                _ => self.details[index].clone(),
            };
        };
        let has_finding = |number: usize| {
            let line = Some(number as u32);
            file.findings.iter().any(|finding| finding.line == line)
        };
        let first_finding = file.header_lines() - file.findings.len();
        match index {
            0 => self.heading(file),
            _ if index < first_finding => Line::prose(
                file.explanation().unwrap_or_default(),
                &Style::new().yellow(),
            )
            .labelled(Row::new("   ", &Style::new())),
            _ if index < file.header_lines() => {
                summary::finding(&file.findings[index - first_finding])
            }
            _ => file.diff.line(index - file.header_lines(), has_finding),
        }
    }
}
