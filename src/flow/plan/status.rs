//! Works out the status of each step of a plan. A coding step's status is read from its task each
//! time, since the user may have approved, rejected or continued the task with another command.

use serde::Serialize;

use ftl_core::domain::plan::Action;
use ftl_core::domain::task::{Outcome, State, Task};

use super::journal::{Journal, JournalStep, StepProgress};
use crate::flow::Result;
use crate::flow::context::Project;
use crate::flow::records::{proof, tasks};

/// The status of a step, as the user sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StepStatus {
    Waiting,
    Running,
    Pending,
    Approved,
    Rejected,
    /// The agent changed nothing.
    Empty,
    /// The task's record was cleaned away.
    Gone,
    Failed,
    Sent,
    Declined,
    /// The message or pull request may have been sent.
    Unknown,
    /// The step depends on one that will never succeed.
    Skipped,
}

impl StepStatus {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Approved | Self::Sent)
    }

    /// Returns whether the step will never succeed, so that those after it must be skipped.
    fn is_dead_end(self) -> bool {
        matches!(
            self,
            Self::Rejected | Self::Empty | Self::Gone | Self::Declined
        )
    }

    /// Returns whether the status is final, so that resuming the plan would not change it.
    pub fn is_concluded(self) -> bool {
        self.is_success() || self.is_dead_end() || self == Self::Skipped
    }
}

impl std::fmt::Display for StepStatus {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(out)
    }
}

/// Returns the status of every step, in the plan's order.
pub fn statuses(project: &Project, journal: &Journal) -> Result<Vec<StepStatus>> {
    let mut statuses = Vec::<StepStatus>::new();
    for (index, entry) in journal.entries.iter().enumerate() {
        let is_cut_off = journal
            .dependencies_of(index)
            .iter()
            .any(|&step| statuses[step].is_dead_end());
        statuses.push(match own_status(project, entry)? {
            StepStatus::Waiting | StepStatus::Failed if is_cut_off => StepStatus::Skipped,
            status => status,
        });
    }
    Ok(statuses)
}

/// Returns a step's status, ignoring the steps that it depends on.
fn own_status(project: &Project, entry: &JournalStep) -> Result<StepStatus> {
    Ok(match (&entry.progress, task_of(project, entry)?) {
        (_, Some(task)) => match task.state {
            State::Running => StepStatus::Running,
            State::Rejected => StepStatus::Rejected,
            State::Approved | State::Applied if proof::exists(project, &task) => {
                StepStatus::Approved
            }
            State::Approved | State::Applied => StepStatus::Gone,
            _ if task.outcome != Some(Outcome::Ok) => StepStatus::Failed,
            State::Pending => StepStatus::Pending,
            State::Empty => StepStatus::Empty,
        },
        (StepProgress::Waiting | StepProgress::Starting { .. }, None) => StepStatus::Waiting,
        (StepProgress::Ran { .. }, None) => StepStatus::Gone,
        (StepProgress::Sending, None) => StepStatus::Unknown,
        (StepProgress::Sent { .. }, None) => StepStatus::Sent,
        (StepProgress::Declined, None) => StepStatus::Declined,
        (StepProgress::Failed { .. }, None) => StepStatus::Failed,
    })
}

/// Returns the task that a coding step started, if it exists. The prompt must match too, since
/// another task may have taken the name before this one was created or after it was cleaned away.
pub fn task_of(project: &Project, entry: &JournalStep) -> Result<Option<Task>> {
    let (Some(name), Action::Code { task: prompt }) = (entry.task(), &entry.step.action) else {
        return Ok(None);
    };
    if project.repo.task(name)?.is_none() {
        return Ok(None);
    }
    let task = tasks::find(project, name)?.task;
    let is_own = task.earlier.first().unwrap_or(&task).prompt == *prompt;
    Ok(is_own.then_some(task))
}
