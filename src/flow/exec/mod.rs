//! Runs an agent or a command in a sandbox that has started, and follows it to its end.

pub mod drive;
pub mod input;
mod listen;
pub mod path;
pub mod work;
