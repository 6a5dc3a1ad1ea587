//! Updates refs in transactions: all of them move or none does, and no lock is left behind.

use std::fs;
use std::time::Duration;

use gix::ObjectId;

use ftl_core::domain::id::CommitId;

use crate::{Repo, Result};

/// How long to wait for another git, such as a `git gc` that is packing refs. Git holds a ref's
/// lock for a few milliseconds, so one that is older than this has lost its owner.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

impl Repo {
    /// Moves the ref `name` from `old` to `new`, and fails if it is not at `old`. None means that
    /// the ref does not exist, so this also creates and deletes refs.
    pub fn move_ref(&self, name: &str, old: Option<CommitId>, new: Option<CommitId>) -> Result<()> {
        let [old, new] =
            [old, new].map(|id| id.map_or(self.objects.object_hash().null(), |id| id.0));
        self.update_refs(format!("update {name} {new} {old}\n"))
    }

    /// Runs `commands`, which are lines for `git update-ref --stdin`, as one transaction.
    pub(super) fn update_refs(&self, commands: String) -> Result<()> {
        // Each line reads `VERB REF [NEW] [OLD]`.
        let column = |number| {
            commands
                .lines()
                .filter_map(move |line| line.split(' ').nth(number))
        };
        let ref_names: Vec<&str> = column(1).collect();
        let targets: Vec<_> = column(2)
            .filter_map(|id| id.parse::<ObjectId>().ok())
            .collect();
        let timeouts = ["core.filesRefLock", "core.packedRefs", "reftable.lock"]
            .map(|lock| format!("{lock}Timeout={}", LOCK_TIMEOUT.as_millis()));
        let settings = [timeouts.to_vec(), self.flush_settings()].concat();
        let update = || {
            let call = self
                .git
                .call_with("update-ref", &settings)
                .in_own_process_group();
            // Git acts only when it reads `commit`, so input that was cut short changes nothing.
            let call = call.input(format!("start\n{commands}commit\n"));
            call.args(["-m", "ftl", "--stdin"]).run().map(drop)
        };
        let break_locks = || {
            let broken = ref_names.iter().filter(|name| self.break_stale_lock(name));
            broken.count()
        };
        self.publish(&targets, || {
            break_locks();
            // A lock can become stale while git waits for it.
            update().or_else(|error| {
                if break_locks() > 0 {
                    update()
                } else {
                    Err(error)
                }
            })
        })?;
        ref_names
            .iter()
            .try_for_each(|name| self.flush_in_git_folder(name))
    }

    /// Removes the lock file of the ref `name` if its owner has died, and returns whether it did.
    /// It unlocks only FTL's own refs.
    pub(super) fn break_stale_lock(&self, name: &str) -> bool {
        let lock = self.common_dir.join(format!("{name}.lock"));
        let age = || fs::metadata(&lock).ok()?.modified().ok()?.elapsed().ok();
        (name.starts_with("refs/ftl/") || name.starts_with("refs/heads/ftl/"))
            && age().is_some_and(|age| age >= LOCK_TIMEOUT)
            && fs::remove_file(&lock).is_ok()
    }
}
