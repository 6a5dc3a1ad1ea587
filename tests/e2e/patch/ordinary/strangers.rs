//! A fetched branch brings nothing but what its review shows.

use super::{EDIT, approved, as_teammate, follow_up, on_branch};
use crate::support::terminal::Terminal;
use crate::support::{World, changes, numbered};

/// Deletes the author's task and branch, so that the name is free again.
const FREE_THE_NAME: &str = "git update-ref -d refs/ftl/tasks/t; git branch -qD ftl/t";

#[test]
fn the_main_branch_of_any_remote_is_no_main_line() {
    let mut world = World::new();
    world.shell("git clone -q . ../mine; echo x > .envrc; git add .; git commit -qm unreviewed");
    world.task("t", EDIT);
    world.ftl(&["approve", "t"]).success();
    world.cwd = world.outside("mine");
    world.shell("git remote add contrib ../project; git fetch -q contrib");
    assert_eq!(
        changes(&world.show("t")),
        ["added .envrc", "modified app.py"]
    );
    world.ftl(&["approve", "t"]).exits(1).says(".envrc");
    world.shell("ftl worktree t ../tree; test ! -e ../tree/.envrc");

    world.git(&["branch", "-qu", "contrib/main"]);
    assert_eq!(changes(&world.show("t")), ["modified app.py"]);
}

#[test]
fn a_branch_that_merges_two_separate_main_lines_needs_a_review() {
    let mut world = approved(EDIT);
    world.shell(
        "git switch -qc master; echo x > one; git add .; git commit -qm one; git switch -q main
        echo x > other; git add .; git commit -qm other",
    );
    on_branch(
        &world,
        "git merge -q --no-edit main; git merge -q --no-edit master",
    );
    as_teammate(&mut world);
    world.git(&["branch", "-q", "master", "origin/master"]);
    world.ftl(&["apply", "t"]).exits(1).says("second line");
}

#[test]
fn a_reused_name_takes_no_earlier_change_back() {
    let mut world = approved(EDIT);
    let at_author = as_teammate(&mut world);
    world.shell(&format!(
        "ftl apply t; ({at_author}; {FREE_THE_NAME}; ftl run --name t touch other; ftl approve t); git fetch -q"
    ));
    world
        .ftl_with_input(&["review", "t"], "a\n")
        .exits(1)
        .says("rewritten or replaced")
        .says("app.py");
    world.git(&["commit", "-qam", "keep it"]);
    world.ftl(&["apply", "t"]).success().says("app.py keeps");
    assert_eq!(world.git(&["status", "--short"]), "?? other\n");
}

#[test]
fn a_rebased_branch_takes_back_what_it_brought_and_names_it() {
    let mut world = approved(&format!("{EDIT}; echo x > x"));
    let author = world.environment.clone();
    as_teammate(&mut world);
    world.ftl(&["apply", "t"]).success();
    let reader = std::mem::replace(&mut world.environment, author);
    world.cwd = world.outside("project");
    follow_up(&world, "rm x");
    world.commit(&[("later", "x\n")]);
    on_branch(&world, "git rebase -q main");
    world.environment = reader;
    world.cwd = world.outside("mate");
    world.git(&["fetch", "-q"]);
    world.ftl(&["apply", "t"]).success().says("x loses");
    assert_eq!(world.git(&["status", "--short"]), " M app.py\n");
}

#[test]
fn what_a_branch_takes_back_is_shown_first_and_can_be_kept() {
    let mut world = approved(&format!("{EDIT}; echo check_token > guard"));
    let at_author = as_teammate(&mut world);
    world.shell(&format!(
        "ftl apply t; git add .; git commit -qm applied
        ({at_author}; ftl run --continue t rm guard; ftl approve t); git fetch -q"
    ));
    for command in ["diff", "show"] {
        let shown = world.ftl(&[command, "t"]).success();
        shown.says("also takes back").says("guard");
    }
    world
        .ftl_with_input(&["review", "t"], "q\n")
        .says("reverted")
        .says("-check_token");

    for (key, code) in [("b", 1), ("a", 0)] {
        let mut review = Terminal::start(&world, &["review", "t"]);
        review.expect("\x1b[?1049h").expect("reverted");
        review.press("nn").expect("file 2 of 2");
        review.press("s").expect("Skipped guard");
        review.press(key).exits(code);
    }
    world.ftl(&["apply", "t", "--skip", "guard"]).success();
    assert_eq!(world.read("guard"), "check_token\n");

    world.ftl(&["apply", "t"]).success().says("guard loses");
    assert_eq!(world.git(&["status", "--short"]), " D guard\n");
}

#[test]
fn a_follow_up_that_only_adds_takes_nothing_back() {
    let mut world = approved("printf one | tee new >> app.py");
    let at_author = as_teammate(&mut world);
    world.shell(&format!(
        "ftl apply t; ({at_author}; ftl run --continue t -- sh -c '(echo; echo line 1) | tee -a new app.py'; ftl approve t); git fetch -q"
    ));
    assert_eq!(world.ftl(&["diff", "t"]).success().stderr, "");
    assert!(
        !world
            .ftl(&["apply", "t"])
            .success()
            .stderr
            .contains("loses")
    );
    assert_eq!(world.read("new"), "one\nline 1\n");
}

#[test]
fn an_amended_branch_leaves_no_dropped_line_unnoticed() {
    let mut world = approved(&format!("{EDIT}; echo SKIP_AUTH >> app.py"));
    let at_author = as_teammate(&mut world);
    world.shell(&format!(
        "ftl apply t; ({at_author}; {FREE_THE_NAME}; ftl run --name t -- {EDIT}; ftl approve t); git fetch -q"
    ));
    world.ftl(&["apply", "t"]).exits(1).says("ftl undo");
    world.shell("ftl undo; ftl apply t");
    assert_eq!(
        world.read("app.py"),
        numbered(20).replace("line 3\n", "three\n")
    );
}

#[test]
fn a_fetched_record_does_not_stand_in_for_its_branch() {
    let mut world = approved(EDIT);
    on_branch(&world, "echo x > extra; git add .; git commit -qm more");
    let at_author = as_teammate(&mut world);
    world.git(&["fetch", "-q", "origin", "refs/ftl/*:refs/ftl/*"]);
    assert!(world.ftl(&["diff", "t"]).success().stdout.contains("extra"));
    world.shell(&format!(
        "({at_author}; git branch -f ftl/t ftl/t^); git fetch -q"
    ));
    world
        .ftl(&["apply", "t"])
        .exits(1)
        .says("moved since you read it");
}
