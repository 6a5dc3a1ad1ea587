//! Turns that wait: queued follow-ups, `--after`, `max_running` and `--jobs`.

use rustix::process::{Signal, kill_process};
use serde_json::json;

use super::configure_user;
use crate::support::background::HOLD;
use crate::support::{World, changes, rows};

#[test]
fn follow_ups_queue_and_run_in_order() {
    let world = World::new();
    world.hold("t", "echo 1 > log", "true");
    world
        .ftl(&["run", "--continue", "t", "--", "true"])
        .exits(1)
        .says("with -d");
    for number in 2..=4 {
        let queued = world.detach(&["--continue", "t"], &format!("echo {number} >> log"));
        assert_eq!(
            [&queued["state"], &queued["activity"]],
            ["running", "queued"]
        );
    }
    assert!(world.ftl(&["list"]).stdout.contains("working, 3 queued"));
    world.release("t");
    assert_eq!(
        world.wait("t", 0)["follow_ups"].as_array().unwrap().len(),
        3
    );
    assert!(
        world
            .ftl(&["diff", "t"])
            .stdout
            .ends_with("+1\n+2\n+3\n+4\n")
    );
}

#[test]
fn a_queued_follow_up_goes_on_from_a_killed_turns_work() {
    let world = World::new();
    world.hold("t", "echo 1 > log", "true");
    world.detach(&["--continue", "t"], "echo 2 >> log");
    kill_process(world.supervisors()[0], Signal::KILL).unwrap();
    world.wait("t", 0);
    assert!(world.ftl(&["diff", "t"]).stdout.ends_with("+1\n+2\n"));
}

#[test]
fn a_follow_up_that_is_killed_in_the_queue_is_not_taken_for_done() {
    let world = World::new();
    world.hold("t", "touch first", "true");
    world.detach(&["--continue", "t"], "touch second");
    kill_process(world.supervisors()[1], Signal::KILL).unwrap();
    world.release("t");
    world.ftl(&["wait", "t"]).exits(3).says("never started");
    world
        .ftl(&["run", "--after", "t", "--", "true"])
        .exits(1)
        .says("killed");
    world.detach(&["--continue", "t"], "touch second");
    assert_eq!(changes(&world.wait("t", 0)).len(), 2);
}

#[test]
fn stop_drops_queued_follow_ups_and_keeps_their_text() {
    let world = World::new();
    world.hold("t", "echo 1 > first", "true");
    world.detach(&["--continue", "t"], "touch never");
    world
        .ftl(&["stop", "t"])
        .success()
        .says("dropped the follow-up");
    assert_eq!(changes(&world.wait("t", 130)), ["added first"]);
    assert!(
        world
            .ftl(&["transcript", "t"])
            .stdout
            .contains("touch never")
    );
    world.detach(&["--continue", "t"], "touch later");
    world.wait("t", 0);
}

#[test]
fn after_waits_for_a_task_and_starts_from_its_result() {
    let world = World::new();
    world.hold("a", "true", "echo a > log");
    let queued = world.detach(&["--name", "b", "--after", "a"], "cp log b");
    assert_eq!(
        [&queued["state"], &queued["activity"]],
        ["running", "queued"]
    );
    world.detach(&["--name", "c", "--after", "b"], "cat log b > c");
    world
        .ftl(&["exec", "b", "--", "true"])
        .exits(1)
        .says("queued");
    assert_eq!(world.ftl(&["diff", "b"]).success().stdout, "");
    world.release("a");
    let last = world.wait("c", 0);
    assert_eq!(
        (changes(&last), &last["after"]),
        (vec!["added c".into()], &json!("b"))
    );
    for name in ["a", "b", "c"] {
        world.approve_and_apply(name);
    }
    assert_eq!(world.read("c"), "a\na\n");
    assert_eq!(world.paths_changed("main..ftl/c"), ["b", "c", "log"]);
}

#[test]
fn a_task_does_not_start_from_one_that_failed() {
    let world = World::new();
    world.hold("a", "touch half", "false");
    world.detach(&["--name", "b", "--after", "a"], "touch b");
    world.detach(&["--name", "c", "--after", "a"], "touch c");
    world.detach(&["--continue", "c"], "touch more");
    world.release("a");
    assert_eq!(world.wait("c", 1)["state"], "empty");
    let task = world
        .ftl(&["wait", "b", "--json"])
        .exits(1)
        .says("did not end well")
        .json();
    assert_eq!([&task["state"], &task["outcome"]], ["empty", "failed"]);
    world
        .ftl(&["run", "--after", "a", "--", "true"])
        .exits(1)
        .says("--continue a");
    world.ftl(&["reject", "a"]).success();
    world
        .ftl(&["run", "--after", "a", "--", "true"])
        .exits(1)
        .says("rejected");
}

#[test]
fn what_setup_builds_from_an_unapproved_result_is_not_used_for_other_tasks() {
    let world = World::with(&[(".gitignore", "built\n"), ("source", "mine\n")]);
    world.configure(json!({"setup": "cp source built"}));
    world.task("a", "echo agents > source");
    world.ftl(&["run", "--after", "a", "--", "true"]).success();
    assert_eq!(world.inside("cat built"), "mine\n");
}

#[test]
fn max_running_queues_further_tasks_in_order_with_their_own_snapshots() {
    let world = World::new();
    configure_user(&world, json!({"max_running": 1}));
    world.hold("a", "true", "true");
    world.write("note", "then\n");
    for name in ["b", "c", "d", "e"] {
        let queued = world.detach(&["--name", name], &format!("cp note copy; {HOLD}"));
        assert_eq!(queued["activity"], "queued");
    }
    world.write("note", "later\n");
    world.ftl(&["stop", "c"]).success();
    assert_eq!(world.wait("c", 130)["outcome"], "interrupted");
    // The machine's queue has the last names, and `e` has its last place.
    kill_process(*world.supervisors().last().unwrap(), Signal::KILL).unwrap();
    assert!(
        world.wait("e", 3)["summary"]
            .as_str()
            .unwrap()
            .contains("never started")
    );

    world.release("a");
    world.await_held("b");
    assert_eq!(world.show("d")["activity"], "queued");
    world.release("b");
    world.release("d");
    world.wait("d", 0);
    assert!(world.ftl(&["diff", "d"]).stdout.ends_with("+then\n"));
    world
        .ftl(&["run", "--continue", "e", "--", "touch", "new"])
        .success();
}

#[test]
fn detached_attempts_are_stopped_one_by_one() {
    let world = World::new();
    let script = format!("echo $FTL_ATTEMPT > number; {HOLD}");
    let started = world.detach(&["--name", "t", "-n", "4", "--jobs", "2"], &script);
    let expected = ["t-1 working", "t-2 working", "t-3 queued", "t-4 queued"];
    assert_eq!(rows(&started, &["task", "activity"]), expected);
    world.ftl(&["stop", "t-3"]).success();
    assert_eq!(world.show("t-4")["activity"], "queued");
    world.await_held("t-1");
    world.ftl(&["stop", "t-1"]).success();
    world.release("t-4");
    world.release("t-2");
    let ended = world
        .ftl(&["wait", "t-1", "t-2", "t-3", "t-4", "--json"])
        .exits(130)
        .json();
    let expected = [
        "pending interrupted",
        "pending ok",
        "empty interrupted",
        "pending ok",
    ];
    assert_eq!(rows(&ended, &["state", "outcome"]), expected);
}
