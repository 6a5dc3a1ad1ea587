//! Gates a task, a fetched branch or a patch file, and hands it to `incoming` to merge.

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
use ftl_repo::base::Base;
use ftl_repo::journal::{KEPT_STEPS, Step};
use ftl_repo::tasks::Stored;

use super::approve::{self, Answers};
use super::earlier::{Earlier, source_of};
use super::fetched::Fetched;
use super::incoming::{Incoming, NOTHING};
use super::land::LockedWorktree;
use super::moved::Moved;
use super::rounds::Rounds;
use super::versions::{Version, Versions};
use super::{file, shown};
use crate::flow::access::audit;
use crate::flow::context::Context;
use crate::flow::records::proof;
use crate::flow::{Failure, Result, cloud};

/// The flags of `ftl apply`.
#[derive(Clone, Copy, Default)]
pub struct How {
    pub commit: bool,
    pub merge: bool,
}

/// What an apply did.
#[derive(Default)]
pub struct Landed {
    /// None if it was there already.
    pub applied: Option<Applied>,
    pub commit: Option<CommitId>,
    /// Files left with conflict markers.
    pub conflicts: Vec<RepoPath>,
    /// Files that the patch does not name, but that its changes followed a rename into.
    pub followed: Vec<RepoPath>,
    /// Files that had lost what an earlier apply wrote, and have it again.
    pub restored: Vec<RepoPath>,
    /// If it was there already: the files in which the user has edited it since.
    pub edited: Vec<RepoPath>,
    /// Files that lose what a fetched branch brought before, and has dropped since.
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
    how: How,
) -> Result<Landed> {
    let repo = &context.repo;
    let task = &stored.task;
    let name = task.name.clone();
    let branch = name.branch();
    let rounds = task.branch_rounds();
    let is_open = matches!(task.state, State::Running | State::Pending);
    let last = rounds.last().filter(|_| !is_open);
    let Some((&last, tip)) = last.and_then(|last| Some((last, last.approved_tip()?))) else {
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
    let branch_tip = match Moved::find(context, task)? {
        None => Some(tip),
        Some(moved) if !moved.is_same_change => return Err(moved.refusal()),
        Some(moved) => Some(moved.branch.tip).filter(|_| !moved.needs_approval()),
    };

    let mut worktree = LockedWorktree::enter(context)?;
    if task.rounds().any(|round| round.from_branch.is_some()) {
        for round in task
            .rounds()
            .filter(|round| round.from_branch.is_none() && round.approval.is_some())
        {
            let sides = [repo.tree_of(round.snapshot)?, repo.tree_of(round.commit)?];
            worktree.aligner.learn_redactions(sides, worktree.now)?;
        }
    }
    let Rounds {
        start,
        versions,
        in_base,
    } = Rounds::of(&worktree, task)?;
    let positions = Versions::new(&worktree, start, &versions)?.locate(worktree.now)?;
    let missing = (versions.len() - positions.in_place()).clamp(1, rounds.len());
    let mut allowed = allow.to_vec();
    for round in in_base {
        clear_round(&worktree, round, &mut allowed, allow)?;
    }
    let mut texts = Vec::new();
    for round in &rounds[rounds.len() - missing..rounds.len() - 1] {
        texts.push(clear_round(&worktree, round, &mut allowed, allow)?.1);
    }
    let (result, text) = clear_round(&worktree, last, &mut allowed, allow)?;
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
        fetched_tip: None,
        text: texts.join("\n\n"),
        trailers: approve::trailers(last, allowed),
    };
    let landed = incoming
        .land(&worktree, how)
        .map_err(|failure| failure.hint(format!("the approved change is safe on `{branch}`")))?;
    if let Some(saved) = repo.task(&name)? {
        *stored = saved;
    }
    // The user's files had the change already, so no step in the journal has marked the task.
    let is_unmarked =
        |round: &Task| round.approved_tip() == Some(tip) && round.state == State::Approved;
    if stored.task.rounds().any(is_unmarked) {
        stored
            .task
            .record_landing(&tip.to_string(), Landing::Present);
        repo.save_task(stored)?;
        audit::record(context, audit::Step::Applied, &stored.task)?;
    }
    Ok(landed)
}

/// Gates an approved round again, under today's policy and secrets, and adds what its approval
/// allowed to `allowed`. Returns its result and its commit's text.
fn clear_round(
    worktree: &LockedWorktree,
    round: &Task,
    allowed: &mut Vec<RepoPath>,
    allow_now: &[RepoPath],
) -> Result<(GatedTree, String)> {
    let repo = &worktree.project.repo;
    let snapshot = repo.tree_of(round.snapshot)?;
    let reviewed = repo.tree_of(round.commit)?;
    let allowed_then = round.approval.iter().flat_map(|approval| &approval.allowed);
    allowed.extend(allowed_then.clone().cloned());
    let answers = Answers {
        allow: allowed_then.chain(allow_now).cloned().collect(),
        skip: Vec::new(),
    };
    let base = repo.base(snapshot, &round.left_out)?;
    let gate = Gate::new(&base, &worktree.gate_context)?;
    let patch = gate.check(repo.changes(snapshot, reviewed)?, &answers)?;
    let objections = objections(&patch);
    let Some(patch) = patch
        .clear(Vec::new())
        .ok()
        .filter(|_| objections.is_empty())
    else {
        let name = &round.name;
        return Err(
            Failure::refused(format!("{NOTHING}: `{name}` no longer passes the gate"))
                .details(objections)
                .hint(format!(
                    "`ftl diff {name}` shows the patch; `--allow PATH` admits a held file"
                )),
        );
    };
    let result = repo.gated_tree(snapshot, &patch, reviewed)?;
    Ok((result, approve::commit_text(round, &gate)))
}

/// Applies somebody else's branch, which the caller has found approved or has had reviewed.
pub fn branch(context: &Context, fetched: &Fetched, answers: Answers, how: How) -> Result<Landed> {
    let repo = &context.repo;
    let worktree = LockedWorktree::enter(context)?;
    let start = repo.tree_of(fetched.base)?;
    let base = repo.base(start, &[])?;
    let patch = admit(
        context,
        &worktree.gate_context,
        &base,
        fetched.changes.clone(),
        &answers,
    )?;
    let result = repo.gated_tree(start, &patch, repo.tree_of(fetched.tip)?)?;
    let sides = [start, result.id()];
    let earlier = Earlier::find(&worktree, fetched, sides, patch.withheld(), &answers.skip)?;
    earlier.require_nothing_in_doubt(fetched)?;
    let change = Foreign {
        label: fetched.label.clone(),
        earlier,
        source: source_of(sides),
        start,
        result,
        tip: Some(fetched.tip).filter(|_| fetched.objections.is_empty()),
        fetched_tip: Some(fetched.tip),
        text: fetched.text.clone(),
        trailers: fetched.trailers(answers.allow),
    };
    let landed = change.land(&worktree, &patch, how)?;
    shown::forget(context, &fetched.name);
    Ok(landed)
}

pub fn patch_file(
    context: &Context,
    path: &Path,
    [allow, skip]: [&[PathBuf]; 2],
    how: How,
) -> Result<Landed> {
    let repo = &context.repo;
    let text = file::read(path)?;
    let worktree = LockedWorktree::enter(context)?;
    let source = Sha256::new_with_prefix(format!("{skip:?} {allow:?}")).chain_update(&text);
    let source = hex::encode(source.finalize());
    // A hunk can fit a second time, so a patch is read against what it met the first time.
    let earlier = earlier_step(&worktree, &source)?.map(|step| repo.tree_of(step.before));
    let target = earlier.transpose()?.unwrap_or(worktree.now);
    let changes = file::squash(file::parse(repo, path, &text, target, true)?.steps);
    let answers = approve::answers_among(context, &changes, allow, skip)?;

    // A submodule is withheld whatever it was.
    let is_plain = |change: &&Change| !matches!(change.old, Some(Entry::Gitlink { .. }));
    let plain: Vec<_> = changes.iter().filter(is_plain).cloned().collect();
    let start = repo.tree_with_side(target, &plain, |change| &change.old)?;
    let base = repo.base(start, &worktree.left_out)?;
    let patch = admit(context, &worktree.gate_context, &base, changes, &answers)?;
    let name = TaskName::slug(&path.file_stem().unwrap_or_default().to_string_lossy());
    let change = Foreign {
        label: path.display().to_string(),
        source,
        start,
        result: repo.gated_stored_tree(start, &patch)?,
        earlier: Earlier::default(),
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
    change.land(&worktree, &patch, how)
}

/// A change that no task of the user's made. Its fields are those of `Incoming`.
struct Foreign {
    label: String,
    source: String,
    start: ObjectId,
    result: GatedTree,
    earlier: Earlier,
    tip: Option<CommitId>,
    fetched_tip: Option<CommitId>,
    text: String,
    trailers: Trailers,
}

impl Foreign {
    fn land(self, worktree: &LockedWorktree, patch: &CheckedPatch, how: How) -> Result<Landed> {
        let repo = &worktree.project.repo;
        let start = self.start;
        let result = self.result;
        let is_this = |(step, _): &mut (Step, ObjectId)| step.source.as_ref() == Some(&self.source);
        let mut earlier = self.earlier.versions;
        let mut step = earlier.pop_if(is_this).map(|(step, _)| step);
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
            fetched_tip: self.fetched_tip,
            text: self.text,
            trailers: self.trailers,
        };
        let mut landed = incoming.land(worktree, how)?;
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

fn earlier_step(worktree: &LockedWorktree, source: &str) -> Result<Option<Step>> {
    let mut steps = worktree.project.repo.steps(KEPT_STEPS)?.into_iter();
    Ok(steps.find(|step| step.source.as_deref() == Some(source)))
}

/// Gates a change that comes with no answers of the user's but these.
pub(super) fn admit(
    context: &Context,
    gate_context: &GateContext,
    base: &Base,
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
        cloud::guard(context, &gate_context.known, patch.kept(), &mut blocks);
    }
    patch.clear(blocks).map_err(|obstacles| {
        let judge = if passes_gate { "guardrail" } else { "gate" };
        Failure::refused(format!("the patch does not pass the {judge}, so nothing was changed"))
            .details(obstacles)
            .hint("leave a file out with `--skip PATH`; once you have read a held one, admit it with `--allow PATH`")
    })
}

/// A line for each withheld file, block and unanswered hold.
pub(super) fn objections(patch: &CheckedPatch) -> Vec<String> {
    let withheld = patch
        .withheld()
        .iter()
        .map(|file| format!("withheld: {} [{}]", file.path, file.rule));
    withheld
        .chain(patch.obstacles().into_iter().map(ToString::to_string))
        .collect()
}
