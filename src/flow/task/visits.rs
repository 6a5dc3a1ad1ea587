//! Lets other commands into a sandbox while its agent runs: `ftl exec`, `ftl diff`,
//! `ftl transcript` and `ftl fork --live`.

use std::sync::mpsc;
use std::thread::Scope;

use bytes::Bytes;

use ftl_core::domain::task::{Task, TaskRecord};

use super::live_copy::RunningTurn;
use super::sandbox::Sandbox;
use super::saved_conversation::SavedConversation;
use super::turn::Turn;
use crate::flow::Result;
use crate::flow::context::Context;
use crate::flow::exec::drive::RunSettings;
use crate::flow::records::finish;
use crate::flow::supervisor::messages::Inspection;
use crate::flow::supervisor::{InspectionRequest, SandboxAccess, Supervisor};

/// The agent can change a file between its listing and its reading, which spoils that attempt.
const ATTEMPTS: usize = 5;

/// Keeps the sandbox open to other commands until it is dropped.
pub struct Visits {
    supervisor: std::sync::Arc<Supervisor>,
    inspections: mpsc::Sender<InspectionRequest>,
}

impl Visits {
    /// Opens the sandbox. A thread in `scope` reads its files for other commands. At the end it
    /// copies the rest of the agent's conversation to the transcript.
    pub fn open<'scope>(
        scope: &'scope Scope<'scope, '_>,
        context: &Context,
        turn: &Turn,
        sandbox: &'scope Sandbox,
        task: &Task,
        setting: &RunSettings,
    ) -> Result<Self> {
        let session = sandbox.guest.session()?;
        let supervisor = turn.supervisor().clone();
        let (inspections, requests) = mpsc::channel::<InspectionRequest>();
        let template = setting.command(&[], false);
        supervisor.open_sandbox(SandboxAccess {
            connector: session.connector(),
            environment: template.environment,
            folder: template.folder,
            inspections: inspections.clone(),
        });

        let mut conversation = SavedConversation::of(&turn.request.work, session, &supervisor);
        let mut copy_conversation = move || {
            conversation
                .iter_mut()
                .for_each(|one| one.copy_new(session))
        };
        let mut context = context.clone();
        // Asking the guardrail costs money, and its verdict is only needed at the end.
        context.config.settings.guardrail_id = None;
        let task = task.clone();
        let running = RunningTurn::of(turn);
        scope.spawn(move || {
            while let Ok(Some((inspection, reply))) = requests.recv() {
                let _ = reply.send(match inspection {
                    Inspection::Work => current_work(&context, sandbox, &task),
                    Inspection::Copies(ids) => {
                        copy_conversation();
                        running.save_copies(&context, sandbox, &task, &ids)
                    }
                    Inspection::Conversation => {
                        copy_conversation();
                        Ok(Bytes::new())
                    }
                });
            }
            copy_conversation();
        });
        Ok(Self {
            supervisor,
            inspections,
        })
    }
}

impl Drop for Visits {
    fn drop(&mut self) {
        self.supervisor.close_sandbox();
        let _ = self.inspections.send(None);
    }
}

/// Returns the task's record as it would be if the turn ended now. The patch has passed the gate as
/// any does, but no ref is moved.
fn current_work(context: &Context, sandbox: &Sandbox, task: &Task) -> Result<Bytes> {
    let session = Some(sandbox.guest.session()?);
    let collect = || {
        let mut task = task.clone();
        finish::collect(
            context,
            &sandbox.inputs.gate_context,
            &sandbox.store,
            session,
            &mut task,
        )?;
        Result::Ok(task)
    };
    let task = (1..ATTEMPTS)
        .find_map(|_| collect().ok())
        .map_or_else(collect, Ok)?;
    let commit = Vec::from_iter(task.commit.map(|commit| commit.0));
    context.repo.publish(&commit, || Ok(()))?;
    Ok(serde_json::to_vec(&TaskRecord::from(task))?.into())
}
