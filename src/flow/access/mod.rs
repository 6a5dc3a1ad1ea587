//! What an agent may reach: secrets and the network, and the record of both.

pub mod audit;
pub(super) mod clients;
pub mod door;
pub mod grants;
pub mod proposals;
mod registries;
mod trust_stores;
mod watcher;
