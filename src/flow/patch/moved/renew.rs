//! Approves a task's branch again, as the user has changed it.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{Approval, Task};
use ftl_core::domain::trailers::Trailers;
use ftl_core::domain::verdict::Withheld;
use ftl_core::trusted::gate::{Gate, GateContext};
use ftl_repo::Repo;
use ftl_repo::approval::{ApprovalStatus, ApprovedCommit};
use ftl_repo::tasks::Stored;
use ftl_repo::tree::Edits;

use super::MovedBranch;
use crate::flow::access::audit;
use crate::flow::context::Context;
use crate::flow::patch::adopt::snapshot_of;
use crate::flow::patch::apply;
use crate::flow::patch::approve::{self, Answers};
use crate::flow::patch::message::{TypedMessage, has_own_trailers};
use crate::flow::records::{finish, proof};
use crate::flow::{Failure, Result};

/// What renewing an approval did to the branch.
pub struct Renewed {
    /// The old tip, if the branch's commits could not be kept and were squashed into one.
    pub squashed: Option<CommitId>,
    pub withheld: Vec<Withheld>,
    /// Skipped files, which went back to what the previous approval made of them.
    pub as_approved: Vec<RepoPath>,
}

impl MovedBranch {
    /// Approves the branch as it was read. Its commits stay, with new trailers where those are
    /// missing or stale, unless a file is skipped or a commit on the way fails the gate. A
    /// `message` needs a branch that is one commit, or becomes one.
    pub fn renew(
        &self,
        context: &Context,
        stored: &mut Stored,
        mut answers: Answers,
        message: Option<&TypedMessage>,
    ) -> Result<Renewed> {
        let repo = &context.repo;
        let branch = &self.branch;
        answers.allow.extend_from_slice(&branch.already_allowed);
        let gate_context = context.current_gate_context()?;
        let start = repo.tree_of(branch.base)?;
        let tip_tree = repo.tree_of(branch.tip)?;
        let asked_to_skip = answers.skip.clone();
        let as_approved = self.take_skipped_differences(repo, &mut answers)?;
        if !asked_to_skip.is_empty() {
            let task = &stored.task;
            let renames = self.renames_by_new_base(repo, task)?;
            refuse_skips_of_uncommitted_work(repo, task, renames, &asked_to_skip, &as_approved)?;
        }
        let end = repo.edit(tip_tree, &as_approved)?;
        let changes = if as_approved.is_empty() {
            branch.changes.clone()
        } else {
            repo.written_changes(repo.tree_of(repo.head())?, &repo.diff(start, end)?)?
        };
        let base = repo.base(start, &[])?;
        let patch = apply::gate_change(context, &gate_context, &base, changes, &answers)?;
        // A withheld file may be the user's own work, so it is dropped only if they skip it.
        let is_skipped = |file: &&Withheld| {
            file.repo_path()
                .is_some_and(|path| approve::covers(&answers.skip, &path))
        };
        let not_skipped: Vec<_> = patch
            .withheld()
            .iter()
            .filter(|file| !is_skipped(file))
            .collect();
        if !not_skipped.is_empty() {
            return Err(Failure::refused(format!("`{}` has files that the gate withholds", branch.label))
                .details(not_skipped.iter().map(|file| format!("{} [{}]", file.path, file.rule)))
                .hint(format!(
                    "admit a binary with `ftl approve {} --allow PATH`, or move the others to another branch",
                    branch.name
                )));
        }
        let result = repo.gated_tree(start, &patch, end)?;
        let mut tip = None;
        if result.id() == tip_tree {
            tip = self.with_new_trailers(repo, &gate_context, &answers, message)?;
            if tip.is_some() && message.is_some() && branch.commits.len() > 1 {
                return Err(Failure::usage(format!(
                    "-m has no commit to go on: `{}` has several, which keep their messages",
                    branch.label
                ))
                .hint("approve without -m, or squash the branch into one commit first"));
            }
        } else if repo.is_checked_out(&branch.label)? {
            return Err(approve::checked_out_refusal(&branch.name));
        }
        let squashed = tip.is_none().then_some(branch.tip);
        let tip = match tip {
            Some(tip) => tip,
            None => {
                let trailers = branch.trailers(answers.allow.clone());
                let text = message.map_or(branch.text.as_str(), TypedMessage::as_str);
                let old = repo.commit(branch.tip)?;
                repo.commit_approved(ApprovedCommit {
                    is_typed: message.is_some() || has_own_trailers(&old.message),
                    ..ApprovedCommit::new(result, branch.base, text, trailers)
                })?
            }
        };

        let task = &mut stored.task;
        task.replaced.extend(squashed);
        // Record a new round if the change differs from the approved one. A conflict counts as a
        // difference even if it leaves the very tree that the branch has, as when one side deleted
        // the file.
        if result.id() != self.expected || !self.conflicts.is_empty() {
            let snapshot = snapshot_of(context, start)?;
            let commit = repo.commit_snapshot(snapshot.tree, jiff::Timestamp::now())?;
            let rounds = task.branch_rounds();
            let prompts: Vec<_> = rounds.iter().map(|round| round.brief()).collect();
            task.start_branch_round(branch.base, commit, tip)?;
            task.prompt = prompts.join("\n\n");
            task.left_out = snapshot.left_out;
            task.findings = patch.findings().to_vec();
            finish::record_tree(repo, task, snapshot_of(context, result.id())?.tree)?;
            task.approve(Approval {
                tip,
                proposed: task.commit,
                allowed: answers.allow,
                skipped: answers.skip,
            })?;
            proof::keep(context, task)?;
        }
        repo.save_task_moving_branch(stored, Some(branch.tip), tip)?;
        audit::record(context, audit::AuditEvent::Approved, &stored.task)?;
        Ok(Renewed {
            squashed,
            withheld: patch.withheld().to_vec(),
            as_approved: as_approved.into_keys().collect(),
        })
    }

    /// Returns the files that the branch's new base has renamed since the last approval.
    fn renames_by_new_base(&self, repo: &Repo, task: &Task) -> Result<Vec<[RepoPath; 2]>> {
        let mut found = renames(repo, self.old_start, repo.tree_of(self.branch.base)?)?;
        // A file that the task added is in neither base, so compare the task's own trees too.
        let last_approved = task.rounds().rev().find_map(|round| round.approved_tip());
        found.extend(renames(repo, repo.tree_of(last_approved)?, self.expected)?);
        Ok(found)
    }

    /// Handles skips of files that differ from the approved change. It removes those skips from
    /// `answers`, and returns the approved versions of the files.
    ///
    /// A review shows only the difference from the approved change, so such a skip drops only that.
    fn take_skipped_differences(&self, repo: &Repo, answers: &mut Answers) -> Result<Edits> {
        let now = repo.tree_of(self.branch.tip)?;
        // A skip of a renamed file takes back both its names.
        let is_skipped = |path: &RepoPath| approve::covers(&answers.skip, path);
        let mut skipped_renames = renames(repo, self.expected, now)?;
        skipped_renames.retain(|names| names.iter().any(is_skipped));
        let is_taken_back =
            |path: &RepoPath| is_skipped(path) || skipped_renames.as_flattened().contains(path);
        let (taken_back, kept): (Vec<_>, Vec<_>) = repo
            .diff(now, self.expected)?
            .into_iter()
            .partition(|file| is_taken_back(&file.path));
        let mut edits = Edits::new();
        for file in taken_back {
            // One path cannot be both a file and a folder.
            let overlaps =
                |path: &RepoPath| file.path.is_within(path) || path.is_within(&file.path);
            if file.new.is_some()
                && let Some(blocker) = kept.iter().find(|other| overlaps(&other.path))
            {
                return Err(Failure::refused(format!(
                    "nothing was approved: the skip brings back `{}`, but `{}` is in its way",
                    file.path, blocker.path
                ))
                .hint(format!(
                    "skip that file too, or move it on `{}` and approve again",
                    self.branch.label
                )));
            }
            if self.conflicts.contains(&file.path) {
                return Err(Failure::refused(format!(
                    "`{}` cannot be skipped: as you approved it, it conflicts with the branch's new base",
                    file.path
                ))
                .hint(format!("edit it on `{}`, and approve again", self.branch.label)));
            }
            if approve::covers(&self.allowed_before, &file.path) {
                answers.allow.push(file.path.clone());
            }
            edits.insert(file.path, file.new);
        }
        // In a skipped folder, the files that do not differ still lose their whole change.
        let changed = self.branch.changes.iter().map(|change| &change.path);
        let skipped = changed
            .filter(|path| approve::covers(&answers.skip, path) && !edits.contains_key(path));
        answers.skip = skipped.cloned().collect();
        Ok(edits)
    }

    /// Rewrites the branch so that each commit has a valid approval, and returns the new tip.
    /// Returns None if a commit fails the gate, for example because it adds a secret that a later
    /// commit removes.
    fn with_new_trailers(
        &self,
        repo: &Repo,
        gate_context: &GateContext,
        answers: &Answers,
        message: Option<&TypedMessage>,
    ) -> Result<Option<CommitId>> {
        let answers = Answers {
            allow: [&answers.allow[..], &self.allowed_before].concat(),
            skip: Vec::new(),
        };
        let rules = repo.tree_of(repo.head())?;
        let mut rewritten = BTreeMap::new();
        for &id in &self.branch.commits {
            let commit = repo.commit(id)?;
            let before = repo.remerge(&commit.parents)?;
            let differences = repo.diff(before, commit.tree)?;
            let base = repo.base(before, &[])?;
            let gate = Gate::new(&base, gate_context)?;
            let patch = gate.check(repo.written_changes(rules, &differences)?, &answers)?;
            let withholds_nothing = patch.withheld().is_empty();
            let Some(patch) = patch.clear(Vec::new()).ok().filter(|_| withholds_nothing) else {
                return Ok(None);
            };
            let new_parent = |old: &CommitId| *rewritten.get(old).unwrap_or(old);
            let parents: Vec<_> = commit.parents.iter().map(new_parent).collect();
            let message = message.filter(|_| self.branch.commits.len() == 1);
            if parents == commit.parents
                && message.is_none()
                && !self.branch.unapproved.contains(&id)
            {
                continue;
            }
            let mut trailers = match repo.approval_status(&commit, &differences, None)? {
                ApprovalStatus::Valid(trailers) => trailers,
                _ => Trailers::parse(&commit.message).unwrap_or_default().0,
            };
            if trailers.task.is_empty() {
                trailers.task = self.branch.name.to_string();
                trailers.agent = "none".into();
            }
            trailers.allowed = answers.allow.clone();
            let mut text =
                approve::sanitise_message(&Trailers::strip(&commit.message.to_str_lossy()));
            if let Some(message) = message {
                text = message.as_str().into();
            } else if approve::holds_credential(&commit.message, &gate) {
                text = format!("Task {}", self.branch.name);
            }
            let tree = repo.gated_tree(before, &patch, commit.tree)?;
            let branch_start = repo.tree_of(self.branch.base)?;
            let approved = ApprovedCommit {
                parents,
                is_typed: message.is_some() || has_own_trailers(&commit.message),
                replaces: Some(id),
                branch_start: (id == self.branch.tip).then_some(branch_start),
                ..ApprovedCommit::new(tree, None, &text, trailers)
            };
            rewritten.insert(id, repo.commit_approved(approved)?);
        }
        let old_tip = self.branch.tip;
        Ok(Some(rewritten.get(&old_tip).copied().unwrap_or(old_tip)))
    }
}

/// Refuses to skip the whole change to a file that had uncommitted work of the user's. The branch
/// does not separate that work from the agent's change to it, so the skip could drop the work too.
fn refuse_skips_of_uncommitted_work(
    repo: &Repo,
    task: &Task,
    renames_by_new_base: Vec<[RepoPath; 2]>,
    skip: &[RepoPath],
    as_approved: &Edits,
) -> Result<()> {
    let is_skipped_whole =
        |path: &RepoPath| approve::covers(skip, path) && !as_approved.contains_key(path);
    let rounds = Vec::from_iter(task.rounds().filter(|round| round.approval.is_some()));
    let mut former_names = BTreeSet::new();
    for [old_name, new_name] in renames_by_new_base {
        if is_skipped_whole(&new_name) {
            former_names.insert(old_name);
        }
    }
    let mut paths = BTreeSet::new();
    for (number, round) in rounds.iter().enumerate().rev() {
        // A renewed round's changes start from the branch's base. They show neither the rename of a
        // file that an earlier round added, nor a rename that came with a new base.
        let mut changes = round.changes.clone();
        if let Some(previous) = rounds[..number].last()
            && round.from_branch.is_some()
        {
            let old = repo.tree_of(previous.approved_tip())?;
            changes.extend(repo.summarise(old, repo.tree_of(round.approved_tip())?)?);
            let renewed_before = rounds[..number].iter().rfind(|it| it.from_branch.is_some());
            let old_base = repo.tree_of(renewed_before.unwrap_or(&rounds[0]).base)?;
            let by_new_base = repo.summarise(old_base, repo.tree_of(round.base)?)?;
            changes.extend(by_new_base.into_iter().filter(|it| it.from.is_some()));
        }
        let is_dropped = |path: &RepoPath| is_skipped_whole(path) || former_names.contains(path);
        let carried = round.carried.iter().filter(|path| is_dropped(path));
        paths.extend(carried.cloned());
        let dropped = changes.iter().filter_map(|change| {
            let old_name = change.from.as_ref().unwrap_or(&change.path);
            (is_dropped(&change.path) || is_dropped(old_name)).then_some(old_name)
        });
        let dropped = Vec::from_iter(dropped.cloned());
        if round.from_branch.is_none() && !dropped.is_empty() {
            let base = repo.tree_of(round.base)?;
            let sides = [repo.tree_of(round.snapshot)?, repo.tree_of(round.commit)?];
            let [snapshot, _] = repo.without_masks(&[base], sides)?;
            let uncommitted = repo.diff(base, snapshot)?;
            let is_uncommitted =
                |path: &&RepoPath| uncommitted.iter().any(|file| file.path == **path);
            paths.extend(dropped.iter().filter(is_uncommitted).cloned());
        }
        former_names.extend(dropped);
    }
    if paths.is_empty() {
        return Ok(());
    }
    Err(
        Failure::refused("nothing was approved: the skip could drop your own uncommitted work in")
            .details(paths)
            .hint("approve without that skip, and correct the file by hand after `ftl apply`"),
    )
}

/// The old and the new name of each file that is renamed between two trees.
fn renames(repo: &Repo, old: ObjectId, new: ObjectId) -> Result<Vec<[RepoPath; 2]>> {
    let changes = repo.summarise(old, new)?.into_iter();
    Ok(changes
        .filter_map(|change| Some([change.from?, change.path]))
        .collect())
}
