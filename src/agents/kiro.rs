//! Kiro CLI, built from its documentation. It has not been run.

use super::provider::{self, KIRO_KEY};
use super::{Adapter, AgentCall, Profile, TurnInput};

pub struct Kiro;

pub fn profile() -> Profile {
    Profile {
        title: "Kiro CLI".into(),
        program: "kiro-cli".into(),
        companions: &["kiro-cli-chat"],
        other_hosts: ["management.us-east-1.kiro.dev", "q.us-east-1.amazonaws.com"]
            .map(String::from)
            .into(),
        instructions: &[".kiro/steering", ".kiro/skills"],
        ..provider::served_by("runtime.us-east-1.kiro.dev", &[KIRO_KEY])
    }
}

impl Adapter for Kiro {
    fn call(&self, turn: &TurnInput) -> AgentCall {
        let mut arguments = turn.arguments(&["chat", "--trust-all-tools"]);
        arguments.extend((!turn.is_interactive).then(|| "--no-interactive".into()));
        arguments.extend(turn.resumes.map(|_| "--resume".into()));
        turn.with_prompt(arguments, Vec::new())
    }
}
