//! Restores the working tree to a snapshot, in a way that `ftl undo` can reverse.
//!
//! A snapshot says nothing about the files that it left out or that git ignored. So a file stays as
//! it is if it was left out or ignored, either when the snapshot was taken or at present.

use std::collections::HashSet;

use gix::validate::path::component::{self, Mode};

use ftl_core::domain::change::BaseTree;
use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::secret_file::is_env_file;
use ftl_repo::base::GateBase;
use ftl_repo::journal::Direction;
use ftl_repo::tasks::snapshot_id;
use ftl_repo::tree::{Difference, Kind};
use ftl_repo::worktree::WorktreeUpdate;

use super::snapshots;
use crate::flow::cloud::snapshots as bucket;
use crate::flow::context::Context;
use crate::flow::patch::land::LockedWorktree;
use crate::flow::{Failure, Result};

/// A restore that has been worked out, with the working tree locked, and is not yet performed.
pub struct RestorePlan<'a> {
    pub id: String,
    /// The changes that turn the working tree into the snapshot.
    pub differences: Vec<Difference>,
    /// Files that differ from the snapshot and stay as they are.
    pub spared: Vec<RepoPath>,
    update: WorktreeUpdate<'a>,
    worktree: LockedWorktree<'a>,
}

/// Works out a restore without changing any file. `typed` is a snapshot's id, the start of one, or
/// a task's name.
pub fn prepare<'a>(context: &'a Context, typed: &str) -> Result<RestorePlan<'a>> {
    let repo = &context.repo;
    let (id, commit) = find(context, typed.trim())?;
    let worktree = LockedWorktree::enter(context)?;
    let snapshot = worktree.aligner.align(repo.tree_of(commit)?)?;
    let screen = context.screen(&worktree.gate_context.known)?;
    let mut unseen = repo.capture_tree(worktree.now, &screen)?.left_out;
    unseen.extend_from_slice(&worktree.left_out);
    let mut tasks = repo.tasks()?.into_iter().flatten().map(|found| found.task);
    let task = tasks.find(|task| snapshot_id(&task.id) == id);
    let left_out = task.map(|task| task.left_out).unwrap_or_default();
    let snapshot_base = repo.base(snapshot, &left_out)?;

    let mut differences = repo.diff(worktree.now, snapshot)?;
    let mut spared = Vec::new();
    for difference @ Difference { path, old, new } in &differences {
        refuse_unsafe(&id, difference)?;
        let is_submodule = old.iter().chain(new).any(|slot| slot.kind == Kind::Commit);
        let is_left_out = |file: &ftl_core::domain::task::LeftOut| path.is_within(&file.path);
        if is_submodule
            || is_env_file(path)
            || unseen.iter().any(is_left_out)
            || is_spared(&snapshot_base, path, new.is_none())?
            || !new.map_or(Ok(true), |slot| repo.can_unmask(path, slot))?
        {
            spared.push(path.clone());
        }
    }
    // Files that git does not know of are found only when they are in an update's way. They are
    // spared too, with the folders above them, and the update is prepared again.
    let update = loop {
        let kept: HashSet<_> = spared.iter().cloned().collect();
        let spared_folders: HashSet<_> = spared.iter().flat_map(RepoPath::ancestors).collect();
        differences.retain(|Difference { path, .. }| {
            let mut ancestors = path.ancestors().chain([path.clone()]);
            !spared_folders.contains(path) && !ancestors.any(|ancestor| kept.contains(&ancestor))
        });
        let edits = differences.iter().map(|d| (d.path.clone(), d.new));
        match repo.prepare_update(worktree.now, repo.edit(worktree.now, &edits.collect())?)? {
            Ok(update) => break update,
            Err(in_the_way) => spared.extend(in_the_way),
        }
    };
    spared.sort();
    Ok(RestorePlan {
        id,
        differences,
        spared,
        update,
        worktree,
    })
}

impl RestorePlan<'_> {
    /// Changes the files of the working tree. It leaves the index and HEAD alone.
    pub fn perform(self) -> Result<()> {
        let label = format!("the restore of snapshot {}", self.id);
        let mut step = self.worktree.step(label, &self.update)?;
        step.snapshot = Some(self.id);
        self.worktree
            .perform(self.update, &step, Direction::Do, None)
    }
}

/// Whether `path` must stay as it is because the snapshot could not have seen it.
///
/// An ignored path is spared only from removal, since a snapshot can hold an ignored file that git
/// tracks. A left-out path is always spared: only a forged snapshot holds one, such as a git folder
/// under another name.
fn is_spared(snapshot: &GateBase, path: &RepoPath, is_removal: bool) -> Result<bool> {
    let folders = path.ancestors().map(|folder| (folder, true));
    for (ancestor, is_folder) in folders.chain([(path.clone(), false)]) {
        let is_ignored = is_removal
            && snapshot
                .is_ignored(&ancestor, is_folder)
                .at(ancestor.as_path())?;
        if is_ignored
            || snapshot
                .is_left_out(&ancestor, is_folder)
                .at(ancestor.as_path())?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Fails if the snapshot has a path that git would not check out. A fetch or a bucket can bring a
/// snapshot that FTL never took.
fn refuse_unsafe(id: &str, Difference { path, new, .. }: &Difference) -> Result<()> {
    let options = component::Options {
        protect_windows: false,
        protect_hfs: true,
        protect_ntfs: true,
    };
    let mode = new.and_then(|slot| (slot.kind == Kind::Link).then_some(Mode::Symlink));
    let is_bad = |name: &[u8]| gix::validate::path::component(name.into(), mode, options).is_err();
    if new.is_some() && path.components().any(is_bad) {
        return Err(Failure::refused(format!(
            "nothing was restored: snapshot {id} holds `{path}`, which git would not check out"
        )));
    }
    Ok(())
}

/// Returns the id and commit of the snapshot that `typed` names, fetching it from the bucket if
/// needed.
fn find(context: &Context, typed: &str) -> Result<(String, CommitId)> {
    let lower = typed.to_lowercase();
    let mut listed = snapshots::list_local(context)?;
    let task = typed
        .parse::<TaskName>()
        .ok()
        .map_or(Ok(None), |name| context.repo.task(&name))?;
    let start = match &task {
        Some(stored) if listed.iter().all(|found| found.id != lower) => {
            snapshot_id(&stored.task.id)
        }
        _ => &lower,
    };
    listed.retain(|found| !start.is_empty() && found.id.starts_with(start));
    if listed.len() > 1 {
        return Err(
            Failure::usage(format!("`{typed}` is the start of more than one id"))
                .details(listed.into_iter().map(|found| found.id)),
        );
    }
    if let Some((id, Some(commit))) = listed.pop().map(|found| (found.id, found.commit)) {
        return Ok((id, commit));
    }
    let is_id = !lower.is_empty() && lower.bytes().all(|digit| digit.is_ascii_hexdigit());
    if is_id && let Some(commit) = bucket::fetch(context, &lower)? {
        return Ok((lower, commit));
    }
    let unknown = Failure::usage(format!("this project has no snapshot `{typed}`"));
    let folder = context.home.home().path().join("snapshots").join(&lower);
    let hint = if is_id && folder.is_dir() {
        format!(
            "the Python FTL left a plain copy in {}; take your files from there",
            folder.display()
        )
    } else {
        "`ftl snapshots` lists them, and `--all` names each one's project".to_owned()
    };
    Err(unknown.hint(hint))
}
