//! Takes several turns at once, each on a thread and in a sandbox of its own.

use std::num::NonZeroUsize;
use std::sync::Arc;

use ftl_core::domain::event::Reporter;
use ftl_core::domain::id::TaskName;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::Task;
use ftl_core::domain::thread::join_scoped;
use ftl_repo::tasks::Stored;

use super::advisers::SharedAdvisers;
use super::queueing::AttemptPlace;
use super::steps::{self, HeadStart};
use super::turn::Turn;
use super::{Request, prepare, prune_after};
use crate::flow::context::Context;
use crate::flow::interrupt::InterruptAllGuard;
use crate::flow::{Failure, Result};

/// How many turns run at once by default. Agents mostly wait for their model, so the limit is
/// memory rather than cores.
const DEFAULT_JOBS: usize = 16;

/// Receives the progress of each request, identified by its index in the list.
pub trait TurnObserver: Sync {
    fn reporter(&self, index: usize) -> Arc<dyn Reporter>;
    fn named(&self, index: usize, name: &TaskName);
    /// Called with the finished task, or with the message of its failure.
    fn ended(&self, index: usize, result: std::result::Result<&Task, &str>);
}

/// Takes a turn for each request, and returns the results in the same order.
///
/// If any new task cannot be prepared, the whole call fails before a task starts. After that, one
/// task's failure does not affect the others. Ctrl-C stops the running tasks, which keep their
/// work, and starts no more.
pub fn side_by_side(
    context: &Context,
    requests: Vec<Request>,
    jobs: Option<NonZeroUsize>,
    observer: &dyn TurnObserver,
) -> Result<Vec<Result<Stored>>> {
    let places = AttemptPlace::all(requests.len(), jobs.map_or(DEFAULT_JOBS, NonZeroUsize::get));
    let turns = requests.into_iter().enumerate();
    let turns = turns.map(|(index, request)| Turn::new(context, request, observer.reporter(index)));
    let mut turns = turns.collect::<Result<Vec<_>>>()?;
    let mut new: Vec<_> = turns
        .iter_mut()
        .filter(|turn| turn.task_so_far().is_none())
        .collect();
    let mut prepared = prepare::all(context, &mut new)?.into_iter();

    let mut waiting = Vec::new();
    for (index, (mut turn, place)) in turns.into_iter().zip(places).enumerate() {
        turn.attempt_place = Some(place);
        let is_new = turn.task_so_far().is_none();
        let prepared = is_new.then(|| prepared.next()).flatten();
        let new = prepared.as_ref().map(|prepared| &prepared.task);
        if let Some(task) = new.or(turn.task_so_far()) {
            observer.named(index, &task.name);
        }
        let head_start = HeadStart {
            prepared,
            sandbox: None,
        };
        waiting.push((index, turn, head_start));
    }

    let interrupts = InterruptAllGuard::start().doing("handle signals")?;
    let shared = SharedAdvisers::default();
    let take = |context: Context, (index, mut turn, head_start)| {
        let result = if interrupts.was_interrupted() {
            Err(Failure::interrupted())
        } else {
            steps::take_turn(&context, &mut turn, head_start, &shared, None)
        };
        let outcome = result.as_ref().map(|stored| &stored.task);
        observer.ended(index, outcome.map_err(|failure| &*failure.message));
        // This may let FTL go into the background, so it comes after a failure has been shown.
        drop(turn);
        result
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        let start = |one| {
            let context = context.clone();
            scope.spawn(|| take(context, one))
        };
        let threads: Vec<_> = waiting.into_iter().map(start).collect();
        threads.into_iter().map(join_scoped).collect()
    });
    for (index, result) in results.iter().enumerate() {
        if let Ok(stored) = result {
            prune_after(context, stored, &*observer.reporter(index));
        }
    }
    Ok(results)
}
