//! The conformance suite on Docker, and what only Docker has.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod conformance;
mod engine;
#[allow(dead_code)]
mod support;

const BACKEND: support::TestedBackend = support::docker::DOCKER;
