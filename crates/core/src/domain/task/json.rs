//! What `--json` prints for a task.
//!
//! Scripts depend on it, so keys may be added but none may be renamed or removed. Its version is
//! independent of the stored record's.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::round::Decision;
use super::{
    Activity, Admissible, Applied, Approval, ChangedPath, LeftOut, Outcome, ResumeState, Round,
    State, Task, Usage,
};
use crate::domain::advice::{Advice, GeneratedTests};
use crate::domain::budget::Budget;
use crate::domain::choice::Backend;
use crate::domain::id::{CommitId, TaskName, Token};
use crate::domain::path::RepoPath;
use crate::domain::test_run::TestRun;
use crate::domain::verdict::{Denied, Finding, Withheld};

const VERSION: u32 = 1;

/// A task as `--json` prints it, in this order. [`Task`] and [`Round`] explain the fields.
#[derive(Serialize)]
pub struct TaskJson<'a> {
    version: u32,
    #[serde(rename = "task")]
    name: &'a TaskName,
    state: State,
    branch: Option<&'a str>,
    approval: Option<&'a Approval>,
    applied: Option<&'a Applied>,
    base: Option<CommitId>,
    snapshot: CommitId,
    commit: Option<CommitId>,
    changes: &'a [ChangedPath],
    findings: &'a [Finding],
    tests: &'a [TestRun],
    prompt: &'a str,
    follow_ups: &'a [String],
    carried: &'a [RepoPath],
    advice: Option<&'a Advice>,
    generated: Option<&'a GeneratedTests>,
    #[serde(skip_serializing_if = "Option::is_none")]
    from_branch: Option<CommitId>,
    sandbox: Backend,
    outcome: Option<Outcome>,
    exit_code: Option<i32>,
    withheld: &'a [Withheld],
    denied: &'a [Denied],
    timings_ms: &'a BTreeMap<String, u64>,
    id: &'a Token,
    created: Timestamp,
    agent: Option<&'a str>,
    summary: Option<&'a str>,
    left_out: &'a [LeftOut],
    admissible: &'a [Admissible],
    usage: Option<Usage>,
    model: Option<&'a str>,
    folder: Option<&'a RepoPath>,
    replaced: &'a [CommitId],
    earlier: Vec<TaskJson<'a>>,
    attempt: Option<u32>,
    #[serde(rename = "sitting")]
    resume: &'a ResumeState,
    #[serde(skip_serializing_if = "Option::is_none")]
    activity: Option<Activity>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    unresolved: &'a [RepoPath],
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<&'a str>,
    #[serde(skip_serializing_if = "Budget::is_unlimited")]
    budget: Budget,
    #[serde(skip_serializing_if = "Option::is_none")]
    after: Option<&'a TaskName>,
}

impl<'a> TaskJson<'a> {
    pub fn of(task: &'a Task) -> Self {
        // The patterns name every field, so that one which is added to the task cannot be forgotten.
        let Task {
            name,
            round,
            sandbox,
            outcome,
            exit_code,
            withheld,
            denied,
            timings_ms,
            id,
            created,
            agent,
            summary,
            left_out,
            admissible,
            usage,
            model,
            folder,
            replaced,
            earlier,
            attempt,
            resume,
            answer,
            budget,
            after,
            live,
        } = task;
        let Round {
            decision,
            base,
            snapshot,
            commit,
            changes,
            findings,
            tests,
            prompt,
            follow_ups,
            carried,
            advice,
            generated,
            from_branch,
            before_turn: _,
            unresolved,
        } = round;
        let Decision {
            state: _,
            branch,
            approval,
            applied,
        } = decision;
        Self {
            version: VERSION,
            name,
            state: task.shown_state(),
            branch: branch.as_deref(),
            approval: approval.as_ref(),
            applied: applied.as_ref(),
            base: *base,
            snapshot: *snapshot,
            commit: *commit,
            changes,
            findings,
            tests,
            prompt,
            follow_ups,
            carried,
            advice: advice.as_ref(),
            generated: generated.as_ref(),
            from_branch: *from_branch,
            sandbox: *sandbox,
            outcome: *outcome,
            exit_code: *exit_code,
            withheld,
            denied,
            timings_ms,
            id,
            created: *created,
            agent: agent.as_deref(),
            summary: summary.as_deref(),
            left_out,
            admissible,
            usage: *usage,
            model: model.as_deref(),
            folder: folder.as_ref(),
            replaced,
            earlier: earlier.iter().map(Self::of).collect(),
            attempt: *attempt,
            resume,
            activity: live.map(|live| live.activity),
            unresolved,
            answer: answer.as_deref(),
            budget: *budget,
            after: after.as_ref().map(|stacked| &stacked.task),
        }
    }

    /// The array that is printed for several tasks.
    pub fn of_each(tasks: &'a [Task]) -> Vec<Self> {
        tasks.iter().map(Self::of).collect()
    }
}
