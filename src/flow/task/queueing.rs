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

/// Waits for the earlier turns of `task`, and returns the task as they have left it. If the last of
/// them was killed, this collects its work.
pub fn behind_earlier_turns(context: &Context, turn: &mut Turn, task: &Task) -> Result<Stored> {
    while let Some(earlier) = turn.supervision.ticket.ahead().pop() {
        pause(
            context,
            turn,
            task,
            "the turn before it",
            earlier.released(),
        )?;
    }
    let since = Instant::now();
    loop {
        let mut stored = tasks::recover(context, find_again(context, task)?)?;
        stored.task.live = None;
        if stored.task.state != State::Running {
            return Ok(stored);
        }
        if since.elapsed() > RECOVERY_PATIENCE {
            return Err(tasks::still_running(&task.name));
        }
        until(context, pause_briefly())?;
    }
}

/// Waits until `parent` has no turn left, and returns it as it then is. `task` is the new task.
pub fn behind_parent(
    context: &Context,
    turn: &mut Turn,
    task: &Task,
    parent: &Task,
) -> Result<Task> {
    let home = context.home.home();
    loop {
        let parent = find_again(context, parent)?.task;
        if parent.live.is_none() && parent.state != State::Running {
            return Ok(parent);
        }
        let ended = async {
            queue::emptied(home, parent.id.as_str()).await;
            // Another command may still be collecting the work of a turn that was killed.
            if parent.live.is_none() {
                pause_briefly().await;
            }
        };
        pause(context, turn, task, parent.name.as_str(), ended)?;
    }
}

/// Waits until `--jobs` and `max_running` leave room for the turn.
pub fn for_room(context: &Context, turn: &mut Turn, task: &Task) -> Result<()> {
    let home = context.home.home();
    let room = |turn: &Turn| turn.attempt_place.as_ref().and_then(AttemptPlace::room);
    // In the foreground, an attempt that Ctrl-C keeps from starting leaves no record.
    if let Some(room) = room(turn) {
        let detacher = context.invocation.detacher.as_ref();
        let wants_background = detacher
            .map(|detacher| detacher.requested.clone())
            .unwrap_or_default();
        until(context, async {
            wants_background.run_until_cancelled(room).await;
        })?;
    }
    if let Some(room) = room(turn) {
        pause(context, turn, task, "another attempt to end", room)?;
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
    Ok(())
}

/// Like [`for_room`], for a turn that cannot wait.
pub fn require_room(context: &Context, turn: &mut Turn) -> Result<()> {
    if let Some(most) = context.config.settings.max_running {
        let ticket = Ticket::take(context.home.home(), queue::MACHINE)?;
        if ticket.ahead().len() >= most.get() {
            return Err(Failure::refused(format!(
                "there is no free place for it (`max_running` is {most})"
            ))
            .hint("stop a task, or raise that setting"));
        }
        turn.machine_ticket = Some(ticket);
    }
    Ok(())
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
    let is_news = turn.supervisor().set_queued(Some(&reason));
    let is_known = turn.supervisor().task().is_some();
    let recorded = (!is_known)
        .then(|| make_known(context, turn, task))
        .transpose()?;
    if is_news {
        turn.report(Event::Notice(format!("queued: {reason}")));
    }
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
    } else {
        queued::mark_follow_up(context, &task, &turn.supervision.ticket.place)?;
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

async fn pause_briefly() {
    tokio::time::sleep(RECOVERY_POLL_INTERVAL).await;
}

/// Reads the task's record as it is now.
fn find_again(context: &Context, task: &Task) -> Result<Stored> {
    let name = &task.name;
    let stored = find_running_or_idle(context, name)?;
    if stored.task.id != task.id {
        return Err(Failure::refused(format!("`{name}` has been removed")));
    }
    Ok(stored)
}
