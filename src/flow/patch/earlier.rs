//! Finds what was applied to this working tree under a fetched branch's name, before the branch
//! moved.
//!
//! The journal says what was applied. The branch's commits alone are no evidence, because a
//! stranger could pass off the user's lines as ones that the branch takes back. The name alone is
//! no evidence either, because names get reused.

use std::collections::HashMap;

use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::change::Change;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::verdict::Withheld;
use ftl_repo::journal::{KEPT_STEPS, UndoStep};
use ftl_repo::tree::Difference;

use super::fetched::{FetchedBranch, GatedBranch};
use super::incoming::NOTHING_APPLIED;
use super::land::LockedWorktree;
use crate::flow::context::Context;
use crate::flow::{Failure, Result};

/// The earlier applies under one branch's name.
#[derive(Default)]
pub(super) struct EarlierApplies {
    /// Each form of this branch that was applied, oldest first: its journal step, and the branch's
    /// present base with that change.
    pub versions: Vec<(UndoStep, ObjectId)>,
    /// The parts of those versions that the branch has dropped, each as the change that removes it.
    pub taken_back: Vec<Difference>,
    /// Files with a committed change from another branch of this name. That change stays.
    pub kept: Vec<RepoPath>,
    /// Files with an uncommitted change from another branch of this name.
    uncommitted: Vec<RepoPath>,
}

/// Returns what an apply of `fetched` would remove from the user's files, besides what its patch
/// shows.
pub fn taken_back(context: &Context, fetched: &FetchedBranch) -> Result<Vec<Change>> {
    if !was_applied(context, fetched)? {
        return Ok(Vec::new());
    }
    taken_back_by_gated(context, fetched, &fetched.reading(context)?)
}

fn was_applied(context: &Context, fetched: &FetchedBranch) -> Result<bool> {
    let steps = context.repo.steps(KEPT_STEPS)?;
    Ok(steps.iter().any(|step| has_branch_name(step, fetched)))
}

/// The same as [`taken_back`], for a caller that has gated the branch already.
pub fn taken_back_by_gated(
    context: &Context,
    fetched: &FetchedBranch,
    reading: &GatedBranch,
) -> Result<Vec<Change>> {
    if !was_applied(context, fetched)? {
        return Ok(Vec::new());
    }
    let repo = &context.repo;
    let worktree = LockedWorktree::enter(context)?;
    let sides = [repo.tree_of(fetched.base)?, reading.tree];
    let earlier = EarlierApplies::find(&worktree, fetched, sides, &reading.withheld, &[])?;
    Ok(repo.written_changes(repo.tree_of(worktree.head)?, &earlier.taken_back)?)
}

/// Returns the text that identifies a branch's change in the journal.
pub(super) fn source_of([start, result]: [ObjectId; 2]) -> String {
    format!("{start} {result}")
}

impl EarlierApplies {
    /// Reads the earlier applies from the journal. The branch's present change goes from `start` to
    /// `result`.
    pub fn find(
        worktree: &LockedWorktree,
        fetched: &FetchedBranch,
        [start, result]: [ObjectId; 2],
        withheld: &[Withheld],
        skipped: &[RepoPath],
    ) -> Result<Self> {
        let repo = &worktree.project.repo;
        let source = Some(source_of([start, result]));
        let mut excluded: Vec<_> = withheld.iter().filter_map(Withheld::repo_path).collect();
        excluded.extend_from_slice(skipped);
        let start = worktree.aligner.align(start)?;
        let result = worktree.aligner.align(result)?;
        let mut earlier = Self::default();
        for step in repo.steps(KEPT_STEPS)? {
            if !has_branch_name(&step, fetched) {
                continue;
            }
            let Some(whole) = applied_tree(worktree, &step, start)? else {
                continue;
            };
            let tree = without_excluded(worktree, whole, start, &excluded)?;
            let dropped = dropped_parts(worktree, [start, tree, result])?;
            if step.source == source || is_on_branch(worktree, fetched, &step, whole)? {
                for file in dropped {
                    if !earlier.taken_back.contains(&file) && !only_adds(worktree, &file, start)? {
                        earlier.taken_back.push(file);
                    }
                }
                earlier.versions.push((step, tree));
            } else if earlier.versions.is_empty() {
                let head = worktree.aligner.align(repo.tree_of(worktree.head)?)?;
                for Difference { path, .. } in dropped {
                    if has_part_of(worktree, &path, [start, tree, head])? {
                        earlier.kept.push(path);
                    } else {
                        earlier.uncommitted.push(path);
                    }
                }
            }
        }
        earlier.versions.reverse();
        earlier.taken_back.sort_by(|a, b| a.path.cmp(&b.path));
        for paths in [&mut earlier.kept, &mut earlier.uncommitted] {
            paths.sort();
            paths.dedup();
        }
        Ok(earlier)
    }

    /// Refuses if an earlier branch of this name left uncommitted changes that this one lacks. Only
    /// the user knows whether those were dropped on purpose, or are other work.
    pub fn require_no_stale_changes(&self, fetched: &FetchedBranch) -> Result<()> {
        if self.uncommitted.is_empty() {
            return Ok(());
        }
        Err(Failure::refused(format!(
            "{NOTHING_APPLIED}: `{}` was rewritten or replaced, and lacks what you applied from it to",
            fetched.label
        ))
        .details(&self.uncommitted)
        .hint(
            "take that back with `ftl undo`, or commit it to keep it; then run the command again",
        ))
    }
}

/// Whether `step` applied a branch with this one's name. A local branch may be a copy of any
/// remote's, so it matches them all.
fn has_branch_name(step: &UndoStep, fetched: &FetchedBranch) -> bool {
    let local = fetched.name.branch();
    let Some(label) = step.label.strip_prefix("the apply of ") else {
        return false;
    };
    label == fetched.label
        || label == local
        || fetched.label == local && label.ends_with(&format!("/{local}"))
}

/// Returns `start` with the change that `step` applied, or None if the step did not apply a branch.
fn applied_tree(
    worktree: &LockedWorktree,
    step: &UndoStep,
    start: ObjectId,
) -> Result<Option<ObjectId>> {
    let repo = &worktree.project.repo;
    let source = step.source.as_deref().unwrap_or_default();
    let Some((old, new)) = source.split_once(' ') else {
        return Ok(None);
    };
    let (Ok(mut old), Ok(mut new)) = (old.parse::<ObjectId>(), new.parse::<ObjectId>()) else {
        return Ok(None);
    };
    // No ref keeps those trees from `git gc`, but the journal keeps what was written.
    if !repo.has_object(old) || !repo.has_object(new) {
        old = repo.tree_of(step.before)?;
        new = repo.tree_of(step.after)?;
    }
    worktree.replay(old, new, start).map(Some)
}

/// Returns `tree` with the `excluded` paths as `start` has them. A file that is withheld or skipped
/// this time thus stays as the user has it.
fn without_excluded(
    worktree: &LockedWorktree,
    tree: ObjectId,
    start: ObjectId,
    excluded: &[RepoPath],
) -> Result<ObjectId> {
    let repo = &worktree.project.repo;
    let mut unwanted = repo.diff(tree, start)?;
    unwanted.retain(|file| excluded.iter().any(|path| file.path.is_within(path)));
    let edits = unwanted.into_iter().map(|file| (file.path, file.new));
    Ok(repo.edit(tree, &edits.collect())?)
}

/// Whether one of the branch's own commits is the one that was applied, or a rebased copy of it.
fn is_on_branch(
    worktree: &LockedWorktree,
    fetched: &FetchedBranch,
    step: &UndoStep,
    applied: ObjectId,
) -> Result<bool> {
    let repo = &worktree.project.repo;
    for &commit in &fetched.commits {
        if step.tip == Some(commit) || worktree.aligner.align(repo.tree_of(commit)?)? == applied {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns the parts of the change from `start` to `applied` that the user's files have and
/// `result` lacks.
fn dropped_parts(
    worktree: &LockedWorktree,
    [start, applied, result]: [ObjectId; 3],
) -> Result<Vec<Difference>> {
    let both = worktree.replay(start, applied, result)?;
    let mut files = Vec::new();
    for file in worktree.project.repo.diff(both, result)? {
        if has_part_of(worktree, &file.path, [result, both, worktree.now])?
            && has_part_of(worktree, &file.path, [start, applied, worktree.now])?
        {
            files.push(file);
        }
    }
    Ok(files)
}

/// Whether the difference only adds new lines: it removes none, and brings back none that the file
/// has lost since `start`.
fn only_adds(worktree: &LockedWorktree, file: &Difference, start: ObjectId) -> Result<bool> {
    let repo = &worktree.project.repo;
    let at_start = repo.view(start).get(&file.path)?;
    let keeps_kind = file
        .old
        .zip(file.new)
        .is_some_and(|(old, new)| old.kind == new.kind);
    if !keeps_kind {
        return Ok(false);
    }
    let start_text = repo.read_small_file(at_start)?;
    let old = repo.read_small_file(file.old)?;
    let new = repo.read_small_file(file.new)?;
    // A large file is read as an empty one.
    if old.is_empty() || at_start.is_some() && start_text.is_empty() {
        return Ok(false);
    }
    // For each line, how many more copies the file had at the start than in `old`.
    let mut lost = HashMap::<_, isize>::new();
    for (text, sign) in [(&start_text, 1), (&old, -1)] {
        for line in text.lines_with_terminator() {
            *lost.entry(line).or_default() += sign;
        }
    }
    let mut kept = old.lines_with_terminator().peekable();
    let is_kept_or_new = |line: &[u8]| {
        let is_new = lost.get(line).is_none_or(|&count| count <= 0);
        // A last line gains a line ending when more follow.
        let is_same = |old: &&[u8]| *old == line || is_new && line.lines().next() == Some(*old);
        kept.next_if(is_same).is_some() || is_new
    };
    Ok(new.lines_with_terminator().all(is_kept_or_new) && kept.next().is_none())
}

/// Whether `path` in the last tree has a part of the change from the first tree to the second.
fn has_part_of(worktree: &LockedWorktree, path: &RepoPath, trees: [ObjectId; 3]) -> Result<bool> {
    let repo = &worktree.project.repo;
    let [old, new, now] = trees.map(|tree| {
        let slot = repo.view(tree).get(path);
        slot.map(|slot| slot.filter(|slot| !slot.is_folder()))
    });
    Ok(repo.presence(old?, new?, now?)?.has_some)
}
