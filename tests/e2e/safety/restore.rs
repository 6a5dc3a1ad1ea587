//! `ftl snapshots restore`.

use crate::support::{World, numbered, rows};

fn only_id(world: &World) -> String {
    let listed = world.ftl(&["snapshots", "--json"]).success().json();
    let [id] = rows(&listed, &["id"]).try_into().unwrap();
    id
}

#[test]
fn a_restore_is_exact_and_undo_takes_it_back() {
    let world = World::with(&[("app.py", &numbered(9)), ("tool", "x"), ("swap/a", "a")]);
    world.shell("echo draft > notes; ln -s app.py link");
    world.task("t", "true");
    let id = only_id(&world);
    let then = world.fingerprint(&[".git"]);
    world.shell(
        "echo more >> app.py
        chmod +x tool
        rm -r notes link swap
        echo b > swap
        mkdir -p new/deep
        echo x > new/deep/file
        git add -A
        git commit -qm later
        echo y > loose",
    );
    let now = world.users_things();
    let head = world.git(&["rev-parse", "HEAD"]);

    let restore = ["snapshots", "restore", &id];
    world.ftl(&restore).exits(2).says("-y");
    let refused = world.ftl_with_input(&restore, "n\n").exits(1);
    refused.says("remove     loose").says("overwrite  app.py");
    assert!(world.users_things() == now);

    world.ftl_with_input(&restore, "y\n").success();
    assert!(world.fingerprint(&[".git"]) == then && !world.path("new").exists());
    assert_eq!(world.git(&["rev-parse", "HEAD"]), head);
    world.ftl(&restore).success().says("nothing to restore");
    world.ftl(&["undo"]).success().says(&id);
    assert!(world.users_things() == now);
}

#[test]
fn what_a_snapshot_does_not_show_is_never_touched() {
    let world = World::with(&[
        (".gitignore", "build/\nwas-ignored\n"),
        (".ftlignore", "private\n"),
        ("app.py", "a\n"),
    ]);
    world.shell("truncate -s 11M was-large; echo a | tee was-ignored private grows hidden-now");
    world.task("t", "true");
    world.shell(
        "echo b > app.py; printf 'build/\\nhidden-now\\n' > .gitignore; rm .ftlignore; mkdir build
        echo mine | tee was-large was-ignored private hidden-now build/out id_rsa
        echo A=1 > .env; truncate -s 11M grows; git init -q nested",
    );
    let others = [".git", ".gitignore", ".ftlignore", "app.py"];
    let before = world.fingerprint(&others);
    let ran = world.ftl(&["snapshots", "restore", "t", "-y"]).success();
    ran.says("was-large").says("hidden-now");
    assert!(world.fingerprint(&others) == before);
    assert_eq!(
        world.read("app.py") + &world.read(".ftlignore"),
        "a\nprivate\n"
    );
}

#[test]
fn an_id_may_be_cut_short_and_an_unknown_one_is_explained() {
    let world = World::new();
    world.task("t", "true");
    world.write("added", "x");
    let start = format!(" {} ", only_id(&world)[..5].to_uppercase());
    world.ftl(&["snapshots", "restore", &start, "-y"]).success();
    assert!(!world.path("added").exists());

    world.shell("mkdir -p ~/.ftl/snapshots/0123abcd; echo old > ~/.ftl/snapshots/0123abcd/file");
    for (id, hint) in [("0123abcd", "plain copy"), ("../x", "lists"), ("", "lists")] {
        let ran = world.ftl(&["snapshots", "restore", id, "-y"]);
        ran.exits(2).says("no snapshot").says(hint);
    }
    world.shell("ftl snapshots clean --all --all-projects -y; ftl gc; cat ~/.ftl/snapshots/*/file");
}

#[test]
fn a_fetched_snapshot_cannot_write_into_the_git_folder() {
    let world = World::new();
    world.shell(
        r"blob=$(echo x | git hash-object -w --stdin)
        inner=$(printf '100644 blob %s\tplanted\n' $blob | git mktree)
        tree=$(printf '040000 tree %s\t.git\n' $inner | git mktree)
        git update-ref refs/ftl/snapshots/0123abcd $(git commit-tree -m 'FTL snapshot of 2026-01-01T00:00:00Z' $tree)",
    );
    let before = world.users_things();
    let ran = world.ftl(&["snapshots", "restore", "0123abcd", "-y"]);
    ran.exits(1).says(".git/planted");
    assert!(world.users_things() == before);
}

#[test]
fn a_fetched_snapshot_cannot_write_into_a_git_folder_with_another_name() {
    let world = World::new();
    world.shell(
        r"git init -q --separate-git-dir store
        blob=$(echo x | git hash-object -w --stdin)
        inner=$(printf '100644 blob %s\tplanted\n' $blob | git mktree)
        tree=$({ git ls-tree HEAD; printf '040000 tree %s\tstore\n' $inner; } | git mktree)
        git update-ref refs/ftl/snapshots/0123abcd $(git commit-tree -m 'FTL snapshot of 2026-01-01T00:00:00Z' $tree)",
    );
    let ran = world.ftl(&["snapshots", "restore", "0123abcd", "-y"]);
    ran.success().says("store/planted");
    assert!(!world.path("store/planted").exists());
}
