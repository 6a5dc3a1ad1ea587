//! Patches that change what git ignores.

use serde_json::Value;

use crate::support::{World, changes, rows, withheld};

/// A project whose user keeps `web/local.json` and `notes/plan.txt` out of git.
fn project() -> World {
    let world = World::with(&[
        (".gitignore", "notes/\n*.tmp\n"),
        ("web/.gitignore", "local.json\n"),
        ("web/a.js", "a\n"),
    ]);
    world.write("web/local.json", "mine\n");
    world.write("notes/plan.txt", "mine\n");
    world
}

fn holds(task: &Value) -> Vec<String> {
    rows(&task["findings"], &["level", "rule", "path"])
}

#[test]
fn a_patch_that_shows_ignored_files_to_git_is_held_and_names_them() {
    let world = project();
    let rows = [
        (
            "echo '*.pyc' > web/.gitignore",
            "web/.gitignore",
            "web/local.json",
        ),
        (
            "echo '!*.json' >> web/.gitignore",
            "web/.gitignore",
            "web/local.json",
        ),
        ("mv web frontend", "web/.gitignore", "web/local.json"),
        (
            "mv web/.gitignore web/rules; ln -s rules web/.gitignore",
            "web/.gitignore",
            "web/local.json",
        ),
        ("rm .gitignore", ".gitignore", "notes/plan.txt"),
    ];
    for (number, (script, held, shown)) in rows.into_iter().enumerate() {
        let name = format!("t{number}");
        let task = world.task(&name, script);
        assert_eq!(
            holds(&task),
            [format!("hold unignored-file {held}")],
            "{script}"
        );
        world.ftl(&["approve", &name]).exits(1).says(shown);
    }
    world
        .ftl(&["approve", "t0", "--allow", "web/.gitignore"])
        .success();
    world.ftl(&["apply", "t0"]).success();
}

#[test]
fn a_new_ignore_file_can_negate_a_rule_from_further_up() {
    let world = project();
    world.commit(&[("api/a.py", "a\n")]);
    world.write("api/key.tmp", "mine\n");
    let task = world.task("t", "echo '!*.tmp' > api/.gitignore");
    assert_eq!(holds(&task), ["hold unignored-file api/.gitignore"]);
}

#[test]
fn an_ignore_file_that_git_settings_name_counts_too() {
    let world = World::with(&[("rules", "mine.txt\n")]);
    world.git(&["config", "core.excludesFile", "rules"]);
    world.write("mine.txt", "mine\n");
    assert_eq!(
        holds(&world.task("t", "echo a > rules")),
        ["hold unignored-file rules"]
    );
}

#[test]
fn rules_may_change_freely_while_the_users_files_stay_ignored() {
    let world = project();
    let task = world.task(
        "t",
        "rm web/.gitignore; printf '/web/*.json\\nnotes\\n' > .gitignore",
    );
    assert_eq!(holds(&task), [""; 0]);
    // Half of the move would show the file.
    world
        .ftl(&["approve", "t", "--skip", ".gitignore"])
        .exits(1)
        .says("web/local.json");
    world.ftl(&["approve", "t"]).success();

    world.write("later.tmp", "mine\n");
    world.ftl(&["apply", "t"]).exits(1).says("later.tmp");
    assert!(world.path("web/.gitignore").exists());
}

#[test]
fn patch_files_and_fetched_branches_are_held_alike() {
    let world = project();
    world.shell(
        "git switch -qc ftl/theirs; git rm -q web/.gitignore; git commit -qm tidy
        git diff main > ../tidy.patch; git switch -q main",
    );
    world
        .ftl(&["apply", "../tidy.patch"])
        .exits(1)
        .says("web/local.json");
    let review = world.ftl_with_input(&["review", "ftl/theirs"], "q\n");
    assert!((review.stdout + &review.stderr).contains("unignored-file"));
    world
        .ftl(&["apply", "../tidy.patch", "--allow", "web/.gitignore"])
        .success();
}

#[test]
fn only_a_new_projects_own_rules_withhold_its_build_output() {
    let world = World::with(&[("lib/a.js", "a\n")]);
    let task = world.task(
        "t",
        "mkdir -p web/dist/deep web/src; printf 'dist/\\n*.map\\n!kept.map\\n' > web/.gitignore
        echo b.js > lib/.gitignore
        echo x | tee web/dist/deep/a.js web/src/a.js web/src/a.map web/src/kept.map lib/b.js",
    );
    let added = [
        "lib/.gitignore",
        "lib/b.js",
        "web/.gitignore",
        "web/src/a.js",
        "web/src/kept.map",
    ];
    assert_eq!(changes(&task), added.map(|path| format!("added {path}")));
    assert_eq!(
        withheld(&task),
        ["web/dist/ ignored", "web/src/a.map ignored"]
    );
    world.approve_and_apply("t");
}

#[test]
fn a_moved_project_keeps_the_files_that_it_tracks_despite_its_rules() {
    let world = World::with(&[("a/web/dist/kept.js", "a\n")]);
    world.commit(&[("a/web/.gitignore", "dist/\nout/\n")]);
    let task = world.task("t", "mv a/web ui; mkdir ui/out; echo x > ui/out/a.js");
    assert!(changes(&task).contains(&"renamed a/web/dist/kept.js ui/dist/kept.js".into()));
    assert_eq!(withheld(&task), ["ui/out/ ignored"]);
}

#[test]
fn check_holds_a_patch_or_a_branch_that_would_show_ignored_files() {
    let world = project();
    world.shell(
        "git switch -qc other; git rm -q web/.gitignore; git commit -qm open; git switch -q main
        git diff main other > ../x.patch",
    );
    let subjects = [&["--patch", "../x.patch"][..], &["main..other"]];
    for subject in subjects {
        let ran = world.ftl(&[&["check", "--format=json"], subject].concat());
        assert_eq!(
            holds(&ran.exits(1).json()),
            ["hold unignored-file web/.gitignore"]
        );
    }
    world.shell("rm web/local.json");
    for subject in subjects {
        world.ftl(&[&["check"], subject].concat()).success();
    }
}
