//! Runs the gate on commits one by one, so that a secret which was added and then removed is still
//! found.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use gix::ObjectId;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::thread::join_scoped;
use ftl_core::domain::trailers::Trailers;
use ftl_core::domain::verdict::{Finding, Level};
use ftl_core::trusted::gate::{Audit, Gate, GateContext};
use ftl_repo::Repo;
use ftl_repo::approval::ApprovalStatus;
use ftl_repo::history::Commit;
use ftl_repo::tree::Difference;

use super::Options;
use super::graph::Graph;
use super::report::{Report, ReportOptions};
use crate::flow::patch::signers;
use crate::flow::{Failure, Result};

/// How many consecutive commits a thread takes at a time. They share most of their objects.
const BATCH_SIZE: usize = 12;
/// Bounds memory use, since each thread may hold a whole patch.
const MAX_THREADS: usize = 4;
/// The limit on changed paths over all commits. Every commit's paths stay in memory until the end.
const MAX_PATHS: usize = 500_000;

/// Runs the gate on commits, under the rules of one base tree.
pub struct CommitChecker<'a> {
    /// The tree that the policy and the ignore rules come from.
    pub base: ObjectId,
    pub gate_context: &'a GateContext,
    pub options: &'a Options,
    /// How many changed paths have been checked so far.
    pub path_count: AtomicUsize,
}

/// The changes of one commit, and what the gate found in them.
struct Audited {
    audit: Audit,
    differences: Vec<Difference>,
}

impl CommitChecker<'_> {
    fn audit_commit(&self, repo: &Repo, graph: &Graph, commit: &Commit) -> Result<Audited> {
        if commit.parents.len() > 1 {
            return self.audit_merge(repo, commit, graph.merge_base(commit));
        }
        let parent = repo.tree_of(commit.parents.first().copied())?;
        let differences = repo.diff(parent, commit.tree)?;
        self.audit_changes(repo, parent, differences, &commit.message)
    }

    pub fn check_range(&self, repo: &Repo, commits: &[Commit], report: &mut Report) -> Result<()> {
        let graph = Graph::new(commits);
        let thread_repo = repo.for_another_thread();
        let has_merges = commits.iter().any(|commit| commit.parents.len() > 1);
        let (each, net) = std::thread::scope(|scope| {
            let graph = &graph;
            let net = scope.spawn(move || {
                has_merges.then(|| self.audit_net_change(&thread_repo, graph, commits))
            });
            let each = in_parallel(repo, commits, |repo, commit| {
                self.audit_commit(repo, graph, commit)
            });
            (each, join_scoped(net))
        });
        let audited = each?;
        let net = unreported(net.transpose()?.unwrap_or_default(), audited.iter());
        let whole_gate = self.needs_whole_gate(commits);
        let mut approved = Vec::new();
        let secrets_only = !whole_gate.contains(&true);
        for ((commit, audited), is_wholly_gated) in commits.iter().zip(audited).zip(whole_gate) {
            approved.extend(self.add_to_report(repo, commit, audited, is_wholly_gated, report)?);
        }
        let report_options = ReportOptions {
            commit: commits.last().map(|tip| tip.id),
            secrets_only,
            allowed: &self.options.allow,
            approved: &approved,
        };
        report.add(net, &report_options);
        report.commits = commits.len();
        Ok(())
    }

    /// Runs the gate on the range as one change. This finds what no single commit shows: an
    /// automatic merge can carry an edit across a rename, or combine two links into one that leaves
    /// the repository.
    fn audit_net_change(&self, repo: &Repo, graph: &Graph, commits: &[Commit]) -> Result<Audit> {
        let start = repo.remerge(&repo.independent(graph.boundary())?)?;
        let end = commits.last().map_or(start, |tip| tip.tree);
        let differences = repo.diff(start, end)?;
        Ok(self.audit_changes(repo, start, differences, b"")?.audit)
    }

    /// Runs the gate on the commit that the index would make. That commit has no message yet, and
    /// so no approval.
    pub fn audit_staged(&self, repo: &Repo, commit: &Commit) -> Result<Audit> {
        if commit.parents.len() > 1 {
            return Ok(self.audit_merge(repo, commit, None)?.audit);
        }
        let differences = repo.diff(self.base, commit.tree)?;
        Ok(self.audit_changes(repo, self.base, differences, b"")?.audit)
    }

    /// Runs the gate on `differences` from the tree `parent`, and on the commit's `message`.
    fn audit_changes(
        &self,
        repo: &Repo,
        parent: ObjectId,
        differences: Vec<Difference>,
        message: &[u8],
    ) -> Result<Audited> {
        let earlier_paths = self
            .path_count
            .fetch_add(differences.len(), Ordering::Relaxed);
        if earlier_paths + differences.len() > MAX_PATHS {
            return Err(Failure::refused(format!(
                "the changes to check are over the limit of {MAX_PATHS} paths"
            ))
            .hint("check a shorter range"));
        }
        let base = repo.committed_base(parent, self.base).with_working_tree();
        let audit = Gate::new(&base, self.gate_context)?
            .audit(repo.stored_changes(&differences)?, message)?;
        Ok(Audited { audit, differences })
    }

    /// Runs the gate on what a merge commit adds to the automatic merge of its parents.
    ///
    /// Asking git for the automatic merge starts a process. So git is asked only where renames may
    /// matter, or where an approval's digest depends on the result.
    fn audit_merge(
        &self,
        repo: &Repo,
        commit: &Commit,
        merge_base: Option<CommitId>,
    ) -> Result<Audited> {
        if let (Some(merge_base), &[ours, theirs]) = (merge_base, &commit.parents[..])
            && !self.options.require_approval
            && Trailers::parse(&commit.message).is_none()
            && let [merge_base, ours, theirs] = [
                repo.tree_of(merge_base)?,
                repo.tree_of(ours)?,
                repo.tree_of(theirs)?,
            ]
            && let Some(departures) = repo.departures([merge_base, ours, theirs, commit.tree])?
        {
            let undone = departures
                .iter()
                .map(|departure| (departure.path.clone(), departure.old));
            let automatic = if departures.is_empty() {
                commit.tree
            } else {
                repo.edit(commit.tree, &undone.collect())?
            };
            return self.audit_changes(repo, automatic, departures, &commit.message);
        }
        let automatic = repo.remerge(&commit.parents)?;
        let differences = repo.diff(automatic, commit.tree)?;
        self.audit_changes(repo, automatic, differences, &commit.message)
    }

    /// Returns, for each commit, whether it goes through the whole gate or only the credential
    /// lint.
    fn needs_whole_gate(&self, commits: &[Commit]) -> Vec<bool> {
        let has_trailers = |commit: &Commit| Trailers::parse(&commit.message).is_some();
        let Some(branch) = &self.options.hook_branch else {
            return vec![!self.options.secrets_only; commits.len()];
        };
        // On an `ftl/*` branch, only the commits beneath the task's count as a person's own work.
        let is_ftl_branch = branch.starts_with("ftl/") || branch.contains("/ftl/");
        if is_ftl_branch && self.options.require_approval {
            return vec![true; commits.len()];
        }
        let none_has_trailers = !commits.iter().any(has_trailers);
        let mut task_commits = HashSet::new();
        let is_task_commit = |commit: &Commit| {
            let follows_task = commit
                .parents
                .iter()
                .any(|parent| task_commits.contains(&parent.0));
            let is_from_task =
                has_trailers(commit) || (is_ftl_branch && (none_has_trailers || follows_task));
            is_from_task && task_commits.insert(commit.id.0)
        };
        commits.iter().map(is_task_commit).collect()
    }

    /// Checks the commit's approval and adds its results to `report`. Returns the paths that the
    /// approval allows.
    fn add_to_report(
        &self,
        repo: &Repo,
        commit: &Commit,
        audited: Audited,
        is_wholly_gated: bool,
        report: &mut Report,
    ) -> Result<Vec<RepoPath>> {
        let mut approval_status = repo.approval_status(commit, &audited.differences, None)?;
        if matches!(approval_status, ApprovalStatus::Valid(_))
            && let Some(signers) = signers::allowed(repo, self.base, &self.gate_context.policy)?
        {
            approval_status = repo.approval_status(commit, &audited.differences, Some(&signers))?;
        }
        let adds_nothing = commit.parents.len() > 1 && audited.differences.is_empty();
        let is_required = self.options.require_approval
            && !adds_nothing
            && (is_wholly_gated || self.options.hook_branch.is_none());
        if let Some((rule, message)) = approval_status.objection()
            && (is_required || (is_wholly_gated && approval_status != ApprovalStatus::Missing))
        {
            let level = if is_required {
                Level::Block
            } else {
                Level::Warn
            };
            let finding = Finding {
                level,
                rule,
                path: None,
                line: None,
                message: message.into(),
            };
            report.add_finding(finding, Some(commit.id), false);
        }
        let report_options = ReportOptions {
            commit: Some(commit.id),
            secrets_only: !is_wholly_gated,
            allowed: &self.options.allow,
            approved: match &approval_status {
                ApprovalStatus::Valid(trailers) => &trailers.allowed,
                _ => &[],
            },
        };
        report.add(audited.audit, &report_options);
        Ok(report_options.approved.to_vec())
    }
}

/// Returns `net` without the results that one of the commits has already raised.
fn unreported<'j>(mut net: Audit, each: impl Iterator<Item = &'j Audited>) -> Audit {
    let mut files = HashSet::new();
    let mut findings = HashSet::new();
    for Audited { audit, .. } in each {
        let withheld = audit.withheld.iter().chain(&audit.unsearched);
        files.extend(withheld.map(|file| (file.path.clone(), file.rule.clone())));
        for finding in &audit.findings {
            findings.insert((finding.path.clone(), finding.rule.clone()));
        }
    }
    for list in [&mut net.withheld, &mut net.unsearched] {
        list.retain(|file| !files.contains(&(file.path.clone(), file.rule.clone())));
    }
    net.findings
        .retain(|finding| !findings.contains(&(finding.path.clone(), finding.rule.clone())));
    net
}

/// Runs `audit_one` on each commit, on several threads. The results keep the order of `commits`.
fn in_parallel(
    repo: &Repo,
    commits: &[Commit],
    audit_one: impl Fn(&Repo, &Commit) -> Result<Audited> + Sync,
) -> Result<Vec<Audited>> {
    // Newest first, since packs store old versions as deltas of new ones.
    let batches = Vec::from_iter(commits.rchunks(BATCH_SIZE));
    let next = AtomicUsize::new(0);
    let work = |repo: &Repo| {
        let mut done = Vec::new();
        loop {
            let number = next.fetch_add(1, Ordering::Relaxed);
            let Some(batch) = batches.get(number) else {
                return done;
            };
            for commit in batch.iter().rev() {
                let audited = audit_one(repo, commit);
                let has_failed = audited.is_err();
                done.push((number, audited));
                if has_failed {
                    next.store(batches.len(), Ordering::Relaxed);
                    return done;
                }
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut done = std::thread::scope(|scope| {
        let start = |_| {
            let repo = repo.for_another_thread();
            let work = &work;
            scope.spawn(move || work(&repo))
        };
        let workers: Vec<_> = (1..cores.min(MAX_THREADS).min(batches.len()))
            .map(start)
            .collect();
        let mut done = work(repo);
        done.extend(workers.into_iter().flat_map(join_scoped));
        done
    });
    done.sort_by_key(|(number, _)| *number);
    done.into_iter().rev().map(|(_, audited)| audited).collect()
}
