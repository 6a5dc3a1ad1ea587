//! Readies a task for another turn, in the same workspace and the agent's same conversation.

use jiff::Timestamp;

use ftl_core::domain::choice::Backend;
use ftl_core::domain::event::Event;
use ftl_core::domain::id::TaskName;
use ftl_core::domain::task::{State, Task, Usage};
use ftl_core::trusted::gate;
use ftl_repo::tasks::Stored;
use ftl_sandbox::store::TaskStore;
use ftl_sandbox::{Keep, Runner, discard};

use super::sandbox::{Sandbox, SandboxInputs, current_secrets};
use super::saved_conversation;
use super::turn::Turn;
use crate::flow::context::{Context, Project};
use crate::flow::exec::work::{PriorTurns, Work};
use crate::flow::patch::adopt;
use crate::flow::records::{proof, tasks};
use crate::flow::workspace::environment;
use crate::flow::workspace::launch::ProbedHost;
use crate::flow::{Failure, Result};

/// Finds a task that can take a follow-up: one that was started on this machine, and is neither
/// running nor rejected. If only a fetched branch has that name, a task is made from it.
pub fn find_own(project: &Project, name: &TaskName) -> Result<Stored> {
    let stored = find_running_or_idle(project, name)?;
    tasks::require_idle(&stored.task)?;
    Ok(stored)
}

/// Like [`find_own`], but with `-d` the task may be running, since the follow-up is then queued.
pub fn find_for_follow_up(project: &Project, name: &TaskName) -> Result<Stored> {
    let stored = find_running_or_idle(project, name)?;
    if !project.invocation.detaches_at_once() {
        let queue_it = |failure: Failure| failure.hint("with -d, the follow-up is queued");
        tasks::require_idle(&stored.task).map_err(queue_it)?;
    }
    Ok(stored)
}

/// Finds a task that was started on this machine, and is not rejected.
pub fn find_running_or_idle(project: &Project, name: &TaskName) -> Result<Stored> {
    let stored = match tasks::find(project, name) {
        Ok(stored) => stored,
        Err(failure) => adopt::record_branch(project, name)?.ok_or(failure)?,
    };
    let name = &stored.task.name;
    // A fork writes proofs for the earlier approvals that it copies, so those need proof too.
    let is_proven = |round: &Task| proof::exists(project, round);
    let is_own = is_proven(&stored.task) && stored.task.earlier.iter().all(is_proven);
    match stored.task.state {
        State::Rejected => Err(Failure::refused(format!(
            "`{name}` was rejected, and its sandbox is gone"
        ))
        .hint(format!("`ftl diff {name}` still prints its patch"))),
        _ if !is_own => Err(
            Failure::refused(format!("`{name}` was not started on this machine"))
                .hint("apply its change, and start a task from there"),
        ),
        _ => Ok(stored),
    }
}

/// Sets an approved patch aside, so that what comes next is reviewed and committed by itself.
pub fn start_new_patch(project: &Project, task: &mut Task) -> Result<()> {
    if task.approval.is_none() {
        return Ok(());
    }
    let approved = project.repo.tree_of(task.commit)?;
    let snapshot = project.repo.commit_snapshot(approved, Timestamp::now())?;
    Ok(task.start_round(snapshot)?)
}

/// Returns a sandbox for the follow-up, and whether its workspace had to be rebuilt. `running` is a
/// sandbox that a conversation has kept up. It is reused only if the agent, settings, env files and
/// grants are still those that it started with, and if there is no attachment, which only a new
/// guest can be given.
pub(super) fn reuse_or_boot(
    context: &Context,
    turn: &mut Turn,
    stored: &mut Stored,
    running: Option<Sandbox>,
) -> Result<(Sandbox, bool)> {
    let running = running
        .filter(|sandbox| *sandbox.store.id() == stored.task.id)
        .filter(|_| !stored.task.has_outgrown_workspace());
    if let Some(round) = stored.task.branch_rounds().last()
        && let Some(tip) = context.repo.branch_tip(&stored.task.name)?
        && context.repo.tree_of(tip)? != context.repo.tree_of(round.approved_tip())?
    {
        turn.report(Event::Notice(format!(
            "{} has changed since its approval; the agent goes on from what was approved, and \
             its commit will go on top of the branch",
            stored.task.name.branch()
        )));
    }
    match running {
        Some(sandbox)
            if turn.request.attachments.is_empty()
                && sandbox.can_reuse_for(&turn.request.work, &context.config)
                && sandbox.has_current_env_files(context)?
                && current_secrets::has_no_withdrawn_grant(&sandbox, &context.config)? =>
        {
            current_secrets::announce(context, turn, &stored.task, &sandbox.inputs.vault)?;
            current_secrets::announce_layers(turn, &sandbox.store);
            turn.take_over(&sandbox.inputs.crash_notes);
            Ok((sandbox, false))
        }
        Some(Sandbox { guest, store, .. }) => {
            drop(guest);
            boot(context, turn, stored, Some(store))
        }
        None => {
            let mut store = tasks::open_store(context, &stored.task)?;
            if let Some(old) = store.take_if(|_| stored.task.has_outgrown_workspace()) {
                discard_outgrown(turn, &stored.task, old)?;
            }
            boot(context, turn, stored, store)
        }
    }
}

/// Records this turn's agent as the task's agent, and returns what it will know of the earlier
/// turns. A plain command leaves the task's agent as it is.
pub(super) fn hand_to_agent(
    turn: &Turn,
    sandbox: &Sandbox,
    task: &mut Task,
    is_rebuilt: bool,
) -> Result<PriorTurns> {
    let Work::Agent { agent, model, .. } = &turn.request.work else {
        return Ok(PriorTurns::New);
    };
    let is_same = task.agent.as_deref() == Some(agent.name()) && !is_rebuilt;
    let session = sandbox.guest.session()?;
    let requests = task.rounds().map(Task::brief).collect();
    let memory = match is_same
        .then(|| saved_conversation::latest(session, &sandbox.store, agent))
        .flatten()
    {
        Some(id) => PriorTurns::Resumed { id, requests },
        None => {
            turn.report(Event::Notice(format!(
                "{} has no conversation to resume, so it starts a new one on the task's files",
                agent.profile().title
            )));
            task.resume.spent = Usage::default();
            PriorTurns::Told(requests)
        }
    };
    task.agent = Some(agent.name().into());
    task.model = model.clone();
    Ok(memory)
}

/// Removes a sandbox that lacks what the user has added to the branch. If the sandbox holds the
/// only copy of withheld files other than tools' caches, this needs `--fresh`.
fn discard_outgrown(turn: &Turn, task: &Task, store: TaskStore) -> Result<()> {
    let name = &task.name;
    let at_risk = Vec::from_iter(
        task.withheld
            .iter()
            .filter(|file| !gate::is_disposable(file)),
    );
    if !at_risk.is_empty() && !turn.request.is_fresh {
        return Err(Failure::refused(format!(
            "`{name}` needs a new sandbox for the branch as you last approved it, which would lack these withheld files"
        ))
        .details(at_risk.iter().map(|file| &file.path))
        .hint(format!("`ftl export {name} --withheld DIR` saves them"))
        .hint("then run this again with `--fresh`"));
    }
    turn.report(Event::Notice(
        "the task gets a new sandbox, with the branch as you last approved it; the agent's \
         conversation, stashes and caches end here"
            .into(),
    ));
    Ok(discard(store, Keep::Nothing)?)
}

/// Starts a new guest for the task. Also says whether the workspace had to be made anew, from the
/// task's patch.
fn boot(
    context: &Context,
    turn: &Turn,
    stored: &mut Stored,
    store: Option<TaskStore>,
) -> Result<(Sandbox, bool)> {
    let repo = &context.repo;
    // A task that was made from a fetched branch has no back end yet.
    if stored.task.sandbox == Backend::Auto {
        let options = context
            .config
            .settings
            .sandbox_options(turn.request.sandbox);
        stored.task.sandbox = Runner::probe(&options)?.kind();
    }
    let backend = stored.task.sandbox;
    if turn
        .request
        .sandbox
        .is_some_and(|asked| asked != backend && asked != Backend::Auto)
    {
        turn.report(Event::Notice(format!(
            "the task stays on {backend}, which has its files"
        )));
    }
    let runner = Runner::probe(&context.config.settings.sandbox_options(Some(backend)))?;
    let probed_host = ProbedHost::new(context, runner, &*turn.crash_notes)?;
    let launcher = turn.launcher(context, &probed_host);
    let mut inputs = SandboxInputs::new(
        context,
        probed_host,
        &repo.env_files(&repo.survey()?)?,
        turn,
    )?;
    let store = current_secrets::keep_or_discard(context, turn, &mut stored.task, store, &inputs)?;
    let is_rebuilt = store.is_none();
    let store = match store {
        Some(store) => store,
        None => {
            let checkout = stored.task.commit.unwrap_or(stored.task.snapshot);
            let snapshot = repo.tree_of(stored.task.users_snapshot())?;
            let tree = repo.tree_of(checkout)?;
            // Save first, because changes are found by comparing the workspace with this commit.
            stored.task.resume.checkout = checkout;
            repo.save_task(stored)?;
            // What `setup` builds from an unapproved patch must not be cached for later tasks.
            let purpose = match stored.task.state {
                State::Pending => turn.purpose().with_patch_on(snapshot),
                _ => turn.purpose().for_snapshot_of(repo, &stored.task)?,
            };
            environment::prepare_workspace(&launcher, &turn.id, tree, purpose, &inputs.vault)?
        }
    };
    let task = &stored.task;
    let session = inputs.boot(&launcher, &store, turn, task)?;
    let sandbox = Sandbox::new(inputs, store, session, &turn.request.work, task);
    Ok((sandbox, is_rebuilt))
}
