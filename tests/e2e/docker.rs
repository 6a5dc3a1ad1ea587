//! The conformance suite again, on Docker, and what only Docker has. `support::ON_DOCKER` tells a
//! test which back end it is on.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod access;
mod changes;
mod claude;
mod endings;
mod engine;
mod environment;
#[path = "patch/gate.rs"]
mod gate;
mod isolation;
mod machine;
#[allow(dead_code)]
mod support;
#[path = "turns/sandboxes.rs"]
mod turns;
