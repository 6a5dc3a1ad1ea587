//! Changes as git stores them. No filter runs here, so these are safe on anybody's commits.

use std::io;

use bytes::Bytes;
use gix::ObjectId;

use ftl_core::domain::change::{Change, Entry, Shape};
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::gate::limits::{MAX_FILE_BYTES, MAX_PATCH_BYTES};

use crate::git::parse_id;
use crate::patch_file::Originals;
use crate::tree::{Difference, Edits, Kind, Slot, TreeView, file_kind};
use crate::{Repo, RepoError, Result};

/// A tree that a patch file is applied to.
pub struct PatchTarget<'r> {
    pub repo: &'r Repo,
    pub tree: TreeView<'r>,
    /// Whether the patch may name other versions of its files by their blob ids, to use as its
    /// base.
    pub allows_blobs_by_id: bool,
}

impl Repo {
    /// Reads both sides of each difference as git stores them. Content over the gate's size limits
    /// is left unread.
    pub fn stored_changes(&self, differences: &[Difference]) -> Result<Vec<Change>> {
        let mut old_budget = MAX_PATCH_BYTES;
        let mut new_budget = MAX_PATCH_BYTES;
        let load = |Difference { path, old, new }: &Difference| {
            let old = old.map(|slot| self.stored_entry(slot, &mut old_budget));
            let new = new.map(|slot| self.stored_entry(slot, &mut new_budget));
            Ok(Change {
                path: path.clone(),
                old: old.transpose()?,
                new: new.transpose()?,
            })
        };
        differences.iter().map(load).collect()
    }

    /// Reads what `slot` names. Content of more than `limit` bytes is left unread.
    pub(super) fn stored_entry_up_to(&self, slot: Slot, mut limit: u64) -> Result<Entry> {
        self.stored_entry(slot, &mut limit)
    }

    /// Reads what `slot` names, and subtracts its size from `budget`. Content that is over the
    /// budget, or over the limit for one file, is left unread.
    fn stored_entry(&self, slot: Slot, budget: &mut u64) -> Result<Entry> {
        if slot.kind == Kind::Commit {
            return Ok(Entry::Gitlink {
                commit: slot.id.to_string(),
            });
        }
        let size = self
            .objects
            .try_find_header(slot.id)?
            .map_or(0, |header| header.size());
        if size > MAX_FILE_BYTES.min(*budget) {
            return Ok(Entry::Unread(Shape::File { size }));
        }
        *budget -= size;
        let content = self.read_blob(slot.id)?.into();
        Ok(match slot.kind {
            Kind::Link => Entry::Link { target: content },
            kind => Entry::File {
                content,
                executable: kind == Kind::BlobExecutable,
            },
        })
    }

    /// Returns the content of the regular file at `path` in `tree`, if there is one.
    pub fn stored_file(&self, tree: ObjectId, path: &RepoPath) -> Result<Option<Vec<u8>>> {
        let slot = self.view(tree).get(path)?.filter(|slot| slot.is_file());
        slot.map(|slot| self.read_blob(slot.id)).transpose()
    }

    /// Writes `tree` with one side of each change in place.
    pub fn tree_with_side(
        &self,
        tree: ObjectId,
        changes: &[Change],
        side: fn(&Change) -> &Option<Entry>,
    ) -> Result<ObjectId> {
        let view = self.view(tree);
        let mut edits = Edits::new();
        for change in changes {
            let (kind, id) = match side(change) {
                // This side has no file here because it has a folder, whose files have changes of
                // their own.
                None if view.get(&change.path)?.is_some_and(Slot::is_folder) => continue,
                None => {
                    edits.insert(change.path.clone(), None);
                    continue;
                }
                Some(Entry::File {
                    content,
                    executable,
                }) => (file_kind(*executable), self.write_blob(content)?),
                Some(Entry::Link { target }) => (Kind::Link, self.write_blob(target)?),
                Some(Entry::Gitlink { commit }) => (Kind::Commit, parse_id(commit.as_bytes())?),
                Some(_) => {
                    return Err(RepoError::Objects(format!(
                        "`{}` was not read",
                        change.path
                    )));
                }
            };
            edits.insert(change.path.clone(), Some(Slot { kind, id }));
        }
        self.edit(tree, &edits)
    }
}

impl Originals for PatchTarget<'_> {
    fn at(&self, path: &RepoPath) -> io::Result<Option<Entry>> {
        let slot = self
            .tree
            .get(path)
            .map_err(io::Error::other)?
            .filter(|slot| !slot.is_folder());
        let entry = slot.map(|slot| self.repo.stored_entry_up_to(slot, MAX_FILE_BYTES));
        match entry.transpose().map_err(io::Error::other)? {
            Some(Entry::Unread(_)) => Err(io::Error::other(format!(
                "`{path}` is over the limit of 64 MiB"
            ))),
            entry => Ok(entry),
        }
    }

    fn has_folder(&self, path: &RepoPath) -> bool {
        matches!(self.tree.get(path), Ok(Some(slot)) if slot.is_folder())
    }

    fn blob(&self, id: &str) -> Option<Bytes> {
        if !self.allows_blobs_by_id {
            return None;
        }
        let prefix = gix::hash::Prefix::from_hex(id).ok()?;
        let objects = &self.repo.objects.objects;
        let Ok(Some(Ok(id))) = objects.lookup_prefix(prefix, None) else {
            return None;
        };
        let header = self.repo.objects.try_find_header(id).ok()??;
        if !header.kind().is_blob() || header.size() > MAX_FILE_BYTES {
            return None;
        }
        self.repo.read_blob(id).ok().map(Bytes::from)
    }
}
