//! Builds what a sandbox shows, from cached layers, and starts the sandbox.

pub mod caches;
pub mod damage;
pub mod environment;
pub mod launch;
pub mod layers;
pub mod ports;
mod programs;
pub mod reserve;
pub mod services;
