//! The conformance suite in virtual machines, and what only those have. `scripts/vm` runs it.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod conformance;
#[allow(dead_code)]
mod support;
mod virtual_machine;

const BACKEND: support::TestedBackend = support::vm::VM;
