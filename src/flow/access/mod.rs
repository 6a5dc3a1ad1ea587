//! What an agent may reach: secrets and the network, and the record of both.

pub mod audit;
pub mod clients;
pub mod granted;
pub mod grants;
pub mod network;
pub mod proposals;
mod registries;
mod trust_stores;
mod watcher;
