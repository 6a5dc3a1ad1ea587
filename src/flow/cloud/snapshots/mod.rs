//! Snapshots in S3. Unless `snapshot_backend` is `s3`, there are none.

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
use self::key::TOP;
use super::bucket_name;
use super::identity::{self, Identity};
use crate::flow::context::account::aws;
use crate::flow::context::{Context, Project};
use crate::flow::{Failure, Result};

pub use self::key::Remote;
pub use self::upload::Upload;

/// In the folder of an `origin`, this and a project's name tell a shallow clone where to look.
const SIGNPOST: &str = "see-v1-";

/// One project's part of the bucket.
struct ProjectBucket {
    bucket: Bucket,
    identity: Identity,
}

impl ProjectBucket {
    fn open(project: &Project, bucket: &str) -> Result<Self> {
        let aws = aws(project)?;
        let name = bucket.into();
        let bucket = Bucket { aws, name };
        let mut identity = Identity::of(&project.repo)?;
        if let (None, Some(origin)) = (&identity.root, &identity.origin) {
            let prefix = format!("{TOP}{origin}/{SIGNPOST}");
            let signposts = bucket.aws.objects(&bucket.name, &prefix)?;
            let newest = signposts.iter().max_by_key(|object| object.modified);
            identity.root =
                newest.and_then(|object| Some(object.key.strip_prefix(&prefix)?.into()));
        }
        Ok(Self { bucket, identity })
    }

    fn of(context: &Context) -> Result<Option<Self>> {
        bucket_name(&context.config.settings)?
            .map(|name| Self::open(context, name))
            .transpose()
    }

    fn store(&self, repo: &Repo, snapshot: &Snapshot) -> Result<()> {
        if let (Some(root), Some(origin)) = (&self.identity.root, &self.identity.origin) {
            self.bucket
                .touch(&format!("{TOP}{origin}/{SIGNPOST}{root}"))?;
        }
        self.bucket
            .store(repo, self.identity.own(), snapshot)
            .map(drop)
    }

    fn folders(&self, context: &Context) -> BTreeSet<String> {
        let folder = context.repo.root().join(archived_folder(context).as_path());
        let archives = identity::of_folder(folder.components().as_path());
        self.identity.all().cloned().chain([archives]).collect()
    }

    fn own(&self, context: &Context) -> Result<Vec<Remote>> {
        let mut all = Vec::new();
        for folder in self.folders(context) {
            all.extend(self.bucket.list(Some(&folder))?.snapshots);
        }
        Ok(all)
    }
}

/// The Python FTL took the folder of the `.ftlconfig` for the project.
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

/// Oldest first. Uploads that failed before are tried again first.
pub fn list(context: &Context, all_projects: bool) -> Result<Vec<Remote>> {
    let Some(shelf) = ProjectBucket::of(context)? else {
        return Ok(Vec::new());
    };
    let sent = upload::send_waiting(context, &shelf);
    let mut all = match all_projects {
        true => shelf.bucket.list(None)?.snapshots,
        false => shelf.own(context)?,
    };
    sent.unwrap_or_else(|failure| context.invocation.warnings.add(upload::not_sent(&failure)));
    let folders = shelf.folders(context);
    for one in all.iter_mut().filter(|one| folders.contains(&one.folder)) {
        one.project = context.repo.root().display().to_string();
    }
    all.sort_by(|one, other| (one.created, &one.id).cmp(&(other.created, &other.id)));
    // A cleaning that was stopped can leave one snapshot in two forms.
    all.dedup_by(|one, other| (&one.id, &one.folder) == (&other.id, &other.folder));
    Ok(all)
}

/// Makes one of this project's snapshots in the bucket a local one.
pub fn fetch(context: &Context, id: &str) -> Result<Option<CommitId>> {
    let Some(shelf) = ProjectBucket::of(context)? else {
        return Ok(None);
    };
    let repo = &context.repo;
    let all = shelf.own(context)?;
    let is_stranded =
        |one: &&Remote| one.base.is_some() && !all.iter().any(|other| other.is_base_of(one));
    let namesakes = all
        .iter()
        .filter(|one| one.id.eq_ignore_ascii_case(id.trim()));
    let Some(remote) = namesakes.min_by_key(is_stranded) else {
        return Ok(None);
    };
    let commit = match remote.commit {
        Some(commit) => shelf
            .bucket
            .load(repo, remote, commit, &all)
            .map(|()| commit)?,
        None => {
            let archive = shelf.bucket.aws.download(&shelf.bucket.name, &remote.key)?;
            let folder = archived_folder(context);
            let known = context.known_secrets()?;
            let tree = repo
                .tree_of_archive(archive.as_file(), &folder, &known)
                .map_err(|error| Failure::refused(format!("cannot use {}: {error}", remote.key)))?;
            repo.commit_snapshot(tree, remote.created)?
        }
    };
    repo.name_snapshot(&remote.id, commit)?;
    Ok(Some(commit))
}

/// A snapshot that stays, and depends on one that goes, is first stored anew.
pub fn remove(context: &Context, doomed: &[Remote]) -> Result<()> {
    let Some(name) = bucket_name(&context.config.settings)?.filter(|_| !doomed.is_empty()) else {
        return Ok(());
    };
    let bucket = Bucket {
        aws: aws(context)?,
        name: name.into(),
    };
    let mut folders = BTreeMap::<_, HashSet<_>>::new();
    for one in doomed {
        folders
            .entry(&one.folder)
            .or_default()
            .insert(one.id.as_str());
    }
    folders
        .iter()
        .try_for_each(|(folder, ids)| bucket.remove(&context.repo, folder, ids))
}
