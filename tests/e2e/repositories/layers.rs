//! However a workspace is stacked from cached layers, it shows its snapshot and no more.

use serde_json::json;

use super::IS_SOUND;
use crate::support::{World, changes, withheld};

fn large_world() -> World {
    let world = World::new();
    world.shell(
        "for d in $(seq 30); do mkdir d$d; for f in $(seq 50); do echo $d.$f > d$d/$f; done; done
        seq 30000 > large; echo 1.1 > twin",
    );
    world.commit(&[]);
    world
}

/// The workspace's git has the objects of the user's files as they are now, and no others.
#[track_caller]
fn check_objects(world: &World) {
    let objects = "git cat-file --batch-all-objects --batch-check='%(objectname) %(objecttype)'";
    let script = format!("{IS_SOUND}; git write-tree; {objects} | grep -v commit | cut -d' ' -f1");
    let expected = "git add -A; tree=$(git write-tree); echo $tree
        git rev-list --objects --no-object-names $tree | sort";
    assert!(world.inside(&script) == world.shell(expected));
}

#[test]
fn a_further_edit_stores_nothing_again_for_the_edits_before_it() {
    let world = large_world();
    world.inside("true");
    world.shell("for d in $(seq 20); do echo edit > d$d/7; done");
    world.task("pending", "touch x");
    let packs = "find ~/.ftl/projects/*/layers/delta-* -type f -name '*.pack'";
    let count = |links| {
        world
            .shell(&format!("{packs} -links {links}"))
            .lines()
            .count()
    };
    assert_eq!(count(2), 0);
    world.shell("echo edit > d30/7");
    check_objects(&world);
    assert!(count(2) >= 2 * 20, "{} packs are shared", count(2));

    // What a delta shares outlives the one that it had it from.
    world.ftl(&["reject", "pending"]).success();
    world.shell("git checkout -q HEAD d1/7; echo edit > d2/8");
    check_objects(&world);
    assert_eq!(count(2), 0);
}

#[test]
fn edits_on_a_distant_branch_reuse_its_checkout_and_hide_all_that_they_replace() {
    let world = large_world();
    let count = |kind| world.shell(&format!("ls ~/.ftl/projects/*/layers | grep -c '^{kind}'"));
    let check = || check_objects(&world);
    check();
    world.shell("git checkout -qb far; sed -i s/^/far/ d[1-4]/*; rm -r d5; seq 40000 > large");
    check();
    world.shell("echo edit > d1/1; rm twin large; mv d6 d5; mkdir d6; echo 6.1 > d6/back");
    check();
    assert_eq!(count("delta-.*-delta-"), "1\n");
    world.shell("git reset -q --hard; git checkout -q main; echo edit > d30/50");
    check();
    assert_eq!(count("base-"), "1\n");
}

#[test]
fn a_file_that_setup_made_does_not_stand_in_for_one_that_a_patch_deletes() {
    let settings = json!({"setup": "mkdir -p gen; echo x > gen/a.py", "test": "cat gen/a.py"});
    let world = World::with(&[(".ftlconfig", &settings.to_string())]);
    world.inside("cat gen/a.py");
    world.commit(&[("gen/a.py", "x\n")]);
    let task = world.task("t", "rm gen/a.py");
    assert_eq!(changes(&task), ["deleted gen/a.py"]);
    assert_eq!(task["tests"][0]["result"], "failed");
    assert_eq!(task["tests"][0]["failed_before"], false);
}

#[test]
fn docker_stacks_a_delta_submodules_and_history_alike() {
    let mut world = super::submodules::world();
    world.use_docker();
    world.configure(json!({"history": 2}));
    world.inside("true");
    world.shell("echo new > README.md; git rm -q app.py; git commit -qam third");
    let script = "git log --format=%s; cat libs/a/src/lib.py; git show HEAD~2:README.md";
    let seen = world.inside(&format!("{IS_SOUND}; {script}"));
    assert_eq!(seen, "FTL snapshot\nthird\nsub\nlib code\n# App\n");
    let task = world.task("t", "echo fix >> libs/a/src/lib.py");
    assert_eq!(withheld(&task), ["libs/a/ submodule"]);
}
