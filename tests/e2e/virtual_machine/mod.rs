//! What only virtual machines have.

mod confinement;
mod failures;
mod live;
mod parts;
mod resuming;

use std::fs;
use std::path::PathBuf;

use crate::support::World;

/// Runs a script beside the command of a running task, and returns what it printed.
#[track_caller]
fn exec(world: &World, name: &str, script: &str) -> String {
    let ran = world.ftl(&["exec", name, "--", "sh", "-ec", script]);
    ran.success().stdout
}

/// The folders in `/proc` of this world's QEMUs, which each have a disk of its home mounted.
fn machines(world: &World) -> Vec<PathBuf> {
    let folder = world.outside("");
    let name = folder.file_name().unwrap().to_str().unwrap();
    let is_ours = |process: &PathBuf| {
        let read = |file| fs::read_to_string(process.join(file)).unwrap_or_default();
        read("comm").starts_with("qemu-system") && read("mountinfo").contains(name)
    };
    let processes = fs::read_dir("/proc").unwrap().flatten();
    processes
        .map(|entry| entry.path())
        .filter(is_ours)
        .collect()
}

/// Runs a task with the debug log on, and returns how often that has `message`.
#[track_caller]
fn count_logged(world: &World, message: &str) -> usize {
    let log = world.shell("FTL_LOG=debug ftl run -- true 2>&1");
    log.matches(message).count()
}

/// Gives the world a folder of parts that it may damage. It has no saved machine.
fn own_parts(world: &mut World) -> PathBuf {
    let folder = world.outside("parts");
    world.shell(
        r#"mkdir ../parts; cd ../parts
        for parts in "$FTL_VM_DIR"/*.parts.v1; do
            mkdir "${parts##*/}"; ln -s "$parts"/* "${parts##*/}"
        done
        ln -s "$FTL_VM_DIR"/*.json "$FTL_VM_DIR"/*.guest.v1 "$FTL_VM_DIR"/*.root.v1 ."#,
    );
    world.set("FTL_VM_DIR", folder.to_str().unwrap());
    folder
}
