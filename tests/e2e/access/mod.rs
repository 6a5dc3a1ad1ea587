//! Secrets and the network.

mod asking;
mod canary;
mod clients;
mod commands;
mod debug_log;
mod network;
mod proposals;
mod routes;
pub mod web;
