//! Tells the user the keys: all of them on the help page, and the most useful in the footer.

use console::Style;

use super::typing::TextKind;
use super::{Mode, Page, Screen};
use crate::ui::text::{Line, Row, tail};

/// How many rows the footer's keys may take.
pub const MAX_ROWS: usize = 2;
const BACK: &str = "[Esc] go back";
/// How much of a path the footer shows.
const MAX_PATH_CELLS: usize = 50;

const HELP: [(&str, &str); 23] = [
    ("[j/k]", "move the cursor by a line, as ↓ and ↑ do"),
    ("[Space/u]", "scroll by a page, as PgDn and PgUp do"),
    (
        "[n/p]",
        "go to the next or previous file, as → ← Tab and Shift-Tab do",
    ),
    ("[J/K]", "go to the next or previous hunk"),
    ("[g/G]", "go to the summary, or to the end"),
    ("[o]", "go to a file by its name"),
    ("[/] [N/P]", "search; go to the next or previous match"),
    (
        "[l]",
        "show only the last turn's changes, or the whole patch again",
    ),
    (
        "[y/s]",
        "accept or skip the file at the cursor; y allows a held file",
    ),
    ("[Y/S]", "accept or skip the hunk at the cursor"),
    ("[t]", "keep the generated tests, or leave them out again"),
    (
        "[e]",
        "edit the file in your editor; FTL gates and tests the result",
    ),
    (
        "[U]",
        "undo your last edit, or bring back what you took out",
    ),
    ("[c/d]", "write or change a comment on the line; delete it"),
    ("[f]", "send the agent a follow-up, with all your comments"),
    (
        "[i]",
        "ask a model about the patch; it cannot change any file",
    ),
    ("[v]", "read the whole review in your pager"),
    ("[a]", "approve all that you have not skipped, and apply it"),
    ("[b]", "approve to the task's branch only"),
    ("[r]", "reject the task; you can still export its patch"),
    (
        "[q]",
        "leave the task pending, with your marks and comments",
    ),
    ("[Esc]", "go back"),
    (
        "",
        "Enter never approves, and a, b and r count only when pressed alone.",
    ),
];

pub fn help() -> Vec<Line> {
    let line = |(keys, meaning): &(&str, &str)| {
        let keys = Row::new(&format!("  {keys:<10}"), &Style::new().bold());
        Line::prose(meaning, &Style::new()).labelled(keys)
    };
    HELP.iter().map(line).collect()
}

/// Lays out as many of `keys` as fit in the footer. The last one always stays.
pub fn rows(keys: &[String], width: usize, style: &Style) -> Vec<Row> {
    let mut keys = keys.to_vec();
    loop {
        let mut rows: Vec<Row> = Vec::new();
        for key in &keys {
            let longer = rows
                .last()
                .map(|row| row.clone().then(&format!("  {key}"), style));
            if let Some(longer) = longer.filter(|row| row.width() <= width) {
                rows.pop();
                rows.push(longer);
            } else {
                rows.push(Row::new(&tail(&format!(" {key}"), width), style));
            }
        }
        if rows.len() <= MAX_ROWS {
            return rows;
        }
        keys.remove(keys.len() - 2);
    }
}

impl Screen<'_> {
    /// The keys for the footer, the most useful first.
    pub(super) fn keys(&self) -> Vec<String> {
        let keys = match (&self.mode, self.page) {
            (Mode::Typing(kind, text), _) => return vec![self.enter_key(kind, text), BACK.into()],
            (Mode::Confirming(..), _) => vec!["[j/k] scroll", "[Space] page", "[v] pager", BACK],
            (_, Page::Questions) if self.history.is_waiting => {
                vec!["Answering…", "[j/k] scroll", "[Esc] stop it"]
            }
            (_, Page::Questions) => vec!["[j/k] scroll", "[i] ask again", "[f] follow up", BACK],
            (_, Page::Help) => vec!["[j/k] scroll", BACK],
            (_, Page::Patch) => self.patch_keys(),
        };
        keys.into_iter().map(String::from).collect()
    }

    fn patch_keys(&self) -> Vec<&'static str> {
        let document = &self.document;
        let is_whole = !document.shows_last_turn;
        let can_change = document.can_be_changed;
        let has_comments = document.comment_count() > 0;
        let keys = [
            ("[n/p] file", true),
            ("[y/s] accept/skip", is_whole),
            ("[J/K] hunk", true),
            ("[Y/S] accept/skip hunk", is_whole && can_change),
            ("[e] edit", can_change),
            ("[U] undo", document.can_undo),
            ("[t] keep tests", document.has_tests()),
            ("[c] comment", can_change),
            ("[f] send comments", has_comments),
            ("[f] follow up", can_change && !has_comments),
            ("[l] last turn", is_whole && document.has_last_turn()),
            ("[i] ask", true),
            ("[/] search", true),
            ("[o] go to file", true),
            ("[v] pager", true),
            ("[?] keys", true),
        ];
        let available = keys.into_iter().filter(|(_, is_available)| *is_available);
        available.map(|(key, _)| key).collect()
    }

    /// What Enter would do with the text typed so far.
    fn enter_key(&self, kind: &TextKind, text: &str) -> String {
        let effect = match (kind, self.document.comment_count()) {
            (TextKind::Question, _) => "ask a model, which cannot change files".into(),
            (TextKind::FollowUp, 0) => "send it to the agent".into(),
            (TextKind::FollowUp, 1) => "send your comment, and any text typed here".into(),
            (TextKind::FollowUp, count) => {
                format!("send your {count} comments, and any text typed here")
            }
            (TextKind::Comment(comment), _) => {
                format!("comment on {}", tail(&comment.place(), MAX_PATH_CELLS))
            }
            (TextKind::Search, _) => "go to the next line that has it".into(),
            (TextKind::FileName, _) => {
                let section = self.section_named(text.trim());
                let Some(file) = section.and_then(|section| self.document.file(section)) else {
                    return "No file matches.".into();
                };
                let path = file.diff.change.path.to_string();
                format!("go to {}", tail(&path, MAX_PATH_CELLS))
            }
        };
        format!("[Enter] {effect}")
    }
}
