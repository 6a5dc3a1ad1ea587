use serde_json::json;

use crate::support::{World, rows};

fn world(test: &str) -> World {
    let settings = json!({"test": test}).to_string();
    World::with(&[
        (".ftlconfig", &settings),
        (".gitignore", "*.local\n"),
        ("app.sh", "true\n"),
    ])
}

fn results(task: &serde_json::Value) -> Vec<String> {
    rows(&task["tests"], &["kind", "result", "failed_before"])
}

#[test]
fn tests_judge_the_checked_patch_and_nothing_else_that_the_agent_left() {
    let world = world("sh app.sh; code=$?; echo litter > litter; exit $code");
    assert_eq!(
        results(&world.task("good", "echo 'true # good' > app.sh")),
        ["project passed"]
    );
    world.ftl(&["test", "good"]).success();
    assert_eq!(
        crate::support::changes(&world.show("good")),
        ["modified app.sh"]
    );

    for (name, file) in [("withheld", "helper.local"), ("home", "~/helper")] {
        let task = world.task(
            name,
            &format!("touch {file}; echo 'cat {file}' > app.sh; sh app.sh"),
        );
        assert_eq!(results(&task), ["project failed false"]);
        world
            .ftl(&["test", name])
            .exits(1)
            .says("No such file")
            .says("passed before the change");
    }
}

#[test]
fn a_failure_that_was_there_before_says_so_and_a_missing_command_never_passes() {
    assert_eq!(
        results(&world("false").task("t", "touch x")),
        ["project failed true"]
    );
    let world = world("no-such-runner");
    assert_eq!(results(&world.task("t", "touch x")), ["project not_run"]);
    world.ftl(&["test", "t"]).exits(1).says("could not run");
    let untested = world
        .ftl(&["run", "--json", "--no-tests", "--", "touch", "y"])
        .success()
        .json();
    assert_eq!(untested["tests"], json!([]));
}

#[test]
fn a_changed_lock_file_gets_its_own_setup_which_no_later_task_inherits() {
    let settings =
        json!({"setup": "cat deps.lock note > ~/installed", "test": "grep -q new ~/installed"});
    let world = World::with(&[
        (".ftlconfig", &settings.to_string()),
        ("deps.lock", "old\n"),
        ("note", ""),
    ]);
    assert_eq!(
        results(&world.task("t", "echo new > deps.lock; echo unreviewed > note")),
        ["project passed"]
    );
    world.write("deps.lock", "new\n");
    assert_eq!(world.inside("cat ~/installed"), "new\n");
}
