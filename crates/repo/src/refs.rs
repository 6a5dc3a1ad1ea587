//! Moves refs: all of a change or none, and with no lock left behind.

use std::fs;
use std::time::Duration;

use gix::ObjectId;

use ftl_core::domain::id::CommitId;

use crate::{Repo, Result};

/// How long to wait for another git, such as a `git gc` that is packing refs. Git holds a ref's
/// lock for a few milliseconds, so one that is older than this has lost its owner.
const PATIENCE: Duration = Duration::from_secs(10);

impl Repo {
    /// Fails unless the ref is at `old`. None stands for no ref.
    pub fn move_ref(&self, name: &str, old: Option<CommitId>, new: Option<CommitId>) -> Result<()> {
        let [old, new] =
            [old, new].map(|id| id.map_or(self.objects.object_hash().null(), |id| id.0));
        self.update_refs(format!("update {name} {new} {old}\n"))
    }

    /// Takes the lines of `git update-ref --stdin`.
    pub(super) fn update_refs(&self, commands: String) -> Result<()> {
        let word = |number| {
            commands
                .lines()
                .filter_map(move |line| line.split(' ').nth(number))
        };
        let targets = word(2).filter_map(|id| id.parse::<ObjectId>().ok());
        let patience = ["core.filesRefLock", "core.packedRefs", "reftable.lock"]
            .map(|lock| format!("{lock}Timeout={}", PATIENCE.as_millis()));
        let settings = [patience.to_vec(), self.flush_settings()].concat();
        let update = || {
            let call = self.git.call_with("update-ref", &settings).apart();
            // Without its last word, input that was cut short changes nothing.
            let call = call.input(format!("start\n{commands}commit\n"));
            call.args(["-m", "ftl", "--stdin"]).run().map(drop)
        };
        let break_locks = || word(1).filter(|name| self.break_stale_lock(name)).count();
        self.publish(&targets.collect::<Vec<_>>(), || {
            break_locks();
            update().or_else(|error| {
                if break_locks() > 0 {
                    update()
                } else {
                    Err(error)
                }
            })
        })?;
        word(1).try_for_each(|name| self.flush_in_git_folder(name))
    }

    /// Only FTL's own refs are its to unlock.
    fn break_stale_lock(&self, name: &str) -> bool {
        let lock = self.common_dir.join(format!("{name}.lock"));
        let age = || fs::metadata(&lock).ok()?.modified().ok()?.elapsed().ok();
        (name.starts_with("refs/ftl/") || name.starts_with("refs/heads/ftl/"))
            && age().is_some_and(|age| age >= PATIENCE)
            && fs::remove_file(&lock).is_ok()
    }
}
