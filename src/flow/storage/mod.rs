//! Lists and restores snapshots, and removes old data to keep storage bounded.

pub mod clean;
pub mod gc;
pub mod prune;
pub mod restore;
pub mod snapshots;
