//! A task as FTL works with it.
//!
//! A task has three forms, so that changing one cannot change another by accident:
//!
//! - [`Task`] is the working state. It cannot be serialised.
//! - [`TaskRecord`] is what `refs/ftl/tasks/` stores.
//! - [`TaskJson`] is what `--json` prints.
//!
//! The small values in this file, such as [`Approval`], appear in all three. Their keys are part of
//! both formats.

pub mod follow_ups;
#[cfg(test)]
mod format_tests;
mod json;
mod life;
mod record;
mod round;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::advice::GeneratedTests;
use super::budget::Budget;
use super::choice::Backend;
use super::id::{CommitId, TaskName, Token};
use super::path::RepoPath;
use super::verdict::{Denied, Withheld};

pub use self::json::TaskJson;
pub use self::life::{Landing, NewTask, WrongState};
pub use self::record::{Heading, RecordError, TaskRecord};
pub use self::round::Round;

/// A task and its current round. Through `Deref`, the round's fields read as the task's own.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub name: TaskName,
    round: Round,
    pub sandbox: Backend,
    /// None while the task runs.
    pub outcome: Option<Outcome>,
    pub exit_code: Option<i32>,
    pub withheld: Vec<Withheld>,
    pub denied: Vec<Denied>,
    pub timings_ms: BTreeMap<String, u64>,

    /// Names the task's folder in `$FTL_HOME`.
    pub id: Token,
    pub created: Timestamp,
    /// None when a plain command ran.
    pub agent: Option<String>,
    /// The agent's final message, or why the last turn failed.
    pub summary: Option<String>,
    /// The final message of the last agent that ended well, whatever has run since.
    pub answer: Option<String>,
    /// The user's files that were left out of the snapshot, other than `.ftlignore` matches.
    pub left_out: Vec<LeftOut>,
    pub admissible: Vec<Admissible>,
    /// What the agent reported, summed over all turns.
    pub usage: Option<Usage>,

    /// The model that the user chose for the agent.
    pub model: Option<String>,
    /// The folder that the agent starts in. None for the project's root.
    pub folder: Option<RepoPath>,
    /// Each `commit` that a follow-up replaced, oldest first. They are kept because an agent can
    /// undo its own work.
    pub replaced: Vec<CommitId>,
    /// The task as it stood at each approval that a follow-up came after, oldest first. Such a
    /// follow-up starts a new patch: its `snapshot` is the approved `commit`, its `base` the
    /// approved tip, and its `prompt` its own text.
    pub earlier: Vec<Task>,
    /// Its number among several attempts or forks.
    pub attempt: Option<u32>,
    pub resume: ResumeState,
    /// The limits that flags have set for this task. They outrank the `budget` setting.
    pub budget: Budget,
    pub after: Option<StackedOn>,
    /// What a supervisor is doing with the task right now. It is never stored.
    pub live: Option<Live>,
}

/// The task whose result a task started from, with `--after`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackedOn {
    pub task: TaskName,
    pub id: Token,
    /// The snapshot at the bottom of the stack, which is the last that holds no agent's work.
    pub snapshot: CommitId,
}

/// The state of a task that has a supervisor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Live {
    pub activity: Activity,
    /// Whether a turn is queued or runs detached. The task then counts as running until the tests
    /// of its last turn have ended.
    pub is_in_background: bool,
}

/// What a running task is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    Queued,
    Working,
    /// It waits for the user.
    Waiting,
    Testing,
}

impl Deref for Task {
    type Target = Round;

    fn deref(&self) -> &Round {
        &self.round
    }
}

impl DerefMut for Task {
    fn deref_mut(&mut self) -> &mut Round {
        &mut self.round
    }
}

/// What a follow-up has to know of the task's sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResumeState {
    /// The commit that the workspace held before the agent touched it.
    pub checkout: CommitId,
    /// The token that shadows are derived from. A fork keeps its original's, because its files and
    /// conversation contain those shadows.
    pub seed: Token,
    /// The part of `usage` that the agent's present conversation took.
    pub spent: Usage,
}

/// The tokens and money that were spent on models.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// None if no model that was called has a price.
    pub dollars: Option<f64>,
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let costs = self.dollars.into_iter().chain(other.dollars);
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            // JSON has no infinity.
            dollars: costs.reduce(|one, other| (one + other).clamp(0.0, f64::MAX)),
        }
    }
}

impl std::fmt::Display for Usage {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let input = self.input_tokens;
        let output = self.output_tokens;
        write!(out, "{input} tokens in, {output} out")?;
        self.dollars
            .map_or(Ok(()), |dollars| write!(out, ", ${dollars:.4}"))
    }
}

/// Where a round stands. `life.rs` has the transitions between these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Pending,
    Empty,
    Approved,
    Applied,
    Rejected,
}

/// How the agent or command ended in the last turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    Failed,
    Timeout,
    Interrupted,
    Crashed,
}

/// One file of a patch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedPath {
    pub path: RepoPath,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<RepoPath>,
}

/// What a patch does to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Added,
    Modified,
    Deleted,
    Renamed,
}

/// A file of the user's that the snapshot lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftOut {
    pub path: RepoPath,
    pub reason: Omission,
}

/// Why a file was left out of the snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Omission {
    TooLarge,
    KeyFile,
    HoldsSecret,
    NestedRepository,
    FtlHome,
    Unreadable,
}

/// A withheld change that `approve --allow` can still admit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admissible {
    pub path: RepoPath,
    /// The content's digest, which also names its copy in the task's folder. None for a deletion.
    pub sha256: Option<String>,
    pub executable: bool,
}

/// What the user approved in one round.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    /// The branch's tip just after the approval.
    pub tip: CommitId,
    /// `commit` as it was before anything was skipped or admitted.
    pub proposed: Option<CommitId>,
    pub allowed: Vec<RepoPath>,
    pub skipped: Vec<RepoPath>,
}

/// The working tree on either side of an apply, recorded before any file is touched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub before: CommitId,
    pub after: CommitId,
}

impl Task {
    /// Returns all the requests for the current patch: the prompt and its follow-ups.
    pub fn brief(&self) -> String {
        let asked = [&self.prompt].into_iter().chain(&self.follow_ups);
        asked.map(String::as_str).collect::<Vec<_>>().join("\n\n")
    }

    /// The state that users see, in which a task in the background runs until all its work is done.
    pub fn shown_state(&self) -> State {
        match self.live {
            Some(live) if live.is_in_background => State::Running,
            _ => self.state,
        }
    }

    /// The snapshot that holds only what the user made or approved. It differs from `snapshot` for
    /// a task that is stacked on another.
    pub fn users_snapshot(&self) -> CommitId {
        let stacked = self.after.as_ref();
        stacked.map_or(self.snapshot, |stacked| stacked.snapshot)
    }

    /// The earlier rounds and the present one, oldest first.
    pub fn rounds(&self) -> impl DoubleEndedIterator<Item = &Self> {
        self.earlier.iter().chain([self])
    }

    /// The approved rounds whose changes add up to the branch, oldest first.
    pub fn branch_rounds(&self) -> Vec<&Self> {
        let approved = self.rounds().filter(|round| round.approval.is_some());
        let mut rounds: Vec<_> = approved.collect();
        let first = rounds.iter().rposition(|round| round.from_branch.is_some());
        rounds.split_off(first.unwrap_or_default())
    }

    /// Whether the approved change came from the branch after the workspace was made, so that the
    /// workspace lacks it.
    pub fn has_outgrown_workspace(&self) -> bool {
        self.from_branch.is_some()
            && self.from_branch == self.approved_tip()
            && self.commit != Some(self.resume.checkout)
    }

    /// Copies the results of the tests and the reviewer from another copy of this task, to the
    /// round that they judged. Returns false if a follow-up, an edit or a sync has changed that
    /// round since.
    pub fn take_results_of(&mut self, tested: &Self) -> bool {
        let number = tested.earlier.len();
        let round = if number == self.earlier.len() {
            Some(self)
        } else {
            self.earlier.get_mut(number)
        };
        let is_same_turn = |round: &&mut Self| {
            round.state != State::Running
                && round.follow_ups == tested.follow_ups
                && round.replaced == tested.replaced
        };
        let Some(round) = round.filter(is_same_turn) else {
            return false;
        };
        round.tests = tested.tests.clone();
        round.advice = tested.advice.clone();
        round.timings_ms = tested.timings_ms.clone();
        // Only the record that has the patch can say whether that includes the generated tests.
        if !round.generated.as_ref().is_some_and(|tests| tests.kept) {
            round.generated = tested.generated.clone();
        }
        true
    }

    pub fn start_folder(&self) -> RepoPath {
        self.folder.clone().unwrap_or_else(RepoPath::root)
    }

    /// Returns every commit that the record names. The record's ref protects them from `git gc`.
    pub fn commits(&self) -> Vec<CommitId> {
        let mut commits = vec![self.snapshot, self.resume.checkout];
        commits.extend(self.commit.iter().chain(&self.base).chain(&self.replaced));
        commits.extend(self.from_branch.iter().chain(&self.before_turn));
        commits.push(self.users_snapshot());
        if let Some(approval) = &self.approval {
            commits.extend(approval.proposed.iter().chain([&approval.tip]));
        }
        if let Some(applied) = &self.applied {
            commits.extend([applied.before, applied.after]);
        }
        commits.extend(self.generated.iter().flat_map(GeneratedTests::commits));
        commits.extend(self.earlier.iter().flat_map(Self::commits));
        commits.sort();
        commits.dedup();
        commits
    }
}

/// Implements `Display` for each of these enums, with the same word that JSON uses.
macro_rules! display_as_json {
    ($($kind:ty),*) => {$(
        impl std::fmt::Display for $kind {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(out)
            }
        }
    )*};
}
display_as_json!(Activity, State, Outcome, Status, super::verdict::Level);
