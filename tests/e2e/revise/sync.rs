//! Bringing the user's newer files into a task.

use serde_json::json;

use super::{edit, is_stored, patched};
use crate::agents::{ANTHROPIC, set_up};
use crate::conformance::turns::follow_up;
use crate::support::{World, changes, made_up, numbered, rows, withheld};

const SYNC: [&str; 3] = ["sync", "t", "--json"];

fn commit_line(world: &World, number: usize, text: &str) {
    let edited = numbered(20).replace(&format!("line {number}\n"), &format!("{text}\n"));
    world.commit(&[("app.py", &edited)]);
}

#[test]
fn a_synced_task_starts_from_the_users_files() {
    let world = World::new();
    let first = world.task("t", "sed -i 's/line 3$/agent/' app.py");
    world.ftl(&SYNC).success().says("Nothing to merge");
    assert_eq!(world.show("t"), first);

    commit_line(&world, 15, "main");
    world.configure(json!({"test": "grep -q main app.py && test -e draft.txt"}));
    world.write("draft.txt", "draft\n");
    let before = world.users_things();
    let task = world.ftl(&SYNC).success().json();
    assert_eq!(world.users_things(), before);
    assert_eq!(changes(&task), ["modified app.py"]);
    assert_eq!(task["base"], world.git(&["rev-parse", "HEAD"]).trim());
    assert_eq!(rows(&task["tests"], &["result"]), ["passed"]);
    let snapshots = world.ftl(&["snapshots", "--json"]).success().json();
    assert_eq!(snapshots[0]["commit"], task["snapshot"]);
    world.ftl(&SYNC).success().says("Nothing to merge");

    // The agent's own git takes the user's work as given.
    let script = r#"test "$(git status --short)" = " M app.py"; git stash -q
                    grep -q main app.py; git stash pop -q"#;
    let later = follow_up(&world, "t", script);
    assert_eq!(changes(&later), ["modified app.py"]);
    assert_eq!(later["withheld"], json!([]));
    world.approve_and_apply("t");
    assert_eq!(
        world.git(&["rev-parse", "ftl/t~"]),
        world.git(&["rev-parse", "main"])
    );
    assert_eq!(world.paths_changed("main..ftl/t"), ["app.py"]);
}

#[test]
fn markers_block_approval_until_they_are_gone() {
    let world = World::new();
    world.task("t", "sed -i 's/line 3$/agent/' app.py");
    commit_line(&world, 3, "main");
    let before = world.users_things();
    let task = world.ftl(&SYNC).exits(1).says("ftl edit t").json();
    assert_eq!(world.users_things(), before);
    assert_eq!(
        rows(&task["findings"], &["level", "rule", "path", "line"]),
        ["block unresolved-conflict app.py 3"]
    );
    assert!(
        patched(&world, "app.py").contains("<<<<<<< yours\nmain\n=======\nagent\n>>>>>>> task t\n")
    );
    world.ftl(&["approve", "t", "--allow", "app.py"]).exits(1);
    world
        .ftl(&["sync", "t", "--resolve"])
        .exits(1)
        .says("has no agent");

    let moved = follow_up(&world, "t", "sed -i '/^<<</d' app.py; mv app.py moved.py");
    assert_eq!(moved["unresolved"], json!(["moved.py"]));
    world
        .ftl(&["approve", "t"])
        .exits(1)
        .says("unresolved-conflict");
    follow_up(&world, "t", "mv moved.py app.py; sed -i '/^[=>]/d' app.py");
    world.approve_and_apply("t");
    assert!(world.read("app.py").contains("main\nagent\n"));
}

#[test]
fn conflicts_without_lines_get_markers_too() {
    let world = World::with(&[
        ("mine.txt", "1\n"),
        ("theirs.txt", "2\n"),
        ("logo.png", "\0old"),
    ]);
    world.configure(json!({"policy": {"allow": ["*.png"]}}));
    world.task(
        "t",
        r"rm mine.txt; echo agent > theirs.txt; printf '\0agent' > logo.png; echo x > place",
    );
    world.shell("rm theirs.txt");
    world.commit(&[
        ("mine.txt", "user\n"),
        ("logo.png", "\0user"),
        ("place/in.txt", "in\n"),
    ]);
    let task = world.ftl(&SYNC).exits(1).json();
    assert_eq!(
        task["unresolved"],
        json!([
            "logo.png.ftl-conflict",
            "mine.txt",
            "place~theirs.ftl-conflict",
            "theirs.txt"
        ])
    );
    assert_eq!(
        patched(&world, "mine.txt"),
        "<<<<<<< yours\nuser\n=======\n>>>>>>> task t (no such file)\n"
    );
    assert_eq!(patched(&world, "logo.png"), "\0agent");
    assert_eq!(
        follow_up(&world, "t", "test -e place/in.txt")["unresolved"],
        task["unresolved"]
    );

    edit(&world, r#"rm "$@""#, &["t"]).success();
    assert_eq!(
        changes(&world.show("t")),
        ["modified logo.png", "deleted mine.txt"]
    );
    world.ftl(&["approve", "t"]).success();
}

#[test]
fn a_patch_that_the_user_already_has_becomes_empty() {
    let world = World::new();
    world.task("t", "sed -i 's/line 3$/same/' app.py");
    commit_line(&world, 3, "same");
    assert_eq!(world.ftl(&SYNC).success().json()["state"], "empty");
    world.commit(&[("new.txt", "new\n")]);
    assert_eq!(world.ftl(&SYNC).success().json()["state"], "empty");
    assert_eq!(
        changes(&follow_up(&world, "t", "rm new.txt")),
        ["deleted new.txt"]
    );
}

#[test]
fn a_sync_keeps_withheld_files_and_lets_no_secret_in() {
    let world = World::with(&[(".gitignore", ".env\n"), ("logo.png", "\0old")]);
    world.task("t", r"echo 1 > a.txt; printf '\0agent' > logo.png");
    let secret = made_up("api");
    world.write(".env", format!("API_TOKEN={secret}\n"));
    world.write("settings.py", format!("KEY = '{secret}'\n"));
    world.write("logo.png", "\0user");
    let ran = world.ftl(&SYNC).success().says("with a mask");
    assert_eq!(
        withheld(&ran.says("logo.png is withheld").json()),
        ["logo.png binary"]
    );

    let seen = world.ftl(&[
        "run",
        "--continue",
        "t",
        "--",
        "cat",
        "settings.py",
        "logo.png",
    ]);
    let seen = seen.success().stdout;
    assert!(seen.starts_with("KEY = ") && seen.ends_with("agent") && !seen.contains(&secret));
    assert!(!is_stored(&world, &secret));
    assert_eq!(changes(&world.show("t")), ["added a.txt"]);
}

#[test]
fn a_synced_value_that_becomes_secret_costs_the_sandbox() {
    let world = World::with(&[(".gitignore", ".env\n")]);
    world.task("t", "echo 1 > a.txt");
    let value = made_up("later");
    world.commit(&[("notes.txt", &format!("{value}\n"))]);
    world.ftl(&SYNC).success();
    world.write(".env", format!("API_TOKEN={value}\n"));
    let seen = world.ftl(&["run", "--continue", "t", "--", "cat", "notes.txt"]);
    assert!(!seen.success().says("now secret").stdout.contains(&value));
}

#[test]
fn an_approved_task_is_brought_up_to_date_with_git() {
    let world = World::new();
    world.task("t", "echo 1 > a.txt");
    world.ftl(&["approve", "t"]).success();
    commit_line(&world, 3, "main");
    world.ftl(&SYNC).exits(1).says("git rebase HEAD ftl/t");
    world.shell("git rebase -q HEAD ftl/t; git switch -q main");
    world.approve_and_apply("t");
    world.ftl(&SYNC).exits(1).says("already applied");
}

#[test]
fn claude_code_keeps_its_conversation_across_an_edit_and_a_resolved_sync() {
    let (world, server) = set_up("claude", ANTHROPIC);
    // The request to resolve lists the files, so this name is the script for the model.
    let file = r"@@run sed -i '\,^[<=>],d' @*@@";
    let write = json!({"file_path": format!("/workspace/{file}"), "content": "agent\n"});
    let write = write.to_string().replace('@', r"\u0040");
    let prompt = format!("@@tool Write {write}@@");
    world
        .ftl(&["code", "--name", "t", &prompt])
        .success()
        .says("done turns=1");
    edit(&world, r#"echo edited > "$1""#, &["t"]).success();
    world.commit(&[(file, "user\n")]);
    world.ftl(&["sync", "t"]).exits(1).says("--resolve");

    let ran = world.ftl(&["sync", "t", "--resolve", "--json"]).success();
    assert_eq!(ran.says("done turns=2").json()["findings"], json!([]));
    assert!(server.bodies().contains("Resolve the merge conflicts"));
    assert_eq!(patched(&world, file), "user\nedited\n");

    world.write(file, "newer\n");
    world
        .ftl(&["sync", "t", "--resolve"])
        .success()
        .says("done turns=3");
    assert_eq!(patched(&world, file), "newer\nuser\nedited\n");
}

#[test]
fn markers_that_come_back_block_again() {
    let world = World::new();
    world.task("t", "sed -i 's/line 3$/agent/' app.py");
    commit_line(&world, 3, "main");
    world.ftl(&SYNC).exits(1);
    let resolved = follow_up(&world, "t", "sed -i 's/^[<=>]/#&/' app.py");
    assert_eq!(resolved["findings"], json!([]));
    let again = follow_up(&world, "t", "sed -i 's/^#//' app.py");
    assert_eq!(again["unresolved"], json!(["app.py"]));
    world
        .ftl(&["approve", "t"])
        .exits(1)
        .says("unresolved-conflict");
}

#[test]
fn markers_that_are_quoted_or_were_there_before_do_not_block() {
    let manual = format!("{}<<<<<<< yours\n", numbered(30));
    let world = World::with(&[
        ("kept.md", &manual),
        ("old.md", &manual.replace("line", "row")),
    ]);
    let script = r"echo '>>>>>>> task x' >> kept.md; mv old.md new.md
                   printf '    <<<<<<< yours\n> >>>>>>> task x\n' > quoted.md";
    world.task("t", script);
    world.ftl(&["approve", "t"]).success();
}

#[test]
fn a_sync_spares_the_agents_files_in_a_withheld_folder() {
    let world = World::with(&[(".gitignore", "gen/\n")]);
    world.task("t", "echo 1 > a.txt; mkdir gen; echo agent > gen/both");
    for text in ["first\n", "second\n"] {
        world.commit(&[(".gitignore", ""), ("gen/both", text), ("gen/mine", text)]);
        world.ftl(&SYNC).success().says("gen/both is withheld");
    }
    let seen = world.ftl(&[
        "run",
        "--continue",
        "t",
        "--",
        "cat",
        "gen/both",
        "gen/mine",
    ]);
    assert_eq!(seen.success().stdout, "agent\nsecond\n");
}
