//! Finds text, files and hunks in a review.

use super::ReviewDocument;
use crate::ui::review::view::{Document, Position};

/// Whether `text` has `wanted`. Case matters only if `wanted` has a capital.
fn has_text(text: &str, wanted: &str) -> bool {
    if wanted.contains(char::is_uppercase) {
        text.contains(wanted)
    } else {
        text.to_lowercase().contains(wanted)
    }
}

impl ReviewDocument {
    /// The start of every line, in order.
    fn lines(&self) -> impl DoubleEndedIterator<Item = Position> {
        (0..self.section_count()).flat_map(|section| {
            (0..self.line_count(section)).map(move |line| Position::at(section, line))
        })
    }

    pub(in crate::ui::review) fn line_has(&self, at: Position, wanted: &str) -> bool {
        has_text(&self.line(at.section, at.line).plain(), wanted)
    }

    /// The next or the previous line that has `wanted`. The search goes round the document's end.
    pub(in crate::ui::review) fn search(
        &self,
        from: Position,
        wanted: &str,
        goes_forward: bool,
    ) -> Option<Position> {
        let from = Position::at(from.section, from.line);
        let before = self.lines().filter(|&at| at < from);
        let after = self.lines().filter(|&at| at > from);
        let mut others = after.chain(before);
        let is_match = |at: &Position| self.line_has(*at, wanted);
        let found = if goes_forward {
            others.find(is_match)
        } else {
            others.rfind(is_match)
        };
        found.or_else(|| Some(from).filter(is_match))
    }

    /// The sections of the files that `name` fits best: as their path, else as their own name, else
    /// as any part of their path.
    pub(in crate::ui::review) fn sections_named(&self, name: &str) -> Vec<usize> {
        let name = name.strip_prefix("./").unwrap_or(name);
        let ending = format!("/{name}");
        let rules: [&dyn Fn(&str) -> bool; 3] = [
            &|path| path == name,
            &|path| path.ends_with(&ending),
            &|path| path.to_lowercase().contains(&name.to_lowercase()),
        ];
        let mut fitting = rules.iter().map(|fits| {
            let files = self.shown_files().iter().zip(1..);
            let named =
                files.filter(|(file, _)| file.diff.paths().any(|path| fits(&path.to_string())));
            named.map(|(_, section)| section).collect::<Vec<usize>>()
        });
        fitting.find(|found| !found.is_empty()).unwrap_or_default()
    }

    /// The start of the next or the previous hunk.
    pub(in crate::ui::review) fn hunk_near(
        &self,
        from: Position,
        goes_forward: bool,
    ) -> Option<Position> {
        let mut starts = self
            .shown_files()
            .iter()
            .enumerate()
            .flat_map(|(index, file)| {
                let hunks = 0..file.diff.hunk_count();
                hunks.map(move |hunk| Position::at(index + 1, file.hunk_lines(hunk).start))
            });
        if goes_forward {
            starts.find(|&start| start > from)
        } else {
            starts.rfind(|&start| start < from)
        }
    }
}
