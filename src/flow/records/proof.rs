//! Proof that a task was started, or approved, on this machine.
//!
//! A task's record is only a ref, which a fetch can bring from anyone. So the proof is kept outside
//! the repository, as an empty file whose name is a digest of what was started or approved.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::Task;

use crate::flow::Result;
use crate::flow::context::Project;

pub fn folder(project: &Project) -> PathBuf {
    project.home.home().path().join("approvals")
}

/// Returns the file name of the task's proof. It does not depend on the repository's path, so that
/// a repository can move.
fn name(task: &Task) -> String {
    match task.approval {
        Some(_) => name_for(json!([task.id, task.snapshot, task.commit, task.approval])),
        None => name_of_start(task),
    }
}

fn name_of_start(task: &Task) -> String {
    name_for(json!([task.id, task.snapshot, task.base]))
}

fn name_for(facts: Value) -> String {
    format!("v1-{}", hex::encode(Sha256::digest(facts.to_string())))
}

/// Writes the proof of the task's approval, or of its start if it has no approval.
pub fn keep(project: &Project, task: &Task) -> Result<()> {
    let folder = folder(project);
    fs::create_dir_all(&folder).at(&folder)?;
    let file = folder.join(name(task));
    Ok(fs::write(&file, "").at(&file)?)
}

/// Removes the proofs of a task's start and of each of its approvals.
pub fn forget(project: &Project, task: &Task) {
    for round in task.rounds() {
        for name in [name(round), name_of_start(round)] {
            let _ = fs::remove_file(folder(project).join(name));
        }
    }
}

pub fn exists(project: &Project, task: &Task) -> bool {
    folder(project).join(name(task)).exists()
}
