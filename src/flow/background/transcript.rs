//! Reads a task's transcript, while it runs or afterwards.

use std::time::{Duration, Instant};

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::Task;

use super::{POLL_INTERVAL, inspect, turns_of};
use crate::flow::Result;
use crate::flow::context::Project;
use crate::flow::supervisor::messages::Inspection;
use crate::flow::supervisor::transcript::{self, Entry, Kind, Reader};

/// How often an agent's UI has its conversation copied while the user follows it.
const COPY_INTERVAL: Duration = Duration::from_secs(2);

/// Passes each entry to `show`. If `follows`, goes on until the task's turns have ended.
pub fn read(
    project: &Project,
    task: &Task,
    follows: bool,
    mut show: impl FnMut(Entry) -> Result<()>,
) -> Result<()> {
    let path = transcript::path(&project.home, &task.id);
    let mut reader = None;
    let mut copied_at: Option<Instant> = None;
    loop {
        let is_running = !turns_of(project, task).is_empty();
        if is_running && copied_at.is_none_or(|at| at.elapsed() > COPY_INTERVAL) {
            // This fails if no agent is running just now, and then there is nothing to copy.
            let _ = inspect(project, task, Inspection::Conversation);
            copied_at = Some(Instant::now());
        }
        if reader.is_none() {
            reader = Reader::open(&path).at(&path)?;
        }
        match &mut reader {
            Some(reader) => {
                while let Some(entry) = reader.next_entry().at(&path)? {
                    show(entry)?;
                }
            }
            None if !is_running => return from_record(task).into_iter().try_for_each(show),
            None => {}
        }
        if !follows || !is_running {
            return Ok(());
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Returns the little that the record says of a task that has no transcript.
fn from_record(task: &Task) -> Vec<Entry> {
    let note = "this task has no transcript on this machine, so this is only what its record holds";
    let requests = task
        .rounds()
        .flat_map(|round| [&round.prompt].into_iter().chain(&round.follow_ups));
    let texts = [(Kind::Note, note)]
        .into_iter()
        .chain(requests.map(|text| (Kind::Request, text.as_str())))
        .chain(task.summary.as_deref().map(|text| (Kind::Message, text)));
    let entry = |(kind, text): (Kind, &str)| Entry {
        time: task.created,
        ..Entry::new(kind, text.into())
    };
    texts.map(entry).collect()
}
