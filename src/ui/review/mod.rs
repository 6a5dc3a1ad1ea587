//! The review: a sheet of verdicts and files, read on a screen or through a pipe.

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Apply,
    Branch,
    Reject,
    Leave,
    FollowUp(String),
}

/// Whether the review takes the whole terminal.
pub fn has_screen() -> bool {
    prompt::has_terminal() && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb")
}
