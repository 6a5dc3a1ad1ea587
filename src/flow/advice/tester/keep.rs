//! Adds the generated tests to the patch when the user asks. They pass the gate like any other
//! file.

use ftl_core::domain::change::Change;
use ftl_core::domain::task::{State, Task};
use ftl_core::trusted::gate::Gate;
use ftl_repo::tasks::Stored;

use crate::flow::context::{Context, Project};
use crate::flow::records::finish;
use crate::flow::{Failure, Result, cloud};

/// Returns the files of the task's generated tests, each as a change that adds it.
pub fn generated_files(project: &Project, task: &Task) -> Result<Vec<Change>> {
    let repo = &project.repo;
    let tree = repo.tree_of(task.generated.as_ref().map(|tests| tests.commit))?;
    Ok(repo.stored_changes(&repo.diff(repo.empty_tree(), tree)?)?)
}

/// Adds the generated tests to a pending task's patch, and saves the task.
pub fn keep_tests(context: &Context, stored: &mut Stored) -> Result<()> {
    let task = &mut stored.task;
    let name = task.name.clone();
    let state = task.state;
    match &task.generated {
        None => {
            return Err(Failure::refused(format!("`{name}` has no generated tests"))
                .hint(format!("`ftl test {name}` asks the tester for some")));
        }
        Some(tests) if tests.kept && state != State::Pending => return Ok(()),
        Some(_) if state != State::Pending => {
            return Err(Failure::refused(format!(
                "`{name}` is {state}, so the tests cannot be added to its patch"
            )));
        }
        Some(_) => add_to_patch(context, task)?,
    }
    Ok(context.repo.save_task(stored)?)
}

/// Adds kept tests to the patch again after a follow-up. The new patch comes from the agent's
/// workspace, which never had them.
pub fn keep_again(context: &Context, task: &mut Task) -> Result<()> {
    let is_pending = task.state == State::Pending;
    match &mut task.generated {
        Some(tests) if tests.kept && is_pending => {
            tests.kept = false;
            add_to_patch(context, task)
        }
        _ => Ok(()),
    }
}

fn add_to_patch(context: &Context, task: &mut Task) -> Result<()> {
    let repo = &context.repo;
    let patched = repo.tree_of(task.commit.unwrap_or(task.snapshot))?;
    let mut additions = Vec::new();
    let tests_tree = repo.tree_of(task.generated.as_ref().map(|tests| tests.commit))?;
    for file in generated_files(context, task)? {
        match repo.view(patched).get(&file.path)? {
            None => additions.push(file),
            present if present == repo.view(tests_tree).get(&file.path)? => {}
            Some(_) => {
                return Err(Failure::refused(format!(
                    "the generated tests were not kept: the patch already has a different {}",
                    file.path
                )));
            }
        }
    }
    if !additions.is_empty() {
        let gate_context = context.current_gate_context()?;
        let base = repo.base(repo.tree_of(task.snapshot)?, &task.left_out)?;
        let (patch, tree) =
            repo.checked_tree(&Gate::new(&base, &gate_context)?, patched, additions)??;
        if let Some(withheld) = patch.withheld().first() {
            let path = &withheld.path;
            let rule = &withheld.rule;
            return Err(Failure::refused(format!(
                "the generated tests were not kept: the gate withholds {path} [{rule}]"
            )));
        }
        let mut findings = patch.findings().to_vec();
        cloud::check_with_guardrail(context, &gate_context.known, patch.kept(), &mut findings);
        task.findings.extend(findings);
        finish::record_tree(repo, task, tree)?;
    }
    if let Some(tests) = &mut task.generated {
        tests.kept = true;
    }
    Ok(())
}
