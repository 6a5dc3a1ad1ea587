use serde_json::json;

use crate::support::terminal::Terminal;
use crate::support::{World, changes};

#[test]
fn bash_is_a_usable_shell_whose_ctrl_c_ends_only_the_current_command() {
    let world = World::new();
    let arguments = [
        "run",
        "--name",
        "t",
        "--",
        "env",
        "PS1=ready> ",
        "bash",
        "--norc",
    ];
    let mut terminal = Terminal::start(&world, &arguments);
    // The program itself says that it runs: a shell can lose a signal while it forks.
    terminal
        .expect("ready> ")
        .press("echo $((6 * 7)) > answer; echo nap$((1)) > /tmp/said; cat /tmp/said -\r");
    terminal.expect("nap1").press("\x03").expect("ready> ");
    terminal.resize(31, 97);
    terminal.press("until [ \"$(stty size)\" = '31 97' ]; do sleep 0.1; done; echo sized$((2))\r");
    terminal.expect("sized2").expect("ready> ").press("exit\r");
    terminal
        .expect("1 +")
        .expect("42")
        .expect("leave pending:")
        .press("a")
        .exits(0);
    assert_eq!(world.read("answer"), "42\n");
}

#[test]
fn a_program_that_ignores_ctrl_c_can_still_be_ended() {
    let world = World::new();
    let script = "trap '' INT; touch work; echo started; sleep 600";
    let mut terminal = Terminal::start(&world, &["run", "--name", "t", "--", "sh", "-c", script]);
    terminal
        .expect("started")
        .press("\x03\x1d\x1d\x1d")
        .exits(130);
    let task = world.show("t");
    assert_eq!(
        (&task["outcome"], changes(&task)),
        (&json!("interrupted"), vec!["added work".into()])
    );
}

#[test]
fn the_screen_is_restored_before_the_review() {
    let world = World::new();
    let script = r"touch x; printf '\033]52;c;aGk=\007\033[8mhidden'";
    let mut terminal = Terminal::start(&world, &["run", "--", "sh", "-c", script]);
    terminal
        .expect("\x1b[8mhidden")
        .expect("\x1b[0m")
        .expect("leave pending:");
    assert!(!terminal.press("q").exits(0).contains("\x1b]52;"));
}

#[test]
fn a_command_that_nobody_is_typing_to_can_have_a_host_asked_about() {
    let world = World::new();
    let script = "curl -s http://docs.example.test | head -c 20; read -r line; echo heard-$line";
    let mut terminal = Terminal::start(&world, &["run", "--", "sh", "-c", script]);
    terminal
        .expect("asks for")
        .expect("[n]")
        .press("n")
        .expect("no");
    terminal
        .expect("FTL")
        .press("this\r")
        .expect("heard-this")
        .exits(0);
}

#[test]
fn keys_meant_for_a_program_that_ends_under_them_do_not_answer_the_review() {
    let world = World::new();
    let script = "touch x; stty raw; echo ready; head -c1 >/dev/null";
    let mut terminal = Terminal::start(&world, &["run", "--name", "t", "--", "sh", "-c", script]);
    terminal.expect("ready").press("c").expect("goes to FTL");
    // Someone keeps typing, at a person's pace. The pause is part of the input and awaits nothing.
    for key in ["a", "a", "a", "a"] {
        terminal.press(key);
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    terminal.expect("leave pending:").press("q").exits(0);
    assert_eq!(world.show("t")["state"], "pending");
}
