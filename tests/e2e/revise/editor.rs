//! Editing copies of a task's files.

use std::fs;

use serde_json::json;

use super::{edit, install, is_stored, patched};
use crate::conformance::turns::follow_up;
use crate::support::{FTL, Ran, World, changes, made_up, rows, withheld};

/// Returns the folder in which a failed edit says that it has left the copies.
fn kept_folder(ran: &Ran) -> String {
    let (_, rest) = ran.stderr.split_once("your edits are kept in ").unwrap();
    rest.lines().next().unwrap().into()
}

#[test]
fn an_edit_is_gated_and_tested_again() {
    let world = World::new();
    world.configure(json!({"test": "grep -q 42 a.py"}));
    let first = world.task("t", "echo 'A = 1' > a.py; echo b > b.py");
    assert_eq!(rows(&first["tests"], &["result"]), ["failed"]);
    let before = world.users_things();

    let ran = edit(
        &world,
        r#"sed -i s/1/42/ "$1"; rm "$2"; echo noise"#,
        &["t", "--json"],
    );
    let task = ran.success().json();
    assert_eq!(task["state"], "pending");
    assert_eq!(changes(&task), ["added a.py"]);
    assert_eq!(rows(&task["tests"], &["result"]), ["passed"]);
    assert_eq!(task["replaced"], json!([first["commit"]]));
    assert_eq!(world.users_things(), before);

    edit(
        &world,
        r#"echo 'on: push' > "$1""#,
        &["t", ".github/workflows/ci.yml"],
    )
    .success();
    world.ftl(&["approve", "t"]).exits(1).says("ci.yml");
    let emptied = edit(&world, r#"rm "$@""#, &["t", "--json"])
        .success()
        .json();
    assert_eq!(
        [&emptied["state"], &emptied["tests"]],
        [&json!("empty"), &json!([])]
    );
    assert_eq!(
        follow_up(&world, "t", "test ! -e .github")["state"],
        "empty"
    );
}

#[test]
fn an_edit_of_an_approved_task_is_a_new_round() {
    let world = World::new();
    world.task("t", "echo 1 > a.txt");
    world.ftl(&["approve", "t"]).success();
    edit(&world, "true", &["t"]).success().says("no new edits");
    assert_eq!(world.show("t")["state"], "approved");

    let task = edit(&world, r#"echo 2 > "$1""#, &["t", "--json"])
        .success()
        .json();
    assert_eq!(changes(&task), ["modified a.txt"]);
    follow_up(&world, "t", "cp a.txt b.txt");
    world.approve_and_apply("t");
    assert_eq!([world.read("a.txt"), world.read("b.txt")], ["2\n"; 2]);
    assert_eq!(world.git(&["rev-list", "--count", "main..ftl/t"]), "2\n");
}

#[test]
fn an_edit_keeps_what_the_user_has_added_to_the_branch() {
    let world = World::new();
    world.task("t", "echo 1 > a.txt");
    world.ftl(&["approve", "t"]).success();
    world.git(&["switch", "--quiet", "ftl/t"]);
    world.commit(&[("mine.txt", "mine\n")]);
    world.git(&["switch", "--quiet", "main"]);
    world.ftl(&["approve", "t"]).success();

    edit(&world, r#"echo 2 > "$1""#, &["t", "a.txt"]).success();
    assert_eq!(
        changes(&follow_up(&world, "t", "test -e mine.txt")),
        ["modified a.txt"]
    );
}

#[test]
fn a_task_whose_sandbox_is_gone_can_be_edited() {
    let world = World::new();
    world.task("t", "echo 1 > a.txt");
    world.shell("chmod -R u+rwX ../home/.ftl/tasks; rm -r ../home/.ftl/tasks/*");
    edit(&world, r#"echo 2 > "$1""#, &["t"]).success();
    follow_up(&world, "t", "cp a.txt b.txt");
    assert_eq!(patched(&world, "b.txt"), "2\n");
}

#[test]
fn the_agents_names_mean_nothing_to_the_editor() {
    let world = World::new();
    world.task(
        "t",
        r"mkdir .vscode; for name in ./-c '+!id' .exrc .vscode/tasks.json 'a $(id).py' x.code-workspace
          do echo 1 > $(echo $name | tr -d ' '); done; ln -s app.py link",
    );
    let script = r#"for f; do case $f in /*) test -f "$f"; test ! -L "$f";; *) exit 1;; esac; done
                    LC_ALL=C ls -A "$(dirname "$1")" > ../names; stat -c %a "$(dirname "$1")" >> ../names"#;
    edit(&world, script, &["t"]).success();
    assert_eq!(
        Vec::from_iter(world.read("../names").lines()),
        [
            "1-__id",
            "2--c",
            "3-.exrc",
            "4-.vscode_tasks.json",
            "5-a__id_.py",
            "6-x.code-workspace.txt",
            "700"
        ]
    );
}

#[test]
fn a_failed_editor_loses_nothing() {
    let world = World::new();
    let task = world.task("t", "echo 1 > a.txt");
    let ran = edit(&world, r#"echo 2 > "$1"; exit 7"#, &["t"])
        .exits(1)
        .says("failed");
    assert_eq!(world.show("t"), task);
    let folder = kept_folder(&ran);
    edit(&world, "true", &["t"]).success().says(&folder);

    world.ftl(&["edit", "t", "--from", &folder]).success();
    assert_eq!(patched(&world, "a.txt"), "2\n");
    assert!(!fs::exists(folder).unwrap());
}

#[test]
fn a_turn_during_the_edit_is_not_overwritten() {
    let world = World::new();
    world.task("t", "sed -i 's/line 1$/first/' app.py");
    let script = r#"sed -i 's/line 9$/mine/' "$1"
                    ftl run --continue t -- sed -i 's/line 18$/later/' app.py"#;
    let ran = edit(&world, script, &["t"])
        .exits(1)
        .says("another command changed `t`");
    assert!(!patched(&world, "app.py").contains("mine"));
    world
        .ftl(&["edit", "t", "--from", &kept_folder(&ran)])
        .success();
    let text = patched(&world, "app.py");
    assert!(
        ["first", "mine", "later"]
            .iter()
            .all(|word| text.contains(word)),
        "{text}"
    );
}

#[test]
fn a_kill_before_the_workspace_is_written_loses_no_edit() {
    let world = World::new();
    world.task("t", "echo 1 > a.txt; echo old > b.txt");
    // Ends the FTL that called it, as soon as that has saved the record.
    let git = r#"/usr/bin/git "$@"; code=$?
                 case "$*" in *update-ref*) test -z "$DIE" || kill -9 $PPID;; esac; exit $code"#;
    install(&world, "git", git);
    let mut command = world.command(FTL);
    command
        .env("DIE", "1")
        .env("GIT_EDITOR", r#"f() { echo 2 > "$1"; rm "$2"; }; f"#);
    Ran::of(command.args(["edit", "t"]), "").exits(-1);

    assert_eq!(patched(&world, "a.txt"), "2\n");
    let script = "test $(cat a.txt) = 2";
    let forks = world.ftl(&["fork", "t", "--json", "--", "sh", "-c", script]);
    assert_eq!(changes(&forks.success().json()[0]), ["added a.txt"]);
    assert_eq!(changes(&follow_up(&world, "t", script)), ["added a.txt"]);
}

#[test]
fn a_secret_in_an_edit_reaches_neither_git_nor_the_sandbox() {
    let world = World::with(&[(".gitignore", ".env\n")]);
    let secret = made_up("api");
    world.write(".env", format!("API_TOKEN={secret}\n"));
    world.task("t", "echo 1 > a.txt");
    let script = format!(r#"echo 'key {secret}' >> "$1""#);
    let task = edit(&world, &script, &["t", "--json"])
        .success()
        .says("with a mask")
        .json();
    assert_eq!(
        rows(&task["findings"], &["level", "rule"]),
        ["block shadow-credential", "hold masked-secret"]
    );
    let seen = world
        .ftl(&["run", "--continue", "t", "--", "cat", "a.txt"])
        .success();
    assert!(seen.stdout.starts_with("1\nkey ") && !seen.stdout.contains(&secret));
    assert!(!is_stored(&world, &secret));
}

#[test]
fn a_block_stays_until_its_line_is_gone() {
    let world = World::with(&[(".gitignore", ".env\n")]);
    world.write(".env", format!("API_TOKEN={}\n", made_up("api")));
    world.task("t", r#"echo "$API_TOKEN" > a.txt"#);
    let task = edit(&world, r#"sed -i '1i first' "$1""#, &["t", "--json"])
        .success()
        .json();
    assert_eq!(
        rows(&task["findings"], &["rule", "line"]),
        ["shadow-credential 2"]
    );
    edit(&world, r#"sed -i 2d "$1""#, &["t"]).success();
    world.ftl(&["approve", "t"]).success();
}

#[test]
fn bad_input_names_the_next_step() {
    let world = World::new();
    let task = world.task("t", r"ln -s app.py link; printf '\0' > logo.png");
    assert_eq!(withheld(&task), ["logo.png binary"]);
    for (arguments, code, text) in [
        (&["nobody"][..], 2, "ftl list"),
        (&["t"], 2, "ftl edit t PATH"),
        (&["t", "link"], 2, "not a text file"),
        (&["t", "../elsewhere"], 2, "not in the project"),
        (&["t", ".env"], 1, "the gate withholds"),
        (&["t", "--from", "nowhere"], 2, "there is no folder"),
        (&["t", "--from", "."], 2, "not a worktree of `t`"),
    ] {
        edit(&world, "exit 9", arguments).exits(code).says(text);
    }
    world
        .ftl(&["edit", "t", "app.py"])
        .exits(4)
        .says("core.editor");
    assert_eq!(world.show("t"), task);
    world.ftl(&["reject", "t"]).success();
    edit(&world, "exit 9", &["t", "app.py"])
        .exits(1)
        .says("rejected");
}

#[test]
fn a_file_that_an_approval_skipped_can_be_edited() {
    let world = World::new();
    world.task("t", "touch new; echo theirs >> README.md");
    world
        .ftl(&["approve", "t", "--skip", "README.md"])
        .success();
    edit(&world, "echo mine >> \"$1\"", &["t", "README.md"]).success();
    assert_eq!(patched(&world, "README.md"), "# App\nmine\n");
}
