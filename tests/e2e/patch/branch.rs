//! What approval puts on `ftl/NAME`, and what it leaves alone.

use serde_json::json;

use crate::support::{World, changes, made_up, numbered, rows};

#[test]
fn the_branch_holds_the_agents_change_and_none_of_the_users_work() {
    let world = World::with(&[("app.py", &numbered(20)), ("staged.txt", "old\n")]);
    world.shell("echo staged > staged.txt; git add staged.txt; echo notes > notes.txt");
    world.shell("sed -i 's/line 1$/mine/' app.py");
    world.shell(
        "for hook in reference-transaction post-index-change pre-commit post-commit; do
        printf '#!/bin/sh\\ntouch hook-ran\\n' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done",
    );
    let before = world.users_things();

    let script = "grep -q mine app.py; grep -q staged staged.txt; test -f notes.txt
        sed -i 's/line 20/theirs/' app.py; echo form > login.py";
    let task = world.task("login", script);
    assert_eq!(changes(&task), ["modified app.py", "added login.py"]);
    assert_eq!(
        (&task["version"], &task["branch"]),
        (&json!(1), &json!(null))
    );
    assert_eq!(world.users_things(), before);
    let shown = world.ftl(&["diff", "login"]).success().stdout;
    assert!(shown.contains("+theirs") && !shown.contains("mine"));

    world.ftl(&["approve", "login"]).success();
    let branch = [".git/refs/heads/ftl", ".git/logs/refs/heads/ftl"];
    let mut after = world.users_things();
    after.retain(|path, _| !branch.iter().any(|folder| path.starts_with(folder)));
    assert_eq!(after, before);
    assert_eq!(
        world.git(&["rev-parse", "ftl/login^"]),
        world.git(&["rev-parse", "main"])
    );
    assert_eq!(
        world.paths_changed("main..ftl/login"),
        ["app.py", "login.py"]
    );
    assert_eq!(
        world.git(&["show", "ftl/login:app.py"]),
        numbered(20).replace("line 20", "theirs")
    );
    assert_eq!(world.show("login")["branch"], "ftl/login");

    world.ftl(&["apply", "ftl/login"]).success();
    assert_eq!(
        world.read("app.py"),
        numbered(20)
            .replace("line 20", "theirs")
            .replace("line 1\n", "mine\n")
    );
    assert_eq!(
        world.git(&["diff", "--cached", "--name-only"]),
        "staged.txt\n"
    );
    world.git(&["fsck", "--strict"]);
    assert_eq!(world.read("notes.txt"), "notes\n");
    assert_eq!(world.git(&["show", ":staged.txt"]), "staged\n");
}

#[test]
fn only_the_edits_that_the_patch_needs_are_carried_beneath_it() {
    let world = World::new();
    world
        .shell("echo draft > draft.py; echo private >> README.md; sed -i 's/line 1$/mine/' app.py");
    let task = world.task("t", "echo done >> draft.py; echo end >> app.py");
    assert_eq!(task["carried"], json!(["draft.py"]));
    let review = world.ftl_with_input(&["review", "t"], "b\n").success();
    review.says("Your uncommitted edits").says("+draft");
    assert_eq!(world.paths_changed("main..ftl/t^"), ["draft.py"]);
    assert_eq!(world.paths_changed("ftl/t^..ftl/t"), ["app.py", "draft.py"]);
    assert!(!world.git(&["show", "ftl/t:app.py"]).contains("mine"));
    assert!(
        world
            .git(&["log", "-1", "--format=%s", "ftl/t^"])
            .starts_with("Uncommitted work")
    );
}

#[test]
fn carried_edits_face_the_gate_too() {
    let world = World::new();
    world.write(
        "draft.py",
        format!("key = 'ftl_shadow_old_{}'\n", "0a".repeat(8)),
    );
    let task = world.task("t", "echo done >> draft.py");
    assert_eq!(
        rows(&task["findings"], &["level", "path"]),
        ["block draft.py"]
    );
    world.ftl(&["approve", "t"]).exits(1).says("uncommitted");
}

#[test]
fn files_left_out_of_the_snapshot_stay_on_the_branch() {
    let env_file = format!("API_KEY={}\n", made_up("tracked"));
    let world = World::with(&[
        (".env", &env_file),
        (".ftlignore", "docs/plan.md\n"),
        ("docs/plan.md", "x\n"),
        ("docs/a.md", "y\n"),
    ]);
    assert_eq!(
        changes(&world.task("t", "rm -r docs .env")),
        ["deleted docs/a.md"]
    );
    world.approve_and_apply("t");
    assert_eq!(world.paths_changed("main..ftl/t"), ["docs/a.md"]);
    assert_eq!(
        (world.read(".env"), world.read("docs/plan.md")),
        (env_file, "x\n".into())
    );
}

#[test]
fn a_name_is_a_slug_and_is_never_taken_twice() {
    let world = World::new();
    let name = || {
        world
            .ftl(&["run", "--json", "--", "touch", "x"])
            .success()
            .json()["task"]
            .clone()
    };
    assert_eq!(name(), "touch-x");
    assert!(name().as_str().unwrap().starts_with("touch-x-x"));
    world.git(&["branch", "ftl/theirs"]);
    for taken in ["touch-x", "theirs"] {
        world
            .ftl(&["run", "--name", taken, "--", "true"])
            .exits(2)
            .says("already");
    }
}

#[test]
fn nothing_needs_a_git_identity() {
    let world = World::new();
    world.write("../home/.gitconfig", "[user]\nuseConfigOnly = true\n");
    world.task("t", "echo x > x");
    world.approve_and_apply("t");
    assert_eq!(world.git(&["log", "-1", "--format=%an", "ftl/t"]), "FTL\n");
}

#[test]
fn a_rejected_patch_stays_recoverable_and_cannot_be_applied() {
    let world = World::new();
    world.task("t", "echo kept > x");
    world.ftl(&["apply", "t"]).exits(1).says("not approved");
    world.ftl(&["reject", "t"]).success();
    assert!(world.ftl(&["logs"]).stdout.contains("rejected"));
    world.git(&["gc", "--quiet", "--prune=now"]);
    assert!(world.ftl(&["diff", "t"]).success().stdout.contains("+kept"));
    world.ftl(&["approve", "t"]).exits(1).says("rejected");
    assert_eq!(world.git(&["branch", "--list", "ftl/*"]), "");
}
