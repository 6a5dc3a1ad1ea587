//! The journal that `ftl undo` reads: a stack of the changes that FTL has made to one working tree.
//! Each is recorded before any file is touched. An entry is a commit with JSON for its message, and
//! its parents keep both versions of the files safe from `git gc`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::io_error::IoContext;

use crate::{Repo, RepoError, Result};

const FORMAT_VERSION: u32 = 1;
const JOURNALS: &str = "refs/ftl/undo/";
/// Refs below this keep versions of the user's files that the journal does not hold any more.
const RESCUED: &str = "refs/ftl/rescued/";
/// How many steps each journal keeps when it is trimmed, and so how far back `undo` is sure to go.
pub const KEPT_STEPS: usize = 100;
/// How many sets of rescued files are kept.
const KEPT_RESCUES: usize = 100;

/// One apply or restore, which `ftl undo` can take back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UndoStep {
    /// Describes the step to the user. It completes the sentence "Took back ...".
    pub label: String,
    pub task: Option<TaskName>,
    /// Identifies the change that was applied, so that a second apply of it is recognised.
    pub source: Option<String>,
    /// The tip of the fetched branch that was applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tip: Option<CommitId>,
    /// The id of the snapshot, if this is a restore.
    pub snapshot: Option<String>,
    /// A commit of the user's files before the step.
    pub before: CommitId,
    /// A commit of the user's files after the step.
    pub after: CommitId,
    /// HEAD before and after, if the step made a commit.
    pub head: Option<(Option<CommitId>, CommitId)>,
    /// The branch that was checked out when the step began.
    pub branch: Option<String>,
    /// HEAD when the step began.
    pub started_at: Option<CommitId>,
}

/// HEAD before and after a change. None means that the branch has no commit.
pub type HeadMove = (Option<CommitId>, Option<CommitId>);

/// A change to the working tree that has begun, and may not have finished. It is recorded so that
/// the next command can recover from a crash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnfinishedMove {
    pub direction: Direction,
    /// A commit of the user's files before the change.
    pub from: CommitId,
    /// A commit of the files that the change is to leave.
    pub to: CommitId,
    /// How HEAD moves, if it does.
    pub head: Option<HeadMove>,
    /// The branch that was checked out when the change began.
    pub branch: Option<String>,
    /// HEAD when the change began.
    pub started_at: Option<CommitId>,
}

/// What a change to the working tree does with its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// Makes the step for the first time.
    Do,
    /// Brings back a part of the step that the user had reverted.
    Redo,
    /// Takes the step back.
    Undo,
}

impl Direction {
    /// Names the change for a message to the user.
    pub fn describe(self, step: &UndoStep) -> String {
        match self {
            Self::Undo => format!("undoing {}", step.label),
            Self::Do | Self::Redo => step.label.clone(),
        }
    }
}

/// The JSON in the message of one journal commit. These field names are a stored format, as are
/// those of the types within.
#[derive(Serialize, Deserialize)]
struct JournalEntry {
    version: u32,
    previous: Option<CommitId>,
    step: UndoStep,
    under_way: Option<UnfinishedMove>,
}

/// Returns the ref of one working tree's journal. `git_folder` is that working tree's own git
/// folder, relative to the shared one.
fn journal_ref_of(git_folder: &Path) -> String {
    let digest = Sha256::digest(git_folder.as_os_str().as_bytes());
    format!("{JOURNALS}{}", hex::encode(&digest[..8]))
}

impl Repo {
    fn journal_ref(&self) -> String {
        let git_folder = self.git.git_dir().strip_prefix(&self.common_dir);
        journal_ref_of(git_folder.unwrap_or(self.root()))
    }

    fn entry(&self, id: CommitId) -> Result<JournalEntry> {
        let message = self.commit(id).map(|commit| commit.message);
        let entry = serde_json::from_slice::<JournalEntry>(&message.unwrap_or_default()).ok();
        let entry = entry.filter(|entry| entry.version <= FORMAT_VERSION);
        entry.ok_or_else(|| {
            let name = self.journal_ref();
            RepoError::Objects(format!(
                "the journal that `ftl undo` reads is damaged, or a newer FTL wrote it; \
                 `git update-ref -d {name}` starts a new one"
            ))
        })
    }

    /// Returns up to `count` of the latest steps, newest first.
    pub fn steps(&self, count: usize) -> Result<Vec<UndoStep>> {
        let mut next = self.resolve(&self.journal_ref())?;
        let mut steps = Vec::new();
        while let Some(id) = next.filter(|_| steps.len() < count) {
            let entry = self.entry(id)?;
            next = entry.previous;
            steps.push(entry.step);
        }
        Ok(steps)
    }

    /// Returns the latest step, and its change to the working tree if that has not finished.
    pub fn latest_step(&self) -> Result<Option<(UndoStep, Option<UnfinishedMove>)>> {
        let top = self.resolve(&self.journal_ref())?;
        let entry = top.map(|top| self.entry(top)).transpose()?;
        Ok(entry.map(|entry| (entry.step, entry.under_way)))
    }

    /// Adds a step whose change to the working tree is about to begin.
    pub fn push_step(&self, step: UndoStep, under_way: UnfinishedMove) -> Result<()> {
        let top = self.resolve(&self.journal_ref())?;
        let id = self.write_entry(step, Some(under_way), top)?;
        self.move_ref(&self.journal_ref(), top, Some(id))
    }

    /// Replaces the latest step and its unfinished change. None records that the change has
    /// finished.
    pub fn amend_step(&self, step: UndoStep, under_way: Option<UnfinishedMove>) -> Result<()> {
        let top = self.resolve(&self.journal_ref())?;
        let entry = top.map(|top| self.entry(top)).transpose()?;
        let id = self.write_entry(step, under_way, entry.and_then(|entry| entry.previous))?;
        self.move_ref(&self.journal_ref(), top, Some(id))
    }

    fn write_entry(
        &self,
        step: UndoStep,
        under_way: Option<UnfinishedMove>,
        previous: Option<CommitId>,
    ) -> Result<CommitId> {
        let tree = self.tree_of(step.after)?;
        let mut parents = vec![step.before, step.after];
        parents.extend(previous);
        parents.extend(step.head.map(|(_, new)| new));
        parents.extend(under_way.iter().flat_map(|change| [change.from, change.to]));
        parents.sort();
        parents.dedup();
        let entry = JournalEntry {
            version: FORMAT_VERSION,
            previous,
            step,
            under_way,
        };
        let json = serde_json::to_string(&entry).map_err(std::io::Error::other)?;
        self.commit_internally(tree, &parents, &json)
    }

    /// Trims each working tree's journal to `KEPT_STEPS`, and deletes the journals of working trees
    /// that are gone.
    pub fn trim_journals(&self) -> Result<()> {
        let journals = self.refs_below(JOURNALS)?;
        let folder = self.common_dir.join("worktrees");
        let linked = match std::fs::read_dir(&folder) {
            Err(error) if crate::is_absent(&error) => Vec::new(),
            listed => listed.and_then(Iterator::collect).at(&folder)?,
        };
        let git_folders = linked
            .iter()
            .map(|entry| Path::new("worktrees").join(entry.file_name()));
        let mut live_journals: Vec<_> = git_folders
            .map(|git_folder| journal_ref_of(&git_folder))
            .collect();
        live_journals.extend([journal_ref_of(Path::new("")), self.journal_ref()]);
        for (name, top) in journals {
            let mut next = Some(top);
            let mut kept = Vec::new();
            let count = if live_journals.contains(&name) {
                KEPT_STEPS
            } else {
                0
            };
            while let Some(id) = next.filter(|_| kept.len() < count) {
                let entry = self.entry(id)?;
                next = entry.previous;
                kept.push(entry);
            }
            // Each entry names the one before it, so dropping the oldest rewrites all the others.
            if next.is_some() {
                let mut new_top = None;
                for entry in kept.into_iter().rev() {
                    new_top = Some(self.write_entry(entry.step, entry.under_way, new_top)?);
                }
                self.move_ref(&name, Some(top), new_top)?;
            }
        }
        Ok(())
    }

    /// Drops all but the latest rescues.
    pub fn trim_rescues(&self) -> Result<()> {
        let call = self.git.call("for-each-ref");
        let call = call.args([
            "--sort=-committerdate",
            "--format=delete %(refname)",
            RESCUED,
        ]);
        let listed = call.run()?;
        let older = listed.lines_with_terminator().skip(KEPT_RESCUES);
        let commands: String = older.map(ByteSlice::to_str_lossy).collect();
        if commands.is_empty() {
            return Ok(());
        }
        self.update_refs(commands)
    }

    /// Keeps a commit of the user's files safe from `git gc`, by giving it a ref.
    pub fn rescue(&self, commit: CommitId) -> Result<()> {
        self.update_refs(format!("update {RESCUED}{commit} {commit}\n"))
    }

    /// Removes the latest step, if there is one.
    pub fn pop_step(&self) -> Result<()> {
        let Some(top) = self.resolve(&self.journal_ref())? else {
            return Ok(());
        };
        self.move_ref(&self.journal_ref(), Some(top), self.entry(top)?.previous)
    }
}
