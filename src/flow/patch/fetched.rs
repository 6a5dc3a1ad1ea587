//! An `ftl/*` branch that has no task here, such as a teammate's.
//!
//! Anybody can write trailers. They admit a held file only under a signature that
//! `policy.signers` accepts; otherwise the user answers for it again.

use std::str::FromStr;

use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::change::Change;
use ftl_core::domain::id::{CommitId, IdError, TaskName};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::ChangedPath;
use ftl_core::domain::trailers::{Block, Trailers};
use ftl_core::domain::verdict::{Finding, Withheld};
use ftl_core::trusted::gate::Gate;
use ftl_repo::approval::{ApprovalStatus, Approved};
use ftl_repo::tasks::Stored;

use super::approve::{Answers, defuse, holds_credential};
use super::span::Span;
use super::{apply, shown, signers};
use crate::flow::access::audit;
use crate::flow::context::{Context, Project};
use crate::flow::records::{proof, tasks};
use crate::flow::{Failure, Result};

/// `NAME`, `ftl/NAME` or `REMOTE/ftl/NAME`.
#[derive(Clone)]
pub struct Named {
    pub name: TaskName,
    remote: Option<String>,
}

impl FromStr for Named {
    type Err = IdError;

    fn from_str(text: &str) -> std::result::Result<Self, IdError> {
        let (remote, name) = text
            .rsplit_once("/ftl/")
            .map_or((None, text), |(r, n)| (Some(r.into()), n));
        Ok(Self {
            name: name.parse()?,
            remote,
        })
    }
}

/// What a name stands for.
pub enum Found {
    Task(Box<Stored>),
    Branch(Box<Fetched>),
}

/// A branch's change as git has it now.
pub struct Fetched {
    pub name: TaskName,
    /// The branch, as git names it.
    pub label: String,
    pub tip: CommitId,
    /// What the branch has of a main line, and its own commits, parents first.
    pub base: Option<CommitId>,
    pub commits: Vec<CommitId>,
    /// In the form that `apply` writes, after the user's filters.
    pub changes: Vec<Change>,
    /// Fit for a commit of the user's.
    pub text: String,
    pub claimed: Trailers,
    /// Why its approval does not stand.
    pub objections: Vec<String>,
    /// The commits that those are about.
    pub unapproved: Vec<CommitId>,
    /// What a verified signer allowed.
    pub vouched: Vec<RepoPath>,
}

/// What the gate makes of a branch, for a review.
pub struct Reading {
    pub patch: Vec<Change>,
    pub summary: Vec<ChangedPath>,
    pub withheld: Vec<Withheld>,
    pub findings: Vec<Finding>,
    /// The base with `patch`.
    pub tree: ObjectId,
    /// Whether no block or unanswered hold stands in the way.
    pub is_clear: bool,
}

/// The user's own task of that name, or else the branch.
pub fn find(context: &Context, Named { name, remote }: &Named) -> Result<Found> {
    let stored = context.repo.task(name)?;
    let is_own = stored.map(|stored| proof::exists(context, &stored.task));
    if (remote.is_some() || is_own != Some(true))
        && let Some(branch) = branch(context, name, remote.as_deref())?
    {
        return Ok(Found::Branch(branch.into()));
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
        None => Ok(Found::Task(tasks::find(context, name)?.into())),
    }
}

impl Named {
    /// The branches that this may mean, by the names that git gives them. A local one comes before
    /// any remote's.
    pub fn branches(&self, project: &Project) -> Result<Vec<(String, CommitId)>> {
        let repo = &project.repo;
        let mut branches = match repo
            .branch_tip(&self.name)?
            .filter(|_| self.remote.is_none())
        {
            Some(tip) => vec![(self.name.branch(), tip)],
            None => repo.fetched_branches(&self.name, self.remote.as_deref())?,
        };
        branches.dedup_by_key(|(_, tip)| *tip);
        Ok(branches)
    }

    /// Whether this names a branch rather than a task's record. It agrees with `find` wherever
    /// there is a branch, so that what is shown is what would be applied.
    pub fn is_branch_alone(&self, project: &Project) -> Result<bool> {
        if self.remote.is_some() {
            return Ok(true);
        }
        let stored = project.repo.task(&self.name)?;
        let is_own = stored.is_some_and(|stored| proof::exists(project, &stored.task));
        Ok(!is_own && !self.branches(project)?.is_empty())
    }
}

/// The branch `ftl/NAME`, here or on a remote.
pub(super) fn branch(
    context: &Context,
    name: &TaskName,
    remote: Option<&str>,
) -> Result<Option<Fetched>> {
    let named = Named {
        name: name.clone(),
        remote: remote.map(String::from),
    };
    match &named.branches(context)?[..] {
        [] => Ok(None),
        [(label, tip)] => {
            let span = Span::of_fetched(&context.repo, name, *tip)?;
            Fetched::read(context, name, label, span).map(Some)
        }
        several => Err(Failure::usage(format!(
            "several remotes have an `ftl/{name}`; name one of"
        ))
        .details(several.iter().map(|(label, _)| label))),
    }
}

impl Fetched {
    pub(super) fn read(
        context: &Context,
        name: &TaskName,
        label: &str,
        span: Span,
    ) -> Result<Self> {
        let repo = &context.repo;
        let Span {
            base,
            other_bases,
            commits,
        } = span;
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
            // A merge answers only for what it adds to git's own result.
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
            } else if defuse(&message) != message {
                reasons.push(
                    "The message holds control characters, or what `git am` would take for a patch.",
                );
            }
            unapproved.extend(reasons.first().map(|_| commit.id));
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
        let is_vouched = signers.is_some() && objections.is_empty();
        Ok(Self {
            name: name.clone(),
            label: label.into(),
            tip: tip.id,
            base,
            commits: commits.iter().map(|commit| commit.id).collect(),
            changes: repo.written_changes(head, &repo.diff(start, tip.tree)?)?,
            text: defuse(&Trailers::strip(&message.to_str_lossy())),
            claimed: Block::all(&message)
                .into_iter()
                .next()
                .map(|block| block.trailers)
                .unwrap_or_default(),
            vouched: if is_vouched { allowed } else { Vec::new() },
            objections,
            unapproved,
        })
    }

    pub(super) fn trailers(&self, allowed: Vec<RepoPath>) -> Trailers {
        Trailers {
            task: self.name.to_string(),
            allowed,
            ..self.claimed.clone()
        }
    }

    pub fn reading(&self, context: &Context) -> Result<Reading> {
        let repo = &context.repo;
        let gate_context = context.current_gate_context()?;
        let tree = repo.tree_of(self.base)?;
        let base = repo.base(tree, &[])?;
        let answers = Answers {
            allow: self.vouched.clone(),
            skip: Vec::new(),
        };
        let patch = Gate::new(&base, &gate_context)?.check(self.changes.clone(), &answers)?;
        let kept = repo.tree_with(tree, &patch, Some(repo.tree_of(self.tip)?))?;
        Ok(Reading {
            tree: kept,
            is_clear: patch.obstacles().is_empty(),
            patch: patch.kept().to_vec(),
            summary: repo.summarise(tree, kept)?,
            withheld: patch.withheld().to_vec(),
            findings: patch.findings().to_vec(),
        })
    }

    /// Puts what the gate keeps on the local branch: the same commits if they are approved and
    /// whole, or else one commit under the user's own approval. Returns the tip that it replaced.
    pub fn approve(&self, context: &Context, answers: Answers) -> Result<Option<CommitId>> {
        let repo = &context.repo;
        let gate_context = context.current_gate_context()?;
        let start = repo.tree_of(self.base)?;
        let old = repo.branch_tip(&self.name)?;
        let base = repo.base(start, &[])?;
        let patch = apply::admit(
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
            tip = repo.commit_approved(Approved::new(tree, self.base, &self.text, trailers))?;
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
        audit::record(context, audit::Step::Approved, None)?;
        Ok(Some(self.tip).filter(|&old| old != tip))
    }
}
