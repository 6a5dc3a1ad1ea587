//! Approving a task that started from another's result, with `--after`.

use super::{assert_passes_check, subjects};
use crate::conformance::turns::follow_up;
use crate::support::{World, numbered};

fn after(world: &World, other: &str, name: &str, script: &str) {
    let arguments = [
        "run", "--after", other, "--name", name, "--", "sh", "-ec", script,
    ];
    world.ftl(&arguments).success();
}

/// `b` adds a line to the file that `a` made.
fn stacked() -> World {
    let world = World::new();
    world.task("a", "echo a >shared; echo a >only-a");
    after(&world, "a", "b", "echo b >>shared");
    world
}

#[test]
fn a_task_waits_for_the_approval_of_work_that_it_needs_and_then_goes_on_top() {
    let world = stacked();
    world
        .ftl(&["approve", "b"])
        .exits(1)
        .says("shared")
        .says("`ftl approve a`");
    world.ftl(&["approve", "a"]).success();
    assert!(
        !world
            .ftl(&["approve", "b"])
            .success()
            .stderr
            .contains("warning")
    );
    assert_eq!(
        world.git(&["rev-parse", "ftl/b^"]),
        world.git(&["rev-parse", "ftl/a"])
    );
    assert_passes_check(&world, "b");

    follow_up(&world, "b", "echo b >>only-a");
    world.ftl(&["approve", "b"]).success();
    assert_eq!(subjects(&world, "b").len(), 3);
    world.shell("ftl apply a; ftl apply b");
    assert_eq!(world.shell("cat shared only-a"), "a\nb\na\nb\n");
}

#[test]
fn an_independent_patch_is_approved_alone_and_never_carries_the_others_work_later() {
    let world = World::new();
    world.task("a", "echo a >shared");
    after(&world, "a", "b", "echo b >b");
    world
        .ftl(&["approve", "b"])
        .success()
        .says("lacks work of `a`");
    assert_eq!(world.paths_changed("main..ftl/b"), ["b"]);

    after(&world, "b", "c", "echo c >>shared");
    world.ftl(&["approve", "c"]).exits(1).says("shared");
    follow_up(&world, "b", "echo b >>shared");
    world
        .ftl(&["approve", "b"])
        .exits(1)
        .says("builds on work of `a`");
    assert_eq!(world.paths_changed("main..ftl/b"), ["b"]);
}

#[test]
fn work_that_was_skipped_or_rejected_does_not_come_back_as_the_users_edits() {
    for decision in [&["approve", "a", "--skip", "shared"][..], &["reject", "a"]] {
        let world = stacked();
        world.ftl(decision).success();
        world
            .ftl(&["approve", "b"])
            .exits(1)
            .says("builds on work of `a`");
        assert_eq!(world.git(&["branch", "--list", "ftl/b"]), "");
    }
}

#[test]
fn the_users_own_uncommitted_edits_are_still_carried() {
    let world = World::new();
    world.write("app.py", numbered(20) + "mine\n");
    world.task("a", "sed -i '1s/.*/a/' app.py");
    after(&world, "a", "b", "echo b >>app.py");
    world
        .ftl(&["approve", "b"])
        .exits(1)
        .says("`ftl approve a`");
    world.ftl(&["approve", "a"]).success();
    world
        .ftl(&["approve", "b"])
        .success()
        .says("your uncommitted edits to app.py");
    assert_eq!(
        world.git(&["rev-parse", "ftl/b~2"]),
        world.git(&["rev-parse", "ftl/a"])
    );
    let carried = world.git(&["show", "--format=", "--numstat", "ftl/b^"]);
    assert_eq!(carried, "1\t0\tapp.py\n");
}

#[test]
fn a_reworded_branch_is_built_on_and_a_changed_one_needs_its_approval_first() {
    let world = stacked();
    world.ftl(&["approve", "a"]).success();
    world.shell("git switch -q ftl/a; git commit -q --amend -m Reworded; git switch -q main");
    world
        .ftl(&["approve", "b"])
        .exits(1)
        .says("`ftl approve a`");
    world.shell("ftl approve a; ftl approve b");
    assert_eq!(subjects(&world, "b")[0], "Reworded");
    assert_passes_check(&world, "b");
}

#[test]
fn a_rename_does_not_pass_off_unapproved_work_as_the_users() {
    let world = World::new();
    world.task("below", "sed -i 's/^line 8$/unapproved/' app.py");
    world.shell(
        "ftl run --name above --after below -- mv app.py main.py
        ftl approve above
        ftl run --continue above -- sed -i 's/^line 9$/nine/' main.py",
    );
    let ran = world.ftl(&["approve", "above"]).exits(1);
    ran.says("builds on work of `below`").says("main.py");
    let on_branch = world.git(&["show", "ftl/above:main.py"]);
    assert!(!on_branch.contains("unapproved"));
}
