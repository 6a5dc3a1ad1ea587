//! Works out which task a typed name means.

use ftl_core::domain::id::TaskName;

use crate::flow::context::Project;
use crate::flow::{Failure, Result};

const MAX_LISTED: usize = 20;

/// Returns the name of the one task that starts with `typed`, which is no task's whole name. Returns
/// None if there is no such task, or if `typed` is the whole name of a branch.
pub fn complete(project: &Project, typed: &TaskName) -> Result<Option<TaskName>> {
    let repo = &project.repo;
    let mut names = repo.task_names()?;
    names.retain(|name| name.as_str().starts_with(typed.as_str()));
    if names.is_empty()
        || names.contains(typed)
        || repo.branch_tip(typed)?.is_some()
        || !repo.fetched_branches(typed, None)?.is_empty()
    {
        return Ok(None);
    }
    if names.len() > 1 {
        let count = names.len();
        return Err(Failure::usage(format!(
            "`{typed}` is ambiguous: {count} tasks start with it"
        ))
        .details(names.iter().take(MAX_LISTED))
        .hint("type more of the name"));
    }
    Ok(names.pop())
}

pub fn unknown(name: &TaskName) -> Failure {
    Failure::usage(format!("there is no task named `{name}`")).hint("`ftl list` shows them all")
}
