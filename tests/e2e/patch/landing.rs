//! `apply` with its flags and other sources, and `undo`.

use crate::support::{World, numbered};

#[test]
fn undo_keeps_later_edits_and_takes_a_commit_back() {
    let world = World::new();
    world.task("t", "sed -i 's/line 10/theirs/' app.py; echo x > new");
    world.approve_and_apply("t");
    world.shell("sed -i 's/line 1$/mine/' app.py; ftl undo; test ! -e new");
    assert_eq!(
        world.read("app.py"),
        numbered(20).replace("line 1\n", "mine\n")
    );
    world.ftl(&["undo"]).exits(1).says("nothing to undo");
    world
        .ftl(&["apply", "t", "--commit"])
        .exits(1)
        .says("uncommitted");

    world.shell("git commit -qam mine; echo staged >> README.md; git add README.md");
    let head = world.git(&["rev-parse", "HEAD"]);
    world.shell("ftl apply t --commit; ftl check HEAD --require-approval");
    assert_eq!(world.git(&["status", "--short"]), "M  README.md\n");
    world.shell("ftl undo");
    assert_eq!(world.git(&["status", "--short"]), "M  README.md\n");
    assert_eq!(world.git(&["rev-parse", "HEAD"]), head);
}

#[test]
fn merge_writes_markers_whatever_driver_is_set() {
    let world = World::with(&[("app.py", "a\n"), (".gitattributes", "* merge=ours\n")]);
    world.task("t", "echo theirs > app.py");
    world.shell("git config merge.ours.driver true; ftl approve t; echo mine > app.py");
    world
        .ftl(&["apply", "t", "--merge"])
        .exits(1)
        .says("conflicts to resolve");
    assert!(world.read("app.py").contains("mine\n=======\ntheirs\n"));
    world.shell("ftl undo");
    assert_eq!(world.read("app.py"), "mine\n");
}

#[test]
fn a_half_done_or_reverted_apply_is_made_whole() {
    let world = World::new();
    world.task("t", "echo x >> app.py; echo x >> README.md");
    world.approve_and_apply("t");
    world.shell("git checkout -q app.py; ftl apply t; tail -1 app.py | grep -qx x");
    world.shell("sed -i 's/^x/y/' app.py");
    world.ftl(&["apply", "t"]).success().says("already applied");
    world.shell("sed -i 's/^y/x/' app.py; ftl undo; git diff --exit-code");
}

#[test]
fn a_patch_file_passes_the_gate_first() {
    let world = World::with(&[
        ("app.py", &numbered(20)),
        ("old name", "same\n"),
        ("gone", "bye"),
    ]);
    world.shell("sed -i 's/line 10/theirs/' app.py
        printf end >> app.py
        git mv 'old name' 'new é'
        rm gone
        echo x > .envrc
        printf '\\0\\1' > logo.png
        ln -s app.py link
        git add -A
        git diff --cached --binary | sed 's/^index 0*[1-9a-f][0-9a-f]*\\.\\./index 1234567../' > ../p.diff
        git reset -q --hard
        printf 'diff --git a/.git/hooks/x b/.git/hooks/x\\nnew file mode 100755\\n--- /dev/null\\n+++ b/.git/hooks/x\\n@@ -0,0 +1 @@\\n+x\\n' >> ../p.diff
        sed -i '1i moved down' app.py");
    let before = world.users_things();
    world.ftl(&["apply", "../p.diff"]).exits(1).says(".envrc");
    let apply = ["apply", "../p.diff", "--skip=.envrc", "--allow=logo.png"];
    world.ftl(&apply).success().says("git-dir");
    world.ftl(&apply).success().says("already applied");
    assert_eq!(
        world.read("app.py"),
        format!(
            "moved down\n{}end",
            numbered(20).replace("line 10", "theirs")
        )
    );
    assert_eq!(
        world.shell("LC_ALL=C ls -A; readlink link"),
        ".git\napp.py\nlink\nlogo.png\nnew é\napp.py\n"
    );
    assert!(!world.path(".git/hooks/x").exists());
    world.shell("ftl undo");
    assert!(world.users_things() == before);
}

#[test]
fn a_teammate_answers_for_held_files_again() {
    let mut world = World::new();
    world.task("t", "echo x > x; echo x > .envrc");
    world.shell("ftl approve t --allow .envrc; git clone -q . ../mate");
    world.cwd = world.outside("mate");
    world.set("FTL_HOME", world.outside("mate-home").to_str().unwrap());
    world.ftl(&["apply", "ftl/t"]).exits(1).says(".envrc");
    world
        .ftl_with_input(&["review", "origin/ftl/t"], "a\nn\n")
        .success()
        .says("Dev <");
    world.shell("test -e x; test ! -e .envrc; ftl undo");

    // A fetched record does not vouch for itself.
    world.shell("git fetch -q origin 'refs/ftl/tasks/*:refs/ftl/tasks/*'");
    world.ftl(&["apply", "t"]).exits(1).says(".envrc");
    world.shell("git switch -q ftl/t; echo y > x; git commit -qam more; git switch -q main");
    world
        .ftl(&["apply", "t", "--allow=.envrc"])
        .exits(1)
        .says("not approved");
    world.shell("git branch -qD ftl/t; ftl apply t --allow .envrc --commit");
    assert_eq!(
        world.git(&["rev-parse", "HEAD"]),
        world.git(&["rev-parse", "origin/ftl/t"])
    );
}

#[test]
fn a_rename_takes_the_patch_to_no_unreviewed_file() {
    let world = World::with(&[(".envrc", &numbered(20)), ("app.py", &"code\n".repeat(9))]);
    world.shell("mv .envrc notes");
    world.task("t", "echo x >> notes");
    world.ftl(&["approve", "t"]).exits(1).says("shell-startup");
    world.ftl(&["approve", "t", "--allow", ".envrc"]).success();
    let on_branch = world.git(&["grep", "--name-only", "^x$", "ftl/t"]);
    assert_eq!(on_branch.trim(), "ftl/t:notes");

    let world = World::with(&[("notes", &numbered(20))]);
    world.task("t", "echo x >> notes");
    world.shell("ftl approve t; git mv notes .envrc; git commit -qm move");
    world.ftl(&["apply", "t"]).exits(1).says("shell-startup");
}

#[test]
fn what_a_clean_filter_strips_is_not_overwritten() {
    let world = World::with(&[
        ("book", "code\n"),
        (".gitattributes", "book filter=strip\n"),
    ]);
    world.shell("git config filter.strip.clean 'grep -v output'; echo output >> book");
    world.task("t", "echo more >> book");
    world.shell("ftl approve t");
    world.ftl(&["apply", "t"]).exits(1).says("clean filter");
    assert_eq!(world.read("book"), "code\noutput\n");
}

#[test]
fn approval_admits_nothing_unseen_and_forgets_no_hold() {
    let mut world = World::with(&[(".envrc", "x\n"), ("sub/.ftlconfig", "{}")]);
    world.task(
        "t",
        "rm .envrc; mkdir .envrc; echo x > .envrc/a; printf '\\0' > .envrc/blob",
    );
    world
        .ftl(&["approve", "t", "--allow=.envrc"])
        .exits(1)
        .says(".envrc/blob");
    world.task("u", r"printf '\377\376\n\0echo HIDDEN #\n\n\0' > build.sh");
    world.ftl(&["approve", "u"]).exits(1).says("disguised-text");
    world.configure(serde_json::json!({"policy": {"hold": ["db"]}}));
    world.task("v", "echo x > db");
    world.cwd = world.path("sub");
    world.ftl(&["approve", "v"]).exits(1).says("policy-hold");
    world.git(&["branch", "ftl"]);
    world
        .ftl(&["approve", "v", "--allow=db"])
        .exits(1)
        .says("git branch -m ftl");
}
