//! A task in the background, and the ways into its sandbox.

use std::os::unix::fs::PermissionsExt;

use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::support::process::is_running;
use crate::support::wait::wait_until;
use crate::support::{World, changes, made_up};

/// Whether the sandbox of the task `t` has a `sleep` of this length. The host cannot see into a
/// virtual machine.
fn is_sleeping(world: &World, seconds: &str) -> bool {
    let list = "cat /proc/[0-9]*/cmdline 2>/dev/null; true";
    let listed = world.ftl(&["exec", "t", "--", "sh", "-c", list]).success();
    listed.stdout.contains(&format!("sleep\0{seconds}\0"))
}

#[test]
fn a_detached_task_runs_until_it_ends_and_is_then_pending() {
    let world = World::new();
    let started = world.hold("t", "echo 1 > first", "echo 2 > second");
    assert_eq!(
        [&started["state"], &started["activity"]],
        ["running", "working"]
    );
    assert_eq!(world.show("t")["activity"], "working");
    for refused in ["approve", "review", "reject", "rm"] {
        world.ftl(&[refused, "t"]).exits(1).says("still running");
    }
    let early = world
        .ftl(&["wait", "t", "--timeout", "0", "--json"])
        .exits(1);
    assert_eq!(early.says("timed out").json()["state"], "running");

    world.release("t");
    let task = world.wait("t", 0);
    assert_eq!(changes(&task), ["added first", "added second"]);
    assert_eq!(
        (&task["state"], task.get("activity")),
        (&json!("pending"), None)
    );
    world.approve_and_apply("t");
}

#[test]
fn exec_passes_input_output_and_the_exit_code_and_its_changes_come_back() {
    let world = World::with(&[(".gitignore", ".env\n")]);
    world.write(".env", format!("API_TOKEN={}\n", made_up("token")));
    world.hold("t", "true", "true");
    let script = "cat; echo $API_TOKEN; echo problem >&2; echo x > by-hand; exit 42";
    let ran = world.ftl_with_input(&["exec", "t", "--", "sh", "-c", script], "typed\n");
    let ran = ran.exits(42).says("problem");
    assert!(
        ran.stdout.starts_with("typed\nftl_shadow_api_token_"),
        "{}",
        ran.stdout
    );
    world
        .ftl(&["exec", "t", "--", "no-such-program"])
        .exits(127);
    let much = world.ftl(&["exec", "t", "--", "head", "-c", "3000000", "/dev/zero"]);
    assert_eq!(much.success().stdout.len(), 3_000_000);

    // A daemon neither holds up its command, nor outlives the turn.
    world
        .ftl(&["exec", "t", "--", "sh", "-c", "sleep 86410 &"])
        .success();
    wait_until("the daemon runs", || is_sleeping(&world, "86410"));
    world.release("t");
    assert_eq!(changes(&world.wait("t", 0)), ["added by-hand"]);
    assert!(!is_running(&["sleep", "86410"]));
    world
        .ftl(&["exec", "t", "--", "true"])
        .exits(1)
        .says("ftl run --continue t");
}

#[test]
fn a_command_ends_with_the_exec_that_started_it() {
    let world = World::new();
    world.hold("t", "true", "true");
    let mut exec = world.command("ftl");
    let mut exec = exec
        .args(["exec", "t", "--", "sleep", "86411"])
        .spawn()
        .unwrap();
    wait_until("the command runs", || is_sleeping(&world, "86411"));
    exec.kill().unwrap();
    exec.wait().unwrap();
    wait_until("the command has ended", || !is_sleeping(&world, "86411"));
    assert_eq!(world.show("t")["activity"], "working");
}

#[test]
fn diff_shows_the_gated_work_of_a_running_task() {
    let world = World::with(&[(".gitignore", "*.log\n")]);
    world.hold(
        "t",
        "echo so-far > new; echo x > run.log; echo x > .git/hooks/pre-commit",
        "rm new",
    );
    let patch = world.ftl(&["diff", "t"]).success().stdout;
    assert!(
        patch.contains("+so-far") && patch.matches("diff --git").count() == 1,
        "{patch}"
    );
    assert_eq!(world.show("t")["state"], "running");
    world.release("t");
    assert_eq!(world.wait("t", 0)["state"], "empty");
}

#[test]
fn stop_returns_once_the_work_is_pending() {
    let world = World::new();
    world.hold("t", "echo 1 > first", "echo 2 > second");
    world.ftl(&["stop", "t"]).success().says("Stopped t");
    let task = world.show("t");
    assert_eq!(
        [&task["state"], &task["outcome"]],
        ["pending", "interrupted"]
    );
    assert_eq!(changes(&task), ["added first"]);
    world.wait("t", 130);
    world.ftl(&["stop", "t"]).success().says("not running");
}

#[test]
fn a_killed_supervisor_loses_no_work() {
    let world = World::new();
    world.hold("t", "echo 1 > first; echo said", "true");
    wait_until("the output is in the transcript", || {
        world.ftl(&["transcript", "t"]).stdout.contains("    said")
    });
    kill_process(world.supervisors()[0], Signal::KILL).unwrap();
    let task = world.wait("t", 3);
    assert_eq!([&task["state"], &task["outcome"]], ["pending", "crashed"]);
    assert_eq!(changes(&task), ["added first"]);
    world.ftl(&["gc"]).success();
    assert_eq!(
        std::fs::read_dir(world.running_folder()).unwrap().count(),
        0
    );
}

#[test]
fn the_control_socket_is_its_owners_alone_and_in_no_sandbox() {
    let world = World::new();
    world.hold("t", "true", "true");
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let folder = world.running_folder();
    let mut files = std::fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let socket = files
        .find(|path| path.extension().unwrap() == "sock")
        .unwrap();
    assert_eq!((mode(&folder), mode(&socket)), (0o700, 0o600));

    let search = "find / \\( -path /proc -o -path /usr -o -path /sys \\) -prune -o -name '*.v1.sock' -print; true";
    assert_eq!(
        world
            .ftl(&["exec", "t", "--", "sh", "-c", search])
            .success()
            .stdout,
        ""
    );
}
