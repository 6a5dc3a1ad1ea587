//! The parts of a virtual machine that `scripts/vm` has set up, which all worlds share.

use std::path::PathBuf;

use super::{TestedBackend, docker};

pub const VM: TestedBackend = TestedBackend {
    name: "vm",
    ready_message: "It boots",
    connect: |world| {
        world.set("FTL_SANDBOX", "vm");
        // Only `ftl setup` uses the engine.
        world.set("DOCKER_HOST", &format!("unix://{}", docker::socket()));
        world.set("FTL_VM_DIR", folder().to_str().unwrap());
        let accelerator = std::env::var("FTL_VM_ACCEL");
        world.set("FTL_VM_ACCEL", accelerator.as_deref().unwrap_or("tcg"));
    },
    group: || None,
    narrow: |all| all,
    stored: |_| Vec::new(),
    never_collected: &[],
    clean_up: |_| {},
};

pub fn folder() -> PathBuf {
    let folder = std::env::var_os("FTL_VM_DIR");
    folder.expect("run these tests with scripts/vm").into()
}
