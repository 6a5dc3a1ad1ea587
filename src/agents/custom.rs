//! An agent that the user defines in the settings.

use ftl_core::domain::choice::CustomAgent;

use super::{Adapter, AgentCall, Profile, TurnInput};

const TASK_PLACEHOLDER: &str = "{task}";
const MODEL_PLACEHOLDER: &str = "{model}";

/// The adapter for an agent that the settings define.
pub struct Custom(pub CustomAgent);

impl Custom {
    pub fn profile(&self, name: &str) -> Profile {
        let mut hosts = self.0.hosts.iter().cloned();
        // An agent without a key has no model host.
        let model_host = self.0.key.as_ref().and_then(|_| hosts.next());
        Profile {
            title: format!("the agent `{name}`"),
            program: self.0.command.first().cloned().unwrap_or_default(),
            key_variables: Vec::from_iter(self.0.key.clone()),
            model_host: model_host.unwrap_or_default(),
            other_hosts: hosts.collect(),
            ..Profile::default()
        }
    }
}

impl Adapter for Custom {
    fn call(&self, turn: &TurnInput) -> AgentCall {
        let CustomAgent {
            command, resume, ..
        } = &self.0;
        let resumes = turn.resumes.is_some() && !resume.is_empty();
        let template = if resumes { resume } else { command };
        let words = template.iter().skip(1);
        let has_prompt_argument = words.clone().any(|word| word.contains(TASK_PLACEHOLDER));
        // The prompt is filled in last, so that nothing in it is mistaken for a placeholder.
        let fill = |word: &String| {
            word.replace(MODEL_PLACEHOLDER, turn.model.unwrap_or_default())
                .replace(TASK_PLACEHOLDER, turn.prompt)
        };
        let stdin = if has_prompt_argument { "" } else { turn.prompt };
        AgentCall {
            arguments: words
                .map(fill)
                .chain(turn.extra_arguments.iter().cloned())
                .collect(),
            stdin: stdin.into(),
            files: Vec::new(),
        }
    }
}
