//! What the host may ask of the static guest program besides being the guest: work that has to be
//! done on the engine's side. The host compiles this file too.

/// `MANIFEST WORKSPACE LAYER… AND HOME LAYER…`: copies each stack of layers into its folder.
pub const FLATTEN: &str = "--flatten";
pub const AND: &str = "--and";
/// `LIST`: makes a whiteout at each path in that file, where a zero byte ends each.
pub const WHITEOUTS: &str = "--whiteouts";
/// Prints a line for each limit that the container has met.
pub const LIMITS: &str = "--limits";

pub const MEMORY: &str = "memory";
pub const PIDS: &str = "pids";
