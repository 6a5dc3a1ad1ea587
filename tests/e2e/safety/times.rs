//! File times in a sandbox never make stale output look fresh.

use serde_json::json;

use crate::support::{World, rows};

/// A project whose tracked `out` the user has just built from their edit of `source`.
fn built() -> World {
    let makefile = "test: out\n\tgrep good out\nout: source\n\tcp source out\n";
    let world = World::with(&[("Makefile", makefile), ("source", "old"), ("out", "old")]);
    world.configure(json!({"test": "make test"}));
    world.inside("true");
    world.shell("echo good > source; touch -d '9 seconds ago' source; cp source out");
    world
}

#[test]
fn a_patch_is_newer_than_uncommitted_output() {
    // The second puts back what the cached base has.
    for script in ["echo bad > source", "printf old > source"] {
        let task = built().task("t", script);
        assert_eq!(rows(&task["tests"], &["result"]), ["failed"], "{script}");
    }
}

#[test]
fn uncommitted_files_keep_their_order() {
    let world = built();
    assert_eq!(
        world.inside("ls -t Makefile out source"),
        "out\nsource\nMakefile\n"
    );
    world.shell("touch -d '5 seconds ago' out; echo bad > source");
    assert_eq!(
        world.inside("ls -t Makefile out source"),
        "source\nout\nMakefile\n"
    );
}
