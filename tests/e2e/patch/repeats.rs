//! `apply` and `undo` when files or branches change around them.

use crate::support::World;

/// With `../p.diff`, which adds a line to two files.
fn with_patch() -> World {
    let world = World::new();
    world.shell("echo x >> app.py; echo y >> README.md; git diff > ../p.diff; git checkout -q .");
    world
}

#[test]
fn an_edit_saved_while_the_commit_is_signed_survives() {
    let world = with_patch();
    world.write(
        "../sign",
        "#!/bin/sh\necho mine >> app.py\nexec ssh-keygen \"$@\"\n",
    );
    world.shell(
        "chmod +x ../sign
        ssh-keygen -qt ed25519 -N '' -f ../key
        git config gpg.format ssh
        git config gpg.ssh.program $PWD/../sign
        git config user.signingKey $PWD/../key
        git config commit.gpgSign true",
    );
    world
        .ftl(&["apply", "../p.diff", "--commit"])
        .exits(1)
        .says("app.py");
    assert!(world.read("app.py").ends_with("mine\n"));
}

#[test]
fn an_edit_saved_just_before_the_rename_survives() {
    let world = World::with(&[
        ("a", "a\n"),
        ("z", "z\n"),
        (".gitattributes", "z filter=editor\n"),
    ]);
    // The filter runs when the new `z` is staged, which is after `a` has been read.
    world.write(
        "../editor",
        "t=$(cat); echo \"$t\"; case $t in *new*) echo mine >> a;; esac\n",
    );
    world.shell(
        "echo new >> a
        echo new >> z
        git diff > ../p.diff
        git checkout -q .
        git config filter.editor.smudge \"sh $PWD/../editor\"",
    );
    let ran = world.ftl(&["apply", "../p.diff"]);
    assert!(world.read("a").contains("mine"));
    ran.says("saved just now");
    assert_eq!(world.read("z"), "z\n");
}

#[test]
fn a_repeated_apply_brings_the_whole_patch_or_its_conflict() {
    let world = with_patch();
    world.shell(
        "git branch other
        echo x >> app.py
        ftl apply ../p.diff
        git reset -q --hard
        ftl apply ../p.diff",
    );
    assert_eq!(world.paths_changed("HEAD"), ["README.md", "app.py"]);
    world.shell("git commit -qam done; git switch -q other; echo z >> app.py; git commit -qam z");
    world.ftl(&["apply", "../p.diff"]).exits(1).says("conflict");
    world.ftl(&["apply", "../p.diff", "--merge"]).exits(1);
    world
        .ftl(&["apply", "../p.diff", "--merge"])
        .says("already applied");
    assert_eq!(world.read("app.py").matches("<<<<<<<").count(), 1);
}

#[test]
fn undo_removes_a_file_that_the_patch_also_ignored() {
    let world = World::new();
    world.shell(
        "echo made > .gitignore
        echo x > made
        git add -f .
        git diff --cached > ../p.diff
        git reset -q --hard
        ftl apply ../p.diff
        test -e made
        ftl undo",
    );
    assert_eq!(world.git(&["status", "--short", "--ignored"]), "");
}

#[test]
fn undo_rewinds_no_other_branch() {
    let world = with_patch();
    world.shell("ftl apply ../p.diff --commit; git switch -qc other; ftl undo");
    assert_eq!(
        world.git(&["rev-parse", "other"]),
        world.git(&["rev-parse", "main"])
    );
}
