//! Aider, which prints plain text, and exits with 0 whatever went wrong.

use ftl_core::domain::event::Event;
use ftl_core::domain::provider::{ANTHROPIC, ANTHROPIC_API_KEY, OPENAI};
use ftl_guest::protocol::HOME;

use super::{Adapter, AgentCall, AgentUpdate, Profile, TurnInput};

/// The name prefix of the cache folder that Aider makes in the workspace.
pub const TAGS_CACHE: &str = ".aider.tags.cache.";
const PROMPT_FILE: &str = ".aider/prompt";
/// Flags for every turn. They stop Aider from committing, editing `.gitignore` and contacting hosts
/// other than the model's.
const COMMON_FLAGS: [&str; 11] = [
    "--no-auto-commits",
    "--no-dirty-commits",
    "--no-gitignore",
    "--no-check-update",
    "--no-show-release-notes",
    "--no-analytics",
    "--no-show-model-warnings",
    "--no-detect-urls",
    "--disable-playwright",
    "--chat-history-file=/home/ftl/.aider/chat.md",
    "--input-history-file=/home/ftl/.aider/input",
];
/// Flags for a turn that is not interactive.
const HEADLESS_FLAGS: [&str; 5] = [
    "--message-file=/dev/stdin",
    "--yes-always",
    "--no-pretty",
    "--no-fancy-input",
    "--no-suggest-shell-commands",
];

/// The adapter for Aider, with one variant for each provider that it can call.
#[derive(Clone, Copy)]
pub enum Aider {
    Anthropic,
    OpenAi,
}

/// Returns the variants whose provider may serve `model`, in order of preference.
pub fn variants(model: Option<&str>) -> Vec<Aider> {
    let Some(model) = model.map(str::to_ascii_lowercase) else {
        return vec![Aider::Anthropic, Aider::OpenAi];
    };
    let is_alias = |alias: &&str| model.starts_with(*alias);
    let is_claude = ANTHROPIC.serves(&model) || ANTHROPIC.agent_aliases.iter().any(is_alias);
    match model.split_once('/') {
        Some((prefix, _)) if prefix == ANTHROPIC.prefix => vec![Aider::Anthropic],
        Some((prefix, _)) if prefix == OPENAI.prefix => vec![Aider::OpenAi],
        Some(_) => Vec::new(),
        None if is_claude => vec![Aider::Anthropic],
        None => vec![Aider::OpenAi],
    }
}

impl Aider {
    pub fn profile(self) -> Profile {
        let provider = match self {
            // Aider reads only this one of Anthropic's variables.
            Self::Anthropic => Profile {
                key_variables: vec![ANTHROPIC_API_KEY.into()],
                ..Profile::served_by(&ANTHROPIC)
            },
            Self::OpenAi => Profile::served_by(&OPENAI),
        };
        let environment = [
            ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
            ("PYTHONUNBUFFERED", "1"),
        ];
        Profile {
            title: "Aider".into(),
            program: "aider".into(),
            environment: environment
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            ..provider
        }
    }
}

impl Adapter for Aider {
    fn call(&self, turn: &TurnInput) -> AgentCall {
        // Always name a model. Otherwise Aider picks one by whichever key the project's `.env` has.
        let default_model = match self {
            Self::Anthropic => ANTHROPIC.agent_model,
            Self::OpenAi => OPENAI.agent_model,
        };
        let model = Some(turn.model.unwrap_or(default_model));
        let mut arguments = TurnInput { model, ..*turn }.arguments(&COMMON_FLAGS);
        if turn.resumes.is_some() {
            arguments.push("--restore-chat-history".into());
        }
        let mut files = Vec::new();
        if !turn.is_interactive {
            arguments.extend(HEADLESS_FLAGS.map(String::from));
        } else if !turn.prompt.is_empty() {
            // With `--message`, Aider exits after answering. With a file of commands, one on each
            // line, it stays open.
            files.push((
                PROMPT_FILE,
                format!("/code {}", turn.message().replace('\n', " ")),
            ));
            arguments.push(format!("--load={HOME}/{PROMPT_FILE}"));
        }
        // Aider downloads a price table unless its cache has one, so give it a dummy.
        files.push((
            ".aider/caches/model_prices_and_context_window.json",
            r#"{"none": {}}"#.into(),
        ));
        AgentCall {
            arguments,
            stdin: turn.message(),
            files,
        }
    }

    fn interpret(&self, line: &str) -> Vec<AgentUpdate> {
        let said = AgentUpdate::Progress(Event::AgentMessage(line.into()));
        let summary = line.into();
        if line.starts_with("litellm.AuthenticationError") {
            vec![AgentUpdate::KeyRefused]
        } else if line.starts_with("litellm.") && line.contains("Error") {
            vec![
                said,
                AgentUpdate::Finished {
                    failed: true,
                    summary,
                },
            ]
        } else if line.starts_with("Tokens: ") {
            // Aider prints this after each answer, so any earlier error was retried with success.
            vec![
                said,
                AgentUpdate::Finished {
                    failed: false,
                    summary,
                },
            ]
        } else {
            vec![said]
        }
    }
}
