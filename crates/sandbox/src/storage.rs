//! Finds and removes what tasks have stored, wherever their back end keeps it.

use std::fs;
use std::path::{Path, PathBuf};

use ftl_core::domain::id::Token;

use crate::store::{Claim, TaskStore};
use crate::{SandboxError, backend, folder};

/// The ending of a task's folder while it is being removed.
pub const DISCARDED: &str = "discarded";

/// Where a back end keeps what tasks write. It needs no probe, because cleaning must work on a
/// machine where no sandbox can start.
///
/// It removes only what is outside `$FTL_HOME`. Task folders are removed alike for every back end.
pub trait Storage: Sync {
    /// Where a person can find what the task wrote in its workspace.
    fn locate(&self, store: &TaskStore) -> Result<String, SandboxError>;

    /// Removes what a task that is not running has stored.
    fn discard(&self, store: &TaskStore, keep: Keep) -> Result<(), SandboxError>;

    /// Removes what the tasks of `home`, whose folders are in `tasks`, no longer need.
    fn sweep(&self, home: &Path, tasks: &Path) -> Result<Vec<Swept>, SandboxError>;

    /// Removes all that belongs to `home`.
    fn discard_all(&self, home: &Path) -> Result<(), SandboxError>;
}

/// What stays when a task's storage is discarded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    Nothing,
    /// What the agent did to the workspace, but not its home.
    Workspace,
}

/// How many things of one kind a sweep removed.
pub struct Swept {
    pub count: usize,
    /// A singular noun, such as "volume".
    pub thing: &'static str,
}

/// What a sweep must leave to a task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    /// It is running, or may be.
    Everything,
    Files,
    Nothing,
}

impl Needs {
    /// Hold the returned store while removing the task's things, so that it cannot start meanwhile.
    pub fn of(tasks: &Path, task: &Token) -> (Self, Option<TaskStore>) {
        match TaskStore::claim(tasks, task) {
            Ok(Claim::Missing) => (Self::Nothing, None),
            Ok(Claim::Claimed(store)) => (Self::Files, Some(store)),
            Ok(Claim::Busy) | Err(_) => (Self::Everything, None),
        }
    }
}

/// The storage of a back end that keeps everything in the task's folder.
pub(crate) struct TaskFolder;

impl Storage for TaskFolder {
    fn locate(&self, store: &TaskStore) -> Result<String, SandboxError> {
        Ok(upper_folder(store))
    }

    fn discard(&self, _: &TaskStore, _: Keep) -> Result<(), SandboxError> {
        Ok(())
    }

    fn sweep(&self, _: &Path, _: &Path) -> Result<Vec<Swept>, SandboxError> {
        Ok(Vec::new())
    }

    fn discard_all(&self, _: &Path) -> Result<(), SandboxError> {
        Ok(())
    }
}

fn upper_folder(store: &TaskStore) -> String {
    store.path("upper").display().to_string()
}

/// A task whose description cannot be read is taken to have only its folder.
fn storage_of(store: &TaskStore) -> &'static dyn Storage {
    let description = store.describe().ok();
    match description.and_then(|description| backend::named(description.backend)) {
        Some(backend) => backend.storage(),
        None => &TaskFolder,
    }
}

impl TaskStore {
    /// Where a person can find what the task wrote in its workspace.
    pub fn whereabouts(&self) -> String {
        let located = storage_of(self).locate(self);
        located.unwrap_or_else(|_| upper_folder(self))
    }
}

/// Removes what a task that is not running has stored.
pub fn discard(store: TaskStore, keep: Keep) -> Result<(), SandboxError> {
    storage_of(&store).discard(&store, keep)?;
    match keep {
        Keep::Nothing => {
            // Renamed first, so that a crash leaves no half of a sandbox under its task's name.
            let own: PathBuf = store.path("").components().collect();
            let doomed = own.with_extension(DISCARDED);
            match fs::rename(&own, &doomed) {
                Ok(()) => folder::remove(&doomed).map_err(SandboxError::storage(doomed)),
                // On a full disk even a new name may not fit.
                Err(_) => store.remove(),
            }
        }
        Keep::Workspace => store.empty_home(),
    }
}

/// Removes all that any back end keeps outside `home`, for when `home` itself is about to go.
pub fn discard_outside(home: &Path) -> Result<(), SandboxError> {
    backend::all().try_for_each(|backend| backend.storage().discard_all(home))
}
