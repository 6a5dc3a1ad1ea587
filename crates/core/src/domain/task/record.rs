//! The stored form of a task: `task.json`, and the heading that the record's commit message repeats.
//!
//! Every record that a release has written must still load. So a key keeps its name and meaning,
//! and a new key is an `Option` or has a default. The version rises only where an older FTL would
//! misread the record, and only for the records that it would misread.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::round::Decision;
use super::{
    Admissible, Applied, Approval, ChangedPath, LeftOut, Outcome, ResumeState, Round, StackedOn,
    State, Task, Usage,
};
use crate::domain::advice::{Advice, GeneratedTests};
use crate::domain::budget::Budget;
use crate::domain::choice::Backend;
use crate::domain::id::{CommitId, TaskName, Token};
use crate::domain::path::RepoPath;
use crate::domain::test_run::{TestResult, TestRun};
use crate::domain::verdict::{Denied, Finding, Level, Withheld};

/// The version of a record that any release can read.
const FIRST_VERSION: u32 = 1;
/// The version of a record in which a round has `from_branch`. An FTL that knows only the first
/// version would add up the rounds that such a round replaces.
const BRANCH_ROUND_VERSION: u32 = 2;
/// A record with a higher version than this is refused.
const NEWEST_VERSION: u32 = BRANCH_ROUND_VERSION;
const MAX_TITLE_LETTERS: usize = 120;

/// Exactly what `task.json` holds, in its order. [`Task`] and [`Round`] explain the fields.
#[derive(Debug, Serialize, Deserialize)]
pub struct TaskRecord {
    version: u32,
    #[serde(rename = "task")]
    name: TaskName,
    state: State,
    branch: Option<String>,
    approval: Option<Approval>,
    applied: Option<Applied>,
    base: Option<CommitId>,
    snapshot: CommitId,
    commit: Option<CommitId>,
    changes: Vec<ChangedPath>,
    findings: Vec<Finding>,
    tests: Vec<TestRun>,
    prompt: String,
    follow_ups: Vec<String>,
    carried: Vec<RepoPath>,
    advice: Option<Advice>,
    generated: Option<GeneratedTests>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    from_branch: Option<CommitId>,
    sandbox: Backend,
    outcome: Option<Outcome>,
    exit_code: Option<i32>,
    withheld: Vec<Withheld>,
    denied: Vec<Denied>,
    timings_ms: BTreeMap<String, u64>,
    id: Token,
    created: Timestamp,
    agent: Option<String>,
    summary: Option<String>,
    left_out: Vec<LeftOut>,
    admissible: Vec<Admissible>,
    usage: Option<Usage>,
    model: Option<String>,
    folder: Option<RepoPath>,
    #[serde(default)]
    replaced: Vec<CommitId>,
    earlier: Vec<TaskRecord>,
    attempt: Option<u32>,
    #[serde(rename = "sitting")]
    resume: ResumeState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    before_turn: Option<CommitId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unresolved: Vec<RepoPath>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    answer: Option<String>,
    #[serde(default, skip_serializing_if = "Budget::is_unlimited")]
    budget: Budget,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    after: Option<StackedOn>,
}

/// Why a `task.json` cannot be loaded.
#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("it has format {0}, from a newer FTL; upgrade this one")]
    Newer(u32),
    #[error(transparent)]
    Damaged(serde_json::Error),
}

/// The lowest version that can hold `task`, so that older releases read as many records as they can.
fn version_for(task: &Task) -> u32 {
    if task.rounds().any(|round| round.from_branch.is_some()) {
        BRANCH_ROUND_VERSION
    } else {
        FIRST_VERSION
    }
}

impl TaskRecord {
    /// Reads a `task.json`. One from a newer FTL is reported as such, whether or not its other keys
    /// make sense to this one.
    pub fn parse(json: &[u8]) -> Result<Self, RecordError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let record = serde_json::from_slice::<Self>(json);
        let version = match &record {
            Ok(record) => record.version,
            Err(_) => serde_json::from_slice(json).map_or(0, |Versioned { version }| version),
        };
        if version > NEWEST_VERSION {
            return Err(RecordError::Newer(version));
        }
        record.map_err(RecordError::Damaged)
    }

    /// The patterns name every field, so that one which is added to the task cannot be forgotten.
    fn with_version(task: Task, version: u32) -> Self {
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
            live: _,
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
            before_turn,
            unresolved,
        } = round;
        let Decision {
            state,
            branch,
            approval,
            applied,
        } = decision;
        // Only the outermost version is ever checked, and it covers the earlier rounds.
        let nested = |round: Task| Self::with_version(round, FIRST_VERSION);
        Self {
            version,
            name,
            state,
            branch,
            approval,
            applied,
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
            earlier: earlier.into_iter().map(nested).collect(),
            attempt,
            resume,
            before_turn,
            unresolved,
            answer,
            budget,
            after,
        }
    }
}

impl From<Task> for TaskRecord {
    fn from(task: Task) -> Self {
        let version = version_for(&task);
        Self::with_version(task, version)
    }
}

impl From<TaskRecord> for Task {
    fn from(record: TaskRecord) -> Self {
        let TaskRecord {
            version: _,
            name,
            state,
            branch,
            approval,
            applied,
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
            before_turn,
            unresolved,
            answer,
            budget,
            after,
        } = record;
        let decision = Decision {
            state,
            branch,
            approval,
            applied,
        };
        let round = Round {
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
            before_turn,
            unresolved,
        };
        Self {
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
            earlier: earlier.into_iter().map(Self::from).collect(),
            attempt,
            resume,
            answer,
            budget,
            after,
            live: None,
        }
    }
}

/// What a list of tasks shows of one. The record's commit message holds it as JSON, so that a list
/// need not read every `task.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heading {
    /// The version of the record that this heading belongs to.
    version: u32,
    #[serde(rename = "task")]
    pub name: TaskName,
    pub state: State,
    pub files: usize,
    pub created: Timestamp,
    /// How the prompt starts.
    pub title: String,
    pub id: Token,
    pub snapshot: CommitId,
    pub commit: Option<CommitId>,
    pub outcome: Option<Outcome>,
    /// The worst result among the task's test runs.
    pub tests: Option<TestResult>,
    /// Whether a block keeps the patch from being approved as it is.
    pub is_blocked: bool,
    pub usage: Option<Usage>,
}

impl Heading {
    pub fn of(task: &Task) -> Self {
        let first_line = task.prompt.lines().next().unwrap_or_default();
        Self {
            version: version_for(task),
            name: task.name.clone(),
            state: task.state,
            files: task.changes.len(),
            created: task.created,
            title: first_line.chars().take(MAX_TITLE_LETTERS).collect(),
            id: task.id.clone(),
            snapshot: task.snapshot,
            commit: task.commit,
            outcome: task.outcome,
            tests: [TestResult::Failed, TestResult::NotRun, TestResult::Passed]
                .into_iter()
                .find(|&result| task.tests.iter().any(|run| run.result == result)),
            is_blocked: task
                .findings
                .iter()
                .any(|found| found.level == Level::Block),
            usage: task.usage,
        }
    }

    /// Reads a heading, unless it is damaged, lacks a key, or belongs to a record from a newer FTL.
    pub fn parse(json: &str) -> Option<Self> {
        let heading: Self = serde_json::from_str(json).ok()?;
        (heading.version <= NEWEST_VERSION).then_some(heading)
    }
}
