//! A task's stored record: writing it, filling it in from the sandbox, finding and recovering it.

mod collect;
pub mod crash_notes;
pub mod finish;
pub mod merged;
pub mod proof;
pub mod register;
pub mod tasks;
