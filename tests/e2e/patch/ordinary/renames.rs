//! Files that the agent and the user rename, delete and bring back.

use super::{EDIT, approved, follow_up};
use crate::support::{World, numbered};

#[test]
fn a_rename_that_is_taken_back_conflicts_with_the_users_own() {
    let world = approved("mv app.py theirs.py; echo n > new");
    world.shell("ftl apply t; mv theirs.py mine.py");
    follow_up(&world, "mv theirs.py app.py");
    world.ftl(&["apply", "t"]).exits(1).says("conflict");
}

#[test]
fn a_deleted_file_comes_back_whatever_it_was_called() {
    for scripts in [
        ["mv app.py b.py", "rm b.py", "seq 30 > app.py"],
        ["rm app.py", "seq 30 > b.py", "mv b.py app.py"],
    ] {
        let world = approved(&format!("{}; echo n > new", scripts[0]));
        world.ftl(&["apply", "t"]).success();
        follow_up(&world, scripts[1]);
        if scripts[1].starts_with("rm") {
            world.ftl(&["apply", "t"]).success();
        }
        follow_up(&world, scripts[2]);
        world.shell("ftl apply t; seq 30 | cmp - app.py; test ! -e b.py");
    }
}

#[test]
fn both_halves_of_an_uncommitted_rename_go_beneath_the_patch() {
    let edited = numbered(20).replace("line 3\n", "three\n");
    for script in [&EDIT.replace("app.py", "main.py"), "rm main.py"] {
        let world = World::new();
        world.shell("mv app.py main.py; rm README.md");
        world.task("t", script);
        world.ftl(&["approve", "t"]).success();
        let names = world.git(&["ls-tree", "--name-only", "ftl/t^"]);
        assert_eq!(Vec::from_iter(names.lines()), ["README.md", "main.py"]);
        world.ftl(&["apply", "t"]).success();
        let now = std::fs::read_to_string(world.path("main.py")).ok();
        assert_eq!(now.as_ref(), script.starts_with("sed").then_some(&edited));
    }
}
