//! What a sandbox has besides the snapshot.

mod grants;
mod init;
mod leftovers;
mod packages;
mod projects;
mod setup;
mod sharing;
mod terminal;
mod testing;
mod toolchains;
