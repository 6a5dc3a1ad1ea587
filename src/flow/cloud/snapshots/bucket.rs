//! Bundles in a bucket. One is either whole or depends on a whole one, so a restore takes two at most.
//!
//! Machines share the bucket with no lock. A cleaner marks a whole bundle and then looks for those
//! that depend on it; an uploader writes and then looks for the mark. So one of them sees the other.

use std::collections::HashSet;
use std::sync::Arc;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::io_error::IoContext;
use ftl_repo::Repo;
use ftl_repo::tasks::Snapshot;
use ftl_services::aws::Aws;

use super::key::{Remote, TOP, bundle_key};
use crate::flow::{Failure, Result};

const MARK: &str = ".removing";
/// Below this, another whole bundle would save nothing worth having.
const SMALL_BYTES: u64 = 1 << 20;

pub struct Bucket {
    pub aws: Arc<dyn Aws>,
    pub name: String,
}

pub struct Listing {
    /// Oldest first.
    pub snapshots: Vec<Remote>,
    marked: HashSet<String>,
}

impl Listing {
    /// The whole bundles that may be built on, newest first.
    fn bases(&self) -> impl Iterator<Item = &Remote> {
        self.snapshots
            .iter()
            .rev()
            .filter(|one| one.is_whole_bundle() && !self.marked.contains(&one.key))
    }
}

impl Bucket {
    pub fn list(&self, folder: Option<&str>) -> Result<Listing> {
        let prefix = folder.map_or(TOP.into(), |folder| format!("{TOP}{folder}/"));
        let objects = self.aws.objects(&self.name, &prefix)?;
        let mut snapshots: Vec<_> = objects.iter().filter_map(Remote::parse).collect();
        snapshots.sort_by_key(|one| one.created);
        let marked = objects
            .iter()
            .filter_map(|object| Some(object.key.strip_suffix(MARK)?.to_owned()));
        Ok(Listing {
            snapshots,
            marked: marked.collect(),
        })
    }

    /// Writes an object that says all in its key.
    pub fn touch(&self, key: &str) -> Result<()> {
        Ok(self.aws.upload(
            &self.name,
            key,
            &tempfile::tempfile().doing("make a temporary file")?,
        )?)
    }

    /// Returns the key that it wrote.
    pub fn store(
        &self,
        repo: &Repo,
        folder: &str,
        Snapshot {
            id,
            commit,
            created,
        }: &Snapshot,
    ) -> Result<String> {
        let key = |base| bundle_key(folder, id, *created, *commit, base);
        let listing = self.list(Some(folder))?;
        let is_here = |one: &&Remote| {
            one.id != *id && one.commit.is_some_and(|commit| repo.has_whole(commit))
        };
        if let Some(base) = listing.bases().find(is_here) {
            let file = repo.bundle(id, *commit, base.commit)?;
            if file.metadata().doing("measure the bundle")?.len() <= SMALL_BYTES.max(base.size / 2)
            {
                let key = key(base.commit);
                self.aws.upload(&self.name, &key, &file)?;
                if self
                    .list(Some(folder))?
                    .bases()
                    .any(|one| one.key == base.key)
                {
                    return Ok(key);
                }
                let whole = self.store_whole(
                    repo,
                    id,
                    *commit,
                    bundle_key(folder, id, *created, *commit, None),
                )?;
                self.aws.delete(&self.name, &key)?;
                return Ok(whole);
            }
        }
        self.store_whole(repo, id, *commit, key(None))
    }

    fn store_whole(&self, repo: &Repo, id: &str, commit: CommitId, key: String) -> Result<String> {
        self.aws
            .upload(&self.name, &key, &repo.bundle(id, commit, None)?)?;
        Ok(key)
    }

    /// Brings a bundle's objects into `repo`, with those of its base from `others`.
    pub fn load(
        &self,
        repo: &Repo,
        remote: &Remote,
        commit: CommitId,
        others: &[Remote],
    ) -> Result<()> {
        if repo.has_whole(commit) {
            return Ok(());
        }
        if let Some(base) = remote.base.filter(|base| !repo.has_whole(*base)) {
            let whole = others.iter().find(|other| other.is_base_of(remote)).ok_or_else(|| {
                Failure::refused(format!("snapshot {} needs the bundle of commit {base}, which is gone from the bucket", remote.id))
                    .hint("a lifecycle rule may have removed it; remove snapshots with `ftl snapshots clean` only")
            })?;
            self.load(repo, whole, base, others)?;
        }
        let file = self.aws.download(&self.name, &remote.key)?;
        repo.unbundle(file.path(), commit)
            .map_err(|error| Failure::refused(format!("cannot use {}: {error}", remote.key)))
    }

    /// Removes the snapshots of one folder that have these ids. It can be stopped at any point.
    pub fn remove(&self, repo: &Repo, folder: &str, ids: &HashSet<&str>) -> Result<()> {
        let is_doomed = |one: &&Remote| ids.contains(one.id.as_str());
        for whole in self
            .list(Some(folder))?
            .snapshots
            .iter()
            .filter(is_doomed)
            .filter(|one| one.is_whole_bundle())
        {
            self.touch(&format!("{}{MARK}", whole.key))?;
        }
        let all = self.list(Some(folder))?.snapshots;
        let (mut doomed, kept): (Vec<_>, Vec<_>) = all.iter().partition(is_doomed);

        // The objects of another project, or of a removed snapshot, must not stay in this repository.
        let mut scratch = repo.clone();
        let _objects = scratch.write_to_scratch()?;
        for orphan in kept
            .iter()
            .filter(|one| doomed.iter().any(|whole| whole.is_base_of(one)))
        {
            let Some(commit) = orphan.commit else {
                continue;
            };
            self.load(&scratch, orphan, commit, &all)?;
            let id = orphan.id.clone();
            let created = orphan.created;
            if self.store(
                &scratch,
                folder,
                &Snapshot {
                    id,
                    commit,
                    created,
                },
            )? != orphan.key
            {
                self.aws.delete(&self.name, &orphan.key)?;
            }
        }
        doomed.sort_by_key(|one| one.is_whole_bundle());
        for one in doomed {
            self.aws.delete(&self.name, &one.key)?;
            if one.is_whole_bundle() {
                self.aws.delete(&self.name, &format!("{}{MARK}", one.key))?;
            }
        }
        Ok(())
    }
}
