//! The gate outside a task: `ftl check`, and the git hooks that call it.

pub mod check;
pub mod hooks;
