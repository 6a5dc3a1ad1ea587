//! The review, in a terminal and from a pipe.

use crate::support::World;
use crate::support::terminal::Terminal;

const QUESTION: &str = "leave pending:";

fn reviewing(world: &World, script: &str) -> Terminal {
    let mut terminal = Terminal::start(world, &["run", "--name", "t", "--", "sh", "-c", script]);
    terminal.expect(QUESTION);
    terminal
}

#[test]
fn each_key_does_what_it_says_and_enter_does_nothing() {
    for (key, state, has_branch, has_file) in [
        ("a", "applied", true, true),
        ("b", "approved", true, false),
        ("r", "rejected", false, false),
        ("q", "pending", false, false),
    ] {
        let world = World::new();
        let screen = reviewing(&world, "echo form > login.py; sed -i 1d app.py")
            .press("\r")
            .press(key)
            .exits(0);
        assert!(
            screen.contains("\x1b[32m  1 +") && screen.contains("\x1b[31m  1 -line 1"),
            "{screen}"
        );
        assert_eq!(world.show("t")["state"], state);
        assert_eq!(
            !world.git(&["branch", "--list", "ftl/t"]).is_empty(),
            has_branch
        );
        assert_eq!(world.path("login.py").exists(), has_file);
    }
}

#[test]
fn a_key_typed_before_the_question_is_no_answer_and_ctrl_c_leaves_it_pending() {
    let world = World::new();
    // The agent ends once a line has been typed, and leaves that line unread.
    let script = "echo working
        python3 -c 'import select; select.select([0], [], [])'
        touch x";
    let arguments = ["run", "--name", "t", "--", "sh", "-ec", script];
    let mut terminal = Terminal::start(&world, &arguments);
    terminal
        .expect("working")
        .press("a\r")
        .expect(QUESTION)
        .press("\x03")
        .exits(130);
    assert_eq!(world.show("t")["state"], "pending");
}

#[test]
fn holds_and_blocks_are_asked_about_one_by_one() {
    let world = World::new();
    let script = format!(
        "echo 'export A=1' > .envrc; echo ftl_shadow_k_{} > key.py; touch good",
        "0a".repeat(8)
    );
    let mut terminal = reviewing(&world, &script);
    terminal
        .press("b")
        .expect(".envrc is held")
        .expect("[y/n]")
        .press("y");
    terminal
        .expect("key.py is blocked")
        .expect("[y/n]")
        .press("y")
        .exits(0);
    assert_eq!(world.paths_changed("main..ftl/t"), [".envrc", "good"]);
}

#[test]
fn what_the_agent_wrote_cannot_act_on_the_terminal_or_hide() {
    let mut world = World::with(&[(".gitattributes", "* -diff\n")]);
    world.set("NO_COLOR", "1");
    let script =
        r#"printf '\033]0;out\007'; printf 'evil()\r\033[2Kgood()\n' > "$(printf 'a\033[2Jb')""#;
    let screen = reviewing(&world, script).press("q").exits(0);
    assert!(
        screen.contains(r"+evil()\r\u{1b}[2Kgood()") && screen.contains(r"a\u{1b}[2Jb"),
        "{screen}"
    );
    assert!(
        !screen.contains("\x1b]0") && !screen.contains("\x1b[2J") && !screen.contains("\x1b[32m")
    );
}

#[test]
fn piped_answers_work_and_silence_leaves_the_task_pending() {
    let world = World::new();
    let run = |name, answers| {
        world
            .ftl_with_input(
                &["run", "--review", "--name", name, "--", "touch", name],
                answers,
            )
            .success();
        world.show(name)["state"].clone()
    };
    assert_eq!(run("one", "\nwhat?\nApprove\r\n"), "applied");
    assert_eq!(run("two", "\n"), "pending");
    world.ftl_with_input(&["review", "two"], "r\n").success();
    let listed = world.ftl(&["list"]).success().stdout;
    assert!(
        listed.contains("one   applied") && listed.contains("two   rejected"),
        "{listed}"
    );
}
