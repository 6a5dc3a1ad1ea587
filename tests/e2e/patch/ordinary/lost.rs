//! A change that was applied and then thrown away is never taken for applied.

use super::{EDIT, approved, follow_up};
use crate::support::numbered;

const EDIT_NEXT_LINE: &str = "sed -i 's/^line 4$/mine/' app.py";
const CHANGES: [&str; 3] = [
    EDIT,
    "sed -i '/^line 3$/d' app.py",
    "sed -i '/^line 3$/a inserted' app.py",
];

#[test]
fn an_edit_of_the_next_line_does_not_hide_the_loss() {
    for change in CHANGES {
        let world = approved(change);
        world.shell(&format!("ftl apply t; git stash -q; {EDIT_NEXT_LINE}"));
        world.ftl(&["apply", "t"]).exits(1).says("conflict");
        follow_up(&world, "echo doc > doc");
        world.ftl(&["apply", "t"]).exits(1).says("conflict");
        assert!(!world.path("doc").exists(), "{change}");
    }
}

#[test]
fn an_edit_of_the_next_line_is_no_loss() {
    for change in CHANGES {
        let world = approved(change);
        world.shell(&format!("ftl apply t; {EDIT_NEXT_LINE}"));
        let edited = world.read("app.py");
        world.ftl(&["apply", "t"]).success().says("already applied");
        follow_up(&world, "echo doc > doc");
        world.shell("ftl apply t; test -e doc");
        assert_eq!(world.read("app.py"), edited, "{change}");
    }
}

#[test]
fn an_edit_of_a_line_that_a_follow_up_takes_back_is_a_conflict_if_that_line_came() {
    for (arrival, code) in [("git merge -q --squash ftl/t", 1), ("true", 0)] {
        let world = approved(&format!("{EDIT}; echo x > x"));
        world.shell(&format!("{arrival}; sed -i '3s/$/ and mine/' app.py"));
        follow_up(&world, "sed -i 's/^three$/line 3/' app.py");
        world.ftl(&["apply", "t"]).exits(code);
    }
}

#[test]
fn a_deleted_file_that_came_back_is_told_from_a_new_one() {
    let world = approved("rm app.py");
    world.shell(&format!("ftl apply t; git checkout -q app.py; {EDIT}"));
    world.ftl(&["apply", "t"]).exits(1).says("conflict");
    world.shell("git checkout -q app.py; git mv app.py moved.py");
    world.ftl(&["apply", "t"]).exits(1).says("conflict");
    world.shell("rm moved.py; echo other > app.py");
    world.ftl(&["apply", "t"]).success().says("already applied");
}

#[test]
fn a_change_that_followed_a_rename_is_looked_for_there() {
    let world = approved(EDIT);
    world.shell("git mv app.py b.py; git commit -qm move; ftl apply t; git stash -q; ftl apply t");
    let expected = numbered(20).replace("line 3\n", "three\n");
    assert_eq!(world.read("b.py"), expected);

    world.shell("git checkout -q b.py; git mv b.py c.py; sed -i 's/^line 3$/mine/' c.py; git commit -qam again");
    world.shell("git switch -qc other");
    world.ftl(&["apply", "t", "--merge"]).exits(1);
    world.ftl(&["apply", "t"]).exits(1).says("conflict markers");
}

#[test]
fn a_file_that_the_task_renames_and_the_user_deletes_is_a_conflict() {
    let world = approved("mv app.py b.py");
    world.shell("git rm -q app.py; git commit -qm gone");
    world.ftl(&["apply", "t"]).exits(1).says("conflict");
    assert!(!world.path("b.py").exists());
}

#[test]
fn a_file_that_the_task_and_then_the_user_rename_is_one_file() {
    let world = approved(&format!("{EDIT}; mv app.py b.py"));
    world.shell("ftl apply t; mv b.py c.py");
    world.ftl(&["apply", "t"]).success().says("already applied");
    world.shell("git stash -qu; mv app.py c.py");
    world.ftl(&["apply", "t"]).exits(1).says("conflict");
}

#[test]
fn undo_gives_back_a_deletion_that_a_repeated_apply_conflicted_with() {
    let world = approved(&format!("{EDIT}; echo n > new"));
    world.shell("ftl apply t; git stash -qu; rm app.py");
    world.ftl(&["apply", "t", "--merge"]).exits(1);
    world.shell("ftl undo; test ! -e app.py; test ! -e new");
}

#[test]
fn taking_back_an_insertion_that_was_edited_with_its_neighbour_is_a_conflict() {
    let world = approved("sed -i '/^line 3$/a inserted' app.py");
    world.shell("ftl apply t; sed -i 's/^line 3$/mine/; s/^inserted$/edited/' app.py");
    follow_up(&world, "sed -i /inserted/d app.py; echo doc > doc");
    world.ftl(&["apply", "t"]).exits(1).says("conflict");
}
