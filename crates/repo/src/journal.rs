//! What `ftl undo` takes back: a stack of changes to one working tree, each recorded before any
//! file is touched. An entry is a commit, whose parents keep both versions from `git gc`.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::io_error::IoContext;

use crate::git::Call;
use crate::tree::Difference;
use crate::{Repo, RepoError, Result};

const FORMAT_VERSION: u32 = 1;
const JOURNALS: &str = "refs/ftl/undo/";
const RESCUED: &str = "refs/ftl/rescued/";
/// How far back `undo` is sure to go.
pub const KEPT_STEPS: usize = 100;
/// How many sets of rescued files stay.
const KEPT_RESCUES: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    /// Completes "Took back ...".
    pub label: String,
    pub task: Option<TaskName>,
    /// Stands for the change that was applied, so that it is known again.
    pub source: Option<String>,
    /// The tip of the fetched branch that was applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tip: Option<CommitId>,
    /// The id of the snapshot, if this is a restore.
    pub snapshot: Option<String>,
    pub before: CommitId,
    pub after: CommitId,
    /// HEAD before and after, if the step made a commit.
    pub head: Option<(Option<CommitId>, CommitId)>,
    /// The branch that was checked out, and HEAD, when the step began.
    pub branch: Option<String>,
    pub started_at: Option<CommitId>,
}

/// HEAD before and after.
pub type HeadMove = (Option<CommitId>, Option<CommitId>);

/// A change of the working tree that has begun, and may not have ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct Move {
    pub direction: Direction,
    pub from: CommitId,
    pub to: CommitId,
    pub head: Option<HeadMove>,
    pub branch: Option<String>,
    pub started_at: Option<CommitId>,
}

/// What a move does with its step.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Do,
    /// Brings back a part of it that the user had reverted.
    Redo,
    Undo,
}

impl Direction {
    pub fn describe(self, step: &Step) -> String {
        match self {
            Self::Undo => format!("undoing {}", step.label),
            Self::Do | Self::Redo => step.label.clone(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    previous: Option<CommitId>,
    step: Step,
    under_way: Option<Move>,
}

/// `place` is a working tree's git folder, within the shared one.
fn journal_ref_of(place: &Path) -> String {
    let digest = Sha256::digest(place.as_os_str().as_bytes());
    format!("{JOURNALS}{}", hex::encode(&digest[..8]))
}

impl Repo {
    fn journal_ref(&self) -> String {
        let place = self.git.git_dir().strip_prefix(&self.common_dir);
        journal_ref_of(place.unwrap_or(self.root()))
    }

    fn entry(&self, id: CommitId) -> Result<Entry> {
        let message = self.commit(id).map(|commit| commit.message);
        let entry = serde_json::from_slice::<Entry>(&message.unwrap_or_default()).ok();
        let entry = entry.filter(|entry| entry.version <= FORMAT_VERSION);
        entry.ok_or_else(|| {
            let name = self.journal_ref();
            RepoError::Objects(format!(
                "the journal that `ftl undo` reads is damaged, or a newer FTL wrote it; \
                 `git update-ref -d {name}` starts a new one"
            ))
        })
    }

    /// The latest steps, newest first.
    pub fn steps(&self, count: usize) -> Result<Vec<Step>> {
        let mut next = self.resolve(&self.journal_ref())?;
        let mut steps = Vec::new();
        while let Some(id) = next.filter(|_| steps.len() < count) {
            let entry = self.entry(id)?;
            next = entry.previous;
            steps.push(entry.step);
        }
        Ok(steps)
    }

    pub fn latest_step(&self) -> Result<Option<(Step, Option<Move>)>> {
        let top = self.resolve(&self.journal_ref())?;
        let entry = top.map(|top| self.entry(top)).transpose()?;
        Ok(entry.map(|entry| (entry.step, entry.under_way)))
    }

    pub fn push_step(&self, step: Step, under_way: Move) -> Result<()> {
        let top = self.resolve(&self.journal_ref())?;
        let id = self.write_entry(step, Some(under_way), top)?;
        self.move_ref(&self.journal_ref(), top, Some(id))
    }

    /// Replaces the latest step.
    pub fn amend_step(&self, step: Step, under_way: Option<Move>) -> Result<()> {
        let top = self.resolve(&self.journal_ref())?;
        let entry = top.map(|top| self.entry(top)).transpose()?;
        let id = self.write_entry(step, under_way, entry.and_then(|entry| entry.previous))?;
        self.move_ref(&self.journal_ref(), top, Some(id))
    }

    fn write_entry(
        &self,
        step: Step,
        under_way: Option<Move>,
        previous: Option<CommitId>,
    ) -> Result<CommitId> {
        let tree = self.tree_of(step.after)?;
        let mut parents = vec![step.before, step.after];
        parents.extend(previous.into_iter().chain(step.head.map(|(_, new)| new)));
        parents.extend(under_way.iter().flat_map(|change| [change.from, change.to]));
        parents.sort();
        parents.dedup();
        let entry = Entry {
            version: FORMAT_VERSION,
            previous,
            step,
            under_way,
        };
        let json = serde_json::to_string(&entry).map_err(std::io::Error::other)?;
        self.commit_internally(tree, &parents, &json)
    }

    /// Drops the oldest steps of each working tree, and all those of one that is gone.
    pub fn trim_journals(&self) -> Result<()> {
        let journals = self.refs_below(JOURNALS)?;
        let folder = self.common_dir.join("worktrees");
        let linked = match std::fs::read_dir(&folder) {
            Err(error) if crate::is_absent(&error) => Vec::new(),
            listed => listed.and_then(Iterator::collect).at(&folder)?,
        };
        let places = linked
            .iter()
            .map(|entry| Path::new("worktrees").join(entry.file_name()));
        let mut present: Vec<_> = places.map(|place| journal_ref_of(&place)).collect();
        present.extend([journal_ref_of(Path::new("")), self.journal_ref()]);
        for (name, top) in journals {
            let mut next = Some(top);
            let mut kept = Vec::new();
            let count = if present.contains(&name) {
                KEPT_STEPS
            } else {
                0
            };
            while let Some(id) = next.filter(|_| kept.len() < count) {
                let entry = self.entry(id)?;
                next = entry.previous;
                kept.push(entry);
            }
            if next.is_some() {
                let rewrite = |previous, entry: Entry| {
                    self.write_entry(entry.step, entry.under_way, previous)
                        .map(Some)
                };
                self.move_ref(
                    &name,
                    Some(top),
                    kept.into_iter().rev().try_fold(None, rewrite)?,
                )?;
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

    /// Keeps a commit of the user's files from `git gc`.
    pub fn rescue(&self, commit: CommitId) -> Result<()> {
        self.update_refs(format!("update {RESCUED}{commit} {commit}\n"))
    }

    pub fn pop_step(&self) -> Result<()> {
        let Some(top) = self.resolve(&self.journal_ref())? else {
            return Ok(());
        };
        self.move_ref(&self.journal_ref(), Some(top), self.entry(top)?.previous)
    }

    /// Gives the index the new side of each difference.
    pub fn stage(&self, differences: &[Difference]) -> Result<()> {
        let mut removals = Vec::new();
        let mut additions = Vec::new();
        for Difference { path, new, .. } in differences {
            let (list, entry) = match new {
                Some(slot) => (
                    &mut additions,
                    format!("{} {}\t", slot.kind.as_octal_str(), slot.id),
                ),
                None => (
                    &mut removals,
                    format!("0 {}\t", self.objects.object_hash().null()),
                ),
            };
            list.extend([entry.as_bytes(), path.as_bytes(), b"\0"].concat());
        }
        let call = self.update_index().args(["-z", "--index-info"]);
        call.input([removals, additions].concat()).run()?;
        self.flush_in_git_folder("index")
    }

    fn update_index(&self) -> Call {
        let settings = self.flush_settings();
        self.git.call_with("update-index", &settings).apart()
    }

    /// Outside a sparse checkout, git takes no missing file for deleted until it is told to.
    pub fn show_deletions(&self, step: &Step) -> Result<()> {
        if !self.is_sparse() {
            return Ok(());
        }
        let differences = self.diff(self.tree_of(step.before)?, self.tree_of(step.after)?)?;
        let deleted = differences.iter().filter(|file| file.new.is_none());
        let deleted: HashSet<_> = deleted.map(|file| file.path.as_bytes()).collect();
        if deleted.is_empty() {
            return Ok(());
        }
        let listed = self.git.call("ls-files").args(["-z", "-t"]).run()?;
        let skipped = listed
            .split_str("\0")
            .filter_map(|line| line.strip_prefix(b"S "));
        let paths: Vec<_> = skipped.filter(|path| deleted.contains(path)).collect();
        if paths.is_empty() {
            return Ok(());
        }
        let call = self.update_index();
        let call = call.args(["--no-skip-worktree", "-z", "--stdin"]);
        call.input(bstr::join("\0", paths)).run().map(drop)
    }

    /// Tells the index the size and date of files that were just written.
    pub fn refresh_index(&self) -> Result<()> {
        let call = self.update_index().args(["-q", "--refresh"]);
        call.run_accepting(&[0, 1]).map(drop)
    }
}
