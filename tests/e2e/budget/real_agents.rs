//! Claude Code, Codex and Aider under a budget.

use serde_json::json;

use super::{calls_answered, calls_counted};
use crate::agents::{ANTHROPIC, OPENAI, set_up};
use crate::support::changes;

const THREE_FILES: &str =
    "@@write /workspace/a.txt 1@@ @@write /workspace/b.txt 2@@ @@write /workspace/c.txt 3@@";

#[test]
fn claude_code_stops_at_the_budget_and_goes_on_with_a_higher_one() {
    let (world, server) = set_up("claude", ANTHROPIC);
    let code = |flags: &[&str]| world.ftl(&[&["code", "--json"], flags].concat());
    let stopped = code(&["--name", "t", "--max-tokens", "200", THREE_FILES]).exits(3);
    let task = stopped.says("--continue t --max-tokens 480").json();
    assert_eq!([&task["state"], &task["outcome"]], ["pending", "failed"]);
    assert_eq!(changes(&task), ["added a.txt", "added b.txt"]);
    assert_eq!((calls_counted(&task), calls_answered(&server)), (2, 2));

    let refused = code(&["--continue", "t", "go on"]).exits(1);
    refused
        .says("has reached its budget of 200 tokens")
        .says("--max-tokens");
    assert_eq!(world.show("t"), task);

    // The closing reply crosses the budget, and nothing more is asked for.
    let prompt = "@@write /workspace/c.txt 3@@";
    let raised = code(&[
        "--continue",
        "t",
        "--max-tokens",
        "400",
        "--budget",
        "$5",
        prompt,
    ]);
    let task = raised.success().says("done turns=2").json();
    assert_eq!((calls_counted(&task), calls_answered(&server)), (4, 4));
    assert!(task["usage"]["dollars"].as_f64().unwrap() > 0.0);
}

#[test]
fn the_models_behind_claude_codes_short_names_have_prices() {
    let (world, _server) = set_up("claude", ANTHROPIC);
    for model in ["opus", "sonnet", "haiku"] {
        let ran = world.ftl(&["code", "--json", "--budget", "5", "--model", model, "hello"]);
        assert!(ran.success().json()["usage"]["dollars"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn codex_stops_at_a_budget_in_dollars_from_the_settings() {
    let (world, server) = set_up("codex", OPENAI);
    let prices = json!({"gpt-5.5": {"input": 1000, "output": 5000}});
    let network = server.network();
    world.configure(json!({"network": network, "budget": {"dollars": 0.3}, "prices": prices}));
    let code = ["code", "--json", "--agent", "codex"];
    let ran = world.ftl(&[&code[..], &["--model", "gpt-5.5", THREE_FILES]].concat());
    let task = ran
        .exits(3)
        .says("budget of $0.3")
        .says("--budget 0.8")
        .json();
    assert_eq!(changes(&task), ["added a.txt", "added b.txt"]);
    assert_eq!(task["usage"]["dollars"], 0.4);
    assert_eq!(calls_answered(&server), 2);

    // Its default model has a built-in price.
    let task = world.ftl(&[&code[..], &[THREE_FILES]].concat()).success();
    assert_eq!(calls_counted(&task.json()), 4);
}

#[test]
fn aider_is_counted_exactly_with_either_provider() {
    for (provider, dollars) in [(OPENAI, 0.0004), (ANTHROPIC, 0.0004)] {
        let (world, _server) = set_up("aider", provider);
        let flags = ["--json", "--agent", "aider", "--budget", "0.0001"];
        let ran = world.ftl(&[&["code"], &flags[..], &["@@write a.txt hello@@"]].concat());
        let task = ran.success().json();
        assert_eq!(changes(&task), ["added a.txt"]);
        assert_eq!(calls_counted(&task), 1);
        assert_eq!(task["usage"]["dollars"], dollars);
    }
}

#[test]
fn aider_is_stopped_before_it_asks_again() {
    let (world, server) = set_up("aider", OPENAI);
    // The file does not compile, so Aider asks the model to mend it.
    let prompt = "@@write broken.py def (@@";
    let ran = world.ftl(&[
        "code",
        "--json",
        "--agent",
        "aider",
        "--max-tokens",
        "100",
        prompt,
    ]);
    let task = ran.exits(3).says("--max-tokens 240").json();
    assert_eq!(changes(&task), ["added broken.py"]);
    assert_eq!(calls_answered(&server), 1);
}
