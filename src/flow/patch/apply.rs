//! The three forms of `ftl apply`: for a task, a fetched branch and a patch file. Each gates its
//! change, and passes it to `incoming` to be merged.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gix::ObjectId;
use sha2::{Digest, Sha256};

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{Applied, Landing, State, Task};
use ftl_core::domain::trailers::Trailers;
use ftl_core::domain::verdict::Withheld;
use ftl_core::trusted::gate::{CheckedPatch, ClearedPatch, Gate, GateContext};
use ftl_repo::approval::GatedTree;
use ftl_repo::base::GateBase;
use ftl_repo::journal::{KEPT_STEPS, UndoStep};
use ftl_repo::tasks::Stored;

use super::approve::{self, Answers};
use super::earlier::{EarlierApplies, source_of};
use super::fetched::FetchedBranch;
use super::incoming::{Incoming, NOTHING_APPLIED};
use super::land::LockedWorktree;
use super::moved::MovedBranch;
use super::rounds::TaskVersions;
use super::versions::{Version, Versions};
use super::{commits, file, shown};
use crate::flow::access::audit;
use crate::flow::context::Context;
use crate::flow::records::proof;
use crate::flow::{Failure, Result, cloud};

/// The flags of `ftl apply`.
#[derive(Clone, Copy, Default)]
pub struct ApplyOptions {
    pub commit: bool,
    pub merge: bool,
}

/// What an apply did.
#[derive(Default)]
pub struct ApplyOutcome {
    /// The working tree before and after. None if it already had the change.
    pub applied: Option<Applied>,
    /// The commit that HEAD moved to, for `--commit`.
    pub commit: Option<CommitId>,
    /// Files left with conflict markers.
    pub conflicts: Vec<RepoPath>,
    /// Files that the patch does not name, but that changed because the merge followed a rename.
    pub followed: Vec<RepoPath>,
    /// Files that had lost what an earlier apply wrote, and were given it again.
    pub restored: Vec<RepoPath>,
    /// If the working tree already had the change: the files in which the user has edited it since.
    pub edited: Vec<RepoPath>,
    /// Files that lost lines which a fetched branch brought earlier and has since dropped.
    pub taken_back: Vec<RepoPath>,
    /// Files that keep a committed change from an earlier branch of the same name.
    pub kept: Vec<RepoPath>,
    pub withheld: Vec<Withheld>,
}

/// Applies each approved round of a task that the working tree does not have yet. `allow` answers
/// holds that have come up since the approval.
pub fn task(
    context: &Context,
    stored: &mut Stored,
    allow: &[RepoPath],
    options: ApplyOptions,
) -> Result<ApplyOutcome> {
    let repo = &context.repo;
    let task = &stored.task;
    let name = task.name.clone();
    let branch = name.branch();
    let rounds = task.branch_rounds();
    let is_undecided = matches!(task.state, State::Running | State::Pending);
    let last = rounds.last().copied().filter(|_| !is_undecided);
    let tip = last.and_then(|round| round.approved_tip());
    let (Some(last), Some(tip)) = (last, tip) else {
        return Err(
            Failure::refused(format!("`{name}` is {}, not approved", task.state)).hint(format!(
                "`ftl review {name}` shows it and lets you approve it"
            )),
        );
    };
    let is_unproven = |round: &Task| round.approval.is_some() && !proof::exists(context, round);
    if task.rounds().any(is_unproven) {
        return Err(
            Failure::refused(format!("`{name}` was not approved on this machine")).hint(format!(
                "read and apply its branch with `ftl review {branch}`"
            )),
        );
    }
    let branch_tip = match MovedBranch::find(context, task)? {
        None => Some(tip),
        Some(moved) if !moved.is_same_change => return Err(moved.refusal()),
        Some(moved) if moved.needs_approval() => None,
        Some(moved) => Some(moved.branch.tip),
    };

    let mut worktree = LockedWorktree::enter(context)?;
    learn_redactions(&mut worktree, task)?;
    let TaskVersions {
        start,
        versions,
        in_base,
    } = TaskVersions::of(&worktree, task)?;
    let positions = Versions::new(&worktree, start, &versions)?.locate(worktree.now)?;
    // Gate every round that some file still lacks, and always the last one.
    let missing = (versions.len() - positions.common_count()).clamp(1, rounds.len());
    let mut allowed = allow.to_vec();
    for round in in_base {
        gate_round(&worktree, round, &mut allowed, allow)?;
    }
    let mut texts = Vec::new();
    for round in &rounds[rounds.len() - missing..rounds.len() - 1] {
        let (_, text) = gate_round(&worktree, round, &mut allowed, allow)?;
        texts.push(text);
    }
    let (result, text) = gate_round(&worktree, last, &mut allowed, allow)?;
    texts.push(text);
    let incoming = Incoming {
        label: name.to_string(),
        source: tip.to_string(),
        start,
        result,
        versions,
        positions,
        task: Some(name.clone()),
        tip: branch_tip,
        is_series_on_head: branch_tip == Some(tip)
            && last.from_branch.is_none()
            && last.carried.is_empty()
            && last.base == worktree.head,
        fetched_tip: None,
        text: texts.join("\n\n"),
        trailers: approve::trailers(last, allowed),
    };
    let landed = incoming
        .apply(&worktree, options)
        .map_err(|failure| failure.hint(format!("the approved change is safe on `{branch}`")))?;
    if let Some(saved) = repo.task(&name)? {
        *stored = saved;
    }
    // If the user's files already had the change, no journal step has marked the task as applied.
    let is_unmarked =
        |round: &Task| round.approved_tip() == Some(tip) && round.state == State::Approved;
    if stored.task.rounds().any(is_unmarked) {
        stored
            .task
            .record_landing(&tip.to_string(), Landing::Present);
        repo.save_task(stored)?;
        audit::record(context, audit::AuditEvent::Applied, &stored.task)?;
    }
    Ok(landed)
}

/// A round that was read from the task's branch has secrets in redacted form. If there is such a
/// round, this tells the aligner which masks they stand for, from the rounds that an agent made.
fn learn_redactions(worktree: &mut LockedWorktree, task: &Task) -> Result<()> {
    if task.rounds().all(|round| round.from_branch.is_none()) {
        return Ok(());
    }
    let repo = &worktree.project.repo;
    for round in task.rounds() {
        if round.from_branch.is_none() && round.approval.is_some() {
            let sides = [repo.tree_of(round.snapshot)?, repo.tree_of(round.commit)?];
            worktree.aligner.learn_redactions(sides, worktree.now)?;
        }
    }
    Ok(())
}

/// Gates an approved round again, under today's policy and secrets. Returns the round's tree and
/// its commit message, and adds the paths that its approval allowed to `allowed`.
fn gate_round(
    worktree: &LockedWorktree,
    round: &Task,
    allowed: &mut Vec<RepoPath>,
    allowed_now: &[RepoPath],
) -> Result<(GatedTree, String)> {
    let repo = &worktree.project.repo;
    let snapshot = repo.tree_of(round.snapshot)?;
    let reviewed = repo.tree_of(round.commit)?;
    let allowed_then = round.approval.iter().flat_map(|approval| &approval.allowed);
    allowed.extend(allowed_then.clone().cloned());
    let answers = Answers {
        allow: allowed_then.chain(allowed_now).cloned().collect(),
        skip: Vec::new(),
    };
    let base = repo.base(snapshot, &round.left_out)?;
    let gate = Gate::new(&base, &worktree.gate_context)?;
    let patch = gate.check(repo.changes(snapshot, reviewed)?, &answers)?;
    let objections = objections(&patch);
    let cleared = patch.clear(Vec::new()).ok();
    let Some(patch) = cleared.filter(|_| objections.is_empty()) else {
        let name = &round.name;
        return Err(Failure::refused(format!(
            "{NOTHING_APPLIED}: `{name}` no longer passes the gate"
        ))
        .details(objections)
        .hint(format!(
            "`ftl diff {name}` shows the patch; `--allow PATH` admits a held file"
        )));
    };
    let result = repo.gated_tree(snapshot, &patch, reviewed)?;
    let texts = Vec::from_iter(commits::of_round(repo, round)?.iter().map(commits::text_of));
    let text = approve::sanitise_message(&texts.join("\n\n"));
    let is_fit = !text.is_empty() && !approve::holds_credential(text.as_bytes(), &gate);
    Ok((
        result,
        if is_fit {
            text
        } else {
            approve::commit_text(round, &gate)
        },
    ))
}

/// Applies somebody else's branch. The caller must have checked that it is approved, or have had
/// the user review it.
pub fn branch(
    context: &Context,
    fetched: &FetchedBranch,
    answers: Answers,
    options: ApplyOptions,
) -> Result<ApplyOutcome> {
    let repo = &context.repo;
    let worktree = LockedWorktree::enter(context)?;
    let start = repo.tree_of(fetched.base)?;
    let base = repo.base(start, &[])?;
    let patch = gate_change(
        context,
        &worktree.gate_context,
        &base,
        fetched.changes.clone(),
        &answers,
    )?;
    let result = repo.gated_tree(start, &patch, repo.tree_of(fetched.tip)?)?;
    let sides = [start, result.id()];
    let earlier = EarlierApplies::find(&worktree, fetched, sides, patch.withheld(), &answers.skip)?;
    earlier.require_no_stale_changes(fetched)?;
    let change = ExternalChange {
        label: fetched.label.clone(),
        earlier,
        source: source_of(sides),
        start,
        result,
        tip: fetched.objections.is_empty().then_some(fetched.tip),
        fetched_tip: Some(fetched.tip),
        text: fetched.text.clone(),
        trailers: fetched.trailers(answers.allow),
    };
    let landed = change.apply(&worktree, &patch, options)?;
    shown::forget(context, &fetched.name);
    Ok(landed)
}

/// Applies the patch file at `path`, or the patch on stdin if that is `-`.
pub fn patch_file(
    context: &Context,
    path: &Path,
    [allow, skip]: [&[PathBuf]; 2],
    options: ApplyOptions,
) -> Result<ApplyOutcome> {
    let repo = &context.repo;
    let text = file::read(path)?;
    let worktree = LockedWorktree::enter(context)?;
    let source = Sha256::new_with_prefix(format!("{skip:?} {allow:?}")).chain_update(&text);
    let source = hex::encode(source.finalize());
    // A hunk can fit a second time. So a patch that was applied before is read against the files
    // as they were the first time.
    let target = match earlier_step(&worktree, &source)? {
        Some(step) => repo.tree_of(step.before)?,
        None => worktree.now,
    };
    let parsed = file::parse(repo, path, &text, target, true)?;
    let changes = file::squash(parsed.commit_changes);
    let answers = approve::answers_among(context, &changes, allow, skip)?;

    // The gate withholds a change to a submodule whatever its old commit was, so the base need not
    // have that commit.
    let is_not_submodule = |change: &&Change| !matches!(change.old, Some(Entry::Gitlink { .. }));
    let without_submodules: Vec<_> = changes.iter().filter(is_not_submodule).cloned().collect();
    let start = repo.tree_with_side(target, &without_submodules, |change| &change.old)?;
    let base = repo.base(start, &worktree.left_out)?;
    let patch = gate_change(context, &worktree.gate_context, &base, changes, &answers)?;
    let name = TaskName::slug(&path.file_stem().unwrap_or_default().to_string_lossy());
    let change = ExternalChange {
        label: path.display().to_string(),
        source,
        start,
        result: repo.gated_stored_tree(start, &patch)?,
        earlier: EarlierApplies::default(),
        tip: None,
        fetched_tip: None,
        text: format!("Apply the patch {name}"),
        trailers: Trailers {
            task: name.to_string(),
            agent: "patch-file".into(),
            allowed: answers.allow,
            ..Trailers::default()
        },
    };
    change.apply(&worktree, &patch, options)
}

/// A change from a fetched branch or a patch file, rather than from a task of the user's.
/// `Incoming` describes the fields that the two share.
struct ExternalChange {
    label: String,
    source: String,
    start: ObjectId,
    result: GatedTree,
    earlier: EarlierApplies,
    tip: Option<CommitId>,
    fetched_tip: Option<CommitId>,
    text: String,
    trailers: Trailers,
}

impl ExternalChange {
    fn apply(
        self,
        worktree: &LockedWorktree,
        patch: &CheckedPatch,
        options: ApplyOptions,
    ) -> Result<ApplyOutcome> {
        let repo = &worktree.project.repo;
        let start = self.start;
        let result = self.result;
        // Each earlier apply is a version. The latest may be an apply of this very change.
        let is_same_change =
            |(step, _): &mut (UndoStep, ObjectId)| step.source.as_ref() == Some(&self.source);
        let mut earlier = self.earlier.versions;
        let mut step = earlier.pop_if(is_same_change).map(|(step, _)| step);
        if step.is_none() && earlier.is_empty() {
            step = earlier_step(worktree, &self.source)?;
        }
        let mut versions = Vec::new();
        for (step, tree) in &earlier {
            versions.push(Version::new(worktree, *tree, Some(step))?);
        }
        versions.push(Version::new(worktree, result.id(), step.as_ref())?);
        let incoming = Incoming {
            positions: Versions::new(worktree, start, &versions)?.locate(worktree.now)?,
            label: self.label,
            source: self.source,
            start,
            result,
            versions,
            task: None,
            tip: self.tip,
            is_series_on_head: false,
            fetched_tip: self.fetched_tip,
            text: self.text,
            trailers: self.trailers,
        };
        let mut landed = incoming.apply(worktree, options)?;
        landed.withheld = patch.withheld().to_vec();
        landed.kept = self.earlier.kept;
        if let Some(applied) = &landed.applied {
            let touched = repo.diff(worktree.now, repo.tree_of(applied.after)?)?;
            let touched = touched.into_iter().map(|file| file.path);
            let dropped = self.earlier.taken_back.iter().map(|file| &file.path);
            let dropped: BTreeSet<_> = dropped.collect();
            landed.taken_back = touched.filter(|path| dropped.contains(path)).collect();
        }
        Ok(landed)
    }
}

/// Returns the latest journal step that applied the change named `source`, if there is one.
fn earlier_step(worktree: &LockedWorktree, source: &str) -> Result<Option<UndoStep>> {
    let mut steps = worktree.project.repo.steps(KEPT_STEPS)?.into_iter();
    Ok(steps.find(|step| step.source.as_deref() == Some(source)))
}

/// Runs the gate, and then the guardrail, on a change that has no recorded answers. Fails if the
/// gate keeps nothing, or if a block or an unanswered hold remains.
pub(super) fn gate_change(
    context: &Context,
    gate_context: &GateContext,
    base: &GateBase,
    changes: Vec<Change>,
    answers: &Answers,
) -> Result<ClearedPatch> {
    let patch = Gate::new(base, gate_context)?.check(changes, answers)?;
    if patch.kept().is_empty() {
        return Err(
            Failure::refused("the patch has no change that the gate keeps")
                .details(objections(&patch)),
        );
    }
    // What the gate refuses is not sent to the guardrail.
    let passes_gate = patch.obstacles().is_empty();
    let mut blocks = Vec::new();
    if passes_gate {
        cloud::check_with_guardrail(context, &gate_context.known, patch.kept(), &mut blocks);
    }
    patch.clear(blocks).map_err(|obstacles| {
        let checker = if passes_gate { "guardrail" } else { "gate" };
        Failure::refused(format!("the patch does not pass the {checker}, so nothing was changed"))
            .details(obstacles)
            .hint("leave a file out with `--skip PATH`; once you have read a held one, admit it with `--allow PATH`")
    })
}

/// Returns a line for each withheld file, block and unanswered hold.
pub(super) fn objections(patch: &CheckedPatch) -> Vec<String> {
    let withheld = patch
        .withheld()
        .iter()
        .map(|file| format!("withheld: {} [{}]", file.path, file.rule));
    withheld
        .chain(patch.obstacles().into_iter().map(ToString::to_string))
        .collect()
}
