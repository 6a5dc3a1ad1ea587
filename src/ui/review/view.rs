//! A window onto a document. Only the lines in sight are ever laid out, so its cost does not grow
//! with the patch.

use std::iter::successors;

use crate::ui::text::{Line, Row};

/// Sections of lines, at least one of each.
pub trait Document {
    fn sections(&self) -> usize;
    fn length(&self, section: usize) -> usize;
    fn line(&self, section: usize, index: usize) -> Line;
}

impl Document for Vec<Line> {
    fn sections(&self) -> usize {
        1
    }

    fn length(&self, _: usize) -> usize {
        self.len().max(1)
    }

    fn line(&self, _: usize, index: usize) -> Line {
        self.get(index).cloned().unwrap_or_default()
    }
}

/// One row of a document.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Place {
    pub section: usize,
    line: usize,
    row: usize,
}

#[derive(Clone, Copy)]
pub enum Move {
    Down(usize),
    Up(usize),
    Start,
    End,
    NextSection,
    PreviousSection,
}

pub struct View<'a> {
    pub document: &'a dyn Document,
    pub width: usize,
    pub height: usize,
}

impl Place {
    pub fn start_of(section: usize) -> Self {
        Self {
            section,
            ..Self::default()
        }
    }
}

impl View<'_> {
    /// The rows from `top` to the end of the document.
    pub fn rows(&self, top: Place) -> impl Iterator<Item = (Place, Row)> {
        let document = self.document;
        let lines = successors(Some((top.section, top.line)), |&(section, line)| {
            match line + 1 < document.length(section) {
                true => Some((section, line + 1)),
                false => (section + 1 < document.sections()).then_some((section + 1, 0)),
            }
        });
        lines.flat_map(move |(section, line)| {
            let rows = document.line(section, line).rows(self.width);
            // A wider window has fewer rows for the same line.
            let is_first = (section, line) == (top.section, top.line);
            let above = if is_first {
                top.row.min(rows.len() - 1)
            } else {
                0
            };
            let rows = rows.into_iter().enumerate().skip(above);
            rows.map(move |(row, text)| (Place { section, line, row }, text))
        })
    }

    pub fn moved(&self, top: Place, how: Move) -> Place {
        let last = self.document.sections() - 1;
        match how {
            Move::Down(count) => {
                let ahead: Vec<_> = self.rows(top).take(self.height + count).collect();
                ahead[ahead.len().saturating_sub(self.height)].0
            }
            Move::Up(count) => successors(Some(top), |&place| self.above(place))
                .take(count + 1)
                .last()
                .unwrap_or(top),
            Move::Start => Place::default(),
            Move::End => self.moved(self.end_of(last), Move::Up(self.height - 1)),
            Move::NextSection if top.section == last => top,
            Move::NextSection => Place::start_of(top.section + 1),
            Move::PreviousSection if top == Place::start_of(top.section) => {
                Place::start_of(top.section.saturating_sub(1))
            }
            Move::PreviousSection => Place::start_of(top.section),
        }
    }

    fn above(&self, Place { section, line, row }: Place) -> Option<Place> {
        Some(match (line, row) {
            (0, 0) => self.end_of(section.checked_sub(1)?),
            (_, 0) => self.last_row(section, line - 1),
            _ => Place {
                section,
                line,
                row: row.min(self.last_row(section, line).row).saturating_sub(1),
            },
        })
    }

    fn end_of(&self, section: usize) -> Place {
        self.last_row(section, self.document.length(section) - 1)
    }

    fn last_row(&self, section: usize, line: usize) -> Place {
        let row = self.document.line(section, line).rows(self.width).len() - 1;
        Place { section, line, row }
    }
}
