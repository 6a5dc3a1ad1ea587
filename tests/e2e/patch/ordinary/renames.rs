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

/// `t` edits the untracked file `notes`, which the user has then renamed on the branch.
fn untracked_file_renamed_on_the_branch() -> World {
    let world = World::new();
    world.shell("seq 9 > notes");
    world.task("t", "echo 10 >> notes; echo doc > doc");
    world.shell(
        "ftl approve t; git worktree add -q ../aside ftl/t
        cd ../aside; git mv notes util; git commit -qm rename; git switch -q --detach",
    );
    world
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
    world.shell(
        "ftl approve t; cd ../aside; git switch -q ftl/t
        echo hand > hand; git add hand; git commit -qm hand; git switch -q --detach",
    );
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
        world.shell(
            "add_by_hand() {
                git switch -q ftl/t
                echo $1 > $1
                git add $1
                git commit -qm $1
                git switch -q --detach
            }
            (cd ../aside; add_by_hand first)
            ftl approve t
            (cd ../aside; add_by_hand second)",
        );
        let ran = world.ftl(&["approve", "t", "--skip", "new"]);
        ran.exits(1).says("uncommitted work").says("list");
    }
}

#[test]
fn a_skip_that_removes_a_new_folder_must_name_each_move_into_it() {
    let world = World::new();
    world.shell("seq 9 > util; seq 20 29 > helper");
    world.task("t", "echo 10 >> util; echo 30 >> helper");
    world.shell(
        "ftl approve t
        git worktree add -q ../aside ftl/t
        cd ../aside
        mv util main
        mkdir util
        mv main helper util
        git add -A
        git commit -qm move
        git switch -q --detach",
    );
    let ran = world.ftl(&["approve", "t", "--skip", "util/main"]);
    ran.exits(1).says("`util/helper` is in its way");
    world.shell("ftl approve t --skip util/main --skip util/helper; ftl apply t");
    assert_eq!(world.read("util"), world.shell("seq 10"));
    assert_eq!(world.read("helper"), world.shell("seq 20 30"));
}

#[test]
fn a_skip_is_refused_when_a_file_has_replaced_the_folder_that_it_would_bring_back() {
    let world = World::new();
    world.shell("mkdir util; seq 9 > util/main; seq 20 29 > util/helper");
    world.task("t", "echo 10 >> util/main; echo 30 >> util/helper");
    world.shell(
        "ftl approve t
        git worktree add -q ../aside ftl/t
        cd ../aside
        mv util/main util/helper .
        rmdir util
        mv main util
        git add -A
        git commit -qm move
        git switch -q --detach",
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
    world.shell(
        "cd ../aside
        git switch -q ftl/t
        mkdir notes
        echo by hand > notes/new
        git add notes
        git commit -qm folder
        git switch -q --detach",
    );
    let ran = world.ftl(&["approve", "t", "--skip", "util"]);
    ran.exits(1).says("`notes/new` is in its way");
    world.shell("ftl approve t --skip util --skip notes/new; ftl apply t");
    assert_eq!(world.read("notes"), world.shell("seq 10"));
}
