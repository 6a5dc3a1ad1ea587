//! `ftl diff` with paths and `--stat`.

use crate::support::terminal::Terminal;
use crate::support::{World, numbered};

/// `t` edits two files, adds one, and moves `old/list` to `src/list`.
fn with_task() -> World {
    let list = numbered(30);
    let world = World::with(&[
        ("app.py", "a\n"),
        ("src/lib.py", "b\n"),
        ("old/list", &list),
    ]);
    world.task(
        "t",
        "echo A > app.py; echo B >> src/lib.py; echo c > src/notes.md; mv old/list src/list",
    );
    world
}

/// The files in the patch that `ftl diff t PATHS` prints.
#[track_caller]
fn files(world: &World, paths: &[&str]) -> Vec<String> {
    let patch = world.ftl(&[&["diff", "t"], paths].concat()).success();
    let lines = patch.stdout.lines();
    let headers = lines.filter_map(|line| line.strip_prefix("diff --git "));
    let new_name = |header: &str| header.split_once(" b/").unwrap().1.to_owned();
    headers.map(new_name).collect()
}

#[test]
fn paths_are_read_as_git_reads_them() {
    let mut world = with_task();
    let in_src = ["src/lib.py", "src/list", "src/notes.md"];
    assert_eq!(files(&world, &["app.py"]), ["app.py"]);
    assert_eq!(files(&world, &["--", "src/"]), in_src);
    assert_eq!(files(&world, &["*.py"]), ["app.py", "src/lib.py"]);
    assert_eq!(files(&world, &["src", ":!*.py"]), in_src[1..]);
    let absolute = world.path("app.py").canonicalize().unwrap();
    assert_eq!(files(&world, &[absolute.to_str().unwrap()]), ["app.py"]);

    world.cwd = world.path("src");
    assert_eq!(files(&world, &[]).len(), 4);
    assert_eq!(files(&world, &["."]), in_src);
    assert_eq!(
        files(&world, &["lib.py", "../app.py"]),
        ["app.py", "src/lib.py"]
    );
    assert_eq!(files(&world, &[":/app.py"]), ["app.py"]);
}

#[test]
fn git_applies_a_part_with_a_rename_chosen_by_either_name() {
    for name in ["old", "src/list"] {
        let world = with_task();
        world.shell(&format!("ftl diff t {name} app.py | git apply --index"));
        assert_eq!(
            world.git(&["status", "--short"]),
            "M  app.py\nR  old/list -> src/list\n"
        );
    }
}

#[test]
fn a_path_that_matches_nothing_is_named_and_nothing_is_printed() {
    let mut world = with_task();
    let ran = world.ftl(&["diff", "t", "app.py", "sr"]).exits(2);
    assert_eq!(ran.stdout, "");
    ran.says("`sr` matches no file that `t` changes")
        .says("ftl diff t --stat");
    let ran = world.ftl(&["diff", "t", "../elsewhere"]).exits(2);
    ran.says("not a path inside this repository");
    world.cwd = world.path("src");
    let ran = world.ftl(&["diff", "t", "app.py"]).exits(2);
    ran.says("write `:/app.py`");
}

#[test]
fn the_stat_is_gits_own() {
    let world = with_task();
    let task = world.show("t");
    let [old, new] = ["snapshot", "commit"].map(|key| task[key].as_str().unwrap());
    for paths in [&[][..], &["app.py", "src/notes.md"]] {
        let ran = world.ftl(&[&["diff", "t", "--stat"], paths].concat());
        let expected = world.git(&[&["diff", "--stat", old, new, "--"], paths].concat());
        assert_eq!(ran.success().stdout, expected);
    }
}

#[test]
fn a_terminal_shows_only_the_chosen_files_with_their_names_escaped() {
    let mut world = World::new();
    world.set("NO_COLOR", "1");
    world.git(&["config", "core.quotePath", "false"]);
    world.task("t", "echo x > 'a\u{202e}b.txt'; echo y > other");
    for format in [&["--stat"][..], &[]] {
        let arguments = [&["diff", "t", "--no-pager", "*.txt"], format].concat();
        let screen = Terminal::start(&world, &arguments).exits(0);
        assert!(screen.contains(r"a\u{202e}b.txt"), "{screen}");
        assert!(!screen.contains('\u{202e}') && !screen.contains("other"));
    }
}
