//! Leaving a task and joining it again, on a terminal.

use rustix::process::Signal;
use serde_json::json;

use crate::support::background::HOLD;
use crate::support::terminal::Terminal;
use crate::support::{World, changes};

pub const LEAVE: &str = "\x1c";

#[test]
fn a_key_sends_a_task_to_the_background_and_attach_follows_it_to_its_review() {
    let world = World::new();
    let script = format!("echo early; {HOLD}; echo late; touch new");
    // With --json, the screen is not lent to the command.
    let mut first = Terminal::start(
        &world,
        &["run", "--json", "--name", "t", "--", "sh", "-c", &script],
    );
    first
        .expect("early")
        .press(LEAVE)
        .expect("t goes on in the background")
        .exits(0);
    assert!(first.is_cooked());
    drop(first);

    Terminal::start(&world, &["attach", "t"])
        .expect("early")
        .press(LEAVE)
        .expect("t goes on")
        .exits(0);
    Terminal::start(&world, &["attach", "t"])
        .expect("early")
        .press("\x03")
        .expect("ftl stop t")
        .exits(130);
    let mut joined = Terminal::start(&world, &["attach", "t"]);
    joined.expect("early");
    world.release("t");
    joined
        .expect("late")
        .expect("\x1b[?1049h")
        .expect("new")
        .press("b")
        .exits(0);
    assert_eq!(world.show("t")["state"], "approved");
}

#[test]
fn a_programs_screen_is_redrawn_for_a_later_viewer_and_takes_their_keys() {
    let world = World::new();
    let script = r"printf '\033[?1049h\033[5;10Hdrawn\033]52;c;aGk=\007'; read word; echo $word $(stty size) > typed";
    let mut first = Terminal::start(&world, &["run", "--name", "t", "--", "sh", "-c", script]);
    first
        .expect("drawn")
        .press("hel")
        .expect("hel")
        .press(LEAVE)
        .expect("in the background")
        .exits(0);
    assert!(first.is_cooked());

    let mut second = Terminal::start(&world, &["attach", "t", "--no-review"]);
    second.resize(30, 100);
    second
        .expect("\x1b[?1049h")
        .expect("\x1b[5;10Hdrawnhel")
        .press("lo\r");
    let shown = second.expect(" is pending").exits(0);
    assert!(second.is_cooked() && !shown.contains("]52"));
    assert!(
        world
            .ftl(&["diff", "t"])
            .stdout
            .ends_with("+hello 30 100\n")
    );
}

#[test]
fn a_program_that_nobody_watches_gets_its_questions_about_the_terminal_answered() {
    let world = World::new();
    let script =
        r"stty -echo -icanon; printf '\033[3;7H\033[6n'; head -c 6 | tr -d '\033' > answer";
    Terminal::start(
        &world,
        &["run", "-d", "--name", "t", "--", "sh", "-c", script],
    )
    .exits(0);
    world.wait("t", 0);
    assert!(world.ftl(&["diff", "t"]).stdout.contains("+[3;7R"));
}

#[test]
fn closing_the_terminal_interrupts_a_task_but_closing_a_viewers_does_not() {
    let world = World::new();
    let script = format!("touch new; echo up; {HOLD}");
    let mut own = Terminal::start(&world, &["run", "--name", "own", "--", "sh", "-c", &script]);
    own.expect("up").signal(Signal::HUP).exits(130);
    let task = world.show("own");
    assert_eq!(
        (&task["outcome"], changes(&task).len()),
        (&json!("interrupted"), 1)
    );

    world.hold("other", "echo up", "true");
    Terminal::start(&world, &["attach", "other"])
        .expect("up")
        .signal(Signal::HUP)
        .exits(130);
    assert_eq!(world.show("other")["activity"], "working");
}

#[test]
fn exec_gives_a_shell_a_terminal() {
    let world = World::new();
    world.hold("t", "true", "true");
    let mut shell = Terminal::start(&world, &["exec", "t", "--", "sh"]);
    shell
        .expect("$ ")
        .press("test -t 0 && echo on-a-$((1+1)); exit 5\r");
    shell.expect("on-a-2").exits(5);
    assert!(shell.is_cooked());
}

#[test]
fn a_detached_task_rings_the_terminal_that_it_was_started_on() {
    let world = World::new();
    let script = format!("ftl run -d --name t -- sh -c '{HOLD}'; echo started; read line");
    let mut shell = Terminal::of(&world, "sh", &["-c", &script]);
    shell.expect("started");
    world.release("t");
    shell.expect("\x07").press("\r").exits(0);
}

#[test]
fn the_key_also_records_the_attempts_that_wait() {
    let world = World::new();
    let mut terminal = Terminal::start(
        &world,
        &[
            "run", "--name", "t", "-n", "2", "--jobs", "1", "--", "sh", "-c", HOLD,
        ],
    );
    world.await_held("t-1");
    terminal.press(LEAVE).expect("2 tasks go on").exits(0);
    assert_eq!(world.show("t-2")["activity"], "queued");
}
