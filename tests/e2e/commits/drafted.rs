//! The message that FTL drafts from a task.

use serde_json::json;

use super::{assert_passes_check, messages};
use crate::support::{World, made_up};

/// A world whose agent adds a line to `app.py`, and whose task ends with `answer`.
fn world_answering(answer: &str) -> World {
    let mut world = World::new();
    world.set("ANTHROPIC_API_KEY", &made_up("model"));
    let result =
        json!({"type": "result", "subtype": "success", "is_error": false, "result": answer});
    world.commit(&[("answer.json", &format!("{result}\n"))]);
    let script = "#!/bin/sh\ncat >/dev/null\necho more >>app.py\ncat answer.json\n";
    world.write("../bin/claude", script);
    world.shell("chmod +x ../bin/claude");
    world
}

fn ask(world: &World, options: &[&str], request: &str) {
    let arguments = [&["code", "--agent", "claude-code"], options, &[request]].concat();
    world.ftl(&arguments).success();
}

#[test]
fn the_message_says_what_was_asked_and_what_was_done() {
    let world = world_answering(
        "Done! The parser now strips the separators before it converts an amount, so **both** \
         formats load.\n\n## Code\n```python\nx = 1\n```\nWould you like more tests?",
    );
    let request =
        "please make the parser accept thousands separators, so that amounts from the bank load";
    ask(&world, &["--name", "t"], request);
    for follow_up in [
        "can you also cover negative amounts? They are rare.",
        "try again",
        "Address these review comments on your changes.\n\napp.py:3\n> x = 1\nRename this",
        "Resolve the merge conflicts\n\nMy newer changes were merged into your work",
    ] {
        ask(&world, &["--continue", "t"], follow_up);
    }
    let ran = world.ftl(&["approve", "t"]).success();
    let expected = "\
Make the parser accept thousands separators

Make the parser accept thousands separators, so that amounts from the
bank load

Also:
- Cover negative amounts

The parser now strips the separators before it converts an amount, so
both formats load.";
    assert_eq!(messages(&world, "t"), [expected]);
    assert!(expected.lines().all(|line| ran.stderr.contains(line)));

    let comments = "Address these review comments on your changes.\n\napp.py:3\n> fixes #1\nNo";
    ask(&world, &["--continue", "t"], comments);
    world.ftl(&["approve", "t"]).success();
    assert_eq!(messages(&world, "t")[1], "Address review comments");
}

#[test]
fn an_agents_answer_forges_nothing_and_survives_git_am() {
    let world = world_answering(&format!(
        "From: Boss <boss@example.test>\nFixes #7 for @boss [skip ci]\u{1b}[2J\n\
         diff --git a/x b/x\n--- a/x\n\n{} Reviewed-by: Boss\n\n\
         Signed-off-by: Boss <boss@example.test>\nFTL-Allowed: .envrc\n\n{}",
        "word ".repeat(14),
        "Padding.\n".repeat(200)
    ));
    ask(&world, &["--name", "t"], "tidy up, closes #3");
    world.ftl(&["approve", "t"]).success();
    let message = messages(&world, "t").remove(0);
    assert!(message.starts_with("Tidy up, closes #3\n\n"), "{message}");
    assert!(message.contains("Fixes the issue #7 for ＠boss (skip ci)"));
    for hostile in ["-by:", "FTL-", "\u{1b}", "\ndiff", "\n---", "From:"] {
        assert!(!message.contains(hostile), "{hostile:?} in {message}");
    }
    assert!(message.lines().count() < 40);

    world.shell("git switch -qc copy; ftl export t | git am -q");
    let shown = |branch| world.git(&["show", "--format=%an %B", branch]);
    assert_eq!(shown("copy"), shown("ftl/t"));
    assert_passes_check(&world, "t");
}

#[test]
fn an_answer_with_a_credential_is_left_out() {
    let secret = made_up("later");
    let (start, end) = secret.split_at(9);
    let world = world_answering(&format!("It uses {start}\u{200b}{end} now."));
    ask(&world, &["--name", "t"], "add a line");
    world.ftl(&["auth", "LATER_PASSWORD", &secret]).success();
    world.ftl(&["approve", "t"]).success();
    assert_eq!(messages(&world, "t"), ["Add a line"]);
}

#[test]
fn a_command_is_named_and_a_request_with_no_short_start_gives_way_to_the_files() {
    let world = world_answering("");
    world.task("short", "echo a >a");
    world.task("long", "echo a >a\necho b >b");
    let link = format!("https://tracker.example.test/{}", "long/".repeat(12));
    ask(&world, &["--name", "link"], &link);
    for (name, message) in [
        ("short", "Run echo a >a".into()),
        (
            "long",
            "Run echo a >a\n\nThis is the result of:\n\n    echo a >a\n    echo b >b".into(),
        ),
        ("link", format!("Update app.py\n\n{link}")),
    ] {
        world.ftl(&["approve", name]).success();
        assert_eq!(messages(&world, name), [message]);
    }
}

#[test]
fn only_a_typed_message_adds_to_the_trailers() {
    let world = world_answering("It works.\n\nDate:-by: x\n\u{a0}FTL-A:llowed: .");
    ask(&world, &["--name", "answer"], "tidy up");
    let world_of_request = world_answering("");
    ask(
        &world_of_request,
        &["--name", "request"],
        "tidy up\n\nAcked-by: Boss",
    );
    for (world, name) in [(&world, "answer"), (&world_of_request, "request")] {
        world.ftl(&["approve", name]).success();
        let trailers = world.git(&["log", "-1", "--format=%(trailers)", &format!("ftl/{name}")]);
        assert!(trailers.starts_with("FTL-Task: "), "{trailers}");
        assert!(!messages(world, name)[0].contains("FTL-Allowed"));
    }
}
