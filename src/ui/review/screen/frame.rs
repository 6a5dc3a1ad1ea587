//! Lays out the screen: a title bar, the page, the list of keys and the question.

use console::Style;

use super::{Mode, Page, Screen, TextKind};
use crate::ui::review::DECISIONS;
use crate::ui::review::view::{Document, View};
use crate::ui::text::{Line, Row, tail};

const MAX_TYPED_ROWS: usize = 4;
const HELP: [(&str, &str); 16] = [
    ("j k ↓ ↑", "scroll by a line"),
    ("Space u", "scroll by a page, as PgDn and PgUp do"),
    (
        "n p → ←",
        "the next or previous file, as Tab and Shift-Tab do",
    ),
    ("g G", "go to the summary, or to the end"),
    (
        "y",
        "accept the file in the title bar; this allows a held file",
    ),
    (
        "s",
        "skip that file; every file that you do not skip is approved",
    ),
    ("t", "keep the generated tests, or leave them out again"),
    ("f", "send the agent a follow-up, then review the new diff"),
    (
        "i",
        "ask a model about the patch; it cannot change any file",
    ),
    ("v", "read the whole review in your pager"),
    ("a", "approve, and apply to your working tree"),
    ("b", "approve to the task's branch only"),
    ("r", "reject the task; you can still export its patch"),
    ("q", "leave the task pending"),
    ("Esc", "go back"),
    (
        "",
        "Enter never approves, and a, b and r count only when pressed alone.",
    ),
];

impl Screen<'_> {
    /// The rows to draw, one for each row of the terminal.
    pub fn frame(&self) -> Vec<Row> {
        let mut rows = vec![self.title()];
        self.with_view(|view| {
            rows.extend(view.rows(self.top()).take(view.height).map(|(_, row)| row));
            rows.resize(1 + view.height, Row::default());
        });
        rows.extend(self.footer());
        rows.truncate(self.size.0);
        rows
    }

    /// The sections of the document that could be on the screen.
    pub fn visible_sections(&self) -> std::ops::Range<usize> {
        let first = self.tops[Page::Patch as usize].section;
        // A section takes at least two rows.
        first..first + self.size.0 / 2
    }

    /// How many rows there are between the title bar and the footer.
    pub(super) fn height(&self) -> usize {
        self.size.0.saturating_sub(1 + self.footer().len()).max(1)
    }

    /// Whether the page continues below the screen.
    pub(super) fn has_more(&self) -> bool {
        // A page's last row is empty, so it does not count as more to read.
        self.with_view(|view| view.rows(self.top()).nth(view.height + 1).is_some())
    }

    /// Calls `use_view` with a view of the current page.
    pub(super) fn with_view<T>(&self, use_view: impl FnOnce(View) -> T) -> T {
        let key = |(keys, meaning): &(&str, &str)| {
            let keys = Row::new(&format!("  {keys:<9}"), &Style::new().bold());
            Line::prose(meaning, &Style::new()).labelled(keys)
        };
        let document: &dyn Document = match self.page {
            Page::Patch => self.document,
            Page::Questions => &self.history.lines(),
            Page::Help => &HELP.iter().map(key).collect::<Vec<_>>(),
        };
        use_view(View {
            document,
            width: self.size.1,
            height: self.height(),
        })
    }

    fn title(&self) -> Row {
        let document = &self.document;
        let section = self.top().section;
        let (subject, detail) = match (self.page, document.file(section)) {
            (Page::Questions, _) => (document.title.clone(), "questions".into()),
            (Page::Help, _) => (document.title.clone(), "keys".into()),
            (Page::Patch, None) => (document.title.clone(), document.counts_line()),
            (Page::Patch, Some(file)) => (
                file.diff.change.path.to_string(),
                format!("file {section} of {}", document.files.len()),
            ),
        };
        let more = if self.has_more() { "more ↓" } else { "end" };
        let right = tail(&format!("  {detail} · {more} "), self.size.1);
        let style = Style::new().reverse();
        let room = self.size.1 - Row::new(&right, &style).width();
        let mut left = Row::default();
        if room > 1 {
            left = Row::new(
                &format!(" {}", tail(&subject, room - 1)),
                &style.clone().bold(),
            );
        }
        let gap = " ".repeat(room - left.width());
        left.then(&gap, &style).then(&right, &style)
    }

    fn footer(&self) -> Vec<Row> {
        let width = self.size.1;
        let bold = Style::new().bold();
        let keys = match (&self.mode, self.page) {
            (Mode::Typing(TextKind::Question, _), _) => {
                "Enter asks a model, which cannot change files  Esc goes back"
            }
            (Mode::Typing(..), _) => "Enter sends it, and drops your answers so far  Esc goes back",
            (Mode::Confirming(..), _) => "j/k scroll  Space page  v pager  Esc goes back",
            (_, Page::Questions) if self.history.is_waiting => {
                "Answering…  j/k scroll  Esc stops it"
            }
            (_, Page::Questions) => "j/k scroll  i ask again  f follow up  Esc back to the patch",
            (_, Page::Help) => "Esc back to the patch",
            _ if self.document.has_tests() => {
                "j/k move  n/p file  y accept  s skip  t keep tests  f follow up  i ask  ? keys"
            }
            _ => "j/k scroll  n/p file  y accept  s skip  f follow up  i ask  v pager  ? keys",
        };
        let style = match self.note {
            Some(_) => Style::new().yellow().reverse(),
            None => Style::new().reverse(),
        };
        let bar = Line::prose(self.note.as_deref().unwrap_or(keys), &style);
        let fill = |row: Row| {
            let gap = " ".repeat(width.saturating_sub(row.width()));
            row.then(&gap, &style)
        };
        let bar = bar.labelled(Row::new(" ", &style)).rows(width);
        let mut rows: Vec<_> = bar.into_iter().take(2).map(fill).collect();
        let question = match &self.mode {
            Mode::Reading => Line::prose(DECISIONS, &bold),
            Mode::Confirming(_, finding) => {
                let path = tail(&finding.path.to_string(), width);
                Line::prose(&format!("{path} {} [y/n]", finding.question()), &bold)
            }
            Mode::Typing(kind, text) => {
                let label = match kind {
                    TextKind::Question => "Question: ",
                    TextKind::FollowUp => "Follow-up: ",
                };
                let room = width.saturating_sub(label.len() + 1).max(1) * MAX_TYPED_ROWS;
                Line::code(Row::new(&format!("{}█", tail(text, room)), &Style::new()))
                    .labelled(Row::new(label, &bold))
            }
        };
        rows.extend(question.rows(width));
        rows
    }
}
