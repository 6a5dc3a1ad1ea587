//! Claude Code, which reports its progress as `stream-json`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use ftl_core::domain::event::Event;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::provider::{ANTHROPIC, ANTHROPIC_API_KEY, BEDROCK, DEFAULT_REGION};
use ftl_guest::protocol::WORKSPACE;

use super::{
    Adapter, AgentCall, AgentUpdate, Profile, SavedItem, TurnInput, project_relative, text,
    text_parts, uuid_of,
};

/// Variables that are set to 1, to stop Claude Code from contacting hosts other than the model's.
const NO_TRAFFIC_VARIABLES: [&str; 3] = [
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
    "DISABLE_AUTOUPDATER",
];
const USE_BEDROCK: &str = "CLAUDE_CODE_USE_BEDROCK";
/// Claude Code remembers an approved key by this many of its last characters.
const KEY_SUFFIX_LENGTH: usize = 20;

/// The inputs of a tool call that best describe it to the user, in order of preference.
const LABEL_INPUTS: [&str; 7] = [
    "file_path",
    "command",
    "pattern",
    "query",
    "url",
    "path",
    "description",
];

/// The adapter for Claude Code.
pub struct Claude;

pub fn profile(host: &BTreeMap<String, String>) -> Profile {
    let mut environment = Vec::from(NO_TRAFFIC_VARIABLES.map(|name| (name.into(), "1".into())));
    let mut provider = Profile::served_by(&ANTHROPIC);
    let uses_bedrock = host
        .get(USE_BEDROCK)
        .is_some_and(|value| matches!(value.as_str(), "1" | "true"));
    if uses_bedrock {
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
        // The sandbox and the gate take the place of Claude Code's permission prompts.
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

    /// Accepts only `.claude/projects/PROJECT/ID.jsonl`. Deeper files belong to subagents.
    fn conversation_in(&self, file: &RepoPath) -> Option<String> {
        uuid_of(file).filter(|_| file.components().count() == 4)
    }

    fn interpret_saved(&self, line: &Value) -> Vec<SavedItem> {
        let content = &line["message"]["content"];
        match (line["type"].as_str(), content) {
            _ if line["isMeta"] == true => Vec::new(),
            (Some("user"), Value::String(typed)) => vec![SavedItem::Request(typed.clone())],
            (Some(role @ ("assistant" | "user")), Value::Array(blocks)) => {
                let events = blocks
                    .iter()
                    .filter_map(|block| progress(block, role == "assistant"));
                events.map(SavedItem::Progress).collect()
            }
            _ => Vec::new(),
        }
    }

    fn interpret(&self, line: &str) -> Vec<AgentUpdate> {
        let Ok(event) = serde_json::from_str::<Value>(line) else {
            return vec![AgentUpdate::Progress(Event::AgentMessage(line.into()))];
        };
        match (event["type"].as_str(), event["subtype"].as_str()) {
            (Some("assistant" | "user"), _) => {
                let blocks = event["message"]["content"].as_array().into_iter().flatten();
                let is_assistant = event["type"] == "assistant";
                let progress = blocks.filter_map(|block| progress(block, is_assistant));
                progress.map(AgentUpdate::Progress).collect()
            }
            (Some("system"), Some("api_retry")) => vec![match event["error_status"].as_u64() {
                Some(401) => AgentUpdate::KeyRefused,
                status => {
                    let cause =
                        status.map_or("no answer".into(), |status| format!("HTTP {status}"));
                    AgentUpdate::Progress(Event::Warning(format!(
                        "the model request failed ({cause}); retrying"
                    )))
                }
            }],
            (Some("result"), _) if event["api_error_status"] == 401 => {
                vec![AgentUpdate::KeyRefused]
            }
            // `subtype` says "success" even after an API error.
            (Some("result"), _) => vec![AgentUpdate::Finished {
                failed: event["is_error"] == true,
                summary: text(event.get("result").unwrap_or(&event["errors"][0])),
            }],
            _ => Vec::new(),
        }
    }
}

/// Returns settings files that answer Claude Code's first-run questions: about the theme, the key,
/// trusting the folder and skipping permissions.
fn first_run_answers(turn: &TurnInput) -> Vec<(&'static str, String)> {
    let shadow = turn.environment.get(ANTHROPIC_API_KEY);
    let tail = shadow.and_then(|key| key.get(key.len().saturating_sub(KEY_SUFFIX_LENGTH)..));
    let trusted = json!({"hasTrustDialogAccepted": true});
    let state = json!({
        "hasCompletedOnboarding": true,
        "customApiKeyResponses": {"approved": Vec::from_iter(tail), "rejected": []},
        "projects": {WORKSPACE: trusted, turn.folder: trusted},
    });
    // Claude Code would otherwise register a link handler in `~/.local`, which FTL would mistake
    // for an installed package.
    let settings = json!({"skipDangerousModePermissionPrompt": true, "disableDeepLinkRegistration": "disable"});
    vec![
        (".claude.json", state.to_string()),
        (".claude/settings.json", settings.to_string()),
    ]
}

/// Converts one content block of a message to an event, if it is worth showing.
fn progress(block: &Value, is_assistant: bool) -> Option<Event> {
    match block["type"].as_str()? {
        "text" if is_assistant => Some(Event::AgentMessage(text(&block["text"]))),
        "tool_use" => {
            let inputs = LABEL_INPUTS.iter().map(|key| &block["input"][key]);
            let detail = inputs.filter_map(Value::as_str).next().unwrap_or_default();
            let detail = project_relative(detail);
            Some(Event::ToolStarted {
                id: text(&block["id"]),
                label: format!("{} {detail}", text(&block["name"])),
            })
        }
        "tool_result" => Some(Event::ToolEnded {
            id: text(&block["tool_use_id"]),
            failed: block["is_error"] == true,
            output: text_parts(&block["content"]),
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
            Claude.interpret(line)[0],
            AgentUpdate::Finished { failed, summary }
        );
    }

    #[test]
    fn events_of_an_unknown_kind_or_shape_say_nothing() {
        for line in [r#"{"type":"new"}"#, r#"{"type":"user","message":7}"#, "[]"] {
            assert_eq!(Claude.interpret(line), []);
        }
    }
}
