//! Comments on lines, and the view of what the agent did about them.

use serde_json::json;

use super::{QUESTION, SCREEN_OPENS, TWO_HUNKS, last_screen, reviewing, scripted};
use crate::agents::{ANTHROPIC, set_up};
use crate::support::terminal::Terminal;
use crate::support::{World, changes};

#[test]
fn claude_code_gets_all_line_comments_as_one_follow_up() {
    let (mut world, server) = set_up("claude", ANTHROPIC);
    world.set("NO_COLOR", "1");
    let prompt = format!("@@run {TWO_HUNKS}@@");
    let mut terminal = Terminal::start(&world, &["code", "--name", "t", &prompt]);
    terminal.expect(QUESTION).press("/two\rcUse a digit.\r");
    terminal.press("/eighteen\rc@@write /workspace/fixed.txt 18@@\r");
    terminal
        .press("f")
        .expect("send your 2 comments")
        .press("\r");
    terminal.expect(SCREEN_OPENS).expect("done turns=2");
    terminal.expect("fixed.txt").expect(QUESTION);
    let screen = last_screen(&terminal.press("q").exits(0));
    assert!(!screen.contains("commented"), "{screen}");
    let sent = r"app.py:2\n> two\nUse a digit.\n\napp.py:18\n> eighteen\n@@write";
    assert!(server.bodies().contains(sent));
    assert_eq!(
        changes(&world.show("t")),
        ["modified app.py", "added fixed.txt"]
    );
}

#[test]
fn comments_show_under_their_lines_and_can_be_changed_deleted_and_left() {
    let world = scripted();
    world.task("t", TWO_HUNKS);
    let mut terminal = reviewing(&world);
    terminal.expect(QUESTION).press("/two\rcfirst\rc try\r");
    terminal
        .press("/eighteen\rcsecond\rjd")
        .expect("Deleted the comment: second");
    terminal
        .press("a")
        .expect("Your comments have not been sent");
    terminal.press("n").expect("Nothing was approved");
    terminal.press("q").exits(0);

    let screen = last_screen(&reviewing(&world).expect(QUESTION).press("q").exits(0));
    assert!(screen.contains("comment   app.py:2: first try"), "{screen}");
    assert!(
        screen.contains("█  2 +two\n  comment   first try\n"),
        "{screen}"
    );
    assert!(!screen.contains("second"), "{screen}");
}

#[test]
fn comments_outlast_a_follow_up_that_fails() {
    let world = World::new();
    world.write(".git/info/exclude", ".ftlconfig\n");
    let script = r#"case $1 in fail*) exit 1;; *) printf %s "$1" > asked;; esac"#;
    let agent = json!({
        "command": ["sh", "-c", TWO_HUNKS, "sh", "{task}"],
        "resume": ["sh", "-c", script, "sh", "{task}"],
    });
    world.configure(json!({"agent": "script", "agents": {"script": agent}}));
    world.ftl(&["code", "--name", "t", "go"]).success();
    let lines = "/comment app.py:-2 Keep $(this).\n/comment app.py Too long.\n/send fail\n";
    let failed = world.ftl_with_input(&["review", "t"], lines);
    failed.success().says("your comments are kept");
    world
        .ftl_with_input(&["review", "t"], "/send\na\n")
        .success();
    let expected = "Address these review comments on your changes.\n\napp.py\nToo long.\n\n\
        app.py:2 (removed line, numbered as in the old file)\n> line 2\nKeep $(this).";
    assert_eq!(world.read("asked"), expected);
}

#[test]
fn the_last_turn_shows_alone_and_cannot_be_approved_as_the_patch() {
    let world = scripted();
    world
        .ftl(&["code", "--name", "t", "echo early > a"])
        .success();
    let mut terminal = reviewing(&world);
    terminal
        .expect(QUESTION)
        .press("l")
        .expect("has had no follow-up");
    terminal
        .press("fecho late > b\r")
        .expect(SCREEN_OPENS)
        .expect(QUESTION);
    terminal.press("l").expect("LAST TURN ONLY");
    terminal.press("ns").expect("This is only the last turn");
    let screen = last_screen(&terminal.press("q").exits(0));
    assert!(
        screen.contains("+late") && !screen.contains("+early"),
        "{screen}"
    );
    assert!(!screen.contains("[a] approve"), "{screen}");

    let piped = world.ftl_with_input(&["review", "t"], "/last\n/search EARLY\n/file b\n");
    let piped = piped.says("Approving takes the whole patch: 2 changed");
    let replies: Vec<_> = piped.stderr.split(QUESTION).skip(1).collect();
    assert!(replies[0].contains("+late") && !replies[0].contains("+early"));
    assert!(replies[1].contains("match: 0") && replies[2].contains("+late"));

    let mut terminal = reviewing(&world);
    terminal
        .expect(QUESTION)
        .press("l")
        .expect("LAST TURN ONLY");
    terminal
        .press("a")
        .expect("+early")
        .expect("Nothing was approved");
    assert_eq!(world.show("t")["state"], "pending");
    terminal.press("a").exits(0);
    assert_eq!(world.paths_changed("main..ftl/t"), ["a", "b"]);
}
