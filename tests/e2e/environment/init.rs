//! `ftl init`'s trial, and what a failed `setup` says.

use serde_json::json;

use crate::support::{ON_DOCKER, World};

#[test]
fn init_tries_the_test_command_and_leaves_no_task() {
    let world = World::with(&[
        ("Makefile", "test:\n\tgrep mended state\n"),
        ("state", "broken"),
    ]);
    let ran = world.ftl(&["init", "--yes"]).success();
    assert!(
        !ran.says("the test command `make test` failed")
            .stderr
            .contains("Ready")
    );
    world.write("state", "mended");
    world
        .ftl(&["init", "--yes"])
        .success()
        .says("`test` passed");
    assert_eq!(world.ftl(&["list", "--json"]).success().json(), json!([]));
    assert_eq!(
        world.git(&["status", "--short"]),
        " M state\n?? .ftlconfig\n"
    );
}

#[test]
fn a_second_init_adds_what_is_missing_and_changes_no_committed_file() {
    let init = ["init", "--yes", "--no-tests"];
    let world = World::with(&[("Makefile", "test:\n")]);
    world.write(".ftlconfig", r#"{"timeout": 7}"#);
    world.ftl(&init).success().says("Added to");
    let settings: serde_json::Value = serde_json::from_str(&world.read(".ftlconfig")).unwrap();
    assert_eq!(settings, json!({"timeout": 7, "test": "make test"}));

    world.commit(&[("mix.exs", "")]);
    world.ftl(&init).success().says("your own settings");
    assert_eq!(world.git(&["status", "--short"]), "");
    let get = |key| world.ftl(&["config", "get", key]).success().stdout;
    assert!(get("setup").contains("mix deps.get") && get("test").contains("make test"));
    assert!(!world.ftl(&init).success().stderr.contains("Run `"));
}

#[test]
fn a_missing_toolchain_is_named_and_init_brings_it_in() {
    let world = World::with(&[(".ftlconfig", r#"{"setup": "just prepare"}"#)]);
    let run = || world.ftl(&["run", "--", "true"]);
    world.shell(r"printf '#!/bin/sh\n' > ../bin/just; chmod +x ../bin/just");
    if ON_DOCKER {
        run().exits(4).says("the sandbox's image has no `just`");
    } else {
        run().exits(4).says("your `just` is at").says("ftl init");
        world
            .ftl(&["init", "--yes"])
            .success()
            .says("`setup` passed");
        run().success();
    }
}

#[test]
fn a_failed_setup_names_the_setting_that_would_let_it_through() {
    let world = World::new();
    for (setup, fix) in [
        (
            "curl -sf https://packages.example.test:8443",
            "ftl allow 'GET packages.example.test:8443'",
        ),
        (
            "curl -sSf http://localhost:4873",
            "port 4873 is a server on this machine",
        ),
        (
            "curl -sf --noproxy '' http://localhost:4873",
            "list the port 4873 in `network.forward`",
        ),
    ] {
        world.configure(json!({"setup": setup}));
        world.ftl(&["run", "--", "true"]).exits(4).says(fix);
    }
}
