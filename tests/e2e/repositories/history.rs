//! `history`: the latest commits of the current branch, and nothing else of the repository.

use serde_json::json;

use super::{ALL_THAT_SHOWS, IS_SOUND};
use crate::support::{World, changes, made_up};

fn keep(world: &World, commits: u32) {
    let settings = json!({"history": commits}).to_string();
    world.write("../home/.ftl/config.json", settings);
}

#[test]
fn log_and_blame_show_the_last_commits_by_their_own_ids() {
    let world = World::with(&[("notes", "too old\n")]);
    world.shell(
        "rm notes; for n in 1 2 3 4; do echo $n >> f; git add -A; git commit -qm step$n; done",
    );
    keep(&world, 3);
    let log = "git log -3 --format='%H %an %s'; git blame -sl -L3, f";
    assert_eq!(
        world.inside(&format!("{IS_SOUND}; {log}")),
        world.shell(log)
    );
    assert!(!world.inside(ALL_THAT_SHOWS).contains("too old"));

    world.shell("echo mine >> f");
    let log =
        format!("{IS_SOUND}; git log --format=%s --since=1.week; git diff -U0 HEAD^ | tail -1");
    assert_eq!(
        world.inside(&log),
        "FTL snapshot\nstep4\nstep3\nstep2\n+mine\n"
    );
    let task = world.task("t", "git reset -q --hard HEAD~2; git gc -q");
    assert_eq!(changes(&task), ["modified f"]);

    keep(&world, 0);
    assert_eq!(world.inside("git log --format=%s"), "FTL snapshot\n");
}

#[test]
fn no_secret_and_no_other_branch_stash_or_remote_enters() {
    let world = World::new();
    let secret = made_up("past");
    world.commit(&[
        (".env.production", "TOKEN=made-up-and-long-gone\n"),
        ("deploy/id_rsa", "made-up key\n"),
        ("settings.py", &format!("KEY = '{secret}'\n")),
        ("data/people.csv", "people\n"),
        ("old.py", "harmless\n"),
    ]);
    world.shell(&format!(
        "git rm -qr .env.production deploy data old.py; echo 'KEY = None' > settings.py
        git commit -qam 'Stop using {secret}'
        git checkout -qb side; echo made-up-side > side; git add .; git commit -qm made-up-side
        git tag made-up-tag; git checkout -q main; echo made-up-stash > app.py; git stash -q
        git notes add -m made-up-note; git remote add origin https://me:made-up@example.test/x"
    ));
    world.write(".git/info/exclude", ".env\n.ftlignore\n");
    world.write(".env", format!("API_KEY={secret}\n"));
    keep(&world, 100);
    let script = format!("{IS_SOUND}; {ALL_THAT_SHOWS}; git for-each-ref; cat .git/config");
    let seen = world.inside(&script);
    assert!(!seen.contains("made-up"), "{seen}");
    for shown in ["harmless", "people\n", "left this message out"] {
        assert!(seen.contains(shown), "{shown}");
    }
    assert_eq!(world.inside("git rev-list --all --count"), "3\n");

    world.write(".ftlignore", "*.csv\n");
    assert!(!world.inside(&script).contains("people"));
}

#[test]
fn a_history_that_is_cut_in_a_merge_shallow_or_empty_is_whole_inside() {
    let mut world = World::unborn(&[]);
    keep(&world, 3);
    assert_eq!(world.inside("git log --format=%s"), "FTL snapshot\n");
    world.shell(
        "step() { echo $1 > $1; git add .; GIT_COMMITTER_DATE=\"200$1-01-01 12:00\" git commit -qm $1; }
        step 1; git checkout -qb side; step 3; step 4; git checkout -q main; step 2
        git merge -q side -m merge; git clone -q --depth 1 file://$PWD ../other",
    );
    let log = format!("{IS_SOUND}; git log --format=%s; git log -p >/dev/null");
    assert_eq!(world.inside(&log), "merge\n4\n3\n");
    world.cwd = world.outside("other");
    assert_eq!(world.inside(&log), "merge\n");
}

#[test]
fn a_file_stays_out_under_its_earlier_name_and_after_its_folder_has_gone() {
    let world = World::with(&[("settings", "made-up first\n"), ("notes/a", "made-up\n")]);
    world.shell(
        "echo made-up second > settings; echo '*' > notes/.ftlignore; echo harmless > old
        git add .; git commit -qm second
        git mv settings prod.env; git rm -qr notes old; git commit -qm third
        git rm -q prod.env; git commit -qm fourth",
    );
    keep(&world, 10);
    let seen = world.inside(&format!("{IS_SOUND}; {ALL_THAT_SHOWS}"));
    assert!(!seen.contains("made-up"), "{seen}");
    assert!(seen.contains("harmless"));
}

#[test]
fn the_tests_do_not_get_a_branch_that_the_user_switches_to_meanwhile() {
    let world = World::new();
    world.shell("git switch -qc side; git commit -q --allow-empty -m private; git switch -q main");
    keep(&world, 10);
    let test = "git log --format=%s > /tmp/log && ! grep private /tmp/log";
    world.configure(json!({"test": test}));
    // Switches as the task is first recorded, which is before its agent starts.
    world.shell(
        r#"cat > ../bin/git <<'END'
#!/bin/sh
PATH=${PATH#*:}
case " $* " in *" update-ref "*) git symbolic-ref HEAD refs/heads/side; esac
exec git "$@"
END
        chmod +x ../bin/git"#,
    );
    let task = world.task("t", "echo x > x");
    assert_eq!(world.git(&["branch", "--show-current"]), "side\n");
    assert_eq!(task["tests"][0]["result"], "passed");
}

#[test]
fn a_file_stays_out_if_its_list_went_before_it_did() {
    let world = World::with(&[("data/.ftlignore", "*.csv\n"), ("data/p.csv", "made-up\n")]);
    world.shell("for file in .ftlignore p.csv; do git rm -q data/$file; git commit -qm less; done");
    keep(&world, 10);
    let seen = world.inside(&format!("{IS_SOUND}; {ALL_THAT_SHOWS}"));
    assert!(!seen.contains("made-up"), "{seen}");
}

#[test]
fn a_new_file_does_not_bring_the_tests_a_hidden_one_that_had_its_name() {
    let settings = json!({"test": "git log -p; false"}).to_string();
    let world = World::with(&[("settings", "A=made-up\n"), (".ftlconfig", &settings)]);
    world.shell("git mv settings prod.env; git commit -qm moved");
    keep(&world, 10);
    let printed = world.task("t", "echo harmless > settings")["tests"].to_string();
    assert!(
        printed.contains("moved") && !printed.contains("made-up"),
        "{printed}"
    );
}

#[test]
fn the_tags_in_the_shown_history_come_along_without_secrets() {
    let world = World::new();
    let secret = made_up("tag");
    world.write(".git/info/exclude", ".env\n");
    world.write(".env", format!("API_KEY={secret}\n"));
    world.shell(
        "git tag -am old v0; git commit -qm a --allow-empty; git tag -am release v1.0
        git commit -qm b --allow-empty; git tag light",
    );
    keep(&world, 2);
    let describe = "git describe; git describe --tags; git rev-parse v1.0";
    assert_eq!(
        world.inside(&format!("{IS_SOUND}; {describe}; git tag")),
        world.shell(describe) + "light\nv1.0\n"
    );

    world.shell(&format!(
        "git commit -qm 'use {secret}' --allow-empty
        git tag -am 'with {secret}' v2.0
        git tag {secret}"
    ));
    let seen = world.inside(&format!(
        "{IS_SOUND}; git describe; {ALL_THAT_SHOWS}; git tag"
    ));
    assert!(
        seen.starts_with("v2.0\n") && !seen.contains("made-up"),
        "{seen}"
    );
}
