//! Turns a review's summary, files, marks and comments into lines.

use std::ops::Range;

use console::Style;

use ftl_core::domain::verdict::Level;

use super::{Origin, ReviewDocument, ReviewedFile};
use crate::ui::review::view::Document;
use crate::ui::text::{Line, Row};
use crate::ui::{escape, summary};

/// What a line of the document shows.
pub(super) enum Item<'a> {
    /// The line of the summary with this index.
    Summary(usize),
    /// A file's line in the list of files.
    Listed(&'a ReviewedFile),
    /// The comment with this index.
    Comment(usize),
    /// A line before a file's hunks. The first is the heading.
    Header(&'a ReviewedFile, usize),
    Diff(&'a ReviewedFile, usize),
    Detail(usize),
    Blank,
}

impl ReviewedFile {
    fn explanation(&self) -> Option<&'static str> {
        match self.origin {
            Origin::Patch => None,
            Origin::Carried => {
                Some("Your uncommitted edits, which the branch needs beneath the patch.")
            }
            Origin::Stacked => {
                Some("Work of the task that this one comes after. It needs its own approval.")
            }
            Origin::Generated => Some("A generated test. It joins the patch only if you keep it."),
            Origin::Reverted => Some(
                "The branch reverts a change that you applied. Skip the file to keep the change.",
            ),
        }
    }

    /// How many lines come before the file's hunks: its heading, any explanation, and its findings.
    pub(super) fn header_lines(&self) -> usize {
        1 + usize::from(self.explanation().is_some()) + self.findings.len()
    }

    /// A hunk's lines in the file's section. The first hunk starts with the heading.
    pub fn hunk_lines(&self, hunk: usize) -> Range<usize> {
        let lines = self.diff.hunk_lines(hunk);
        let [start, end] = [lines.start, lines.end].map(|index| {
            let line = self.header_lines() + index;
            line + self
                .comment_lines
                .partition_point(|(after, _)| *after < line)
        });
        if hunk == 0 { 0..end } else { start..end }
    }

    /// The hunk that a line of the file's section belongs to.
    pub fn hunk_at(&self, line: usize) -> usize {
        let index = self.without_comments(line).0;
        self.diff.hunk_at(index.saturating_sub(self.header_lines()))
    }

    /// Returns what the index of `line` would be with no comments. If the line is a comment, this
    /// is the line that it follows, and the comment's own index comes with it.
    fn without_comments(&self, line: usize) -> (usize, Option<usize>) {
        let mut rest = line;
        for &(after, comment) in &self.comment_lines {
            if rest <= after {
                break;
            }
            rest -= 1;
            if rest == after {
                return (after, Some(comment));
            }
        }
        (rest, None)
    }
}

impl ReviewDocument {
    pub(super) fn item(&self, section: usize, index: usize) -> Item<'_> {
        if index + 1 == self.line_count(section) {
            return Item::Blank;
        }
        if let Some(file) = self.file(section) {
            return match file.without_comments(index) {
                (_, Some(comment)) => Item::Comment(comment),
                (line, None) if line < file.header_lines() => Item::Header(file, line),
                (line, None) => Item::Diff(file, line - file.header_lines()),
            };
        }
        let files = self.shown_files();
        match index.checked_sub(self.summary_length()) {
            _ if section > 0 => Item::Detail(index),
            None => Item::Summary(index),
            Some(position) if position < files.len() => Item::Listed(&files[position]),
            Some(position) => Item::Comment(position - files.len()),
        }
    }

    /// The view of the last turn has one line of warning in place of the summary.
    fn summary_length(&self) -> usize {
        if self.shows_last_turn {
            1
        } else {
            self.summary.len()
        }
    }

    fn last_turn_warning(&self) -> Line {
        let text = if self.shown_files().is_empty() {
            "Nothing has changed since the latest follow-up began."
        } else {
            "Only what has changed since the latest follow-up began. This is not the whole patch."
        };
        let style = Style::new().yellow();
        Line::prose(text, &style).labelled(summary::label("last turn", &style))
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
            _ if self.is_file_skipped(file) => ("skipped", Style::new().magenta()),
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
        if self.is_partial(file) {
            let skipped = file.skipped_hunks();
            let status = format!("  [{skipped} of {} hunks skipped]", diff.hunk_count());
            row = row.then(&status, &Style::new().magenta());
        }
        row.into()
    }

    /// The file's line in the list of files.
    fn list_entry(&self, file: &ReviewedFile) -> Line {
        let (label, style) = match file.origin {
            Origin::Patch => summary::status_label(file.diff.change.status),
            Origin::Stacked => ("stacked".into(), Style::new().yellow()),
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

    fn header_line(&self, file: &ReviewedFile, index: usize) -> Line {
        let first_finding = file.header_lines() - file.findings.len();
        match index {
            0 => self.heading(file),
            _ if index < first_finding => Line::prose(
                file.explanation().unwrap_or_default(),
                &Style::new().yellow(),
            )
            .labelled(Row::new("   ", &Style::new())),
            _ => summary::finding(&file.findings[index - first_finding]),
        }
    }

    /// A line of a hunk. The first one says how the hunk is marked, and a skipped hunk is dim.
    fn diff_line(&self, file: &ReviewedFile, index: usize) -> Line {
        let has_finding = |number: usize| {
            let line = Some(number as u32);
            file.findings.iter().any(|finding| finding.line == line)
        };
        let line = file.diff.line(index, has_finding);
        let hunk = file.diff.hunk_at(index);
        let is_first = index == file.diff.hunk_lines(hunk).start;
        match self.hunk_mark(file, hunk) {
            Some(true) if is_first => line.then("  [accepted]", &Style::new().green()),
            Some(false) if is_first => line.then("  [skipped]", &Style::new().magenta()),
            Some(false) => line.dimmed(),
            _ => line,
        }
    }

    /// A comment under its line, or in the summary, where it has to name its place.
    fn comment_line(&self, section: usize, index: usize) -> Line {
        let comment = &self.comments[index];
        let text = match section {
            0 => format!("{}: {}", comment.place(), comment.text),
            _ => comment.text.clone(),
        };
        let style = Style::new().yellow();
        Line::prose(&text, &style).labelled(summary::label("comment", &style.bold()))
    }
}

impl Document for ReviewDocument {
    fn section_count(&self) -> usize {
        1 + self.shown_files().len() + usize::from(!self.details.is_empty())
    }

    /// Includes the empty line that ends each section.
    fn line_count(&self, section: usize) -> usize {
        let content = match self.file(section) {
            Some(file) => file.header_lines() + file.diff.line_count() + file.comment_lines.len(),
            None if section > 0 => self.details.len(),
            None => self.summary_length() + self.shown_files().len() + self.comments.len(),
        };
        content + 1
    }

    fn line(&self, section: usize, index: usize) -> Line {
        match self.item(section, index) {
            Item::Summary(_) if self.shows_last_turn => self.last_turn_warning(),
            Item::Summary(index) => self.summary[index].clone(),
            Item::Listed(file) => self.list_entry(file),
            Item::Comment(index) => self.comment_line(section, index),
            Item::Header(file, index) => self.header_line(file, index),
            Item::Diff(file, index) => self.diff_line(file, index),
            Item::Detail(index) => self.details[index].clone(),
            Item::Blank => Line::default(),
        }
    }
}
