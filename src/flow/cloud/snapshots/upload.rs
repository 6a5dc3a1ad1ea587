//! Uploads snapshots in the background while the agent runs. The queue is a folder with an empty
//! marker file for each snapshot that has not been uploaded.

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
/// How long to wait for an upload before telling the user about it.
const SILENT_WAIT: Duration = Duration::from_secs(1);

/// An upload that runs on its own thread. It has no thread if snapshots are kept only locally.
#[must_use]
pub struct Upload(Option<JoinHandle<Result<()>>>);

impl Upload {
    /// Queues the task's snapshot and starts to upload the queue, which includes any earlier
    /// failures.
    pub fn start(context: &Context, task: &Task) -> Self {
        let Ok(Some(bucket)) = bucket_name(&context.config.settings) else {
            return Self(None);
        };
        let folder = queue_folder(context);
        let marker = folder.join(format!("{}{SUFFIX}", snapshot_id(&task.id)));
        let queued = fs::create_dir_all(&folder).and_then(|()| File::create(marker));
        let context = context.clone();
        let bucket = bucket.to_owned();
        Self(Some(std::thread::spawn(move || {
            queued.at(&folder)?;
            send_queued(&context, &ProjectBucket::open(&context, &bucket)?)
        })))
    }

    /// Waits for the upload to end. A failure is only a warning, since the snapshot stays in the
    /// queue.
    pub fn finish(self, reporter: &dyn Reporter) {
        let Some(thread) = self.0 else { return };
        let began = Instant::now();
        while !thread.is_finished() && began.elapsed() < SILENT_WAIT {
            std::thread::sleep(SILENT_WAIT / 100);
        }
        if !thread.is_finished() {
            reporter.report(Event::Notice(
                "waiting for the snapshot to reach S3; if you press Ctrl-C, the next task sends it"
                    .into(),
            ));
        }
        let result = thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        if let Err(failure) = result {
            reporter.report(Event::Warning(upload_failure(&failure).message));
        }
    }
}

pub(super) fn upload_failure(failure: &Failure) -> Failure {
    Failure::not_ready(format!(
        "a snapshot did not reach S3: {}. The local copy is kept, and the next task or `ftl snapshots` sends it again",
        failure.message
    ))
}

fn queue_folder(project: &Project) -> PathBuf {
    project.home.state_file().with_file_name("uploads")
}

/// Uploads every queued snapshot, oldest first.
pub(super) fn send_queued(project: &Project, project_bucket: &ProjectBucket) -> Result<()> {
    let folder = queue_folder(project);
    let queue = match File::open(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        other => other.at(&folder)?,
    };
    // Only one task uploads at a time, so that each after the first can build on a full bundle.
    queue.lock().at(&folder)?;
    // A marker is written after its snapshot's ref. The markers are listed before the refs, so a
    // marker with no ref means that the snapshot was cleaned away.
    let markers = fs::read_dir(&folder)
        .at(&folder)?
        .map(|marker| Ok(marker?.path()))
        .collect::<io::Result<Vec<_>>>()
        .at(&folder)?;
    let local = snapshots_in(project.repo.common_dir())?;
    let mut waiting = Vec::new();
    for marker in markers {
        let Some(id) = marker
            .file_name()
            .and_then(|name| name.to_str()?.strip_suffix(SUFFIX))
        else {
            continue;
        };
        match local.iter().find(|snapshot| snapshot.id == id) {
            Some(snapshot) => waiting.push((snapshot, marker)),
            None => fs::remove_file(&marker).at(&marker)?,
        }
    }
    waiting.sort_by_key(|(snapshot, _)| snapshot.created);
    for (snapshot, marker) in waiting {
        project_bucket.store(&project.repo, snapshot)?;
        fs::remove_file(&marker).at(&marker)?;
    }
    Ok(())
}
