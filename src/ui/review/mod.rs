//! The review: a task's summary and diff, and the user's decision on them. It runs on the full
//! screen (`display`), or line by line when there is no terminal (`lines`).

mod display;
mod document;
mod lines;
mod questions;
mod screen;
#[cfg(test)]
mod tests;
mod view;

pub use self::document::{Origin, ReviewDocument};
pub use self::questions::{Ask, Exchange, Reply};
pub use display::on_screen;
pub use lines::by_lines;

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
    /// Send this text to the agent.
    FollowUp(String),
}

/// Whether the review takes the whole terminal.
pub fn has_screen() -> bool {
    prompt::has_terminal() && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb")
}
