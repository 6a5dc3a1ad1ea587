//! Finds the commits that belong to a task's present patch, and fetches their files.

use std::collections::HashMap;

use bytes::Bytes;
use gix::ObjectId;

use ftl_core::domain::change::{Entry, Shape};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Task;
use ftl_core::trusted::gate::Gate;
use ftl_repo::Repo;
use ftl_repo::tree::{Kind, Slot};

use super::sandbox_git::{ChangedFiles, SandboxCommit, SandboxGit};
use crate::flow::{Failure, Result};

const MAX_COMMITS: usize = 100;
/// The committer of the snapshot in the sandbox's git.
const FTL_COMMITTER: &str = "FTL <ftl@localhost>";

/// A file as one of the agent's commits has it.
#[derive(Clone, PartialEq)]
pub enum Version {
    /// As in the task's snapshot.
    Unchanged,
    /// As the user reviewed it.
    Reviewed,
    /// As no review has shown it. None is a deletion.
    Unreviewed(Option<Entry>),
}

/// One of the agent's commits. The gate has seen none of it.
pub struct AgentCommit {
    pub message: String,
    pub is_merge: bool,
    pub files: Vec<(RepoPath, Version)>,
}

/// Returns the commits that were made for the present patch, oldest first. `reviewed` is the
/// snapshot with that patch.
pub fn read(
    repo: &Repo,
    git: &SandboxGit,
    task: &Task,
    gate: &Gate,
    reviewed: ObjectId,
) -> Result<Vec<AgentCommit>> {
    let snapshot = repo.view(repo.tree_of(task.snapshot)?);
    let reviewed = repo.view(reviewed);
    let mut series = Vec::new();
    let mut contents = HashMap::new();
    for (commit, changed) in own_commits(repo, git, task)? {
        let mut files = Vec::new();
        let mut unreviewed = Vec::new();
        for (path, slot) in changed {
            if slot == file_only(snapshot.get(&path)?) {
                files.push((path, Version::Unchanged));
            } else if slot == file_only(reviewed.get(&path)?) {
                files.push((path, Version::Reviewed));
            } else {
                unreviewed.push((path, slot));
            }
        }
        // What the gate withholds by its path alone, such as a `node_modules`, is never fetched.
        let mut wanted = Vec::new();
        for (path, slot) in &unreviewed {
            if let Some(slot) = slot.filter(|slot| slot.kind != Kind::Commit)
                && !contents.contains_key(&slot.id)
                && gate.wants(path, Shape::File { size: 0 })?
            {
                wanted.push(slot.id);
            }
        }
        contents.extend(wanted.iter().copied().zip(git.objects(&wanted)?));
        for (path, slot) in unreviewed {
            let entry = slot.map(|slot| entry_of(slot, contents.get(&slot.id).cloned()));
            files.push((path, Version::Unreviewed(entry)));
        }
        series.push(AgentCommit {
            is_merge: commit.parents.len() > 1,
            message: commit.message,
            files,
        });
    }
    Ok(series)
}

/// Returns the commits that are newer than the patch's snapshot, oldest first. An agent that
/// misleads this gains nothing: each commit is gated, and the last tree is the reviewed one.
fn own_commits(
    repo: &Repo,
    git: &SandboxGit,
    task: &Task,
) -> Result<Vec<(SandboxCommit, ChangedFiles)>> {
    let checkout = repo.tree_of(task.resume.checkout)?;
    let snapshot = repo.view(repo.tree_of(task.snapshot)?);
    let started = repo.commit_time(task.snapshot)?;
    let mut commits = git.latest_commits(MAX_COMMITS + 1)?;
    // With `history`, the workspace may start at one of the user's commits.
    let start = commits.iter().position(|commit| {
        let is_given = commit.committer == FTL_COMMITTER || commit.time < started;
        repo.has_object(commit.id) || (commit.tree == checkout && is_given)
    });
    commits.truncate(start.unwrap_or(commits.len()));
    // Only their dates set apart the commits from before an approval or a sync, or of a history
    // that the agent has rewritten.
    let needs_dates = start.is_none() || checkout != snapshot.id();

    let mut own = Vec::new();
    for commit in commits {
        if needs_dates && (commit.time < started || commit.committer == FTL_COMMITTER) {
            break;
        }
        let changed = git.changed_files(&commit)?;
        // Within the snapshot's second, only its changes can date a commit. An empty one has none.
        if needs_dates && commit.time == started && !changed.is_empty() {
            let mut is_in_snapshot = true;
            for (path, slot) in &changed {
                is_in_snapshot &= *slot == file_only(snapshot.get(path)?);
            }
            if is_in_snapshot {
                break;
            }
        }
        own.push((commit, changed));
    }
    if own.len() > MAX_COMMITS {
        return Err(Failure::refused(format!(
            "there are more than {MAX_COMMITS} of them"
        )));
    }
    own.reverse();
    Ok(own)
}

fn file_only(slot: Option<Slot>) -> Option<Slot> {
    slot.filter(|slot| !slot.is_folder())
}

fn entry_of(slot: Slot, content: Option<Bytes>) -> Entry {
    match (slot.kind, content) {
        (Kind::Commit, _) => Entry::Gitlink {
            commit: slot.id.to_string(),
        },
        (_, None) => Entry::Unread(Shape::File { size: 0 }),
        (Kind::Link, Some(target)) => Entry::Link { target },
        (kind, Some(content)) => Entry::File {
            content,
            executable: kind == Kind::BlobExecutable,
        },
    }
}
