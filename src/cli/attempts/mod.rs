//! Commands for several attempts at one task.

mod compare;
mod fork;

use std::num::NonZeroUsize;
use std::sync::Arc;

use ftl_core::domain::event::Reporter;
use ftl_core::domain::id::TaskName;
use ftl_core::domain::task::{Task, TaskJson};

use super::task::leaving::{self, Printed};
use super::task::start::{ReviewFlags, exit_of};
use crate::flow::Result;
use crate::flow::context::{Context, Invocation};
use crate::flow::failure::Exit;
use crate::flow::task::{self, Request, TurnObserver};
use crate::ui;
use crate::ui::attempts::ParallelProgress;

/// The commands that fork tasks and compare attempts.
#[derive(clap::Subcommand)]
pub enum Command {
    Fork(fork::Arguments),
    Compare(compare::Arguments),
}

pub fn run(invocation: &Invocation, command: Command) -> Result<Exit> {
    match command {
        Command::Fork(arguments) => fork::run(invocation, arguments),
        Command::Compare(arguments) => compare::run(invocation, arguments).map(|()| Exit::Done),
    }
}

impl TurnObserver for ParallelProgress {
    fn reporter(&self, index: usize) -> Arc<dyn Reporter> {
        self.reporter_of(index)
    }

    fn named(&self, index: usize, name: &TaskName) {
        self.name(index, name.as_str());
    }

    fn ended(&self, index: usize, result: std::result::Result<&Task, &str>) {
        self.end(index, result);
    }
}

/// Runs the attempts, then ranks them. Returns the highest of their exit codes.
pub fn run_and_rank(
    context: &Context,
    requests: Vec<Request>,
    jobs: Option<NonZeroUsize>,
    after: &ReviewFlags,
) -> Result<Exit> {
    let board = ParallelProgress::new(requests.len(), after.output(context));
    let view = board.clone();
    let printed = if after.json {
        Printed::JsonArray
    } else {
        Printed::Names
    };
    let permit = leaving::permit(&context.invocation, printed, move || view.close());
    let results = task::side_by_side(context, requests, jobs, &board)?;
    drop(permit);
    if context.invocation.is_detached() {
        return Ok(Exit::Done);
    }
    let mut tasks = Vec::new();
    let mut exits = Vec::new();
    let mut explained = Vec::new();
    for result in results {
        match result {
            Ok(stored) => {
                exits.push(exit_of(&stored.task));
                tasks.push(stored.task);
            }
            Err(failure) => {
                exits.push(failure.exit);
                // Attempts often fail for one reason, so the same hints are printed only once.
                if !explained.contains(&failure.hints) {
                    super::explain(&failure);
                    explained.push(failure.hints);
                }
            }
        }
    }
    let exit = exits
        .into_iter()
        .max_by_key(|&exit| exit as u8)
        .unwrap_or(Exit::Done);
    if after.json {
        ui::json(&TaskJson::of_each(&tasks))?;
    }
    let names: Vec<_> = tasks.into_iter().map(|task| task.name).collect();
    let is_interactive = after.wants_review() && exit != Exit::Interrupted;
    compare::after_attempts(context, &names, is_interactive)?;
    Ok(exit)
}
