//! Lays out the screen: a title bar, the page, the list of keys and the question.

use console::Style;

use super::{Doubt, Mode, Page, Screen, keys};
use crate::ui::review::DECISIONS;
use crate::ui::review::view::{Document, View};
use crate::ui::text::{Line, Row, tail};

const MAX_TYPED_ROWS: usize = 4;
const LAST_TURN_DECISIONS: &str =
    "This is not the whole patch.  [l] see it all, to approve  [q] leave pending:";

impl Screen<'_> {
    /// The rows to draw, one for each row of the terminal.
    pub fn frame(&self) -> Vec<Row> {
        let mut rows = vec![self.title()];
        let cursor = (self.page == Page::Patch).then(|| self.cursor());
        self.with_view(|view| {
            let visible = view.rows(self.top()).take(view.height);
            rows.extend(visible.map(|(position, row)| {
                if Some(position) == cursor {
                    row.with_cursor()
                } else {
                    row
                }
            }));
            rows.resize(1 + view.height, Row::default());
        });
        rows.extend(self.footer());
        rows.truncate(self.size.0);
        rows
    }

    /// The sections of the document that could be on the screen.
    pub fn visible_sections(&self) -> std::ops::Range<usize> {
        let first = self.top().section;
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
        let document: &dyn Document = match self.page {
            Page::Patch => self.document,
            Page::Questions => &self.history.lines(),
            Page::Help => &keys::help(),
        };
        use_view(View {
            document,
            width: self.size.1,
            height: self.height(),
        })
    }

    fn title(&self) -> Row {
        let document = &self.document;
        let cursor = self.cursor();
        let (subject, mut detail) = match (self.page, document.file(cursor.section)) {
            (Page::Questions, _) => (document.title.clone(), "questions".into()),
            (Page::Help, _) => (document.title.clone(), "keys".into()),
            (Page::Patch, None) if document.shows_last_turn => {
                let count = document.shown_files().len();
                (document.title.clone(), format!("{count} changed"))
            }
            (Page::Patch, None) => (document.title.clone(), document.counts_line()),
            (Page::Patch, Some(file)) => {
                let count = document.shown_files().len();
                let mut place = format!("file {} of {count}", cursor.section);
                if file.has_several_hunks() {
                    let hunk = file.hunk_at(cursor.line);
                    place += &format!(", hunk {} of {}", hunk + 1, file.diff.hunk_count());
                    if document.hunk_mark(file, hunk) == Some(false) {
                        place += " (skipped)";
                    }
                }
                (file.diff.change.path.to_string(), place)
            }
        };
        if document.shows_last_turn {
            detail += " · LAST TURN ONLY";
        }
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
        let mut style = Style::new().reverse();
        let mut rows = keys::rows(&self.keys(), width, &style);
        if let Some(note) = &self.note {
            style = style.yellow();
            // A short note takes as many rows as the keys did, so that the page does not jump.
            let height = rows.len();
            let line = Line::prose(note, &style).labelled(Row::new(" ", &style));
            rows = line.rows(width);
            rows.resize(rows.len().max(height).min(keys::MAX_ROWS), Row::default());
        }
        let fill = |row: Row| {
            let gap = " ".repeat(width.saturating_sub(row.width()));
            row.then(&gap, &style)
        };
        let bar = rows.into_iter().map(fill);
        bar.chain(self.question().rows(width)).collect()
    }

    /// The last line of the screen, which asks for a decision, an answer or some text.
    fn question(&self) -> Line {
        let width = self.size.1;
        let bold = Style::new().bold();
        let question = match &self.mode {
            Mode::Reading if self.document.shows_last_turn => LAST_TURN_DECISIONS.into(),
            Mode::Reading => DECISIONS.into(),
            Mode::Confirming(_, Doubt::Finding(finding)) => {
                let path = tail(&finding.path.to_string(), width);
                format!("{path} {} [y/n]", finding.question())
            }
            Mode::Confirming(_, Doubt::UnsentComments) => {
                "Your comments have not been sent. Approve, and drop them? [y/n]".into()
            }
            Mode::Typing(kind, text) => {
                let label = kind.label();
                let room = width.saturating_sub(label.len() + 1).max(1) * MAX_TYPED_ROWS;
                return Line::code(Row::new(&format!("{}█", tail(text, room)), &Style::new()))
                    .labelled(Row::new(label, &bold));
            }
        };
        Line::prose(&question, &bold)
    }
}
