//! Makes sure that the gate can search the agent's commits for every real value that the agent had.

use std::collections::BTreeSet;
use std::{fs, io};

use serde::Deserialize;

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::Task;
use ftl_sandbox::store::TaskStore;

use crate::flow::context::Context;
use crate::flow::{Failure, Result};

/// The part of a sandbox's `SecretsGiven` that has the digests of the real values which entered it.
#[derive(Deserialize)]
struct Given {
    passed: BTreeSet<String>,
}

/// Refuses if the sandbox was given a real value that this process does not have. The run searched
/// only the final patch for it, so a commit on the way could still hold it.
pub fn require_known(context: &Context, task: &Task, store: &TaskStore) -> Result<()> {
    let path = store.path("secrets.json");
    let given: Given = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        read => serde_json::from_slice(&read.at(&path)?).at(&path)?,
    };
    if given.passed.is_empty() {
        return Ok(());
    }
    let env_files = context.repo.env_files(&context.repo.survey()?)?;
    let vault = context.task_vault(&env_files, None, Some(&task.resume.seed))?;
    let passed_now = BTreeSet::from_iter(vault.passed_digests());
    let is_known =
        |digest: &String| passed_now.contains(digest.as_str()) || vault.is_now_shadowed(digest);
    if given.passed.iter().all(is_known) {
        return Ok(());
    }
    Err(Failure::refused(
        "its sandbox had a real value that is no longer set, so they cannot be searched for it",
    )
    .hint(
        "set the variables of `agent_env`, and those with `pass`, as they were when the task ran",
    ))
}
