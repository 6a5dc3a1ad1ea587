//! Lists snapshots, both in local repositories and in the S3 bucket.

use std::path::Path;

use jiff::Timestamp;

use ftl_core::domain::id::CommitId;
use ftl_repo::Repo;
use ftl_repo::tasks::{Snapshot, snapshots_in};

use crate::config::home::{Home, ProjectHome};
use crate::flow::cloud::snapshots::{self as bucket, RemoteSnapshot};
use crate::flow::context::{Invocation, Project};
use crate::flow::{Failure, Result};

/// One snapshot, which may be local, in the bucket, or both.
pub struct ListedSnapshot {
    pub id: String,
    /// None for an archive that the Python FTL put in the bucket.
    pub commit: Option<CommitId>,
    pub project: String,
    pub created: Timestamp,
    pub(super) is_local: bool,
    pub(super) remote: Option<RemoteSnapshot>,
}

impl ListedSnapshot {
    fn local(project: &str, snapshot: Snapshot) -> Self {
        Self {
            id: snapshot.id,
            commit: Some(snapshot.commit),
            project: project.into(),
            created: snapshot.created,
            is_local: true,
            remote: None,
        }
    }
}

/// Returns the snapshots of this project, or of all known ones if `everywhere`, oldest first. If
/// the bucket cannot be listed, it also returns why.
pub fn list(
    invocation: &Invocation,
    everywhere: bool,
) -> Result<(Vec<ListedSnapshot>, Option<Failure>)> {
    let here = Project::here(invocation);
    let mut listed = Vec::new();
    let here = if everywhere {
        for known in Home::locate()?.all_projects().into_iter().flatten() {
            if !known.is_gone() {
                listed.extend(local(known.root(), known.git_dir())?);
            }
        }
        here.ok()
    } else {
        let here = here?;
        listed = list_local(&here)?;
        Some(here)
    };
    let added = here.map(|project| add_bucket(&mut listed, &project, everywhere));
    listed.sort_by_key(|snapshot| snapshot.created);
    Ok((listed, added.and_then(Result::err)))
}

/// Returns the snapshots in the project's repository.
pub(super) fn list_local(project: &Project) -> Result<Vec<ListedSnapshot>> {
    let repo = &project.repo;
    local(repo.root(), repo.common_dir())
}

fn local(root: &Path, git_dir: &Path) -> Result<Vec<ListedSnapshot>> {
    let root = &root.display().to_string();
    let found = snapshots_in(git_dir)?.into_iter();
    Ok(found
        .map(|found| ListedSnapshot::local(root, found))
        .collect())
}

/// Merges the bucket's snapshots into `listed`.
pub(super) fn add_bucket(
    listed: &mut Vec<ListedSnapshot>,
    project: &Project,
    everywhere: bool,
) -> Result<()> {
    for remote in bucket::list(&project.load_context()?, everywhere)? {
        match listed.iter_mut().find(|known| known.id == remote.id) {
            Some(known) => known.remote = Some(remote),
            None => listed.push(ListedSnapshot {
                id: remote.id.clone(),
                commit: remote.commit,
                project: remote.project.clone(),
                created: remote.created,
                is_local: false,
                remote: Some(remote),
            }),
        }
    }
    Ok(())
}

/// Opens every project that FTL has run in and that still exists.
pub fn known_projects(invocation: &Invocation, home: &Home) -> Vec<Result<Project>> {
    let open = |repo: Result<Repo>| Ok(Project::for_repo(repo?, home, invocation));
    known_repos(home).into_iter().map(open).collect()
}

/// The repositories of [`known_projects`].
pub(super) fn known_repos(home: &Home) -> Vec<Result<Repo>> {
    let open = |known: ProjectHome| {
        let git_dir = known.git_dir();
        // The working tree that was used last may have been a linked one, since removed.
        let mut roots = [Some(known.root()), git_dir.parent()].into_iter();
        let repo = roots.find_map(|root| {
            let repo = Repo::discover(Some(root?)).ok()?;
            (repo.common_dir() == git_dir).then_some(repo)
        });
        repo.ok_or_else(|| {
            Failure::refused(format!("cannot read the tasks of {}", git_dir.display()))
                .hint("run a task in one of its working trees, then this command again")
        })
    };
    let mut known = home.all_projects();
    known.retain(|known| !known.as_ref().is_ok_and(ProjectHome::is_gone));
    known.into_iter().map(|known| open(known?)).collect()
}
