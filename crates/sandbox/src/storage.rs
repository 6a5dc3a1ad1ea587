//! Finds and removes what tasks have stored, wherever their back end keeps it.

use std::fs;
use std::path::{Path, PathBuf};

use ftl_core::domain::id::Token;

use crate::store::{Claim, TaskStore};
use crate::{SandboxError, backend, folder};

/// The extension that a task's folder is given while it is being removed.
pub const DISCARDED: &str = "discarded";

/// Where a back end keeps what tasks write. It needs no probe, because cleaning must work on a
/// machine where no sandbox can start.
///
/// Its methods remove only what is outside `$FTL_HOME`. [`discard`] removes a task's folder in the
/// same way for every back end.
pub trait Storage: Sync {
    /// Describes where a person can find what the task wrote in its workspace.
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
    /// The agent's changes to the workspace stay, and its home is removed.
    Workspace,
}

/// How many things of one kind a sweep removed.
pub struct Swept {
    pub count: usize,
    /// A singular noun, such as "volume".
    pub thing: &'static str,
}

/// What a task still needs, which a sweep must therefore keep.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    /// The task is running, or may be.
    Everything,
    /// The task is idle, and needs only the files that it wrote.
    Files,
    /// The task's folder is gone.
    Nothing,
}

impl Needs {
    /// Returns what `task` needs, and its locked store if it is idle. Hold the store while removing
    /// the task's data, so that the task cannot start meanwhile.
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

/// Returns the storage of the task's back end. If the task's description cannot be read, this
/// assumes that everything is in the task's folder.
fn storage_of(store: &TaskStore) -> &'static dyn Storage {
    let description = store.describe().ok();
    match description.and_then(|description| backend::named(description.backend)) {
        Some(backend) => backend.storage(),
        None => &TaskFolder,
    }
}

impl TaskStore {
    /// Describes where a person can find what the task wrote in its workspace.
    pub fn describe_location(&self) -> String {
        let located = storage_of(self).locate(self);
        located.unwrap_or_else(|_| upper_folder(self))
    }
}

/// Removes what a task that is not running has stored.
pub fn discard(store: TaskStore, keep: Keep) -> Result<(), SandboxError> {
    storage_of(&store).discard(&store, keep)?;
    match keep {
        Keep::Nothing => {
            // The folder is renamed first, so that a crash leaves no partly removed sandbox under
            // its task's name.
            let task_folder: PathBuf = store.path("").components().collect();
            let renamed = task_folder.with_extension(DISCARDED);
            match fs::rename(&task_folder, &renamed) {
                Ok(()) => folder::remove(&renamed).map_err(SandboxError::storage(renamed)),
                // On a full disk, even a rename can fail.
                Err(_) => store.remove(),
            }
        }
        Keep::Workspace => store.empty_home(),
    }
}

/// Removes all that any back end keeps for `home` outside it. Call this before removing `home`.
pub fn discard_outside(home: &Path) -> Result<(), SandboxError> {
    backend::all().try_for_each(|backend| backend.storage().discard_all(home))
}
