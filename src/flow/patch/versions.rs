//! Finds which version of an approved change each of the user's files is at, so that `apply` merges
//! from the right base.
//!
//! A change has a version for each time that it was approved. Versions are numbered from 1, and 0
//! stands for the tree that they all start from. A file's *count* is the number of the latest
//! version that it has.
//!
//! The journal and git's history record which versions were applied. But git lets the user throw
//! any of that away, file by file, so each file is checked against the record. A file that has lost
//! a version gets it again.

mod renames;

use std::collections::{BTreeMap, BTreeSet};

use gix::ObjectId;

use ftl_core::domain::path::RepoPath;
use ftl_repo::Repo;
use ftl_repo::journal::UndoStep;
use ftl_repo::merge::Presence;
use ftl_repo::tree::{Edits, Slot, TreeView};

use self::renames::Renames;
use super::land::LockedWorktree;
use crate::flow::Result;

/// What is on record about one version being applied to this working tree.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Record {
    /// Nothing is on record. A file counts as having the version only if it has every part,
    /// unedited.
    None,
    /// It was applied on another branch, or before history was rewritten. A file counts as having
    /// it if no part is missing and some part is unedited.
    Elsewhere,
    /// It was applied or merged on this line of history. A file counts as having it unless the
    /// file has lost all of it.
    Here,
}

/// The whole tree as one approval left it.
pub(super) struct Version {
    pub tree: ObjectId,
    pub record: Record,
    /// The journal step of the latest apply that wrote this version.
    pub step: Option<UndoStep>,
}

impl Version {
    pub fn new(worktree: &LockedWorktree, tree: ObjectId, step: Option<&UndoStep>) -> Result<Self> {
        let repo = &worktree.project.repo;
        let record = match step {
            None => Record::None,
            Some(step) if step.branch != worktree.branch => Record::Elsewhere,
            Some(step) if repo.descends(worktree.head, step.started_at)? => Record::Here,
            Some(_) => Record::Elsewhere,
        };
        let step = step.cloned();
        Ok(Self { tree, record, step })
    }
}

/// Which version each of the user's files is at.
#[derive(Default)]
pub(super) struct Positions {
    /// The count of each file that some version changes.
    counts: BTreeMap<RepoPath, usize>,
    /// Pairs of a file and a version that it may have, with the user's edits, even if its count is
    /// lower.
    possible_versions: BTreeSet<(RepoPath, usize)>,
    /// Files that were given a version and have lost some of it.
    pub lost: Vec<RepoPath>,
    /// Files in which the user has edited what was applied.
    pub edited: Vec<RepoPath>,
    /// Files that still have the markers of an earlier `--merge`.
    pub unresolved: Vec<RepoPath>,
}

impl Positions {
    pub fn paths(&self) -> impl Iterator<Item = &RepoPath> {
        self.counts.keys()
    }

    /// Returns how many versions all of the files have, which is the lowest count.
    pub fn common_count(&self) -> usize {
        self.counts.values().copied().min().unwrap_or_default()
    }
}

/// The versions of one change, oldest first, and the tree that they all start from.
pub(super) struct Versions<'a> {
    repo: &'a Repo,
    versions: &'a [Version],
    /// The start, then each version.
    trees: Vec<TreeView<'a>>,
    /// For each version, the working tree before and after its apply.
    steps: Vec<Option<[TreeView<'a>; 2]>>,
}

/// One file as it is in each version, around each apply, and in the working tree.
struct FileHistory {
    path: RepoPath,
    /// The file in each of `Versions::trees`.
    slots: Vec<Option<Slot>>,
    /// For each version, the user's file before and after its apply.
    steps: Vec<Option<[Option<Slot>; 2]>>,
    now: Option<Slot>,
    /// The file's new path, if the user has renamed it.
    renamed_to: Option<RepoPath>,
    /// How many versions had arrived when the working tree was last known to have this name.
    last_had: usize,
}

impl FileHistory {
    /// Takes over the history of `former`, which is the same file before the change renamed it.
    fn inherit_from(&mut self, former: &mut Self) {
        for (slot, earlier) in self.slots.iter_mut().zip(&former.slots) {
            *slot = slot.or(*earlier);
        }
        for (step, earlier) in self.steps.iter_mut().zip(&former.steps) {
            if let (Some(sides), Some(earlier)) = (step, earlier) {
                *sides = [0, 1].map(|side| sides[side].or(earlier[side]));
            }
        }
        former.now = None;
    }
}

impl<'a> Versions<'a> {
    pub fn new(
        worktree: &'a LockedWorktree,
        start: ObjectId,
        versions: &'a [Version],
    ) -> Result<Self> {
        let repo = &worktree.project.repo;
        let view = |tree| worktree.aligner.align(tree).map(|tree| repo.view(tree));
        let mut trees = vec![view(start)?];
        let mut steps = Vec::new();
        for version in versions {
            trees.push(view(version.tree)?);
            steps.push(match &version.step {
                Some(step) => Some([
                    view(repo.tree_of(step.before)?)?,
                    view(repo.tree_of(step.after)?)?,
                ]),
                None => None,
            });
        }
        Ok(Self {
            repo,
            versions,
            trees,
            steps,
        })
    }

    /// Finds the count of each file in the working tree `now`.
    pub fn locate(&self, now: ObjectId) -> Result<Positions> {
        let files = self.file_histories(now)?;
        let mut positions = self.locate_files(&files, true)?;
        if !positions.lost.is_empty() {
            // Part of the change was thrown away, so the record is no evidence for the rest.
            positions = self.locate_files(&files, false)?;
        }
        self.join_renames(&mut positions.counts)?;
        for count in 1..self.versions.len() {
            let mut parts = Vec::new();
            for FileHistory { slots, now, .. } in &files {
                parts.push(self.repo.presence(slots[0], slots[count], *now)?);
            }
            let has_arrived = self.versions[count - 1].record != Record::None
                || parts.iter().any(|part| part.has_some);
            for (file, part) in files.iter().zip(parts) {
                if has_arrived && !part.is_absent() {
                    positions
                        .possible_versions
                        .insert((file.path.clone(), count));
                }
            }
        }
        Ok(positions)
    }

    /// Corrects the counts of a file that the change renames, so that one of its names is in the
    /// base.
    ///
    /// Each name gets its count separately. If the user has also deleted or renamed the file, that
    /// can leave every name out of the base, and the merge would add the file as a new one.
    fn join_renames(&self, counts: &mut BTreeMap<RepoPath, usize>) -> Result<()> {
        // A missing file looks the same in every version that lacks it, applied or not.
        let last_recorded = self.latest(|record| record != Record::None);
        for (name, former) in renames::former_names(self.repo, &self.trees)? {
            let mut is_in_base = false;
            for path in former.iter().chain([&name]) {
                is_in_base |= file_in(&self.trees[counts[path]], path)?.is_some();
            }
            if !is_in_base {
                let count = counts[&name].min(last_recorded);
                counts.extend(former.into_iter().map(|path| (path, count)));
            }
        }
        Ok(())
    }

    /// Returns the base of the merge, which has each file at the version that the user has.
    pub fn base(&self, positions: &Positions) -> Result<ObjectId> {
        let mut edits = Edits::new();
        for (path, &count) in positions.counts.iter().filter(|(_, count)| **count > 0) {
            edits.insert(path.clone(), file_in(&self.trees[count], path)?);
        }
        Ok(self.repo.edit(self.trees[0].id(), &edits)?)
    }

    /// Returns the base of a second merge, or None if `merged` needs none.
    ///
    /// A file can have part of a version that is not on record, and so keep a line that a later
    /// version removed. The second merge removes such lines from `merged`, and conflicts where the
    /// user may have edited one.
    pub fn cleanup_base(
        &self,
        positions: &Positions,
        merged: ObjectId,
    ) -> Result<Option<ObjectId>> {
        let last = self.versions.len();
        let merged = self.repo.view(merged);
        let paths = positions.paths().cloned().collect();
        let mut renames = Renames::new(self.repo, &paths);
        let mut edits = Edits::new();
        for (path, &count) in &positions.counts {
            for between in (count + 1..last).rev() {
                let old = file_in(&self.trees[between], path)?;
                let new = file_in(&self.trees[last], path)?;
                let name = renames.follow(path, &self.trees[last], &merged)?;
                let now = file_in(&merged, &name)?;
                let later = self.repo.presence(old, new, now)?;
                let possible = &positions.possible_versions;
                let is_recorded = self.versions[between - 1].record == Record::Here;
                // An edited insertion looks lost if its neighbour was edited too.
                let may_have_it = possible.contains(&(path.clone(), between))
                    || (later.is_unclear() && is_recorded);
                let is_edited = later.conflicts && may_have_it;
                if now.is_some() && (later.lacks_some || is_edited) {
                    edits.insert(path.clone(), old);
                    break;
                }
            }
        }
        if edits.is_empty() {
            return Ok(None);
        }
        Ok(Some(self.repo.edit(self.trees[last].id(), &edits)?))
    }

    /// Returns the history of each file that some version changes.
    fn file_histories(&self, now: ObjectId) -> Result<Vec<FileHistory>> {
        let mut paths = BTreeSet::new();
        for pair in self.trees.windows(2) {
            let differences = self.repo.diff(pair[0].id(), pair[1].id())?;
            paths.extend(differences.into_iter().map(|difference| difference.path));
        }
        let mut renames = Renames::new(self.repo, &paths);
        let now = self.repo.view(now);
        let files = paths
            .iter()
            .map(|path| self.file_history(path, &now, &mut renames));
        let mut files = files.collect::<Result<Vec<_>>>()?;
        // If the change renames a file and the user renames it again, both of the change's names
        // lead to the user's. The name that the user had last stands for the file, even if a later
        // version renames it back.
        let mut renamed = Vec::from_iter(files.iter_mut().filter(|file| file.renamed_to.is_some()));
        renamed.sort_by_key(|file| {
            let last_version = file.slots.iter().rposition(Option::is_some);
            (file.renamed_to.clone(), file.last_had, last_version)
        });
        for names in renamed.chunk_by_mut(|one, other| one.renamed_to == other.renamed_to) {
            if let Some((latest, former_names)) = names.split_last_mut() {
                for former in former_names.iter_mut().rev() {
                    latest.inherit_from(former);
                }
            }
        }
        Ok(files)
    }

    /// Finds one file in every tree. The user may have renamed it before an apply, or after.
    fn file_history(
        &self,
        path: &RepoPath,
        now: &TreeView,
        renames: &mut Renames,
    ) -> Result<FileHistory> {
        // The last tree known to have the file, its name there, and how many versions had arrived.
        let mut last_seen = (&self.trees[0], path.clone(), 0);
        let mut steps = Vec::new();
        for (number, version) in self.versions.iter().enumerate() {
            let tree = &self.trees[number + 1];
            let Some([before, after]) = &self.steps[number] else {
                if version.record != Record::None && file_in(tree, path)?.is_some() {
                    last_seen = (tree, path.clone(), number + 1);
                }
                steps.push(None);
                continue;
            };
            let name = renames.follow(path, tree, after)?;
            let sides = [file_in(before, &name)?, file_in(after, &name)?];
            match sides {
                [_, Some(_)] => last_seen = (after, name, number + 1),
                [Some(_), None] => last_seen = (before, name, number),
                [None, None] => {}
            }
            steps.push(Some(sides));
        }
        let mut present = file_in(now, path)?;
        let mut renamed_to = None;
        let (last_tree, name, last_had) = last_seen;
        if present.is_none() {
            let name = renames.follow(&name, last_tree, now)?;
            present = file_in(now, &name)?;
            renamed_to = present.map(|_| name);
        }
        let slots = self.trees.iter().map(|tree| file_in(tree, path));
        Ok(FileHistory {
            path: path.clone(),
            slots: slots.collect::<Result<_>>()?,
            steps,
            now: present,
            renamed_to,
            last_had,
        })
    }

    /// Finds each file's count. Unless `trusts_record` is set, a file in which the user has edited
    /// every part of a version does not count as having that version.
    fn locate_files(&self, files: &[FileHistory], trusts_record: bool) -> Result<Positions> {
        let recorded = self.latest(|record| record == Record::Here);
        let was_applied = self.steps.iter().any(Option::is_some);
        let mut positions = Positions::default();
        for file in files {
            let count = self.count(file, trusts_record)?;
            if count < recorded && file.slots[count] != file.slots[recorded] {
                positions.lost.push(file.path.clone());
            }
            let applied = self
                .repo
                .presence(file.slots[0], file.slots[count], file.now)?;
            if applied.conflicts || applied.lacks_some {
                positions.edited.push(file.path.clone());
            }
            if was_applied && self.is_unresolved(file)? {
                positions.unresolved.push(file.path.clone());
            }
            positions.counts.insert(file.path.clone(), count);
        }
        Ok(positions)
    }

    /// Returns the number of the latest version whose record `is_wanted`, or 0 if there is none.
    fn latest(&self, is_wanted: impl Fn(Record) -> bool) -> usize {
        let mut records = self.versions.iter().map(|version| version.record);
        records.rposition(is_wanted).map_or(0, |at| at + 1)
    }

    /// Whether the file still has the conflict markers of an earlier `--merge`.
    fn is_unresolved(&self, file: &FileHistory) -> Result<bool> {
        if file.slots.contains(&file.now) || !self.repo.has_conflict_marker(file.now)? {
            return Ok(false);
        }
        // A file about merging may quote such a marker.
        let approved = file.slots[self.versions.len()];
        Ok(!self.repo.has_conflict_marker(approved)?)
    }

    /// Returns the number of the latest version that the file has, or 0 if it has none.
    fn count(&self, file: &FileHistory, trusts_record: bool) -> Result<usize> {
        let last = self.versions.len();
        // Applying the same version again brings back any hunk that its apply wrote.
        let restores_hunks = self.versions[last - 1].record == Record::Here
            && self
                .presence_of_apply(file, last)?
                .is_none_or(|part| part.lacks_some);
        for count in (1..=last).rev() {
            if let Some([_, after]) = file.steps[count - 1]
                && self.versions[count - 1].record == Record::Here
                && after == file.now
            {
                return Ok(count);
            }
            // The record does not count for a file that has lost all that the apply wrote.
            let mut record = self.versions[count - 1].record;
            let written = self.presence_of_apply(file, count)?;
            if written.is_some_and(Presence::is_absent) {
                record = Record::None;
            }
            let counts_as_present = |part: Presence| match record {
                Record::None => !part.lacks_some && !part.conflicts,
                Record::Elsewhere => !part.lacks_some && !part.is_unclear(),
                Record::Here if part.is_unclear() && !trusts_record => false,
                Record::Here if restores_hunks => !part.lacks_some,
                Record::Here => !part.is_absent(),
            };
            // Compare with every earlier version. A line that one round added and the next removed
            // does not show in a comparison with the start.
            let mut has_it = true;
            for &earlier in &file.slots[..count] {
                let part = self.repo.presence(earlier, file.slots[count], file.now)?;
                if !counts_as_present(part) {
                    has_it = false;
                    break;
                }
            }
            if has_it {
                return Ok(count);
            }
        }
        Ok(0)
    }

    /// Returns how much the file still has of what the apply of version `count` wrote, or None if
    /// the journal has no such apply.
    fn presence_of_apply(&self, file: &FileHistory, count: usize) -> Result<Option<Presence>> {
        let Some([before, after]) = file.steps[count - 1] else {
            return Ok(None);
        };
        Ok(Some(self.repo.presence(before, after, file.now)?))
    }
}

/// Returns what `tree` has at `path`, unless that is a folder.
fn file_in(tree: &TreeView, path: &RepoPath) -> Result<Option<Slot>> {
    Ok(tree.get(path)?.filter(|slot| !slot.is_folder()))
}
