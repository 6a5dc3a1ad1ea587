//! Reads an `ftl/*` branch that has no task here, such as a teammate's.
//!
//! Anybody can write trailers. They therefore admit a held file only under a signature that
//! `policy.signers` accepts. Otherwise the user must allow the file again.

use std::str::FromStr;

use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::change::Change;
use ftl_core::domain::id::{CommitId, IdError, TaskName};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::ChangedPath;
use ftl_core::domain::trailers::{TrailerBlock, Trailers};
use ftl_core::domain::verdict::{Finding, Withheld};
use ftl_core::trusted::gate::Gate;
use ftl_repo::approval::{ApprovalStatus, ApprovedCommit};
use ftl_repo::tasks::Stored;

use super::approve::{Answers, holds_credential, sanitise_message};
use super::message::has_own_trailers;
use super::span::BranchCommits;
use super::{apply, shown, signers};
use crate::flow::access::audit;
use crate::flow::context::{Context, Project};
use crate::flow::records::{names, proof, tasks};
use crate::flow::{Failure, Result};

/// A task or a branch as the user typed it: `NAME`, `ftl/NAME` or `REMOTE/ftl/NAME`.
#[derive(Clone)]
pub struct TaskOrBranchName {
    pub name: TaskName,
    remote: Option<String>,
}

impl FromStr for TaskOrBranchName {
    type Err = IdError;

    fn from_str(text: &str) -> std::result::Result<Self, IdError> {
        let (remote, name) = match text.rsplit_once("/ftl/") {
            Some((remote, name)) => (Some(remote.to_owned()), name),
            None => (None, text),
        };
        Ok(Self {
            name: name.parse()?,
            remote,
        })
    }
}

/// What a typed name refers to: a task of the user's, or somebody else's branch.
pub enum TaskOrBranch {
    Task(Box<Stored>),
    Branch(Box<FetchedBranch>),
}

/// An `ftl/*` branch and its change, as read from git.
pub struct FetchedBranch {
    pub name: TaskName,
    /// The branch's name in git, such as `origin/ftl/NAME`.
    pub label: String,
    pub tip: CommitId,
    /// The latest main-line commit that the branch contains.
    pub base: Option<CommitId>,
    /// The branch's own commits, parents first.
    pub commits: Vec<CommitId>,
    /// The branch's change as `apply` would write it, after the user's filters.
    pub changes: Vec<Change>,
    /// The message of the last commit that is not a merge, made safe for a commit of the user's.
    pub text: String,
    /// Whether a person wrote the end of `text`, so that credits there stay trailers.
    pub is_text_typed: bool,
    /// The trailers of that message, which may be forged.
    pub claimed: Trailers,
    /// The reasons why the branch does not count as approved. Empty if it does.
    pub objections: Vec<String>,
    /// The commits that have an objection.
    pub unapproved: Vec<CommitId>,
    /// Paths that need no `--allow`, because a verified signer or an earlier approval allowed them.
    pub already_allowed: Vec<RepoPath>,
}

/// The gate's result for a branch, as a review shows it.
pub struct GatedBranch {
    pub patch: Vec<Change>,
    pub summary: Vec<ChangedPath>,
    pub withheld: Vec<Withheld>,
    pub findings: Vec<Finding>,
    /// The branch's base with `patch` applied.
    pub tree: ObjectId,
    /// Whether there is no block and no unanswered hold.
    pub is_clear: bool,
}

/// Finds the user's own task of that name, or else the branch.
pub fn find(
    context: &Context,
    TaskOrBranchName { name, remote }: &TaskOrBranchName,
) -> Result<TaskOrBranch> {
    let stored = context.repo.task(name)?;
    if stored.is_none()
        && remote.is_none()
        && let Some(name) = names::complete(context, name)?
    {
        return find(context, &TaskOrBranchName { name, remote: None });
    }
    let is_own = stored.map(|stored| proof::exists(context, &stored.task));
    if (remote.is_some() || is_own != Some(true))
        && let Some(branch) = branch(context, name, remote.as_deref())?
    {
        return Ok(TaskOrBranch::Branch(branch.into()));
    }
    match remote {
        Some(remote) => Err(
            Failure::usage(format!("there is no branch `{remote}/ftl/{name}`"))
                .hint("fetch it first"),
        ),
        None if is_own == Some(false) => Err(Failure::refused(format!(
            "the record of `{name}` was not made on this machine, or under this FTL_HOME"
        ))
        .hint(format!("fetch its branch, `ftl/{name}`, and review that"))),
        None => Ok(TaskOrBranch::Task(tasks::find(context, name)?.into())),
    }
}

impl TaskOrBranchName {
    /// Returns the name and tip of each branch that this may mean. If there is a local branch and
    /// no remote was named, that is the only one.
    pub fn branches(&self, project: &Project) -> Result<Vec<(String, CommitId)>> {
        let repo = &project.repo;
        let local_tip = repo.branch_tip(&self.name)?;
        let mut branches = match local_tip.filter(|_| self.remote.is_none()) {
            Some(tip) => vec![(self.name.branch(), tip)],
            None => repo.fetched_branches(&self.name, self.remote.as_deref())?,
        };
        branches.dedup_by_key(|(_, tip)| *tip);
        Ok(branches)
    }

    /// Whether this names a branch rather than a task's record. It agrees with `find` wherever
    /// there is a branch, so that what is shown is what would be applied.
    pub fn names_a_branch(&self, project: &Project) -> Result<bool> {
        if self.remote.is_some() {
            return Ok(true);
        }
        let stored = project.repo.task(&self.name)?;
        if stored.is_none()
            && let Some(name) = names::complete(project, &self.name)?
        {
            return Self { name, remote: None }.names_a_branch(project);
        }
        let is_own = stored.is_some_and(|stored| proof::exists(project, &stored.task));
        Ok(!is_own && !self.branches(project)?.is_empty())
    }
}

/// Reads the branch `ftl/NAME`, local or fetched. Returns None if there is no such branch.
pub(super) fn branch(
    context: &Context,
    name: &TaskName,
    remote: Option<&str>,
) -> Result<Option<FetchedBranch>> {
    let named = TaskOrBranchName {
        name: name.clone(),
        remote: remote.map(String::from),
    };
    match &named.branches(context)?[..] {
        [] => Ok(None),
        [(label, tip)] => {
            let own = BranchCommits::of_fetched(&context.repo, name, *tip)?;
            FetchedBranch::read(context, name, label, own).map(Some)
        }
        several => Err(Failure::usage(format!(
            "several remotes have an `ftl/{name}`; name one of"
        ))
        .details(several.iter().map(|(label, _)| label))),
    }
}

impl FetchedBranch {
    /// Reads a branch's change, and checks the approval and the message of each of its commits.
    pub(super) fn read(
        context: &Context,
        name: &TaskName,
        label: &str,
        own: BranchCommits,
    ) -> Result<Self> {
        let repo = &context.repo;
        let BranchCommits {
            base,
            other_bases,
            commits,
        } = own;
        let Some(tip) = commits.last() else {
            return Err(Failure::refused(format!(
                "`{label}` has no commit of its own"
            )));
        };
        let gate_context = context.current_gate_context()?;
        let start = repo.tree_of(base)?;
        let head = repo.tree_of(repo.head())?;
        let before = repo.base(start, &[])?;
        let gate = Gate::new(&before, &gate_context)?;

        let signers = signers::allowed(repo, head, &context.config.settings.policy)?;
        let mut objections = Vec::new();
        let mut unapproved = Vec::new();
        let mut allowed = Vec::new();
        for commit in &commits {
            // A merge needs approval only for what it adds to git's own result.
            let differences = repo.diff(repo.remerge(&commit.parents)?, commit.tree)?;
            let mut reasons = Vec::new();
            match repo.approval_status(commit, &differences, signers.as_deref())? {
                ApprovalStatus::Valid(trailers) => allowed.extend(trailers.allowed),
                _ if commit.parents.len() > 1 && differences.is_empty() => {}
                other => reasons.extend(other.objection().map(|(_, why)| why)),
            }
            let message = commit.message.to_str_lossy();
            if holds_credential(&commit.message, &gate) {
                reasons.push("The message holds a credential.");
            } else if sanitise_message(&message) != message {
                reasons.push(
                    "The message holds control characters, or what `git am` would take for a patch.",
                );
            }
            if !reasons.is_empty() {
                unapproved.push(commit.id);
            }
            let id = commit.id.to_string();
            objections.extend(reasons.iter().map(|why| format!("{id:.12}: {why}")));
        }
        for other in other_bases {
            objections.push(format!(
                "{:.12}: The branch merges this second line of history, which no approval covers.",
                other.to_string()
            ));
        }
        let last = commits.iter().rfind(|commit| commit.parents.len() < 2);
        let mut message = last.unwrap_or(tip).message.clone();
        if holds_credential(&message, &gate) {
            message = format!("Task {name}").into();
        }
        let last_block = TrailerBlock::all(&message).into_iter().next();
        let is_signed = signers.is_some() && objections.is_empty();
        Ok(Self {
            name: name.clone(),
            label: label.into(),
            tip: tip.id,
            base,
            commits: commits.iter().map(|commit| commit.id).collect(),
            changes: repo.written_changes(head, &repo.diff(start, tip.tree)?)?,
            text: sanitise_message(&Trailers::strip(&message.to_str_lossy())),
            is_text_typed: has_own_trailers(&message),
            claimed: last_block.map(|block| block.trailers).unwrap_or_default(),
            already_allowed: if is_signed { allowed } else { Vec::new() },
            objections,
            unapproved,
        })
    }

    /// Returns the trailers for a commit in which the user approves this branch.
    pub(super) fn trailers(&self, allowed: Vec<RepoPath>) -> Trailers {
        Trailers {
            task: self.name.to_string(),
            allowed,
            ..self.claimed.clone()
        }
    }

    /// Runs the gate on the branch's change.
    pub fn reading(&self, context: &Context) -> Result<GatedBranch> {
        let repo = &context.repo;
        let gate_context = context.current_gate_context()?;
        let tree = repo.tree_of(self.base)?;
        let base = repo.base(tree, &[])?;
        let answers = Answers {
            allow: self.already_allowed.clone(),
            skip: Vec::new(),
        };
        let patch = Gate::new(&base, &gate_context)?.check(self.changes.clone(), &answers)?;
        let kept = repo.tree_with(tree, &patch, Some(repo.tree_of(self.tip)?))?;
        Ok(GatedBranch {
            tree: kept,
            is_clear: patch.obstacles().is_empty(),
            patch: patch.kept().to_vec(),
            summary: repo.summarise(tree, kept)?,
            withheld: patch.withheld().to_vec(),
            findings: patch.findings().to_vec(),
        })
    }

    /// Puts what the gate keeps of the change on the local branch.
    ///
    /// The commits stay as they are if they are approved and nothing is withheld. Otherwise they
    /// become one commit with the user's own approval, and this returns the tip that it replaced.
    pub fn approve(&self, context: &Context, answers: Answers) -> Result<Option<CommitId>> {
        let repo = &context.repo;
        let gate_context = context.current_gate_context()?;
        let start = repo.tree_of(self.base)?;
        let old = repo.branch_tip(&self.name)?;
        let base = repo.base(start, &[])?;
        let patch = apply::gate_change(
            context,
            &gate_context,
            &base,
            self.changes.clone(),
            &answers,
        )?;
        let mut tip = self.tip;
        if !self.objections.is_empty() || !patch.withheld().is_empty() {
            let tree = repo.gated_tree(start, &patch, repo.tree_of(self.tip)?)?;
            let trailers = self.trailers(answers.allow);
            tip = repo.commit_approved(ApprovedCommit {
                is_typed: self.is_text_typed,
                ..ApprovedCommit::new(tree, self.base, &self.text, trailers)
            })?;
        }
        if old != Some(tip) {
            let branch = self.name.branch();
            if !repo.descends(Some(self.tip), old)? || repo.is_checked_out(&branch)? {
                return Err(Failure::refused(format!(
                    "`{branch}` is checked out, or holds other work"
                ))
                .hint(format!(
                    "switch away from it, or rename it with `git branch -m {branch} NEW`"
                )));
            }
            repo.move_ref(&format!("refs/heads/{branch}"), old, Some(tip))?;
        }
        shown::forget(context, &self.name);
        audit::record(context, audit::AuditEvent::Approved, None)?;
        Ok((self.tip != tip).then_some(self.tip))
    }
}
