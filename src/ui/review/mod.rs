//! The review: a task's summary and diff, and the user's decision on them. It runs on the full
//! screen (`display`), or line by line when there is no terminal (`lines`).

mod display;
mod document;
mod each_hunk;
mod line_commands;
mod lines;
mod questions;
mod screen;
#[cfg(test)]
mod tests;
mod view;

pub use self::document::{Marks, Origin, ReviewDocument};
pub use self::questions::{Ask, Exchange, Reply};
pub use display::on_screen;
pub use each_hunk::ask_about_each_hunk;
pub use lines::by_lines;

use ftl_core::domain::path::RepoPath;

use super::prompt;

const DECISIONS: &str =
    "[a] approve and apply  [b] approve to branch  [r] reject  [q] leave pending:";

/// How the user ended a review.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Approve the patch, and apply it to the working tree.
    Apply,
    /// Approve the patch to the task's branch only.
    Branch,
    Reject,
    /// Leave the task pending.
    Leave,
    /// Send the agent this text, with the document's comments.
    FollowUp(String),
    /// Open this file in the user's editor.
    Edit(RepoPath),
    /// Take back the user's last change to the patch.
    Undo,
}

/// A function that stores the user's marks each time they change, or says why it could not.
pub type Save<'a> = &'a mut dyn FnMut(Marks) -> Result<(), String>;

/// Whether the review takes the whole terminal.
pub fn has_screen() -> bool {
    prompt::has_terminal() && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb")
}
