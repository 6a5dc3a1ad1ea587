//! When a machine cannot go on, the user is told why, and the work so far is pending.

use serde_json::json;

use super::machines;
use crate::support::{Ran, World, changes};

/// Shell that waits until the kernel has, by itself, written the files' content and then committed
/// the journals of both disks twice more.
const AWAIT_WRITE_BACK: &str = r#"
until [ $(grep -cE '^(Dirty|Writeback): +0 kB' /proc/meminfo) = 2 ]; do sleep 0.1; done
for journal in /proc/fs/jbd2/*/info; do
    read before _ < $journal
    until read now _ < $journal; [ $now -gt $((before + 1)) ]; do touch work.txt ~/note; sleep 0.2; done
done"#;

#[test]
fn a_killed_qemu_leaves_the_work_pending_and_a_follow_up_goes_on_from_it() {
    let world = World::new();
    let script = format!("echo partial > work.txt; echo kept > ~/note; {AWAIT_WRITE_BACK}");
    world.hold("t", &script, "true");
    let [qemu] = machines(&world).try_into().unwrap();
    world.shell(&format!(
        "kill -KILL {}",
        qemu.file_name().unwrap().display()
    ));

    let task = world.wait("t", 3);
    assert_eq!([&task["state"], &task["outcome"]], ["pending", "crashed"]);
    assert_eq!(changes(&task), ["added work.txt"]);
    let summary = task["summary"].as_str().unwrap();
    for part in ["ended unexpectedly", "--continue", "last two seconds"] {
        assert!(summary.contains(part), "{summary}");
    }
    let ran = world.ftl(&[
        "run",
        "--continue",
        "t",
        "--",
        "cat",
        "work.txt",
        "/home/ftl/note",
    ]);
    assert_eq!(ran.success().stdout, "partial\nkept\n");
}

/// Runs `script` with FTL's home on a disk of 60 MB, and returns what it printed.
fn on_a_small_disk(world: &World, script: &str) -> Ran {
    let start =
        "mkdir ../disk; mount -t tmpfs -o size=60m none ../disk; export FTL_HOME=$PWD/../disk";
    world.with_mounts(&format!("{start}\n{script}")).success()
}

#[test]
fn a_full_disk_stops_the_task_and_its_work_is_pending() {
    let world = World::new();
    let script = "ftl run --name t -- sh -c 'echo work > work.txt; sync; cat /dev/urandom > ~/large' && exit 1
        ftl show t --json";
    let task = on_a_small_disk(&world, script).json();
    assert_eq!(changes(&task), ["added work.txt"]);
    let summary = task["summary"].as_str().unwrap();
    assert!(
        summary.contains("nearly full") && summary.contains("ftl gc"),
        "{summary}"
    );
}

#[test]
fn a_live_fork_that_would_fill_the_disk_is_refused_and_the_original_goes_on() {
    let world = World::new();
    let script = "ftl run -d --name t -- sleep 600 >&2
        ftl fork --live t -n 2 && exit 1
        ftl exec t -- echo alive; ftl stop t >&2; ls $FTL_HOME/tasks | wc -l";
    let ran = on_a_small_disk(&world, script)
        .says("can spare")
        .says("ftl gc");
    assert_eq!(ran.stdout, "alive\n0\n");
}

#[test]
fn memory_that_is_taken_faster_than_it_is_counted_is_still_called_the_limit() {
    let world = World::new();
    world.configure(json!({"limits": {"memory": "32m"}}));
    let script = "echo x > work.txt; sync; for n in 1 2 3; do cat /dev/zero > /tmp/$n & done; tail /dev/zero";
    let ran = world.ftl(&["run", "--json", "--", "sh", "-c", script]);
    let task = ran.exits(3).says("memory limit of 32m").json();
    assert_eq!(changes(&task), ["added work.txt"]);
}
