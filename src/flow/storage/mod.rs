//! Restoring snapshots, and keeping storage bounded.

pub mod clean;
pub mod prune;
pub mod reserve;
pub mod restore;
pub mod snapshots;
