use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::Value;

use super::{QUESTION, scripted};
use crate::support::terminal::Terminal;
use crate::support::{World, changes, made_up, rows};

const IDLE: &str = "ftl> ";
const ACTIVE: &str = "ftl[active]> ";
/// The editor ends each line by turning off bracketed paste.
const ENTERED: &str = "\x1b[?2004l";

fn open(world: &World) -> Terminal {
    let mut terminal = Terminal::start(world, &[]);
    terminal.expect(IDLE);
    terminal
}

/// The editor can draw its prompt again while it reads, so what follows is looked for after that.
fn enter<'a>(terminal: &'a mut Terminal, line: &str) -> &'a mut Terminal {
    terminal.press(&format!("{line}\r")).expect(ENTERED)
}

fn tasks(world: &World) -> Value {
    world.ftl(&["list", "--json"]).json()
}

#[test]
fn a_task_is_followed_up_in_its_sandbox_then_tested_and_merged() {
    let mut world = scripted();
    world.set("PAGER", "cat");
    let mut terminal = open(&world);
    let namespace = "cat /proc/1/stat | cut -d' ' -f22";
    enter(&mut terminal, &format!("touch broken; {namespace} > first")).expect(ACTIVE);
    enter(&mut terminal, "test")
        .expect("tests failed")
        .expect(ACTIVE);
    enter(&mut terminal, &format!("rm broken; {namespace} > second")).expect(ACTIVE);
    enter(&mut terminal, "di\t")
        .expect("── second")
        .expect(ACTIVE);
    enter(&mut terminal, "merge")
        .expect(QUESTION)
        .press("q")
        .expect(ACTIVE);
    enter(&mut terminal, "done")
        .expect("tests passed")
        .expect(QUESTION);
    terminal
        .press("a")
        .expect("Applied")
        .expect(IDLE)
        .press("\x04")
        .exits(0);
    // When the sandbox's first process started.
    assert_eq!(world.read("first"), world.read("second"));
    assert_eq!(rows(&tasks(&world), &["state"]), ["applied"]);
}

#[test]
fn ctrl_c_stops_a_turn_and_leaving_keeps_the_task() {
    let world = scripted();
    let mut terminal = open(&world);
    terminal
        .press("forget this\x03")
        .expect(ENTERED)
        .expect(IDLE);
    enter(&mut terminal, "touch work; echo started; exec sleep 600").expect("started");
    terminal.press("\x03").expect("interrupted").expect(ACTIVE);
    enter(&mut terminal, "touch more").expect(ACTIVE);
    enter(&mut terminal, "merge")
        .expect(QUESTION)
        .press("\x03")
        .expect(ACTIVE);
    enter(&mut terminal, "exit")
        .expect("stays pending")
        .exits(0);
    let tasks = tasks(&world);
    assert_eq!(rows(&tasks, &["state", "outcome"]), ["pending ok"]);
    assert_eq!(changes(&tasks[0]), ["added more", "added work"]);
}

#[test]
fn the_history_is_private_and_keeps_no_secret() {
    let world = scripted();
    let in_file = made_up("stripe");
    let saved = made_up("model");
    world.write(".env", format!("STRIPE_SECRET_KEY={in_file}\n"));
    world.ftl(&["auth", "ANTHROPIC_API_KEY", &saved]).success();
    let mut terminal = open(&world);
    enter(&mut terminal, "help")
        .expect("restore ID")
        .expect(IDLE);
    for line in [
        format!("restore {in_file}"),
        format!("ftl auth KEY {saved}"),
    ] {
        enter(&mut terminal, &line)
            .expect("holds a secret")
            .expect(IDLE);
    }
    terminal.signal(Signal::TERM).exits(130);
    assert!(terminal.is_cooked());

    let history = world.outside("home/.ftl/history");
    assert!(
        !std::fs::read_to_string(&history)
            .unwrap()
            .contains("made-up")
    );
    assert_eq!(
        history.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    let mut terminal = open(&world);
    enter(&mut terminal, "\x1b[A")
        .expect("restore ID")
        .expect(IDLE)
        .press("\x04")
        .exits(0);
}

#[test]
fn a_script_drives_the_shell_through_a_pipe() {
    let world = scripted();
    let script = "\u{feff}diff\r\nmerge\na\ntouch bad\nREJECT\n\necho hi > good\ndiff\nmerge\napprove\ntouch last\n";
    let ran = world.ftl_with_input(&[], script).success();
    assert!(ran.stdout.contains("+++ b/good"), "{}", ran.stdout);
    ran.says("No task is active")
        .says("ftl[active]> diff")
        .says("stays pending");
    assert_eq!(
        rows(&tasks(&world), &["state"]),
        ["rejected", "applied", "pending"]
    );
    assert!(!world.outside("home/.ftl/history").exists());

    let snapshots = world.ftl(&["snapshots", "--json"]).json();
    let id = snapshots[0]["id"].as_str().unwrap();
    world.write("app.py", "spoiled\n");
    let script = format!("restore\nlist\nlist all\nrestore {id}\ny\nquit\ntouch never\n");
    let ran = world
        .ftl_with_input(&[], &script)
        .exits(2)
        .says("needs an ID");
    assert!(ran.stdout.matches(id).count() >= 2, "{}", ran.stdout);
    assert!(world.read("app.py").starts_with("line 1\n"));
    assert_eq!(rows(&tasks(&world), &["state"]).len(), 3);
}

#[test]
fn a_change_of_settings_reaches_the_next_turn() {
    let world = scripted();
    let mut terminal = open(&world);
    enter(&mut terminal, "touch notes.txt").expect(ACTIVE);
    let name = rows(&tasks(&world), &["task"]).remove(0);
    world
        .ftl(&["run", "--continue", &name, "true"])
        .exits(1)
        .says("open in another FTL");
    world
        .ftl(&["config", "set", "policy.hold", r#"["notes.txt"]"#])
        .success();
    enter(&mut terminal, "touch more").expect(ACTIVE);
    terminal.press("\x04").exits(0);
    assert_eq!(
        rows(&world.show(&name)["findings"], &["level", "path"]),
        ["hold notes.txt"]
    );
}

#[test]
fn a_script_whose_agent_fails_does_not_end_in_success() {
    let world = scripted();
    world
        .ftl_with_input(&[], "touch a; false\ntouch b\n")
        .exits(3);
    assert_eq!(changes(&tasks(&world)[0]), ["added a", "added b"]);
}

#[test]
fn a_mistaken_command_starts_nothing_unless_it_is_in_quotes() {
    let world = scripted();
    for (line, advice) in [
        ("aprove", "did you mean `merge`?"),
        ("lsit", "did you mean `list`?"),
        ("dif f", "did you mean `diff`?"),
        ("/reveiw", "did you mean `merge`?"),
        ("ftl list", "run `ftl list`"),
        ("watch", "run `ftl watch`"),
        ("sync x", "run `ftl sync`"),
        ("git status", "`help` lists"),
        ("ls", "`help` lists"),
    ] {
        let ran = world.ftl_with_input(&[], line).exits(2);
        ran.says(advice).says("put the line in quotes");
    }
    assert_eq!(rows(&tasks(&world), &["task"]), [""; 0]);

    let script = "\"git mv app.py main.py\"\ngit rm README.md\n";
    world.ftl_with_input(&[], script).exits(2);
    assert_eq!(changes(&tasks(&world)[0]), ["renamed app.py main.py"]);
}

#[test]
fn a_removed_task_is_not_replaced_by_one_with_a_longer_name() {
    let world = scripted();
    let mut terminal = open(&world);
    enter(&mut terminal, "touch a").expect(ACTIVE);
    world.task("touch-a-longer", "touch b");
    world.git(&["update-ref", "-d", "refs/ftl/tasks/touch-a"]);
    enter(&mut terminal, "reject")
        .expect("`touch-a` was removed")
        .expect(IDLE);
    assert_eq!(world.show("touch-a-longer")["state"], "pending");
}

#[test]
fn a_hang_up_ends_the_shell_at_its_prompt_and_in_a_turn() {
    let world = scripted();
    open(&world).signal(Signal::HUP).exits(130);

    let mut terminal = open(&world);
    enter(&mut terminal, "touch work; echo started; exec sleep 600").expect("started");
    terminal.signal(Signal::HUP).exits(130);
    let tasks = tasks(&world);
    assert_eq!(rows(&tasks, &["state", "outcome"]), ["pending interrupted"]);
    assert_eq!(changes(&tasks[0]), ["added work"]);
}
