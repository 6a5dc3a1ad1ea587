//! One turn of a task, from the request to the pending commit. Start reading at [`take_turn`].
//!
//! Single runs, follow-ups, conversations and tasks that run side by side all come through here.
//!
//! The order of the steps matters, because FTL can be killed between any two of them. A task is
//! recorded as `running` once its sandbox is up, or earlier if it is queued, and stays so until its
//! pending commit is saved. If a later command finds a `running` task that no FTL holds, it collects
//! the work and saves the commit itself: see `recover` in `records/tasks.rs`.

use std::time::{Duration, Instant};

use ftl_core::domain::event::{Event, Stage};
use ftl_core::domain::task::{Outcome, State, Task};
use ftl_repo::tasks::Stored;
use ftl_sandbox::session::Session;
use ftl_sandbox::store::TaskStore;
use ftl_sandbox::{Keep, discard};

use super::advisers::SharedAdvisers;
use super::prepare::{self, Prepared};
use super::sandbox::{Sandbox, SandboxInputs, discard_after};
use super::turn::Turn;
use super::visits::Visits;
use super::{Conversation, agent, ending, follow_up, live_copy, naming, queueing, stacking};
use crate::flow::access::audit::{self, AuditEvent};
use crate::flow::advice::{Advisers, testing};
use crate::flow::context::Context;
use crate::flow::exec::work::PriorTurns;
use crate::flow::failure::Exit;
use crate::flow::records::finish::{self, Leftovers};
use crate::flow::records::{last_failure, proof, queued, register};
use crate::flow::supervisor::transcript::Kind;
use crate::flow::workspace::launch::Launcher;
use crate::flow::workspace::{environment, services};
use crate::flow::{Failure, Result, cloud};

/// The time limit of an agent's own UI, unless `--timeout` sets one. A person may leave it for days.
const UI_TIME_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Takes one turn, and returns the task as it was saved. In a `conversation` the sandbox stays up
/// for the next turn.
pub(super) fn take_turn(
    context: &Context,
    turn: &mut Turn,
    head_start: HeadStart,
    shared: &SharedAdvisers,
    conversation: Option<&mut Conversation>,
) -> Result<Stored> {
    let mut context = context.clone();
    context.project.stop = turn.supervisor().stop.clone();
    let result = take_steps(&context, turn, head_start, shared, conversation);
    ending::announce(&context, turn, &result);
    result
}

fn take_steps(
    context: &Context,
    turn: &mut Turn,
    head_start: HeadStart,
    shared: &SharedAdvisers,
    conversation: Option<&mut Conversation>,
) -> Result<Stored> {
    let mut running = match turn.continued.clone() {
        None if turn.request.copy.is_some() => {
            let booted = resume_live_copy(context, turn)?;
            record_task(context, turn, booted)?
        }
        None => {
            let prepared = take_snapshot(context, turn, head_start)?;
            let prepared = wait_as_new_task(context, turn, prepared)?;
            let booted = start_sandbox(context, turn, prepared)?;
            record_task(context, turn, booted)?
        }
        Some(stored) => {
            let stored = wait_as_follow_up(context, turn, stored)?;
            let resumed = resume_sandbox(context, turn, stored, head_start)?;
            record_follow_up(context, turn, resumed)?
        }
    };
    let conversation = conversation.map(|conversation| conversation.set_task(&running.stored.task));
    let launcher = turn.launcher(context, &running.sandbox.inputs.probed_host);

    let (advisers, upload) = start_background_work(context, turn, &running, shared)?;
    run_agent(turn, &launcher, &mut running)?;
    let collected = collect_and_gate(context, turn, &mut running);
    let is_needed = save_pending_commit(context, &mut running, collected, conversation.is_some())?;
    let mut stored = release_sandbox(running, is_needed, conversation)?;
    let tested = run_tests_and_reviewer(turn, &launcher, &advisers, &mut stored);
    finish_upload(turn, upload);
    tested.map(|()| stored)
}

/// What was done before a turn, so that the turn need not do it.
pub(super) struct HeadStart {
    /// The new task, if its snapshot was taken together with those of other tasks.
    pub prepared: Option<Prepared>,
    /// The sandbox that a conversation has kept up since its last turn.
    pub sandbox: Option<Sandbox>,
}

/// A new task whose sandbox is up, but which is not recorded yet.
struct Booted {
    task: Task,
    inputs: SandboxInputs,
    store: TaskStore,
    session: Session,
    started: Instant,
}

/// A task whose sandbox is up again, but whose follow-up is not recorded yet.
struct Resumed {
    sandbox: Sandbox,
    stored: Stored,
    /// Whether the workspace was made anew from the task's patch, and so has no conversation.
    is_rebuilt: bool,
    started: Instant,
}

/// A task that is recorded as running, with its sandbox up.
struct Running {
    sandbox: Sandbox,
    stored: Stored,
    memory: PriorTurns,
}

/// Takes a snapshot of the working tree with its secrets kept out, and names the task.
fn take_snapshot(context: &Context, turn: &mut Turn, head_start: HeadStart) -> Result<Prepared> {
    // A conversation's sandbox belongs to its previous task.
    drop(head_start.sandbox);
    match head_start.prepared {
        Some(prepared) => Ok(prepared),
        None => Ok(prepare::all(context, &mut [turn])?.remove(0)),
    }
}

/// Waits until the new task may start. With `--after`, its snapshot is then the other task's result.
fn wait_as_new_task(
    context: &Context,
    turn: &mut Turn,
    mut prepared: Prepared,
) -> Result<Prepared> {
    let task = &mut prepared.task;
    if let Some(parent) = turn.parent.take() {
        let parent = queueing::behind_parent(context, turn, task, &parent)?;
        stacking::stack(context, task, parent, prepared.inputs.vault.known())?;
        if let Some(stored) = &mut turn.queued {
            task.name = stored.task.name.clone();
            proof::keep(context, task)?;
            stored.task = task.clone();
            context.repo.save_task_and_snapshot(stored)?;
        }
    }
    queueing::for_room(context, turn, task)?;
    Ok(prepared)
}

/// Waits until the follow-up may start, and returns the task as it is by then.
fn wait_as_follow_up(context: &Context, turn: &mut Turn, stored: Stored) -> Result<Stored> {
    let was_running = stored.task.shown_state() == State::Running;
    let mut stored = queueing::behind_earlier_turns(context, turn, &stored.task)?;
    let task = &stored.task;
    // The request that this one was to follow has not been carried out.
    if was_running && queued::is_marked(context, task) {
        let name = &task.name;
        return Err(
            Failure::refused(format!("the first turn of `{name}` never started"))
                .hint(format!("`ftl transcript {name}` says why")),
        );
    }
    queueing::for_room(context, turn, task)?;
    // The record can have changed if the turn has waited.
    if turn.supervisor().task().is_some() || turn.attempt_place.is_some() {
        stored = queueing::behind_earlier_turns(context, turn, task)?;
    }
    turn.continued = Some(stored.clone());
    Ok(stored)
}

/// Builds the workspace from the snapshot and the cached layers, and starts the guest on it.
fn start_sandbox(context: &Context, turn: &Turn, prepared: Prepared) -> Result<Booted> {
    let Prepared { task, mut inputs } = prepared;
    let started = turn.started(Stage::Boot);
    let launcher = turn.launcher(context, &inputs.probed_host);
    let tree = context.repo.tree_of(task.snapshot)?;
    let purpose = turn.purpose().for_snapshot_of(&context.repo, &task)?;
    let store = environment::prepare_workspace(&launcher, &turn.id, tree, purpose, &inputs.vault)?;
    let with_services = |session: Session, inputs: &SandboxInputs| {
        let environment = turn.environment(&launcher, &inputs.network, &task);
        match services::start(&launcher, &session, &environment) {
            Ok(()) => Ok(session),
            Err(failure) => {
                session.close();
                Err(failure)
            }
        }
    };
    let booted = inputs.boot(&launcher, &store, turn, &task);
    match booted.and_then(|session| with_services(session, &inputs)) {
        Ok(session) => Ok(Booted {
            task,
            inputs,
            store,
            session,
            started,
        }),
        Err(failure) => Err(discard_after(failure, store)),
    }
}

/// Resumes the sandbox of a live copy.
fn resume_live_copy(context: &Context, turn: &mut Turn) -> Result<Booted> {
    queueing::require_room(context, turn)?;
    let started = turn.started(Stage::Boot);
    let (mut task, store, inputs, session) = live_copy::resume(context, turn)?;
    task.budget = turn.request.budget.or(task.budget);
    Ok(Booted {
        task,
        inputs,
        store,
        session,
        started,
    })
}

/// Writes the task's first record, which claims its name. From here on the task survives a crash.
fn record_task(context: &Context, turn: &mut Turn, booted: Booted) -> Result<Running> {
    let Booted {
        task,
        inputs,
        store,
        session,
        started,
    } = booted;
    let is_name_chosen = turn.request.name.is_some();
    let recorded = match turn.queued.take() {
        Some(stored) => Ok(stored),
        None => register::register(context, task, is_name_chosen),
    };
    let stored = match recorded {
        Ok(stored) => stored,
        Err(failure) => {
            session.close();
            return Err(discard_after(failure, store));
        }
    };
    let task = &stored.task;
    let sandbox = Sandbox::new(inputs, store, session, &turn.request.work, task);
    sandbox.inputs.crash_notes.start(&sandbox.store, task);
    begin(context, turn, &sandbox, task);
    turn.ended(Stage::Boot, started);
    audit::record(context, AuditEvent::Started, task)?;
    Ok(Running {
        sandbox,
        stored,
        memory: PriorTurns::New,
    })
}

/// Notes that the turn's request is in the record, and starts the turn's part of the transcript.
fn begin(context: &Context, turn: &mut Turn, sandbox: &Sandbox, task: &Task) {
    turn.has_begun = true;
    queued::unmark_up_to(context, task, &turn.supervision.ticket.place);
    let known = sandbox.inputs.vault.known();
    if let Some(copy) = &turn.request.copy {
        return copy.start_transcript(context, turn, task, known);
    }
    let request = task.follow_ups.last().unwrap_or(&task.prompt);
    turn.start_transcript(task, known, Kind::Request, request);
}

/// Reuses the task's sandbox for a follow-up, or starts or rebuilds it if necessary.
fn resume_sandbox(
    context: &Context,
    turn: &mut Turn,
    mut stored: Stored,
    head_start: HeadStart,
) -> Result<Resumed> {
    let started = turn.started(Stage::Boot);
    let (sandbox, is_rebuilt) =
        follow_up::reuse_or_boot(context, turn, &mut stored, head_start.sandbox)?;
    let launcher = turn.launcher(context, &sandbox.inputs.probed_host);
    let environment = turn.environment(&launcher, &sandbox.inputs.network, &stored.task);
    match services::start(&launcher, sandbox.guest.session()?, &environment) {
        // The patch may have broken a service, and this turn may be the one that mends it.
        Err(failure) if failure.exit == Exit::NotReady => {
            let lines = [vec![failure.message], failure.details, failure.hints].concat();
            lines
                .into_iter()
                .for_each(|line| turn.report(Event::Warning(line)));
        }
        other => other?,
    }
    Ok(Resumed {
        sandbox,
        stored,
        is_rebuilt,
        started,
    })
}

/// Records the task as running again, in a new round if the last one was approved.
fn record_follow_up(context: &Context, turn: &mut Turn, resumed: Resumed) -> Result<Running> {
    let Resumed {
        sandbox,
        mut stored,
        is_rebuilt,
        started,
    } = resumed;
    let task = &mut stored.task;
    let memory = follow_up::hand_to_agent(turn, &sandbox, task, is_rebuilt)?;
    follow_up::start_new_patch(context, task)?;
    let work = &turn.request.work;
    let prompt = naming::prompt(context, work, task.snapshot, &sandbox.inputs.gate_context)?;
    task.start_turn(prompt)?;
    task.budget = turn.request.budget.or(task.budget);

    // Reset the notes before saving the record. Otherwise, recovery from a crash would use the
    // ending of the previous turn.
    sandbox.inputs.crash_notes.start(&sandbox.store, task);
    proof::keep(context, task)?;
    last_failure::forget(context, &task.id);
    context.repo.save_task(&mut stored)?;
    begin(context, turn, &sandbox, &stored.task);
    turn.ended(Stage::Boot, started);
    audit::record(context, AuditEvent::FollowedUp, &stored.task)?;
    Ok(Running {
        sandbox,
        stored,
        memory,
    })
}

/// Starts what runs beside the agent: the tester, which writes tests from the request, and the
/// upload of a new task's snapshot. Each does nothing unless the settings ask for it.
fn start_background_work(
    context: &Context,
    turn: &Turn,
    running: &Running,
    shared: &SharedAdvisers,
) -> Result<(Advisers, Option<cloud::Upload>)> {
    let task = &running.stored.task;
    let known = running.sandbox.inputs.vault.known();
    turn.tracer.mask_with(known);
    let advisers = shared.start_or_join(context, turn, task, known)?;
    let is_new = turn.task_so_far().is_none();
    let upload = is_new.then(|| cloud::Upload::start(context, task));
    Ok((advisers, upload))
}

/// Runs the agent or command to its end. How it ended goes into the crash notes at once, since the
/// record is not saved until the work has been collected.
fn run_agent(turn: &mut Turn, launcher: &Launcher, running: &mut Running) -> Result<()> {
    let sandbox = &running.sandbox;
    let task = &mut running.stored.task;
    agent::warn_of_secret_in_request(turn, sandbox);
    let folder = task.start_folder();
    let environment = turn.environment(launcher, &sandbox.inputs.network, task);
    let (work, _) = sandbox.inputs.extras.apply(turn, &environment);
    let (job, _) = work.job_after(&running.memory, &environment, &folder);
    let mut setting = launcher.run_settings(environment, &folder);
    if work.is_agents_ui() && turn.request.timeout.is_none() {
        setting.limit = UI_TIME_LIMIT;
    }
    let started = turn.started(Stage::Agent);
    std::thread::scope(|scope| {
        let _visits = Visits::open(scope, launcher.context, turn, sandbox, task, &setting)?;
        turn.allow_detaching(task);
        agent::run(turn, sandbox, &job, setting, task)
    })?;
    turn.crash_notes.note_ending(task);
    running.sandbox.inputs.extras.end_turn();
    turn.ended(Stage::Agent, started);
    Ok(())
}

/// Reads what changed in the workspace, puts it through the gate, and commits what passed on top of
/// the snapshot. No ref points to that commit until the next step.
fn collect_and_gate(
    context: &Context,
    turn: &mut Turn,
    running: &mut Running,
) -> Result<Leftovers> {
    let task = &mut running.stored.task;
    let started = turn.started(Stage::Collect);
    let collected = running.sandbox.collect(context, task);
    let rewritten = &running.sandbox.inputs.rewritten_env_files;
    task.withheld.retain(|file| !rewritten.contains(&file.path));
    turn.ended(Stage::Collect, started);
    task.timings_ms = turn.timings_ms.clone();
    collected
}

/// Saves the task as pending or empty, and says whether its sandbox's files are still needed.
/// Outside a conversation the guest is ended at the same time, so that neither waits for the other.
fn save_pending_commit(
    context: &Context,
    running: &mut Running,
    collected: Result<Leftovers>,
    is_conversation: bool,
) -> Result<bool> {
    let Running {
        sandbox, stored, ..
    } = running;
    let Sandbox { guest, store, .. } = sandbox;
    std::thread::scope(|scope| {
        if !is_conversation {
            scope.spawn(|| guest.end());
        }
        finish::save_result(context, store, stored, collected)
    })
}

/// Hands the sandbox to the conversation, or ends it. Its files are kept if they are needed.
fn release_sandbox(
    running: Running,
    is_needed: bool,
    conversation: Option<&mut Conversation>,
) -> Result<Stored> {
    let Running {
        mut sandbox,
        stored,
        ..
    } = running;
    // The cause of a failure may be the agent's key, which only a new sandbox reads again.
    let has_failed = stored.task.outcome == Some(Outcome::Failed);
    match conversation {
        Some(conversation) if is_needed && !has_failed => conversation.sandbox = Some(sandbox),
        _ if is_needed => drop(sandbox),
        _ => {
            sandbox.guest.end();
            discard(sandbox.store, Keep::Nothing)?;
        }
    }
    Ok(stored)
}

/// Runs the tests in a fresh sandbox and asks the reviewer, then adds their results to the record.
/// The task is pending already, so a failure here loses none of its work.
fn run_tests_and_reviewer(
    turn: &mut Turn,
    launcher: &Launcher,
    advisers: &Advisers,
    stored: &mut Stored,
) -> Result<()> {
    let context = launcher.context;
    let task = &mut stored.task;
    let is_complete = task.state == State::Pending && task.outcome != Some(Outcome::Interrupted);
    if !is_complete || !advisers.have_work(&context.config, task) {
        return Ok(());
    }
    let started = turn.started(Stage::Tests);
    let checked = testing::check(launcher, advisers, task);
    turn.ended(Stage::Tests, started);
    task.timings_ms = turn.timings_ms.clone();
    testing::save_results(context, stored)?;
    let task = &stored.task;
    checked.map_err(|failure| match failure.exit {
        Exit::Interrupted => {
            failure.hint(format!("the task is pending: `ftl review {}`", task.name))
        }
        _ => failure,
    })?;
    if task.tests.is_empty() {
        return Ok(());
    }
    audit::record(context, AuditEvent::Tested, task)
}

/// Waits for the snapshot's upload, if this turn started one. A failed upload is only a warning.
fn finish_upload(turn: &Turn, upload: Option<cloud::Upload>) {
    if let Some(upload) = upload {
        upload.finish(&*turn.reporter);
    }
}
