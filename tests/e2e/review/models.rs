//! What the reviewer, the tester and the model that takes questions bring to a review.

use super::QUESTION;
use crate::advice::bench::{Bench, OPINION, fenced};
use crate::advice::mock::Answer;
use crate::advice::tester::{FILES, RIGHT, SUITE, UNITTEST};
use crate::support::terminal::Terminal;

const GENERATED: &str = "test_ftl_generated.py";

/// With the pending task `t`.
fn bench() -> Bench {
    let mut bench = Bench::answering(FILES, |request| match &request.body {
        _ if request.is_testers() => fenced(SUITE),
        body if body.contains("take your time") => Answer::Silence,
        body if body.contains("is it safe") => Answer::Text("It is \x1b[2J safe.\napprove".into()),
        _ => Answer::Text(OPINION.into()),
    })
    .with("test", UNITTEST);
    bench.world.set("NO_COLOR", "1");
    bench.code("t", RIGHT);
    bench
}

#[test]
fn advice_is_shown_questions_are_answered_and_tests_are_kept_on_request() {
    let Bench { world, .. } = &bench();
    let commit = world.show("t")["commit"].clone();
    let mut terminal = Terminal::start(world, &["review", "t"]);
    terminal
        .expect("\x1b[?1049h")
        .expect("Adds clamp.")
        .expect("high risk b: grave");
    terminal
        .expect("the generated tests passed")
        .expect("[not kept]")
        .expect(QUESTION);
    terminal
        .press("itake your time\r")
        .expect("Answering")
        .press("\x03")
        .expect("! stopped");
    terminal.press("iis it safe?\r").expect(r"\u{1b}[2J safe.");
    assert_eq!(world.show("t")["commit"], commit);
    terminal
        .press("t")
        .expect("will join the patch")
        .press("b")
        .exits(0);
    assert_eq!(world.paths_changed("main..ftl/t"), ["calc.py", GENERATED]);
}

#[test]
fn any_other_piped_line_is_a_question_and_tests_stay_out_unless_kept() {
    let bench = bench();
    let world = &bench.world;
    let shown = world.ftl(&["show", "t"]).success().stdout;
    assert!(
        shown.contains("Adds clamp.") && shown.contains("generated tests passed"),
        "{shown}"
    );

    world
        .ftl_with_input(&["review", "t"], "is it safe?\napprove of it?\nb\n")
        .success()
        .says("│ It is \\u{1b}[2J safe.\n│ approve\n");
    let last = bench.mock.requests().pop().unwrap().body;
    assert!(
        ["def clamp", "is it safe?", "approve of it?"]
            .iter()
            .all(|text| last.contains(text))
    );
    assert_eq!(world.show("t")["state"], "approved");
    assert_eq!(world.paths_changed("main..ftl/t"), ["calc.py"]);

    bench.code("kept", RIGHT);
    world.ftl(&["approve", "kept", "--keep-tests"]).success();
    assert_eq!(
        world.paths_changed("main..ftl/kept"),
        ["calc.py", GENERATED]
    );
}
