//! Names a new task, and decides what its first record holds.

use std::collections::BTreeSet;

use jiff::Timestamp;

use ftl_core::domain::choice::Backend;
use ftl_core::domain::id::{CommitId, TaskName, Token};
use ftl_core::domain::task::{NewTask, Task};
use ftl_core::domain::verdict::Level;
use ftl_core::trusted::gate::{Gate, GateContext};
use ftl_core::trusted::known::KnownSecrets;
use ftl_repo::snapshot::CapturedTree;

use super::Request;
use crate::flow::context::Project;
use crate::flow::exec::work::Work;
use crate::flow::records::register::name_taken;
use crate::flow::{Failure, Result};

/// What a new task's first record holds besides the request and the captured files.
pub struct Draft {
    pub id: Token,
    pub sandbox: Backend,
    pub created: Timestamp,
    pub snapshot: CommitId,
    pub prompt: String,
}

/// Returns the request's text in a form that is safe to record. It must hold no secret, because the
/// record is a git object, and a name made from the text becomes a branch.
pub fn prompt(
    project: &Project,
    work: &Work,
    snapshot: CommitId,
    gate_context: &GateContext,
) -> Result<String> {
    let repo = &project.repo;
    let prompt = work.description(&gate_context.known.with_guesses(&repo.masked_values()?));
    let base = repo.base(repo.tree_of(snapshot)?, &[])?;
    // The real values have been masked, so what is left to find is a shadow.
    let findings = Gate::new(&base, gate_context)?.check_message(prompt.as_bytes());
    if findings.iter().any(|finding| finding.level != Level::Warn) {
        return Ok("Task whose text holds a credential".into());
    }
    Ok(prompt)
}

pub fn new_task(
    project: &Project,
    request: &Request,
    draft: Draft,
    captured: &CapturedTree,
) -> Task {
    let mut task = Task::new(NewTask {
        name: request
            .name
            .clone()
            .unwrap_or_else(|| TaskName::slug(&draft.prompt)),
        id: draft.id,
        created: draft.created,
        sandbox: draft.sandbox,
        base: captured.head,
        snapshot: draft.snapshot,
        left_out: captured.left_out.clone(),
        prompt: draft.prompt,
        agent: request.work.agent().map(|agent| agent.name().into()),
        model: request.work.model().map(String::from),
        folder: Some(project.repo.prefix().clone()).filter(|folder| !folder.is_root()),
        attempt: request.attempt,
    });
    task.budget = request.budget;
    task
}

/// Returns `stem`, followed by the attempt's number if there is one.
pub fn full_name(stem: &TaskName, attempt: Option<u32>) -> Result<TaskName> {
    let too_long = |_| Failure::usage(format!("`{stem}` is too long a name to add a number to"));
    attempt.map_or(Ok(stem.clone()), |number| {
        stem.numbered(number).map_err(too_long)
    })
}

pub fn is_taken(name: &TaskName, taken: &BTreeSet<String>) -> bool {
    taken.contains(&name.as_str().to_lowercase())
}

/// Refuses a name that holds a secret, because the name becomes a branch, which may be pushed.
pub fn refuse_secret_name(request: &Request, known: &KnownSecrets) -> Result<()> {
    match &request.name {
        Some(name) if known.mask(name.as_str()) != name.as_str() => {
            Err(Failure::usage("the task's name holds a secret")
                .hint("choose another --name, or leave it out"))
        }
        _ => Ok(()),
    }
}

/// Fails if the user chose a name that is taken.
pub fn check_chosen_name(request: &Request, taken: &BTreeSet<String>) -> Result<()> {
    let Some(stem) = &request.name else {
        return Ok(());
    };
    match full_name(stem, request.attempt)? {
        name if is_taken(&name, taken) => Err(name_taken(&name)),
        _ => Ok(()),
    }
}

/// Adds each attempt's number to its name. If any name is taken, every name that the user did not
/// choose first gets the same random suffix.
pub fn assign_final_names(
    tasks: Vec<(&Request, &mut Task)>,
    taken: BTreeSet<String>,
) -> Result<()> {
    let clashes =
        |task: &Task| full_name(&task.name, task.attempt).is_ok_and(|name| is_taken(&name, &taken));
    let suffix = tasks
        .iter()
        .any(|(_, task)| clashes(task))
        .then(Token::random)
        .transpose()?;
    for (request, task) in tasks {
        if let Some(suffix) = suffix.as_ref().filter(|_| request.name.is_none()) {
            task.name = task.name.with_suffix(suffix);
        }
        task.name = full_name(&task.name, task.attempt)?;
    }
    Ok(())
}
