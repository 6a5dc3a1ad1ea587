//! The coding agents: how each is started, which key it needs, and what its output means.

mod aider;
mod claude;
mod codex;
mod custom;
pub mod install;
mod kiro;

use std::collections::BTreeMap;
use std::sync::Arc;

use ftl_core::domain::choice::CustomAgent;
use ftl_core::domain::event::Event;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::provider::Facts;

pub use ftl_core::domain::task::Usage;

pub const NAMES: [&str; 4] = ["claude-code", "codex", "aider", "kiro"];
/// What agents leave at the top of a workspace for their own use, by the start of its name.
pub const LITTER: [&str; 1] = [aider::TAGS_CACHE];

#[derive(Clone)]
pub struct Agent {
    name: String,
    profile: Profile,
    adapter: Arc<dyn Adapter>,
}

/// The facts about an agent that do not depend on the task.
#[derive(Clone, Default)]
pub struct Profile {
    pub title: String,
    pub program: String,
    /// Programs beside it that it starts.
    pub companions: &'static [&'static str],
    /// In order of preference. An agent with none has no model host either.
    pub key_variables: Vec<String>,
    pub model_host: String,
    /// Where its key may go besides.
    pub other_hosts: Vec<String>,
    /// The host variable that names a gateway to stand in for `model_host`.
    pub gateway_variable: &'static str,
    pub environment: Vec<(String, String)>,
    /// The user's own instructions and skills, below their home. Never a login.
    pub instructions: &'static [&'static str],
    /// Where it keeps a file for each conversation, below its home. None if it needs no id to resume.
    pub transcripts: Option<&'static str>,
}

impl Profile {
    /// The keys and hosts of an agent that calls `provider`. The other fields are empty.
    fn served_by(provider: &Facts) -> Self {
        let owned = |names: &[&str]| Vec::from_iter(names.iter().map(|&name| name.to_owned()));
        Self {
            key_variables: owned(provider.agent_keys),
            model_host: provider.host.into(),
            other_hosts: owned(provider.agent_hosts),
            gateway_variable: provider.gateway_variable,
            ..Self::default()
        }
    }
}

/// One run of an agent.
pub struct TurnInput<'a> {
    /// May be empty when interactive.
    pub prompt: &'a str,
    /// The id of the conversation to go on with.
    pub resumes: Option<&'a str>,
    /// The task's earlier requests, where there is no conversation that holds them.
    pub asked_before: &'a [String],
    pub model: Option<&'a str>,
    pub is_interactive: bool,
    /// Where it starts, inside the sandbox.
    pub folder: &'a str,
    /// The sandbox's environment, which holds shadows only.
    pub environment: &'a BTreeMap<String, String>,
}

/// How to start an agent's program for one turn.
#[derive(Default)]
pub struct AgentCall {
    /// What follows the program's name.
    pub arguments: Vec<String>,
    pub stdin: String,
    /// Written first, below the agent's home.
    pub files: Vec<(&'static str, String)>,
}

/// What one line of an agent's output tells.
#[derive(Debug, PartialEq)]
pub enum Signal {
    Progress(Event),
    /// The provider refused the key. The agent would retry for minutes.
    KeyRefused,
    /// A later one overrules an earlier.
    Finished {
        failed: bool,
        summary: String,
    },
    Spent(Usage),
    /// On top of what was reported before.
    SpentMore(Usage),
}

trait Adapter: Send + Sync {
    fn call(&self, turn: &TurnInput) -> AgentCall;

    /// The id of the conversation that a file among its transcripts holds.
    fn conversation_in(&self, _file: &RepoPath) -> Option<String> {
        None
    }

    /// Some of what an agent reports may cover its whole conversation, which had taken `before`.
    fn share_of_turn(&self, reported: Usage, _before: Usage) -> Usage {
        reported
    }

    /// For an agent that prints plain text.
    fn interpret(&self, line: &str) -> Vec<Signal> {
        vec![Signal::Progress(Event::Said(
            console::strip_ansi_codes(line).into(),
        ))]
    }
}

impl Agent {
    /// The ways in which the built-in agent of this name can run, by preference. They differ in
    /// the provider, and so in the key.
    pub fn built_in(
        name: &str,
        model: Option<&str>,
        host: &BTreeMap<String, String>,
    ) -> Option<Vec<Self>> {
        let [claude, codex, aider, kiro] = NAMES;
        Some(match name.trim().to_ascii_lowercase().as_str() {
            "claude-code" | "claude" => {
                vec![Self::new(claude, claude::profile(host), claude::Claude)]
            }
            "codex" => vec![Self::new(codex, codex::profile(), codex::Codex)],
            "aider" => aider::variants(model)
                .into_iter()
                .map(|variant| Self::new(aider, variant.profile(), variant))
                .collect(),
            "kiro" => vec![Self::new(kiro, kiro::profile(), kiro::Kiro)],
            _ => return None,
        })
    }

    pub fn custom(name: &str, definition: &CustomAgent) -> Self {
        let adapter = custom::Custom(definition.clone());
        Self::new(name, adapter.profile(name), adapter)
    }

    fn new(name: &str, profile: Profile, adapter: impl Adapter + 'static) -> Self {
        let name = name.into();
        let adapter = Arc::new(adapter);
        Self {
            name,
            profile,
            adapter,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn call(&self, turn: &TurnInput) -> AgentCall {
        self.adapter.call(turn)
    }

    pub fn interpret(&self, line: &str) -> Vec<Signal> {
        self.adapter.interpret(line)
    }

    pub fn conversation_in(&self, file: &RepoPath) -> Option<String> {
        self.adapter.conversation_in(file)
    }

    pub fn share_of_turn(&self, reported: Usage, before: Usage) -> Usage {
        self.adapter.share_of_turn(reported, before)
    }
}

impl TurnInput<'_> {
    /// `fixed`, and the model if one was chosen.
    fn arguments(&self, fixed: &[&str]) -> Vec<String> {
        let model = self.model.map(|model| format!("--model={model}"));
        fixed.iter().map(|&word| word.into()).chain(model).collect()
    }

    /// The prompt, after what a new conversation has missed.
    fn message(&self) -> String {
        if self.asked_before.is_empty() || self.prompt.is_empty() {
            return self.prompt.into();
        }
        let earlier = self.asked_before.join("\n\n");
        let now = self.prompt;
        format!(
            "The files already hold the work on this earlier request:\n\n{earlier}\n\nThe request now:\n\n{now}"
        )
    }

    /// The prompt on stdin, or as the last argument where stdin is the keyboard.
    fn with_prompt(
        &self,
        mut arguments: Vec<String>,
        files: Vec<(&'static str, String)>,
    ) -> AgentCall {
        if self.is_interactive && !self.prompt.is_empty() {
            arguments.extend(["--".into(), self.message()]);
        }
        let stdin = self.message();
        AgentCall {
            arguments,
            stdin,
            files,
        }
    }
}

fn text(value: &serde_json::Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// The UUID that the name of a `.jsonl` file ends in.
fn uuid_of(file: &RepoPath) -> Option<String> {
    const LENGTH: usize = 36;
    let stem = file.name().strip_suffix(b".jsonl")?;
    let id = &stem[stem.len().checked_sub(LENGTH)?..];
    let is_plain = id[0] != b'-'
        && id
            .iter()
            .all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    is_plain.then(|| String::from_utf8_lossy(id).into())
}

/// A path as the user knows it.
fn in_project(path: &str) -> &str {
    let below = path.strip_prefix(ftl_guest::protocol::WORKSPACE);
    below
        .and_then(|rest| rest.strip_prefix('/'))
        .unwrap_or(path)
}
