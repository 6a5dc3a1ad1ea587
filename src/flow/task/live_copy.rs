//! A task that starts as a copy of another's running turn, with that turn's programs still running.
//!
//! The original's supervisor saves the copies with [`RunningTurn::save_copies`]. Each copy then takes
//! a turn of its own, which begins with [`resume`] and follows the command that it finds running.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use ftl_core::domain::event::Event;
use ftl_core::domain::id::Token;
use ftl_core::domain::task::{Task, TaskRecord};
use ftl_core::trusted::known::KnownSecrets;
use ftl_core::trusted::proxy::SharedAuthority;
use ftl_core::trusted::secrets::Vault;
use ftl_sandbox::session::Session;
use ftl_sandbox::store::TaskStore;
use ftl_sandbox::{Keep, Runner, discard};

use super::sandbox::{Sandbox, SandboxInputs, current_secrets, discard_after};
use super::turn::Turn;
use crate::flow::context::Context;
use crate::flow::exec::screen::Picture;
use crate::flow::exec::work::Work;
use crate::flow::supervisor::transcript::{self, Kind};
use crate::flow::workspace::launch::ProbedHost;
use crate::flow::{Failure, Result};

/// What a supervisor tells of the turn that it has copied.
#[derive(Serialize, Deserialize)]
pub struct CopiedTurn {
    /// The JSON of its `TaskRecord`.
    pub record: String,
    pub authority: SharedAuthority,
    /// None for a plain command. Otherwise whether the agent was given a task, as its own interface
    /// need not be.
    pub agent_has_task: Option<bool>,
    pub runs_tests: bool,
    pub timeout: Option<Duration>,
    /// What the program had drawn, if it has a terminal.
    pub picture: Option<Picture>,
    original: Token,
    transcript_bytes: u64,
    /// A digest of the shadows and the other variables that its programs have.
    variables: String,
}

/// One copy, which is not recorded yet.
pub struct LiveCopy {
    pub task: Task,
    pub of: Arc<CopiedTurn>,
    pub store: UnusedStore,
}

/// The folder of a copy. It is removed on drop, unless the copy's turn has taken it.
pub struct UnusedStore(pub Option<TaskStore>);

impl Drop for UnusedStore {
    fn drop(&mut self) {
        // What cannot be removed now goes with the next `ftl gc`.
        let _ = self.0.take().map(|store| discard(store, Keep::Nothing));
    }
}

impl LiveCopy {
    /// Starts the copy's transcript with what its original's had when it was copied.
    pub(super) fn start_transcript(
        &self,
        context: &Context,
        turn: &Turn,
        task: &Task,
        known: &KnownSecrets,
    ) {
        let length = self.of.transcript_bytes;
        if let Err(error) = transcript::copy(&context.home, &self.of.original, &task.id, length) {
            turn.report(Event::Warning(format!(
                "its transcript lacks what came before: {error}"
            )));
        }
        let note = "this task was copied here, with its programs running";
        turn.start_transcript(task, known, Kind::Note, note);
    }
}

/// What a copy takes over from the request of a turn that is running.
pub(super) struct RunningTurn {
    work: Work,
    has_task: bool,
    runs_tests: bool,
    timeout: Option<Duration>,
}

impl RunningTurn {
    pub fn of(turn: &Turn) -> Self {
        let request = &turn.request;
        Self {
            work: request.work.clone(),
            has_task: request.work.has_task() || turn.continued.is_some(),
            runs_tests: request.runs_tests,
            timeout: request.timeout,
        }
    }

    /// Saves a copy of `sandbox` in the folder of each of the tasks `ids`. Returns the JSON of a
    /// [`CopiedTurn`].
    pub fn save_copies(
        &self,
        context: &Context,
        sandbox: &Sandbox,
        task: &Task,
        ids: &[Token],
    ) -> Result<Bytes> {
        let agent = self.work.agent();
        if agent.is_some_and(|agent| agent.speaks_acp()) {
            return Err(Failure::refused(
                "its agent speaks ACP, and such a conversation cannot be copied in the middle",
            ));
        }
        // These come first, so that they show nothing that only the original has done.
        let picture = self.work.screen().and_then(|screen| screen.picture());
        let transcript = transcript::path(&context.home, &task.id).metadata();
        let tasks = context.home.home().tasks();
        let folders = Vec::from_iter(ids.iter().map(|id| tasks.join(id.as_str())));
        let saved = sandbox.guest.session()?.save_copies(&folders);
        // Only the message reaches the command that asked.
        saved.map_err(Failure::from).map_err(|failure| {
            Failure::refused([vec![failure.message], failure.hints].concat().join("; "))
        })?;

        let mut task = task.clone();
        task.usage = sandbox.inputs.spending.meter.total().or(task.usage);
        task.denied = sandbox.denied();
        let copied = CopiedTurn {
            original: task.id.clone(),
            record: serde_json::to_string(&TaskRecord::from(task))?,
            authority: sandbox.inputs.network.share_authority(),
            agent_has_task: agent.map(|_| self.has_task),
            runs_tests: self.runs_tests,
            timeout: self.timeout,
            picture,
            transcript_bytes: transcript.map_or(0, |metadata| metadata.len()),
            variables: digest_of_variables(&sandbox.inputs.vault)?,
        };
        Ok(serde_json::to_vec(&copied)?.into())
    }
}

/// Resumes the copy that `turn` is for, with a proxy of its own.
pub(super) fn resume(
    context: &Context,
    turn: &mut Turn,
) -> Result<(Task, TaskStore, SandboxInputs, Session)> {
    let copy = turn.request.copy.as_mut();
    let taken =
        copy.and_then(|copy| Some((copy.task.clone(), copy.of.clone(), copy.store.0.take()?)));
    let (task, original, store) =
        taken.ok_or_else(|| Failure::not_ready("the copy has no sandbox"))?;
    let start = || {
        let repo = &context.repo;
        let runner = Runner::probe(&context.config.settings.sandbox_options(Some(task.sandbox)))?;
        let probed_host = ProbedHost::new(context, runner, &*turn.crash_notes)?;
        let launcher = turn.launcher(context, &probed_host);
        let env_files = repo.env_files(&repo.survey()?)?;
        let mut inputs = SandboxInputs::new(context, probed_host, &env_files, turn)?;
        if let Some(reason) = current_secrets::why_unsafe(context, &task, &store, &inputs.vault)? {
            return Err(Failure::refused(format!(
                "the task's sandbox {reason}, so it is not copied"
            ))
            .hint("stop the task; a follow-up then goes on in a new sandbox"));
        }
        if digest_of_variables(&inputs.vault)? != original.variables {
            return Err(Failure::refused(
                "the task's programs have other secrets or variables than a copy would get",
            )
            .hint("fork it with the env files and the environment that it was started with"));
        }
        let session = inputs.resume_copy(&launcher, &store, turn)?;
        Ok((inputs, session))
    };
    match start() {
        Ok((inputs, session)) => Ok((task, store, inputs, session)),
        Err(failure) => Err(discard_after(failure, store)),
    }
}

fn digest_of_variables(vault: &Vault) -> Result<String> {
    let variables = serde_json::to_vec(&vault.environment())?;
    Ok(hex::encode(Sha256::digest(variables)))
}
