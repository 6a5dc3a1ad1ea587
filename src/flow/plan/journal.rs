//! The stored record of a plan and its progress. It is kept in `$FTL_HOME`, out of the reach of any
//! repository or agent.
//!
//! A project has one journal for each goal, so giving the same goal again resumes the plan.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use ftl_core::domain::id::TaskName;
use ftl_core::domain::plan::{Action, Plan, Step};
use ftl_services::outreach::contacts::Recipient;

use super::pull_request::PullRequestTarget;
use super::{private_folder, storage_failure, write_atomically};
use crate::flow::context::Project;
use crate::flow::{Failure, Result};

const FORMAT_VERSION: u32 = 1;

/// A plan with the progress of each of its steps.
#[derive(Serialize, Deserialize)]
pub struct Journal {
    pub version: u32,
    pub goal: String,
    /// Where the plan's pull requests go.
    pub target: Option<PullRequestTarget>,
    /// The steps, ordered so that each comes after those that it depends on.
    pub entries: Vec<JournalStep>,
}

/// One step of a plan, with its progress.
#[derive(Serialize, Deserialize)]
pub struct JournalStep {
    pub step: Step,
    /// The resolved recipient, if the step is a message.
    pub recipient: Option<Recipient>,
    pub progress: StepProgress,
}

/// How far a step has come, as the journal stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum StepProgress {
    Waiting,
    /// The task has a name. This is written before the task is created, so the task may not exist.
    Starting {
        task: TaskName,
    },
    /// The task has run. Its own record holds its state.
    Ran {
        task: TaskName,
    },
    /// Written before a message or pull request is sent. It stays if no answer comes.
    Sending,
    Sent {
        url: Option<String>,
    },
    /// The user chose not to send it.
    Declined,
    /// The step failed before anything was sent or started.
    Failed {
        problem: String,
    },
}

/// The lock on one goal's journal, so that only one process at a time runs the plan.
pub struct PlanLock {
    path: PathBuf,
    _lock: File,
}

fn folder(project: &Project) -> PathBuf {
    project.home.state_file().with_file_name("plans")
}

/// Returns the path of each of the project's journals.
fn all_paths(project: &Project) -> Vec<PathBuf> {
    let files = fs::read_dir(folder(project))
        .into_iter()
        .flatten()
        .flatten();
    files
        .map(|file| file.path())
        .filter(|path| path.extension().is_some_and(|end| end == "json"))
        .collect()
}

/// Returns the path of the journal for `goal`, ignoring the goal's case and spacing.
fn path(project: &Project, goal: &str) -> PathBuf {
    let words = Vec::from_iter(goal.split_whitespace()).join(" ");
    let digest = Sha256::digest(words.to_lowercase());
    folder(project).join(format!("{}.json", hex::encode(&digest[..16])))
}

impl Journal {
    pub fn new(goal: &str, plan: Plan) -> Self {
        let entry = |step| JournalStep {
            step,
            recipient: None,
            progress: StepProgress::Waiting,
        };
        Self {
            version: FORMAT_VERSION,
            goal: goal.trim().into(),
            target: None,
            entries: plan.steps.into_iter().map(entry).collect(),
        }
    }

    pub fn find(project: &Project, goal: &str) -> Result<Option<Self>> {
        Self::read(&path(project, goal))
    }

    /// Returns the journal of the plan that last ran in this project.
    pub fn latest(project: &Project) -> Result<Option<Self>> {
        let latest = all_paths(project)
            .into_iter()
            .max_by_key(|path| path.metadata().and_then(|file| file.modified()).ok());
        latest.map_or(Ok(None), |path| Self::read(&path))
    }

    /// Whether a plan of this project has a coding step with this text, or cannot be read.
    pub(super) fn any_may_have_request(project: &Project, request: &str) -> bool {
        let has_request = |entry: &JournalStep| matches!(&entry.step.action, Action::Code { task } if task.as_str() == request);
        all_paths(project)
            .iter()
            .any(|path| match Self::read(path) {
                Ok(journal) => journal.is_some_and(|it| it.entries.iter().any(has_request)),
                Err(_) => true,
            })
    }

    fn read(path: &Path) -> Result<Option<Self>> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(storage_failure(path))?,
        };
        let unreadable = |cause: &dyn ToString| {
            let path = path.display();
            let cause = cause.to_string();
            Failure::refused(format!("cannot read the plan's journal {path}: {cause}"))
                .hint("`ftl logs` shows what it sent; `ftl plan --new GOAL` starts over")
        };
        let value: serde_json::Value =
            serde_json::from_slice(&bytes).map_err(|e| unreadable(&e))?;
        if value["version"].as_u64() > Some(FORMAT_VERSION.into()) {
            return Err(unreadable(&"a newer FTL wrote it"));
        }
        serde_json::from_value(value).map_err(|error| unreadable(&error))
    }

    /// Returns the indexes of the steps that the step at `index` depends on, directly or not, in
    /// the plan's order.
    pub fn dependencies_of(&self, index: usize) -> Vec<usize> {
        let mut needed = BTreeSet::from_iter(&self.entries[index].step.after);
        let mut found = Vec::new();
        for (earlier, JournalStep { step, .. }) in self.entries[..index].iter().enumerate().rev() {
            if needed.contains(&step.id) {
                needed.extend(&step.after);
                found.insert(0, earlier);
            }
        }
        found
    }
}

impl JournalStep {
    pub fn task(&self) -> Option<&TaskName> {
        match &self.progress {
            StepProgress::Starting { task } | StepProgress::Ran { task } => Some(task),
            _ => None,
        }
    }

    pub fn url(&self) -> Option<&str> {
        match &self.progress {
            StepProgress::Sent { url } => url.as_deref(),
            _ => None,
        }
    }
}

impl PlanLock {
    pub fn take(project: &Project, goal: &str) -> Result<Self> {
        let path = path(project, goal);
        let lock = private_folder(&folder(project))
            .and_then(|_| File::create(path.with_extension("lock")))
            .map_err(storage_failure(&path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::Error(error)) => Err(storage_failure(&path)(error)),
            Err(TryLockError::WouldBlock) => {
                Err(Failure::refused("another FTL is running this plan")
                    .hint("wait for it, or stop it with Ctrl-C where it was started"))
            }
        }
    }

    pub fn save(&self, journal: &Journal) -> Result<()> {
        let write = || write_atomically(&self.path, &serde_json::to_vec_pretty(journal)?);
        write().map_err(storage_failure(&self.path))
    }

    /// Sets the progress of the step at `index`, and saves the journal.
    pub fn record(
        &self,
        journal: &mut Journal,
        index: usize,
        progress: StepProgress,
    ) -> Result<()> {
        journal.entries[index].progress = progress;
        self.save(journal)
    }
}
