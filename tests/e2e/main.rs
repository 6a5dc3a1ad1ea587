//! Runs the real programs: `ftl`, git, bubblewrap and Claude Code. `scripts/test` installs them.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod access;
mod advice;
mod agents;
mod changes;
mod claude;
mod cloud;
mod endings;
mod environment;
mod isolation;
mod layouts;
mod machine;
mod patch;
mod plan;
mod refusals;
mod repositories;
mod review;
mod safety;
mod secrets;
mod settings;
mod snapshot;
mod support;
mod turns;
mod tutorial;
