//! `ftl apply` keeps what the user did meanwhile, or else changes nothing.

use crate::support::{World, numbered};

fn approved(world: &World, script: &str) {
    world.task("t", script);
    world.ftl(&["approve", "t"]).success();
}

#[test]
fn edits_commits_and_renames_made_meanwhile_are_kept() {
    let world = World::new();
    approved(&world, "sed -i 's/line 10/theirs/' app.py");
    world
        .shell("sed -i 's/line 1$/committed/' app.py; git mv app.py main.py; git commit -qam move");
    world.shell("sed -i 's/line 20/unsaved/' main.py; chmod 600 main.py");
    let index = std::fs::read(world.path(".git/index")).unwrap();
    world.ftl(&["apply", "t"]).success();
    let expected = numbered(20)
        .replace("line 10", "theirs")
        .replace("line 1\n", "committed\n");
    assert_eq!(
        world.read("main.py"),
        expected.replace("line 20", "unsaved")
    );
    assert_eq!(world.shell("stat -c %a main.py"), "600\n");
    assert_eq!(std::fs::read(world.path(".git/index")).unwrap(), index);
}

#[test]
fn a_conflict_is_named_and_changes_nothing() {
    let world = World::new();
    approved(&world, "sed -i 's/line 10/theirs/' app.py; echo x > other");
    world.shell("sed -i 's/line 10/mine/' app.py");
    let before = world.users_things();
    world
        .ftl(&["apply", "t"])
        .exits(1)
        .says("app.py")
        .says("ftl/t");
    assert_eq!(world.users_things(), before);

    world.git(&["checkout", "app.py"]);
    world.ftl(&["apply", "t"]).success();
    assert!(world.read("app.py").contains("theirs"));
}

#[test]
fn applying_twice_does_nothing() {
    let world = World::new();
    approved(&world, "echo end >> app.py");
    world.ftl(&["apply", "t"]).success();
    world.shell("echo later >> app.py");
    world.ftl(&["apply", "t"]).success().says("already applied");
    assert_eq!(world.read("app.py"), numbered(20) + "end\nlater\n");
}

#[test]
fn what_git_does_not_see_is_never_overwritten_or_written_through() {
    for (script, meanwhile) in [
        ("echo theirs > big", "truncate -s 11M big"),
        (
            "mkdir out; echo theirs > out/f",
            "mkdir ../away; ln -s ../away out",
        ),
        ("mkdir sub; echo theirs > sub/f", "git init -q sub"),
        (
            "rm -r docs; echo theirs > docs",
            "echo mine > docs/notes.log",
        ),
        (
            "echo theirs >> app.py",
            "git update-index --assume-unchanged app.py; echo mine >> app.py",
        ),
    ] {
        let world = World::with(&[
            ("app.py", "a\n"),
            ("docs/a.md", "b\n"),
            (".gitignore", "*.log\n"),
        ]);
        approved(&world, script);
        world.shell(meanwhile);
        let before = world.users_things();
        world
            .ftl(&["apply", "t"])
            .exits(1)
            .says("nothing was applied");
        assert!(world.users_things() == before, "{script}");
        assert!(!world.outside("away/f").exists());
    }
}

#[test]
fn an_apply_that_cannot_write_one_file_takes_the_others_back() {
    let mut world = World::with(&[("a", "a\n"), ("gone/b", "b\n"), ("locked/z", "z\n")]);
    world.drop_root();
    approved(
        &world,
        "echo x >> a; rm -r gone; echo x > c; echo x >> locked/z",
    );
    world.shell("chmod 555 locked");
    let before = world.users_things();
    world.ftl(&["apply", "t"]).exits(1).says("locked/z");
    assert_eq!(world.users_things(), before);
    world.shell("chmod 755 locked");
    world.ftl(&["apply", "t"]).success();
    assert_eq!(world.read("locked/z"), "z\nx\n");
}

#[test]
fn a_branch_that_moved_after_approval_is_refused() {
    let world = World::new();
    approved(&world, "echo x > x");
    world.shell("git branch -f ftl/t $(git commit-tree -p ftl/t -m more 'ftl/t^{tree}')");
    world
        .ftl(&["apply", "t"])
        .exits(1)
        .says("moved after you approved it");
    assert!(!world.path("x").exists());
}
