//! Dates the files of a layer, so that a build tool never takes old output for new.
//!
//! From oldest to newest: the layers beneath, committed files, uncommitted files in the order of
//! their times on disk, and the files that a patch changes. The steps are whole seconds, since
//! Docker's archives keep nothing finer.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use gix::ObjectId;

use ftl_core::domain::path::RepoPath;

use crate::tree::Difference;
use crate::{Repo, Result};

const STEP: Duration = Duration::from_secs(1);
/// Uncommitted files with more different times than this share steps.
const MAX_UNCOMMITTED_STEPS: usize = 1000;
/// How far in the past the first step is. That leaves room for the steps of three layers.
const ROOM: Duration = Duration::from_secs(3600);
/// Git rereads any file that is not older than the index, and misses an edit that keeps a file's
/// size and second. Files dated at least this far back avoid both.
const BACKDATE: Duration = Duration::from_secs(3);

/// The modification time that each file of a layer gets.
pub struct LayerTimes {
    committed: SystemTime,
    latest_allowed: SystemTime,
    /// How many steps after the committed files each other file comes.
    steps: HashMap<RepoPath, usize>,
}

impl LayerTimes {
    /// Works out the times for a checkout of `tree`, which includes `patch`. `beneath` is the index
    /// of the lower layers.
    pub fn new(
        repo: &Repo,
        tree: ObjectId,
        patch: &[Difference],
        beneath: Option<&gix::index::State>,
    ) -> Result<Self> {
        let now = SystemTime::now();
        let mut on_disk = HashMap::new();
        for Difference { path, new, .. } in repo.diff(repo.tree_of(repo.head)?, tree)? {
            if new.is_some() {
                let found = repo.on_disk(&path).symlink_metadata();
                on_disk.insert(path, found.and_then(|file| file.modified()).unwrap_or(now));
            }
        }
        for file in patch {
            on_disk.remove(&file.path);
        }
        // Each distinct time on disk gets a step, from 1 to `count`. The patch's files come after.
        let order = Vec::from_iter(BTreeSet::from_iter(on_disk.values().copied()));
        let count = order.len().min(MAX_UNCOMMITTED_STEPS);
        let step_of = |time| 1 + order.partition_point(|other| *other < time) * count / order.len();
        let uncommitted = on_disk
            .into_iter()
            .map(|(path, time)| (path, step_of(time)));
        let patched = patch.iter().map(|file| (file.path.clone(), count + 1));

        let entries = beneath.into_iter().flat_map(|index| index.entries());
        let newest_beneath = entries.map(|entry| entry.stat.mtime).max();
        let after_beneath = SystemTime::from(newest_beneath.unwrap_or_default()) + STEP;
        Ok(Self {
            committed: after_beneath.max(now - ROOM),
            latest_allowed: now - BACKDATE,
            steps: uncommitted.chain(patched).collect(),
        })
    }

    pub fn of(&self, path: &RepoPath) -> SystemTime {
        let steps = self.steps.get(path).copied().unwrap_or_default();
        (self.committed + STEP * steps as u32).min(self.latest_allowed)
    }
}
