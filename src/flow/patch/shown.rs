//! Remembers which commit of a fetched branch the user was shown, so that a fetch between
//! `ftl review` and `ftl approve` cannot get another one approved.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use ftl_core::domain::id::TaskName;
use ftl_core::domain::io_error::IoContext;

use super::fetched::FetchedBranch;
use crate::flow::context::Project;
use crate::flow::records::proof;
use crate::flow::{Failure, Result};

/// The file that holds the commit last shown, for this repository and branch.
fn record_path(project: &Project, name: &TaskName) -> PathBuf {
    let repository = project.repo.common_dir().as_os_str().as_bytes();
    let digest = Sha256::digest([repository, name.as_str().as_bytes()].join(&0));
    proof::folder(project).join(format!("shown-v1-{}", hex::encode(digest)))
}

/// Records that the user has been shown the branch at its present tip.
pub fn note(project: &Project, branch: &FetchedBranch) -> Result<()> {
    let folder = proof::folder(project);
    fs::create_dir_all(&folder).at(&folder)?;
    let path = record_path(project, &branch.name);
    Ok(fs::write(&path, branch.tip.to_string()).at(&path)?)
}

/// Removes the record, once the user has decided on what they were shown.
pub(super) fn forget(project: &Project, name: &TaskName) {
    let _ = fs::remove_file(record_path(project, name));
}

/// Refuses a branch that has moved since the user was shown it.
pub fn require_unmoved(project: &Project, branch: &FetchedBranch) -> Result<()> {
    let path = record_path(project, &branch.name);
    let shown = match fs::read_to_string(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        read => read.at(&path)?,
    };
    let tip = branch.tip.to_string();
    if shown == tip {
        return Ok(());
    }
    let label = &branch.label;
    Err(Failure::refused(format!(
        "`{label}` has moved since you read it: it was at {shown:.12}, and is at {tip:.12}"
    ))
    .hint(format!("read it again with `ftl review {label}`")))
}
