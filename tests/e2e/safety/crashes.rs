//! Kills and full disks. `scripts/soak` tries every step; these try the same few of each command.

use crate::support::{FTL, Ran, World, changes, numbered};

fn sweep(commands: &[&str]) {
    let world = World::without_repository();
    let script = "/scripts/faults/sweep.py";
    let mut command = world.command("/usr/bin/python3");
    command.args([
        "-B",
        &format!("{}{script}", env!("CARGO_MANIFEST_DIR")),
        FTL,
    ]);
    command.args(["--jobs=1", "--landmarks"]);
    command.args(commands.iter().map(|name| format!("--only={name}")));
    assert!(
        Ran::of(&mut command, "")
            .success()
            .stdout
            .contains("; 0 failed")
    );
}

#[test]
fn a_run_survives_a_kill_or_a_full_disk() {
    sweep(&["run", "follow-up"]);
}

#[test]
fn tasks_in_the_background_survive_a_kill_or_a_full_disk() {
    sweep(&["queue", "stop"]);
}

#[test]
fn an_edit_or_a_sync_is_whole_or_not_made() {
    sweep(&["edit", "sync"]);
}

#[test]
fn an_apply_is_whole_or_taken_back() {
    sweep(&["apply", "commit"]);
}

#[test]
fn an_undo_or_a_restore_is_whole_or_taken_back() {
    sweep(&["undo", "restore"]);
}

#[test]
fn approve_reject_and_clean_survive_a_kill_or_a_full_disk() {
    sweep(&["approve", "keep-commits", "reject", "rm", "clean"]);
}

/// Leaves `ftl apply t --commit` as a kill just after it has moved HEAD would.
fn kill_commit_halfway(world: &World) {
    world.task("t", "echo x >> app.py; echo x >> README.md");
    world.shell(
        r#"ftl approve t
        cat > ../bin/git <<'END'
#!/bin/sh
PATH=${PATH#*:}
case " $* " in *" update-ref "*)
    input=$(cat); echo "$input" | git "$@" || exit
    case $input in *"update HEAD"*) kill -9 $PPID; esac; exit 0
esac
exec git "$@"
END
        chmod +x ../bin/git; ftl apply t --commit || :; rm ../bin/git"#,
    );
    assert_eq!(world.git(&["rev-list", "--count", "HEAD"]), "2\n");
}

#[test]
fn taking_back_a_killed_apply_keeps_what_the_user_has_edited_since() {
    let world = World::new();
    kill_commit_halfway(&world);
    world.write("README.md", "mine\n");
    let ran = world.ftl(&["list"]).success();
    ran.says("has been taken back").says("README.md stays");
    assert_eq!(world.git(&["status", "--short"]), " M README.md\n");
    assert_eq!(world.git(&["rev-list", "--count", "HEAD"]), "1\n");
    assert_eq!(world.read("README.md"), "mine\n");
}

#[test]
fn tab_completion_leaves_a_killed_apply_for_a_real_command() {
    let world = World::new();
    kill_commit_halfway(&world);
    let before = world.fingerprint(&[]);
    let arguments = ["completions", "bash", "--complete=", "--", "show"];
    assert!(world.ftl(&arguments).success().stdout.starts_with("t\t"));
    assert_eq!(world.fingerprint(&[]), before);
    world.ftl(&["list"]).success().says("was cut short");
}

#[test]
fn undo_after_a_kill_takes_back_no_earlier_step() {
    let world = World::new();
    world.task("first", "echo x > first");
    world.approve_and_apply("first");
    kill_commit_halfway(&world);
    world.ftl(&["undo"]).success().says("has been taken back");
    assert_eq!(world.git(&["status", "--short"]), "?? first\n");
}

#[test]
fn a_lock_that_a_killed_git_left_on_ftls_refs_is_broken() {
    let world = World::new();
    world.task("t", "echo x > x");
    world.shell(
        "mkdir -p .git/refs/heads/ftl
        touch -d '1 minute ago' .git/refs/ftl/tasks/t.lock .git/refs/heads/ftl/t.lock",
    );
    world.approve_and_apply("t");
    assert_eq!(world.shell("find .git -name '*.lock'"), "");
}

#[test]
fn an_agent_that_really_fills_the_disk_loses_nothing() {
    let world = World::new();
    // The repository and FTL's home share a disk of 8 MB, which later gets more room.
    world.write(
        "../script",
        r#"mkdir ../disk; mount -t tmpfs -o size=8m none ../disk
        cp -r . ../disk/project; cd ../disk/project; export FTL_HOME=$PWD/../home
        ftl run --name t -- sh -c 'echo work > work.txt; head -c 20m /dev/zero > large.pyc' && exit 1
        mount -o remount,size=64m "$(dirname "$PWD")"
        git fsck --strict >&2; git diff --exit-code; ftl show t --json"#,
    );
    let task = world.with_mounts(". ../script");
    let task = task.success().json();
    assert_eq!(changes(&task), ["added work.txt"]);
    assert!(task["summary"].as_str().unwrap().contains("nearly full"));
}

#[test]
fn work_that_is_only_in_the_agents_git_can_be_brought_out() {
    let world = World::new();
    for (name, hide, show) in [
        ("stashed", "git stash -q", "git stash pop"),
        (
            "aside",
            "git switch -qc side; git commit -qam work; git switch -q -",
            "git switch side",
        ),
    ] {
        let task = world.task(name, &format!("echo x >> app.py; {hide}"));
        assert_eq!(task["state"], "empty");
        world.shell(&format!("ftl run --continue {name} -- {show}"));
        assert_eq!(changes(&world.show(name)), ["modified app.py"]);
    }
}

#[test]
fn what_a_killed_restore_overwrote_outlives_a_later_edit() {
    let world = World::new();
    world.task("t", "touch x");
    let mine = numbered(20).replace("line 1\n", "uncommitted\n");
    world.write("app.py", &mine);
    // The first ref that it moves opens the journal's entry, and the second would close it.
    world.shell(
        r#"cat > ../bin/git <<'END'
#!/bin/sh
PATH=${PATH#*:}
case " $* " in *" update-ref "*) mkdir ~/once 2>/dev/null || { kill -9 $PPID; exit; }; esac
exec git "$@"
END
        chmod +x ../bin/git; ftl snapshots restore t -y || :; rm ../bin/git; echo since >> app.py"#,
    );
    assert_eq!(world.read("app.py"), numbered(20) + "since\n");
    let said = world.ftl(&["list"]).success().stderr;
    let command = said.split('`').find(|part| part.starts_with("git show"));
    world.git(&["gc", "--quiet", "--prune=now"]);
    assert_eq!(
        world.shell(&command.unwrap().replace("PATH", "app.py")),
        mine
    );
    world.ftl(&["undo"]).exits(1).says("nothing to undo");
}

#[test]
fn a_sandbox_that_was_half_made_anew_is_made_again() {
    let world = World::new();
    let task = world.task("t", "echo work > x");
    let folder = format!("~/.ftl/tasks/{}", task["id"].as_str().unwrap());
    world.shell(&format!(
        "chmod -R u+rwX {folder}; rm -r {folder}; mkdir -p {folder}/upper; touch {folder}/lock"
    ));
    let ran = world.ftl(&["run", "--continue", "t", "--", "cat", "x"]);
    assert_eq!(ran.success().stdout, "work\n");
}
