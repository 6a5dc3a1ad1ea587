//! Kiro CLI, built from its documentation. It has not been run.

use ftl_core::domain::provider::KIRO;

use super::{Adapter, AgentCall, Profile, TurnInput};

pub struct Kiro;

pub fn profile() -> Profile {
    Profile {
        title: "Kiro CLI".into(),
        program: "kiro-cli".into(),
        companions: &["kiro-cli-chat"],
        instructions: &[".kiro/steering", ".kiro/skills"],
        ..Profile::served_by(&KIRO)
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
