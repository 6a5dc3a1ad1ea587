//! Patch files that were made with other prefixes than `a/` and `b/`.

use crate::support::{World, rows};

const PREFIXES: [&str; 7] = [
    "-c diff.noprefix=true diff",
    "-c diff.mnemonicPrefix=true diff",
    "diff --src-prefix=left/ --dst-prefix=right/",
    "diff --src-prefix=x/y/ --dst-prefix=z/",
    "diff --src-prefix=old- --dst-prefix=new-",
    "diff --src-prefix= --dst-prefix=b/",
    "diff '--src-prefix=my copy/' --dst-prefix=yours/",
];

fn project() -> World {
    let files = [
        "app.py",
        "src/app.py",
        "src/old name.py",
        "a/é b.py",
        "src/gone.py",
    ];
    World::with(&files.map(|name| (name, name)))
}

/// Makes a patch of `edit` with `git`, applies it with FTL, and compares the result with git's.
#[track_caller]
fn lands_alike(world: &World, git: &str, edit: &str) {
    let expected = world.shell(&format!(
        "{edit}
        git add -A
        git {git} --cached --binary > ../x.patch
        git write-tree
        git reset -q --hard"
    ));
    world.ftl(&["apply", "../x.patch"]).success();
    let landed = world.shell("git add -A; git write-tree; git reset -q --hard");
    assert_eq!(landed, expected, "{git}: {edit}");
}

#[test]
fn every_kind_of_change_lands_at_its_path_under_any_prefixes() {
    let world = project();
    for git in PREFIXES {
        let edit = "echo x >> src/app.py; mv 'src/old name.py' 'src/new name.py'; rm src/gone.py
            chmod +x a/*; mkdir -p Added; echo y > Added/new.py; touch 'src/an empty one'";
        lands_alike(&world, git, edit);
        lands_alike(&world, git, "echo y | tee new.py > src/new.py");
    }
    lands_alike(
        &world,
        "diff --src-prefix=x/ --dst-prefix=x/",
        "echo x >> app.py; echo y > new.py",
    );
}

#[test]
fn prefixes_that_nothing_settles_are_refused() {
    let world = project();
    world.shell(
        "mkdir lib; echo y > lib/new.py; git add -A
        git diff --cached --src-prefix=old- --dst-prefix=new- > ../x.patch; git reset -q --hard",
    );
    world
        .ftl(&["apply", "../x.patch"])
        .exits(1)
        .says("prefixes");
}

#[test]
fn check_also_judges_the_path_that_git_apply_would_write() {
    let world = project();
    for (path, code) in [("src/.github/workflows/a.yml", 1), ("src/docs/a.yml", 0)] {
        world.write(path, "x\n");
        world.shell("git add -A; git diff --cached --no-prefix > ../x.patch; git reset -q --hard");
        let ran = world.ftl(&["check", "--format=json", "--patch", "../x.patch"]);
        let held = rows(&ran.exits(code).json()["findings"], &["path"]);
        assert_eq!(held.contains(&path["src/".len()..].into()), code == 1);
    }
}
