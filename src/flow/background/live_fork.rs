//! Copies a running task with its programs, for `ftl fork --live`.

use std::sync::Arc;

use ftl_core::domain::id::{TaskName, Token};
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::{State, Task, TaskRecord};
use ftl_sandbox::backend;
use ftl_sandbox::store::TaskStore;

use super::ask_supervisor;
use crate::flow::context::Context;
use crate::flow::interrupt::InterruptAllGuard;
use crate::flow::supervisor::messages::Inspection;
use crate::flow::supervisor::queue;
use crate::flow::task::live_copy::{CopiedTurn, LiveCopy, UnusedStore};
use crate::flow::task::{self, attempts};
use crate::flow::{Failure, Result};

/// Has the task's supervisor save `count` copies of it, which get the first free numbers. Each needs
/// a turn of its own in order to go on.
pub fn save_copies(context: &Context, name: &TaskName, count: u32) -> Result<Vec<LiveCopy>> {
    let original = task::find_running_or_idle(context, name)?.task;
    require_copyable(&original)?;
    require_places(context, count)?;
    let names = attempts::free_names(context, &original.name, count)?;
    let tasks = context.home.home().tasks();
    // The supervisor goes on writing whatever happens here, so the folders must be removed after it.
    let interrupts = InterruptAllGuard::start().doing("handle signals")?;
    let ids = (0..count).map(|_| Token::random());
    let ids = ids.collect::<std::result::Result<Vec<_>, _>>()?;
    let create = |id| Ok(UnusedStore(Some(TaskStore::create(&tasks, id)?)));
    let stores = ids.iter().map(create).collect::<Result<Vec<_>>>()?;

    let answer = ask_supervisor(context, &original, Inspection::Copies(ids.clone()))?;
    let answer = answer.map_err(|cause| {
        Failure::refused(format!("cannot copy `{name}` while it runs: {cause}")).hint(format!(
            "once it has ended, `ftl fork {name}` copies its files"
        ))
    })?;
    let turn: Arc<CopiedTurn> = Arc::new(serde_json::from_slice(&answer)?);
    let copied = Task::from(TaskRecord::parse(turn.record.as_bytes()).map_err(Failure::refused)?);
    let originals_store = TaskStore::of_running_task(&tasks, &original.id)?;
    let mut copies = Vec::new();
    for ((name, id), store) in names.into_iter().zip(ids).zip(stores) {
        let task = attempts::renamed(context, &copied, name, id)?;
        if let Some(store) = &store.0 {
            attempts::prepare_like(&originals_store, store, &task)?;
        }
        let of = turn.clone();
        copies.push(LiveCopy { task, of, store });
    }
    if interrupts.was_interrupted() {
        return Err(Failure::interrupted());
    }
    Ok(copies)
}

fn require_copyable(task: &Task) -> Result<()> {
    let name = &task.name;
    let sandbox = task.sandbox;
    if !backend::named(sandbox).is_some_and(|one| one.capabilities().is_virtual_machine) {
        return Err(Failure::usage(format!(
            "`{name}` is a task under {sandbox}, and only the sandbox `vm` can copy running programs"
        ))
        .hint("start the task with `--sandbox vm`, or leave out --live to copy its files"));
    }
    if task.state != State::Running {
        return Err(
            Failure::refused(format!("`{name}` has no programs running"))
                .hint(format!("`ftl fork {name}` copies its files")),
        );
    }
    Ok(())
}

/// Fails unless `max_running` has a place for each copy, since a copy cannot wait in a queue.
fn require_places(context: &Context, count: u32) -> Result<()> {
    let Some(most) = context.config.settings.max_running else {
        return Ok(());
    };
    let taken = queue::held_in(context.home.home(), queue::MACHINE).len();
    let free = most.get().saturating_sub(taken);
    if free < count as usize {
        return Err(Failure::refused(format!(
            "`max_running` is {most}, which leaves room for {free} of the {count} copies"
        ))
        .hint("make fewer, stop a task, or raise that setting"));
    }
    Ok(())
}
