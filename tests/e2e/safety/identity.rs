//! What FTL keeps for a repository follows that repository, and reaches no other.

use serde_json::json;

use crate::support::{World, changes};

const INSTALL: &str = "mkdir -p ~/.local/bin; touch ~/.local/bin/tool; echo x > new";

/// A project with a grant, and a package from an approved task.
fn furnished() -> World {
    let world = World::new();
    world.ftl(&["allow", "docs.example.test"]).success();
    world.task("t", INSTALL);
    world.ftl(&["approve", "t"]).success();
    world
}

/// Whether the project has that grant, and that package.
fn inherited(world: &World) -> [bool; 2] {
    let grants = world.ftl(&["allow"]).success().stdout;
    let tools = world.inside("ls ~/.local/bin || true");
    [grants.contains("docs.example.test"), tools.contains("tool")]
}

#[test]
fn another_repository_at_the_same_path_starts_with_nothing() {
    for replace in [
        "rm -rf .git; git init -q",
        "git clone -q . ../clone; rm -rf .git; mv ../clone/.git .",
        "git clone -q --mirror . ../clone
        rm -rf .git
        mv ../clone .git
        git config core.bare false
        git reset -q",
    ] {
        let world = furnished();
        assert_eq!(inherited(&world), [true, true]);
        world.shell(replace);
        assert_eq!(inherited(&world), [false, false], "{replace}");
    }
}

#[test]
fn a_moved_repository_or_linked_worktree_keeps_its_state_and_a_copy_does_not() {
    let mut world = furnished();
    world.shell("cp -a . ../copy; git worktree add -q ../linked");
    for (folder, expected) in [("copy", false), ("linked", true)] {
        world.cwd = world.outside(folder);
        assert_eq!(inherited(&world), [expected; 2], "{folder}");
    }
    // As a move to another disk does it.
    world.shell("cp -a ../project ../moved; rm -rf ../project");
    world.cwd = world.outside("moved");
    assert_eq!(inherited(&world), [true, true]);
}

#[test]
fn a_pending_task_goes_on_after_its_repository_and_ftls_home_have_moved() {
    let mut world = World::new();
    world.write(".env", "PORT=1\n");
    world.configure(json!({"network": {"allow": ["docs.example.test"]}}));
    world.task("t", r"echo one >> app.py; printf '\0' > blob");
    world.shell("mv ~/.ftl ../elsewhere; mv ../project ../moved");
    world.cwd = world.outside("moved");
    world.set("FTL_HOME", world.outside("elsewhere").to_str().unwrap());

    world.ftl(&["gc"]).success();
    world.shell("ftl run --continue t -- sh -c 'cat blob .env README.md > /dev/null && touch two'");
    assert_eq!(changes(&world.show("t")), ["modified app.py", "added two"]);
    world.shell("ftl approve t --allow blob; ftl apply t; cat blob two");
}
