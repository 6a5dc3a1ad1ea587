//! A scrolling window onto a document. Only the visible lines are laid out, so the cost does not
//! grow with the size of the patch.

use std::iter::successors;

use crate::ui::text::{Line, Row};

/// Text that can be scrolled. It has at least one section, and each section has at least one line.
pub trait Document {
    fn section_count(&self) -> usize;
    fn line_count(&self, section: usize) -> usize;
    fn line(&self, section: usize, index: usize) -> Line;
}

impl Document for Vec<Line> {
    fn section_count(&self) -> usize {
        1
    }

    fn line_count(&self, _: usize) -> usize {
        self.len().max(1)
    }

    fn line(&self, _: usize, index: usize) -> Line {
        self.get(index).cloned().unwrap_or_default()
    }
}

/// The position of one row in a document.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub section: usize,
    pub line: usize,
    /// Which row of the wrapped line.
    row: usize,
}

/// A way to scroll. Distances are in rows.
#[derive(Clone, Copy)]
pub enum Move {
    Down(usize),
    Up(usize),
    Start,
    End,
    NextSection,
    PreviousSection,
}

/// A document in a window of a given size.
pub struct View<'a> {
    pub document: &'a dyn Document,
    pub width: usize,
    pub height: usize,
}

impl Position {
    pub fn start_of(section: usize) -> Self {
        Self::at(section, 0)
    }

    pub fn at(section: usize, line: usize) -> Self {
        Self {
            section,
            line,
            row: 0,
        }
    }
}

impl View<'_> {
    /// The rows from `top` to the end of the document.
    pub fn rows(&self, top: Position) -> impl Iterator<Item = (Position, Row)> {
        let document = self.document;
        let lines = successors(Some((top.section, top.line)), |&(section, line)| {
            if line + 1 < document.line_count(section) {
                Some((section, line + 1))
            } else if section + 1 < document.section_count() {
                Some((section + 1, 0))
            } else {
                None
            }
        });
        lines.flat_map(move |(section, line)| {
            let rows = document.line(section, line).rows(self.width);
            // If the window has been widened, the line may have too few rows to reach `top.row`.
            let is_first = (section, line) == (top.section, top.line);
            let hidden = if is_first {
                top.row.min(rows.len() - 1)
            } else {
                0
            };
            let rows = rows.into_iter().enumerate().skip(hidden);
            rows.map(move |(row, text)| (Position { section, line, row }, text))
        })
    }

    /// The window's top row after scrolling from `top`.
    pub fn moved(&self, top: Position, movement: Move) -> Position {
        let last = self.document.section_count() - 1;
        match movement {
            Move::Down(count) => {
                let ahead: Vec<_> = self.rows(top).take(self.height + count).collect();
                ahead[ahead.len().saturating_sub(self.height)].0
            }
            Move::Up(count) => successors(Some(top), |&position| self.above(position))
                .take(count + 1)
                .last()
                .unwrap_or(top),
            Move::Start => Position::default(),
            Move::End => self.moved(self.end_of(last), Move::Up(self.height - 1)),
            Move::NextSection if top.section == last => top,
            Move::NextSection => Position::start_of(top.section + 1),
            Move::PreviousSection if top == Position::start_of(top.section) => {
                Position::start_of(top.section.saturating_sub(1))
            }
            Move::PreviousSection => Position::start_of(top.section),
        }
    }

    /// The row after this one, or this one at the end of the document.
    pub fn below(&self, position: Position) -> Position {
        let next = self.rows(position).nth(1);
        next.map_or(position, |(below, _)| below)
    }

    pub fn last(&self) -> Position {
        self.end_of(self.document.section_count() - 1)
    }

    /// The nearest row that exists, now that lines may have gone or become shorter.
    pub fn clamped(&self, Position { section, line, row }: Position) -> Position {
        let line = line.min(self.document.line_count(section) - 1);
        let row = row.min(self.last_row(section, line).row);
        Position { section, line, row }
    }

    /// The window's top row, after scrolling from `top` as little as it takes to show `cursor`.
    pub fn showing(&self, top: Position, cursor: Position) -> Position {
        let mut visible = self.rows(top).take(self.height);
        if cursor <= top || visible.any(|(position, _)| position == cursor) {
            return top.min(cursor);
        }
        self.moved(cursor, Move::Up(self.height - 1))
    }

    /// The row before this one, or `None` at the start of the document.
    fn above(&self, Position { section, line, row }: Position) -> Option<Position> {
        Some(match (line, row) {
            (0, 0) => self.end_of(section.checked_sub(1)?),
            (_, 0) => self.last_row(section, line - 1),
            _ => Position {
                section,
                line,
                row: row.min(self.last_row(section, line).row).saturating_sub(1),
            },
        })
    }

    fn end_of(&self, section: usize) -> Position {
        self.last_row(section, self.document.line_count(section) - 1)
    }

    fn last_row(&self, section: usize, line: usize) -> Position {
        let row = self.document.line(section, line).rows(self.width).len() - 1;
        Position { section, line, row }
    }
}
