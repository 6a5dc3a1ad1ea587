//! Sends snapshots to the bucket beside the agent. An empty file stands for each one that is still to go.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::Task;
use ftl_repo::tasks::{snapshot_id, snapshots_in};

use super::ProjectBucket;
use crate::flow::cloud::bucket_name;
use crate::flow::context::{Context, Project};
use crate::flow::{Failure, Result};

const SUFFIX: &str = ".v1";
const SILENT_WAIT: Duration = Duration::from_secs(1);

#[must_use]
pub struct Upload(Option<JoinHandle<Result<()>>>);

impl Upload {
    /// Earlier snapshots that failed to go are tried again too.
    pub fn start(context: &Context, task: &Task) -> Self {
        let Ok(Some(bucket)) = bucket_name(&context.config.settings) else {
            return Self(None);
        };
        let folder = folder(context);
        let noted = fs::create_dir_all(&folder)
            .and_then(|()| File::create(folder.join(format!("{}{SUFFIX}", snapshot_id(&task.id)))));
        let context = context.clone();
        let bucket = bucket.to_owned();
        Self(Some(std::thread::spawn(move || {
            noted.at(&self::folder(&context))?;
            send_waiting(&context, &ProjectBucket::open(&context, &bucket)?)
        })))
    }

    pub fn finish(self, reporter: &dyn Reporter) {
        let Some(thread) = self.0 else { return };
        let began = Instant::now();
        while !thread.is_finished() && began.elapsed() < SILENT_WAIT {
            std::thread::sleep(SILENT_WAIT / 100);
        }
        if !thread.is_finished() {
            reporter.report(Event::Notice(
                "waiting for the snapshot to reach S3; after Ctrl-C it goes with the next task"
                    .into(),
            ));
        }
        if let Err(failure) = thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        {
            reporter.report(Event::Warning(not_sent(&failure).message));
        }
    }
}

pub(super) fn not_sent(failure: &Failure) -> Failure {
    Failure::not_ready(format!(
        "a snapshot did not reach S3: {}. The local one stands, and the next task or `ftl snapshots` sends it again",
        failure.message
    ))
}

fn folder(project: &Project) -> PathBuf {
    project.home.state_file().with_file_name("uploads")
}

pub(super) fn send_waiting(project: &Project, shelf: &ProjectBucket) -> Result<()> {
    let folder = folder(project);
    let turn = match File::open(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        other => other.at(&folder)?,
    };
    // Tasks that start together take turns, so that all but the first can build on a whole bundle.
    turn.lock().at(&folder)?;
    // A note is written after its ref, so one that is listed first and has no ref was cleaned.
    let notes = fs::read_dir(&folder)
        .at(&folder)?
        .map(|note| Ok(note?.path()))
        .collect::<io::Result<Vec<_>>>()
        .at(&folder)?;
    let local = snapshots_in(project.repo.common_dir())?;
    let mut waiting = Vec::new();
    for note in notes {
        let Some(id) = note
            .file_name()
            .and_then(|name| name.to_str()?.strip_suffix(SUFFIX))
        else {
            continue;
        };
        match local.iter().find(|snapshot| snapshot.id == id) {
            Some(snapshot) => waiting.push((snapshot, note)),
            None => fs::remove_file(&note).at(&note)?,
        }
    }
    waiting.sort_by_key(|(snapshot, _)| snapshot.created);
    for (snapshot, note) in waiting {
        shelf.store(&project.repo, snapshot)?;
        fs::remove_file(&note).at(&note)?;
    }
    Ok(())
}
