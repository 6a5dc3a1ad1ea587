//! Copies of snapshots in S3. There are none unless `snapshot_backend` is `s3`.

mod bucket;
mod key;
mod upload;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_repo::Repo;
use ftl_repo::tasks::Snapshot;

use self::bucket::Bucket;
use self::key::KEY_PREFIX;
use super::bucket_name;
use super::identity::{self, ProjectIds};
use crate::flow::context::account::aws;
use crate::flow::context::{Context, Project};
use crate::flow::{Failure, Result};

pub use self::key::RemoteSnapshot;
pub use self::upload::Upload;

/// The start of the name of a pointer: an empty object in the folder of a project's `origin` id,
/// whose name ends in the project's root id. A shallow clone cannot compute the root id, and learns
/// it from the pointer.
const POINTER_PREFIX: &str = "see-v1-";

/// One project's part of the bucket.
struct ProjectBucket {
    bucket: Bucket,
    ids: ProjectIds,
}

impl ProjectBucket {
    fn open(project: &Project, bucket: &str) -> Result<Self> {
        let aws = aws(project)?;
        let name = bucket.into();
        let bucket = Bucket { aws, name };
        let mut ids = ProjectIds::of(&project.repo)?;
        if let (None, Some(origin)) = (&ids.root, &ids.origin) {
            let prefix = format!("{KEY_PREFIX}{origin}/{POINTER_PREFIX}");
            let pointers = bucket.aws.objects(&bucket.name, &prefix)?;
            let newest = pointers.iter().max_by_key(|object| object.modified);
            ids.root = newest.and_then(|object| Some(object.key.strip_prefix(&prefix)?.into()));
        }
        Ok(Self { bucket, ids })
    }

    /// Returns None if snapshots are kept only locally.
    fn of(context: &Context) -> Result<Option<Self>> {
        bucket_name(&context.config.settings)?
            .map(|name| Self::open(context, name))
            .transpose()
    }

    fn store(&self, repo: &Repo, snapshot: &Snapshot) -> Result<()> {
        if let (Some(root), Some(origin)) = (&self.ids.root, &self.ids.origin) {
            self.bucket
                .touch(&format!("{KEY_PREFIX}{origin}/{POINTER_PREFIX}{root}"))?;
        }
        self.bucket
            .store(repo, self.ids.preferred(), snapshot)
            .map(drop)
    }

    /// Returns every folder of the bucket that may hold this project's snapshots.
    fn folders(&self, context: &Context) -> BTreeSet<String> {
        let folder = context.repo.root().join(archived_folder(context).as_path());
        let archives = identity::of_folder(folder.components().as_path());
        self.ids.all().cloned().chain([archives]).collect()
    }

    /// Lists this project's snapshots.
    fn list(&self, context: &Context) -> Result<Vec<RemoteSnapshot>> {
        let mut all = Vec::new();
        for folder in self.folders(context) {
            all.extend(self.bucket.list(Some(&folder))?.snapshots);
        }
        Ok(all)
    }
}

/// Returns the folder that the Python FTL treated as the project: the one that holds `.ftlconfig`.
fn archived_folder(context: &Context) -> RepoPath {
    let folder = context
        .config
        .project_file
        .as_deref()
        .and_then(Path::parent);
    folder
        .and_then(|folder| context.repo.relative(folder))
        .unwrap_or_else(RepoPath::root)
}

/// Lists the snapshots in the bucket, oldest first. Retries any failed uploads beforehand.
pub fn list(context: &Context, all_projects: bool) -> Result<Vec<RemoteSnapshot>> {
    let Some(project_bucket) = ProjectBucket::of(context)? else {
        return Ok(Vec::new());
    };
    let sent = upload::send_queued(context, &project_bucket);
    let mut all = if all_projects {
        project_bucket.bucket.list(None)?.snapshots
    } else {
        project_bucket.list(context)?
    };
    if let Err(failure) = sent {
        context
            .invocation
            .warnings
            .add(upload::upload_failure(&failure));
    }
    let folders = project_bucket.folders(context);
    for remote in all
        .iter_mut()
        .filter(|remote| folders.contains(&remote.folder))
    {
        remote.project = context.repo.root().display().to_string();
    }
    all.sort_by(|a, b| (a.created, &a.id).cmp(&(b.created, &b.id)));
    // An interrupted removal can leave two bundles of one snapshot.
    all.dedup_by(|a, b| (&a.id, &a.folder) == (&b.id, &b.folder));
    Ok(all)
}

/// Downloads one of this project's snapshots into the repository, and returns its commit. Returns
/// None if the bucket has no snapshot with that id.
pub fn fetch(context: &Context, id: &str) -> Result<Option<CommitId>> {
    let Some(project_bucket) = ProjectBucket::of(context)? else {
        return Ok(None);
    };
    let repo = &context.repo;
    let all = project_bucket.list(context)?;
    let lacks_base = |remote: &&RemoteSnapshot| {
        remote.base.is_some() && !all.iter().any(|other| other.is_base_of(remote))
    };
    let matching = all
        .iter()
        .filter(|remote| remote.id.eq_ignore_ascii_case(id.trim()));
    let Some(remote) = matching.min_by_key(lacks_base) else {
        return Ok(None);
    };
    let commit = match remote.commit {
        Some(commit) => {
            project_bucket.bucket.load(repo, remote, commit, &all)?;
            commit
        }
        None => {
            let archive = project_bucket
                .bucket
                .aws
                .download(&project_bucket.bucket.name, &remote.key)?;
            let folder = archived_folder(context);
            let known = context.known_secrets()?;
            let tree = repo
                .tree_of_archive(archive.as_file(), &folder, &known)
                .map_err(|error| Failure::refused(format!("cannot use {}: {error}", remote.key)))?;
            repo.commit_snapshot(tree, remote.created)?
        }
    };
    repo.save_snapshot_ref(&remote.id, commit)?;
    Ok(Some(commit))
}

/// Removes these snapshots from the bucket. Any other snapshot that depends on one of them is
/// uploaded again first.
pub fn remove(context: &Context, to_remove: &[RemoteSnapshot]) -> Result<()> {
    let Some(name) = bucket_name(&context.config.settings)?.filter(|_| !to_remove.is_empty())
    else {
        return Ok(());
    };
    let bucket = Bucket {
        aws: aws(context)?,
        name: name.into(),
    };
    let mut folders = BTreeMap::<_, HashSet<_>>::new();
    for remote in to_remove {
        folders
            .entry(&remote.folder)
            .or_default()
            .insert(remote.id.as_str());
    }
    folders
        .iter()
        .try_for_each(|(folder, ids)| bucket.remove(&context.repo, folder, ids))
}
