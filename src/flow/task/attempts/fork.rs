//! Copies a task: its record, its workspace, and its agent's home with the packages and the
//! conversation. Processes are copied only by `background/live_fork.rs`.

use jiff::Timestamp;

use ftl_core::domain::id::{TaskName, Token};
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::Task;
use ftl_guest::protocol::Area;
use ftl_sandbox::session::Session;
use ftl_sandbox::store::{SEED, TaskStore};
use ftl_sandbox::{Runner, Usage};

use super::copy_changes::copy_changes;
use crate::flow::access::audit::{self, AuditEvent};
use crate::flow::context::{Context, Project};
use crate::flow::records::{crash_notes, proof, register, tasks};
use crate::flow::supervisor::transcript;
use crate::flow::task::sandbox::discard_after;
use crate::flow::task::sandbox::env_files::first_versions;
use crate::flow::task::{self, naming};
use crate::flow::workspace::launch::{is_behind, open_bare};
use crate::flow::{Failure, Result};

/// A task's sandbox, open for reading.
struct Original {
    store: TaskStore,
    runner: Runner,
    session: Session,
}

/// Makes `count` copies of a task, and names them with the first free numbers.
pub fn fork(context: &Context, name: &TaskName, count: u32) -> Result<Vec<Task>> {
    let stored = task::find_own(context, name)?;
    let name = &stored.task.name;
    let mut task = stored.task.clone();
    task.live = None;
    let names = free_names(context, name, count)?;
    let open = |store| -> Result<_> {
        let runner = Runner::probe(&context.config.settings.sandbox_options(Some(task.sandbox)))?;
        let session = open_bare(context, &runner, &store, Usage::Reading)?;
        Ok(Original {
            store,
            runner,
            session,
        })
    };
    let store = tasks::open_store(context, &task)?;
    // If a turn ran since the record was read, the copies would get the record of one turn and the
    // files of another.
    if !context.repo.is_current(&stored)? {
        return Err(Failure::refused(format!("`{name}` changed just now")).hint("try again"));
    }
    let store = store.filter(|_| !task.has_outgrown_workspace());
    if let Some(store) = &store
        && is_behind(context, store)?
    {
        return Err(
            Failure::refused(format!("the sandbox of `{name}` lost its latest files")).hint(
                format!("`ftl run --continue {name} -- true` makes a new one from its patch"),
            ),
        );
    }
    let original = store.map(open).transpose()?;

    let forks = task::start_new_patch(context, &mut task).and_then(|()| {
        let copy = |name| {
            let fork = renamed(context, &task, name, Token::random()?)?;
            let fork = create(context, original.as_ref(), fork)?;
            transcript::copy(&context.home, &task.id, &fork.id, u64::MAX)?;
            Ok(fork)
        };
        names.into_iter().map(copy).collect()
    });
    if let Some(original) = original {
        original.session.close();
    }
    forks
}

/// Returns the first `count` numbers that are free after `name`, each with the name that it gives.
pub fn free_names(project: &Project, name: &TaskName, count: u32) -> Result<Vec<(u32, TaskName)>> {
    let taken = project.repo.taken_names()?;
    let names = (1..).map(|number| Ok((number, naming::full_name(name, Some(number))?)));
    let names =
        names.filter(|found| !matches!(found, Ok((_, name)) if naming::is_taken(name, &taken)));
    names.take(count as usize).collect()
}

/// Returns a fork of `task` that has this number, name and id. It is not recorded yet.
pub fn renamed(
    project: &Project,
    task: &Task,
    (number, name): (u32, TaskName),
    id: Token,
) -> Result<Task> {
    let mut fork = task.clone();
    fork.name = name;
    fork.attempt = Some(number);
    fork.id = id;
    fork.created = Timestamp::now();
    // The fork needs its own proofs of the approvals that it builds on, because the original's are
    // removed with the original.
    for round in &mut fork.earlier {
        round.id = fork.id.clone();
        proof::keep(project, round)?;
    }
    Ok(fork)
}

/// Creates one fork. Its record is written last, so that no task ever has half a workspace.
fn create(project: &Project, original: Option<&Original>, fork: Task) -> Result<Task> {
    let stored = match original {
        None => register::register(project, fork, true)?,
        Some(original) => {
            let store = TaskStore::create(&project.home.home().tasks(), &fork.id)?;
            let copied = copy_sandbox(project, original, &store, &fork);
            match copied.and_then(|()| register::register(project, fork, true)) {
                Ok(stored) => crash_notes::mark_recorded(&store)
                    .map(|()| stored)
                    .at(&store.path(""))?,
                Err(failure) => return Err(discard_after(failure, store)),
            }
        }
    };
    audit::record(project, AuditEvent::Started, &stored.task)?;
    Ok(stored.task)
}

fn copy_sandbox(
    project: &Project,
    original: &Original,
    store: &TaskStore,
    fork: &Task,
) -> Result<()> {
    prepare_like(&original.store, store, fork)?;
    let session = open_bare(project, &original.runner, store, Usage::Work)?;
    let copy = |area| copy_changes(&original.session, &session, area, &original.runner, store);
    let copied = copy(Area::Workspace).and_then(|()| copy(Area::Home));
    session.close();
    copied
}

/// Gives the folder of `fork` the same layers, records and withheld files as the `original` has.
pub fn prepare_like(original: &TaskStore, store: &TaskStore, fork: &Task) -> Result<()> {
    let mut description = original.describe()?;
    let seed = original.path(SEED);
    let mut env_files = Vec::new();
    if description.layers.pop_if(|layer| *layer == seed).is_some() {
        env_files = first_versions(original)?;
    }
    store.prepare(description, &env_files)?;
    original.copy_records_to(store)?;
    let digests = fork
        .admissible
        .iter()
        .filter_map(|file| file.sha256.as_ref());
    for content in digests.filter_map(|digest| original.read_withheld(digest)) {
        store.save_withheld(&content)?;
    }
    Ok(())
}
