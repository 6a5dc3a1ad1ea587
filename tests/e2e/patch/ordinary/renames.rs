//! Files that the agent and the user rename, delete and bring back.

use super::{EDIT, approved, follow_up};
use crate::support::{World, numbered};

#[test]
fn a_rename_that_is_taken_back_conflicts_with_the_users_own() {
    let world = approved("mv app.py theirs.py; echo n > new");
    world.shell("ftl apply t; mv theirs.py mine.py");
    follow_up(&world, "mv theirs.py app.py");
    world.ftl(&["apply", "t"]).exits(1).says("conflict");
}

#[test]
fn a_deleted_file_comes_back_whatever_it_was_called() {
    for scripts in [
        ["mv app.py b.py", "rm b.py", "seq 30 > app.py"],
        ["rm app.py", "seq 30 > b.py", "mv b.py app.py"],
    ] {
        let world = approved(&format!("{}; echo n > new", scripts[0]));
        world.ftl(&["apply", "t"]).success();
        follow_up(&world, scripts[1]);
        if scripts[1].starts_with("rm") {
            world.ftl(&["apply", "t"]).success();
        }
        follow_up(&world, scripts[2]);
        world.shell("ftl apply t; seq 30 | cmp - app.py; test ! -e b.py");
    }
}

#[test]
fn both_halves_of_an_uncommitted_rename_go_beneath_the_patch() {
    let edited = numbered(20).replace("line 3\n", "three\n");
    for script in [&EDIT.replace("app.py", "main.py"), "rm main.py"] {
        let world = World::new();
        world.shell("mv app.py main.py; rm README.md");
        world.task("t", script);
        world.ftl(&["approve", "t"]).success();
        let names = world.git(&["ls-tree", "--name-only", "ftl/t^"]);
        assert_eq!(Vec::from_iter(names.lines()), ["README.md", "main.py"]);
        world.ftl(&["apply", "t"]).success();
        let now = std::fs::read_to_string(world.path("main.py")).ok();
        assert_eq!(now.as_ref(), script.starts_with("sed").then_some(&edited));
    }
}

/// Runs `script` on `ftl/t` in a working tree of its own, and commits what it changes.
fn commit_by_hand(world: &World, script: &str) {
    world.shell(&format!(
        "test -d ../aside || git worktree add -q --detach ../aside
        cd ../aside
        git switch -q ftl/t
        {script}
        git add -A
        git commit -qm 'by hand'
        git switch -q --detach"
    ));
}

/// The user makes uncommitted changes, `t` builds on them and is approved, and the user then
/// changes its branch.
fn changed_on_the_branch(uncommitted: &str, task: &str, by_hand: &str) -> World {
    let world = World::new();
    world.shell(uncommitted);
    world.task("t", task);
    world.ftl(&["approve", "t"]).success();
    commit_by_hand(&world, by_hand);
    world
}

/// `t` edits the untracked file `notes`, which the user has then renamed on the branch.
fn untracked_file_renamed_on_the_branch() -> World {
    let task = "echo 10 >> notes; echo doc > doc";
    changed_on_the_branch("seq 9 > notes", task, "mv notes util")
}

#[test]
fn the_users_own_rename_beneath_a_renewed_change_gives_way_to_their_next_one() {
    let task = EDIT.replace("app.py", "first.py");
    let world = changed_on_the_branch("mv app.py first.py", &task, "echo hand > hand");
    follow_up(&world, "sed -i 's/^line 15$/fifteen/' first.py");
    world.ftl(&["apply", "t"]).success();
    let approved = world.read("first.py");
    assert!(approved.contains("three") && approved.contains("fifteen"));

    world.shell("git stash -qu; mv app.py second.py");
    world.ftl(&["apply", "t"]).success();
    assert_eq!(world.read("second.py"), approved);
    assert_eq!(world.shell("ls"), "README.md\nhand\nsecond.py\n");
}

#[test]
fn a_skip_of_the_new_name_takes_back_a_rename_by_hand() {
    let world = untracked_file_renamed_on_the_branch();
    world.ftl(&["approve", "t", "--skip", "util"]).success();
    world.ftl(&["apply", "t"]).success();
    assert_eq!(world.read("notes"), world.shell("seq 10"));
    assert!(!world.path("util").exists());
}

#[test]
fn a_skip_of_uncommitted_work_is_refused_after_an_approved_rename_by_hand() {
    let world = untracked_file_renamed_on_the_branch();
    world.ftl(&["approve", "t"]).success();
    commit_by_hand(&world, "echo hand > hand");
    let ran = world.ftl(&["approve", "t", "--skip", "util"]);
    ran.exits(1).says("uncommitted work").says("notes");
}

#[test]
fn a_skip_of_uncommitted_work_is_refused_under_the_name_that_a_rebase_gave_it() {
    // In the second case, only the two bases are alike enough for git to see the rename.
    for (agents_edit, mains_edit) in [
        ("true", "true"),
        ("sed -i 20,90d list", "seq 201 240 >> new"),
    ] {
        let world = World::new();
        world.shell("seq 100 > list; git add list; git commit -qm list; sed -i 3s/$/mine/ list");
        world.task(
            "t",
            &format!("sed -i s/mine/ours/ list; {agents_edit}; echo doc > doc"),
        );
        world.shell(&format!(
            "ftl approve t
            git stash -q
            git mv list new
            {mains_edit}
            git commit -qam rename
            git worktree add -q ../aside ftl/t
            cd ../aside
            git rebase -q main
            git switch -q --detach"
        ));
        let ran = world.ftl(&["approve", "t", "--skip", "new"]);
        ran.exits(1).says("uncommitted work").says("list");

        // The rename is still known once an approval has moved the task to the new base.
        commit_by_hand(&world, "echo first > first");
        world.ftl(&["approve", "t"]).success();
        commit_by_hand(&world, "echo second > second");
        let ran = world.ftl(&["approve", "t", "--skip", "new"]);
        ran.exits(1).says("uncommitted work").says("list");
    }
}

#[test]
fn a_skip_that_removes_a_new_folder_must_name_each_move_into_it() {
    let world = changed_on_the_branch(
        "seq 9 > util; seq 20 29 > helper",
        "echo 10 >> util; echo 30 >> helper",
        "mv util main; mkdir util; mv main helper util",
    );
    let ran = world.ftl(&["approve", "t", "--skip", "util/main"]);
    ran.exits(1).says("`util/helper` is in its way");
    world.shell("ftl approve t --skip util/main --skip util/helper; ftl apply t");
    assert_eq!(world.read("util"), world.shell("seq 10"));
    assert_eq!(world.read("helper"), world.shell("seq 20 30"));
}

#[test]
fn a_skip_is_refused_when_a_file_has_replaced_the_folder_that_it_would_bring_back() {
    let world = changed_on_the_branch(
        "mkdir util; seq 9 > util/main; seq 20 29 > util/helper",
        "echo 10 >> util/main; echo 30 >> util/helper",
        "mv util/main util/helper .; rmdir util; mv main util",
    );
    let ran = world.ftl(&["approve", "t", "--skip", "helper"]);
    ran.exits(1).says("`util` is in its way");
    world.shell("ftl approve t --skip helper --skip util; ftl apply t");
    assert_eq!(world.read("util/main"), world.shell("seq 10"));
    assert_eq!(world.read("util/helper"), world.shell("seq 20 30"));
}

#[test]
fn a_skip_is_refused_when_a_folder_has_replaced_the_file_that_it_would_bring_back() {
    let world = untracked_file_renamed_on_the_branch();
    commit_by_hand(&world, "mkdir notes; echo by hand > notes/new");
    let ran = world.ftl(&["approve", "t", "--skip", "util"]);
    ran.exits(1).says("`notes/new` is in its way");
    world.shell("ftl approve t --skip util --skip notes/new; ftl apply t");
    assert_eq!(world.read("notes"), world.shell("seq 10"));
}
