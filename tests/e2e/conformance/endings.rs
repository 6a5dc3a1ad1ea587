//! However a task ends, its work so far is kept and none of its processes stay.

use serde_json::json;

use crate::support::terminal::Terminal;
use crate::support::{World, changes, process};

/// Leaves a child behind that can be found by `marker`, then waits.
fn lingering(marker: &str) -> String {
    format!("echo partial > work.txt; setsid sleep {marker} & echo started; wait")
}

fn is_running(marker: &str) -> bool {
    process::is_running(&["sleep", marker])
}

#[test]
fn a_failed_command_exits_3_with_its_work_pending() {
    let world = World::new();
    let ran = world.ftl(&[
        "run",
        "--json",
        "--",
        "sh",
        "-c",
        "echo out; echo x > x; exit 7",
    ]);
    let task = ran.exits(3).says("out").json();
    assert_eq!(
        [&task["state"], &task["outcome"], &task["exit_code"]],
        [&json!("pending"), &json!("failed"), &json!(7)]
    );
    world
        .ftl(&["run", "--", "no-such-program"])
        .exits(3)
        .says("cannot run");
}

#[test]
fn an_idle_agent_leaves_an_empty_task() {
    let world = World::new();
    let task = world.task("t", "git status; cat app.py");
    assert_eq!(
        (&task["state"], &task["commit"]),
        (&json!("empty"), &json!(null))
    );
    let stages: Vec<_> = task["timings_ms"].as_object().unwrap().keys().collect();
    assert_eq!(stages, ["agent", "boot", "collect", "snapshot"]);
    world.ftl(&["approve", "t"]).exits(1).says("no changes");
}

#[test]
fn a_background_process_ends_with_the_command() {
    World::new().task("t", "setsid sleep 7001 & kill -9 1 || true");
    assert!(!is_running("7001"));
}

#[test]
fn a_timeout_keeps_the_work() {
    let world = World::new();
    let ran = world.ftl(&[
        "run",
        "--json",
        "--timeout",
        "3",
        "--",
        "sh",
        "-c",
        &lingering("7002"),
    ]);
    let task = ran.exits(3).json();
    assert_eq!(
        (&task["outcome"], changes(&task)),
        (&json!("timeout"), vec!["added work.txt".into()])
    );
    assert!(!is_running("7002"));
}

#[test]
fn ctrl_c_keeps_the_work() {
    let world = World::new();
    let mut terminal = Terminal::start(
        &world,
        &["run", "--name", "t", "--", "sh", "-c", &lingering("7003")],
    );
    terminal.expect("started").press("\x03").exits(130);
    let task = world.show("t");
    assert_eq!(
        (&task["outcome"], changes(&task)),
        (&json!("interrupted"), vec!["added work.txt".into()])
    );
    assert!(!is_running("7003"));
}

#[test]
fn after_ftl_is_killed_the_next_command_collects_the_work() {
    let world = World::new();
    let before = world.users_things();
    let mut terminal = Terminal::start(
        &world,
        &["run", "--name", "t", "--", "sh", "-c", &lingering("7004")],
    );
    terminal.expect("started");
    assert_eq!(world.show("t")["state"], "running");
    world.ftl(&["reject", "t"]).exits(1).says("still running");
    terminal.kill();

    let task = world.show("t");
    assert_eq!(
        (&task["state"], &task["outcome"]),
        (&json!("pending"), &json!("crashed"))
    );
    assert_eq!(changes(&task), ["added work.txt"]);
    assert_eq!(world.users_things(), before);
    assert!(!is_running("7004"));
}

#[test]
fn piped_input_and_output_pass_whole() {
    let world = World::new();
    let ran = world.ftl_with_input(&["run", "--", "sh", "-c", "cat; seq 300000"], "first\n");
    let expected: String = (1..=300_000).map(|number| format!("{number}\n")).collect();
    assert!(ran.success().stdout == format!("first\n{expected}"));
}

#[test]
fn ctrl_c_in_a_headless_run_leaves_no_process_or_mount_and_a_usable_terminal() {
    let world = World::new();
    let script = lingering("7005");
    let arguments = ["run", "--json", "--name", "t", "--", "sh", "-c", &script];
    let mut terminal = Terminal::start(&world, &arguments);
    terminal.expect("started").press("\x03").exits(130);
    assert!(terminal.is_cooked() && !is_running("7005"));
    let task = world.show("t");
    assert_eq!(changes(&task), ["added work.txt"]);
    let id = task["id"].as_str().unwrap();
    assert_eq!(
        world.shell(&format!("grep -sl {id} /proc/[0-9]*/mountinfo || true")),
        ""
    );
}
