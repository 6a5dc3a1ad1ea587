//! The ways to run a task: once, in a conversation, or side by side with others.
//!
//! Each of them goes through `steps.rs`, which follows one turn from request to pending commit.

mod advisers;
mod agent;
mod agent_setup;
mod attachment;
pub mod attempts;
mod briefing;
mod ending;
mod extras;
mod follow_up;
pub mod live_copy;
mod naming;
pub mod own_setup;
pub mod preload;
mod prepare;
pub mod prompt_parts;
mod queueing;
pub mod revise;
mod sandbox;
mod saved_conversation;
mod side_by_side;
mod stacking;
mod steps;
mod turn;
mod visits;

use std::sync::Arc;
use std::time::Duration;

use gix::ObjectId;

use ftl_core::domain::budget::Budget;
use ftl_core::domain::choice::Backend;
use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::id::{CommitId, TaskName, Token};
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::Task;
use ftl_repo::tasks::Stored;

use self::advisers::SharedAdvisers;
use self::live_copy::LiveCopy;
use self::sandbox::Sandbox;
use self::steps::HeadStart;
use self::turn::Turn;
use super::context::Context;
use super::exec::work::Work;
use super::interrupt::InterruptAllGuard;
use super::storage::prune;
use super::{Failure, Result};

pub use self::attachment::Attachment;
pub use self::follow_up::{find_for_follow_up, find_own, find_running_or_idle, start_new_patch};
pub use self::side_by_side::{TurnObserver, side_by_side};

/// What the user asks of one turn.
pub struct Request {
    pub work: Work,
    /// The files that an agent gets with this request.
    pub attachments: Vec<Attachment>,
    /// The name that the user chose. An attempt's name is this followed by its number.
    pub name: Option<TaskName>,
    pub attempt: Option<u32>,
    /// The task that this turn follows up, if any.
    pub continues: Option<TaskName>,
    /// What to start from, if not the working tree.
    pub from: Option<StartingPoint>,
    /// The task to wait for, and whose result to start from.
    pub after: Option<TaskName>,
    pub sandbox: Option<Backend>,
    pub timeout: Option<Duration>,
    /// Whether to start without the packages that earlier tasks installed.
    pub is_fresh: bool,
    pub runs_tests: bool,
    /// The limits that flags have set.
    pub budget: Budget,
    /// The id that a new task gets, if the caller needs it beforehand.
    pub id: Option<Token>,
    /// The copy of a running turn that this turn goes on with, in place of starting its `work`.
    pub copy: Option<LiveCopy>,
}

/// What a task starts from in place of HEAD and the working tree.
#[derive(Clone, Copy)]
pub struct StartingPoint {
    pub head: CommitId,
    pub tree: ObjectId,
}

impl StartingPoint {
    /// Returns the commit that `revision` names, without any uncommitted work.
    pub fn at(context: &Context, revision: &str) -> Result<Self> {
        let head = context.repo.resolve(revision)?.ok_or_else(|| {
            Failure::usage(format!("`{revision}` is not a commit of this repository"))
                .hint("give --from a branch, a tag or a commit's id; `git fetch` brings a remote's")
        })?;
        let tree = context.repo.tree_of(head)?;
        Ok(Self { head, tree })
    }
}

impl Request {
    pub fn new(work: Work) -> Self {
        Self {
            work,
            attachments: Vec::new(),
            name: None,
            attempt: None,
            continues: None,
            from: None,
            after: None,
            sandbox: None,
            timeout: None,
            is_fresh: false,
            runs_tests: true,
            budget: Budget::default(),
            id: None,
            copy: None,
        }
    }
}

/// Takes one turn, and ends its sandbox.
pub fn run(context: &Context, request: Request, reporter: Arc<dyn Reporter>) -> Result<Stored> {
    run_alone(context, request, reporter, None)
}

/// Keeps a task's sandbox up between turns. No process of the agent's outlives a turn, so the files
/// stay as they were collected.
///
/// It holds the lock on the task's folder, so close it before approving or rejecting. The sandbox
/// dies with the thread that took the turn.
#[derive(Default)]
pub struct Conversation {
    sandbox: Option<Sandbox>,
    task: Option<TaskName>,
}

impl Conversation {
    /// Takes one turn, in the sandbox of the previous turn if that can be reused.
    pub fn take_turn(
        &mut self,
        context: &Context,
        request: Request,
        reporter: Arc<dyn Reporter>,
    ) -> Result<Stored> {
        // The caller survives Ctrl-C, so without this guard one that came before the agent started
        // would be lost.
        let _interrupts = InterruptAllGuard::start().doing("handle signals")?;
        run_alone(context, request, reporter, Some(self))
    }

    /// Returns the task of the last turn, even if that turn failed after the task was recorded.
    pub fn task(&self) -> Option<&TaskName> {
        self.task.as_ref()
    }

    /// Ends the sandbox. The task stays as it is.
    pub fn close(&mut self) {
        self.sandbox = None;
    }

    /// Makes `task` the one that this conversation is about.
    fn set_task(&mut self, task: &Task) -> &mut Self {
        self.task = Some(task.name.clone());
        self
    }
}

/// Takes a turn while no other turn runs, and then prunes old tasks.
fn run_alone(
    context: &Context,
    request: Request,
    reporter: Arc<dyn Reporter>,
    mut conversation: Option<&mut Conversation>,
) -> Result<Stored> {
    let sandbox = conversation.as_mut().and_then(|conversation| {
        conversation.task = request.continues.clone();
        conversation.sandbox.take()
    });
    let mut turn = Turn::new(context, request, reporter.clone())?;
    let head_start = HeadStart {
        prepared: None,
        sandbox,
    };
    let stored = steps::take_turn(
        context,
        &mut turn,
        head_start,
        &SharedAdvisers::default(),
        conversation,
    )?;
    drop(turn);
    prune_after(context, &stored, &*reporter);
    Ok(stored)
}

fn prune_after(context: &Context, stored: &Stored, reporter: &dyn Reporter) {
    if let Err(failure) = prune::after_run(context, stored.task.sandbox) {
        let cause = failure.message;
        reporter.report(Event::Warning(format!(
            "old tasks were not pruned: {cause}"
        )));
    }
}
