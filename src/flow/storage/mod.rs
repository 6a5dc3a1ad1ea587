//! Restoring snapshots, and keeping storage bounded.

pub mod clean;
pub mod gc;
pub mod prune;
pub mod restore;
pub mod snapshots;
