use std::collections::BTreeSet;

use rustix::process::Signal;

use super::{QUESTION, SCREEN_CLOSES, SCREEN_OPENS, reviewing, scripted};
use crate::support::terminal::Terminal;
use crate::support::{World, changes, withheld};

const RED: &str = "31";
const GREEN: &str = "32";
const CYAN: &str = "36";

#[test]
fn verdicts_come_first_and_files_are_accepted_or_skipped_one_by_one() {
    let world = scripted();
    world.task(
        "t",
        "echo 'A=1' > .envrc; touch broken .git/hooks/pre-commit; rm README.md; echo new >> app.py
        curl -s https://paste.example.test || true",
    );
    let mut terminal = reviewing(&world);
    for text in [
        "4 changed, 1 deleted, 1 held",
        "the project's tests failed",
        "withheld  .git/hooks/pre-commit",
        "hold      .envrc",
        "denied    paste.example.test",
        "deleted   README.md",
        QUESTION,
    ] {
        terminal.expect(text);
    }
    terminal.press("n").expect("file 1 of 4");
    terminal.press("y").expect("Accepted .envrc");
    terminal
        .press("s")
        .expect("21 +new")
        .expect("Skipped README.md");
    terminal.press("\x1b[Cs").expect("Skipped broken");
    terminal.press("a").exits(0);
    assert_eq!(world.paths_changed("main..ftl/t"), [".envrc", "app.py"]);
    assert!(world.path("README.md").exists() && !world.path("broken").exists());
}

#[test]
fn a_follow_up_shows_the_new_diff_and_drops_the_answers_for_what_it_changed() {
    let world = scripted();
    let script = "echo first > .envrc; touch other";
    let mut terminal = Terminal::start(&world, &["code", "--name", "t", script]);
    terminal
        .expect(QUESTION)
        .press("ny")
        .expect("Accepted .envrc")
        .press("s")
        .expect("Skipped other");
    terminal
        .press("fecho second > .envrc\r")
        .expect(SCREEN_CLOSES);
    terminal
        .expect(SCREEN_OPENS)
        .expect("1 +second")
        .expect(QUESTION);
    terminal
        .press("b")
        .expect(".envrc is held")
        .press("y")
        .exits(0);
    assert_eq!(world.paths_changed("main..ftl/t"), [".envrc"]);
    assert_eq!(world.git(&["show", "ftl/t:.envrc"]), "second\n");
}

#[test]
fn a_patch_that_changed_behind_the_screen_is_not_approved() {
    let world = scripted();
    world
        .ftl(&["code", "--name", "t", "echo seen > a"])
        .success();
    let mut terminal = reviewing(&world);
    terminal.expect(QUESTION);
    world
        .ftl(&["code", "--continue", "t", "echo unseen > a"])
        .success();
    terminal.press("a").exits(1);
    assert_eq!(world.show("t")["state"], "pending");
    assert!(!world.path("a").exists() && world.git(&["branch", "--list", "ftl/*"]).is_empty());
}

#[test]
fn a_paste_decides_nothing_a_resize_redraws_and_a_signal_gives_the_terminal_back() {
    let world = scripted();
    world.task("t", "printf 'start%040dend\\n' 0 > wide");
    let mut terminal = reviewing(&world);
    terminal.expect("00end").expect(QUESTION);
    terminal.press("\x1b[200~a\x1b[201~").expect("Ignored.");
    terminal.resize(30, 41);
    terminal.expect("█  ↪ +0000000000end");
    assert!(!terminal.is_cooked());
    terminal.signal(Signal::TERM).expect(SCREEN_CLOSES);
    terminal.exits(130);
    assert!(terminal.is_cooked());
    assert_eq!(world.show("t")["state"], "pending");
}

#[test]
fn code_is_highlighted_unless_colours_are_off() {
    let mut world = scripted();
    world.task("t", r#"echo '{"key": 42}' > data.json"#);
    let plain = reviewing(&world).expect(QUESTION).press("q").exits(0);
    let colour = regex::Regex::new("\x1b\\[[0-9;]*m").unwrap();
    assert!(
        plain.contains(r#"1 +{"key": 42}"#) && !colour.is_match(&plain),
        "{plain}"
    );
    world.environment.remove("NO_COLOR");
    reviewing(&world).expect("\x1b[36m42").press("q").exits(0);
}

#[test]
fn added_and_removed_lines_differ_with_and_without_colours() {
    let mut world = scripted();
    world.commit(&[("a.py", "import os\nx = 1\n")]);
    world.task("t", r"printf 'import os\nraise E(2)\n' > a.py");
    let diff = |world: &World| Terminal::start(world, &["diff", "t", "--no-pager"]).exits(0);
    let plain = diff(&world);
    let lines = "   1  import os\r\n░  2 -x = 1\r\n█  2 +raise E(2)\r\n";
    assert!(plain.contains(lines), "{plain}");

    world.environment.remove("NO_COLOR");
    let coloured = diff(&world);
    let colour = regex::Regex::new("\x1b\\[(3[0-9])").unwrap();
    let colours_of = |text: &str| -> BTreeSet<String> {
        let line = coloured.lines().find(|line| line.contains(text)).unwrap();
        let codes = colour.captures_iter(line);
        codes.map(|code| code[1].to_owned()).collect()
    };
    assert!(colours_of("import").is_empty(), "{coloured:?}");
    assert_eq!(Vec::from_iter(colours_of("░")), [RED]);
    let mut added = colours_of("█");
    added.remove(CYAN);
    assert_eq!(Vec::from_iter(added), [GREEN]);
}

#[test]
fn routine_caches_share_one_line_everywhere_but_in_show() {
    let world = scripted();
    let script = "for n in $(seq 25); do mkdir -p $n/__pycache__; touch $n/__pycache__/a.pyc; done
        printf 'x\\0y' > z.bin; touch new .git/hooks/pre-commit";
    let after_task = world.ftl(&["code", "--name", "t", script]).success().stderr;
    let piped = world
        .ftl_with_input(&["review", "t"], "q\n")
        .success()
        .stderr;
    for shown in [after_task, piped] {
        let lines: Vec<_> = shown
            .lines()
            .filter(|line| line.starts_with("  withheld"))
            .collect();
        assert_eq!(lines.len(), 3, "{shown}");
        assert!(
            lines[0].contains(".git/hooks/pre-commit [git-dir]"),
            "{shown}"
        );
        assert!(lines[1].contains("z.bin [binary]"), "{shown}");
        assert!(lines[2].contains("25 caches (1/__pycache__/, "), "{shown}");
        assert!(lines[2].ends_with("which `ftl show t` lists"), "{shown}");
    }
    reviewing(&world)
        .expect("withheld  z.bin")
        .expect("withheld  25 caches")
        .expect(QUESTION)
        .press("q")
        .exits(0);

    let full = world.ftl(&["show", "t"]).success().stdout;
    assert_eq!(
        full.matches("__pycache__/ [bytecode]").count(),
        25,
        "{full}"
    );
    assert_eq!(withheld(&world.show("t")).len(), 27);
}

#[test]
fn the_pager_is_the_one_that_git_would_use() {
    let mut world = scripted();
    world.task("t", r"printf 'a\033]0;b\n' > new");
    let diff = |world: &World, flags: &[&str]| {
        Terminal::start(world, &[&["diff", "t"], flags].concat()).exits(0)
    };
    let paged_by = |name: &str| format!(r"{name}:█  1 +a\u{{1b}}]0;b");
    world.set("PAGER", "sed s/^/plain:/");
    assert!(diff(&world, &[]).contains(&paged_by("plain")));
    world.git(&["config", "core.pager", "sed s/^/core:/"]);
    assert!(diff(&world, &[]).contains(&paged_by("core")));
    assert!(!diff(&world, &["--no-pager"]).contains("core:"));
    assert!(world.ftl(&["diff", "t"]).stdout.starts_with("diff --git"));

    world.set("GIT_PAGER", "sed s/^/git:/");
    let mut terminal = reviewing(&world);
    terminal.expect(QUESTION).press("v").expect(SCREEN_CLOSES);
    terminal
        .expect(&paged_by("git"))
        .expect(QUESTION)
        .press("q")
        .exits(0);
    world.set("GIT_PAGER", "no-such-pager");
    let mut terminal = reviewing(&world);
    terminal
        .expect(QUESTION)
        .press("v")
        .expect("could not be run")
        .press("q")
        .exits(0);
}

#[test]
fn a_pipe_has_the_verdicts_first_and_moves_between_files() {
    let world = scripted();
    world.task("t", "echo one > a; echo two > b; touch broken");
    let words = "\u{feff}NEXT\r\nprev\n\nback\napprove\n";
    let shown = world
        .ftl_with_input(&["review", "t"], words)
        .success()
        .stderr;
    assert!(shown.find("tests failed").unwrap() < shown.find("1 +one").unwrap());
    let moves: Vec<_> = shown.split(QUESTION).skip(1).collect();
    assert!(
        moves[0].contains("1 +two") && moves[1].contains("1 +one"),
        "{shown}"
    );
    assert_eq!(world.show("t")["state"], "pending");
}

#[test]
fn several_tasks_are_rejected_even_if_one_name_is_wrong() {
    let world = World::new();
    world.task("one", "touch a");
    world.task("two", "touch b");
    world
        .ftl(&["reject", "one", "nothing", "two"])
        .exits(2)
        .says("`nothing`");
    assert!(
        ["one", "two"]
            .iter()
            .all(|name| world.show(name)["state"] == "rejected")
    );
}

#[test]
fn keys_in_a_run_neither_approve_nor_allow_a_held_file() {
    let world = scripted();
    world.task("t", r"printf 'A=1\357\270\201\n' > .envrc; touch other");
    let mut terminal = reviewing(&world);
    terminal.expect(r"A=1\u{fe01}").expect(QUESTION);
    terminal.press("ga\r").expect("Ignored.");
    terminal.press("n").expect("file 1 of 2");
    terminal.press("yy").expect("Ignored.");
    terminal.press("b").expect(".envrc is held");
    terminal.press("n").exits(0);
    assert_eq!(world.paths_changed("main..ftl/t"), ["other"]);
}

#[test]
fn a_request_to_end_during_a_follow_up_keeps_its_work_and_opens_no_screen() {
    let world = scripted();
    world.ftl(&["code", "--name", "t", "touch a"]).success();
    let mut terminal = reviewing(&world);
    terminal
        .expect(QUESTION)
        .press("ftouch b; echo under-$((1 + 1))-way; exec sleep 600\r");
    terminal.expect("under-2-way").signal(Signal::TERM);
    terminal.exits(130);
    assert_eq!(changes(&world.show("t")), ["added a", "added b"]);
}

#[test]
fn a_follow_up_that_reverts_everything_ends_the_review() {
    let world = scripted();
    world.ftl(&["code", "--name", "t", "touch a"]).success();
    let mut terminal = reviewing(&world);
    terminal.expect(QUESTION).press("frm a\r").exits(0);
    assert_eq!(world.show("t")["state"], "empty");
}
