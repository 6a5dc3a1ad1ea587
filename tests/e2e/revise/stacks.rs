//! Syncs and forecasts for a patch that builds on other work of an agent's.

use super::patched;
use crate::conformance::turns::follow_up;
use crate::support::{World, changes};

const SYNC: [&str; 3] = ["sync", "t", "--json"];
const FORECAST: &str = "conflicts with your files";

/// A task `t` that adds a line to the file that the pending task `lower` has made.
fn stack() -> World {
    let world = World::new();
    world.task("lower", "echo lower > log");
    let script = "echo upper >> log";
    let arguments = [
        "run", "--name", "t", "--after", "lower", "--", "sh", "-c", script,
    ];
    world.ftl(&arguments).success();
    world.commit(&[("mine.txt", "mine\n")]);
    world
}

#[test]
fn the_lower_tasks_work_stays_beneath_until_the_user_has_it() {
    let world = stack();
    let task = world.ftl(&SYNC).success().says("still builds on").json();
    assert_eq!(task["after"], "lower");
    assert_eq!(changes(&task), ["modified log"]);
    assert_eq!(patched(&world, "mine.txt"), "mine\n");
    world.ftl(&SYNC).success().says("Nothing to merge");
    world.ftl(&["approve", "t"]).exits(1).says("lower");

    world.ftl(&["approve", "lower"]).success();
    world.ftl(&["apply", "lower", "--commit"]).success();
    assert!(world.ftl(&SYNC).success().json().get("after").is_none());
    assert_eq!(
        changes(&follow_up(&world, "t", "test -e mine.txt")),
        ["modified log"]
    );
    world.approve_and_apply("t");
    assert_eq!(world.read("log"), "lower\nupper\n");
}

#[test]
fn the_lower_tasks_work_is_never_dropped() {
    let world = stack();
    world.write("log", "user\n");
    world.ftl(&SYNC).exits(1).says("ftl sync lower");
    world.shell("rm log");
    world.ftl(&["reject", "lower"]).success();
    let task = world
        .ftl(&SYNC)
        .success()
        .says("now part of the patch")
        .json();
    assert_eq!(changes(&task), ["added log"]);
    assert_eq!(patched(&world, "log"), "lower\nupper\n");
}

#[test]
fn work_that_has_not_landed_yet_is_not_forecast_as_a_conflict() {
    let later_round = World::new();
    later_round.task("t", "echo first > log");
    later_round.ftl(&["approve", "t"]).success();
    follow_up(&later_round, "t", "echo second >> log");
    for world in [stack(), later_round] {
        assert!(
            !world
                .ftl(&["show", "t"])
                .success()
                .stderr
                .contains(FORECAST)
        );
        world.write("log", "user\n");
        world.ftl(&["show", "t"]).success().says(FORECAST);
    }
}

#[test]
fn the_lower_tasks_work_is_never_shown_as_the_users() {
    let world = World::new();
    world.task("lower", "echo lower > log; echo 'use nix' > .envrc");
    let script = "echo upper >> log";
    let arguments = [
        "run", "--name", "t", "--after", "lower", "--", "sh", "-c", script,
    ];
    world.ftl(&arguments).success();

    let shown = world.ftl(&["show", "t"]).success();
    let review = world.ftl(&["review", "t"]).success().says("stacked");
    let mail = world.ftl(&["export", "t"]).success();
    assert!(
        mail.stdout
            .contains("Work of task lower that task t builds on")
    );
    assert!(format!("{}{}", shown.stdout, shown.stderr).contains("as `lower` left it"));
    for ran in [shown, review, mail] {
        let text = format!("{}{}", ran.stdout, ran.stderr).to_lowercase();
        assert!(!text.contains("uncommitted"), "{text}");
    }

    let made = world.ftl(&["worktree", "t", "../copy"]).success();
    made.says("with the work of `lower`").says("without .envrc");
    assert_eq!(world.read("../copy/log"), "lower\nupper\n");
    assert!(!world.path("../copy/.envrc").exists());
}
