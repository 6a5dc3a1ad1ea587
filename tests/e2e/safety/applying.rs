//! An apply is whole, or changes nothing, whatever happens to it and around it.

use crate::support::{Ran, World, numbered};

const EDIT: &str = "echo theirs | tee -a README.md app.py src/lib.py > src/new.py; rm src/old.py";

fn approved() -> World {
    let text = numbered(20);
    let names = ["README.md", "app.py", "src/lib.py", "src/old.py"];
    let world = World::with(&names.map(|name| (name, text.as_str())));
    world.task("t", EDIT);
    world.ftl(&["approve", "t"]).success();
    world
}

/// Has `script` run whenever FTL has moved the ref that matches `pattern`.
fn after_moving(world: &World, pattern: &str, script: &str) {
    let wrapper = format!(
        r#"#!/bin/sh
PATH=${{PATH#*:}}
case " $* " in *" update-ref "*)
    input=$(cat); echo "$input" | git "$@" || exit
    case $input in *{pattern}*) {script};; esac; exit 0
esac
exec git "$@"
"#
    );
    world.write("../bin/git", wrapper);
    world.shell("chmod +x ../bin/git");
}

/// Runs one of the scripts that watch FTL's system calls.
fn traced(world: &World, check: &str) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/faults/calls.py");
    let mut command = world.command("/usr/bin/python3");
    Ran::of(command.args(["-B", script, crate::support::FTL, check]), "").success();
}

#[test]
fn the_journal_and_both_versions_of_each_file_are_flushed_before_any_is_replaced() {
    traced(&World::without_repository(), "flushes");
}

#[test]
fn a_run_flushes_nothing() {
    traced(&World::without_repository(), "run");
}

#[test]
fn a_save_at_any_step_of_an_apply_is_kept() {
    traced(&World::without_repository(), "saves");
}

#[test]
fn no_signal_that_can_be_caught_stops_an_apply_halfway() {
    let world = approved();
    let signals = "HUP INT QUIT ABRT USR1 USR2 PIPE ALRM TERM XCPU XFSZ VTALRM PROF IO PWR SYS 40";
    let send = format!("for signal in {signals}; do kill -$signal $PPID; done");
    after_moving(&world, "refs/ftl/undo", &send);
    world.ftl(&["apply", "t", "--commit"]).success();
    assert_eq!(
        world.shell("rm ../bin/git; git status -s; git diff ftl/t"),
        ""
    );
}

#[test]
fn a_commit_that_is_refused_leaves_the_index_as_the_user_has_it() {
    // The second moves HEAD after FTL has last looked, and before it stages anything.
    let commit = "git update-ref HEAD $(git commit-tree -p HEAD -m mine HEAD^{tree})";
    for script in ["touch .git/HEAD.lock", commit] {
        let world = approved();
        world.shell("echo mine > staged; git add staged");
        let index = world.git(&["ls-files", "--stage"]);
        after_moving(
            &world,
            "refs/ftl/undo",
            &format!("mkdir ../once && {script} || :"),
        );
        world.ftl(&["apply", "t", "--commit"]).exits(1);
        world.shell("rm -f ../bin/git .git/HEAD.lock");
        assert_eq!(world.git(&["ls-files", "--stage"]), index, "{script}");
        assert_eq!(world.git(&["status", "--short"]), "A  staged\n");
    }
}

#[test]
fn apply_and_undo_work_across_mount_points() {
    for mounts in [
        "mount --bind src src",
        "cp -a src ../src; mount -t tmpfs none src; cp -a ../src/. src",
        "mount --bind .git .git",
        "mount --bind app.py app.py",
    ] {
        let world = approved();
        let script = format!(
            "{mounts}; ftl apply t; git status -s --ignored; tail -qn1 app.py src/lib.py
            ftl undo; git status -s --ignored"
        );
        assert_eq!(
            world.with_mounts(&script).success().stdout,
            " M README.md\n M app.py\n M src/lib.py\n D src/old.py\n?? src/new.py\ntheirs\ntheirs\n",
            "{mounts}"
        );
    }
}
