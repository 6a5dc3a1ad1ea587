//! How each step stands. A coding step is read from its task each time, since the user may have
//! approved, rejected or continued that with any other command.

use serde::Serialize;

use ftl_core::domain::plan::Action;
use ftl_core::domain::task::{Outcome, State, Task};

use super::journal::{Entry, Journal, Progress};
use crate::flow::Result;
use crate::flow::context::Project;
use crate::flow::records::{proof, tasks};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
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
    /// It may have been sent.
    Unknown,
    /// Something that it depends on will not happen.
    Skipped,
}

impl Status {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Approved | Self::Sent)
    }

    fn is_dead_end(self) -> bool {
        matches!(
            self,
            Self::Rejected | Self::Empty | Self::Gone | Self::Declined
        )
    }

    /// Whether resuming would do nothing about it.
    pub fn is_settled(self) -> bool {
        self.is_success() || self.is_dead_end() || self == Self::Skipped
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(out)
    }
}

pub fn statuses(project: &Project, journal: &Journal) -> Result<Vec<Status>> {
    let mut statuses = Vec::<Status>::new();
    for (index, entry) in journal.entries.iter().enumerate() {
        let is_cut_off = journal
            .before(index)
            .iter()
            .any(|&step| statuses[step].is_dead_end());
        statuses.push(match own_status(project, entry)? {
            Status::Waiting | Status::Failed if is_cut_off => Status::Skipped,
            status => status,
        });
    }
    Ok(statuses)
}

fn own_status(project: &Project, entry: &Entry) -> Result<Status> {
    Ok(match (&entry.progress, task_of(project, entry)?) {
        (_, Some(task)) => match task.state {
            State::Running => Status::Running,
            State::Rejected => Status::Rejected,
            State::Approved | State::Applied if proof::exists(project, &task) => Status::Approved,
            State::Approved | State::Applied => Status::Gone,
            _ if task.outcome != Some(Outcome::Ok) => Status::Failed,
            State::Pending => Status::Pending,
            State::Empty => Status::Empty,
        },
        (Progress::Waiting | Progress::Starting { .. }, None) => Status::Waiting,
        (Progress::Ran { .. }, None) => Status::Gone,
        (Progress::Sending, None) => Status::Unknown,
        (Progress::Sent { .. }, None) => Status::Sent,
        (Progress::Declined, None) => Status::Declined,
        (Progress::Failed { .. }, None) => Status::Failed,
    })
}

/// Another task may have taken the name, before the step's own was made or after it was cleaned.
pub fn task_of(project: &Project, entry: &Entry) -> Result<Option<Task>> {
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
