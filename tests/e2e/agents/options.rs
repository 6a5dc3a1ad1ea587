//! An agent's model and arguments, and the set-ups that keep it from working.

use serde_json::json;

use ftl_core::domain::provider;

use super::{ANTHROPIC, OPENAI, posted, set_up};
use crate::support::{World, changes, tool};

#[test]
fn aider_works_with_its_defaults_and_with_bare_new_names() {
    for (facts, key, bare) in [
        (provider::ANTHROPIC, ANTHROPIC, "claude-opus-5-6"),
        (provider::OPENAI, OPENAI, "gpt-6-luna"),
    ] {
        let (mut world, _server) = set_up("aider", key);
        for model in [facts.agent_model, bare] {
            let ran = world.ftl(&["code", "--agent=aider", "--no-tests", "@@write a.txt hi@@"]);
            ran.success().says("Applied edit to a.txt");
            let mut bodies = posted(&world, key[0]);
            bodies.retain(|body| body["model"] == model && body["stream"] == true);
            assert_eq!(bodies[0].get("temperature"), None);
            assert!(bodies[0].to_string().contains("SEARCH/REPLACE"));
            assert!(key == OPENAI || bodies[0]["max_tokens"] == 64_000);
            world.set("AIDER_MODEL", bare);
        }
    }
}

#[test]
fn the_settings_give_a_model_and_arguments_once_they_are_trusted() {
    let world = World::new();
    let agents = json!({"mine": {"command": ["sh", "-c", "echo \"got $*.\"", "sh", "{model}"]}});
    let settings = |model| json!({"agent": "mine", "agents": agents, "model": model, "agent_args": ["--effort", "high"]});
    for untrusted in [json!({"model": "one"}), json!({"agent_args": ["-x"]})] {
        world.write(".ftlconfig", untrusted.to_string());
        world.ftl(&["code", "x"]).exits(2).says("ftl trust");
    }
    world.configure(settings("one"));
    let code = |flags: &[&str]| world.ftl(&[&["code"], flags, &["x"]].concat()).success();
    code(&[
        "--name=t",
        "--agent-arg",
        "--fast",
        "--agent-arg={task} $HOME",
    ])
    .says("got one --effort high --fast {task} $HOME.");
    world.configure(settings("two"));
    code(&["--continue=t"]).says("got one --effort high.");
    code(&[]).says("got two --effort high.");
    code(&["--model=gpt-4o"])
        .says("got gpt-4o --effort")
        .says("2027-01-14");
}

#[test]
fn real_agents_take_their_own_model_and_extra_arguments() {
    let (world, server) = set_up("claude", ANTHROPIC);
    world.write(
        "../home/.claude/settings.json",
        r#"{"model": "claude-opus-4-8"}"#,
    );
    let flag = "--agent-arg=--append-system-prompt=Be plain.";
    world.ftl(&["code", flag, "hello"]).success();
    assert_eq!(posted(&world, ANTHROPIC[0])[0]["model"], "claude-opus-4-8");
    assert!(server.bodies().contains("Be plain."));

    let (world, server) = set_up("codex", OPENAI);
    world.write("../home/.codex/config.toml", "model = 'gpt-5.5'\n");
    let arguments = ["-c", "model_reasoning_effort=low"];
    world.configure(
        json!({"network": server.network(), "model": "sonnet", "agent_args": arguments}),
    );
    world
        .ftl(&["code", "--agent=codex", "--name=t", "hello"])
        .success();
    world.ftl(&["code", "--continue=t", "again"]).success();
    let bodies = posted(&world, OPENAI[0]);
    assert_eq!(bodies.len(), 2);
    for body in bodies {
        assert_eq!(
            [&body["model"], &body["reasoning"]["effort"]],
            ["gpt-5.5", "low"]
        );
    }
}

#[test]
fn an_organisations_policy_that_denies_edits_fails_the_task() {
    let (world, _server) = set_up("claude", ANTHROPIC);
    let policy = json!({"permissions": {"disableBypassPermissionsMode": "disable"}});
    world.write("../api.anthropic.com/policy.json", policy.to_string());
    let ran = world
        .ftl(&["code", "@@write /workspace/a.txt hi@@"])
        .exits(3);
    ran.says("Claude Code was denied Write: a policy");
    world.ftl(&["code", "a question needs no tool"]).success();
}

#[test]
fn a_wrapper_script_is_named_and_works_once_its_program_is_mounted() {
    let (world, server) = set_up("claude", ANTHROPIC);
    let program = tool("claude").canonicalize().unwrap();
    std::fs::remove_file(world.outside("bin/claude")).unwrap();
    let script = format!("#!/bin/sh\nexec '{}' \"$@\"\n", program.display());
    world.write("../bin/claude", script);
    world.shell("chmod +x ../bin/claude");
    let ran = world.ftl(&["code", "hello"]).exits(3);
    ran.says("`claude` is the wrapper").says("`mounts`");
    let doctor = world.ftl(&["doctor"]).exits(4);
    assert!((doctor.stdout + &doctor.stderr).contains("`claude` is the wrapper"));

    world.configure(json!({"network": server.network(), "mounts": [program.parent()]}));
    let ran = world.ftl(&[
        "code",
        "--json",
        "--no-tests",
        "@@write /workspace/a.txt hi@@",
    ]);
    assert_eq!(changes(&ran.success().json()), ["added a.txt"]);
    world.ftl(&["doctor"]).success();
}
