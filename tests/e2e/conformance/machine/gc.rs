use crate::BACKEND;
use crate::support::terminal::Terminal;
use crate::support::{World, changes};

fn count(world: &World, pattern: &str) -> String {
    world.shell(&format!("ls -d ~/.ftl/{pattern} 2>/dev/null | wc -l"))
}

#[test]
fn gc_with_nothing_to_remove_needs_no_project_or_engine() {
    let world = World::without_repository();
    world.ftl(&["gc"]).success().says("Removed nothing");
    assert!(!world.outside("home/.ftl").exists());
}

#[test]
fn gc_removes_the_layer_of_a_rejected_task_and_keeps_a_pending_one_whole() {
    let world = World::new();
    world.inside("true");
    world.write("app.py", "first edit\n");
    world.task("kept", r"printf '\0binary' > logo.png; touch x");
    world.write("app.py", "second edit\n");
    world.task("dropped", "touch y");
    world.ftl(&["reject", "dropped"]).success();

    world.ftl(&["gc"]).success().says("1 layer");
    world.ftl(&["gc"]).success().says("Removed nothing");
    assert_eq!(count(&world, "projects/*/layers/*/files"), "2\n");
    world
        .ftl(&["approve", "kept", "--allow", "logo.png"])
        .success();
    assert_eq!(world.paths_changed("main..ftl/kept"), ["logo.png", "x"]);
}

#[test]
fn gc_removes_what_a_killed_setup_left() {
    let world = World::new();
    world.configure(serde_json::json!({"setup": "sleep 600"}));
    let mut terminal = Terminal::start(&world, &["run", "--", "true"]);
    world.shell(
        "for _ in $(seq 600); do ls ~/.ftl/tasks/*/sandbox.json && exit; sleep 0.1; done; false",
    );
    world.ftl(&["gc"]).success();
    assert_eq!(count(&world, "tasks/*"), "1\n");
    terminal.kill();
    world.ftl(&["gc"]).success().says("1 sandbox folder");
    assert_eq!(count(&world, "tasks/*"), "0\n");
}

#[test]
fn gc_removes_an_old_trial_of_doctors_and_nothing_that_only_looks_like_one() {
    let world = World::without_repository();
    world.shell(
        "mkdir ~/.ftl; cd ~/.ftl; mkdir trial-0123456789abcdef trial-notes
        touch -d yesterday *; mkdir trial-fedcba9876543210",
    );
    world.ftl(&["gc"]).success().says("1 sandbox folder");
    assert_eq!(
        world.shell("ls ~/.ftl"),
        "trial-fedcba9876543210\ntrial-notes\n"
    );
}

#[test]
fn a_moved_repository_keeps_its_work_and_a_deleted_one_loses_it_only_when_told() {
    let mut world = World::new();
    world.shell("git clone --quiet . ../older");
    let script = "echo partial > work.txt; echo started; sleep 600";
    Terminal::start(&world, &["run", "--name=t", "--", "sh", "-c", script])
        .expect("started")
        .kill();
    world.shell("mv ../project ../moved");
    world.cwd = world.outside("home");
    world
        .ftl(&["gc"])
        .success()
        .says("Kept the files of 1 task");
    world.shell("mv ../older ../project");
    world
        .ftl(&["gc"])
        .success()
        .says("Kept the files of 1 task");
    world.cwd = world.outside("moved");
    assert_eq!(changes(&world.show("t")), ["added work.txt"]);

    world.cwd = world.outside("home");
    world.shell("rm -rf ../moved ../project");
    world.ftl(&["gc", "--orphans"]).success();
    assert_eq!(count(&world, "tasks/*"), "0\n");
    assert_eq!(count(&world, "projects/*/layers/*/files"), "0\n");
    let left = world.stored_outside();
    assert_eq!(left.len(), BACKEND.never_collected.len(), "{left:?}");
    for part in BACKEND.never_collected {
        assert!(left.iter().any(|name| name.contains(part)), "{left:?}");
    }
}

#[test]
fn gc_removes_the_objects_of_a_first_run_that_was_killed_early() {
    let world = World::new();
    let folder = ".git/objects/ftl-incoming-killed";
    world.write(&format!("{folder}/info/alternates"), "..\n");
    world.ftl(&["gc"]).success();
    assert!(!world.path(folder).exists());
}
