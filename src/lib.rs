//! The internals of the `ftl` and `git-ftl` programs. Nothing here is a stable interface.
#![doc(hidden)]
// Without the SDK, nothing reads what is made for it.
#![cfg_attr(not(feature = "aws"), allow(dead_code, unused_imports))]

mod agents;
pub mod cli;
mod config;
mod domain;
mod flow;
mod guest;
mod repo;
mod sandbox;
mod services;
mod trusted;
mod ui;

/// For the tests, which build an image on top of this one.
pub use sandbox::docker::image::guest as guest_image;
