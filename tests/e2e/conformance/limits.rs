//! An agent that takes too much is stopped, and its work is kept.

use serde_json::{Value, json};

use crate::support::{World, changes};

/// Python that ends once the guest has added up the workspace's files and judged the sum. The guest
/// opens each folder once for each count, so a second opening shows that the first count is over.
const AWAIT_DISK_COUNT: &str = "
import ctypes, os
IN_OPEN = 0x20
libc = ctypes.CDLL(None)
os.mkdir('watched')
events = libc.inotify_init1(0)
assert libc.inotify_add_watch(events, b'watched', IN_OPEN) >= 0
for _ in range(2):
    os.read(events, 16)
";

/// Returns the bytes that were passed on.
#[track_caller]
fn is_stopped(world: &World, limits: Value, greed: &str, message: &str) -> usize {
    world.configure(json!({"limits": limits, "timeout": 300}));
    let script = format!("echo partial > work.txt; {greed}");
    let ran = world.ftl(&["run", "--name=t", "--", "sh", "-c", &script]);
    let printed = ran.exits(3).says(message).stdout.len();
    let task = world.show("t");
    assert_eq!(task["state"], "pending");
    assert_eq!(changes(&task), ["added work.txt"]);
    printed
}

#[test]
fn an_agent_is_stopped_at_the_disk_limit_in_the_workspace_or_the_home() {
    for (workspace, place) in [("overlay", "large.pyc"), ("copy", "~/large")] {
        let world = World::new();
        world.shell(&format!(
            r#"mkdir ~/.ftl; echo '{{"workspace": "{workspace}"}}' > ~/.ftl/config.json"#
        ));
        let greed = format!("head -c 30m /dev/zero > {place}; sleep 600");
        is_stopped(&world, json!({"disk": "10m"}), &greed, "disk limit of 10m");
    }
}

#[test]
fn an_agent_is_stopped_at_the_output_limit() {
    let limits = json!({"output": "1m"});
    let greed = "head -c 5m /dev/zero";
    assert!(is_stopped(&World::new(), limits, greed, "output limit of 1m") <= 1 << 20);
}

#[test]
fn an_agent_is_stopped_at_the_process_limit_as_any_user() {
    for drops_root in [false, true] {
        let mut world = World::new();
        if drops_root {
            world.drop_root();
        }
        let greed = "for _ in $(seq 200); do sleep 600 & done; wait";
        is_stopped(&world, json!({"pids": 50}), greed, "limit of 50 processes");
    }
}

#[test]
fn an_agent_is_stopped_at_the_memory_limit() {
    let greed = "python3 -c 'import time; kept = b\"x\" * (160 << 20); time.sleep(600)'";
    is_stopped(
        &World::new(),
        json!({"memory": "96m"}),
        greed,
        "memory limit of 96m",
    );
}

#[test]
fn the_projects_own_files_do_not_count_against_the_disk_limit() {
    let world = World::with(&[("large", &"x".repeat(3 << 20))]);
    let limits = json!({"disk": "1m", "pids": 50});
    world.configure(json!({"workspace": "copy", "limits": limits, "timeout": 300}));
    let script = format!(
        r#"for _ in $(seq 20); do sleep 600 & done
        python3 -c "{AWAIT_DISK_COUNT}"
        echo x > x"#
    );
    world.task("t", &script);
}
