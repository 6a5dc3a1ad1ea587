//! Tells whether a patch would conflict with the working tree, from the patch's own paths alone.
//!
//! Everything is compared in memory, so no object is written, and no secret is stored. Git is
//! started only to look for a rename, once a file is missing on one side.

use std::collections::HashMap;
use std::fs;

use bytes::Bytes;
use git2::FileFavor;
use gix::ObjectId;

use ftl_core::domain::change::Entry;
use ftl_core::domain::path::RepoPath;

use super::{MAX_MERGED_BYTES, merge_file};
use crate::blobs::LARGE_BYTES;
use crate::filters::{Driver, Source};
use crate::snapshot::masks::{MaskStore, unmasked};
use crate::tree::{Difference, Slot, TreeView};
use crate::{Repo, Result};

/// The new path of each renamed file, by its old path.
type Renames = HashMap<RepoPath, RepoPath>;

/// Compares any number of patches with the working tree.
pub struct Forecaster<'r> {
    repo: &'r Repo,
    masks: Option<MaskStore>,
    /// The blob id that each of the user's files would have with no filter, if it is there.
    ids: HashMap<RepoPath, Option<ObjectId>>,
    /// The renames between two trees.
    renames: HashMap<[ObjectId; 2], Renames>,
}

impl Repo {
    pub fn forecaster(&self) -> Result<Forecaster<'_>> {
        Ok(Forecaster {
            repo: self,
            masks: self.masks()?,
            ids: HashMap::new(),
            renames: HashMap::new(),
        })
    }
}

impl Forecaster<'_> {
    /// Returns the paths in which the change from `snapshot` to `result` conflicts.
    pub fn conflicts(&mut self, snapshot: ObjectId, result: ObjectId) -> Result<Vec<RepoPath>> {
        let before = self.repo.view(snapshot);
        let mut conflicts = Vec::new();
        for file in self.repo.diff(snapshot, result)? {
            if self.conflicts_in(&before, result, &file)? {
                conflicts.push(file.path);
            }
        }
        Ok(conflicts)
    }

    fn conflicts_in(
        &mut self,
        before: &TreeView,
        result: ObjectId,
        file: &Difference,
    ) -> Result<bool> {
        let repo = self.repo;
        let mut path = file.path.clone();
        if !self.ids.contains_key(&path) && self.is_too_large(&path, [None; 2])? {
            return Ok(false);
        }
        let id = self.id_on_disk(&path)?;
        let [old_id, new_id] = [file.old, file.new].map(|slot| slot.map(|slot| slot.id));
        if id.is_none() && file.old.is_none() {
            return self.is_obstructed(before, &path);
        }
        if id == old_id || id == new_id || self.is_too_large(&path, [file.old, file.new])? {
            return Ok(false);
        }
        if id.is_none() {
            let head = repo.tree_of(repo.head())?;
            if repo.is_sparse() && repo.view(head).get(&path)? == file.old {
                return Ok(false);
            }
            match self.new_name([before.id(), head], &path)? {
                Some(renamed) => path = renamed,
                None => return Ok(true),
            }
        }
        let mut new = file.new;
        if new.is_none()
            && let Some(renamed) = self.new_name([before.id(), result], &file.path)?
        {
            new = repo.view(result).get(&renamed)?;
        }
        // A rename may have led to other files.
        if self.is_too_large(&path, [None, new])? {
            return Ok(false);
        }
        self.contents_conflict(before, &path, [file.old, new])
    }

    /// Whether the user's file or one of `versions` is too large to read for a mere forecast.
    fn is_too_large(&self, path: &RepoPath, versions: [Option<Slot>; 2]) -> Result<bool> {
        for slot in versions.into_iter().flatten().filter(|slot| slot.is_file()) {
            if self.repo.is_large(slot.id)? {
                return Ok(true);
            }
        }
        let on_disk = fs::symlink_metadata(self.repo.on_disk(path));
        Ok(on_disk.is_ok_and(|found| found.len() > LARGE_BYTES))
    }

    /// Whether the user has made a folder at the new file `path`, or a file at one of its folders.
    fn is_obstructed(&self, before: &TreeView, path: &RepoPath) -> Result<bool> {
        let is_folder = |path: &RepoPath| {
            let found = fs::symlink_metadata(self.repo.on_disk(path));
            found.ok().map(|found| found.is_dir())
        };
        for folder in path.ancestors() {
            if is_folder(&folder) == Some(false) {
                return Ok(before.get(&folder)?.is_none_or(Slot::is_folder));
            }
        }
        Ok(is_folder(path) == Some(true) && before.get(path)?.is_none())
    }

    /// Whether the change from `old` to `new` conflicts with the user's file at `path`.
    fn contents_conflict(
        &self,
        before: &TreeView,
        path: &RepoPath,
        [old, new]: [Option<Slot>; 2],
    ) -> Result<bool> {
        let repo = self.repo;
        let mut filters = repo.filters(before, [path], Source::WorktreeThenIdMapping)?;
        let driver = filters.driver_lookup()?.of(path)?;
        if driver == Some(Driver::Decrypts) {
            return Ok(false);
        }
        // A driver's clean filter may store what it is given, so such a file is compared as a
        // checkout shows it. Any other is compared as git stores it, whatever its line endings.
        let ours = match repo.read_from_disk(path)? {
            Some(Entry::File { content, .. }) if driver.is_none() => {
                Some(filters.clean(path, &content)?.into())
            }
            other => content_of(other),
        };
        let mut read = |slot: Option<Slot>| -> Result<Option<Bytes>> {
            let Some(slot) = slot else {
                return Ok(None);
            };
            if driver.is_some() || !slot.is_file() {
                return Ok(content_of(Some(filters.load(path, slot)?)));
            }
            let stored = repo.read_blob(slot.id)?;
            if stored == crate::snapshot::masks::PLACEHOLDER {
                return Ok(ours.clone());
            }
            Ok(Some(unmasked(self.masks.as_ref(), path, stored)?.into()))
        };
        let base = read(old)?;
        let theirs = read(new)?;
        if ours == base || ours == theirs || base == theirs {
            return Ok(false);
        }
        let is_text = |text: &Bytes| text.len() as u64 <= MAX_MERGED_BYTES && !text.contains(&0);
        match [base, ours, theirs].map(|text| text.filter(is_text)) {
            [Some(base), Some(ours), Some(theirs)] => {
                Ok(!merge_file(&base, &ours, &theirs, FileFavor::Normal)?.is_automergeable())
            }
            _ => Ok(true),
        }
    }

    fn id_on_disk(&mut self, path: &RepoPath) -> Result<Option<ObjectId>> {
        if let Some(&id) = self.ids.get(path) {
            return Ok(id);
        }
        let hash = self.repo.objects.object_hash();
        let id = content_of(self.repo.read_from_disk(path)?)
            .map(|content| gix::objs::compute_hash(hash, gix::objs::Kind::Blob, &content))
            .transpose()?;
        self.ids.insert(path.clone(), id);
        Ok(id)
    }

    /// Returns what the file `path` of the first tree is called in the second, if it was renamed.
    fn new_name(&mut self, trees: [ObjectId; 2], path: &RepoPath) -> Result<Option<RepoPath>> {
        if !self.renames.contains_key(&trees) {
            let changes = self.repo.summarise(trees[0], trees[1])?.into_iter();
            let renames = changes.filter_map(|change| Some((change.from?, change.path)));
            self.renames.insert(trees, renames.collect());
        }
        Ok(self.renames[&trees].get(path).cloned())
    }
}

fn content_of(entry: Option<Entry>) -> Option<Bytes> {
    match entry? {
        Entry::File { content, .. } | Entry::Link { target: content } => Some(content),
        _ => None,
    }
}
