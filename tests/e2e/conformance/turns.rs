//! What a follow-up and a fork find in their sandbox.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{FTL, Ran, World, changes, made_up, rows, withheld};

#[track_caller]
pub fn follow_up(world: &World, name: &str, script: &str) -> Value {
    let arguments = [
        "run",
        "--json",
        "--continue",
        name,
        "--",
        "sh",
        "-ec",
        script,
    ];
    world.ftl(&arguments).success().json()
}

#[test]
fn a_follow_up_has_the_workspace_the_home_and_the_shadows_of_the_turn_before() {
    let world = World::with(&[(".gitignore", ".env\nbuild/\n"), ("old.txt", "old\n")]);
    world.write(".env", format!("API_TOKEN={}\n", made_up("api")));
    let first = world.task(
        "t",
        "echo 1 > a.txt; rm old.txt; mkdir build; echo x > build/x; echo $API_TOKEN > ~/token",
    );
    let second = follow_up(
        &world,
        "t",
        r#"test "$(cat ~/token)" = "$API_TOKEN"; grep -q $API_TOKEN .env; test ! -e old.txt
           cat a.txt build/x > b.txt; rm a.txt"#,
    );
    assert_eq!(changes(&second), ["added b.txt", "deleted old.txt"]);
    assert_eq!(withheld(&second), ["build/ ignored"]);
    assert_eq!(second["snapshot"], first["snapshot"]);
    assert!(world.ftl(&["diff", "t"]).stdout.contains("+1\n+x\n"));
}

#[test]
fn a_kill_during_a_follow_up_loses_neither_turn() {
    let world = World::new();
    world.task("t", "echo 1 > a.txt");
    let script = "echo 2 > b.txt; echo ready; exec sleep 600";
    let mut command = world.command(FTL);
    command.args(["run", "--continue", "t", "--", "sh", "-c", script]);
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "ready");
    for busy in [&["run", "--continue", "t", "true"][..], &["fork", "t"]] {
        world.ftl(busy).exits(1).says("still running");
    }
    child.kill().unwrap();
    child.wait().unwrap();

    let task = world.show("t");
    assert_eq!([&task["state"], &task["outcome"]], ["pending", "crashed"]);
    assert_eq!(changes(&task), ["added a.txt", "added b.txt"]);
    assert_eq!(follow_up(&world, "t", "test -e b.txt")["outcome"], "ok");
}

#[test]
fn a_fork_has_all_that_its_original_did_and_goes_its_own_way() {
    for workspace in ["overlay", "copy"] {
        let world = World::with(&[
            (".gitignore", ".env\nbuild/\n"),
            ("emptied/old.txt", "one\n"),
            ("gone/old.txt", "two\n"),
            ("was-a-file", "three\n"),
            ("was-a-folder/old.txt", "four\n"),
        ]);
        world.write(".env", format!("API_TOKEN={}\n", made_up("api")));
        world.configure(json!({"workspace": workspace}));
        let original = world.task(
            "t",
            r"rm -r emptied gone was-a-file was-a-folder; mkdir emptied was-a-file build
              echo a > emptied/new.txt; echo b > was-a-file/in.txt; echo c > was-a-folder
              echo d > './-odd name'; ln -s emptied/new.txt link; echo e > build/out
              printf '\0\1' > logo.png; echo $API_TOKEN > ~/token; mkdir -p ~/.local/bin
              printf '#!/bin/sh\necho tool' > ~/.local/bin/tool; chmod +x ~/.local/bin/tool",
        );
        let script = r#"test "$(cat ~/token)" = "$API_TOKEN"; grep -q $API_TOKEN .env
                        echo $(tool) $(cat build/out) $FTL_ATTEMPT > mine.txt"#;
        let ran = world.ftl(&["fork", "t", "-n", "2", "--json", "--", "sh", "-ec", script]);
        let forks = ran.success().says("running processes are not").json();
        assert_eq!(
            rows(&forks, &["task", "state"]),
            ["t-1 pending", "t-2 pending"]
        );
        let mut expected = changes(&original);
        expected.push("added mine.txt".into());
        expected.sort();
        for fork in forks.as_array().unwrap() {
            let mut found = changes(fork);
            found.sort();
            assert_eq!((&found, withheld(fork)), (&expected, withheld(&original)));
        }
        assert_eq!(world.show("t"), original);

        world.ftl(&["reject", "t", "t-1"]).success();
        follow_up(&world, "t-2", "test $(cat link) = a");
        world
            .ftl(&["approve", "t-2", "--allow", "logo.png"])
            .success();
        assert_eq!(world.git(&["show", "ftl/t-2:mine.txt"]), "tool e 2\n");
    }
}

#[test]
fn a_fork_spares_the_target_of_a_link_that_became_a_folder() {
    let world = World::with(&[("real/a.txt", "a\n"), ("real/b.txt", "b\n")]);
    world.shell("ln -s real link");
    let original = world.task("t", "rm link; mkdir link; echo own > link/a.txt");
    let forks = world.ftl(&["fork", "t", "--json", "--", "true"]);
    assert_eq!(changes(&forks.success().json()[0]), changes(&original));
}

#[test]
fn a_follow_up_finds_an_edit_and_a_sync_beside_all_that_it_had() {
    for workspace in ["overlay", "copy"] {
        let world = World::with(&[
            (".gitignore", "build/\n"),
            ("gone/old.txt", "one\n"),
            ("was-a-file", "two\n"),
            ("was-a-folder/old.txt", "three\n"),
        ]);
        world.configure(json!({"workspace": workspace}));
        world.task(
            "t",
            "echo 1 > a.txt; echo 1 > b.txt; mkdir build; echo x > build/x; echo x > ~/kept",
        );
        let mut edit = world.command(FTL);
        edit.env("GIT_EDITOR", r#"f() { echo 2 > "$1"; rm "$2"; }; f"#);
        let edited = Ran::of(edit.args(["edit", "t"]), "").success();
        world.shell(
            r"rm -r gone was-a-file was-a-folder; mkdir was-a-file; echo a > was-a-file/in.txt
              echo b > was-a-folder; echo c > './-odd name'; chmod +x './-odd name'
              ln -s was-a-folder link; printf '\0' > logo.png",
        );
        world.commit(&[]);
        let synced = world.ftl(&["sync", "t"]).success();
        for ran in [edited, synced] {
            assert!(!ran.stderr.contains("next follow-up"), "{}", ran.stderr);
        }

        let task = follow_up(
            &world,
            "t",
            r#"test "$(cat a.txt was-a-file/in.txt link ~/kept | tr -d '\n')" = 2abx
               test ! -e b.txt; test ! -e gone; test -x './-odd name'; test -s logo.png"#,
        );
        assert_eq!(changes(&task), ["added a.txt"]);
        assert_eq!(withheld(&task), ["build/ ignored"]);
    }
}
