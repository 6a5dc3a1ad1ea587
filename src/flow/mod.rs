//! Puts the steps of each job in order. It reports events and prints nothing.

pub mod access;
pub mod advice;
pub mod attempts;
pub mod cloud;
mod collect;
pub mod drive;
pub mod environment;
pub mod failure;
mod finish;
pub mod history;
pub mod init;
mod input;
pub mod interrupt;
mod launch;
mod listen;
pub mod machine;
pub mod patch;
pub mod plan;
mod programs;
pub mod project;
mod record;
pub mod redaction;
pub mod run;
pub mod settings;
pub mod setup;
pub mod storage;
pub mod tasks;
pub mod testing;
mod trace;
pub mod work;
mod workspace;

use crate::domain::thread::joined;
pub use failure::Failure;

pub type Result<T> = std::result::Result<T, Failure>;
