//! `ftl approve --keep-commits`: remakes the commits of a task's sandbox on its branch.
//!
//! The review showed only where the commits end. So each one passes the gate as a patch of its own
//! against the snapshot, and the user's `--allow` counts only for a file as it was reviewed:
//!
//! - A block, or a credential in a message, refuses the approval.
//! - A file that is withheld or held stays as the commit before had it.
//! - Whatever the commits then lack of the reviewed patch becomes a last commit.

mod passed_values;
mod replay;
mod sandbox_git;
mod series;

use gix::ObjectId;

use ftl_core::domain::change::Change;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::rule::RuleId;
use ftl_core::domain::task::Task;
use ftl_core::domain::verdict::{Finding, Level, Withheld};
use ftl_core::trusted::gate::{Answers, Gate, GateContext};
use ftl_repo::approval::GatedTree;
use ftl_repo::base::GateBase;

use self::replay::Replay;
use super::approve::covers;
use super::commits::PlannedCommit;
use super::message::{self, TypedMessage};
use crate::flow::context::Context;
use crate::flow::failure::Exit;
use crate::flow::{Failure, Result};

/// A patch that has passed the gate, with what is needed to gate the commits that led to it.
pub(super) struct ApprovedPatch<'a> {
    pub context: &'a Context,
    pub gate_context: &'a GateContext,
    /// The task's snapshot, and the gate for changes to it.
    pub base: &'a GateBase<'a>,
    pub gate: &'a Gate<'a>,
    pub task: &'a Task,
    pub answers: &'a Answers,
    pub changes: &'a [Change],
    /// The branch's tree before and after the patch.
    pub beneath: ObjectId,
    pub result: GatedTree,
}

impl ApprovedPatch<'_> {
    /// Plans the agent's commits, and a last one for what they lack. Returns none if there is no
    /// commit to keep. `notices` gets what the user should know of the result.
    pub fn plan_commits(
        &self,
        message: Option<&TypedMessage>,
        notices: &mut Vec<String>,
    ) -> Result<Vec<PlannedCommit>> {
        let repo = &self.context.repo;
        let name = &self.task.name;
        let mut planned = Vec::new();
        let last = self.replay(&mut planned, notices).map_err(|mut failure| {
            if failure.exit == Exit::Interrupted {
                return failure;
            }
            failure.message = format!(
                "the commits of `{name}` cannot be kept: {}",
                failure.message
            );
            failure.hint("without --keep-commits, the reviewed patch becomes one commit")
        })?;
        if planned.is_empty() {
            notices.push(format!(
                "`{name}` has no commit of its own to keep, so its patch is one commit"
            ));
        } else if last != self.result.id() {
            planned.push(match message {
                Some(typed) => {
                    PlannedCommit::typed(self.task, self.result, typed, self.answers.allow.clone())
                }
                None => {
                    let changes = repo.summarise(last, self.result.id())?;
                    self.commit(self.result, message::leftover_text(&changes))
                }
            });
        } else if message.is_some() {
            return Err(Failure::usage(format!(
                "-m has no commit to go on: the commits of `{name}` hold its whole patch, and keep their messages"
            ))
            .hint("leave out -m or --keep-commits"));
        }
        Ok(planned)
    }

    fn commit(&self, tree: GatedTree, text: String) -> PlannedCommit {
        PlannedCommit::patch(self.task, tree, text, self.answers.allow.clone())
    }

    /// Adds the agent's commits to `planned`, and returns the tree of the last.
    fn replay(
        &self,
        planned: &mut Vec<PlannedCommit>,
        notices: &mut Vec<String>,
    ) -> Result<ObjectId> {
        let repo = &self.context.repo;
        let reviewed = repo.tree_of(self.task.commit)?;
        let series = sandbox_git::with(self.context, self.task, |git| {
            series::read(repo, git, self.task, self.gate, reviewed)
        })?;
        let mut replay = Replay::new(self)?;
        let mut last = self.beneath;
        for (number, commit) in (1..).zip(&series) {
            let in_commit = |mut failure: Failure| {
                failure.message =
                    format!("commit {number} of {} {}", series.len(), failure.message);
                failure
            };
            let tree = replay
                .advance(commit)?
                .map_err(|it| in_commit(refusal(it)))?;
            if tree.id() == last {
                notices.push(format!(
                    "commit {number} has nothing to keep, and was dropped"
                ));
                continue;
            }
            let changes = repo.summarise(last, tree.id())?;
            let text = message::kept_text(&commit.message, &changes, self.gate)
                .ok_or_else(|| in_commit(Failure::refused("has a credential in its message")))?;
            let objections = self.objections_of_check(last, tree.id())?;
            if !objections.is_empty() {
                return Err(in_commit(refusal(objections)));
            }
            if commit.is_merge {
                notices.push(format!(
                    "commit {number} was a merge, and is now one commit with all that it merged"
                ));
            }
            planned.push(self.commit(tree, text));
            last = tree.id();
        }
        if !planned.is_empty() {
            let objections = self.objections_of_check(last, self.result.id())?;
            if !objections.is_empty() {
                let failure = Failure::refused(
                    "the step from them to the reviewed patch does not pass the gate",
                );
                return Err(failure.details(objections));
            }
            notices.extend(replay.notices());
        }
        Ok(last)
    }

    /// Returns what `ftl check` would object to in a commit from `old` to `new`. It compares each
    /// commit with its parent, and so can find what a comparison with the snapshot does not.
    fn objections_of_check(&self, old: ObjectId, new: ObjectId) -> Result<Vec<String>> {
        let repo = &self.context.repo;
        let base = repo.committed_base(old, self.beneath);
        let changes = repo.stored_changes(&repo.diff(old, new)?)?;
        let audit = Gate::new(&base, self.gate_context)?.audit(changes, b"")?;
        let is_allowed = |path: &RepoPath| covers(&self.answers.allow, path);
        let is_admitted = |file: &Withheld| {
            file.rule == RuleId::BINARY && file.repo_path().as_ref().is_some_and(is_allowed)
        };
        let is_answered = |finding: &Finding| match finding.level {
            Level::Block => false,
            Level::Hold => finding.path.as_ref().is_some_and(is_allowed),
            Level::Warn => true,
        };
        let withheld = audit.withheld.iter().filter(|file| !is_admitted(file));
        let withheld = withheld.map(|file| format!("{} [{}]", file.path, file.rule));
        let findings = audit.findings.iter().filter(|it| !is_answered(it));
        Ok(withheld.chain(findings.map(Finding::to_string)).collect())
    }
}

fn refusal(objections: Vec<String>) -> Failure {
    Failure::refused("does not pass the gate").details(objections)
}
