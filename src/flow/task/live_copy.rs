//! A task that starts as a copy of another's running turn, with that turn's programs still running.
//!
//! The original's supervisor saves the copies with [`save`]. Each copy then takes a turn of its own,
//! which begins with [`resume`] and follows the command that it finds running.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use ftl_core::domain::id::Token;
use ftl_core::domain::task::{Task, TaskRecord};
use ftl_core::trusted::proxy::SharedAuthority;
use ftl_sandbox::Runner;
use ftl_sandbox::session::Session;
use ftl_sandbox::store::TaskStore;

use super::sandbox::{Sandbox, SandboxInputs, current_secrets};
use super::turn::Turn;
use crate::flow::context::Context;
use crate::flow::exec::screen::Picture;
use crate::flow::exec::work::Work;
use crate::flow::workspace::launch::ProbedHost;
use crate::flow::{Failure, Result};

/// What a supervisor tells of the turn that it has copied.
#[derive(Serialize, Deserialize)]
pub struct CopiedTurn {
    /// The JSON of its `TaskRecord`.
    pub record: String,
    pub authority: SharedAuthority,
    /// Whether the turn is the task's agent, as opposed to a plain command.
    pub is_agent: bool,
    /// What the program had drawn, if it has a terminal.
    pub picture: Option<Picture>,
}

/// One copy, which is not recorded yet.
pub struct LiveCopy {
    pub task: Task,
    /// Its folder, with the saved machine. None once its turn has taken it.
    pub store: Option<TaskStore>,
    pub authority: SharedAuthority,
}

/// Saves a copy of the running `sandbox` in the folder of each of the tasks `ids`. Returns the JSON
/// of a [`CopiedTurn`].
pub(super) fn save(
    context: &Context,
    sandbox: &Sandbox,
    task: &Task,
    work: &Work,
    ids: &[Token],
) -> Result<Bytes> {
    if work.agent().is_some_and(|agent| agent.speaks_acp()) {
        return Err(Failure::refused(
            "its agent speaks ACP, and such a conversation cannot be copied in the middle",
        ));
    }
    let tasks = context.home.home().tasks();
    let folders = Vec::from_iter(ids.iter().map(|id| tasks.join(id.as_str())));
    sandbox.guest.session()?.save_copies(&folders)?;
    let mut task = task.clone();
    task.usage = sandbox.inputs.spending.meter.total().or(task.usage);
    task.denied = sandbox.denied();
    let copied = CopiedTurn {
        record: serde_json::to_string(&TaskRecord::from(task))?,
        authority: sandbox.inputs.network.share_authority(),
        is_agent: work.agent().is_some(),
        picture: work.screen().and_then(|screen| screen.picture()),
    };
    Ok(serde_json::to_vec(&copied)?.into())
}

/// Resumes the copy in `store`, with a proxy of its own. It is refused if a follow-up could not use
/// the original's sandbox either.
pub(super) fn resume(
    context: &Context,
    turn: &Turn,
    task: &Task,
    store: &TaskStore,
) -> Result<(SandboxInputs, Session)> {
    let repo = &context.repo;
    let runner = Runner::probe(&context.config.settings.sandbox_options(Some(task.sandbox)))?;
    let probed_host = ProbedHost::new(context, runner, &*turn.crash_notes)?;
    let launcher = turn.launcher(context, &probed_host);
    let env_files = repo.env_files(&repo.survey()?)?;
    let mut inputs = SandboxInputs::new(context, probed_host, &env_files, turn)?;
    if let Some(reason) = current_secrets::why_unsafe(context, task, store, &inputs.vault)? {
        return Err(
            Failure::refused(format!("the task's sandbox {reason}, so it is not copied"))
                .hint("stop the task; a follow-up then goes on in a new sandbox"),
        );
    }
    let session = inputs.resume_copy(&launcher, store, turn)?;
    Ok((inputs, session))
}
