//! Copies a running task with its programs, for `ftl fork --live`.

use ftl_core::domain::id::{TaskName, Token};
use ftl_core::domain::task::{State, Task, TaskRecord};
use ftl_sandbox::store::TaskStore;
use ftl_sandbox::{Keep, backend, discard};

use super::ask_supervisor;
use crate::flow::context::Context;
use crate::flow::exec::screen::Picture;
use crate::flow::supervisor::messages::Inspection;
use crate::flow::supervisor::transcript;
use crate::flow::task::live_copy::{CopiedTurn, LiveCopy};
use crate::flow::task::{self, attempts};
use crate::flow::{Failure, Result};

/// The saved copies of one running turn. Each needs a turn of its own in order to go on.
pub struct SavedCopies {
    pub copies: Vec<LiveCopy>,
    /// Whether the turn is the task's agent, as opposed to a plain command.
    pub is_agent: bool,
    pub picture: Option<Picture>,
}

/// Has the task's supervisor save `count` copies of it, which get the first free numbers.
pub fn save_copies(context: &Context, name: &TaskName, count: u32) -> Result<SavedCopies> {
    let original = task::find_running_or_idle(context, name)?.task;
    require_copyable(&original)?;
    let names = attempts::free_names(context, &original.name, count)?;
    let tasks = context.home.home().tasks();
    let mut stores = Vec::new();
    let mut fill = || {
        for _ in 0..count {
            stores.push(TaskStore::create(&tasks, &Token::random()?)?);
        }
        let ids = stores.iter().map(|store| store.id().clone()).collect();
        let answer = ask_supervisor(context, &original, Inspection::Copies(ids))?;
        let answer = answer.map_err(|cause| {
            Failure::refused(format!("cannot copy `{name}` while it runs: {cause}")).hint(format!(
                "once it has ended, `ftl fork {name}` copies its files"
            ))
        })?;
        let turn: CopiedTurn = serde_json::from_slice(&answer)?;
        let copied =
            Task::from(TaskRecord::parse(turn.record.as_bytes()).map_err(Failure::refused)?);
        let originals_store = TaskStore::of_running_task(&tasks, &original.id)?;
        let mut forks = Vec::new();
        for (name, store) in names.iter().zip(&stores) {
            let fork = attempts::renamed(context, &copied, name.clone(), store.id().clone())?;
            attempts::prepare_like(&originals_store, store, &fork)?;
            transcript::copy(&context.home, &original.id, &fork.id)?;
            forks.push(fork);
        }
        Ok((turn, forks))
    };
    let (turn, forks) = match fill() {
        Ok(filled) => filled,
        Err(failure) => {
            // What cannot be removed now goes with the next `ftl gc`.
            stores
                .into_iter()
                .for_each(|store| drop(discard(store, Keep::Nothing)));
            return Err(failure);
        }
    };
    let copy = |(task, store)| LiveCopy {
        task,
        store: Some(store),
        authority: turn.authority.clone(),
    };
    Ok(SavedCopies {
        copies: forks.into_iter().zip(stores).map(copy).collect(),
        is_agent: turn.is_agent,
        picture: turn.picture,
    })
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
