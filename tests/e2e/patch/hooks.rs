//! The installed hooks, run by real git.

use super::check::shadow;
use crate::support::{Ran, World};

fn try_shell(world: &World, script: &str) -> Ran {
    Ran::of(world.command("sh").args(["-ec", script]), "")
}

#[test]
fn earlier_hooks_keep_running_and_come_back() {
    for (folder, setting) in [
        (".git/hooks", ":"),
        ("tools", "git config core.hooksPath tools"),
    ] {
        let world = World::new();
        world.write(
            &format!("{folder}/helper.sh"),
            "basename \"$0\" >> ../ran\n",
        );
        for hook in ["pre-commit", "commit-msg"] {
            world.write(
                &format!("{folder}/{hook}"),
                "#!/bin/sh\n. \"$(dirname \"$0\")/helper.sh\"\n",
            );
        }
        world.shell(&format!("chmod +x {folder}/*; {setting}"));
        let before = world.fingerprint(&[]);
        world.shell("ftl hooks install; ftl hooks install; ftl hooks uninstall");
        assert!(world.fingerprint(&[]) == before, "{folder}");

        world.shell("ftl hooks install");
        world.commit(&[(".envrc", "a person's own\n")]);
        assert_eq!(world.read("../ran"), "pre-commit\ncommit-msg\n");
        world.write("app.py", shadow());
        try_shell(&world, "git commit -qam x")
            .exits(1)
            .says("shadow-credential");
        world.shell("git checkout -q app.py; ftl hooks install --all; echo x >> .envrc");
        try_shell(&world, "git commit -qam x")
            .exits(1)
            .says("shell-startup");
    }
}

#[test]
fn pushes_and_merges_of_a_tasks_work_face_the_whole_gate() {
    for install in ["ftl hooks install", "cd ../server; ftl hooks install"] {
        let world = World::new();
        world.shell(&format!(
            "git init -q --bare -b main ../server; git remote add origin ../server; {install}"
        ));
        world.commit(&[(".envrc", "mine\n")]);
        world.shell("git push -q origin main");
        world.commit(&[(".envrc", "mine, unpushed\n")]);
        world.task("t", "echo x >> .envrc");
        world.shell("ftl approve t --allow .envrc; git push -q origin ftl/t; git switch -q ftl/t");
        world.shell("echo y >> .envrc; git commit -qam more --no-verify");
        try_shell(&world, "git push origin ftl/t")
            .exits(1)
            .says("shell-startup");
        world.shell("git switch -q main; git push -q origin :ftl/t");
        if install.starts_with("ftl") {
            try_shell(&world, "git push --mirror origin")
                .exits(1)
                .says("publishes refs/ftl");
            try_shell(&world, "git merge --no-ff ftl/t -m m")
                .exits(1)
                .says("shell-startup");
            try_shell(&world, "git commit -m m")
                .exits(1)
                .says("shell-startup");
            world.shell("git merge --abort; git merge -q --no-ff ftl/t^ -m m");
        }
        world.write("app.py", shadow());
        try_shell(
            &world,
            "git commit -qam x --no-verify; git push origin main",
        )
        .exits(1)
        .says("shadow-credential");
    }
}

#[test]
fn hooks_run_in_linked_worktrees_and_after_a_move() {
    let world = World::new();
    world.write("../leak", shadow());
    world.shell(
        "git config core.hooksPath tools
        ftl hooks install
        cp -a . ../copy
        git worktree add -q ../linked",
    );
    for step in ["cd ../linked", "rm -r .git/ftl-hooks; cd ../copy"] {
        try_shell(
            &world,
            &format!("{step}; cp ../leak app.py; git commit -qam x"),
        )
        .exits(1)
        .says("shadow-credential");
    }
}

#[test]
fn linked_and_edited_hooks_are_not_lost() {
    let world = World::new();
    world.write(
        ".git/hooks/pre-commit",
        "#!/bin/sh\nbasename \"$0\" >> ../ran\n",
    );
    world.shell("chmod +x .git/hooks/pre-commit; ln -s pre-commit .git/hooks/commit-msg");
    world.shell(
        "ftl hooks install
        ftl hooks install
        git commit -q --allow-empty -m x
        echo '# added' >> .git/hooks/pre-push",
    );
    assert_eq!(world.read("../ran"), "pre-commit\ncommit-msg\n");
    world
        .ftl(&["hooks", "uninstall"])
        .success()
        .says("saved as");
    assert!(
        world
            .read(".git/hooks.saved-by-ftl/pre-push")
            .ends_with("# added\n")
    );
    assert_eq!(
        world.shell("readlink .git/hooks/commit-msg"),
        "pre-commit\n"
    );

    world.shell(
        "git config core.hooksPath tools
        ftl hooks install
        echo mine > .git/ftl-hooks/post-commit
        ftl hooks install",
    );
    assert_eq!(world.read(".git/hooks.saved-by-ftl/post-commit"), "mine\n");
}
