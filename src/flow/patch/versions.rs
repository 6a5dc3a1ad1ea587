//! Finds which version of an approved change each of the user's files is at, so that `apply`
//! merges from the right base.
//!
//! A change has a version for each time that it was approved. The record says which of them were
//! applied. Git lets the user throw any of that away, file by file, so each file is checked
//! against the record: one that has lost a version gets it again.

mod renames;

use std::collections::{BTreeMap, BTreeSet};

use gix::ObjectId;

use ftl_core::domain::path::RepoPath;
use ftl_repo::Repo;
use ftl_repo::journal::Step;
use ftl_repo::merge::Presence;
use ftl_repo::tree::{Edits, Slot, TreeView};

use self::renames::Renames;
use super::land::LockedWorktree;
use crate::flow::Result;

/// What is on record about one version reaching this working tree.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Record {
    /// Nothing. A file counts as having it only if it has every part, unedited.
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
    /// The latest apply that wrote it.
    pub step: Option<Step>,
}

impl Version {
    pub fn new(worktree: &LockedWorktree, tree: ObjectId, step: Option<&Step>) -> Result<Self> {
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

/// Where the user's files stand among the versions.
#[derive(Default)]
pub(super) struct Positions {
    /// For each file that a version changes, how many versions it has.
    counts: BTreeMap<RepoPath, usize>,
    /// Files that may have a version beyond their count, with the user's edits in it.
    perhaps: BTreeSet<(RepoPath, usize)>,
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

    /// How many versions every file has.
    pub fn in_place(&self) -> usize {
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

/// One file in each of `Versions::trees`, and as the user has it now.
struct File {
    path: RepoPath,
    slots: Vec<Option<Slot>>,
    /// For each version, the user's file before and after its apply.
    steps: Vec<Option<[Option<Slot>; 2]>>,
    now: Option<Slot>,
    /// Where the user has renamed it to.
    moved_to: Option<RepoPath>,
    /// How many versions had arrived when the working tree was last known to have this name.
    last_had: usize,
}

impl File {
    /// Takes over the history of `former`, which is the same file before the change renamed it.
    fn succeed(&mut self, former: &mut Self) {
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

    /// Places each file of the working tree `now`.
    pub fn locate(&self, now: ObjectId) -> Result<Positions> {
        let files = self.files(now)?;
        let mut positions = self.locate_files(&files, true)?;
        if !positions.lost.is_empty() {
            // Part of the change was thrown away, so the record cannot vouch for the rest.
            positions = self.locate_files(&files, false)?;
        }
        self.join_renames(&mut positions.counts)?;
        for count in 1..self.versions.len() {
            let mut parts = Vec::new();
            for File { slots, now, .. } in &files {
                parts.push(self.repo.presence(slots[0], slots[count], *now)?);
            }
            let has_arrived = self.versions[count - 1].record != Record::None
                || parts.iter().any(|part| part.has_some);
            for (file, part) in files.iter().zip(parts) {
                if has_arrived && !part.is_absent() {
                    positions.perhaps.insert((file.path.clone(), count));
                }
            }
        }
        Ok(positions)
    }

    /// The names of a file that the change renames are placed one by one. If the user has deleted
    /// or renamed it too, that leaves it out of the base, and the merge would add it as a new file.
    fn join_renames(&self, counts: &mut BTreeMap<RepoPath, usize>) -> Result<()> {
        // A missing file looks the same in every version that lacks it, given or not.
        let given = self.latest(|record| record != Record::None);
        for (name, former) in renames::former_names(self.repo, &self.trees)? {
            let mut is_in_base = false;
            for path in former.iter().chain([&name]) {
                is_in_base |= file_in(&self.trees[counts[path]], path)?.is_some();
            }
            if !is_in_base {
                let count = counts[&name].min(given);
                counts.extend(former.into_iter().map(|path| (path, count)));
            }
        }
        Ok(())
    }

    /// The base of the merge: each file at the version that the user has.
    pub fn base(&self, positions: &Positions) -> Result<ObjectId> {
        let mut edits = Edits::new();
        for (path, &count) in positions.counts.iter().filter(|(_, count)| **count > 0) {
            edits.insert(path.clone(), file_in(&self.trees[count], path)?);
        }
        Ok(self.repo.edit(self.trees[0].id(), &edits)?)
    }

    /// A file can have part of a version that is not on record, and so keep a line that a later
    /// version removed. Returns the base of a second merge that removes such lines from `merged`,
    /// and conflicts where the user may have edited one.
    pub fn leftovers(&self, positions: &Positions, merged: ObjectId) -> Result<Option<ObjectId>> {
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
                // An edited insertion looks lost if its neighbour was edited too.
                let may_have_it = positions.perhaps.contains(&(path.clone(), between))
                    || later.is_unclear() && self.versions[between - 1].record == Record::Here;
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

    fn files(&self, now: ObjectId) -> Result<Vec<File>> {
        let mut paths = BTreeSet::new();
        for pair in self.trees.windows(2) {
            let differences = self.repo.diff(pair[0].id(), pair[1].id())?;
            paths.extend(differences.into_iter().map(|difference| difference.path));
        }
        let mut renames = Renames::new(self.repo, &paths);
        let now = self.repo.view(now);
        let files = paths.iter().map(|path| self.file(path, &now, &mut renames));
        let mut files = files.collect::<Result<Vec<_>>>()?;
        // If the change renames a file and the user renames it again, both names lead there.
        // The name that the user had last stands for it, even if a later version goes back.
        let mut moved = Vec::from_iter(files.iter_mut().filter(|file| file.moved_to.is_some()));
        moved.sort_by_key(|file| {
            let last_version = file.slots.iter().rposition(Option::is_some);
            (file.moved_to.clone(), file.last_had, last_version)
        });
        for names in moved.chunk_by_mut(|one, other| one.moved_to == other.moved_to) {
            if let Some((latest, formers)) = names.split_last_mut() {
                for former in formers.iter_mut().rev() {
                    latest.succeed(former);
                }
            }
        }
        Ok(files)
    }

    /// Finds one file in every tree. The user may have renamed it before an apply, or after.
    fn file(&self, path: &RepoPath, now: &TreeView, renames: &mut Renames) -> Result<File> {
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
        let mut moved_to = None;
        let (then, name, last_had) = last_seen;
        if present.is_none() {
            let name = renames.follow(&name, then, now)?;
            present = file_in(now, &name)?;
            moved_to = present.map(|_| name);
        }
        let slots = self.trees.iter().map(|tree| file_in(tree, path));
        Ok(File {
            path: path.clone(),
            slots: slots.collect::<Result<_>>()?,
            steps,
            now: present,
            moved_to,
            last_had,
        })
    }

    fn locate_files(&self, files: &[File], trusts_record: bool) -> Result<Positions> {
        let recorded = self.latest(|record| record == Record::Here);
        let has_step = self.steps.iter().any(Option::is_some);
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
            if has_step && self.is_unresolved(file)? {
                positions.unresolved.push(file.path.clone());
            }
            positions.counts.insert(file.path.clone(), count);
        }
        Ok(positions)
    }

    /// The number of the latest version with such a record, or else 0.
    fn latest(&self, is_such: impl Fn(Record) -> bool) -> usize {
        let mut records = self.versions.iter().map(|version| version.record);
        records.rposition(is_such).map_or(0, |at| at + 1)
    }

    fn is_unresolved(&self, file: &File) -> Result<bool> {
        if file.slots.contains(&file.now) || !self.repo.has_conflict_marker(file.now)? {
            return Ok(false);
        }
        // A file about merging may quote such a marker.
        let approved = file.slots[self.versions.len()];
        Ok(!self.repo.has_conflict_marker(approved)?)
    }

    /// How many versions the file has.
    fn count(&self, file: &File, trusts_record: bool) -> Result<usize> {
        let last = self.versions.len();
        // Applying the same version again brings back any hunk that its apply wrote.
        let makes_whole = self.versions[last - 1].record == Record::Here
            && self.written(file, last)?.is_none_or(|part| part.lacks_some);
        for count in (1..=last).rev() {
            if let Some([_, after]) = file.steps[count - 1]
                && self.versions[count - 1].record == Record::Here
                && after == file.now
            {
                return Ok(count);
            }
            let mut record = self.versions[count - 1].record;
            if self.written(file, count)?.is_some_and(Presence::is_absent) {
                record = Record::None;
            }
            let is_met = |part: Presence| match record {
                Record::None => !part.lacks_some && !part.conflicts,
                Record::Elsewhere => !part.lacks_some && !part.is_unclear(),
                Record::Here if part.is_unclear() && !trusts_record => false,
                Record::Here if makes_whole => !part.lacks_some,
                Record::Here => !part.is_absent(),
            };
            // Against every earlier version: a line that one round added and the next removed
            // does not show in a comparison with the start.
            let mut has_it = true;
            for &earlier in &file.slots[..count] {
                has_it =
                    has_it && is_met(self.repo.presence(earlier, file.slots[count], file.now)?);
            }
            if has_it {
                return Ok(count);
            }
        }
        Ok(0)
    }

    /// How much the file has of what the apply of version `count` wrote, if there was one.
    fn written(&self, file: &File, count: usize) -> Result<Option<Presence>> {
        let Some([before, after]) = file.steps[count - 1] else {
            return Ok(None);
        };
        Ok(Some(self.repo.presence(before, after, file.now)?))
    }
}

fn file_in(tree: &TreeView, path: &RepoPath) -> Result<Option<Slot>> {
    Ok(tree.get(path)?.filter(|slot| !slot.is_folder()))
}
