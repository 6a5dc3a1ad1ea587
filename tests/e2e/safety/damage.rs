//! Damaged caches and records, and full disks.

use serde_json::json;

use crate::support::terminal::Terminal;
use crate::support::{World, changes, numbered, rows, withheld};

const CACHED: &str = "~/.ftl/projects/*/layers/base-*/files";

#[test]
fn a_damaged_checkout_is_made_again_before_the_agent_starts() {
    for workspace in ["overlay", "copy"] {
        let world = World::new();
        world.configure(json!({"workspace": workspace}));
        world.inside("true");
        for damage in [
            "rm README.md",
            ": > app.py",
            "sed -i s/line/LINE/ app.py",
            "chmod +x app.py",
            "rm -r .git/objects",
            ": > ../manifest.v1",
            "cd ..; rm -r files",
        ] {
            world.shell(&format!("cd {CACHED}; {damage}"));
            let shown = world.inside("git fsck >&2; git status -s; cat README.md app.py");
            assert_eq!(shown, format!("# App\n{}", numbered(20)), "{damage}");
        }
    }
}

/// A project too large for a glance to reach `z/deep`, whose cached copy then gets `damage`.
fn with_deep_damage(damage: &str) -> World {
    let world = World::new();
    world.shell("for n in $(seq 300); do mkdir d$n; seq 9 > d$n/a; seq 8 > d$n/b; done");
    world.shell(
        "mkdir -p z/deep; cd z/deep; seq 5 | tee lost garbled deleted edited tool; chmod +x tool",
    );
    world.commit(&[]);
    world.inside("true");
    world.shell(&format!("cd {CACHED}/z/deep; {damage}"));
    world
}

#[test]
fn a_damaged_file_that_is_moved_or_has_lost_its_mode_is_withheld() {
    let world = with_deep_damage("seq 2 > garbled; chmod -x tool");
    let task = world.task(
        "t",
        "cd z/deep; mv garbled moved; echo x | tee -a moved tool new",
    );
    assert_eq!(changes(&task), ["added z/deep/new"]);
    assert_eq!(
        withheld(&task),
        ["garbled", "moved", "tool"].map(|name| format!("z/deep/{name} damaged-cache"))
    );
}

#[test]
fn a_garbled_file_is_withheld_in_forks_too_until_it_is_written_anew() {
    let world = with_deep_damage(": > garbled");
    world.task("t", "echo x | tee -a z/deep/garbled app.py");
    world.ftl(&["fork", "t", "-n", "1"]).success();
    let go_on = |script| {
        let arguments = ["run", "--json", "--continue=t-1", "--", "sh", "-ec", script];
        world.ftl(&arguments).success().json()
    };
    let task = go_on("echo y >> z/deep/garbled");
    assert_eq!(withheld(&task), ["z/deep/garbled damaged-cache"]);
    let task = go_on("git checkout z/deep/garbled; echo x >> z/deep/garbled");
    assert_eq!(
        changes(&task),
        ["modified app.py", "modified z/deep/garbled"]
    );
}

#[test]
fn a_garbled_file_stays_withheld_wherever_later_turns_put_it() {
    let world = with_deep_damage("seq 2 > garbled");
    world.task("t", "echo x | tee -a z/deep/garbled app.py");
    for (script, expected) in [
        ("mv garbled moved", ["garbled", "moved"]),
        ("mv moved edited", ["edited", "garbled"]),
        ("git checkout garbled; cp edited copy", ["copy", "edited"]),
    ] {
        let script = format!("cd z/deep; {script}");
        let arguments = ["run", "--json", "--continue=t", "--", "sh", "-ec", &script];
        let task = world.ftl(&arguments).success().json();
        assert_eq!(changes(&task), ["modified app.py"], "{script}");
        assert_eq!(
            withheld(&task),
            expected.map(|name| format!("z/deep/{name} damaged-cache"))
        );
    }
}

#[test]
fn an_empty_file_is_withheld_only_if_an_emptied_one_was_moved_there() {
    let world = with_deep_damage(": > garbled");
    let task = world.task("t", "cd z/deep; echo x >> garbled; touch empty");
    assert_eq!(changes(&task), ["added z/deep/empty"]);

    let world = with_deep_damage(": > garbled");
    let task = world.task("t", "cd z/deep; mv garbled edited; echo x > new");
    assert_eq!(changes(&task), ["added z/deep/new"]);
}

#[test]
fn a_damaged_state_is_named_and_loses_no_restriction() {
    let world = World::new();
    world.configure(json!({"policy": {"hold": ["db/"]}}));
    world.shell("git init -q ../other; cd ../other; ftl run -- true");
    world.shell(": > $(grep -l 'db/' ~/.ftl/projects/*/state.json)");
    let clean = ["snapshots", "clean", "--all", "--all-projects", "-y"];
    world
        .ftl(&clean)
        .success()
        .says("state.json")
        .says("Removed 1");

    let run = || world.ftl(&["run", "--", "true"]);
    run().success().says("state.json was damaged");
    world.shell("rm ~/.ftl/projects/*/state.damaged.json .ftlconfig");
    let refused = run().exits(2).says("policy.hold");
    assert!(!refused.stderr.contains("damaged"));
}

#[test]
fn rejecting_a_killed_task_on_a_full_disk_keeps_its_patch() {
    let world = World::new();
    let script = r#"mkdir ../disk; mount -t tmpfs -o size=24m none ../disk
        cp -r . ../disk/project; cd ../disk/project; export FTL_HOME=$PWD/../home
        mkfifo ../../said
        ftl run --name t -- sh -c 'echo work > x; head -c 4m /dev/zero > ~/cache; echo started; sleep 600' > ../../said &
        read line < ../../said; kill -9 $!; wait
        flock ../home/tasks/*/lock true
        rm -f ../home/reserve; cat /dev/zero >> ../filler || :
        ftl reject t; ftl diff t"#;
    let patch = world.with_mounts(script).success().stdout;
    assert!(patch.contains("+work"), "{patch}");
}

#[test]
fn damage_that_only_a_full_look_would_find_puts_nothing_false_in_a_patch() {
    let world = with_deep_damage("rm lost; : > garbled");
    let task = world.task("t", "cd z/deep; rm deleted; echo x | tee -a garbled edited");
    assert_eq!(
        changes(&task),
        ["deleted z/deep/deleted", "modified z/deep/edited"]
    );
    assert_eq!(withheld(&task), ["z/deep/garbled damaged-cache"]);
    assert_eq!(
        world.inside("cat z/deep/lost z/deep/garbled | wc -l"),
        "10\n"
    );
}

#[test]
fn a_killed_task_is_collected_and_goes_on_after_the_whole_cache_has_gone() {
    let world = World::new();
    world.inside("true");
    world.write("draft", "mine\n");
    let script = "echo x >> app.py; rm README.md; echo started; sleep 600";
    Terminal::start(&world, &["run", "--name=t", "--", "sh", "-c", script])
        .expect("started")
        .kill();
    world.shell("rm -r ~/.ftl/projects/*/layers");
    assert_eq!(
        changes(&world.show("t")),
        ["deleted README.md", "modified app.py"]
    );
    let ran = world.ftl(&["run", "--continue", "t", "--", "cat", "draft"]);
    assert!(ran.success().stdout.starts_with("mine\n"));
}

#[test]
fn a_damaged_result_of_setup_is_made_again() {
    let world = World::with(&[(".gitignore", "tools/\n")]);
    world.configure(json!({"setup": "mkdir tools; echo made > tools/one"}));
    world.inside("true");
    world.shell("rm ~/.ftl/projects/*/environment/*/files/tools/one");
    assert_eq!(world.inside("cat tools/one"), "made\n");
}

#[test]
fn a_damaged_record_is_named_and_affects_no_other_task() {
    let record = ".git/refs/ftl/tasks/bad";
    for damage in [
        format!(": > {record}"),
        format!("echo {} > {record}", "1".repeat(40)),
        format!("git rev-parse HEAD > {record}"),
    ] {
        let world = World::new();
        world.task("bad", "touch x");
        world.task("good", "touch y");
        world.shell(&damage);

        let listed = world.ftl(&["list"]).says("`bad`");
        assert!(listed.stdout.contains("good"), "{damage}");
        world.ftl(&["show", "bad"]).exits(1).says("cannot be read");
        world.ftl(&["gc", "--orphans"]).says("`bad`");
        assert_eq!(world.shell("ls ~/.ftl/tasks/*/upper/x | wc -l"), "1\n");
        world.ftl(&["snapshots"]).success();
        world.task("new", "touch z");
        world.approve_and_apply("good");
    }
}

#[test]
fn a_damaged_description_is_named_and_does_not_stop_pruning() {
    let world = World::new();
    world.task("bad", "touch x");
    world.shell(": > $(ls ~/.ftl/tasks/*/sandbox.json)");
    for number in 0..3 {
        world.write("app.py", number.to_string());
        world.inside("true");
    }
    world.ftl(&["gc"]).says("sandbox.json");
    assert_eq!(
        world.shell("ls -d ~/.ftl/projects/*/layers/*/files | wc -l"),
        "1\n"
    );
    world.ftl(&["reject", "bad"]).success();
    world.ftl(&["gc"]).success();
}

#[test]
fn a_task_whose_sandbox_is_elsewhere_is_not_running_and_is_collected_when_it_is_back() {
    let world = World::new();
    let script = "touch x; echo started; sleep 600";
    Terminal::start(&world, &["run", "--name=t", "--", "sh", "-c", script])
        .expect("started")
        .kill();
    world.shell("mv ~/.ftl/tasks ../away");
    let listed = world.ftl(&["list", "--json"]).success().json();
    assert_eq!(rows(&listed, &["state", "outcome"]), ["empty crashed"]);
    world.shell("mv ../away ~/.ftl/tasks");
    assert_eq!(changes(&world.show("t")), ["added x"]);
}

#[test]
fn work_on_a_disk_with_no_byte_free_is_collected_and_then_cleared_away() {
    let world = World::new();
    let script = r#"mkdir ../disk
        mount -t tmpfs -o size=24m none ../disk
        cp -r . ../disk/project
        cd ../disk/project
        export FTL_HOME=$PWD/../home
        fill() { cat /dev/zero >> ../filler || :; }
        ftl run --name t -- sh -c 'echo work > work.txt; printf "\0" > icon; cat /dev/zero > large.pyc' && exit 1
        ftl show t --json
        ftl approve t --allow icon
        git show ftl/t:icon ftl/t:work.txt > /dev/null
        git branch -qD ftl/t
        fill
        ftl snapshots clean --all -y >&2
        ftl gc
        ftl run --name u -- sh -c 'echo x > x; head -c 9m /dev/zero > large.pyc' >&2
        rm -f ../home/reserve
        fill
        ftl reject u
        ftl gc
        test "$(du -sm ../home | cut -f1)" -le 1"#;
    let task = world.with_mounts(script).success().json();
    assert_eq!(task["state"], "pending");
    assert_eq!(changes(&task), ["added work.txt"]);
}

#[test]
fn a_state_that_is_emptied_before_any_decision_starts_again() {
    let world = World::new();
    world.ftl(&["run", "--", "true"]).success();
    world.shell("truncate --size=0 ~/.ftl/projects/*/state*");
    let ran = world.ftl(&["run", "--", "true"]);
    ran.success().says("was damaged");
}

#[test]
fn a_damaged_state_with_no_backup_stops_a_task() {
    let world = World::new();
    world.configure(json!({"policy": {"hold": ["db/"]}}));
    world.shell("cd ~/.ftl/projects/*; : > state.json; rm state.backup.json");
    world.ftl(&["run", "--", "true"]).exits(2).says("no backup");
}
