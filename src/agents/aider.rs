//! Aider, which prints plain text, and exits with 0 whatever went wrong.

use ftl_core::domain::event::Event;
use ftl_core::domain::provider::{ANTHROPIC, ANTHROPIC_API_KEY, OPENAI};
use ftl_guest::protocol::HOME;

use super::{Adapter, AgentCall, Profile, Signal, TurnInput, Usage};

pub const TAGS_CACHE: &str = ".aider.tags.cache.";
const PROMPT_FILE: &str = ".aider/prompt";
/// No commits, no additions to `.gitignore`, and nothing that needs another host.
const QUIET: [&str; 11] = [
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
const HEADLESS: [&str; 5] = [
    "--message-file=/dev/stdin",
    "--yes-always",
    "--no-pretty",
    "--no-fancy-input",
    "--no-suggest-shell-commands",
];

/// Aider, with the provider that it calls.
#[derive(Clone, Copy)]
pub enum Aider {
    Anthropic,
    OpenAi,
}

/// The providers that may serve `model`.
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
        // Left to itself, it would pick by whichever key the project's `.env` has.
        let usual = match self {
            Self::Anthropic => ANTHROPIC.agent_model,
            Self::OpenAi => OPENAI.agent_model,
        };
        let model = Some(turn.model.unwrap_or(usual));
        let mut arguments = TurnInput { model, ..*turn }.arguments(&QUIET);
        arguments.extend(turn.resumes.map(|_| "--restore-chat-history".into()));
        let mut files = Vec::new();
        if !turn.is_interactive {
            arguments.extend(HEADLESS.map(String::from));
        } else if !turn.prompt.is_empty() {
            // A message would end its UI. A file of commands, one a line, does not.
            files.push((
                PROMPT_FILE,
                format!("/code {}", turn.message().replace('\n', " ")),
            ));
            arguments.push(format!("--load={HOME}/{PROMPT_FILE}"));
        }
        // With any price table in its cache, it does not try to download one.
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

    fn interpret(&self, line: &str) -> Vec<Signal> {
        let said = Signal::Progress(Event::Said(line.into()));
        let summary = line.into();
        if line.starts_with("litellm.AuthenticationError") {
            vec![Signal::KeyRefused]
        } else if line.starts_with("litellm.") && line.contains("Error") {
            vec![
                said,
                Signal::Finished {
                    failed: true,
                    summary,
                },
            ]
        } else if line.starts_with("Tokens: ") {
            // It reports what it spent after each answer, so a retry has succeeded.
            vec![
                said,
                Signal::SpentMore(usage(line)),
                Signal::Finished {
                    failed: false,
                    summary,
                },
            ]
        } else if line.starts_with("Cost: $") {
            vec![said, Signal::SpentMore(usage(line))]
        } else {
            vec![said]
        }
    }
}

/// Reads `Tokens: 1.9k sent, 21 received. Cost: $0.0050 message, $0.0050 session.` Where a cache
/// was used, the cost has a line of its own.
fn usage(line: &str) -> Usage {
    let words: Vec<_> = line.split_whitespace().collect();
    let before = |label: &str| {
        let figure = words.windows(2).find(|pair| pair[1].starts_with(label))?[0];
        let scale = if figure.ends_with('k') { 1000.0 } else { 1.0 };
        let number: f64 = figure.trim_matches(['$', 'k']).parse().ok()?;
        Some(number * scale).filter(|number| number.is_finite() && *number >= 0.0)
    };
    let count = |label| before(label).unwrap_or(0.0).round() as u64;
    Usage {
        input_tokens: count("sent"),
        output_tokens: count("received"),
        dollars: before("message"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spending_is_read_from_one_line_or_two() {
        let whole = usage("Tokens: 1.9k sent, 21 received. Cost: $0.0050 message, $0.01 session.");
        assert_eq!(whole.to_string(), "1900 tokens in, 21 out, $0.0050");
        let tokens = usage("Tokens: 1.9k sent, 3k cache hit, 21 received.");
        assert_eq!(
            tokens + usage("Cost: $0.0050 message, $0.01 session."),
            whole
        );
    }
}
