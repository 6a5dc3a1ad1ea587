//! Carries out FTL's commands, step by step. This code reports events and prints nothing.
//!
//! Each module may import only those above it in this list:
//!
//! 1. `failure`: the error that a command ends with, and its exit code.
//! 2. `interrupt`: what Ctrl-C and other signals do.
//! 3. `detach`: lets FTL leave its terminal, and go on in the background.
//! 4. `context`: the project, with its settings, secrets and agents.
//! 5. `exec`: runs an agent or a command in a sandbox that has started.
//! 6. `supervisor`: lets other commands follow, enter and stop a running turn.
//! 7. `cloud`: what FTL keeps in AWS and sends to Langfuse.
//! 8. `access`: the secrets and hosts that an agent may reach, and the audit log.
//! 9. `workspace`: builds a sandbox's files from cached layers, and starts the sandbox.
//! 10. `records`: writes, finds and recovers a task's stored record.
//! 11. `advice`: runs tests, and asks other models for tests, reviews and answers.
//! 12. `patch`: approves a patch, applies it to the working tree, and undoes that.
//! 13. `storage`: restores snapshots, and removes old tasks and caches.
//! 14. `ci`: runs the gate outside a task, for `ftl check` and the git hooks.
//! 15. `task`: runs a task's turns, each from a request to a pending patch.
//! 16. `background`: waits for, stops and lists the tasks that other processes run.
//! 17. `plan`: turns a goal into tasks, pull requests and messages, and runs them.
//! 18. `admin`: sets up and looks after a machine or a project.

pub mod access;
pub mod admin;
pub mod advice;
pub mod background;
pub mod ci;
pub mod cloud;
pub mod context;
pub mod detach;
pub mod exec;
pub mod failure;
pub mod interrupt;
pub mod patch;
pub mod plan;
pub mod records;
pub mod storage;
pub mod supervisor;
pub mod task;
pub mod workspace;

pub use failure::Failure;

/// The result of a step that can end the command with a [`Failure`].
pub type Result<T> = std::result::Result<T, Failure>;
