//! Tells beforehand whether a patch would still merge with the user's files.

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;

use crate::flow::Result;
use crate::flow::context::Project;

/// A task's patch: the change from its snapshot to its commit.
#[derive(Clone, Copy)]
pub struct Patch {
    pub snapshot: CommitId,
    pub commit: CommitId,
}

/// Returns, for each patch, the paths in which it conflicts with the working tree as it is now.
///
/// This is only a forecast, and applying makes the real merge. So a patch that cannot be compared,
/// because a file is unreadable or a filter fails, has no conflicts here and hides no other's.
pub fn conflicts(project: &Project, patches: &[Patch]) -> Result<Vec<Vec<RepoPath>>> {
    if patches.is_empty() {
        return Ok(Vec::new());
    }
    let repo = &project.repo;
    let mut forecaster = repo.forecaster()?;
    let mut compare = |patch: &Patch| {
        forecaster.conflicts(repo.tree_of(patch.snapshot)?, repo.tree_of(patch.commit)?)
    };
    Ok(patches
        .iter()
        .map(|patch| compare(patch).unwrap_or_default())
        .collect())
}
