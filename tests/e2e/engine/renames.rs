//! The engine's overlay renames a folder without copying what it holds.

use serde_json::json;

use super::start_with;
use crate::conformance::changes::check_against_git;
use crate::support::{World, changes, made_up};

fn world() -> World {
    World::with(&[
        ("x/f", "from x\n"),
        ("x/deep/f", "from deep in x\n"),
        ("y/f", "from y\n"),
        ("y/deep/f", "from deep in y\n"),
        (".gitignore", ".env\n"),
    ])
}

#[test]
fn a_renamed_folder_comes_back_whole_wherever_it_lands() {
    for script in [
        "python3 -c \"import os; os.rename('x', 'new')\"; rm -r y; mkdir y; echo c > y/c",
        "git mv x t; git mv y x; git mv t y",
        "git mv x/deep t; git mv y/deep x/deep; git mv t y/deep; echo more >> y/deep/f",
        "git mv x t; mkdir x; git mv t/deep x/deep",
        "git mv x t; git mv t x",
    ] {
        check_against_git(&world(), script);
    }
}

#[test]
fn a_renamed_folder_may_replace_a_link_that_led_to_it() {
    let world = world();
    world.shell("ln -s x link");
    world.commit(&[]);
    check_against_git(&world, "git rm -q link; git mv x link");
}

#[test]
fn what_stayed_in_place_is_not_taken_for_new_and_what_is_hidden_stays_so() {
    let world = world();
    world.configure(json!({"setup": "echo 1 > x/deep/built"}));
    world.inside("true");
    world.write("x/.env", format!("API_KEY={}\n", made_up("api")));
    world.write(".ftlignore", "y/f\n");
    let script = "git mv y z; test ! -e z/f; test ! -e /ftl/lower/y/f; touch x/deep/new";
    let task = world.task("t", script);
    let expected = ["added x/deep/new", "renamed y/deep/f z/deep/f"];
    assert_eq!(changes(&task), expected);
    assert_eq!(task["withheld"], json!([]));
}

#[test]
fn a_rename_survives_a_crash_and_a_fork() {
    let world = world();
    start_with(&world, "git mv x t; git mv y x; git mv t y").kill();
    let task = world.show("t");
    assert_eq!(changes(&task).len(), 4);
    world.ftl(&["fork", "t", "-n", "1"]).success();
    let read = ["run", "--continue", "t-1", "--", "cat", "x/deep/f", "y/f"];
    let printed = world.ftl(&read).success().stdout;
    assert_eq!(printed, "from deep in y\nfrom x\n");
}
