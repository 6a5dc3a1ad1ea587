//! Tests of the review's screen, driven without a terminal.

use ftl_core::domain::change::Change;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{ChangedPath, Status};
use ftl_core::domain::verdict::{Finding, Level};

use super::screen::{Action, Screen};
use super::{Decision, Origin, Reply, ReviewDocument};
use crate::ui::diff;
use crate::ui::diff::tests::change;
use crate::ui::full_screen::Input;
use crate::ui::text::Row;

fn path(name: &str) -> RepoPath {
    RepoPath::new(name).unwrap()
}

fn document(changes: &[Change], findings: &[(&str, Level)]) -> ReviewDocument {
    let finding = |&(name, level): &(&str, Level)| Finding {
        level,
        rule: "rule".into(),
        path: Some(path(name)),
        line: Some(1),
        message: "why".into(),
    };
    let mut document = ReviewDocument::new(
        "t".into(),
        &findings.iter().map(finding).collect::<Vec<_>>(),
    );
    document.can_be_changed = true;
    document.add(Origin::Patch, diff::files(changes, &[]));
    document
}

fn added(names: &[&str]) -> Vec<Change> {
    names
        .iter()
        .map(|name| change(name, b"", b"text\n"))
        .collect()
}

/// A change to lines 1 and 11 of a file. The second becomes `last`.
fn two_hunks(name: &str, last: &str) -> Change {
    let gap = "same\n".repeat(9);
    let old = format!("old a\n{gap}old b\n");
    change(name, old.as_bytes(), format!("a\n{gap}{last}\n").as_bytes())
}

/// Types `keys` in one go, and then waits.
fn press(screen: &mut Screen, keys: &str) -> Option<Action> {
    let input = |key| match key {
        '\r' => Input::Enter,
        '\x1b' => Input::Escape,
        '\x03' => Input::Control('c'),
        _ => Input::Letter(key),
    };
    let inputs = keys.chars().map(input).chain([Input::Pause]);
    inputs.filter_map(|input| screen.handle(input)).last()
}

fn shown(screen: &Screen) -> String {
    let rows: Vec<_> = screen.frame().iter().map(Row::plain).collect();
    rows.join("\n")
}

fn finish(decision: Decision) -> Option<Action> {
    Some(Action::Finish(decision))
}

#[test]
fn only_a_key_on_its_own_decides() {
    let mut document = document(&added(&["a"]), &[]);
    let mut screen = Screen::new(&mut document, (24, 80));
    for keys in [
        "\r", "ls -la", "aaaa", "bar", "A", "aj", "cd a\r", "ca", "echo", "ga\r",
    ] {
        assert_eq!(press(&mut screen, keys), None, "{keys:?}");
    }
    screen.handle(Input::Paste("a".into()));
    assert_eq!(press(&mut screen, ""), None);
    assert!(shown(&screen).contains("Ignored."));
    assert_eq!(press(&mut screen, "jja"), finish(Decision::Apply));
    assert_eq!(press(&mut screen, "a\r"), finish(Decision::Apply));
}

#[test]
fn holds_and_blocks_are_asked_about_with_their_file_in_sight() {
    let findings = [("block", Level::Block), ("hold", Level::Hold)];
    let mut document = document(&added(&["block", "good", "hold"]), &findings);
    let mut screen = Screen::new(&mut document, (24, 80));
    press(&mut screen, "ny");
    assert!(shown(&screen).contains("cannot be accepted"));
    assert_eq!(
        [press(&mut screen, "b"), press(&mut screen, "n")],
        [None, None]
    );
    assert!(shown(&screen).contains("Nothing was approved"));

    assert_eq!(
        [press(&mut screen, "b"), press(&mut screen, "y")],
        [None, None]
    );
    assert!(shown(&screen).contains("file 3 of 3") && shown(&screen).contains("hold is held"));
    assert_eq!(press(&mut screen, "\r"), None);
    assert_eq!(press(&mut screen, "y"), finish(Decision::Branch));
    let answers = document.answers();
    assert_eq!(
        (answers.allow, answers.skip),
        (vec![path("hold")], vec![path("block")])
    );
}

#[test]
fn a_skip_takes_both_halves_of_a_rename_and_only_a_hold_is_ever_allowed() {
    let changes = [
        change("new", b"", b"x\n"),
        change("old", b"x\n", b""),
        change("z", b"", b"z\n"),
    ];
    let rename = ChangedPath {
        path: path("new"),
        status: Status::Renamed,
        from: Some(path("old")),
    };
    let mut document = ReviewDocument::new("t".into(), &[]);
    document.add(Origin::Patch, diff::files(&changes, &[rename]));
    let mut screen = Screen::new(&mut document, (24, 80));
    assert_eq!(
        [press(&mut screen, "nss"), press(&mut screen, "a")],
        [None, None]
    );
    assert!(shown(&screen).contains("nothing to approve"));
    assert_eq!(press(&mut screen, "ya"), finish(Decision::Apply));
    let answers = document.answers();
    assert_eq!(
        (answers.allow, answers.skip),
        (vec![], vec![path("new"), path("old")])
    );
}

#[test]
fn generated_tests_stay_out_unless_kept() {
    let mut document = document(&added(&["a"]), &[]);
    document.add(Origin::Generated, diff::files(&added(&["test_a"]), &[]));
    let mut screen = Screen::new(&mut document, (24, 80));
    assert!(shown(&screen).contains("test_a  +1  [not kept]"));
    press(&mut screen, "t");
    assert!(shown(&screen).contains("test_a  +1  [kept]") && document.keeps_tests);
}

#[test]
fn scrolling_reaches_every_deletion_and_the_end_of_a_long_line_at_any_size() {
    let names: Vec<_> = (0..60).map(|number| format!("gone-{number}.")).collect();
    let mut changes: Vec<_> = names.iter().map(|name| change(name, b"x\n", b"")).collect();
    changes.push(change(
        "long",
        b"",
        format!("{}§\n", " 界".repeat(3000)).as_bytes(),
    ));
    let mut document = document(&changes, &[]);
    for size in [(24, 80), (10, 41), (60, 200)] {
        let mut screen = Screen::new(&mut document, size);
        let mut seen = shown(&screen);
        assert!(seen.contains("60 deleted"), "{seen}");
        while screen.frame()[0].plain().contains("more ↓") {
            press(&mut screen, " ");
            let frame = screen.frame();
            assert!(frame.len() == size.0 && frame.iter().all(|row| row.width() <= size.1));
            seen += &shown(&screen);
        }
        assert!(
            names
                .iter()
                .all(|name| seen.contains(&format!("deleted   {name}")))
        );
        assert!(seen.contains('§'));
    }
}

#[test]
fn any_keys_at_any_size_draw_within_the_screen() {
    let long = format!("{}\n", "wide 界\t".repeat(40));
    let changes = [
        change(&"n".repeat(200), b"a\n", long.as_bytes()),
        change("z", b"", b"z"),
    ];
    let mut document = document(&changes, &[("z", Level::Hold)]);
    document.add(Origin::Patch, diff::files(&[two_hunks("two", "b")], &[]));
    document.set_last_turn(diff::files(&changes[1..], &[]));
    let mut screen = Screen::new(&mut document, (24, 80));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1500 {
        if random.bool() {
            screen.size = (random.usize(1..30), random.usize(2..100));
        }
        let key = random.choice(
            "jjjk ugGnpysfia?JKYSNPcdlo/界\r\r\x1b"
                .chars()
                .collect::<Vec<_>>(),
        );
        press(&mut screen, &key.unwrap().to_string());
        let frame = screen.frame();
        assert!(frame.len() <= screen.size.0);
        assert!(frame.iter().all(|row| row.width() <= screen.size.1));
    }
}

#[test]
fn typed_text_is_never_taken_for_keys_and_an_answer_streams_in_as_text() {
    let mut document = document(&added(&["a"]), &[]);
    let mut screen = Screen::new(&mut document, (24, 80));
    assert_eq!(
        press(&mut screen, "ia\r"),
        Some(Action::Ask(vec![], "a".into()))
    );
    screen.receive(Some(Reply::Text(format!(
        "{}\x1b[2Jsa",
        "line\n".repeat(50)
    ))));
    assert!(shown(&screen).contains(r"│ \u{1b}[2Jsa"));
    assert_eq!(press(&mut screen, "\x03"), None);
    assert!(!screen.awaits_answer() && shown(&screen).contains("! stopped"));

    press(&mut screen, "iwhy\r");
    screen.receive(Some(Reply::Text("because".into())));
    screen.receive(None);
    let earlier = vec![("why".into(), "because".into())];
    assert_eq!(
        press(&mut screen, "iand\r"),
        Some(Action::Ask(earlier, "and".into()))
    );
    assert_eq!(press(&mut screen, "fr\x1b"), None);
    assert_eq!(
        press(&mut screen, "fbar \r"),
        finish(Decision::FollowUp("bar".into()))
    );
}

fn cursor_row(screen: &Screen) -> String {
    let mut rows = screen.frame().into_iter().map(|row| row.plain());
    rows.find(|row| row.starts_with('▸')).unwrap()
}

#[test]
fn hunks_and_their_file_agree_on_what_is_skipped() {
    let mut document = document(&[two_hunks("x", "b")], &[]);
    let mut screen = Screen::new(&mut document, (24, 80));
    press(&mut screen, "nSS");
    assert!(screen.document.is_all_skipped() && !screen.document.has_partial_files());
    press(&mut screen, "Y");
    assert!(screen.document.answers().skip.is_empty());
    press(&mut screen, "Ky");
    assert!(shown(&screen).contains("[accepted]  [1 of 2 hunks skipped]"));
    press(&mut screen, "sy");
    assert!(screen.document.has_partial_files());
    press(&mut screen, "JSy");
    assert!(document.edits().is_empty());
}

#[test]
fn accepting_each_hunk_does_not_allow_a_held_file() {
    let mut document = document(&[two_hunks("x", "b")], &[("x", Level::Hold)]);
    let mut screen = Screen::new(&mut document, (24, 80));
    assert_eq!(press(&mut screen, "nYYa"), None);
    assert!(shown(&screen).contains("x is held"));
}

#[test]
fn marks_apply_only_to_what_has_not_changed() {
    let findings = [("held", Level::Hold)];
    let changes = |last| [two_hunks("held", last), two_hunks("x", last)];
    let mut first = document(&changes("b"), &findings);
    let mut screen = Screen::new(&mut first, (24, 80));
    for keys in ["ny", "S", "S"] {
        press(&mut screen, keys);
    }
    let marks = first.marks();

    let mut same = document(&changes("b"), &findings);
    assert!(same.restore(&marks).is_empty());
    assert_eq!(same.answers().allow, [path("held")]);
    assert_eq!(same.answers().skip, [path("x")]);

    let mut changed = document(&changes("other"), &findings);
    assert_eq!(Vec::from_iter(changed.restore(&marks)), [path("x")]);
    assert!(changed.answers().allow.is_empty() && changed.answers().skip.is_empty());
    assert!(changed.has_partial_files());
}

#[test]
fn comments_follow_their_lines_and_say_when_a_line_has_gone() {
    let mut first = document(&[change("x", b"old\n", b"one\ntwo\x1b\n")], &[]);
    let mut screen = Screen::new(&mut first, (24, 80));
    press(&mut screen, "/old\rcwhy\r/one\rcfirst\r/two\rcsecond\r");
    let mut later = document(&[change("x", b"old\n", b"1\n2\ntwo\x1b\n")], &[]);
    later.restore(&first.marks());
    let expected = "Also this.\n\nAddress these review comments on your changes.\n\n\
        x:1 (changed since this comment)\n> one\nfirst\n\n\
        x:1 (removed line, numbered as in the old file)\n> old\nwhy\n\n\
        x:3\n> two\\u{1b}\nsecond";
    assert_eq!(later.follow_up("Also this."), expected);
}

#[test]
fn search_goes_both_ways_and_round_the_end_and_a_name_finds_its_file() {
    let changes = [
        two_hunks("a/main.rs", "Needle"),
        two_hunks("b/main.rs", "needles"),
    ];
    let mut document = document(&changes, &[]);
    let mut screen = Screen::new(&mut document, (12, 80));
    for (keys, line) in [
        ("/needle\r", "+Needle"),
        ("N", "+needles"),
        ("N", "+Needle"),
        ("P", "+needles"),
        ("/Needle\rN", "+Needle"),
        ("omain.rs\r", "b/main.rs  +2 -2"),
        ("oMAIN\r", "a/main.rs  +2 -2"),
        ("/absent\roabsent\r", "a/main.rs  +2 -2"),
    ] {
        press(&mut screen, keys);
        assert!(
            cursor_row(&screen).ends_with(line),
            "{keys:?}: {}",
            shown(&screen)
        );
    }
}
