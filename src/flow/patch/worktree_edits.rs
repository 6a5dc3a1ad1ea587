//! Finds the edits that the user has made in a worktree of a task.
//!
//! A record of each such worktree lies in git's own folder for it, so it follows the worktree when
//! that is moved, and goes when that is removed.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use ftl_core::domain::change::{Entry, Shape};
use ftl_core::domain::id::{CommitId, Token};
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Task;
use ftl_core::trusted::gate::{Gate, GateContext};
use ftl_repo::linked::{LinkedWorktree, WorktreeChanges};

use crate::flow::context::Project;
use crate::flow::{Failure, Result};

const RECORD: &str = "ftl-task.v1.json";
/// Some disks keep times to only two seconds.
const CLOCK_SLACK_SECONDS: i64 = 2;
/// How far back to look for a task's commit in a worktree that has no record.
const MAX_OWN_COMMITS: usize = 1000;
const MAX_LISTED_FILES: usize = 20;

/// A worktree that holds a task's files.
pub struct TaskWorktree {
    place: LinkedWorktree,
    record: Record,
}

#[derive(Serialize, Deserialize)]
struct Record {
    task: Token,
    /// The working tree that this one was made from.
    project: PathBuf,
    /// The commit that was checked out.
    checkout: CommitId,
    /// A file that has not changed since this second is as it was checked out.
    since: i64,
    /// The worktree's files as they were when its edits were last taken, or else `checkout`.
    base: CommitId,
    /// The digest of each path that differed from `checkout` at that time.
    seen: BTreeMap<RepoPath, String>,
}

/// What has changed in a worktree since its edits were last taken.
pub struct WorktreeEdits {
    /// The commit that the edits were made to.
    pub base: CommitId,
    pub edits: Vec<(RepoPath, Option<Entry>)>,
    /// The new files and folders that no patch can hold, such as ignored ones.
    pub unwanted: Vec<RepoPath>,
    seen: BTreeMap<RepoPath, String>,
}

/// Returns the folders of the task's worktrees that have edits which the task lacks.
pub fn untaken(project: &Project, task: &Task) -> Result<Vec<PathBuf>> {
    let found = with_untaken_edits(project, task)?.into_iter();
    Ok(found.map(|(folder, _)| folder).collect())
}

/// Fails if a worktree of the task has edits that its patch lacks.
pub fn refuse_if_untaken(project: &Project, task: &Task) -> Result<()> {
    let Some((folder, found)) = with_untaken_edits(project, task)?.into_iter().next() else {
        return Ok(());
    };
    let more = found.edits.len().checked_sub(MAX_LISTED_FILES + 1);
    let paths = found.edits.iter().map(|(path, _)| path);
    Err(Failure::refused(format!(
        "`{}` lacks the edits in its worktree {}",
        task.name,
        folder.display()
    ))
    .details(paths.take(MAX_LISTED_FILES))
    .details(more.map(|more| format!("and {} more", more + 1)))
    .hint(format!("take them with `{}`", take_command(task, &folder)))
    .hint(format!(
        "or drop them with `git worktree remove --force {}`",
        shell_word(&folder)
    )))
}

/// The command that takes the edits in `folder` into the task.
pub fn take_command(task: &Task, folder: &Path) -> String {
    format!("ftl edit {} --from {}", task.name, shell_word(folder))
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), String::from)
}

/// If `folder` is in a task's worktree, returns the working tree that it was made from.
pub fn project_behind(folder: &Path) -> Result<Option<PathBuf>> {
    let found = LinkedWorktree::around(folder).map(TaskWorktree::read);
    Ok(found
        .transpose()?
        .flatten()
        .map(|found| found.record.project))
}

fn with_untaken_edits(project: &Project, task: &Task) -> Result<Vec<(PathBuf, WorktreeEdits)>> {
    let mut edited = Vec::new();
    for place in project.repo.linked_worktrees() {
        let worktree = TaskWorktree::read(place)?;
        if let Some(worktree) = worktree.filter(|found| found.record.task == task.id) {
            let found = worktree.edits(project, task)?;
            if !found.edits.is_empty() {
                edited.push((worktree.place.folder, found));
            }
        }
    }
    Ok(edited)
}

impl TaskWorktree {
    /// Records that `folder` has just been checked out at `commit` for the task.
    pub fn start_watching(
        project: &Project,
        task: &Task,
        folder: &Path,
        commit: CommitId,
    ) -> Result<()> {
        let place = LinkedWorktree::around(folder).ok_or_else(|| not_a_worktree(task, folder))?;
        let mut worktree = Self::new(project, task, place, commit);
        worktree.record.since = Timestamp::now().as_second() - CLOCK_SLACK_SECONDS;
        // What differs already is no edit, as when a sparse checkout leaves files out.
        let found = worktree.edits(project, task)?;
        worktree.mark_taken(found, commit)
    }

    /// Opens the worktree that `folder` is in, which must hold the task's files.
    pub fn open(project: &Project, task: &Task, folder: &Path) -> Result<Self> {
        let repo = &project.repo;
        let is_of_this_repository = |place: &LinkedWorktree| {
            let worktrees = repo.common_dir().join("worktrees").canonicalize();
            worktrees.is_ok_and(|worktrees| place.git_dir.starts_with(worktrees))
        };
        let place = LinkedWorktree::around(folder).filter(is_of_this_repository);
        let place = place.ok_or_else(|| not_a_worktree(task, folder))?;
        match Self::read(place.clone())? {
            Some(found) if found.record.task == task.id => return Ok(found),
            Some(_) => return Err(not_a_worktree(task, folder)),
            None => {}
        }
        // A worktree of the task's branch has no record, and nor has one from an earlier release.
        let mut next = repo.head_of(&place)?;
        for _ in 0..MAX_OWN_COMMITS {
            let Some(commit) = next else {
                break;
            };
            next = repo.commit(commit)?.parents.first().copied();
            let is_from =
                |round: &Task| round.approved_tip() == Some(commit) || next == Some(round.snapshot);
            if task.rounds().any(is_from) {
                return Ok(Self::new(project, task, place, commit));
            }
        }
        Err(not_a_worktree(task, folder))
    }

    fn new(project: &Project, task: &Task, place: LinkedWorktree, commit: CommitId) -> Self {
        let record = Record {
            task: task.id.clone(),
            project: project.repo.root().into(),
            checkout: commit,
            since: 0,
            base: commit,
            seen: BTreeMap::new(),
        };
        Self { place, record }
    }

    fn read(place: LinkedWorktree) -> Result<Option<Self>> {
        let file = place.git_dir.join(RECORD);
        let json = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.at(&file)?,
        };
        let record = serde_json::from_slice(&json).map_err(|error| {
            Failure::refused(format!("cannot read {}: {error}", file.display())).hint(format!(
                "delete that file; FTL then stops looking for edits in {}",
                place.folder.display()
            ))
        })?;
        Ok(Some(Self { place, record }))
    }

    /// Reads the edits that have not been taken yet, committed or not.
    pub fn edits(&self, project: &Project, task: &Task) -> Result<WorktreeEdits> {
        let repo = &project.repo;
        let record = &self.record;
        let snapshot = repo.tree_of(task.snapshot)?;
        let checkout = repo.tree_of(record.checkout)?;
        let rules = repo.base(snapshot, &[])?;
        let gate_context = GateContext::default();
        let gate = Gate::new(&rules, &gate_context)?;
        let wants = |path: &RepoPath, shape: Shape| gate.wants(path, shape).unwrap_or(true);
        let trees = [snapshot, checkout];
        let mut changes =
            repo.changes_in_folder(&self.place.folder, trees, record.since, &wants)?;
        let in_checkout = repo.view(checkout);
        let is_unwanted = |path: &RepoPath, entry: &mut Option<Entry>| {
            matches!(entry, Some(Entry::Unread(_))) && matches!(in_checkout.get(path), Ok(None))
        };
        let unwanted = changes
            .extract_if(.., is_unwanted)
            .map(|(path, _)| path)
            .collect();

        let seen: BTreeMap<_, _> = changes
            .iter()
            .map(|(path, entry)| (path.clone(), digest_of(entry)))
            .collect();
        changes.retain(|path, _| record.seen.get(path) != seen.get(path));
        // An edit that was taken and has been undone since is an edit too.
        let undone = Vec::from_iter(record.seen.keys().filter(|path| !seen.contains_key(path)));
        let mut read = repo.reader(snapshot, checkout, undone.iter().copied())?;
        let mut edits: WorktreeChanges = changes;
        for path in undone {
            edits.insert(path.clone(), read(path)?);
        }
        let base = Some(record.base).filter(|base| repo.has_object(base.0));
        Ok(WorktreeEdits {
            base: base.unwrap_or(record.checkout),
            edits: edits.into_iter().collect(),
            unwanted,
            seen,
        })
    }

    /// Records that the task has the edits that were `found`. `base` holds the worktree's files
    /// with them.
    pub fn mark_taken(mut self, found: WorktreeEdits, base: CommitId) -> Result<()> {
        self.record.base = base;
        self.record.seen = found.seen;
        let file = self.place.git_dir.join(RECORD);
        let draft = file.with_extension("draft");
        fs::write(&draft, serde_json::to_vec(&self.record)?).at(&draft)?;
        Ok(fs::rename(&draft, &file).at(&file)?)
    }
}

fn not_a_worktree(task: &Task, folder: &Path) -> Failure {
    let name = &task.name;
    Failure::usage(format!(
        "{} is not a worktree of `{name}`",
        folder.display()
    ))
    .hint(format!(
        "`git worktree list` shows the worktrees, and `ftl worktree {name}` makes one"
    ))
}

fn digest_of(entry: &Option<Entry>) -> String {
    let hash = |content| hex::encode(Sha256::digest(content));
    match entry {
        Some(Entry::File {
            content,
            executable: true,
        }) => format!("executable {}", hash(content)),
        Some(Entry::File { content, .. }) => format!("file {}", hash(content)),
        Some(Entry::Link { target }) => format!("link {}", hash(target)),
        Some(Entry::Unread(Shape::File { size })) => format!("unread {size}"),
        _ => "absent".into(),
    }
}
