//! Converts between what git stores and what a working tree shows: line endings, LFS and the like.

use std::collections::BTreeSet;
use std::io::Read;

use bytes::Bytes;
use gix::filter::plumbing::driver::apply::Delay;
use gix::filter::plumbing::pipeline::convert::to_worktree;
use gix::index::entry::{Flags, Stat};
use gix::objs::tree::EntryMode;
pub use gix::worktree::stack::state::attributes::Source;

use super::tree::{Difference, Edits, Kind, Slot, TreeView};
use super::{Repo, RepoError, Result};
use crate::domain::change::Entry;
use crate::domain::path::RepoPath;

const ATTRIBUTES: &str = ".gitattributes";

pub struct Filters<'r> {
    repo: &'r Repo,
    pipeline: gix::filter::Pipeline<'r>,
    index: gix::index::State,
}

impl Repo {
    /// Filters for `paths`, under the attributes in `tree`, so that no patch chooses the filters
    /// that run on it. Costs nothing for the rest of the tree.
    pub(super) fn filters<'p>(
        &self,
        tree: &TreeView,
        paths: impl IntoIterator<Item = &'p RepoPath>,
        source: Source,
    ) -> Result<Filters<'_>> {
        let paths: Vec<_> = paths.into_iter().cloned().collect();
        let folders = paths.iter().flat_map(RepoPath::ancestors).collect();
        // A file's old content decides whether `text=auto` may normalise its line endings.
        self.filters_over(self.attribute_index(tree, folders, paths)?, source)
    }

    /// `patched` with the attribute files of `snapshot`, so that it too can be checked out.
    pub fn under_attributes_of(
        &self,
        snapshot: gix::ObjectId,
        patched: gix::ObjectId,
    ) -> Result<gix::ObjectId> {
        let (view, mut edits) = (self.view(patched), Edits::new());
        for file in (self.diff(snapshot, patched)?.into_iter()).filter(Difference::is_attributes) {
            if view.get(&file.path.parent())?.is_some_and(Slot::is_folder) {
                edits.insert(file.path, file.old);
            }
        }
        self.edit(patched, &edits)
    }

    /// An index of just the attribute files in `folders` and the root, and of `files`.
    pub(super) fn attribute_index(
        &self,
        tree: &TreeView,
        folders: BTreeSet<RepoPath>,
        files: impl IntoIterator<Item = RepoPath>,
    ) -> Result<gix::index::State> {
        let mut relevant: BTreeSet<_> = files.into_iter().collect();
        for folder in folders.iter().chain([&RepoPath::root()]) {
            relevant.insert(folder.join(ATTRIBUTES)?);
        }
        let mut index = gix::index::State::new(self.objects.object_hash());
        for path in relevant {
            if let Some(slot) = tree.get(&path)?.filter(|slot| slot.is_file()) {
                push_entry(&mut index, &path, slot, Stat::default());
            }
        }
        Ok(index)
    }

    /// Filters under the attribute files that `index` lists.
    pub(super) fn filters_over(
        &self,
        index: gix::index::State,
        source: Source,
    ) -> Result<Filters<'_>> {
        let attributes = self.objects.attributes_only(&index, source)?.detach();
        Ok(Filters {
            repo: self,
            pipeline: gix::filter::Pipeline::new(&self.objects, attributes)?,
            index,
        })
    }
}

impl Difference {
    pub(super) fn is_attributes(&self) -> bool {
        self.path.name() == ATTRIBUTES.as_bytes()
    }
}

/// The caller keeps the index sorted.
pub fn push_entry(index: &mut gix::index::State, path: &RepoPath, slot: Slot, stat: Stat) {
    let mode = EntryMode::from(slot.kind).into();
    index.dangerously_push_entry(stat, slot.id, Flags::empty(), mode, path.as_bstr());
}

impl Filters<'_> {
    /// What a checkout shows for `slot`.
    pub fn load(&mut self, path: &RepoPath, slot: Slot) -> Result<Entry> {
        if slot.kind == Kind::Commit {
            let commit = slot.id.to_string();
            return Ok(Entry::Gitlink { commit });
        }
        self.show(path, slot.kind, self.repo.read_blob(slot.id)?)
    }

    /// The same for a file or link that has been read.
    pub fn show(&mut self, path: &RepoPath, kind: Kind, stored: Vec<u8>) -> Result<Entry> {
        if kind == Kind::Link {
            let target = stored.into();
            return Ok(Entry::Link { target });
        }
        let options = to_worktree::Options {
            can_delay: Delay::Forbid,
            ..Default::default()
        };
        let converted = (self.pipeline).convert_to_worktree(&stored, path.as_bstr(), options);
        let mut converted = converted.map_err(RepoError::filter(path))?;
        let content = if converted.is_changed() {
            let mut content = Vec::new();
            (converted.read_to_end(&mut content)).map_err(RepoError::file(path))?;
            content
        } else {
            drop(converted);
            stored
        };
        Ok(Entry::File {
            content: Bytes::from(content),
            executable: kind == Kind::BlobExecutable,
        })
    }

    /// What `git add` would store for a file with this content.
    pub fn clean(&mut self, path: &RepoPath, content: &[u8]) -> Result<Vec<u8>> {
        let mut stored = Vec::new();
        (self.pipeline)
            .convert_to_git(content, path.as_path(), &self.index)
            .map_err(RepoError::filter(path))?
            .read_to_end(&mut stored)
            .map_err(RepoError::file(path))?;
        Ok(stored)
    }

    pub fn store(&mut self, path: &RepoPath, entry: &Entry) -> Result<Slot> {
        let (kind, id) = match entry {
            Entry::File {
                content,
                executable,
            } => {
                let kind = [Kind::Blob, Kind::BlobExecutable][usize::from(*executable)];
                (kind, self.repo.write_blob(&self.clean(path, content)?)?)
            }
            Entry::Link { target } => (Kind::Link, self.repo.write_blob(target)?),
            Entry::Gitlink { .. } | Entry::Special | Entry::Unread(_) => {
                return Err(RepoError::Objects(format!(
                    "`{path}` is not a file or a link"
                )));
            }
        };
        Ok(Slot { kind, id })
    }
}
