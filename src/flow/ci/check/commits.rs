//! Judges commits one by one, so that a secret which was added and then removed is still found.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use gix::ObjectId;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::thread::joined;
use ftl_core::domain::trailers::Trailers;
use ftl_core::domain::verdict::{Finding, Level};
use ftl_core::trusted::gate::{Audit, Gate, GateContext};
use ftl_repo::Repo;
use ftl_repo::approval::ApprovalStatus;
use ftl_repo::history::Commit;
use ftl_repo::tree::Difference;

use super::Options;
use super::graph::Graph;
use super::report::{Report, Terms};
use crate::flow::patch::signers;
use crate::flow::{Failure, Result};

/// Neighbours share most of their objects, so one thread takes several in a row.
const BATCH: usize = 12;
/// Each can hold a whole patch in memory.
const MAX_THREADS: usize = 4;
/// Over all commits, since each one's are held until the end.
const MAX_PATHS: usize = 500_000;

pub struct Judge<'a> {
    /// The tree that the policy and the ignore rules come from.
    pub base: ObjectId,
    pub gate_context: &'a GateContext,
    pub options: &'a Options,
    /// How many have been judged.
    pub paths: AtomicUsize,
}

struct Judged {
    audit: Audit,
    differences: Vec<Difference>,
}

impl Judge<'_> {
    fn commit(&self, repo: &Repo, graph: &Graph, commit: &Commit) -> Result<Judged> {
        if commit.parents.len() > 1 {
            return self.merge(repo, commit, graph.fork(commit));
        }
        let parent = repo.tree_of(commit.parents.first().copied())?;
        self.judge(
            repo,
            parent,
            repo.diff(parent, commit.tree)?,
            &commit.message,
        )
    }

    pub fn range(&self, repo: &Repo, commits: &[Commit], report: &mut Report) -> Result<()> {
        let graph = Graph::new(commits);
        let other = repo.for_another_thread();
        let has_merges = commits.iter().any(|commit| commit.parents.len() > 1);
        let (each, net) = std::thread::scope(|scope| {
            let graph = &graph;
            let net = scope.spawn(move || has_merges.then(|| self.net(&other, graph, commits)));
            (
                in_parallel(repo, commits, |repo, commit| {
                    self.commit(repo, graph, commit)
                }),
                joined(net),
            )
        });
        let judged = each?;
        let net = unreported(net.transpose()?.unwrap_or_default(), judged.iter());
        let whole = self.wholly_gated(commits);
        let mut approved = Vec::new();
        let secrets_only = !whole.contains(&true);
        for ((commit, judged), is_whole) in commits.iter().zip(judged).zip(whole) {
            approved.extend(self.record(repo, commit, judged, is_whole, report)?);
        }
        let terms = Terms {
            commit: commits.last().map(|tip| tip.id),
            secrets_only,
            allowed: &self.options.allow,
            approved: &approved,
        };
        report.add(net, &terms);
        report.commits = commits.len();
        Ok(())
    }

    /// What the range as a whole raises. Git's own merge can take an edit along a rename, or join
    /// two links into a way out.
    fn net(&self, repo: &Repo, graph: &Graph, commits: &[Commit]) -> Result<Audit> {
        let start = repo.remerge(&repo.independent(graph.boundary())?)?;
        let end = commits.last().map_or(start, |tip| tip.tree);
        Ok(self.judge(repo, start, repo.diff(start, end)?, b"")?.audit)
    }

    /// What the index would commit. It has no message yet, and so no approval.
    pub fn staged(&self, repo: &Repo, commit: &Commit) -> Result<Audit> {
        Ok(match commit.parents.len() {
            0 | 1 => self.judge(repo, self.base, repo.diff(self.base, commit.tree)?, b"")?,
            _ => self.merge(repo, commit, None)?,
        }
        .audit)
    }

    fn judge(
        &self,
        repo: &Repo,
        parent: ObjectId,
        differences: Vec<Difference>,
        message: &[u8],
    ) -> Result<Judged> {
        if self.paths.fetch_add(differences.len(), Ordering::Relaxed) + differences.len()
            > MAX_PATHS
        {
            return Err(Failure::refused(format!(
                "the changes to check are over the limit of {MAX_PATHS} paths"
            ))
            .hint("check a shorter range"));
        }
        let base = repo.committed_base(parent, self.base).with_working_tree();
        let audit = Gate::new(&base, self.gate_context)?
            .audit(repo.stored_changes(&differences)?, message)?;
        Ok(Judged { audit, differences })
    }

    /// What a merge adds to the automatic merge of its parents. Git's own takes a process, so it is
    /// asked only where renames may matter, or where an approval's digest rests on its result.
    fn merge(&self, repo: &Repo, commit: &Commit, fork: Option<CommitId>) -> Result<Judged> {
        if let (Some(fork), &[ours, theirs]) = (fork, &commit.parents[..])
            && !self.options.require_approval
            && Trailers::parse(&commit.message).is_none()
            && let [fork, ours, theirs] = [
                repo.tree_of(fork)?,
                repo.tree_of(ours)?,
                repo.tree_of(theirs)?,
            ]
            && let Some(departures) = repo.departures([fork, ours, theirs, commit.tree])?
        {
            let undone = departures
                .iter()
                .map(|departure| (departure.path.clone(), departure.old));
            let automatic = match departures.is_empty() {
                true => commit.tree,
                false => repo.edit(commit.tree, &undone.collect())?,
            };
            return self.judge(repo, automatic, departures, &commit.message);
        }
        let automatic = repo.remerge(&commit.parents)?;
        self.judge(
            repo,
            automatic,
            repo.diff(automatic, commit.tree)?,
            &commit.message,
        )
    }

    /// For each commit, whether it faces more than the credential lint.
    fn wholly_gated(&self, commits: &[Commit]) -> Vec<bool> {
        let is_marked = |commit: &Commit| Trailers::parse(&commit.message).is_some();
        let Some(branch) = &self.options.hook_branch else {
            return vec![!self.options.secrets_only; commits.len()];
        };
        // On an `ftl/*` branch, only what lies beneath the task's commits is a person's own.
        let is_ftl_branch = branch.starts_with("ftl/") || branch.contains("/ftl/");
        if is_ftl_branch && self.options.require_approval {
            return vec![true; commits.len()];
        }
        let is_unmarked = !commits.iter().any(is_marked);
        let mut work = HashSet::new();
        let is_work = |commit: &Commit| {
            let follows =
                is_unmarked || commit.parents.iter().any(|parent| work.contains(&parent.0));
            (is_marked(commit) || is_ftl_branch && follows) && work.insert(commit.id.0)
        };
        commits.iter().map(is_work).collect()
    }

    /// Returns what the commit's approval admits.
    fn record(
        &self,
        repo: &Repo,
        commit: &Commit,
        judged: Judged,
        is_whole: bool,
        report: &mut Report,
    ) -> Result<Vec<RepoPath>> {
        let mut approval_status = repo.approval_status(commit, &judged.differences, None)?;
        if matches!(approval_status, ApprovalStatus::Valid(_))
            && let Some(signers) = signers::allowed(repo, self.base, &self.gate_context.policy)?
        {
            approval_status = repo.approval_status(commit, &judged.differences, Some(&signers))?;
        }
        let adds_nothing = commit.parents.len() > 1 && judged.differences.is_empty();
        let is_required = self.options.require_approval
            && !adds_nothing
            && (is_whole || self.options.hook_branch.is_none());
        if let Some((rule, message)) = approval_status.objection()
            && (is_required || is_whole && approval_status != ApprovalStatus::Missing)
        {
            let level = if is_required {
                Level::Block
            } else {
                Level::Warn
            };
            let message = message.into();
            report.note(
                Finding {
                    level,
                    rule,
                    path: None,
                    line: None,
                    message,
                },
                Some(commit.id),
                false,
            );
        }
        let terms = Terms {
            commit: Some(commit.id),
            secrets_only: !is_whole,
            allowed: &self.options.allow,
            approved: match &approval_status {
                ApprovalStatus::Valid(trailers) => &trailers.allowed,
                _ => &[],
            },
        };
        report.add(judged.audit, &terms);
        Ok(terms.approved.to_vec())
    }
}

/// What `net` has, and none of the commits raised.
fn unreported<'j>(mut net: Audit, each: impl Iterator<Item = &'j Judged>) -> Audit {
    let mut files = HashSet::new();
    let mut findings = HashSet::new();
    for Judged { audit, .. } in each {
        let withheld = audit.withheld.iter().chain(&audit.unsearched);
        files.extend(withheld.map(|file| (file.path.clone(), file.rule.clone())));
        findings.extend(
            audit
                .findings
                .iter()
                .map(|f| (f.path.clone(), f.rule.clone())),
        );
    }
    for list in [&mut net.withheld, &mut net.unsearched] {
        list.retain(|file| !files.contains(&(file.path.clone(), file.rule.clone())));
    }
    net.findings
        .retain(|f| !findings.contains(&(f.path.clone(), f.rule.clone())));
    net
}

/// Keeps the order of `commits`.
fn in_parallel(
    repo: &Repo,
    commits: &[Commit],
    judge: impl Fn(&Repo, &Commit) -> Result<Judged> + Sync,
) -> Result<Vec<Judged>> {
    // Newest first, since packs store old versions as deltas of new ones.
    let batches = Vec::from_iter(commits.rchunks(BATCH));
    let next = AtomicUsize::new(0);
    let work = |repo: &Repo| {
        let mut done = Vec::new();
        loop {
            let number = next.fetch_add(1, Ordering::Relaxed);
            let Some(batch) = batches.get(number) else {
                return done;
            };
            for commit in batch.iter().rev() {
                let judged = judge(repo, commit);
                let has_failed = judged.is_err();
                done.push((number, judged));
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
        let helpers: Vec<_> = (1..cores.min(MAX_THREADS).min(batches.len()))
            .map(start)
            .collect();
        let mut done = work(repo);
        done.extend(helpers.into_iter().flat_map(joined));
        done
    });
    done.sort_by_key(|(number, _)| *number);
    done.into_iter().rev().map(|(_, judged)| judged).collect()
}
