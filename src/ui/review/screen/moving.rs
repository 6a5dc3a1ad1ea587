//! Moves the cursor, and scrolls the page to keep it in sight.

use super::{Input, Mode, Page, Screen};
use crate::ui::review::view::{Move, Position};

/// Where the user is in a page. Only the patch shows its cursor.
#[derive(Clone, Copy, Default)]
pub struct Window {
    top: Position,
    cursor: Position,
}

impl Screen<'_> {
    fn window_index(&self) -> usize {
        match self.page {
            Page::Patch if self.document.shows_last_turn => self.windows.len() - 1,
            page => page as usize,
        }
    }

    fn set_window(&mut self, top: Position, cursor: Position) {
        self.windows[self.window_index()] = Window { top, cursor };
    }

    pub(super) fn cursor(&self) -> Position {
        self.with_view(|view| view.clamped(self.windows[self.window_index()].cursor))
    }

    /// The first visible row.
    pub(super) fn top(&self) -> Position {
        let Window { top, cursor } = self.windows[self.window_index()];
        self.with_view(|view| view.showing(view.clamped(top), view.clamped(cursor)))
    }

    /// Puts `position` at the top of the screen, with the cursor on it.
    pub(super) fn go_to(&mut self, position: Position) {
        self.set_window(position, position);
    }

    /// Puts the cursor on `position`, with some lines above it.
    pub(super) fn point_at(&mut self, position: Position) {
        let top = self.with_view(|view| view.moved(position, Move::Up(view.height / 3)));
        self.set_window(top, position);
    }

    pub(super) fn movement(&self, input: &Input) -> Option<Move> {
        let page = self.height().saturating_sub(1).max(1);
        Some(match input {
            Input::Letter('j') | Input::Down => Move::Down(1),
            Input::Letter('k') | Input::Up => Move::Up(1),
            Input::Letter(' ') | Input::PageDown => Move::Down(page),
            Input::Letter('u') | Input::PageUp => Move::Up(page),
            Input::Letter('g') | Input::Home => Move::Start,
            Input::Letter('G') | Input::End => Move::End,
            Input::Letter('n') | Input::Next => Move::NextSection,
            Input::Letter('p') | Input::Previous => Move::PreviousSection,
            _ => return None,
        })
    }

    /// Moves the cursor by a row or a section. Any other movement scrolls.
    pub(super) fn travel(&mut self, movement: Move) {
        if self.page != Page::Patch {
            return self.scroll(movement);
        }
        let is_reading = matches!(self.mode, Mode::Reading);
        let cursor = self.cursor();
        let target = self.with_view(|view| match movement {
            Move::Down(1) => view.below(cursor),
            _ => view.moved(cursor, movement),
        });
        match movement {
            Move::Down(1) | Move::Up(1) if is_reading => self.set_window(self.top(), target),
            Move::NextSection | Move::PreviousSection if target == cursor => {}
            Move::NextSection | Move::PreviousSection => self.go_to(target),
            _ => self.scroll(movement),
        }
    }

    /// Scrolls, and takes the cursor to the top row. At the page's end it goes to the last row.
    pub(super) fn scroll(&mut self, movement: Move) {
        let before = self.top();
        let (top, last) = self.with_view(|view| (view.moved(before, movement), view.last()));
        let is_at_end = match movement {
            Move::End => true,
            Move::Down(_) => top == before,
            _ => false,
        };
        let follows_to_end = is_at_end && self.page == Page::Patch;
        self.set_window(top, if follows_to_end { last } else { top });
    }

    pub(super) fn go_to_hunk(&mut self, goes_forward: bool) {
        if let Some(start) = self.document.hunk_near(self.cursor(), goes_forward) {
            self.go_to(start);
        }
    }

    /// Goes to the next or the previous line that has the text last searched for.
    pub(super) fn go_to_match(&mut self, goes_forward: bool) {
        if self.wanted.is_empty() {
            return self.refuse("Search for something first, with /.");
        }
        let cursor = self.cursor();
        let Some(found) = self.document.search(cursor, &self.wanted, goes_forward) else {
            return self.show_note(&format!("No line has `{}`.", self.wanted));
        };
        self.point_at(found);
        let has_wrapped = if goes_forward {
            found <= cursor
        } else {
            found >= cursor
        };
        let remark = if has_wrapped { ", starting over" } else { "" };
        let wanted = &self.wanted;
        self.show_note(&format!(
            "Found `{wanted}`{remark}.  [N] next  [P] previous"
        ));
    }

    /// The section of the file that `name` means. Of several, it is the first after the cursor.
    pub(super) fn section_named(&self, name: &str) -> Option<usize> {
        let sections = self.document.sections_named(name);
        let present = self.windows[self.window_index()].cursor.section;
        let later = sections.iter().find(|&&section| section > present);
        later.or(sections.first()).copied()
    }
}
