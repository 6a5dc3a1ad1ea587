//! Approving part of a file: on the screen, from a pipe and with `ftl approve -p`.

use serde_json::json;

use super::{QUESTION, SCREEN_OPENS, TWO_HUNKS, app_with, last_screen, reviewing, scripted};
use crate::support::terminal::Terminal;
use crate::support::{World, changes};

/// A world whose tests fail if only the first of the two hunks is taken.
fn needing_both_hunks() -> World {
    let world = World::new();
    world.write(".git/info/exclude", ".ftlconfig\n");
    world.configure(json!({"test": "! grep -q two app.py || grep -q eighteen app.py"}));
    world.task("t", TWO_HUNKS);
    world
}

#[test]
fn a_skipped_hunk_stays_out_and_the_rest_is_tested_again() {
    let world = needing_both_hunks();
    let mut terminal = reviewing(&world);
    terminal.expect(QUESTION).press("n").expect("hunk 1 of 2");
    terminal.press("S").expect("Skipped hunk 1 of 2 in app.py");
    terminal.press("Y").expect("Accepted hunk 2 of 2 in app.py");
    terminal.press("a").exits(0);
    assert_eq!(world.read("app.py"), app_with(&[(18, "eighteen")]));
    let task = world.show("t");
    assert_eq!(task["tests"][0]["result"], "passed");
    assert_eq!(task["tests"][0]["commit"], task["commit"]);
}

#[test]
fn tests_that_fail_without_a_hunk_are_shown_first_and_the_hunk_can_come_back() {
    let world = needing_both_hunks();
    let mut terminal = reviewing(&world);
    terminal
        .expect(QUESTION)
        .press("nJS")
        .expect("Skipped hunk 2");
    terminal.press("a").expect(SCREEN_OPENS);
    terminal.expect("Nothing was approved. Without what you skipped, the project's tests failed");
    terminal.press("q").exits(0);
    assert_eq!(world.show("t")["state"], "pending");

    let mut terminal = reviewing(&world);
    terminal.expect(QUESTION).press("U").expect(SCREEN_OPENS);
    terminal.expect("[1 of 2 hunks skipped]").expect(QUESTION);
    terminal.press("nJY").expect("Accepted hunk 2");
    terminal.press("a").exits(0);
    assert_eq!(
        world.read("app.py"),
        app_with(&[(2, "two"), (18, "eighteen")])
    );
}

#[test]
fn tests_that_fail_without_a_file_are_shown_before_a_second_key_approves() {
    let world = scripted();
    world.commit(&[("broken", "x\n")]);
    world.task("t", "rm broken; touch other");
    let mut terminal = reviewing(&world);
    terminal
        .expect(QUESTION)
        .press("ns")
        .expect("Skipped broken");
    terminal.press("b").expect(SCREEN_OPENS);
    terminal.expect("Without what you skipped, the project's tests failed");
    assert_eq!(changes(&world.show("t")), ["deleted broken", "added other"]);
    terminal.press("b").exits(0);
    assert_eq!(world.paths_changed("main..ftl/t"), ["other"]);
}

#[test]
fn a_block_goes_with_its_hunk_and_stays_if_another_hunk_is_skipped() {
    let world = scripted();
    let shadow = format!("ftl_shadow_k_{}", "0a".repeat(8));
    world.task("t", &TWO_HUNKS.replace("eighteen", &shadow));
    world
        .ftl_with_input(&["review", "t"], "/skip app.py:2\nb\n")
        .success()
        .says("Nothing was approved. Without what you skipped, app.py is blocked");
    assert_eq!(world.show("t")["state"], "pending");
    let lines = "/undo\n/accept app.py:2\n/skip app.py:18\nb\n";
    world.ftl_with_input(&["review", "t"], lines).success();
    assert_eq!(
        world.git(&["show", "ftl/t:app.py"]),
        app_with(&[(2, "two")])
    );
}

#[test]
fn a_piped_command_that_fails_approves_nothing() {
    let world = scripted();
    world.task("t", TWO_HUNKS);
    for line in [
        "/skip ap.py",
        "/skip app.py:10",
        "/skip app.py:x",
        "/comment app.py:99 why",
    ] {
        let ran = world.ftl_with_input(&["review", "t"], &format!("{line}\na\n"));
        ran.exits(2).says(&format!("`{line}` failed"));
    }
    assert_eq!(world.show("t")["state"], "pending");
}

#[test]
fn approve_p_takes_only_the_hunks_that_were_accepted() {
    let first = app_with(&[(2, "two")]);
    let second = app_with(&[(18, "eighteen")]);
    let both = app_with(&[(2, "two"), (18, "eighteen")]);
    for (answers, app, paths) in [
        ("y\ny\ny\n", &both, &["app.py", "z"][..]),
        ("\u{feff}N\r\n?\r\nYes\r\nn\r\n", &second, &["app.py"]),
        ("a\nn\n", &both, &["app.py"]),
        ("d\ny\n", &app_with(&[]), &["z"]),
        ("y\nq\ny\n", &first, &["app.py"]),
        ("y\n", &first, &["app.py"]),
    ] {
        let world = World::new();
        world.task("t", &format!("{TWO_HUNKS}; echo z > z"));
        world
            .ftl_with_input(&["approve", "t", "-p"], answers)
            .success();
        assert_eq!(&world.git(&["show", "ftl/t:app.py"]), app, "{answers:?}");
        assert_eq!(world.paths_changed("main..ftl/t"), paths, "{answers:?}");
    }
}

#[test]
fn approve_p_with_nothing_accepted_changes_nothing() {
    let world = World::new();
    let before = world.task("t", TWO_HUNKS);
    for answers in ["", "q\ny\n", "n\nn\n", "maybe\n"] {
        let ran = world.ftl_with_input(&["approve", "t", "-p"], answers);
        ran.success().says("No hunk was accepted");
        assert_eq!(world.show("t"), before);
    }
    world.ftl(&["approve", "t"]).success();
    let again = world.ftl_with_input(&["approve", "t", "-p"], "y\n");
    again.exits(1).says("-p needs a pending task");
}

#[test]
fn approve_p_asks_before_it_approves_newly_failing_tests() {
    let world = needing_both_hunks();
    let ran = world.ftl_with_input(&["approve", "t", "-p"], "y\nn\n");
    ran.exits(1).says("the project's tests failed");
    assert_eq!(world.show("t")["state"], "pending");

    let world = needing_both_hunks();
    let mut terminal = Terminal::start(&world, &["approve", "t", "-p"]);
    terminal.expect("two").expect("(1/2)").press("y");
    terminal.expect("eighteen").expect("(2/2)").press("n");
    terminal.expect("tests failed").expect("Go on?").press("y");
    terminal.exits(0);
    assert_eq!(
        world.git(&["show", "ftl/t:app.py"]),
        app_with(&[(2, "two")])
    );
}

#[test]
fn a_partial_file_lands_byte_for_byte_with_the_chosen_name_and_mode() {
    let text = |first: &str, last: &str| {
        let gap = b"caf\xe9\r\n".repeat(30);
        [first.as_bytes(), b"\r\n", &gap, last.as_bytes()].concat()
    };
    for (answers, name, mode) in [
        ("y\nn\nn\ny\n", "new", "644"),
        ("n\ny\nn\ny\n", "old", "755"),
    ] {
        let world = World::new();
        world.write("old", text("first", "last"));
        world.commit(&[]);
        world.task(
            "t",
            "mv old new; chmod +x new; sed -i 's/first/1/; s/last/2/' new",
        );
        world
            .ftl_with_input(&["approve", "t", "-p"], answers)
            .success();
        world.ftl(&["apply", "t"]).success();
        assert_eq!(std::fs::read(world.path(name)).unwrap(), text("first", "2"));
        let listed = world.git(&[
            "ls-tree",
            "--format=%(objectmode) %(path)",
            "ftl/t",
            "old",
            "new",
        ]);
        assert_eq!(listed, format!("100{mode} {name}\n"));
    }
}

#[test]
fn the_screen_shows_the_cursor_the_marks_and_the_keys() {
    let world = scripted();
    world.task("t", TWO_HUNKS);
    let mut terminal = reviewing(&world);
    terminal
        .expect(QUESTION)
        .press("nS/eighteen\r")
        .expect("Found");
    terminal.press("oapp\rj").expect("▸    @@ -1,5");
    let screen = last_screen(&terminal.press("q").exits(0));
    for text in [
        "file 1 of 1, hunk 1 of 2 (skipped)",
        "── app.py  +2 -2  [1 of 2 hunks skipped]",
        "▸    @@ -1,5 +1,5 @@  [skipped]",
        "[Y/S] accept/skip hunk  [e] edit",
        "[c] comment  [f] follow up  [i] ask  [/] search  [o] go to file  [?] keys",
    ] {
        assert!(screen.contains(text), "no {text:?} in:\n{screen}");
    }
}
