//! Custom agents and plain commands, which report nothing themselves.

use serde_json::{Value, json};

use super::{calls_answered, calls_counted};
use crate::support::server::Server;
use crate::support::terminal::Terminal;
use crate::support::wait::wait_until;
use crate::support::{Ran, World, changes, made_up};

/// Calls the model that its argument names, with a stream that does not ask for usage.
const ASK: &str = r#"curl -s -o /dev/null https://llm.example.test/v1/chat/completions \
    -H "Authorization: Bearer $MINE_KEY" \
    -d "{\"model\": \"${1:-gpt-4o}\", \"stream\": true, \"messages\": []}"
"#;

/// Sets up an agent that runs its task as a script, with `more` added to the settings.
fn set_up(mut more: Value) -> (World, Server) {
    let mut world = World::with(&[("ask", ASK)]);
    let server = Server::start(&world, "llm.example.test", &made_up("mine"));
    world.set("MINE_KEY", &made_up("mine"));
    more["agent"] = "mine".into();
    more["agents"] = json!({"mine": {
        "command": ["sh", "-c", "{task}"], "key": "MINE_KEY", "hosts": ["llm.example.test"]}});
    more["network"] = server.network();
    world.configure(more);
    (world, server)
}

fn code(world: &World, flags: &[&str]) -> Ran {
    world.ftl(&[&["code", "--json"], flags].concat())
}

#[test]
fn an_agent_that_ignores_refusals_and_calls_in_parallel_is_still_stopped() {
    let (world, server) = set_up(json!({}));
    let script = "touch work; while :; do for n in 1 2 3 4 5 6; do sh ask & done; wait; done";
    let task = code(&world, &["--max-tokens", "300", script])
        .exits(3)
        .json();
    assert_eq!(changes(&task), ["added work"]);
    assert_eq!((calls_counted(&task), calls_answered(&server)), (3, 3));
}

#[test]
fn a_command_with_a_bound_secret_is_counted_and_cannot_hide_a_refusal() {
    let secrets = json!({"MINE_KEY": {"hosts": ["llm.example.test"]}});
    let (world, server) = set_up(json!({"secrets": secrets, "shadow_env": ["MINE_KEY"]}));
    let script = "touch work; sh ask; sh ask; true";
    let flags = ["run", "--json", "--name", "t", "--max-tokens", "1"];
    let ran = world.ftl(&[&flags[..], &["--", "sh", "-c", script]].concat());
    assert!(!ran.stderr.contains("denied: "), "{}", ran.stderr);
    let task = ran
        .exits(3)
        .says("ftl run --continue t --max-tokens")
        .json();
    assert_eq!(task["denied"], json!([]));
    assert_eq!((calls_counted(&task), calls_answered(&server)), (1, 1));

    // A command that calls no model needs no budget.
    let ran = world.ftl(&["run", "--json", "--continue", "t", "--", "touch", "more"]);
    assert_eq!(ran.success().json()["usage"], task["usage"]);
}

#[test]
fn each_limit_comes_from_the_latest_flag_or_else_the_setting() {
    let (world, _server) = set_up(json!({"budget": {"tokens": 100, "dollars": 0.001}}));
    code(
        &world,
        &[
            "--name",
            "t",
            "--max-tokens",
            "1k",
            "touch a; sh ask; sh ask",
        ],
    )
    .success();
    let ran = code(&world, &["--continue", "t", "sh ask; sh ask"]).exits(3);
    let task = ran.says("budget of $0.001 (").json();
    assert_eq!(calls_counted(&task), 3);
}

#[test]
fn the_shells_running_sandbox_keeps_the_total_and_refuses_a_spent_follow_up() {
    let (world, server) = set_up(json!({"budget": {"tokens": 200}}));
    let mut terminal = Terminal::start(&world, &[]);
    terminal.expect("ftl> ");
    for _ in 0..2 {
        terminal.press("sh ask && date +%N >> work\r");
        terminal
            .expect("this turn used 100 tokens in")
            .expect("ftl[active]> ");
    }
    terminal.press("sh ask && touch never\r").expect("raise it");
    let task = &world.ftl(&["list", "--json"]).json()[0];
    assert_eq!(changes(task), ["added work"]);
    assert_eq!((calls_counted(task), calls_answered(&server)), (2, 2));
}

#[test]
fn a_model_of_unknown_price_is_counted_but_refused_a_budget_in_dollars() {
    let (world, server) = set_up(json!({}));
    let named = code(&world, &["--budget", "5", "--model", "my-model", "true"]);
    named.exits(2).says(r#""prices": {"my-model": {"input""#);
    assert_eq!(world.ftl(&["list", "--json"]).json(), json!([]));

    let ran = code(&world, &["--budget", "5", "touch work; sh ask my-model"]).exits(3);
    let task = ran.says("no price for `my-model`").json();
    assert_eq!(changes(&task), ["added work"]);
    assert_eq!(calls_answered(&server), 0);

    let ran = code(&world, &["sh ask my-model"]).success();
    let task = ran.says("the cost leaves out `my-model`").json();
    assert_eq!(calls_counted(&task), 1);
    assert_eq!(task["usage"]["dollars"], Value::Null);

    let prices = json!({"prices": {"my-model": {"input": 3, "output": 15}}});
    world.write("../home/.ftl/config.json", prices.to_string());
    let task = code(&world, &["--budget", "5", "sh ask my-model"])
        .success()
        .json();
    assert_eq!(task["usage"]["dollars"], 0.0006);
}

#[test]
fn a_limit_or_a_price_that_makes_no_sense_is_refused() {
    let world = World::new();
    for flag in ["--budget", "--max-tokens"] {
        for value in ["0", "-1", "NaN", "lots"] {
            let ran = world.ftl(&["run", flag, value, "--", "true"]);
            ran.exits(2).says(flag).says("above zero");
        }
    }
    for (settings, key) in [
        (json!({"budget": {"dollars": -5}}), "budget.dollars"),
        (json!({"budget": {"tokens": 0}}), "budget.tokens"),
        (
            json!({"prices": {"m": {"input": -1, "output": 1}}}),
            "prices.m.input",
        ),
    ] {
        world.write("../home/.ftl/config.json", settings.to_string());
        world.ftl(&["run", "--", "true"]).exits(2).says(key);
    }
}

#[test]
fn an_interrupted_or_killed_turn_keeps_its_usage() {
    let (world, _server) = set_up(json!({}));
    let script = "touch work; sh ask; sh ask; echo asked-$((1 + 1)); sleep 600";
    let mut terminal = Terminal::start(&world, &["code", "--json", "--name", "t", script]);
    terminal.expect("asked-2").press("\x03").exits(130);
    assert_eq!(calls_counted(&world.show("t")), 2);

    let mut terminal = Terminal::start(&world, &["code", "--json", "--continue", "t", script]);
    terminal.expect("asked-2").kill();
    wait_until("the task is recovered", || {
        world.show("t")["state"] == "pending"
    });
    let task = world.show("t");
    assert_eq!(task["outcome"], "crashed");
    assert_eq!(calls_counted(&task), 4);
}
