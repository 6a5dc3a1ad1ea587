//! What a sandbox has besides the snapshot.

mod compose;
mod grants;
mod init;
mod leftovers;
mod packages;
mod ports;
mod projects;
mod services;
mod setup;
mod sharing;
mod terminal;
mod testing;
mod toolchains;
