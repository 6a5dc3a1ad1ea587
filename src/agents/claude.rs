//! Claude Code, which reports its progress as `stream-json`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use ftl_core::domain::event::Event;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::provider::{ANTHROPIC, ANTHROPIC_API_KEY, BEDROCK, DEFAULT_REGION};
use ftl_guest::protocol::WORKSPACE;

use super::{Adapter, AgentCall, Profile, Signal, TurnInput, Usage, in_project, text, uuid_of};

/// Without these it asks for hosts other than the model's.
const SWITCHES: [&str; 3] = [
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
    "DISABLE_AUTOUPDATER",
];
const USE_BEDROCK: &str = "CLAUDE_CODE_USE_BEDROCK";
/// How much of a key its settings remember an answer by.
const KEY_TAIL: usize = 20;

/// The arguments of a tool that say most about what it does, best first.
const TELLING_INPUTS: [&str; 7] = [
    "file_path",
    "command",
    "pattern",
    "query",
    "url",
    "path",
    "description",
];

pub struct Claude;

pub fn profile(host: &BTreeMap<String, String>) -> Profile {
    let mut environment = Vec::from(SWITCHES.map(|name| (name.into(), "1".into())));
    let mut provider = Profile::served_by(&ANTHROPIC);
    if host
        .get(USE_BEDROCK)
        .is_some_and(|value| matches!(value.as_str(), "1" | "true"))
    {
        let region = host
            .get("AWS_REGION")
            .or(host.get("AWS_DEFAULT_REGION"))
            .map_or(DEFAULT_REGION, String::as_str);
        provider = Profile::served_by(&BEDROCK);
        let others = provider.other_hosts.iter_mut();
        for name in others.chain([&mut provider.model_host]) {
            *name = name.replace(DEFAULT_REGION, region);
        }
        environment.extend([
            (USE_BEDROCK.into(), "1".into()),
            ("AWS_REGION".into(), region.into()),
        ]);
    }
    Profile {
        title: "Claude Code".into(),
        program: "claude".into(),
        environment,
        instructions: &[
            ".claude/CLAUDE.md",
            ".claude/agents",
            ".claude/commands",
            ".claude/rules",
            ".claude/skills",
        ],
        transcripts: Some(".claude/projects"),
        ..provider
    }
}

impl Adapter for Claude {
    fn call(&self, turn: &TurnInput) -> AgentCall {
        // The sandbox and the gate stand in for its permission prompts.
        let mut arguments = turn.arguments(&["--dangerously-skip-permissions"]);
        arguments.extend(turn.resumes.map(|id| format!("--resume={id}")));
        if turn.is_interactive {
            return turn.with_prompt(arguments, first_run_answers(turn));
        }
        let headless = [
            "--print",
            "--output-format=stream-json",
            "--verbose",
            // Nobody is there to approve a plan or answer a question.
            "--disallowed-tools=EnterPlanMode,AskUserQuestion",
        ];
        arguments.extend(headless.map(String::from));
        turn.with_prompt(arguments, Vec::new())
    }

    /// What lies deeper belongs to its subagents.
    fn conversation_in(&self, file: &RepoPath) -> Option<String> {
        uuid_of(file).filter(|_| file.components().count() == 4)
    }

    /// Its tokens are the turn's, and its cost is the conversation's.
    fn share_of_turn(&self, reported: Usage, before: Usage) -> Usage {
        let since =
            |total: f64| total - before.dollars.filter(|&paid| paid <= total).unwrap_or(0.0);
        Usage {
            dollars: reported.dollars.map(since),
            ..reported
        }
    }

    fn interpret(&self, line: &str) -> Vec<Signal> {
        let Ok(event) = serde_json::from_str::<Value>(line) else {
            return vec![Signal::Progress(Event::Said(line.into()))];
        };
        match (event["type"].as_str(), event["subtype"].as_str()) {
            (Some("assistant" | "user"), _) => {
                let blocks = event["message"]["content"].as_array().into_iter().flatten();
                let is_own = event["type"] == "assistant";
                let progress = blocks.filter_map(|block| progress(block, is_own));
                progress.map(Signal::Progress).collect()
            }
            (Some("system"), Some("api_retry")) => vec![match event["error_status"].as_u64() {
                Some(401) => Signal::KeyRefused,
                status => {
                    let cause =
                        status.map_or("no answer".into(), |status| format!("HTTP {status}"));
                    Signal::Progress(Event::Warning(format!(
                        "the model request failed ({cause}); retrying"
                    )))
                }
            }],
            (Some("result"), _) if event["api_error_status"] == 401 => vec![Signal::KeyRefused],
            // `subtype` says "success" even after an API error.
            (Some("result"), _) => vec![
                Signal::Spent(usage(&event)),
                Signal::Finished {
                    failed: event["is_error"] == true,
                    summary: text(event.get("result").unwrap_or(&event["errors"][0])),
                },
            ],
            _ => Vec::new(),
        }
    }
}

/// Its terminal UI would ask about the theme, the key, the folder and the skipped permissions.
fn first_run_answers(turn: &TurnInput) -> Vec<(&'static str, String)> {
    let shadow = turn.environment.get(ANTHROPIC_API_KEY);
    let tail = shadow.and_then(|key| key.get(key.len().saturating_sub(KEY_TAIL)..));
    let trusted = json!({"hasTrustDialogAccepted": true});
    let state = json!({
        "hasCompletedOnboarding": true,
        "customApiKeyResponses": {"approved": Vec::from_iter(tail), "rejected": []},
        "projects": {WORKSPACE: trusted, turn.folder: trusted},
    });
    // It would register a link handler in `~/.local`, where that passes for a package.
    let settings = json!({"skipDangerousModePermissionPrompt": true, "disableDeepLinkRegistration": "disable"});
    vec![
        (".claude.json", state.to_string()),
        (".claude/settings.json", settings.to_string()),
    ]
}

fn usage(result: &Value) -> Usage {
    let count = |field: &str| result["usage"][field].as_u64().unwrap_or(0);
    let inputs = [
        "input_tokens",
        "cache_creation_input_tokens",
        "cache_read_input_tokens",
    ];
    Usage {
        input_tokens: inputs.map(count).into_iter().fold(0, u64::saturating_add),
        output_tokens: count("output_tokens"),
        dollars: result["total_cost_usd"].as_f64(),
    }
}

fn progress(block: &Value, is_own: bool) -> Option<Event> {
    match block["type"].as_str()? {
        "text" if is_own => Some(Event::Said(text(&block["text"]))),
        "tool_use" => {
            let inputs = TELLING_INPUTS.iter().map(|key| &block["input"][key]);
            let detail = inputs.filter_map(Value::as_str).next().unwrap_or_default();
            let detail = in_project(detail);
            Some(Event::ToolStarted {
                id: text(&block["id"]),
                label: format!("{} {detail}", text(&block["name"])),
            })
        }
        "tool_result" => Some(Event::ToolEnded {
            id: text(&block["tool_use_id"]),
            failed: block["is_error"] == true,
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_api_error_is_a_failure_though_it_says_success() {
        let line = r#"{"type":"result","subtype":"success","is_error":true,"result":"API Error"}"#;
        let failed = true;
        let summary = "API Error".into();
        assert_eq!(
            Claude.interpret(line)[1],
            Signal::Finished { failed, summary }
        );
    }

    #[test]
    fn events_of_an_unknown_kind_or_shape_say_nothing() {
        for line in [r#"{"type":"new"}"#, r#"{"type":"user","message":7}"#, "[]"] {
            assert_eq!(Claude.interpret(line), []);
        }
    }
}
