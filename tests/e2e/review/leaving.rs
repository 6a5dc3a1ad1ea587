//! Leaving the review in each possible way, and what is still there afterwards.

use rustix::process::Signal;

use super::{QUESTION, SCREEN_OPENS, TWO_HUNKS, app_with, reviewing, scripted};
use crate::support::terminal::Terminal;
use crate::support::{FTL, Ran, World, changes};

/// Runs the review on a terminal. The arguments are texts to wait for and keys to press, in turn.
/// After the last text it closes the terminal, and exits as FTL does.
const CLOSE_TERMINAL: &str = r#"
import os, pty, signal, sys
signal.alarm(120)
child, terminal = pty.fork()
if child == 0:
    os.execv(sys.argv[1], ["ftl", "review", "t"])
for text, keys in zip(sys.argv[2::2], sys.argv[3::2] + [""]):
    shown = b""
    while text.encode() not in shown:
        shown += os.read(terminal, 4096)
    os.write(terminal, keys.encode())
os.close(terminal)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"#;

fn close_terminal_after(world: &World, steps: &[&str]) -> Ran {
    let mut python = world.command("python3");
    Ran::of(python.args(["-c", CLOSE_TERMINAL, FTL]).args(steps), "")
}

fn printed(world: &World) -> Ran {
    world.ftl(&["review", "t"]).success()
}

#[test]
fn marks_outlast_a_kill_and_plain_approve_does_not_pass_over_them() {
    let world = scripted();
    world.task("t", &format!("{TWO_HUNKS}; echo A=1 > .envrc; touch z"));
    let mut terminal = reviewing(&world);
    terminal
        .expect(QUESTION)
        .press("ny")
        .expect("Accepted .envrc");
    terminal.press("Sozz\x7f\rs").expect("Skipped z").kill();

    let refused = world.ftl(&["approve", "t", "--allow", ".envrc", "--skip", "z"]);
    refused
        .exits(1)
        .says("you skipped all or part of\n  app.py\n");
    reviewing(&world).expect(QUESTION).press("b").exits(0);
    assert_eq!(world.paths_changed("main..ftl/t"), [".envrc", "app.py"]);
    assert_eq!(
        world.git(&["show", "ftl/t:app.py"]),
        app_with(&[(18, "eighteen")])
    );
}

#[test]
fn a_skip_lapses_with_a_warning_once_its_hunk_changes() {
    let world = scripted();
    world.ftl(&["code", "--name", "t", TWO_HUNKS]).success();
    let lines = "/skip app.py:2\n/send sed -i s/eighteen/18/ app.py\n";
    world.ftl_with_input(&["review", "t"], lines).success();
    printed(&world).says("[1 of 2 hunks skipped]");
    world
        .ftl(&["code", "--continue", "t", "sed -i s/two/2/ app.py"])
        .success();
    let shown = printed(&world).says("What you skipped in app.py has changed");
    assert!(!shown.stderr.contains("hunks skipped"));
}

#[test]
fn a_script_is_asked_about_every_hold_whatever_was_saved() {
    let world = scripted();
    world.task(
        "t",
        "mkdir sub; echo A=1 | tee .envrc > sub/.envrc; touch z",
    );
    world
        .ftl_with_input(&["review", "t"], "/accept .envrc\n")
        .success();
    world
        .ftl_with_input(&["review", "t"], "b\ny\nn\n")
        .success();
    assert_eq!(world.paths_changed("main..ftl/t"), [".envrc", "z"]);
}

#[test]
fn damaged_marks_are_set_aside_and_never_ignored() {
    let world = scripted();
    world.task("t", TWO_HUNKS);
    world
        .ftl_with_input(&["review", "t"], "/skip app.py:2\n")
        .success();
    world.shell("truncate --size 20 \"$(find ~/.ftl -name review.v1.json)\"");
    world.ftl(&["approve", "t"]).exits(1).says("are damaged");
    printed(&world).says("review.v1.damaged");
    world.ftl(&["approve", "t"]).success();
}

#[test]
fn closing_the_terminal_keeps_the_marks_and_a_half_written_comment() {
    let world = scripted();
    world.task("t", TWO_HUNKS);
    close_terminal_after(&world, &[QUESTION, "nS/eighteen\rchalf way", "half way"]).exits(130);
    printed(&world)
        .says("[1 of 2 hunks skipped]")
        .says("app.py:18: half way");

    let mut terminal = reviewing(&world);
    terminal.expect(QUESTION).signal(Signal::HUP).exits(130);
    assert!(terminal.is_cooked());
}

#[test]
fn closing_the_terminal_during_a_follow_up_keeps_its_work_and_the_comments() {
    let world = scripted();
    world.ftl(&["code", "--name", "t", TWO_HUNKS]).success();
    let keys = "/two\rcwhy\rftouch b; echo under-$((1 + 1))-way; exec sleep 600\r";
    close_terminal_after(&world, &[QUESTION, keys, "under-2-way"]).exits(130);
    let task = world.show("t");
    assert_eq!(changes(&task), ["modified app.py", "added b"]);
    assert_eq!(task["outcome"], "interrupted");
    printed(&world).says("comment   app.py:2: why");
}

#[test]
fn ctrl_z_stops_the_whole_job_and_fg_brings_the_screen_back() {
    let world = scripted();
    world.task("t", TWO_HUNKS);
    let mut terminal = Terminal::of(&world, "bash", &["--norc", "-i"]);
    terminal.press("sh -c 'ftl review t; echo ended-with-$?'\r");
    terminal.expect(QUESTION).press("\x1a").expect("Stopped");
    terminal.press("fg\r").expect(SCREEN_OPENS).expect(QUESTION);
    terminal
        .press("q")
        .expect("ended-with-0")
        .press("exit\r")
        .exits(0);
}

#[test]
fn plain_approve_refuses_a_lapsed_skip_until_a_review_has_shown_it() {
    for change in ["echo more >> notes.txt", "mv notes.txt moved.txt"] {
        let world = scripted();
        world
            .ftl(&["code", "--name", "t", "echo 1 > notes.txt; echo 2 > z"])
            .success();
        world
            .ftl_with_input(&["review", "t"], "/skip notes.txt\n")
            .success();
        world.ftl(&["code", "--continue", "t", change]).success();
        world
            .ftl(&["approve", "t"])
            .exits(1)
            .says("has changed or moved")
            .says("notes.txt");
        printed(&world).says("What you skipped in notes.txt has changed");
        world.ftl(&["approve", "t"]).success();
    }
}
