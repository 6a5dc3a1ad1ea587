//! Puts the steps of each job in order. It reports events and prints nothing.

pub mod access;
pub mod admin;
pub mod advice;
pub mod ci;
pub mod cloud;
pub mod context;
pub mod exec;
pub mod failure;
pub mod interrupt;
pub mod patch;
pub mod plan;
pub mod records;
pub mod storage;
pub mod task;
pub mod workspace;

pub use failure::Failure;

pub type Result<T> = std::result::Result<T, Failure>;
