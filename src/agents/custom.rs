//! An agent that the settings define.

use ftl_core::domain::choice::CustomAgent;

use super::{Adapter, AgentCall, Profile, TurnInput};

const TASK: &str = "{task}";
const MODEL: &str = "{model}";

pub struct Custom(pub CustomAgent);

impl Custom {
    pub fn profile(&self, name: &str) -> Profile {
        let mut hosts = self.0.hosts.iter().cloned();
        Profile {
            title: format!("the agent `{name}`"),
            program: self.0.command.first().cloned().unwrap_or_default(),
            key_variables: Vec::from_iter(self.0.key.clone()),
            model_host: self
                .0
                .key
                .as_ref()
                .and_then(|_| hosts.next())
                .unwrap_or_default(),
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
        let words = if resumes { resume } else { command }.iter().skip(1);
        let takes_argument = words.clone().any(|word| word.contains(TASK));
        // The task goes in last, so that nothing in it is taken for a placeholder.
        let fill = |word: &String| {
            word.replace(MODEL, turn.model.unwrap_or_default())
                .replace(TASK, turn.prompt)
        };
        AgentCall {
            arguments: words.map(fill).collect(),
            stdin: if takes_argument { "" } else { turn.prompt }.into(),
            files: Vec::new(),
        }
    }
}
