//! Finds which version of an approved change each of the user's files is at, so that `apply`
//! merges from the right base.
//!
//! A change has a version for each time that it was approved. The record says which of them were
//! applied. Git lets the user throw any of that away, file by file, so each file is checked
//! against the record: one that has lost a version gets it again.

use std::collections::{BTreeMap, BTreeSet};

use gix::ObjectId;

use super::land::Site;
use crate::domain::path::RepoPath;
use crate::flow::Result;
use crate::repo::Repo;
use crate::repo::journal::Step;
use crate::repo::merge::Presence;
use crate::repo::tree::{Edits, Slot, TreeView};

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
    pub fn new(site: &Site, tree: ObjectId, step: Option<&Step>) -> Result<Self> {
        let repo = &site.project.repo;
        let record = match step {
            None => Record::None,
            Some(step) if step.branch != site.branch => Record::Elsewhere,
            Some(step) if repo.descends(site.head, step.started_at)? => Record::Here,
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
    now: Option<Slot>,
}

impl<'a> Versions<'a> {
    pub fn new(site: &'a Site, start: ObjectId, versions: &'a [Version]) -> Result<Self> {
        let repo = &site.project.repo;
        let view = |tree| site.aligner.align(tree).map(|tree| repo.view(tree));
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
        let positions = self.locate_files(&files, true)?;
        if positions.lost.is_empty() {
            return Ok(positions);
        }
        // Part of the change was thrown away, so the record cannot vouch for the rest.
        self.locate_files(&files, false)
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
    /// version removed. Returns the base of a second merge that removes such lines from `merged`.
    pub fn leftovers(&self, positions: &Positions, merged: ObjectId) -> Result<Option<ObjectId>> {
        let last = self.versions.len();
        let merged = self.repo.view(merged);
        let mut edits = Edits::new();
        for (path, &count) in &positions.counts {
            for between in (count + 1..last).rev() {
                let old = file_in(&self.trees[between], path)?;
                let new = file_in(&self.trees[last], path)?;
                let now = file_in(&merged, path)?;
                if now.is_some() && self.repo.presence(old, new, now)?.lacks_some {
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
        let renames = self.renames(now, &paths)?;
        let now = self.repo.view(now);
        let read = |path: RepoPath| {
            let slots = self.trees.iter().map(|tree| file_in(tree, &path));
            Ok(File {
                slots: slots.collect::<Result<_>>()?,
                now: file_in(&now, renames.get(&path).unwrap_or(&path))?,
                path,
            })
        };
        paths.into_iter().map(read).collect()
    }

    /// Where the user has moved files since the latest version on record.
    fn renames(
        &self,
        now: ObjectId,
        paths: &BTreeSet<RepoPath>,
    ) -> Result<BTreeMap<RepoPath, RepoPath>> {
        let is_recorded = |version: &Version| version.record != Record::None;
        let Some(latest) = self.versions.iter().rposition(is_recorded) else {
            return Ok(BTreeMap::new());
        };
        let then = match &self.steps[latest] {
            Some([_, after]) => after.id(),
            None => self.versions[latest].tree,
        };
        let changes = self.repo.summarise(then, now)?.into_iter();
        // A move to another of `paths` is a rename of the change's own, taken back.
        let moves = changes.filter(|change| !paths.contains(&change.path));
        Ok(moves
            .filter_map(|change| Some((change.from?, change.path)))
            .collect())
    }

    fn locate_files(&self, files: &[File], trusts_record: bool) -> Result<Positions> {
        let is_here = |version: &Version| version.record == Record::Here;
        let recorded = self
            .versions
            .iter()
            .rposition(is_here)
            .map_or(0, |at| at + 1);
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
            if let Some([_, after]) = &self.steps[count - 1]
                && self.versions[count - 1].record == Record::Here
                && file_in(after, &file.path)? == file.now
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
        let Some([before, after]) = &self.steps[count - 1] else {
            return Ok(None);
        };
        let before = file_in(before, &file.path)?;
        let after = file_in(after, &file.path)?;
        Ok(Some(self.repo.presence(before, after, file.now)?))
    }
}

fn file_in(tree: &TreeView, path: &RepoPath) -> Result<Option<Slot>> {
    Ok(tree.get(path)?.filter(|slot| !slot.is_folder()))
}
