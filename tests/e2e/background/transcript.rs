//! `ftl transcript`.

use serde_json::{Value, json};

use crate::support::terminal::Terminal;
use crate::support::{World, made_up, rows};

#[test]
fn a_transcript_has_every_turn_masked_and_escaped() {
    let world = World::with(&[(".gitignore", ".env\n")]);
    let secret = made_up("token");
    world.write(".env", format!("API_TOKEN={secret}\n"));
    world.configure(json!({"secrets": {"API_TOKEN": {"pass": true}}}));
    // The secret is printed in two pieces.
    let script = r"printf %.10s $API_TOKEN; sleep 0.1; echo $API_TOKEN | cut -c11-; printf '\033[2Jend'; touch new";
    world.task("t", script);
    world
        .ftl(&[
            "run",
            "--continue",
            "t",
            "--",
            "sh",
            "-c",
            "echo 'ended: ok' >&2; exit 2",
        ])
        .exits(3);

    let text = world.ftl(&["transcript", "t"]).success().stdout;
    assert!(
        text.contains("    \\u{1b}[2Jend\n") && text.contains("\n    ended: ok\n"),
        "{text}"
    );
    assert!(text.contains("\nended: failed; exit code 2"), "{text}");
    assert!(!text.contains(&secret[10..]), "{text}");
    assert_eq!(
        world.shell(&format!(
            "grep -rl '{}' ../home/.ftl/projects/*/notes || true",
            &secret[10..]
        )),
        ""
    );

    let lines = world.ftl(&["transcript", "t", "--json"]).success().stdout;
    let entries: Value = lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .collect();
    let mut kinds = rows(&entries, &["kind"]);
    kinds.retain(|kind| kind != "note");
    kinds.dedup();
    assert_eq!(
        kinds,
        ["request", "stdout", "end", "request", "stderr", "end"]
    );

    world.ftl(&["fork", "t"]).success();
    world.ftl(&["reject", "t"]).success();
    for name in ["t", "t-1"] {
        assert_eq!(world.ftl(&["transcript", name]).success().stdout, text);
    }
}

#[test]
fn follow_prints_as_the_task_runs_and_ends_with_it() {
    let world = World::new();
    world.hold("t", "echo $((1+1))nd", "echo $((1+2))rd");
    let mut following = Terminal::start(&world, &["transcript", "t", "-f"]);
    following.expect("2nd");
    world.release("t");
    following.expect("3rd").expect("the task is empty").exits(0);
}
