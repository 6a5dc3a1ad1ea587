//! The life of a task, as one state machine. Every change of state goes through `State::after`.
//!
//! ```text
//!               ┌──── follow-up ────┐
//!               ▼                   │
//!  start ─▶ Running ─▶ Pending or Empty ─▶ Approved ◀─ undo ── Applied
//!               │           │       ▲        │  └──── apply ───▶ │
//!               └▶ Rejected ◀       └─────── new round ──────────┘
//! ```
//!
//! A round is one patch with its review. A follow-up or an edit to an approved task starts a new
//! round, and the finished one moves to `Task::earlier`. An edit or a sync leaves a round pending
//! or empty.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Applied, Approval, LeftOut, ResumeState, Round, State, Task, Usage};
use crate::domain::budget::Budget;
use crate::domain::choice::Backend;
use crate::domain::id::{CommitId, TaskName, Token};
use crate::domain::path::RepoPath;

/// Something that happens to a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Transition {
    StartTurn,
    EndTurn {
        has_patch: bool,
    },
    /// Changes the patch without a turn: by hand, or by a sync.
    Revise {
        has_patch: bool,
    },
    Approve,
    Reject,
    Apply,
    Undo,
    /// Sets an approved round aside, to make room for a follow-up.
    StartRound,
    /// Replaces the round with the task's branch, as the user has changed it.
    Renew,
}

/// The task's state does not allow what was asked.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{name}` is already {state}")]
pub struct WrongState {
    pub name: TaskName,
    pub state: State,
}

/// What is known of a task before its first turn.
pub struct NewTask {
    pub name: TaskName,
    pub id: Token,
    pub created: Timestamp,
    pub sandbox: Backend,
    pub base: Option<CommitId>,
    pub snapshot: CommitId,
    pub left_out: Vec<LeftOut>,
    pub prompt: String,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub folder: Option<RepoPath>,
    pub attempt: Option<u32>,
}

impl State {
    /// The next state, or none if this state does not allow the transition.
    fn after(self, transition: Transition) -> Option<Self> {
        use State::{Applied, Approved, Empty, Pending, Rejected, Running};
        match (self, transition) {
            (Pending | Empty, Transition::StartTurn) => Some(Running),
            (Running, Transition::EndTurn { has_patch: true }) => Some(Pending),
            (Running, Transition::EndTurn { has_patch: false }) => Some(Empty),
            (Pending | Empty, Transition::Revise { has_patch: true }) => Some(Pending),
            (Pending | Empty, Transition::Revise { has_patch: false }) => Some(Empty),
            // An empty task may have withheld binaries that the approval admits.
            (Pending | Empty, Transition::Approve) => Some(Approved),
            (Running | Pending | Empty | Rejected, Transition::Reject) => Some(Rejected),
            (Approved | Applied, Transition::Apply) => Some(Applied),
            (Approved | Applied, Transition::Undo) => Some(Approved),
            (Approved | Applied, Transition::StartRound) => Some(Empty),
            (Empty | Rejected, Transition::Renew) => Some(Empty),
            _ => None,
        }
    }
}

impl Task {
    /// A task whose first turn is running.
    pub fn new(new: NewTask) -> Self {
        Self {
            name: new.name,
            round: Round {
                prompt: new.prompt,
                ..Round::new(State::Running, new.base, new.snapshot)
            },
            sandbox: new.sandbox,
            outcome: None,
            exit_code: None,
            withheld: Vec::new(),
            denied: Vec::new(),
            timings_ms: BTreeMap::new(),
            id: new.id.clone(),
            created: new.created,
            agent: new.agent,
            summary: None,
            answer: None,
            left_out: new.left_out,
            admissible: Vec::new(),
            usage: None,
            model: new.model,
            folder: new.folder,
            replaced: Vec::new(),
            earlier: Vec::new(),
            attempt: new.attempt,
            resume: ResumeState {
                checkout: new.snapshot,
                seed: new.id,
                spent: Usage::default(),
            },
            budget: Budget::default(),
            after: None,
            live: None,
        }
    }

    /// The state that `transition` leads to.
    fn next_state(&self, transition: Transition) -> Result<State, WrongState> {
        self.state.after(transition).ok_or_else(|| WrongState {
            name: self.name.clone(),
            state: self.state,
        })
    }

    fn advance(&mut self, transition: Transition) -> Result<(), WrongState> {
        self.round.decision.state = self.next_state(transition)?;
        Ok(())
    }

    /// Starts a follow-up in the present round.
    pub fn start_turn(&mut self, prompt: String) -> Result<(), WrongState> {
        self.advance(Transition::StartTurn)?;
        if self.prompt.is_empty() {
            self.prompt = prompt;
        } else {
            self.follow_ups.push(prompt);
            self.before_turn = Some(self.commit.unwrap_or(self.snapshot));
        }
        self.outcome = None;
        self.exit_code = None;
        self.summary = None;
        self.tests.clear();
        self.advice = None;
        Ok(())
    }

    /// Ends the running turn with the patch that `commit` holds, if any.
    pub fn end_turn(&mut self) -> Result<(), WrongState> {
        let has_patch = self.commit.is_some();
        self.advance(Transition::EndTurn { has_patch })
    }

    /// Accepts the patch that `commit` now holds, which no turn made. What the tests and the
    /// reviewer said was about another patch, so it is dropped.
    pub fn revise(&mut self) -> Result<(), WrongState> {
        let has_patch = self.commit.is_some();
        self.advance(Transition::Revise { has_patch })?;
        self.tests.clear();
        self.advice = None;
        Ok(())
    }

    /// Goes back to the approved round before, if the present one leaves nothing to decide on.
    pub fn drop_empty_round(&mut self) {
        let adds_nothing = |round: &mut Task| {
            let mut admissible = self.admissible.iter();
            round.name == self.name
                && self.round.state == State::Empty
                && admissible.all(|file| round.admissible.contains(file))
        };
        if let Some(approved) = self.earlier.pop_if(adds_nothing) {
            self.round = approved.round;
        }
    }

    /// Fails if `approve` would fail, but changes nothing. It is for a caller that has work to do
    /// first.
    pub fn check_approvable(&self) -> Result<(), WrongState> {
        if self.shown_state() == State::Running {
            return Err(WrongState {
                name: self.name.clone(),
                state: State::Running,
            });
        }
        self.next_state(Transition::Approve).map(drop)
    }

    pub fn approve(&mut self, approval: Approval) -> Result<(), WrongState> {
        self.advance(Transition::Approve)?;
        self.round.decision.branch = Some(self.name.branch());
        self.round.decision.approval = Some(approval);
        Ok(())
    }

    /// Sets the approved round aside. `snapshot` holds its result, which the next builds on.
    pub fn start_round(&mut self, snapshot: CommitId) -> Result<(), WrongState> {
        let state = self.next_state(Transition::StartRound)?;
        let mut earlier = std::mem::take(&mut self.earlier);
        earlier.push(self.clone());
        self.earlier = earlier;
        self.round = Round::new(state, self.approved_tip(), snapshot);
        Ok(())
    }

    /// Starts a round for the change from `base` to the branch's `tip`. It replaces a follow-up
    /// that was empty or rejected. `snapshot` holds the files of `base`.
    pub fn start_branch_round(
        &mut self,
        base: Option<CommitId>,
        snapshot: CommitId,
        tip: CommitId,
    ) -> Result<(), WrongState> {
        if self.approval.is_some() {
            self.start_round(snapshot)?;
        }
        let state = self.next_state(Transition::Renew)?;
        self.replaced.extend(self.round.commit);
        self.round = Round {
            from_branch: Some(tip),
            ..Round::new(state, base, snapshot)
        };
        Ok(())
    }

    pub fn reject(&mut self) -> Result<(), WrongState> {
        self.advance(Transition::Reject)
    }

    /// Records that the round approved as `tip` was applied or undone. That may be an earlier
    /// round, since a follow-up can start at any time. Returns whether there is such a round.
    pub fn record_landing(&mut self, tip: &str, landing: Landing) -> bool {
        let has_tip = |round: &Task| {
            round
                .approved_tip()
                .is_some_and(|own| own.to_string() == tip)
        };
        let round = if has_tip(self) {
            Some(self)
        } else {
            self.earlier.iter_mut().rfind(|round| has_tip(round))
        };
        let Some(round) = round else {
            return false;
        };
        let (transition, applied) = match landing {
            Landing::Applied(applied) => (Transition::Apply, Some(applied)),
            Landing::Present => (Transition::Apply, round.applied.clone()),
            Landing::Undone => (Transition::Undo, None),
        };
        if round.advance(transition).is_err() {
            return false;
        }
        round.round.decision.applied = applied;
        true
    }
}

/// What became of an approved round.
pub enum Landing {
    /// `ftl apply` wrote it.
    Applied(Applied),
    /// The user brought it in another way, such as a merge of its branch.
    Present,
    Undone,
}
