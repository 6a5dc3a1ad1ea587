//! Edits that are made in a task's worktree.

use std::fs;

use super::{edit, is_stored, patched};
use crate::conformance::turns::follow_up;
use crate::support::{World, changes, made_up, withheld};

const TAKE: [&str; 5] = ["edit", "t", "--json", "--from", "../copy"];

fn make_worktree(world: &World) {
    world.ftl(&["worktree", "t", "../copy"]).success();
}

#[test]
fn approval_waits_until_a_hand_edit_is_taken() {
    let world = World::new();
    world.task("t", "echo 'A = 1' > a.py");
    make_worktree(&world);
    world.write("../copy/a.py", "A = 42\n");
    let ran = world.ftl(&["approve", "t"]).exits(1).says("a.py");
    ran.says("ftl edit t --from /")
        .says("git worktree remove --force /");

    world.git(&["worktree", "move", "../copy", "../moved"]);
    world.ftl(&["approve", "t"]).exits(1).says("/moved");
    world.shell("cd ../moved; ftl edit t --from .");
    world.ftl(&["approve", "t"]).success();
    assert_eq!(world.git(&["show", "ftl/t:a.py"]), "A = 42\n");
}

#[test]
fn caches_and_removed_worktrees_do_not_stop_an_approval() {
    let world = World::with(&[(".gitignore", "build/\n")]);
    world.task("t", "echo 1 > a.py");
    make_worktree(&world);
    world.shell("cd ../copy; mkdir build __pycache__; touch a.py build/x __pycache__/a.pyc");
    world.ftl(&["worktree", "t", "../other"]).success();
    world.write("../other/a.py", "2\n");
    world.git(&["worktree", "remove", "--force", "../other"]);
    world.ftl(&["approve", "t"]).success();
}

#[test]
fn every_kind_of_edit_is_taken_and_held_files_stay() {
    let world = World::new();
    world.task(
        "t",
        "echo 1 > a.txt; echo 1 > gone.txt; echo 'use nix' > .envrc",
    );
    make_worktree(&world);
    assert!(!world.path("../copy/.envrc").exists());
    let secret = made_up("local");
    world.write("../copy/.env", format!("TOKEN={secret}\n"));
    world.shell(
        r"cd ../copy; echo 2 > a.txt; git commit -qam mine; rm gone.txt README.md; mkdir README.md
          echo new > README.md/new.txt; chmod +x app.py; ln -s a.txt link; printf '\0' > logo.png",
    );
    let task = world
        .ftl(&TAKE)
        .success()
        .says("these stay in the worktree")
        .json();
    let expected = [
        "added .envrc",
        "deleted README.md",
        "added README.md/new.txt",
        "added a.txt",
        "modified app.py",
        "added link",
    ];
    assert_eq!(changes(&task), expected);
    assert_eq!(withheld(&task), ["logo.png binary"]);
    assert!(!is_stored(&world, &secret));

    let later = follow_up(&world, "t", "test -x app.py; test $(cat link) = 2");
    assert_eq!(changes(&later), expected);
    let approve = ["approve", "t", "--allow", ".envrc", "--allow", "logo.png"];
    world.ftl(&approve).success();
    assert_eq!(world.git(&["show", "ftl/t:logo.png"]), "\0");
}

#[test]
fn a_later_turn_is_merged_and_an_edit_is_taken_only_once() {
    let world = World::new();
    world.task("t", "sed -i 's/line 1$/first/' app.py");
    make_worktree(&world);
    follow_up(
        &world,
        "t",
        "sed -i 's/line 18$/later/' app.py; echo x > later.txt",
    );
    world.shell("sed -i 's/line 9$/mine/' ../copy/app.py; echo x > ../copy/mine.txt");
    world.ftl(&TAKE).success();
    let text = patched(&world, "app.py");
    assert!(
        ["first", "mine", "later"]
            .iter()
            .all(|word| text.contains(word)),
        "{text}"
    );

    follow_up(&world, "t", "sed -i s/mine/better/ app.py");
    world.ftl(&TAKE).success().says("no new edits");
    world.git(&["gc", "--quiet", "--prune=now"]);
    world.shell("sed -i 's/line 5$/more/' ../copy/app.py; rm ../copy/mine.txt");
    let task = world.ftl(&TAKE).success().json();
    assert_eq!(changes(&task), ["modified app.py", "added later.txt"]);
    let text = patched(&world, "app.py");
    assert!(text.contains("better") && text.contains("more"), "{text}");

    world.shell("sed -i 's/line 18$/clash/' ../copy/app.py");
    world.ftl(&TAKE).exits(1).says("has conflicts");
    world
        .ftl(&["approve", "t"])
        .exits(1)
        .says("unresolved-conflict");
    edit(&world, r#"sed -i '/^[<=>]/d' "$1""#, &["t", "app.py"]).success();
    world.ftl(&["approve", "t"]).success();
}

#[test]
fn a_worktree_of_the_approved_branch_gives_a_new_round() {
    let world = World::new();
    world.task("t", "echo 1 > a.txt");
    world.ftl(&["approve", "t"]).success();
    make_worktree(&world);
    world.write("../copy/a.txt", "2\n");
    assert_eq!(
        changes(&world.ftl(&TAKE).success().json()),
        ["modified a.txt"]
    );
    world.task("other", "echo 1 > b.txt");
    world.ftl(&["edit", "other", "--from", "../copy"]).exits(2);
}

#[test]
fn the_agents_version_of_a_filter_never_runs() {
    let world = World::with(&[
        (".gitattributes", "*.txt filter=mine\n"),
        ("convert", "cat\n"),
        ("z.txt", "1\n"),
    ]);
    for role in ["clean", "smudge"] {
        world.git(&["config", &format!("filter.mine.{role}"), "sh ./convert"]);
    }
    let mark = world.outside("ran");
    world.task(
        "t",
        &format!("echo 'touch {}; cat' > convert", mark.display()),
    );
    make_worktree(&world);
    assert!(world.read("../copy/convert").contains("touch"));
    world.write("../copy/z.txt", "2\n");
    world.ftl(&["approve", "t"]).exits(1).says("z.txt");
    world.ftl(&TAKE).success();
    assert_eq!(patched(&world, "z.txt"), "2\n");
    assert!(!fs::exists(mark).unwrap());
}

#[test]
fn an_edit_that_the_task_already_has_can_be_taken_back() {
    let world = World::new();
    world.task("t", "echo 1 > a.txt");
    make_worktree(&world);
    follow_up(&world, "t", "echo 2 > a.txt; echo later > b.txt");
    world.write("../copy/a.txt", "2\n");
    world.ftl(&TAKE).success().says("no new edits");
    world.git(&["gc", "--quiet", "--prune=now"]);
    world.write("../copy/a.txt", "1\n");
    world.ftl(&TAKE).success();
    assert_eq!(patched(&world, "a.txt"), "1\n");
}

#[test]
fn an_edit_replaces_only_the_withheld_files_that_the_user_made() {
    let world = World::new();
    world.task("t", r"echo 1 > a.txt; printf '\0agent' > logo.png");
    make_worktree(&world);
    world.write("../copy/logo.png", "\0mine");
    world
        .ftl(&TAKE)
        .exits(1)
        .says("ftl export t --withheld DIR");
    world
        .ftl(&["export", "t", "--withheld", "../saved"])
        .success();
    assert_eq!(world.read("../saved/logo.png.withheld"), "\0agent");

    follow_up(&world, "t", "rm logo.png");
    world.ftl(&TAKE).success();
    world.write("../copy/logo.png", "\0better");
    world.ftl(&TAKE).success();
    world
        .ftl(&["approve", "t", "--allow", "logo.png"])
        .success();
    assert_eq!(world.git(&["show", "ftl/t:logo.png"]), "\0better");
}

#[test]
fn a_path_that_is_typed_in_a_worktrees_folder_starts_there() {
    let mut world = World::with(&[("note", "top\n"), ("docs/note", "inner\n")]);
    world.task("t", "touch new");
    make_worktree(&world);
    world.cwd = world.outside("copy/docs");
    edit(&world, "echo more >> \"$1\"", &["t", "note"]).success();
    assert_eq!(patched(&world, "docs/note"), "inner\nmore\n");
}
