//! Changes the working tree, and perhaps HEAD, in a way that `undo` can take back.

use gix::ObjectId;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::LeftOut;
use ftl_core::trusted::gate::GateContext;
use ftl_repo::Repo;
use ftl_repo::journal::{Direction, HeadMove, Move, Step};
use ftl_repo::snapshot::Aligner;
use ftl_repo::tree::{Difference, Edits};
use ftl_repo::worktree::Update;

use super::recovery::{Fate, Settled, WorktreeLock};
use crate::flow::context::{Context, Project};
use crate::flow::interrupt::Uninterrupted;
use crate::flow::{Failure, Result};

/// The working tree as it stands, with no other apply, undo or restore under way.
pub struct LockedWorktree<'a> {
    pub project: &'a Project,
    pub gate_context: GateContext,
    pub now: ObjectId,
    pub head: Option<CommitId>,
    pub branch: Option<String>,
    pub left_out: Vec<LeftOut>,
    /// Every tree that is merged with `now` goes through this first.
    pub aligner: Aligner<'a>,
    turn: WorktreeLock<'a>,
}

impl<'a> LockedWorktree<'a> {
    pub fn enter(context: &'a Context) -> Result<Self> {
        let repo = &context.repo;
        let (turn, _) = WorktreeLock::take(context)?;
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
            turn,
        })
    }

    /// `nothing` starts the message of a refusal.
    pub fn prepare(&self, target: ObjectId, nothing: &str) -> Result<Update<'a>> {
        let repo = &self.project.repo;
        let change = repo.diff(self.now, target)?;
        let lost = repo.with_lost_masks(&change, repo.tree_of(self.head)?)?;
        if !lost.is_empty() {
            return Err(Failure::refused(format!(
                "{nothing}: FTL no longer has the secrets that it masked in"
            ))
            .details(lost)
            .hint("do this in the repository, and with the FTL_HOME, in which they were masked"));
        }
        repo.prepare_update(self.now, target)?.map_err(|paths| {
            Failure::refused(format!("{nothing}: it would overwrite what git does not know of in"))
                .details(paths)
                .hint("git does not see ignored files, what a clean filter strips, or an edit saved just now")
                .hint("move that away or let git see it, then run the command again")
        })
    }

    /// The paths of `touched` that have uncommitted edits, staged or not.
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

    /// A new entry for the journal.
    pub fn step(&self, label: String, update: &Update) -> Result<Step> {
        let (before, after) = self.sides(update)?;
        Ok(Step {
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

    fn sides(&self, update: &Update) -> Result<(CommitId, CommitId)> {
        let repo = &self.project.repo;
        let before = repo.commit_internally(self.now, &[], "FTL: your files before a change")?;
        let after = repo.commit_internally(update.target, &[before], "FTL: and after it")?;
        Ok((before, after))
    }

    /// All or nothing. The index follows HEAD, for the files that differ.
    pub fn perform(
        &self,
        update: Update,
        step: &Step,
        direction: Direction,
        head: Option<HeadMove>,
    ) -> Result<()> {
        let repo = &self.project.repo.durable();
        let _whole = Uninterrupted::new();
        let staging = head.map(|head| self.plan_staging(head)).transpose()?;
        let (from, to) = match direction {
            Direction::Do => (step.before, step.after),
            Direction::Redo | Direction::Undo => self.sides(&update)?,
        };
        let under_way = Move {
            direction,
            from,
            to,
            head,
            branch: self.branch.clone(),
            started_at: self.head,
        };
        // Recorded and flushed first, so that the user's version of every file outlives a crash.
        self.turn.flush_note()?;
        repo.flush_difference(self.now, update.target)?;
        match direction {
            Direction::Do => repo.push_step(step.clone(), under_way)?,
            Direction::Redo | Direction::Undo => repo.amend_step(step.clone(), Some(under_way))?,
        }
        if let Err(failure) = change(repo, update, head.zip(staging)) {
            return Err(match self.turn.settle() {
                Ok(Some(Settled {
                    fate: Fate::TakenBack(saved),
                    ..
                })) if !saved.is_empty() => {
                    let note = |path| format!("{path} stays as you saved it");
                    failure.details(saved.iter().map(note)).hint(format!(
                        "the other files are as they were; `git diff {from} -- PATH` shows whether one of these holds the change too"
                    ))
                }
                Ok(_) => failure,
                Err(_) => failure.hint("the next ftl command takes back whatever it changed"),
            });
        }
        let finished = self
            .turn
            .finish(step, direction)
            .and_then(|()| Ok(head.map_or(Ok(()), |_| repo.refresh_index())?));
        finished.map_err(|failure| {
            failure.hint("your files are changed, and the next ftl command records that")
        })
    }

    /// What the index needs to follow HEAD. Signing a commit can take minutes, so this looks
    /// again for what the user has done since the site was entered.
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

fn change(repo: &Repo, update: Update, head: Option<(HeadMove, Vec<Difference>)>) -> Result<()> {
    if let Some(((old, new), differences)) = head {
        repo.stage(&differences)?;
        repo.move_ref("HEAD", old, new)?;
    }
    Ok(update.perform()?)
}

/// Takes back the latest step, keeping edits made since. Also says whether its commit went too.
pub fn undo(context: &Context) -> Result<(Step, bool)> {
    let repo = &context.repo;
    let mut worktree = LockedWorktree::enter(context)?;
    let step = repo
        .steps(1)?
        .pop()
        .ok_or_else(|| Failure::refused("there is nothing to undo"))?;
    // A file that the step added may be ignored by now, and so missing from the snapshot. If it
    // has been edited, `prepare` refuses.
    let now = repo.view(worktree.now);
    let mut unseen = Edits::new();
    let before = worktree.aligner.align(repo.tree_of(step.before)?)?;
    let after = worktree.aligner.align(repo.tree_of(step.after)?)?;
    for Difference { path, old, new } in repo.diff(before, after)? {
        if old.is_none() && now.get(&path)?.is_none() && repo.root().join(path.as_path()).is_file()
        {
            unseen.insert(path, new);
        }
    }
    worktree.now = repo.edit(worktree.now, &unseen)?;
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
