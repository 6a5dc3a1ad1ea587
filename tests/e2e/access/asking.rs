//! The question about a host, on a terminal.

use super::web::Web;
use crate::support::rows;
use crate::support::terminal::Terminal;

const QUESTION: &str = "ne[v]er: ";
const TWICE: &str =
    "for n in 1 2; do curl -sf https://other.example.test/hello || echo refused; done";

fn start(web: &Web, script: &str) -> Terminal {
    // With --json, the screen is not lent to the command.
    Terminal::start(&web.world, &["run", "--json", "--", "sh", "-c", script])
}

#[test]
fn the_answer_once_holds_for_the_task_and_always_is_saved() {
    let web = Web::start();
    for key in ["o", "a"] {
        let screen = start(&web, TWICE)
            .expect("other.example.test:443")
            .expect(QUESTION)
            .press(key)
            .exits(0);
        assert_eq!(
            (
                screen.matches(QUESTION).count(),
                screen.matches("hello\r").count()
            ),
            (1, 2),
            "{screen}"
        );
    }
    assert_eq!(web.world.inside(TWICE), "hello\nhello\n");
    assert_eq!(web.world.git(&["status", "--porcelain"]), "");
}

#[test]
fn the_answer_never_is_saved_until_a_rule_overrides_it() {
    let web = Web::start();
    start(&web, TWICE)
        .expect(QUESTION)
        .press("v")
        .expect("declined")
        .exits(0);
    assert!(!start(&web, TWICE).exits(0).contains(QUESTION));
    assert!(rows(&web.requests(), &[]).is_empty());
    web.world.ftl(&["allow", "other.example.test"]).success();
    assert_eq!(web.world.inside(TWICE), "hello\nhello\n");
}

#[test]
fn the_answer_no_holds_for_the_task_and_is_not_saved() {
    let web = Web::start();
    for key in ["n", "N"] {
        let screen = start(&web, TWICE).expect(QUESTION).press(key).exits(0);
        assert_eq!(screen.matches(QUESTION).count(), 1, "{screen}");
        assert_eq!(screen.matches("refused\r").count(), 2, "{screen}");
    }
    assert!(rows(&web.requests(), &[]).is_empty());
}

#[test]
fn the_answer_downloads_lets_nothing_be_uploaded_and_is_not_saved() {
    let web = Web::start();
    let script = "for how in -G -XPOST -XDELETE '-XGET -dsource'; do
        curl -s $how https://other.example.test/hello
    done";
    start(&web, script)
        .expect("URLs and headers can carry data")
        .expect(QUESTION)
        .press("d")
        .exits(0);
    assert_eq!(rows(&web.requests(), &["method"]), ["GET"]);
    assert_eq!(web.world.inside(TWICE), "refused\nrefused\n");
}

#[test]
fn saved_answers_are_listed_and_removed_by_their_hosts_names() {
    let web = Web::start();
    let world = &web.world;
    for (key, kind) in [("v", "never"), ("a", "allow")] {
        start(&web, TWICE).expect(QUESTION).press(key).exits(0);
        let listed = rows(&world.ftl(&["allow", "--json"]).json(), &["kind", "rule"]);
        assert_eq!(listed[2..], [format!("{kind} other.example.test:443")]);
        let table = Terminal::start(world, &["allow"]).exits(0);
        let is_its_row = |row: &str| row.starts_with(kind) && row.contains("your settings");
        assert!(table.lines().any(is_its_row), "{table}");
        let remove = || world.ftl(&["allow", "--remove", "Other.Example.Test"]);
        remove().success().says("other.example.test:443");
        remove().exits(1).says("no such grant");
    }
}

#[test]
fn an_arrow_key_is_no_answer_and_ctrl_c_keeps_the_work() {
    let web = Web::start();
    let mut terminal = start(&web, &format!("echo work > new.txt; {TWICE}; sleep 600"));
    terminal.expect(QUESTION).press_ignored("\x1b[A");
    assert!(terminal.press("\x03").exits(130).contains("new.txt"));
    assert!(rows(&web.requests(), &[]).is_empty());
}

#[test]
fn output_waits_behind_a_question_which_ends_with_the_agent() {
    let web = Web::start();
    // The agent gives up on its request and ends once the test serves `/go`.
    let script = "curl -s https://other.example.test/ &
        until curl -sf https://open.example.test/go; do sleep 0.1; done
        kill $!
        echo waited";
    let mut terminal = start(&web, script);
    terminal.expect(QUESTION);
    web.serve("go", "");
    terminal.expect("too late").expect("waited").exits(0);
    assert_eq!(web.world.ftl(&["allow"]).stdout, "open.example.test\n");
}

#[test]
fn a_letter_among_others_answers_no_prompt() {
    let web = Web::start();
    web.world.write(".ftlconfig", r#"{"agent_env": ["A"]}"#);
    let mut terminal = Terminal::start(&web.world, &["trust"]);
    terminal.expect("[y/n]").press_ignored("yarn history");
    terminal.press("\x03").exits(130);
    web.world
        .ftl(&["run", "--", "true"])
        .exits(2)
        .says("ftl trust");
}

#[test]
fn nothing_is_asked_while_raw_output_goes_to_a_pipe() {
    let web = Web::start();
    let line = format!("ftl run --no-review -- sh -c '{TWICE}' | cat");
    let screen = Terminal::of(&web.world, "sh", &["-c", &line]).exits(0);
    assert!(
        screen.contains("refused") && !screen.contains(QUESTION),
        "{screen}"
    );
}
