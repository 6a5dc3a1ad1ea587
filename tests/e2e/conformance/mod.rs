//! What every back end must do. Each back end has a test target that includes this module and
//! defines `BACKEND`: see `support::TestedBackend`.
//!
//! Where back ends may differ, a test asks `BACKEND.capabilities()` what to expect.

#[path = "../access/mod.rs"]
pub mod access;
mod background;
mod capabilities;
pub mod changes;
mod claude;
mod endings;
mod environment;
mod gate;
mod isolation;
mod limits;
mod machine;
pub mod turns;
