//! Forks a task into several attempts, and ranks attempts.

mod copy_changes;
mod fork;
mod rank;

pub(super) use self::copy_changes::{AreaShell, append};
pub use self::fork::{fork, free_names, prepare_like, renamed};
pub use self::rank::{Ranked, difference, difference_text, rank};

/// The most attempts that one command can make. Each needs a sandbox, a record and a line on
/// screen.
pub const MAX_ATTEMPTS: u32 = 100;
