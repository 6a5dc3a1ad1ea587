//! Merges a change that has passed the gate into the working tree, keeping the user's own work.

use std::collections::HashSet;

use gix::ObjectId;

use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Applied;
use ftl_core::domain::trailers::Trailers;
use ftl_core::trusted::gate::Gate;
use ftl_repo::approval::{Approved, GatedTree};
use ftl_repo::journal::{Direction, Step};
use ftl_repo::merge::Merged;
use ftl_repo::tree::Difference;

use super::apply::{How, Landed, objections};
use super::approve::Answers;
use super::land::LockedWorktree;
use super::versions::{Positions, Record, Version, Versions};
use crate::flow::{Failure, Result};

pub(super) const NOTHING: &str = "nothing was applied";

/// A change on its way to the working tree: the difference from `start` to `result`.
pub(super) struct Incoming {
    /// What messages and conflict markers call it.
    pub label: String,
    /// Names it in the journal, and is the same for the same change.
    pub source: String,
    pub start: ObjectId,
    pub result: GatedTree,
    /// Each form in which it was approved, oldest first. The last is `result`.
    pub versions: Vec<Version>,
    pub positions: Positions,
    /// A task of the user's own.
    pub task: Option<TaskName>,
    /// The approved commit, which `--commit` takes as it is if it can.
    pub tip: Option<CommitId>,
    /// The tip of the fetched branch that it was read from, approved or not.
    pub fetched_tip: Option<CommitId>,
    pub text: String,
    pub trailers: Trailers,
}

impl Incoming {
    /// Either the working tree holds the change afterwards, or nothing has changed.
    pub fn land(self, worktree: &LockedWorktree, how: How) -> Result<Landed> {
        let repo = &worktree.project.repo;
        let label = &self.label;
        if !self.positions.unresolved.is_empty() {
            return Err(Failure::refused(format!(
                "`{label}` is already applied with conflict markers, which are still in"
            ))
            .details(&self.positions.unresolved)
            .hint("resolve them, or take it all back with `ftl undo`"));
        }
        let merged = self.merge(worktree)?;
        let changes_nothing = merged.tree.id() == worktree.now;
        if !merged.is_clean && (!how.merge || changes_nothing) {
            return Err(Failure::refused(format!(
                "{NOTHING}: your edits conflict with `{label}` in"
            ))
            .details(merged.conflicts)
            .hint("`--merge` applies it with conflict markers, and `ftl undo` takes that back"));
        }
        if changes_nothing {
            return Ok(Landed {
                edited: self.positions.edited,
                ..Landed::default()
            });
        }

        if self.task.is_some() {
            repo.follow_moved_masks(self.start, self.result)?;
            repo.follow_moved_masks(worktree.now, merged.tree)?;
        }
        let touched = repo.diff(worktree.now, merged.tree.id())?;
        let redacted = repo.redacted_over_masks(&touched)?;
        if !redacted.is_empty() {
            return Err(Failure::refused(format!("{NOTHING}: `{label}` has REDACTED in place of your secret in"))
                .details(redacted)
                .hint("on the branch, put that line back as FTL wrote it; or merge the branch with git, and type the value in again"));
        }
        let named: HashSet<_> = self.positions.paths().chain(&merged.conflicts).collect();
        let paths = touched.iter().map(|file| &file.path);
        let followed: Vec<_> = paths
            .filter(|path| !named.contains(path))
            .cloned()
            .collect();
        // The merge follows renames, and a stranger chose the base, so what lands is gated too.
        let known: HashSet<_> = self.positions.paths().collect();
        if self.task.is_none() || touched.iter().any(|file| !known.contains(&file.path)) {
            self.check_merged(worktree, &touched)?;
        }
        // Signing can wait for a passphrase, so the files are looked at afterwards.
        let commit = (how.commit && merged.is_clean)
            .then(|| self.commit(worktree, merged.tree))
            .transpose()?;
        let step = self.write(worktree, &merged, commit)?;
        let is_touched =
            |path: &RepoPath| touched.binary_search_by(|file| file.path.cmp(path)).is_ok();
        Ok(Landed {
            applied: Some(Applied {
                before: step.before,
                after: step.after,
            }),
            commit,
            conflicts: merged.conflicts,
            followed,
            restored: self.positions.lost.into_iter().filter(is_touched).collect(),
            ..Landed::default()
        })
    }

    fn merge(&self, worktree: &LockedWorktree) -> Result<Merged<GatedTree>> {
        let repo = &worktree.project.repo;
        let versions = Versions::new(worktree, self.start, &self.versions)?;
        let result = self.result.aligned(&worktree.aligner)?;
        let base = versions.base(&self.positions)?;
        let merged = repo.merge_gated(base, worktree.now, result, &self.label)?;
        if merged.is_clean
            && let Some(base) = versions.leftovers(&self.positions, merged.tree.id())?
        {
            return Ok(repo.merge_gated(base, merged.tree.id(), result, &self.label)?);
        }
        Ok(merged)
    }

    fn check_merged(&self, worktree: &LockedWorktree, touched: &[Difference]) -> Result<()> {
        let repo = &worktree.project.repo;
        let answers = Answers {
            allow: self.trailers.allowed.clone(),
            skip: Vec::new(),
        };
        let base = repo.base(worktree.now, &worktree.left_out)?;
        let changes = repo.unmasked_changes(worktree.now, touched)?;
        let patch = Gate::new(&base, &worktree.gate_context)?.check(changes, &answers)?;
        let objections = objections(&patch);
        if objections.is_empty() {
            return Ok(());
        }
        Err(Failure::refused(format!(
            "{NOTHING}: merged with your files, `{}` does not pass the gate",
            self.label
        ))
        .details(objections)
        .hint("once you have read a held file, admit it with `--allow PATH`"))
    }

    fn commit(&self, worktree: &LockedWorktree, merged: GatedTree) -> Result<CommitId> {
        let repo = &worktree.project.repo;
        let (tree, touched) = repo.copy_gated(
            worktree.now,
            merged,
            repo.tree_of(worktree.head)?,
            self.result,
        )?;
        refuse_uncommitted(worktree, &touched)?;
        if let Some(tip) = self.tip.map(|tip| repo.commit(tip)).transpose()?
            && tip.tree == tree.id()
            && tip.parents == Vec::from_iter(worktree.head)
        {
            return Ok(tip.id);
        }
        let approved = Approved::new(tree, worktree.head, &self.text, self.trailers.clone());
        let commit = repo.commit_approved(approved)?;
        // The user may have gone on working while git waited for a passphrase.
        if repo.resolve("HEAD")? != worktree.head || repo.current_branch()? != worktree.branch {
            return Err(Failure::refused(format!("{NOTHING}: HEAD moved meanwhile"))
                .hint("run the command again"));
        }
        refuse_uncommitted(worktree, &touched)?;
        Ok(commit)
    }

    /// The only call in `apply` that changes the user's files.
    fn write(
        &self,
        worktree: &LockedWorktree,
        merged: &Merged<GatedTree>,
        commit: Option<CommitId>,
    ) -> Result<Step> {
        let repo = &worktree.project.repo;
        let update = worktree.prepare(merged.tree.id(), NOTHING)?;
        let head = commit.map(|new| (worktree.head, Some(new)));
        // Making the latest step whole again is no new step. A merge with conflicts needs its own,
        // so that `undo` can give back the user's side.
        if let Some(version) = self.versions.last()
            && version.record == Record::Here
            && commit.is_none()
            && merged.is_clean
            && let Some(latest) = repo.steps(1)?.pop()
            && latest.source.as_ref() == Some(&self.source)
            && latest.head.is_none()
            && repo.tree_of(latest.after)? == merged.tree.id()
        {
            worktree.perform(update, &latest, Direction::Redo, head)?;
            return Ok(latest);
        }
        let step = Step {
            task: self.task.clone(),
            source: Some(self.source.clone()),
            tip: self.fetched_tip,
            head: commit.map(|new| (worktree.head, new)),
            ..worktree.step(format!("the apply of {}", self.label), &update)?
        };
        worktree.perform(update, &step, Direction::Do, head)?;
        Ok(step)
    }
}

fn refuse_uncommitted(worktree: &LockedWorktree, touched: &[Difference]) -> Result<()> {
    if !worktree.project.repo.merge_heads().is_empty() {
        return Err(Failure::refused(format!("{NOTHING}: a merge is under way"))
            .hint("finish it, or apply without `--commit`"));
    }
    let uncommitted = worktree.uncommitted(touched)?;
    if uncommitted.is_empty() {
        return Ok(());
    }
    Err(Failure::refused(format!(
        "{NOTHING}: the commit would take in your uncommitted edits to"
    ))
    .details(uncommitted)
    .hint("commit or stash them, or apply without `--commit`"))
}
