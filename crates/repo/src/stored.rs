//! Changes as git stores them. No filter runs here, so these are safe on anybody's commits.

use std::io;

use bytes::Bytes;
use gix::ObjectId;

use ftl_core::domain::change::{Change, Entry, Shape};
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::gate::limits::{MAX_FILE_BYTES, MAX_PATCH_BYTES};

use crate::git::parse_id;
use crate::patch_file::Originals;
use crate::tree::{Difference, Edits, Kind, Slot, TreeView};
use crate::{Repo, RepoError, Result};

/// A tree as the target of a patch file.
pub struct Target<'r> {
    pub repo: &'r Repo,
    pub tree: TreeView<'r>,
    /// Whether the patch may pick other versions of its files, by their ids.
    pub lends_blobs: bool,
}

impl Repo {
    /// What is past a limit stays unread.
    pub fn stored_changes(&self, differences: &[Difference]) -> Result<Vec<Change>> {
        let mut budgets = [MAX_PATCH_BYTES; 2];
        let load = |Difference { path, old, new }: &Difference| {
            let [old, new] = [(old, 0), (new, 1)]
                .map(|(slot, side)| slot.map(|slot| self.stored_entry(slot, &mut budgets[side])));
            Ok(Change {
                path: path.clone(),
                old: old.transpose()?,
                new: new.transpose()?,
            })
        };
        differences.iter().map(load).collect()
    }

    pub(super) fn stored_entry(&self, slot: Slot, budget: &mut u64) -> Result<Entry> {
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

    /// The content of a regular file in `tree`.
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
                // A folder is there in place of nothing, and its files have changes of their own.
                None if view.get(&change.path)?.is_some_and(Slot::is_folder) => continue,
                None => {
                    edits.insert(change.path.clone(), None);
                    continue;
                }
                Some(Entry::File {
                    content,
                    executable: true,
                }) => (Kind::BlobExecutable, self.write_blob(content)?),
                Some(Entry::File { content, .. }) => (Kind::Blob, self.write_blob(content)?),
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

impl Originals for Target<'_> {
    fn at(&self, path: &RepoPath) -> io::Result<Option<Entry>> {
        let slot = self
            .tree
            .get(path)
            .map_err(io::Error::other)?
            .filter(|slot| !slot.is_folder());
        let entry = slot.map(|slot| self.repo.stored_entry(slot, &mut { MAX_FILE_BYTES }));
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
        let prefix = gix::hash::Prefix::from_hex(id)
            .ok()
            .filter(|_| self.lends_blobs)?;
        let id = self
            .repo
            .objects
            .objects
            .lookup_prefix(prefix, None)
            .ok()??
            .ok()?;
        let header = self.repo.objects.try_find_header(id).ok()??;
        let is_usable = header.kind().is_blob() && header.size() <= MAX_FILE_BYTES;
        is_usable.then(|| self.repo.read_blob(id).ok().map(Bytes::from))?
    }
}
