//! Writes the first record of a task, which claims its name.

use ftl_core::domain::id::{TaskName, Token};
use ftl_core::domain::task::Task;
use ftl_repo::RepoError;
use ftl_repo::tasks::Stored;

use crate::flow::context::Project;
use crate::flow::{Failure, Result};

/// Records a new task under its name. If the name is taken, this fails when the user chose the
/// name, and otherwise adds a random suffix.
pub fn register(project: &Project, mut task: Task, is_name_chosen: bool) -> Result<Stored> {
    super::proof::keep(project, &task)?;
    let wanted = task.name.clone();
    loop {
        match project.repo.create_task(task.clone()) {
            Err(RepoError::Raced(_)) if is_name_chosen => return Err(name_taken(&wanted)),
            Err(RepoError::Raced(_)) => task.name = wanted.with_suffix(&Token::random()?),
            other => return Ok(other?),
        }
    }
}

pub fn name_taken(name: &TaskName) -> Failure {
    Failure::usage(format!(
        "there already is a task or an ftl/ branch named `{name}`"
    ))
    .hint("choose another --name, or leave it out")
}
