//! The real agents, each making an edit and a follow-up. The scripted server closes with the number
//! of requests that it finds in the conversation.

use serde_json::json;

use crate::agents::{ANTHROPIC, OPENAI, set_up};
use crate::support::terminal::Terminal;
use crate::support::{Ran, World, changes, rows};

const ANNOUNCEMENTS: &str = "raw.githubusercontent.com";

fn start(world: &World, agent: &str, prompt: &str) -> Ran {
    let arguments = ["code", "--json", "--agent", agent, "--name", "t", prompt];
    world.ftl(&arguments).success().says("done turns=1")
}

/// Opens the agent's own UI on the task, and leaves it once it has answered.
fn follow_up_in_its_ui(world: &World, prompt: &str, answer: &str) {
    let mut terminal = Terminal::start(world, &["code", "-i", "--continue", "t", prompt]);
    terminal.resize(40, 120);
    terminal.expect(answer).press("\x1d\x1d\x1d").exits(130);
}

#[test]
fn claude_code_goes_on_with_its_conversation_in_a_follow_up_a_fork_and_its_ui() {
    let (world, _server) = set_up("claude", ANTHROPIC);
    let first = start(&world, "claude-code", "@@write /workspace/a.txt one@@").json();
    let prompt = "@@write /workspace/b.txt two@@";
    let ran = world
        .ftl(&["code", "--json", "--continue", "t", prompt])
        .success();
    let second = ran.says("done turns=2").json();
    assert_eq!(changes(&second), ["added a.txt", "added b.txt"]);
    let [once, twice] = [first, second].map(|task| task["usage"].clone());
    assert_eq!([&once["input_tokens"], &twice["input_tokens"]], [200, 400]);
    let ratio = twice["dollars"].as_f64().unwrap() / once["dollars"].as_f64().unwrap();
    assert!((ratio - 2.0).abs() < 0.01, "{once} {twice}");

    let prompt = "@@run echo $FTL_ATTEMPT > c.txt@@";
    let forks = world
        .ftl(&["fork", "t", "-n", "2", "--json", prompt])
        .success()
        .json();
    assert_eq!(rows(&forks, &["summary"]), ["done turns=3"; 2]);
    assert!(world.ftl(&["diff", "t-2"]).stdout.ends_with("\n+2\n"));

    follow_up_in_its_ui(&world, "@@write /workspace/d.txt four@@", "turns=3");
    assert_eq!(
        changes(&world.show("t")),
        ["added a.txt", "added b.txt", "added d.txt"]
    );
    assert!(world.show("t")["usage"]["input_tokens"].as_u64().unwrap() >= 600);
}

#[test]
fn an_agent_that_had_saved_no_message_starts_a_new_conversation() {
    let agents = [
        ("claude", "claude-code", ANTHROPIC, ".claude/projects"),
        ("codex", "codex", OPENAI, ".codex/sessions"),
    ];
    for (program, agent, provider, folder) in agents {
        for lines_kept in [0, 1] {
            let (world, _server) = set_up(program, provider);
            start(&world, agent, "@@run touch a.txt@@");
            // An agent that is killed as it starts has written this much.
            let first_lost = lines_kept + 1;
            let cut = format!("sed -i '{first_lost},$d' $(find ~/{folder} -name '*.jsonl')");
            let run = ["run", "--continue", "t", "--", "sh", "-ec", &cut];
            world.ftl(&run).success();

            let ran = world.ftl(&["code", "--json", "--continue", "t", "@@run touch b.txt@@"]);
            let task = ran.success().says("starts a new one").json();
            assert_eq!(changes(&task), ["added a.txt", "added b.txt"]);
        }
    }
}

#[test]
fn an_older_conversation_is_not_resumed_in_place_of_one_with_no_message() {
    let (world, _server) = set_up("claude", ANTHROPIC);
    start(&world, "claude-code", "@@run touch a.txt@@");
    let begin_another = "cd ~/.claude/projects/*; touch -d '1 minute ago' *.jsonl
        touch 00000000-0000-4000-8000-000000000000.jsonl";
    world
        .ftl(&["run", "--continue", "t", "--", "sh", "-ec", begin_another])
        .success();
    let ran = world.ftl(&["code", "--continue", "t", "@@run touch b.txt@@"]);
    ran.success().says("starts a new one");
}

#[test]
fn codex_goes_on_with_its_conversation_in_a_follow_up_and_its_ui() {
    let (world, server) = set_up("codex", OPENAI);
    // Its UI looks for announcements, and FTL's question about that would take the test's keys.
    let mut network = server.network();
    network["never"] = json!([ANNOUNCEMENTS]);
    world.configure(json!({"network": network}));
    // A turn that changes nothing still has a conversation to keep.
    assert_eq!(
        start(&world, "codex", "@@run true@@").json()["state"],
        "empty"
    );
    let ran = world.ftl(&["code", "--json", "--continue", "t", "@@write a.txt two@@"]);
    let second = ran.success().says("done turns=2").json();
    assert_eq!(second["usage"]["input_tokens"], 400);

    follow_up_in_its_ui(&world, "@@write b.txt three@@", "turns=3");
    let task = world.show("t");
    assert_eq!(changes(&task), ["added a.txt", "added b.txt"]);
    assert_eq!(task["withheld"], json!([]));
    let denied = rows(&task["denied"], &["host"]);
    assert!(
        denied.iter().all(|host| host == ANNOUNCEMENTS),
        "{denied:?}"
    );
}

#[test]
fn aider_goes_on_with_its_conversation_from_its_ui() {
    let (world, server) = set_up("aider", OPENAI);
    let arguments = [
        "code",
        "-i",
        "--agent",
        "aider",
        "--name",
        "t",
        "@@write a.txt first-words@@",
    ];
    let mut terminal = Terminal::start(&world, &arguments);
    terminal.resize(40, 120);
    terminal.expect("Create new file?").press("y\r");
    terminal
        .expect("Applied edit to a.txt")
        .press("\x1d\x1d\x1d")
        .exits(130);

    let ran = world.ftl(&["code", "--json", "--continue", "t", "@@write b.txt two@@"]);
    let task = ran.success().says("done turns=2").json();
    assert_eq!(changes(&task), ["added a.txt", "added b.txt"]);
    assert_eq!([&task["denied"], &task["withheld"]], [&json!([]); 2]);
    assert!(task["usage"]["dollars"].as_f64().unwrap() > 0.0);
    assert_eq!(
        server
            .bodies()
            .matches("@@write a.txt first-words@@")
            .count(),
        2
    );
}
