//! Approving a branch again, after the user has changed it.

use super::{EDIT, approved, assert_approved, follow_up, on_branch};
use crate::support::terminal::Terminal;
use crate::support::{World, changes, numbered};

const REWORD: &str = "git log -1 --format=%B | sed '1s/^/Again: /' | git commit -q --amend -F -";
const BY_HAND: &str = "echo hand > hand; git add hand; git commit -qm 'By hand'";

#[test]
fn a_rebase_onto_a_feature_branch_leaves_its_commits_alone() {
    let world = World::new();
    world.git(&["switch", "-qc", "feat"]);
    world.task("t", EDIT);
    world.ftl(&["approve", "t"]).success();
    world.commit(&[("feature", "x\n")]);
    world.shell(&format!(
        "git branch backup ftl/t; git rebase -q feat ftl/t; {BY_HAND}; ftl approve t
        git merge-base --is-ancestor feat ftl/t"
    ));
    assert_approved(&world, "feat..ftl/t");
    assert_eq!(changes(&world.show("t")), ["modified app.py", "added hand"]);
}

/// `origin/main` has the first round of `t` and one commit more, and `main` has neither.
fn merged_elsewhere(merge: &str, then: &str) -> World {
    let world = approved(EDIT);
    world.shell(&format!(
        "git switch -q --detach; {merge}; {then}; git add -A; git commit -qm theirs
        git update-ref refs/remotes/origin/main HEAD; git switch -q main"
    ));
    world
}

#[test]
fn a_round_that_another_line_has_merged_still_lands_here() {
    for (merge, update) in [
        ("git merge -q ftl/t", "true"),
        ("git merge -q ftl/t", "git merge -q origin/main"),
        ("git merge -q --squash ftl/t", "git rebase -q origin/main"),
    ] {
        let world = merged_elsewhere(merge, "echo x > theirs");
        on_branch(&world, &format!("{update}; {BY_HAND}"));
        world.shell("ftl approve t; ftl apply t; test -e hand; test ! -e theirs");
        let expected = numbered(20).replace("line 3\n", "three\n");
        assert_eq!(world.read("app.py"), expected, "{merge}; {update}");

        world.git(&["stash", "-qu"]);
        on_branch(
            &world,
            "git checkout -q main app.py; git commit -qm 'Take it back'",
        );
        world.shell("git stash pop -q; ftl approve t; ftl apply t; test -e hand");
        assert_eq!(world.read("app.py"), numbered(20), "{merge}; {update}");
    }
}

#[test]
fn a_round_that_another_line_has_merged_and_edited_waits_for_that_line() {
    let world = merged_elsewhere("git merge -q ftl/t", "sed -i s/three/drei/ app.py");
    on_branch(&world, &format!("git merge -q origin/main; {BY_HAND}"));
    world.ftl(&["approve", "t"]).success();
    world.ftl(&["apply", "t"]).exits(1).says("up to date");
    world.shell("git merge -q origin/main; ftl apply t; test -e hand; grep -q drei app.py");
}

#[test]
fn a_skip_drops_only_the_difference_that_was_shown() {
    let world = approved(EDIT);
    on_branch(
        &world,
        &format!("echo more >> app.py; git add app.py; {BY_HAND}"),
    );
    let mut terminal = Terminal::start(&world, &["review", "t"]);
    terminal.expect("\x1b[?1049h").expect("only what differs");
    terminal.press("n").expect("file 1 of 2");
    terminal.press("s").expect("Skipped app.py");
    terminal.press("a").exits(0);
    let expected = numbered(20).replace("line 3\n", "three\n");
    assert_eq!(world.git(&["show", "ftl/t:app.py"]), expected);
    assert_eq!(world.read("app.py"), expected);
    assert_eq!(world.read("hand"), "hand\n");
}

#[test]
fn a_follow_up_after_a_renewal_drops_no_withheld_file_unasked() {
    let world = approved(&format!(
        r"{EDIT}; printf '\0' > logo.png; mkdir node_modules; echo fix > node_modules/a.js"
    ));
    on_branch(&world, BY_HAND);
    world.ftl(&["approve", "t"]).success();
    world
        .ftl(&["run", "--continue", "t", "true"])
        .exits(1)
        .says("logo.png")
        .says("node_modules/")
        .says("--withheld");
    world.shell(
        "ftl export t --withheld ../saved; test -e ../saved/logo.png.withheld
        ftl run --fresh --continue t -- test -e hand",
    );
    follow_up(&world, "cp hand copy");
}

#[test]
fn a_cache_does_not_stop_a_follow_up_after_a_renewal() {
    let world = approved(&format!(
        "{EDIT}; mkdir __pycache__; echo x > __pycache__/app.pyc"
    ));
    on_branch(&world, BY_HAND);
    world.ftl(&["approve", "t"]).success();
    follow_up(
        &world,
        "test -e hand; test ! -e __pycache__; echo doc > doc",
    );
}

#[test]
fn only_a_record_with_a_round_from_its_branch_has_the_second_format() {
    let world = approved(EDIT);
    let stored_version = || {
        let record = world.git(&["show", "refs/ftl/tasks/t:task.json"]);
        serde_json::from_str::<serde_json::Value>(&record).unwrap()["version"].clone()
    };
    assert_eq!(stored_version(), 1);
    on_branch(&world, BY_HAND);
    world.ftl(&["approve", "t"]).success();
    assert_eq!(stored_version(), 2);
    follow_up(&world, "cp hand copy");
    assert_eq!(stored_version(), 2);
    assert_eq!(world.show("t")["version"], 1);
}

#[test]
fn a_side_branch_that_is_merged_in_needs_approval_and_then_lands() {
    let world = approved(EDIT);
    world.shell(&format!(
        "git switch -qc side; {BY_HAND}; git switch -q main"
    ));
    on_branch(&world, "git merge -q --no-edit side");
    world.ftl(&["apply", "t"]).exits(1).says("moved");
    world.approve_and_apply("t");
    assert_eq!(world.read("hand"), "hand\n");
}

#[test]
fn skipping_a_folder_drops_its_files_that_were_not_edited_by_hand() {
    let world = approved("mkdir lib; echo a > lib/a; echo b > lib/b; echo c > c");
    on_branch(&world, "echo more >> lib/a; git commit -qam more");
    world.shell("ftl approve t --skip lib; ftl apply t; test -e c; test ! -e lib/b");
}

#[test]
fn a_reworded_take_back_of_a_committed_round_still_counts() {
    let world = approved(EDIT);
    world.ftl(&["apply", "t", "--commit"]).success();
    follow_up(&world, "sed -i 's/^three$/line 3/' app.py");
    on_branch(&world, REWORD);
    world.ftl(&["apply", "t"]).success();
    assert_eq!(world.read("app.py"), numbered(20));
}

/// `t` is approved, and removes an uncommitted line and file. `../aside` has its branch.
fn removing_uncommitted_work() -> World {
    let world = World::new();
    world.shell("echo 'SKIP_AUTH = True' >> app.py; echo x > scratch");
    world.task(
        "t",
        &format!("{EDIT}; sed -i /SKIP_AUTH/d app.py; rm scratch"),
    );
    world.shell("ftl approve t; git worktree add -q ../aside ftl/t");
    world
}

#[test]
fn uncommitted_work_that_was_removed_can_come_back() {
    let world = removing_uncommitted_work();
    world.shell(&format!(
        "ftl apply t; echo 'SKIP_AUTH = True' >> app.py
        (cd ../aside; echo x > scratch; git add scratch; {BY_HAND}); ftl approve t; ftl apply t"
    ));
    assert_eq!(world.read("scratch"), "x\n");
    assert!(world.read("app.py").contains("SKIP_AUTH"));
}

#[test]
fn a_round_that_main_has_reverted_is_not_applied_again_unasked() {
    let world = approved(EDIT);
    world.shell("ftl apply t --commit");
    follow_up(&world, "echo doc > doc");
    world.shell("git revert --no-edit HEAD");
    on_branch(&world, "git rebase -q main");
    world.ftl(&["apply", "t"]).exits(1).says("moved");
}

#[test]
fn a_rebase_that_leaves_nothing_claims_no_commit_of_main() {
    let world = approved(EDIT);
    world.shell("ftl apply t --commit");
    follow_up(&world, "echo doc > doc");
    world.shell("ftl apply t; echo mine > mine; git add -A; git commit -qm work");
    on_branch(&world, "git rebase -q main");
    world.shell("ftl approve t; git merge-base --is-ancestor main ftl/t");
}

#[test]
fn a_removal_of_uncommitted_work_outlives_a_renewal() {
    let world = removing_uncommitted_work();
    world.shell(&format!(
        "(cd ../aside; {BY_HAND}); ftl approve t; ftl apply t; test ! -e scratch; test -e hand"
    ));
    let expected = numbered(20).replace("line 3\n", "three\n");
    assert_eq!(world.read("app.py"), expected);
}

#[test]
fn removed_work_that_the_new_base_has_does_not_come_back() {
    let world = removing_uncommitted_work();
    world.shell(&format!(
        "git add -A; git commit -qm work; ftl apply t; (cd ../aside; git rebase -q main; {BY_HAND})
        ftl approve t; ftl apply t; test ! -e scratch; test -e hand"
    ));
    assert!(!world.read("app.py").contains("SKIP_AUTH"));
}

#[test]
fn a_renewal_refuses_a_skip_that_could_drop_uncommitted_work() {
    for (script, skip, named) in [
        ("sed -i s/mine/three/ app.py", "app.py", "app.py"),
        ("rm lib/scratch; seq 9 > lib/a", "lib", "lib/scratch"),
        ("mv lib/scratch lib/new", "lib/new", "lib/scratch"),
    ] {
        let world = World::new();
        world.shell("sed -i 's/^line 3$/mine/' app.py; mkdir lib; echo x > lib/scratch");
        world.task("t", &format!("{script}; echo doc > doc"));
        world.shell(&format!(
            "ftl approve t; git worktree add -q ../aside ftl/t
            cd ../aside; {BY_HAND}; git switch -q --detach"
        ));
        let ran = world.ftl(&["approve", "t", "--skip", skip]);
        ran.exits(1).says("uncommitted work").says(named);
        world.ftl(&["approve", "t", "--skip", "doc"]).success();
    }
}

#[test]
fn a_merged_branch_whose_first_commit_lost_its_trailers_is_exported_whole() {
    let world = approved(EDIT);
    follow_up(&world, "echo doc > doc");
    world.shell(
        "git cherry-pick -n ftl/t^; git commit -qm mine; git cherry-pick ftl/t; git branch -f ftl/t",
    );
    let mails = world.ftl(&["export", "t"]).success().stdout;
    assert!(
        mails.contains("+three") && mails.contains("+doc"),
        "{mails}"
    );
}

#[test]
fn a_reworded_branch_that_main_has_merged_still_has_a_worktree() {
    let world = approved(EDIT);
    on_branch(&world, REWORD);
    world.shell("git merge -q ftl/t; ftl worktree t ../tree; grep -q three ../tree/app.py");
}

#[test]
fn a_skip_of_uncommitted_work_is_refused_under_a_later_name_too() {
    let world = World::new();
    world.shell("seq 9 > notes");
    world.task("t", "echo 10 >> notes");
    world.ftl(&["approve", "t"]).success();
    follow_up(&world, "mv notes util");
    world.shell(&format!(
        "git worktree add -q ../aside ftl/t; cd ../aside; {BY_HAND}; git switch -q --detach"
    ));
    let ran = world.ftl(&["approve", "t", "--skip", "util"]);
    ran.exits(1).says("uncommitted work").says("notes");
}

#[test]
fn a_branch_that_was_rebased_renewed_and_merged_still_has_a_worktree() {
    let world = approved(EDIT);
    world.shell("sed -i 's/^line 15$/mine/' app.py; git commit -qam mine");
    on_branch(&world, "git rebase -q main");
    world.shell("ftl approve t; git merge -q ftl/t; ftl worktree t ../tree");
    assert!(world.read("../tree/app.py").contains("three"));
}

#[test]
fn a_renewal_counts_where_main_has_deleted_the_file_that_the_branch_brings_back() {
    let world = approved("rm app.py");
    world.shell("git rm -q app.py; git commit -qm gone");
    follow_up(&world, "seq 9 > app.py");
    on_branch(&world, "git rebase -q main");
    let reviewed = world.ftl_with_input(&["review", "t"], "q\n");
    reviewed.says("conflicts with the branch's new base in app.py");
    world.approve_and_apply("t");
    assert_eq!(world.read("app.py"), world.shell("seq 9"));
}

#[test]
fn a_review_shows_a_file_that_a_rebase_brought_back_beside_a_change_by_hand() {
    for edited_by_hand in ["other", "app.py"] {
        let world = approved("sed -i 's/^line 3$/brought back/' app.py");
        world.shell("git rm -q app.py; git commit -qm gone");
        on_branch(
            &world,
            &format!(
                "git rebase -q main || git add app.py
                GIT_EDITOR=true git rebase --continue
                echo hand >> {edited_by_hand}
                git add {edited_by_hand}
                git commit -qm hand"
            ),
        );
        let reviewed = world.ftl_with_input(&["review", "t"], "q\n");
        reviewed.says("only what differs").says("brought back");
    }
}
