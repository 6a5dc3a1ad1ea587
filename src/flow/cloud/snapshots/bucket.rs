//! Stores snapshots in a bucket as git bundles. A bundle is either full, or incremental on top of a
//! full one, so a restore downloads at most two.
//!
//! Machines share the bucket without a lock. To remove a full bundle, a machine marks it and then
//! looks for bundles that depend on it. To upload an incremental bundle, a machine writes it and
//! then looks for a mark on its base. If the two race, at least one sees the other.

use std::collections::HashSet;
use std::sync::Arc;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::io_error::IoContext;
use ftl_repo::Repo;
use ftl_repo::tasks::Snapshot;
use ftl_services::aws::Aws;

use super::key::{KEY_PREFIX, RemoteSnapshot, bundle_key};
use crate::flow::{Failure, Result};

/// Added to a full bundle's key, this names the empty object that marks it for removal.
const REMOVAL_MARK: &str = ".removing";
/// An incremental bundle up to this size is always used, however small its base is.
const SMALL_BYTES: u64 = 1 << 20;

/// The S3 bucket that holds the snapshots.
pub struct Bucket {
    pub aws: Arc<dyn Aws>,
    pub name: String,
}

/// The snapshots in the bucket, or in one of its folders.
pub struct Listing {
    /// The snapshots, oldest first.
    pub snapshots: Vec<RemoteSnapshot>,
    /// The keys of the full bundles that are marked for removal.
    marked: HashSet<String>,
}

impl Listing {
    /// Returns the full bundles that a new bundle may depend on, newest first.
    fn bases(&self) -> impl Iterator<Item = &RemoteSnapshot> {
        self.snapshots
            .iter()
            .rev()
            .filter(|remote| remote.is_full_bundle() && !self.marked.contains(&remote.key))
    }
}

impl Bucket {
    pub fn list(&self, folder: Option<&str>) -> Result<Listing> {
        let prefix = folder.map_or(KEY_PREFIX.into(), |folder| format!("{KEY_PREFIX}{folder}/"));
        let objects = self.aws.objects(&self.name, &prefix)?;
        let mut snapshots: Vec<_> = objects.iter().filter_map(RemoteSnapshot::parse).collect();
        snapshots.sort_by_key(|remote| remote.created);
        let marked = objects
            .iter()
            .filter_map(|object| Some(object.key.strip_suffix(REMOVAL_MARK)?.to_owned()));
        Ok(Listing {
            snapshots,
            marked: marked.collect(),
        })
    }

    /// Writes an empty object, whose key carries all its meaning.
    pub fn touch(&self, key: &str) -> Result<()> {
        let empty = tempfile::tempfile().doing("make a temporary file")?;
        Ok(self.aws.upload(&self.name, key, &empty)?)
    }

    /// Uploads `snapshot`, and returns its key. The bundle is incremental if this repository has a
    /// base for it, and the difference is small.
    pub fn store(&self, repo: &Repo, folder: &str, snapshot: &Snapshot) -> Result<String> {
        let Snapshot {
            id,
            commit,
            created,
        } = snapshot;
        let listing = self.list(Some(folder))?;
        let is_usable = |base: &&RemoteSnapshot| {
            base.id != *id
                && base
                    .commit
                    .is_some_and(|commit| repo.has_whole_snapshot(commit))
        };
        let Some(base) = listing.bases().find(is_usable) else {
            return self.store_full(repo, folder, snapshot);
        };
        let file = repo.bundle(id, *commit, base.commit)?;
        let size = file.metadata().doing("measure the bundle")?.len();
        if size > SMALL_BYTES.max(base.size / 2) {
            return self.store_full(repo, folder, snapshot);
        }
        let key = bundle_key(folder, id, *created, *commit, base.commit);
        self.aws.upload(&self.name, &key, &file)?;

        // Another machine may have marked or removed the base during the upload.
        let after = self.list(Some(folder))?;
        if after.bases().any(|other| other.key == base.key) {
            return Ok(key);
        }
        let full_key = self.store_full(repo, folder, snapshot)?;
        self.aws.delete(&self.name, &key)?;
        Ok(full_key)
    }

    /// Uploads `snapshot` as a full bundle, and returns its key.
    fn store_full(&self, repo: &Repo, folder: &str, snapshot: &Snapshot) -> Result<String> {
        let key = bundle_key(
            folder,
            &snapshot.id,
            snapshot.created,
            snapshot.commit,
            None,
        );
        let file = repo.bundle(&snapshot.id, snapshot.commit, None)?;
        self.aws.upload(&self.name, &key, &file)?;
        Ok(key)
    }

    /// Downloads a bundle's objects into `repo`. If `repo` lacks the bundle's base, finds that
    /// among `others` and loads it first.
    pub fn load(
        &self,
        repo: &Repo,
        remote: &RemoteSnapshot,
        commit: CommitId,
        others: &[RemoteSnapshot],
    ) -> Result<()> {
        if repo.has_whole_snapshot(commit) {
            return Ok(());
        }
        if let Some(base) = remote.base.filter(|base| !repo.has_whole_snapshot(*base)) {
            let Some(full) = others.iter().find(|other| other.is_base_of(remote)) else {
                let id = &remote.id;
                let problem = format!(
                    "snapshot {id} needs the bundle of commit {base}, which is gone from the bucket"
                );
                return Err(Failure::refused(problem).hint(
                    "a lifecycle rule may have removed it; remove snapshots with `ftl snapshots clean` only",
                ));
            };
            self.load(repo, full, base, others)?;
        }
        let file = self.aws.download(&self.name, &remote.key)?;
        repo.unbundle(file.path(), commit)
            .map_err(|error| Failure::refused(format!("cannot use {}: {error}", remote.key)))
    }

    /// Removes the snapshots in `folder` that have these ids. It is safe to interrupt at any point.
    pub fn remove(&self, repo: &Repo, folder: &str, ids: &HashSet<&str>) -> Result<()> {
        let should_remove = |remote: &&RemoteSnapshot| ids.contains(remote.id.as_str());
        let before = self.list(Some(folder))?.snapshots;
        for remote in before.iter().filter(should_remove) {
            if remote.is_full_bundle() {
                self.touch(&format!("{}{REMOVAL_MARK}", remote.key))?;
            }
        }
        let all = self.list(Some(folder))?.snapshots;
        let (mut to_remove, kept): (Vec<_>, Vec<_>) = all.iter().partition(should_remove);

        // Upload again each kept snapshot whose base is being removed. Its objects go to scratch
        // storage, since those of another project or of a removed snapshot must not stay in this
        // repository.
        let mut scratch = repo.clone();
        let _objects = scratch.write_to_scratch()?;
        for orphan in kept {
            if !to_remove.iter().any(|base| base.is_base_of(orphan)) {
                continue;
            }
            let Some(commit) = orphan.commit else {
                continue;
            };
            self.load(&scratch, orphan, commit, &all)?;
            let snapshot = Snapshot {
                id: orphan.id.clone(),
                commit,
                created: orphan.created,
            };
            let new_key = self.store(&scratch, folder, &snapshot)?;
            if new_key != orphan.key {
                self.aws.delete(&self.name, &orphan.key)?;
            }
        }
        // Full bundles go last, so that an interruption leaves no bundle without its base.
        to_remove.sort_by_key(|remote| remote.is_full_bundle());
        for remote in to_remove {
            self.aws.delete(&self.name, &remote.key)?;
            if remote.is_full_bundle() {
                self.aws
                    .delete(&self.name, &format!("{}{REMOVAL_MARK}", remote.key))?;
            }
        }
        Ok(())
    }
}
