//! What a snapshot holds, and what stays out of it and of the sandbox.

use crate::repositories::ALL_THAT_SHOWS;
use crate::support::{World, made_up, rows, withheld};

fn files(world: &World, commit: &serde_json::Value) -> Vec<String> {
    let names = world.git(&["ls-tree", "-r", "--name-only", commit.as_str().unwrap()]);
    names.lines().map(String::from).collect()
}

#[test]
fn a_snapshot_is_what_the_user_sees_under_a_hidden_ref() {
    let world = World::with(&[
        (".gitignore", "*.log\n"),
        (".ftlignore", "\u{feff}*.csv\r\n!keep.csv\r\n/private/\r\n"),
        ("deep/.ftlignore", "local.txt\n"),
        ("deep/data.csv", "x"),
        ("private/plan.md", "x"),
        ("deleted.txt", "x"),
    ]);
    world.shell(
        "rm deleted.txt
        touch new.py debug.log keep.csv new.csv deep/local.txt local.txt private/new.md",
    );
    world.shell("touch forced.log; git add --force forced.log");
    let task = world.task("t", "true");
    let expected = [
        ".ftlignore",
        ".gitignore",
        "deep/.ftlignore",
        "forced.log",
        "keep.csv",
        "local.txt",
        "new.py",
    ];
    assert_eq!(files(&world, &task["snapshot"]), expected);

    let listed = world.ftl(&["snapshots", "--json"]).success().json();
    let id = listed[0]["id"].as_str().unwrap();
    let commit = task["snapshot"].as_str().unwrap();
    assert_eq!(
        rows(&listed, &["commit", "project"]),
        [format!("{commit} {}", world.cwd.display())]
    );
    assert!(
        listed[0]["created"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .is_ok()
    );
    assert_eq!(
        world.git(&["rev-list", &format!("refs/ftl/snapshots/{id}")]),
        format!("{commit}\n")
    );
    assert_eq!(
        world.git(&["for-each-ref", "--format=%(objecttype)", "refs/ftl"]),
        "commit\ncommit\n"
    );
    assert!(world.shell("cd ..; ftl snapshots --all").contains(id));
}

#[test]
fn large_files_keys_and_binaries_with_secrets_stay_out_and_are_named() {
    let secret = made_up("copied");
    let world = World::with(&[
        (".gitignore", ".env\n"),
        ("committed.py", &format!("\0{secret}")),
    ]);
    world.write(".env", format!("API_KEY={secret}\n"));
    world.write("notes.txt", format!("\0the key is {secret}"));
    world.shell("truncate -s 2G huge.bin; echo made-up | tee server.key .npmrc");
    let ran = world
        .ftl(&["run", "--", "sh", "-c", ALL_THAT_SHOWS])
        .success();
    assert!(!ran.stdout.contains("made-up"));
    for name in [
        "committed.py",
        "notes.txt",
        "huge.bin",
        "server.key",
        ".npmrc",
    ] {
        assert!(
            ran.stderr.contains(&format!("{name} stays out")),
            "{}",
            ran.stderr
        );
    }
    assert!(
        !world
            .git(&["cat-file", "--batch-all-objects", "--batch"])
            .contains("the key is")
    );
    let task = world.task("t", "echo x | tee huge.bin notes.txt");
    assert_eq!(withheld(&task), ["huge.bin left-out", "notes.txt left-out"]);
}

#[test]
fn a_cached_layer_shows_nothing_that_the_snapshot_lacks() {
    let world = World::with(&[("old.txt", "in history\n")]);
    world.shell("git rm -q old.txt; git commit -qm drop; git checkout -qb side");
    world.commit(&[("side/work.txt", "on the side branch\n")]);
    world.write("diary.txt", "dear diary\n");
    let first = world.inside(ALL_THAT_SHOWS);
    assert!(first.contains("on the side branch") && first.contains("dear diary"));
    assert!(!first.contains("in history"));

    world.shell("git checkout -q main; echo diary.txt > .ftlignore");
    let second = world.inside(&format!("git fsck; {ALL_THAT_SHOWS}"));
    assert!(
        !second.contains("side") && !second.contains("dear diary"),
        "{second}"
    );
    assert_eq!(
        world.shell("ls ~/.ftl/projects/*/layers | grep -c ^base-"),
        "1\n"
    );
}

#[test]
fn layers_that_no_task_uses_are_pruned_and_a_pending_tasks_are_not() {
    let world = World::new();
    world.inside("true");
    world.write("edit.txt", "pending");
    world.task("pending", "touch x");
    for number in 0..4 {
        world.write("edit.txt", number.to_string());
        assert_eq!(world.inside("cat edit.txt"), number.to_string());
    }
    assert_eq!(
        world.shell("ls ~/.ftl/projects/*/layers | grep -c ^delta"),
        "2\n"
    );
}

#[test]
fn ftls_own_home_stays_out_when_the_repository_holds_it() {
    let mut world = World::new();
    world.set("FTL_HOME", world.path("state").to_str().unwrap());
    world.ftl(&["auth", "SOME_KEY", "short"]).success();
    for _again in 0..2 {
        assert_eq!(world.inside("ls"), "README.md\napp.py\n");
    }
}

#[test]
fn a_committed_link_cannot_pass_off_a_host_file_as_the_env_file() {
    let world = World::new();
    world.shell("echo CITY=north > ~/settings; ln -s ~/settings .env");
    assert_eq!(world.inside("echo ${CITY:-unset}"), "north\n");
    world.commit(&[]);
    assert_eq!(world.inside("echo ${CITY:-unset}"), "unset\n");
}

#[test]
fn an_env_file_in_a_hidden_folder_or_off_the_disk_still_tells_what_is_secret() {
    let large =
        "echo secrets/ > .ftlignore; yes '# padding' | head -c 2000000 >> secrets/deep/prod.env";
    for hide in [
        "echo secrets/ > .ftlignore",
        large,
        "git sparse-checkout set --cone",
    ] {
        let world = World::with(&[
            (
                "secrets/deep/prod.env",
                &format!("PAY_KEY={}\n", made_up("pay")),
            ),
            ("secrets/template.env", "this is {{ not }} one\n"),
            ("deploy.sh", &format!("pay {}\n", made_up("pay"))),
        ]);
        world.shell(hide);
        let seen = world.inside(ALL_THAT_SHOWS);
        assert!(!seen.contains("made-up"), "{seen}");
        world.write("copy.txt", made_up("pay"));
        world.git(&["add", "copy.txt"]);
        let checked = world.ftl(&["check", "--staged"]).exits(1);
        assert!((checked.stdout + &checked.stderr).contains("real-credential"));
    }
}
