//! Writes a change to the working tree, and perhaps moves HEAD, in a way that `undo` can take back.
//! Each change is a step in the journal, which is written before any file is.

use gix::ObjectId;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::LeftOut;
use ftl_core::trusted::gate::GateContext;
use ftl_repo::Repo;
use ftl_repo::journal::{Direction, HeadMove, UndoStep, UnfinishedMove};
use ftl_repo::snapshot::MaskAligner;
use ftl_repo::tree::{Difference, Edits};
use ftl_repo::worktree::WorktreeUpdate;

use super::recovery::{RecoveredChange, RecoveryOutcome, WorktreeLock};
use crate::flow::context::{Context, Project};
use crate::flow::interrupt::IgnoreSignalsGuard;
use crate::flow::{Failure, Result};

/// The working tree as it stands, with no other apply, undo or restore under way.
pub struct LockedWorktree<'a> {
    pub project: &'a Project,
    pub gate_context: GateContext,
    /// A snapshot of the user's files, taken once the lock was held.
    pub now: ObjectId,
    pub head: Option<CommitId>,
    /// The branch that is checked out, or None if HEAD is detached.
    pub branch: Option<String>,
    /// The user's files that `now` lacks.
    pub left_out: Vec<LeftOut>,
    /// Masks secrets as `now` does. Every tree that is merged with `now` must go through it first.
    pub aligner: MaskAligner<'a>,
    lock: WorktreeLock<'a>,
}

impl<'a> LockedWorktree<'a> {
    /// Waits for the lock, recovers any interrupted change, and takes a snapshot of the files.
    pub fn enter(context: &'a Context) -> Result<Self> {
        let repo = &context.repo;
        let (lock, _) = WorktreeLock::take(context)?;
        let survey = repo.survey()?;
        let vault = context.vault(&survey, None)?;
        let captured = repo.capture_for_merge(&survey, &context.screen(vault.known())?)?;
        let aligner = repo.aligner()?;
        Ok(Self {
            project: context,
            gate_context: context.gate_context(vault.known()),
            now: aligner.align(captured.tree)?,
            head: captured.head,
            left_out: captured.left_out,
            aligner,
            branch: repo.current_branch()?,
            lock,
        })
    }

    /// Prepares the update from `now` to `target`, without changing any of the user's files. If it
    /// refuses, its message begins with `refusal_start`.
    pub fn prepare(&self, target: ObjectId, refusal_start: &str) -> Result<WorktreeUpdate<'a>> {
        let repo = &self.project.repo;
        let change = repo.diff(self.now, target)?;
        let lost = repo.with_lost_masks(&change, repo.tree_of(self.head)?)?;
        if !lost.is_empty() {
            return Err(Failure::refused(format!(
                "{refusal_start}: FTL no longer has the secrets that it masked in"
            ))
            .details(lost)
            .hint(
                "run the command in the repository where they were masked, with the same FTL_HOME",
            ));
        }
        repo.prepare_update(self.now, target)?.map_err(|paths| {
            Failure::refused(format!("{refusal_start}: it would overwrite content that git cannot see in"))
                .details(paths)
                .hint("that content is an ignored file, text that a clean filter strips, or an edit saved just now")
                .hint("move it away or make it visible to git, then run the command again")
        })
    }

    /// Returns the paths of `touched` that have uncommitted edits, staged or not.
    pub fn uncommitted(&self, touched: &[Difference]) -> Result<Vec<RepoPath>> {
        let repo = &self.project.repo;
        let head = repo.view(repo.tree_of(self.head)?);
        let staged = repo.staged(head.id())?;
        let mut paths = Vec::new();
        for Difference { path, old, .. } in touched {
            if staged.contains_key(path) || head.get(path)?.filter(|slot| !slot.is_folder()) != *old
            {
                paths.push(path.clone());
            }
        }
        Ok(paths)
    }

    /// Makes the journal step for `update`. `perform` records it.
    pub fn step(&self, label: String, update: &WorktreeUpdate) -> Result<UndoStep> {
        let (before, after) = self.commit_before_and_after(update)?;
        Ok(UndoStep {
            label,
            task: None,
            source: None,
            tip: None,
            snapshot: None,
            before,
            after,
            head: None,
            branch: self.branch.clone(),
            started_at: self.head,
        })
    }

    /// Commits the working tree as it is, and as `update` would leave it.
    fn commit_before_and_after(&self, update: &WorktreeUpdate) -> Result<(CommitId, CommitId)> {
        let repo = &self.project.repo;
        let before = repo.commit_internally(self.now, &[], "FTL: your files before a change")?;
        let after = repo.commit_internally(update.target, &[before], "FTL: and after it")?;
        Ok((before, after))
    }

    /// Records `step` in the journal, and carries out `update` and the move of HEAD, if any. If
    /// part of that fails, the rest is taken back. When HEAD moves, the index follows it for the
    /// files that differ.
    pub fn perform(
        &self,
        update: WorktreeUpdate,
        step: &UndoStep,
        direction: Direction,
        head: Option<HeadMove>,
    ) -> Result<()> {
        let repo = &self.project.repo.durable();
        let _ignore_signals = IgnoreSignalsGuard::new();
        let staging = head.map(|head| self.plan_staging(head)).transpose()?;
        let (from, to) = match direction {
            Direction::Do => (step.before, step.after),
            Direction::Redo | Direction::Undo => self.commit_before_and_after(&update)?,
        };
        let under_way = UnfinishedMove {
            direction,
            from,
            to,
            head,
            branch: self.branch.clone(),
            started_at: self.head,
        };
        // Record and flush first, so that the user's version of every file survives a crash.
        self.lock.flush_note()?;
        repo.flush_difference(self.now, update.target)?;
        match direction {
            Direction::Do => repo.push_step(step.clone(), under_way)?,
            Direction::Redo | Direction::Undo => repo.amend_step(step.clone(), Some(under_way))?,
        }
        if let Err(failure) = write_change(repo, update, head.zip(staging)) {
            return Err(self.roll_back(failure, from));
        }
        let finish = || -> Result<()> {
            self.lock.finish(step, direction)?;
            if head.is_some() {
                repo.refresh_index()?;
            }
            Ok(())
        };
        finish().map_err(|failure| {
            failure.hint("your files are changed, and the next ftl command records that")
        })
    }

    /// Takes back a change that failed halfway, and adds the outcome to `failure`. `from` holds the
    /// user's files as they were before the change.
    fn roll_back(&self, failure: Failure, from: CommitId) -> Failure {
        match self.lock.recover() {
            Ok(Some(RecoveredChange {
                fate: RecoveryOutcome::TakenBack(saved),
                ..
            })) if !saved.is_empty() => {
                let note = |path| format!("{path} stays as you saved it");
                failure.details(saved.iter().map(note)).hint(format!(
                    "the other files are as they were; `git diff {from} -- PATH` shows whether one of these holds the change too"
                ))
            }
            Ok(_) => failure,
            Err(_) => failure.hint("the next ftl command takes back whatever it changed"),
        }
    }

    /// Returns the changes that the index needs in order to follow HEAD.
    ///
    /// Signing a commit can take minutes. So this refuses if the user has moved HEAD since the lock
    /// was taken, or has staged one of the same files.
    fn plan_staging(&self, (old, new): HeadMove) -> Result<Vec<Difference>> {
        let repo = &self.project.repo;
        if repo.resolve("HEAD")? != old || repo.current_branch()? != self.branch {
            return Err(
                Failure::refused("nothing was changed: HEAD has moved meanwhile")
                    .hint("run the command again"),
            );
        }
        let staged = repo.staged(repo.tree_of(old)?)?;
        let differences = repo.diff(repo.tree_of(old)?, repo.tree_of(new)?)?;
        let paths = differences.iter().map(|difference| &difference.path);
        let lost: Vec<_> = paths.filter(|path| staged.contains_key(path)).collect();
        if !lost.is_empty() {
            return Err(
                Failure::refused("nothing was changed: you have staged edits to")
                    .details(lost)
                    .hint("unstage them with `git restore --staged PATH`"),
            );
        }
        Ok(differences)
    }
}

/// Updates the index, then HEAD, then the files. `recovery` relies on that order.
fn write_change(
    repo: &Repo,
    update: WorktreeUpdate,
    head: Option<(HeadMove, Vec<Difference>)>,
) -> Result<()> {
    if let Some(((old, new), differences)) = head {
        repo.stage(&differences)?;
        repo.move_ref("HEAD", old, new)?;
    }
    Ok(update.perform()?)
}

/// Takes back the latest journal step, and keeps the edits made since. Returns that step, and
/// whether HEAD moved back too.
pub fn undo(context: &Context) -> Result<(UndoStep, bool)> {
    let repo = &context.repo;
    let mut worktree = LockedWorktree::enter(context)?;
    let step = repo
        .steps(1)?
        .pop()
        .ok_or_else(|| Failure::refused("there is nothing to undo"))?;
    // A file that the step added may be ignored by now, and so missing from the snapshot. If it
    // has been edited, `prepare` refuses.
    let now = repo.view(worktree.now);
    let mut ignored = Edits::new();
    let before = worktree.aligner.align(repo.tree_of(step.before)?)?;
    let after = worktree.aligner.align(repo.tree_of(step.after)?)?;
    for Difference { path, old, new } in repo.diff(before, after)? {
        if old.is_none() && now.get(&path)?.is_none() && repo.root().join(path.as_path()).is_file()
        {
            ignored.insert(path, new);
        }
    }
    worktree.now = repo.edit(worktree.now, &ignored)?;
    let merged = repo.merge(after, worktree.now, before)?;
    if !merged.is_clean {
        return Err(Failure::refused(format!(
            "nothing was undone: your edits since {} conflict in",
            step.label
        ))
        .details(merged.conflicts)
        .hint(format!(
            "`git diff {} {}` shows what undoing it takes",
            step.after, step.before
        )));
    }
    let update = worktree.prepare(merged.tree, "nothing was undone")?;
    let head = step
        .head
        .filter(|&(_, new)| worktree.head == Some(new) && step.branch == worktree.branch);
    let head_move = head.map(|(old, new)| (Some(new), old));
    worktree.perform(update, &step, Direction::Undo, head_move)?;
    Ok((step, head.is_some()))
}
