//! Merges a change that has passed the gate into the working tree, keeping the user's own work.

use std::collections::HashSet;

use gix::ObjectId;

use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Applied;
use ftl_core::domain::trailers::Trailers;
use ftl_core::trusted::gate::Gate;
use ftl_repo::approval::{ApprovedCommit, GatedTree};
use ftl_repo::journal::{Direction, UndoStep};
use ftl_repo::merge::Merged;
use ftl_repo::tree::Difference;

use super::apply::{ApplyOptions, ApplyOutcome, objections};
use super::approve::Answers;
use super::land::LockedWorktree;
use super::message::has_own_trailers;
use super::versions::{Positions, Record, Version, Versions};
use crate::flow::{Failure, Result};

/// The start of the message when an apply is refused.
pub(super) const NOTHING_APPLIED: &str = "nothing was applied";

/// A change on its way to the working tree: the difference from `start` to `result`.
pub(super) struct Incoming {
    /// The name that messages and conflict markers give the change.
    pub label: String,
    /// Identifies the change in the journal. The same change always has the same value.
    pub source: String,
    pub start: ObjectId,
    pub result: GatedTree,
    /// Each form in which the change was approved, oldest first. The last is `result`.
    pub versions: Vec<Version>,
    /// Which of those versions each of the user's files is at.
    pub positions: Positions,
    /// The task that made the change, if that is one of the user's own.
    pub task: Option<TaskName>,
    /// The approved commit. `--commit` reuses it if it sits on HEAD and has the right tree.
    pub tip: Option<CommitId>,
    /// Whether one approval made all the commits from HEAD to `tip`, as `--keep-commits` does.
    pub is_series_on_head: bool,
    /// The tip of the fetched branch that the change was read from, approved or not.
    pub fetched_tip: Option<CommitId>,
    /// The message for `--commit`, without the trailers.
    pub text: String,
    pub trailers: Trailers,
}

impl Incoming {
    /// Merges the change into the working tree. Afterwards, either the working tree holds the
    /// change or nothing has changed.
    pub fn apply(self, worktree: &LockedWorktree, options: ApplyOptions) -> Result<ApplyOutcome> {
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
        if !merged.is_clean && (!options.merge || changes_nothing) {
            return Err(Failure::refused(format!(
                "{NOTHING_APPLIED}: your edits conflict with `{label}` in"
            ))
            .details(merged.conflicts)
            .hint("`--merge` applies it with conflict markers, and `ftl undo` takes that back"));
        }
        if changes_nothing {
            return Ok(ApplyOutcome {
                edited: self.positions.edited,
                ..ApplyOutcome::default()
            });
        }

        if self.task.is_some() {
            repo.follow_moved_masks(self.start, self.result)?;
            repo.follow_moved_masks(worktree.now, merged.tree)?;
        }
        let touched = repo.diff(worktree.now, merged.tree.id())?;
        let redacted = repo.redacted_over_masks(&touched)?;
        if !redacted.is_empty() {
            return Err(Failure::refused(format!("{NOTHING_APPLIED}: `{label}` has REDACTED in place of your secret in"))
                .details(redacted)
                .hint("on the branch, put that line back as FTL wrote it; or merge the branch with git, and type the value in again"));
        }
        let explained: HashSet<_> = self.positions.paths().chain(&merged.conflicts).collect();
        let paths = touched.iter().map(|file| &file.path);
        let followed: Vec<_> = paths
            .filter(|path| !explained.contains(path))
            .cloned()
            .collect();
        // The merge can follow a rename to a path that the gate has not seen, and a stranger may
        // have chosen the base. In either case, gate the merged result too.
        let in_patch: HashSet<_> = self.positions.paths().collect();
        if self.task.is_none() || touched.iter().any(|file| !in_patch.contains(&file.path)) {
            self.check_merged(worktree, &touched)?;
        }
        // Commit first: signing can wait for a passphrase, and `write` must check the files after
        // that wait.
        let commit = if options.commit && merged.is_clean {
            Some(self.commit(worktree, merged.tree)?)
        } else {
            None
        };
        let step = self.write(worktree, &merged, commit)?;
        let is_touched =
            |path: &RepoPath| touched.binary_search_by(|file| file.path.cmp(path)).is_ok();
        Ok(ApplyOutcome {
            applied: Some(Applied {
                before: step.before,
                after: step.after,
            }),
            commit,
            conflicts: merged.conflicts,
            followed,
            restored: self.positions.lost.into_iter().filter(is_touched).collect(),
            ..ApplyOutcome::default()
        })
    }

    /// Merges the change with the user's files, in git's object store only.
    fn merge(&self, worktree: &LockedWorktree) -> Result<Merged<GatedTree>> {
        let repo = &worktree.project.repo;
        let versions = Versions::new(worktree, self.start, &self.versions)?;
        let result = self.result.aligned(&worktree.aligner)?;
        let base = versions.base(&self.positions)?;
        let merged = repo.merge_gated(base, worktree.now, result, &self.label)?;
        if merged.is_clean
            && let Some(base) = versions.cleanup_base(&self.positions, merged.tree.id())?
        {
            return Ok(repo.merge_gated(base, merged.tree.id(), result, &self.label)?);
        }
        Ok(merged)
    }

    /// Runs the gate on the difference that the merge would make to the user's files.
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
            "{NOTHING_APPLIED}: merged with your files, `{}` does not pass the gate",
            self.label
        ))
        .details(objections)
        .hint("once you have read a held file, admit it with `--allow PATH`"))
    }

    /// Returns a commit of the merged change on top of HEAD. It moves no ref.
    fn commit(&self, worktree: &LockedWorktree, merged: GatedTree) -> Result<CommitId> {
        let repo = &worktree.project.repo;
        let (tree, touched) = repo.copy_gated(
            worktree.now,
            merged,
            repo.tree_of(worktree.head)?,
            self.result,
        )?;
        refuse_uncommitted(worktree, &touched)?;
        let original = self.tip.map(|tip| repo.commit(tip)).transpose()?;
        if let Some(tip) = &original
            && tip.tree == tree.id()
            && (self.is_series_on_head || tip.parents == Vec::from_iter(worktree.head))
        {
            return Ok(tip.id);
        }
        let approved = ApprovedCommit {
            is_typed: original.is_some_and(|tip| has_own_trailers(&tip.message)),
            ..ApprovedCommit::new(tree, worktree.head, &self.text, self.trailers.clone())
        };
        let commit = repo.commit_approved(approved)?;
        // The user may have gone on working while git waited for a passphrase.
        if repo.resolve("HEAD")? != worktree.head || repo.current_branch()? != worktree.branch {
            return Err(
                Failure::refused(format!("{NOTHING_APPLIED}: HEAD moved meanwhile"))
                    .hint("run the command again"),
            );
        }
        refuse_uncommitted(worktree, &touched)?;
        Ok(commit)
    }

    /// Writes the merge to the working tree, and returns its journal step. Nothing else in an apply
    /// changes the user's files.
    fn write(
        &self,
        worktree: &LockedWorktree,
        merged: &Merged<GatedTree>,
        commit: Option<CommitId>,
    ) -> Result<UndoStep> {
        let repo = &worktree.project.repo;
        let update = worktree.prepare(merged.tree.id(), NOTHING_APPLIED)?;
        let head = commit.map(|new| (worktree.head, Some(new)));
        // Restoring what the latest journal step wrote reuses that step. A merge with conflicts
        // needs a step of its own, so that `undo` can give back the user's side.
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
        let step = UndoStep {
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

/// Refuses `--commit` during a merge, or if a `touched` file has uncommitted edits.
fn refuse_uncommitted(worktree: &LockedWorktree, touched: &[Difference]) -> Result<()> {
    if !worktree.project.repo.merge_heads().is_empty() {
        return Err(
            Failure::refused(format!("{NOTHING_APPLIED}: a merge is under way"))
                .hint("finish it, or apply without `--commit`"),
        );
    }
    let uncommitted = worktree.uncommitted(touched)?;
    if uncommitted.is_empty() {
        return Ok(());
    }
    Err(Failure::refused(format!(
        "{NOTHING_APPLIED}: the commit would include your uncommitted edits to"
    ))
    .details(uncommitted)
    .hint("commit or stash them, or apply without `--commit`"))
}
