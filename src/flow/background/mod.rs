//! Works with the turns that other processes run: waits for them, stops them, and looks at their
//! work. `overview` lists them, `transcript` reads what they said, and `visit` joins one.

pub mod live_fork;
pub mod overview;
pub mod transcript;
pub mod visit;

use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;

use ftl_core::domain::event::NetworkAnswer;
use ftl_core::domain::id::TaskName;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::{Activity, State, Task, TaskRecord};
use ftl_core::runtime;
use ftl_repo::tasks::Stored;

use super::context::Project;
use super::records::tasks;
use super::supervisor::client::{self, Connection};
use super::supervisor::messages::{Inspection, Question, Reply, Request};
use super::supervisor::queue::{self, Place};
use super::{Failure, Result};

/// How often to look at a running task that has no supervisor. Another command is then collecting
/// its work, or an earlier release of FTL is running it.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Returns the places of the task's running and queued turns, in their order.
pub fn turns_of(project: &Project, task: &Task) -> Vec<Place> {
    queue::held_in(project.home.home(), task.id.as_str())
}

/// Waits until the task's turns and tests have ended, or until `deadline`. Returns the task, and
/// whether it has ended.
pub fn wait(
    project: &Project,
    name: &TaskName,
    deadline: Option<Instant>,
) -> Result<(Stored, bool)> {
    loop {
        let stored = tasks::find(project, name)?;
        let task = &stored.task;
        let last_turn = turns_of(project, task).pop();
        let has_ended = last_turn.is_none() && task.live.is_none() && task.state != State::Running;
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if has_ended || left == Some(Duration::ZERO) {
            return Ok((stored, has_ended));
        }
        let change = async {
            match last_turn {
                Some(place) => place.released().await,
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        };
        let waited = async { tokio::time::timeout(left.unwrap_or(Duration::MAX), change).await };
        let _ = runtime::block_on(waited).doing("start the async runtime")?;
    }
}

/// Interrupts the task's running turn and drops its queued ones. Returns how many turns that was.
/// Call [`wait`] next, for their work to be saved.
pub fn stop(project: &Project, task: &Task) -> Result<usize> {
    let turns = turns_of(project, task);
    if turns.is_empty() && task.state == State::Running {
        return Err(Failure::refused(format!(
            "`{}` runs in an FTL that cannot be reached",
            task.name
        ))
        .hint("stop it with Ctrl-C where it was started"));
    }
    // The last goes first, so that none starts when the one before it ends.
    for place in turns.iter().rev() {
        let reply = runtime::block_on(client::call(place, &Request::Stop)).flatten();
        if let Err(error) = reply
            && place.is_held()
        {
            return Err(unreachable_supervisor(&task.name, &error));
        }
    }
    Ok(turns.len())
}

/// Answers the question that the first of a task's turns has open.
pub fn answer(
    name: &TaskName,
    turns: &[Place],
    question: &Question,
    answer: NetworkAnswer,
) -> Result<()> {
    let place = turns.first().ok_or_else(|| supervisor_ended(name))?;
    let request = Request::Answer(question.number, answer);
    match runtime::block_on(client::call(place, &request)).flatten() {
        Ok(Reply::Failed(cause)) => Err(Failure::refused(cause)),
        Ok(_) => Ok(()),
        Err(error) => Err(unreachable_supervisor(name, &error)),
    }
}

/// Returns the task with the patch that it would have if its running turn ended now.
pub fn current_work(project: &Project, task: &Task) -> Result<Task> {
    let is_queued = task
        .live
        .is_some_and(|live| live.activity == Activity::Queued);
    if task.state != State::Running || is_queued {
        return Ok(task.clone());
    }
    let problem = match inspect(project, task, Inspection::Work) {
        Ok(record) => return Ok(TaskRecord::parse(&record).map_err(Failure::refused)?.into()),
        Err(failure) => failure,
    };
    // The agent may have just ended, in which case its work is about to be saved.
    let deadline = Instant::now() + Duration::from_secs(3);
    while Instant::now() < deadline {
        let task = tasks::find(project, &task.name)?.task;
        if task.state != State::Running {
            return Ok(task);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Err(problem)
}

/// Has the supervisor of the running turn read something from its sandbox.
fn inspect(project: &Project, task: &Task, inspection: Inspection) -> Result<Bytes> {
    ask_supervisor(project, task, inspection)?.map_err(|cause| {
        Failure::refused(format!("cannot read the files of `{}`: {cause}", task.name))
            .hint("try again, or wait for it with `ftl wait`")
    })
}

/// Like [`inspect`]. The inner error is the supervisor's own reason for failing.
fn ask_supervisor(
    project: &Project,
    task: &Task,
    inspection: Inspection,
) -> Result<std::result::Result<Bytes, String>> {
    let name = &task.name;
    let place = turns_of(project, task).into_iter().next();
    let place = place.ok_or_else(|| tasks::still_running(name))?;
    let connection = Connection::<()>::open(&place, &Request::Inspect(inspection));
    let mut connection = connection.map_err(|error| unreachable_supervisor(name, &error))?;
    match connection.replies.blocking_recv() {
        Some(Reply::Work(found)) => Ok(Ok(found)),
        Some(Reply::Failed(cause)) => Ok(Err(cause)),
        _ => Err(supervisor_ended(name)),
    }
}

fn unreachable_supervisor(name: &TaskName, error: &io::Error) -> Failure {
    Failure::refused(format!(
        "the supervisor of `{name}` does not answer: {error}"
    ))
    .hint("if you suspended it with Ctrl-Z, resume it with `fg` or `bg`")
    .hint(format!(
        "or end its process; `ftl show {name}` then collects its work"
    ))
}

fn supervisor_ended(name: &TaskName) -> Failure {
    Failure::refused(format!("the supervisor of `{name}` has ended")).hint(format!(
        "`ftl show {name}` collects its work, and says how it ended"
    ))
}
