//! FTL's plain values, and the code that decides what may enter and leave a sandbox.
//!
//! Nothing here reads settings, runs git, starts a sandbox or prints.

pub mod domain;
pub mod runtime;
pub mod trusted;
