//! Holds a turn back until it may start: behind its task's earlier turns, behind the task that
//! `--after` names, and while `--jobs` or `max_running` leaves no room.
//!
//! A turn that has to wait is made known first, so that `ftl list` shows it and `ftl stop` ends it.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use ftl_core::domain::event::Event;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::{State, Task};
use ftl_core::runtime;
use ftl_repo::tasks::Stored;

use super::follow_up::find_running_or_idle;
use super::naming;
use super::turn::Turn;
use crate::flow::context::Context;
use crate::flow::interrupt::InterruptListener;
use crate::flow::records::{queued, register, tasks};
use crate::flow::supervisor::queue::{self, Ticket};
use crate::flow::supervisor::transcript::Kind;
use crate::flow::{Failure, Result};

/// How long to wait for another command that is collecting a killed turn's work.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(60);
const RECOVERY_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A turn's place among several that start together. Dropping it makes room for a later one.
pub struct AttemptPlace {
    index: usize,
    jobs: usize,
    /// Whether each of the turns has ended.
    ended: watch::Sender<Vec<bool>>,
}

impl AttemptPlace {
    /// Returns the places of `count` turns, of which `jobs` may run at once.
    pub fn all(count: usize, jobs: usize) -> impl Iterator<Item = Self> {
        let ended = watch::Sender::new(vec![false; count]);
        (0..count).map(move |index| Self {
            index,
            jobs,
            ended: ended.clone(),
        })
    }

    /// Returns a future that resolves once there is room, or None if there is room already.
    fn room(&self) -> Option<impl Future<Output = ()> + use<>> {
        let Self { index, jobs, .. } = *self;
        let has_room =
            move |ended: &Vec<bool>| ended[..index].iter().filter(|&&one| !one).count() < jobs;
        let mut changes = self.ended.subscribe();
        let must_wait = !has_room(&changes.borrow());
        must_wait.then_some(async move { drop(changes.wait_for(has_room).await) })
    }
}

impl Drop for AttemptPlace {
    fn drop(&mut self) {
        self.ended.send_modify(|ended| ended[self.index] = true);
    }
}

/// Returns once the turn may start, and says whether it had to wait. `task` is the one that it
/// follows up, or else the new one.
pub fn wait(context: &Context, turn: &mut Turn, task: &Task) -> Result<bool> {
    let home = context.home.home();
    while let Some(earlier) = turn.supervision.ticket.ahead().pop() {
        pause(
            context,
            turn,
            task,
            "the turn before it",
            earlier.released(),
        )?;
    }
    if let Some(parent) = turn.parent.clone()
        && !queue::held_in(home, parent.id.as_str()).is_empty()
    {
        let ended = queue::emptied(home, parent.id.as_str());
        pause(context, turn, task, parent.name.as_str(), ended)?;
    }
    if let Some(room) = turn.attempt_place.as_ref().and_then(AttemptPlace::room) {
        if context.invocation.detaches_at_once() {
            pause(context, turn, task, "another attempt to end", room)?;
        } else {
            // In the foreground, an attempt that Ctrl-C keeps from starting leaves no record.
            turn.starting = None;
            until(context, room)?;
        }
    }
    if let Some(most) = context.config.settings.max_running {
        let ticket = Ticket::take(home, queue::MACHINE)?;
        if ticket.ahead().len() >= most.get() {
            let reason = format!("a free place (`max_running` is {most})");
            pause(context, turn, task, &reason, ticket.among_first(most.get()))?;
        }
        turn.machine_ticket = Some(ticket);
    }
    turn.supervisor().set_queued(None);
    Ok(turn.supervisor().task().is_some())
}

/// Shows the turn as queued until `ready` resolves.
fn pause(
    context: &Context,
    turn: &mut Turn,
    task: &Task,
    awaited: &str,
    ready: impl Future<Output = ()>,
) -> Result<()> {
    let reason = format!("waiting for {awaited}");
    turn.supervisor().set_queued(Some(&reason));
    let is_known = turn.supervisor().task().is_some();
    let recorded = (!is_known)
        .then(|| make_known(context, turn, task))
        .transpose()?;
    turn.report(Event::Notice(format!("queued: {reason}")));
    if let Some(task) = recorded {
        turn.allow_detaching(&task);
    }
    until(context, ready)
}

/// Records a new task as running, or notes a follow-up's text in the transcript. Either way, the
/// request outlasts this process.
fn make_known(context: &Context, turn: &mut Turn, task: &Task) -> Result<Task> {
    let gate_context = context.current_gate_context()?;
    let prompt = naming::prompt(context, &turn.request.work, task.snapshot, &gate_context)?;
    let mut task = task.clone();
    if turn.continued.is_none() {
        queued::mark(context, &task)?;
        let stored = register::register(context, task, turn.request.name.is_some())?;
        task = turn.queued.insert(stored).task.clone();
    }
    let note = format!("this request is queued: {prompt}");
    turn.start_transcript(&task, &gate_context.known, Kind::Note, &note);
    Ok(task)
}

fn until(context: &Context, ready: impl Future<Output = ()>) -> Result<()> {
    let mut interrupts = InterruptListener::catch(&context.stop).doing("handle signals")?;
    let waited = runtime::block_on(async {
        tokio::select! {
            biased;
            () = interrupts.next() => Err(Failure::interrupted()),
            () = ready => Ok(()),
        }
    });
    waited.doing("start the async runtime")?
}

/// Reads a task again once its turns have ended. If the last was killed, collects its work.
pub fn read_again(context: &Context, task: &Task) -> Result<Stored> {
    let name = &task.name;
    let since = Instant::now();
    loop {
        let mut stored = find_running_or_idle(context, name)?;
        if stored.task.id != task.id {
            return Err(Failure::refused(format!(
                "`{name}` has been removed, and is now another task"
            )));
        }
        if stored.task.state == State::Running {
            stored = tasks::recover(context, stored)?;
        }
        if stored.task.state != State::Running {
            stored.task.live = None;
            return Ok(stored);
        }
        if since.elapsed() > RECOVERY_PATIENCE {
            return Err(tasks::still_running(name));
        }
        until(context, async {
            tokio::time::sleep(RECOVERY_POLL_INTERVAL).await
        })?;
    }
}
