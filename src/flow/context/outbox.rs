//! Queues events for delivery to a service, such as CloudWatch. Each event is stored as a file
//! until it has been delivered, so an outage or a crash only delays it. Each outbox sends from a
//! thread of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use ftl_core::domain::folder::create_private;
use ftl_core::domain::id::Token;
use ftl_core::domain::io_error::IoContext;

use super::Project;
use super::account::lock;
use super::invocation::Warnings;
use crate::flow::{Failure, Result};

/// Ends the name of each event's file. It holds the format's version, so that files written by a
/// newer FTL are left alone.
const SUFFIX: &str = ".v1.json";
/// The limits on one batch. They stay below CloudWatch's (10,000 events and 1 MiB, counting 26
/// extra bytes for each event) and Langfuse's (5 MB).
const BATCH_EVENTS: usize = 1000;
const BATCH_BYTES: u64 = 700_000;
/// How long to wait for more events before sending a batch.
const BATCH_DELAY: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
const FLUSH_LIMIT: Duration = Duration::from_secs(20);

/// The outboxes that an invocation has opened, by their folders.
#[derive(Default)]
pub(super) struct Outboxes(Mutex<BTreeMap<PathBuf, Outbox>>);

/// The queue of events for one destination.
#[derive(Clone)]
pub struct Outbox {
    title: &'static str,
    folder: PathBuf,
    signals: Sender<Signal>,
    warnings: Warnings,
}

/// The content of one event's file.
#[derive(Serialize, Deserialize)]
struct QueuedEvent {
    /// Only events of one group are sent together.
    group: String,
    event: Value,
}

/// A message to an outbox's sending thread.
enum Signal {
    /// A new event is in the folder.
    Posted,
    /// Send everything now, reply with the result, and stop.
    Flush(Sender<Result<()>>),
}

impl Outbox {
    /// Opens the outbox for one destination. `title` names the service in messages, and `address`
    /// tells its destinations apart.
    ///
    /// `make_deliver` returns the function that delivers one group's events. It is called only the
    /// first time that an invocation opens this outbox.
    pub fn open<D>(
        project: &Project,
        title: &'static str,
        address: &str,
        make_deliver: impl FnOnce() -> D,
    ) -> Self
    where
        D: FnMut(&str, &[Value]) -> Result<()> + Send + 'static,
    {
        let name = hex::encode(&Sha256::digest(format!("{title} {address}"))[..8]);
        let folder = project
            .home
            .state_file()
            .with_file_name("outbox")
            .join(name);
        let start = |folder: &PathBuf| {
            let (signals, inbox) = mpsc::channel();
            let thread_folder = folder.clone();
            let deliver = make_deliver();
            std::thread::spawn(move || send_until_flushed(&thread_folder, &inbox, deliver));
            Self {
                title,
                folder: folder.clone(),
                signals,
                warnings: project.invocation.warnings.clone(),
            }
        };
        lock(&project.invocation.outboxes.0)
            .entry(folder)
            .or_insert_with_key(start)
            .clone()
    }

    /// Queues an event. A failure to do so becomes a warning at exit.
    pub fn post(&self, group: &str, event: Value) {
        let write = || {
            create_private(&self.folder)?;
            let now = Timestamp::now().as_nanosecond();
            let group = group.into();
            let mut temporary = tempfile::NamedTempFile::new_in(&self.folder)?;
            temporary.write_all(&serde_json::to_vec(&QueuedEvent { group, event })?)?;
            let name = format!("{now}-{}{SUFFIX}", Token::random()?.as_str());
            temporary.persist(self.folder.join(name))?;
            io::Result::Ok(())
        };
        match write() {
            Ok(()) => drop(self.signals.send(Signal::Posted)),
            Err(error) => self.warnings.add(Failure::not_ready(format!(
                "cannot queue events for {} in {}: {error}",
                self.title,
                self.folder.display()
            ))),
        }
    }
}

impl Outboxes {
    /// Sends the queued events of every outbox, closes the outboxes, and returns the failures.
    pub fn flush(&self) -> Vec<Failure> {
        let deadline = Instant::now() + FLUSH_LIMIT;
        let ask = |outbox: &Outbox| {
            let (reply, answer) = mpsc::channel();
            let _ = outbox.signals.send(Signal::Flush(reply));
            (outbox.clone(), answer)
        };
        let outboxes = std::mem::take(&mut *lock(&self.0));
        let asked: Vec<_> = outboxes.values().map(ask).collect();
        let wait = |(outbox, answer): (Outbox, Receiver<Result<()>>)| {
            let time_left = deadline.saturating_duration_since(Instant::now());
            let cause = match answer.recv_timeout(time_left) {
                Ok(result) => result.err()?.message,
                Err(_) => "it is taking too long".into(),
            };
            let failure = Failure::not_ready(format!(
                "some events have not reached {}: {cause}",
                outbox.title
            ));
            Some(failure.hint(format!(
                "they are kept in {}, and will be sent with the next event",
                outbox.folder.display()
            )))
        };
        asked.into_iter().filter_map(wait).collect()
    }
}

/// The loop of an outbox's sending thread.
fn send_until_flushed(
    folder: &Path,
    signals: &Receiver<Signal>,
    mut deliver: impl FnMut(&str, &[Value]) -> Result<()>,
) {
    let mut pause = BATCH_DELAY;
    while let Ok(mut signal) = signals.recv() {
        let due = Instant::now() + pause;
        while let Signal::Posted = signal
            && let Ok(next) = signals.recv_timeout(due.saturating_duration_since(Instant::now()))
        {
            signal = next;
        }
        let result = deliver_queued(folder, &mut deliver);
        pause = if result.is_ok() {
            BATCH_DELAY
        } else {
            PAUSE_AFTER_FAILURE
        };
        if let Signal::Flush(reply) = signal {
            // `deliver` may own a temporary folder. Drop it before replying, because the process
            // may exit straight afterwards and leave the folder behind.
            drop(deliver);
            let _ = reply.send(result);
            return;
        }
    }
}

/// Delivers the events in `folder` in batches, oldest first, and deletes each delivered file.
fn deliver_queued(
    folder: &Path,
    deliver: &mut impl FnMut(&str, &[Value]) -> Result<()>,
) -> Result<()> {
    let folder_lock = match File::open(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        other => other.at(folder)?,
    };
    // Without the lock, another FTL process could send the same files.
    folder_lock.lock().at(folder)?;
    let mut files = fs::read_dir(folder)
        .at(folder)?
        .map(|file| Ok(file?.path()))
        .collect::<io::Result<Vec<_>>>()
        .at(folder)?;
    files.retain(|file| file.to_string_lossy().ends_with(SUFFIX));
    files.sort();
    let mut files = files.into_iter().peekable();
    while files.peek().is_some() {
        let mut groups = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        let mut bytes = 0;
        for file in files.by_ref().take(BATCH_EVENTS) {
            let content = fs::read(&file).at(&file)?;
            bytes += content.len() as u64;
            match serde_json::from_slice(&content) {
                Ok(QueuedEvent { group, event }) => {
                    groups.entry(group).or_default().extend([(file, event)])
                }
                // A power cut can leave a file empty.
                Err(_) => fs::remove_file(&file).at(&file)?,
            }
            if bytes > BATCH_BYTES {
                break;
            }
        }
        for (group, (files, events)) in groups {
            deliver(&group, &events)?;
            files.iter().try_for_each(fs::remove_file).at(folder)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn events_go_in_order_in_bounded_batches_and_a_failure_keeps_the_rest() {
        let folder = tempfile::tempdir().unwrap();
        let outbox = Outbox {
            title: "a service",
            folder: folder.path().into(),
            signals: mpsc::channel().0,
            warnings: Warnings::default(),
        };
        (0..25).for_each(|number| outbox.post("group", json!([number, "x".repeat(100_000)])));
        let mut seen = Vec::new();
        let mut calls = 0;
        let mut deliver = |_: &str, events: &[Value]| {
            calls += 1;
            assert!(json!(events).to_string().len() < 1 << 20);
            if calls == 2 {
                return Err(Failure::not_ready("down"));
            }
            seen.extend(events.iter().map(|event| event[0].as_u64().unwrap()));
            Ok(())
        };
        assert!(deliver_queued(folder.path(), &mut deliver).is_err());
        deliver_queued(folder.path(), &mut deliver).unwrap();
        assert_eq!(seen, Vec::from_iter(0..25));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
