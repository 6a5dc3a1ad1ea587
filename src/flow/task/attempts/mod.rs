//! Several tries at one task: copies of it as it stands, and their ranking.

mod copy_changes;
mod fork;
mod rank;

pub use self::fork::fork;
pub use self::rank::{Ranked, difference, difference_text, rank};

/// Each has a sandbox, a record and a line on screen.
pub const MAX_ATTEMPTS: u32 = 100;
