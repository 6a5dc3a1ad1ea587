//! Starts the tester and the reviewer for a turn, once for all the attempts at one request.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use gix::ObjectId;

use ftl_core::domain::task::Task;
use ftl_core::trusted::known::KnownSecrets;

use super::turn::Turn;
use crate::flow::Result;
use crate::flow::advice::{AdviserInputs, Advisers};
use crate::flow::context::Context;

/// The testers and reviewers that have been started, by prompt and snapshot. Attempts with the same
/// prompt and snapshot share them, so that all are judged by the same generated tests.
#[derive(Default)]
pub struct SharedAdvisers(Mutex<BTreeMap<(String, ObjectId), Advisers>>);

impl SharedAdvisers {
    pub fn start_or_join(
        &self,
        context: &Context,
        turn: &Turn,
        task: &Task,
        known: &KnownSecrets,
    ) -> Result<Advisers> {
        let work = &turn.request.work;
        let snapshot = context.repo.tree_of(task.snapshot)?;
        let has_prompt = work.has_task() || turn.continued.is_some();
        let prompt = if has_prompt {
            task.brief()
        } else {
            String::new()
        };
        let brief = AdviserInputs {
            prompt: &prompt,
            snapshot,
            agent: work.agent(),
            agent_model: task.model.as_deref(),
            runs_tests: turn.request.runs_tests,
            has_tests: task.generated.is_some(),
            known,
            task: Some(&task.id),
        };
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let start = || Advisers::start(context, brief, &*turn.reporter);
        let advisers = all.entry((prompt.clone(), snapshot)).or_insert_with(start);
        Ok(advisers.clone())
    }
}
