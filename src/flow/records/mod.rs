//! A task's stored record: writing it, filling it in from the sandbox, finding and recovering it.

mod collect;
pub mod crash_notes;
pub mod finish;
pub mod last_failure;
pub mod merged;
pub mod names;
pub mod proof;
pub mod queued;
pub mod register;
pub mod tasks;
