//! What is known of a running task, kept beside its files so that a crash does not forget it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use serde::{Deserialize, Serialize};

use ftl_core::domain::event::{Event, NetworkAnswer, Reporter};
use ftl_core::domain::host::HostPattern;
use ftl_core::domain::task::{Outcome, Task, Usage};
use ftl_core::domain::verdict::Denied;
use ftl_sandbox::store::TaskStore;

const FILE: &str = "trace.json";
const FORMAT_VERSION: u32 = 1;
const MAX_HOSTS: usize = 256;

/// A reporter that passes every event on, and writes the denied hosts, the usage and the ending to
/// a file.
pub struct CrashNotes {
    /// The reporter of the current turn. It can be replaced, because a sandbox can outlive its
    /// turn.
    reporter: Mutex<Weak<dyn Reporter>>,
    /// The notes and their file. None unless a turn of a recorded task is running.
    kept: Mutex<Option<(PathBuf, Notes)>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Notes {
    version: u32,
    outcome: Option<Outcome>,
    exit_code: Option<i32>,
    summary: Option<String>,
    denied: Vec<Denied>,
    /// The usage of the whole task, and that of the agent's current conversation.
    usage: Option<(Usage, Usage)>,
}

impl CrashNotes {
    pub fn new(reporter: &Arc<dyn Reporter>) -> Self {
        let reporter = Arc::downgrade(reporter).into();
        let kept = Mutex::default();
        Self { reporter, kept }
    }

    pub fn report_to(&self, reporter: &Arc<dyn Reporter>) {
        if let Ok(mut present) = self.reporter.lock() {
            *present = Arc::downgrade(reporter);
        }
    }

    fn reporter(&self) -> Option<Arc<dyn Reporter>> {
        self.reporter.lock().ok()?.upgrade()
    }

    /// Starts new notes for a turn of a recorded task.
    pub fn start(&self, store: &TaskStore, task: &Task) {
        let notes = Notes {
            denied: task.denied.clone(),
            usage: task.usage.map(|usage| (usage, task.resume.spent)),
            ..Notes::default()
        };
        if let Ok(mut kept) = self.kept.lock() {
            *kept = Some((store.path(FILE), notes));
        }
        self.note(|_| true);
    }

    /// Notes how the turn ended, and stops taking notes. The task's record holds whatever comes
    /// later.
    pub fn note_ending(&self, task: &Task) {
        self.note(|notes| {
            notes.outcome = task.outcome;
            notes.exit_code = task.exit_code;
            notes.summary = task.summary.clone();
            notes.denied = task.denied.clone();
            notes.usage = task.usage.map(|usage| (usage, task.resume.spent));
            true
        });
        drop(self.kept.lock().map(|mut kept| kept.take()));
    }

    /// Changes the notes, and writes them if `change` returns true. A failed write is ignored,
    /// because it loses only these notes, and only in a crash.
    fn note(&self, change: impl FnOnce(&mut Notes) -> bool) {
        if let Ok(mut kept) = self.kept.lock()
            && let Some((file, notes)) = &mut *kept
            && change(notes)
        {
            notes.version = FORMAT_VERSION;
            let _ = serde_json::to_vec(notes).map(|json| replace(file, &json));
        }
    }
}

/// Writes `file` so that a crash halfway leaves the earlier notes. On a full disk it writes in
/// place, since even an empty file shows that the task was recorded.
fn replace(file: &Path, content: &[u8]) -> std::io::Result<()> {
    let draft = file.with_extension("draft");
    fs::write(&draft, content)
        .and_then(|()| fs::rename(&draft, file))
        .or_else(|_| fs::write(file, content))
}

impl Reporter for CrashNotes {
    fn report(&self, event: Event) {
        if let Event::Spent(total) = &event {
            self.note(|notes| {
                notes.usage.get_or_insert_default().0 = *total;
                true
            });
        }
        if let Event::Denied { host, .. } = &event {
            self.note(|notes| {
                let is_new = notes.denied.len() < MAX_HOSTS
                    && notes.denied.iter().all(|known| known.host != *host);
                let host = host.clone();
                let count = 1;
                notes
                    .denied
                    .extend(is_new.then_some(Denied { host, count }));
                is_new
            });
        }
        if let Some(reporter) = self.reporter() {
            reporter.report(event);
        }
    }

    fn ask(&self, place: &HostPattern) -> Option<NetworkAnswer> {
        self.reporter()?.ask(place)
    }
}

/// Whether the folder belongs to a recorded task, rather than to a run of `setup` or the tests.
pub fn was_recorded(store: &TaskStore) -> bool {
    store.path(FILE).exists()
}

/// Marks a folder as a recorded task's, although no turn has run in it.
pub fn mark_recorded(store: &TaskStore) -> std::io::Result<()> {
    let notes = Notes {
        version: FORMAT_VERSION,
        ..Notes::default()
    };
    store.write(FILE, &serde_json::to_vec(&notes)?)
}

/// Fills in a task from its notes, after the FTL process that ran it was killed.
pub fn restore(store: &TaskStore, task: &mut Task) {
    let json = fs::read(store.path(FILE)).unwrap_or_default();
    let notes: Notes = serde_json::from_slice(&json).unwrap_or_default();
    task.outcome = notes.outcome;
    task.exit_code = notes.exit_code;
    task.summary = notes.summary;
    task.denied = notes.denied;
    if let Some((usage, spent)) = notes.usage {
        task.usage = Some(usage);
        task.resume.spent = spent;
    }
    if task.outcome.is_none() {
        task.outcome = Some(Outcome::Crashed);
        task.summary = Some("FTL ended before the task did; this is the work up to then".into());
    }
}
