//! Events on their way to a service. Each is a file until it has been delivered, so an outage or
//! a crash only delays it. A thread of the outbox's own does the sending.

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

/// The format's version is in the name, so a newer FTL's files are left for it.
const SUFFIX: &str = ".v1.json";
/// Below CloudWatch's 10,000 events and 1 MiB, with its 26 bytes for each event, and Langfuse's 5 MB.
const BATCH_EVENTS: usize = 1000;
const BATCH_BYTES: u64 = 700_000;
const GATHERING: Duration = Duration::from_secs(2);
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

#[derive(Serialize, Deserialize)]
struct Parcel {
    /// Only events of one group are sent together.
    group: String,
    event: Value,
}

enum Signal {
    Posted,
    Flush(Sender<Result<()>>),
}

impl Outbox {
    /// `address` tells one destination of the service from another. `courier` is called once in an
    /// invocation, and makes the function that delivers a group's events.
    pub fn open<D>(
        project: &Project,
        title: &'static str,
        address: &str,
        courier: impl FnOnce() -> D,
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
            let own = folder.clone();
            let deliver = courier();
            std::thread::spawn(move || serve(&own, &inbox, deliver));
            let folder = folder.clone();
            Self {
                title,
                folder,
                signals,
                warnings: project.invocation.warnings.clone(),
            }
        };
        lock(&project.invocation.outboxes.0)
            .entry(folder)
            .or_insert_with_key(start)
            .clone()
    }

    pub fn post(&self, group: &str, event: Value) {
        let write = || {
            create_private(&self.folder)?;
            let now = Timestamp::now().as_nanosecond();
            let group = group.into();
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            draft.write_all(&serde_json::to_vec(&Parcel { group, event })?)?;
            draft.persist(
                self.folder
                    .join(format!("{now}-{}{SUFFIX}", Token::random()?.as_str())),
            )?;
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
    /// Sends what waits in every outbox, and closes them.
    pub fn flush(&self) -> Vec<Failure> {
        let deadline = Instant::now() + FLUSH_LIMIT;
        let ask = |outbox: &Outbox| {
            let (reply, answer) = mpsc::channel();
            let _ = outbox.signals.send(Signal::Flush(reply));
            (outbox.clone(), answer)
        };
        let asked: Vec<_> = std::mem::take(&mut *lock(&self.0))
            .values()
            .map(ask)
            .collect();
        let wait = |(outbox, answer): (Outbox, Receiver<Result<()>>)| {
            let cause =
                match answer.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                    Ok(result) => result.err()?.message,
                    Err(_) => "it is taking too long".into(),
                };
            let failure = Failure::not_ready(format!(
                "some events have not reached {}: {cause}",
                outbox.title
            ));
            Some(failure.hint(format!(
                "they wait in {}, and go with the next event",
                outbox.folder.display()
            )))
        };
        asked.into_iter().filter_map(wait).collect()
    }
}

fn serve(
    folder: &Path,
    signals: &Receiver<Signal>,
    mut deliver: impl FnMut(&str, &[Value]) -> Result<()>,
) {
    let mut pause = GATHERING;
    while let Ok(mut signal) = signals.recv() {
        let due = Instant::now() + pause;
        while let Signal::Posted = signal
            && let Ok(next) = signals.recv_timeout(due.saturating_duration_since(Instant::now()))
        {
            signal = next;
        }
        let result = drain(folder, &mut deliver);
        pause = if result.is_ok() {
            GATHERING
        } else {
            PAUSE_AFTER_FAILURE
        };
        if let Signal::Flush(reply) = signal {
            // It may hold a temporary folder, which nothing would remove at exit.
            drop(deliver);
            let _ = reply.send(result);
            return;
        }
    }
}

fn drain(folder: &Path, deliver: &mut impl FnMut(&str, &[Value]) -> Result<()>) -> Result<()> {
    let turn = match File::open(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        other => other.at(folder)?,
    };
    // Another process would send the same files.
    turn.lock().at(folder)?;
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
                Ok(Parcel { group, event }) => {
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
        assert!(drain(folder.path(), &mut deliver).is_err());
        drain(folder.path(), &mut deliver).unwrap();
        assert_eq!(seen, Vec::from_iter(0..25));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
