//! What one review shows, and what the user has said about each file. A follow-up gets a new
//! sheet, so no answer outlives the patch that it was given for.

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

/// What is not highlighted by then is printed plain.
const HIGHLIGHTING: Duration = Duration::from_millis(1500);
/// How many lines are written at a time.
const PRINTED_LINES: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Patch,
    /// The user's uncommitted edits, which the branch needs beneath the patch.
    Carried,
    /// A test that the tester wrote.
    Generated,
    /// What the user applied from a fetched branch, which has dropped it since.
    TakenBack,
}

pub(super) struct Item {
    pub diff: FileDiff,
    origin: Origin,
    findings: Vec<Finding>,
}

/// Its sections are the verdicts with the list of files, then each file, then the appendix.
#[derive(Default)]
pub struct ReviewDocument {
    pub title: String,
    pub verdicts: Vec<Line>,
    /// What is too long to stand among the verdicts.
    pub appendix: Vec<Line>,
    /// Why the review has come back.
    pub notice: Option<String>,
    pub takes_follow_ups: bool,
    pub keeps_tests: bool,
    pub(super) items: Vec<Item>,
    findings: BTreeMap<RepoPath, Vec<Finding>>,
    accepted: BTreeSet<RepoPath>,
    skipped: BTreeSet<RepoPath>,
}

/// A block or a hold that stands in the way of approval.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Obstacle {
    pub path: RepoPath,
    pub level: Level,
}

impl Obstacle {
    /// To follow the path.
    pub fn question(&self) -> &'static str {
        match self.level {
            Level::Block => "is blocked. Approve the rest without it?",
            _ => "is held. Allow it? If not, it is left out.",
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

    pub fn add(&mut self, origin: Origin, files: Vec<FileDiff>) {
        for diff in files {
            let findings = diff.paths().filter_map(|path| self.findings.get(path));
            self.items.push(Item {
                findings: findings.flatten().cloned().collect(),
                diff,
                origin,
            });
        }
    }

    /// Only a held file is allowed: a yes to any other must not admit a withheld binary.
    pub fn answers(&self) -> Answers {
        let is_held = |path: &&RepoPath| self.level(path) == Some(Level::Hold);
        let allowed = self.accepted.iter().filter(is_held);
        Answers {
            allow: allowed
                .filter(|path| !self.is_skipped(path))
                .cloned()
                .collect(),
            skip: self.skipped.iter().cloned().collect(),
        }
    }

    /// The whole sheet, for a stream or a pager.
    pub fn render(&mut self, to: To) -> String {
        self.highlight_all(to);
        (0..self.sections())
            .map(|section| self.render_section(section, to))
            .collect()
    }

    /// Writes the whole sheet a few lines at a time, so that a large one is never held as text.
    pub fn print(&mut self, to: To) {
        self.highlight_all(to);
        for section in 0..self.sections() {
            self.print_section(section, to);
        }
    }

    pub(super) fn print_section(&self, section: usize, to: To) {
        let length = self.length(section);
        for start in (0..length).step_by(PRINTED_LINES) {
            let indexes = start..length.min(start + PRINTED_LINES);
            to.write(text::paint(
                indexes.map(|index| self.line(section, index)),
                to,
            ));
        }
    }

    fn highlight_all(&mut self, to: To) {
        if to.has_colours() {
            let highlighter = Highlighter::start();
            let deadline = Instant::now() + HIGHLIGHTING;
            let sections = 0..self.sections();
            let asked = sections.filter(|&section| self.highlight(section, &highlighter));
            for _ in 0..asked.count() {
                let left = deadline.saturating_duration_since(Instant::now());
                if let Ok((index, tints)) = highlighter.tints.recv_timeout(left) {
                    self.items[index].diff.tints = tints;
                }
            }
        }
    }

    pub(super) fn render_section(&self, section: usize, to: To) -> String {
        let lines = (0..self.length(section)).map(|index| self.line(section, index));
        text::paint(lines, to)
    }

    /// Returns whether there was anything left to ask for.
    pub(super) fn highlight(&mut self, section: usize, highlighter: &Highlighter) -> bool {
        let index = section.wrapping_sub(1);
        let source = self
            .items
            .get_mut(index)
            .and_then(|item| item.diff.source.take());
        source.is_some_and(|source| highlighter.sources.send((index, source)).is_ok())
    }

    pub(super) fn item(&self, section: usize) -> Option<&Item> {
        self.items.get(section.checked_sub(1)?)
    }

    pub(super) fn section_of(&self, path: &RepoPath) -> Option<usize> {
        let has_it = |item: &Item| item.diff.paths().any(|own| own == path);
        Some(self.items.iter().position(has_it)? + 1)
    }

    pub(super) fn is_held(&self, section: usize) -> bool {
        let mut paths = self
            .item(section)
            .into_iter()
            .flat_map(|item| item.diff.paths());
        paths.any(|path| self.level(path) == Some(Level::Hold))
    }

    /// Accepts or skips a section's file. Says what was done, or why nothing was.
    pub(super) fn choose(&mut self, section: usize, accepts: bool) -> Result<String, &'static str> {
        let item = self
            .item(section)
            .ok_or("Move to a file first, with n or p.")?;
        if item.origin == Origin::Generated {
            return Ok(self.keep_tests(accepts).into());
        }
        let paths: Vec<_> = item.diff.paths().cloned().collect();
        if accepts
            && paths
                .iter()
                .any(|path| self.level(path) == Some(Level::Block))
        {
            return Err("A blocked file cannot be accepted. Skip it, or have the agent fix it.");
        }
        let verb = if accepts { "Accepted" } else { "Skipped" };
        let done = format!("{verb} {}.", item.diff.change.path);
        paths.into_iter().for_each(|path| self.set(path, accepts));
        Ok(done)
    }

    pub(super) fn keep_tests(&mut self, keeps: bool) -> &'static str {
        self.keeps_tests = keeps;
        match keeps {
            true => "The generated tests will join the patch.",
            false => "The generated tests will stay out of the patch.",
        }
    }

    fn set(&mut self, path: RepoPath, accepts: bool) {
        let (from, to) = match accepts {
            true => (&mut self.skipped, &mut self.accepted),
            false => (&mut self.accepted, &mut self.skipped),
        };
        from.remove(&path);
        to.insert(path);
    }

    pub(super) fn obstacle(&self) -> Option<Obstacle> {
        self.findings.keys().find_map(|path| {
            let level = self.level(path).filter(|&level| level != Level::Warn)?;
            let is_open = !self.is_skipped(path) && !self.accepted.contains(path);
            let path = path.clone();
            is_open.then_some(Obstacle { path, level })
        })
    }

    /// Takes the answer to its question, and returns whether that clears it.
    pub(super) fn answer(&mut self, Obstacle { path, level }: Obstacle, is_yes: bool) -> bool {
        if level == Level::Hold || is_yes {
            self.set(path, level == Level::Hold && is_yes);
        }
        level == Level::Hold || is_yes
    }

    pub(super) fn has_tests(&self) -> bool {
        self.items
            .iter()
            .any(|item| item.origin == Origin::Generated)
    }

    pub(super) fn is_all_skipped(&self) -> bool {
        let is_out = |item: &Item| match item.origin {
            Origin::Generated => !self.keeps_tests,
            _ => item.diff.paths().any(|path| self.is_skipped(path)),
        };
        self.items.iter().all(is_out)
    }

    /// What must not be missed, short enough to stay on the screen.
    pub(super) fn tally(&self) -> String {
        let files = || {
            self.items
                .iter()
                .filter(|item| matches!(item.origin, Origin::Patch | Origin::TakenBack))
        };
        let at = |level| {
            self.findings
                .keys()
                .filter(move |path| self.level(path) == Some(level))
        };
        let deleted = files().filter(|item| item.diff.change.status == Status::Deleted);
        let skipped = files().filter(|item| item.diff.paths().any(|path| self.is_skipped(path)));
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

    fn level(&self, path: &RepoPath) -> Option<Level> {
        self.findings
            .get(path)?
            .iter()
            .map(|finding| finding.level)
            .min()
    }

    /// As the gate reads it: a skipped file takes along a folder of its name.
    fn is_skipped(&self, path: &RepoPath) -> bool {
        self.skipped.contains(path) || path.ancestors().any(|above| self.skipped.contains(&above))
    }

    /// `row`, followed by the file's counts and where it stands.
    fn with_standing(&self, row: Row, item: &Item) -> Line {
        let diff = &item.diff;
        let plain = Style::new();
        let level = diff.paths().filter_map(|path| self.level(path)).min();
        let is_accepted = diff.paths().any(|path| self.accepted.contains(path));
        let (approval_status, style) = match (item.origin, level) {
            (Origin::Generated, _) if self.keeps_tests => ("kept", plain.clone().green()),
            (Origin::Generated, _) => ("not kept", plain.clone().dim()),
            _ if diff.paths().any(|path| self.is_skipped(path)) => {
                ("skipped", plain.clone().magenta())
            }
            (_, Some(Level::Block)) => ("blocked", plain.clone().red()),
            _ if is_accepted => ("accepted", plain.clone().green()),
            (_, Some(Level::Hold)) => ("held", plain.clone().yellow()),
            _ => ("", plain.clone()),
        };
        let mut row = row.then(" ", &plain);
        if diff.added > 0 {
            row = row.then(&format!(" +{}", diff.added), &plain.clone().green());
        }
        if diff.removed > 0 {
            row = row.then(&format!(" -{}", diff.removed), &plain.clone().red());
        }
        if !approval_status.is_empty() {
            row = row.then(&format!("  [{approval_status}]"), &style);
        }
        row.into()
    }

    fn listed(&self, item: &Item) -> Line {
        let (label, style) = match item.origin {
            Origin::Patch => summary::status(item.diff.change.status),
            Origin::Carried => ("carried".into(), Style::new().yellow()),
            Origin::Generated => ("generated".into(), Style::new().dim()),
            Origin::TakenBack => ("reverted".into(), Style::new().red()),
        };
        let name = Row::new(&summary::name(&item.diff.change), &Style::new());
        self.with_standing(name, item)
            .labelled(summary::label(&label, &style))
    }

    fn heading(&self, item: &Item) -> Line {
        let notes = item.diff.notes.iter().map(|note| format!(" ({note})"));
        let title = item.diff.change.path.to_string() + &notes.collect::<String>();
        let bold = Style::new().bold();
        self.with_standing(Row::new(&escape::line(&title), &bold), item)
            .labelled(Row::new("── ", &bold))
    }
}

impl Item {
    fn explanation(&self) -> Option<&'static str> {
        match self.origin {
            Origin::Patch => None,
            Origin::Carried => {
                Some("Your uncommitted edits, which the branch needs beneath the patch.")
            }
            Origin::Generated => Some("A generated test. It joins the patch only if you keep it."),
            Origin::TakenBack => {
                Some("The branch has taken back what you applied before. Skip the file to keep it.")
            }
        }
    }

    /// The lines above its hunks.
    fn preamble(&self) -> usize {
        1 + usize::from(self.explanation().is_some()) + self.findings.len()
    }
}

impl Document for ReviewDocument {
    fn sections(&self) -> usize {
        1 + self.items.len() + usize::from(!self.appendix.is_empty())
    }

    /// Each ends in an empty line.
    fn length(&self, section: usize) -> usize {
        1 + match self.item(section) {
            Some(item) => item.preamble() + item.diff.length(),
            None if section == 0 => self.verdicts.len() + self.items.len(),
            None => self.appendix.len(),
        }
    }

    fn line(&self, section: usize, index: usize) -> Line {
        if index + 1 == self.length(section) {
            return Line::default();
        }
        let Some(item) = self.item(section) else {
            return match (section, index.checked_sub(self.verdicts.len())) {
                (0, Some(file)) => self.listed(&self.items[file]),
                (0, None) => self.verdicts[index].clone(),
                _ => self.appendix[index].clone(),
            };
        };
        let is_flagged = |number| item.findings.iter().any(|f| f.line == Some(number as u32));
        let first_finding = item.preamble() - item.findings.len();
        match index {
            0 => self.heading(item),
            _ if index < first_finding => Line::prose(
                item.explanation().unwrap_or_default(),
                &Style::new().yellow(),
            )
            .labelled(Row::new("   ", &Style::new())),
            _ if index < item.preamble() => summary::finding(&item.findings[index - first_finding]),
            _ => item.diff.line(index - item.preamble(), is_flagged),
        }
    }
}
