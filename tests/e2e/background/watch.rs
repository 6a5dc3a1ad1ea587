//! `ftl watch`, and the questions of tasks in the background.

use serde_json::{Value, json};

use super::configure_user;
use crate::support::background::HOLD;
use crate::support::server::Server;
use crate::support::terminal::Terminal;
use crate::support::wait::wait_until;
use crate::support::{World, changes};

const FETCH: &str =
    "curl -s -o /dev/null -w '%{http_connect}' https://docs.example.test/ > status || true";

fn with_server() -> (World, Server) {
    let world = World::new();
    let server = Server::start(&world, "docs.example.test", "unused");
    world.configure(json!({"network": server.network()}));
    (world, server)
}

/// A world whose agent runs each request as a shell script.
fn with_shell_as_agent() -> World {
    let world = World::new();
    let agent = json!({"command": ["sh", "-c", "{task}"]});
    world.configure(json!({"agent": "mine", "agents": {"mine": agent}}));
    world
}

fn watch(world: &World) -> Terminal {
    let mut terminal = Terminal::start(world, &["watch"]);
    terminal.resize(20, 120);
    terminal.expect("q quit");
    terminal
}

#[test]
fn the_tasks_of_all_projects_are_listed_with_those_that_need_the_user_first() {
    let mut world = World::new();
    world.hold("busy", r"printf 'step \033[31mone\n'", "true");
    world.detach(&["--name", "next", "--after", "busy"], "true");
    world.task("landed", "touch landed");
    world.approve_and_apply("landed");
    world.shell("git clone -q . ../other");
    world.cwd = world.outside("other");
    world.task("ready", "touch new");
    world.cwd = world.outside("bin");
    let list = world.ftl(&["watch"]).success().stdout;
    let starts = list.lines().skip(1).map(|line| {
        line.split_whitespace()
            .take(3)
            .collect::<Vec<_>>()
            .join(" ")
    });
    assert_eq!(
        Vec::from_iter(starts),
        [
            "ready other pending",
            "busy project working",
            "next project queued"
        ]
    );
    assert!(
        list.contains(r"step \u{1b}[31mone") && list.contains("waiting for busy"),
        "{list}"
    );
}

#[test]
fn a_task_is_followed_up_stopped_and_reviewed_from_the_screen() {
    let world = with_shell_as_agent();
    world
        .ftl(&["code", "-d", "--name", "t", &format!("touch first; {HOLD}")])
        .success();
    world.await_held("t");
    let mut screen = watch(&world);
    screen
        .press("s")
        .expect("Stop t")
        .press("y")
        .expect("Stopped t");
    screen
        .press("f")
        .expect("Follow-up for t")
        .press("touch second\r")
        .expect("Sent the follow-up");
    assert_eq!(
        changes(&world.wait("t", 0)),
        ["added first", "added second"]
    );
    screen.press("q").exits(0);

    let mut screen = watch(&world);
    screen
        .press("\r")
        .expect(" is pending")
        .expect("\x1b[?1049h")
        .expect("second")
        .press("b");
    screen
        .expect("Approved t")
        .expect("approved")
        .press("q")
        .exits(0);
    assert!(screen.is_cooked());
}

#[test]
fn no_key_is_left_unread_when_many_come_at_once() {
    let world = with_shell_as_agent();
    world
        .ftl(&["code", "-d", "--name", "t", "touch first"])
        .success();
    world.wait("t", 0);
    let mut screen = watch(&world);
    screen.press("f").expect("Follow-up for t");
    // This is more than one read of the terminal takes.
    let follow_up = format!(": {}; touch second\r", "x".repeat(1500));
    screen.press(&follow_up).expect("Sent the follow-up");
    assert_eq!(
        changes(&world.wait("t", 0)),
        ["added first", "added second"]
    );
    screen.press("q").exits(0);
}

#[test]
fn a_network_question_is_answered_from_the_screen() {
    let (world, _server) = with_server();
    let mut screen = watch(&world);
    world.detach(&["--name", "t"], FETCH);
    screen.expect("asks for docs.example.test:443");
    assert_eq!(world.show("t")["activity"], "waiting");
    screen
        .press("\r")
        .expect("[o]nce")
        .press("o")
        .expect("docs.example.test:443: once");
    world.wait("t", 0);
    assert!(world.ftl(&["diff", "t"]).stdout.contains("+200"));
    screen.press("q").exits(0);
}

#[test]
fn notify_says_that_a_task_waits_and_attach_asks_its_question() {
    let (world, _server) = with_server();
    configure_user(
        &world,
        json!({"notify": ["sh", "-c", "cat >> \"$FTL_PROJECT/../notified\""]}),
    );
    world.detach(&["--name", "t"], FETCH);
    wait_until("notify has run", || {
        world.shell("cat ../notified || true").ends_with('\n')
    });
    let task: Value = serde_json::from_str(&world.read("../notified")).unwrap();
    assert_eq!([&task["state"], &task["activity"]], ["running", "waiting"]);
    Terminal::start(&world, &["attach", "t", "--no-review"])
        .expect("ne[v]er: ")
        .press("n")
        .exits(0);
    assert_eq!(world.show("t")["denied"][0]["host"], "docs.example.test");
}

#[test]
fn a_task_that_a_script_started_is_denied_without_waiting() {
    let (world, _server) = with_server();
    world.detach(&["--name", "t"], FETCH);
    assert_eq!(world.wait("t", 0)["denied"][0]["host"], "docs.example.test");
}

#[test]
fn a_question_over_a_programs_screen_stays_on_top_and_can_be_answered_elsewhere() {
    let (world, _server) = with_server();
    let script = format!("echo drawn; {FETCH}; echo fetched; {HOLD}");
    Terminal::start(
        &world,
        &["run", "-d", "--name", "t", "--", "sh", "-c", &script],
    )
    .exits(0);
    world.await_activity("t", "waiting");
    let mut joined = Terminal::start(&world, &["attach", "t", "--no-review"]);
    joined.expect("drawn").expect("ne[v]er: ");
    watch(&world)
        .press("\r")
        .expect("[o]nce")
        .press("o")
        .expect(":443: once")
        .press("q")
        .exits(0);
    joined.expect("answered elsewhere").expect("fetched");
    world.release("t");
    joined.exits(0);
    assert!(joined.is_cooked());
}
