//! Takes the working tree back to a snapshot, in a way that `undo` takes back in turn.
//!
//! A snapshot says nothing about the files that it left out or that git ignored, so those stay as
//! they are, whether they were unseen then or are now.

use std::collections::HashSet;

use gix::validate::path::component::{self, Mode};

use ftl_core::domain::change::BaseTree;
use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::secret_file::is_env_file;
use ftl_repo::base::Base;
use ftl_repo::journal::Direction;
use ftl_repo::tasks::snapshot_id;
use ftl_repo::tree::{Difference, Kind};
use ftl_repo::worktree::Update;

use super::snapshots;
use crate::flow::cloud::snapshots as bucket;
use crate::flow::context::Context;
use crate::flow::patch::land::LockedWorktree;
use crate::flow::{Failure, Result};

/// A restore that is ready to happen.
pub struct Restoration<'a> {
    pub id: String,
    /// From the working tree to the snapshot.
    pub differences: Vec<Difference>,
    /// Files that differ from the snapshot and stay as they are.
    pub spared: Vec<RepoPath>,
    update: Update<'a>,
    worktree: LockedWorktree<'a>,
}

/// `typed` is an id, the start of one, or a task's name.
pub fn prepare<'a>(context: &'a Context, typed: &str) -> Result<Restoration<'a>> {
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
    let then = repo.base(snapshot, &left_out)?;

    let mut differences = repo.diff(worktree.now, snapshot)?;
    let mut spared = Vec::new();
    for difference @ Difference { path, old, new } in &differences {
        refuse_unsafe(&id, difference)?;
        let is_submodule = old.iter().chain(new).any(|slot| slot.kind == Kind::Commit);
        let is_left_out = |file: &ftl_core::domain::task::LeftOut| path.is_within(&file.path);
        if is_submodule
            || is_env_file(path)
            || unseen.iter().any(is_left_out)
            || is_spared(&then, path, new.is_none())?
            || !new.map_or(Ok(true), |slot| repo.can_unmask(path, slot))?
        {
            spared.push(path.clone());
        }
    }
    // What the disk holds unknown to git shows only now, and may spare a folder above it too.
    let update = loop {
        let kept: HashSet<_> = spared.iter().cloned().collect();
        let holders: HashSet<_> = spared.iter().flat_map(RepoPath::ancestors).collect();
        differences.retain(|Difference { path, .. }| {
            let mut places = path.ancestors().chain([path.clone()]);
            !holders.contains(path) && !places.any(|place| kept.contains(&place))
        });
        let edits = differences.iter().map(|d| (d.path.clone(), d.new));
        match repo.prepare_update(worktree.now, repo.edit(worktree.now, &edits.collect())?)? {
            Ok(update) => break update,
            Err(in_the_way) => spared.extend(in_the_way),
        }
    };
    spared.sort();
    Ok(Restoration {
        id,
        differences,
        spared,
        update,
        worktree,
    })
}

impl Restoration<'_> {
    /// Leaves the index and HEAD alone.
    pub fn perform(self) -> Result<()> {
        let label = format!("the restore of snapshot {}", self.id);
        let mut step = self.worktree.step(label, &self.update)?;
        step.snapshot = Some(self.id);
        self.worktree
            .perform(self.update, &step, Direction::Do, None)
    }
}

/// A snapshot can hold an ignored file that git tracks. Only a forged one holds what is left out,
/// such as a git folder by another name.
fn is_spared(then: &Base, path: &RepoPath, is_removal: bool) -> Result<bool> {
    let folders = path.ancestors().map(|folder| (folder, true));
    for (place, is_folder) in folders.chain([(path.clone(), false)]) {
        if is_removal && then.is_ignored(&place, is_folder).at(place.as_path())?
            || then.is_left_out(&place, is_folder).at(place.as_path())?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A fetch or a bucket can bring a snapshot that FTL never took.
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

fn find(context: &Context, typed: &str) -> Result<(String, CommitId)> {
    let lower = typed.to_lowercase();
    let mut listed = snapshots::local_to(context)?;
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
    Err(unknown.hint(match is_id && folder.is_dir() {
        true => format!(
            "the Python FTL left a plain copy in {}; take your files from there",
            folder.display()
        ),
        false => "`ftl snapshots` lists them, and `--all` names each one's project".into(),
    }))
}
