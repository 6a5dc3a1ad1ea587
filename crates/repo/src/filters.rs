//! Converts between what git stores and what a working tree shows: line endings, LFS and the like.

mod large;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use bstr::{BString, ByteSlice};
use bytes::Bytes;
use gix::filter::plumbing::driver::apply::Delay;
use gix::filter::plumbing::pipeline::convert::{ToWorktreeOutcome, to_worktree};
use gix::index::entry::{Flags, Stat};
use gix::objs::tree::EntryMode;

use ftl_core::domain::change::Entry;
use ftl_core::domain::path::RepoPath;

use crate::snapshot::masks::{MaskStore, PLACEHOLDER, unmasked};
use crate::tree::{Difference, Edits, Kind, Slot, TreeView, file_kind};
use crate::{Repo, RepoError, Result};

pub use gix::worktree::stack::state::attributes::Source;

const ATTRIBUTES: &str = ".gitattributes";
/// A filter is taken to decrypt if its name or command has a word that ends in one of these.
const DECRYPTING_ENDINGS: [&str; 9] = [
    "crypt",
    "sops",
    "gpg",
    "openssl",
    "vault",
    "strongbox",
    "secret",
    "agebox",
    "agecrypt",
];

/// Converts files under one set of attributes, in either direction.
pub struct Filters<'r> {
    repo: &'r Repo,
    pipeline: gix::filter::Pipeline<'r>,
    index: gix::index::State,
    source: Source,
    /// Whether these filters produce the user's own files, with the real values from `masks`.
    unmasks: bool,
    masks: Option<MaskStore>,
}

/// What a `filter` attribute does to a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Driver {
    /// The filter is Git LFS.
    LargeFiles,
    /// Git stores the file encrypted, so all of it is secret.
    Decrypts,
    Other,
}

impl Repo {
    /// Returns filters for `paths`, under the attributes in `tree`, so that no patch chooses the
    /// filters that run on it. The rest of the tree is not read.
    pub(super) fn filters<'p>(
        &self,
        tree: &TreeView,
        paths: impl IntoIterator<Item = &'p RepoPath>,
        source: Source,
    ) -> Result<Filters<'_>> {
        let paths: Vec<_> = paths.into_iter().cloned().collect();
        let folders = paths.iter().flat_map(RepoPath::ancestors).collect();
        // A file's old content decides whether `text=auto` may normalise its line endings.
        let index = self.attribute_index(tree, folders, paths.iter().cloned())?;
        self.filters_over(index, source)
    }

    /// Returns filters for writing the user's working tree. Only these put real values in place of
    /// masks.
    pub(super) fn unmasking_filters<'p>(
        &self,
        tree: &TreeView,
        paths: impl IntoIterator<Item = &'p RepoPath>,
    ) -> Result<Filters<'_>> {
        let filters = self.filters(tree, paths, Source::WorktreeThenIdMapping)?;
        Ok(Filters {
            unmasks: true,
            masks: self.masks()?,
            ..filters
        })
    }

    /// Returns the kind of each filter that the user's git settings define, by name.
    pub(super) fn drivers(&self) -> BTreeMap<BString, Driver> {
        let config = self.objects.config_snapshot();
        let mut drivers = BTreeMap::new();
        for section in config.sections_by_name("filter").into_iter().flatten() {
            let name = section.header().subsection_name().unwrap_or_default();
            let definition = section.to_bstring().to_ascii_lowercase();
            let mut words = definition.split(|byte| !byte.is_ascii_alphanumeric());
            let decrypts = |word: &[u8]| {
                word == b"age"
                    || DECRYPTING_ENDINGS
                        .iter()
                        .any(|ending| word.ends_with_str(ending))
            };
            let driver = if name == "lfs" {
                Driver::LargeFiles
            } else if words.any(decrypts) {
                Driver::Decrypts
            } else {
                Driver::Other
            };
            let known = drivers.entry(name.to_owned()).or_insert(driver);
            if driver == Driver::Decrypts {
                *known = driver;
            }
        }
        drivers
    }

    /// Returns `patched` with the attribute files of `snapshot`, so that it can be checked out
    /// without the patch choosing which filters run.
    pub fn under_attributes_of(
        &self,
        snapshot: gix::ObjectId,
        patched: gix::ObjectId,
    ) -> Result<gix::ObjectId> {
        let view = self.view(patched);
        let mut edits = Edits::new();
        let differences = self.diff(snapshot, patched)?;
        for file in differences.into_iter().filter(Difference::is_attributes) {
            if view.get(&file.path.parent())?.is_some_and(Slot::is_folder) {
                edits.insert(file.path, file.old);
            }
        }
        self.edit(patched, &edits)
    }

    /// Builds an index that has only `files`, and the attribute files in `folders` and the root.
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

    /// Returns filters under the attribute files that `index` lists.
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
            source,
            unmasks: false,
            masks: None,
        })
    }
}

impl Difference {
    /// Whether the file that differs is a `.gitattributes`.
    pub(super) fn is_attributes(&self) -> bool {
        self.path.name() == ATTRIBUTES.as_bytes()
    }
}

/// Returns options that make a filter answer at once, instead of delaying a file until later.
fn without_delay() -> to_worktree::Options {
    to_worktree::Options {
        can_delay: Delay::Forbid,
        ..Default::default()
    }
}

/// Appends an entry to `index`. The caller must keep the index sorted.
pub fn push_entry(index: &mut gix::index::State, path: &RepoPath, slot: Slot, stat: Stat) {
    let mode = EntryMode::from(slot.kind).into();
    index.dangerously_push_entry(stat, slot.id, Flags::empty(), mode, path.as_bstr());
}

/// Tells which filter, if any, runs on a path.
pub struct DriverLookup<'r> {
    drivers: BTreeMap<BString, Driver>,
    attributes: gix::AttributeStack<'r>,
}

impl DriverLookup<'_> {
    pub fn of(&mut self, path: &RepoPath) -> Result<Option<Driver>> {
        if self.drivers.is_empty() {
            return Ok(None);
        }
        let mut outcome = self.attributes.selected_attribute_matches(["filter"]);
        let entry = self.attributes.at_entry(path.as_bstr(), None);
        entry
            .map_err(|error| RepoError::Objects(error.to_string()))?
            .matching_attributes(&mut outcome);
        let mut matches = outcome.iter_selected();
        Ok(matches.find_map(|found| self.drivers.get(found.assignment.state.as_bstr()?).copied()))
    }
}

impl<'r> Filters<'r> {
    pub fn driver_lookup(&self) -> Result<DriverLookup<'r>> {
        Ok(DriverLookup {
            drivers: self.repo.drivers(),
            attributes: self
                .repo
                .objects
                .attributes_only(&self.index, self.source)?,
        })
    }

    /// Opens what a checkout shows for a file that has no masks. It is a stream, because a small
    /// pointer may stand for a file of any size.
    pub fn open_shown<'a>(
        &'a mut self,
        path: &RepoPath,
        stored: &'a [u8],
    ) -> Result<impl Read + use<'a>> {
        if stored == PLACEHOLDER {
            return Ok(ToWorktreeOutcome::Unchanged(stored));
        }
        let converted = self
            .pipeline
            .convert_to_worktree(stored, path.as_bstr(), without_delay());
        converted.map_err(RepoError::filter(path))
    }

    /// Returns what a checkout shows for `slot`.
    pub fn load(&mut self, path: &RepoPath, slot: Slot) -> Result<Entry> {
        if slot.kind == Kind::Commit {
            let commit = slot.id.to_string();
            return Ok(Entry::Gitlink { commit });
        }
        if slot.is_file() && !self.unmasks && self.repo.is_large(slot.id)? {
            return self.load_large(path, slot);
        }
        self.show(path, slot.kind, self.repo.read_blob(slot.id)?)
    }

    /// Returns what a checkout shows for a file or link whose blob has already been read.
    pub fn show(&mut self, path: &RepoPath, kind: Kind, stored: Vec<u8>) -> Result<Entry> {
        if kind == Kind::Link {
            let target = stored.into();
            return Ok(Entry::Link { target });
        }
        let stored = if self.unmasks {
            unmasked(self.masks.as_ref(), path, stored)?
        } else {
            stored
        };
        if stored == PLACEHOLDER {
            return Ok(Entry::File {
                content: stored.into(),
                executable: kind == Kind::BlobExecutable,
            });
        }
        let converted = self
            .pipeline
            .convert_to_worktree(&stored, path.as_bstr(), without_delay());
        let mut converted = converted.map_err(RepoError::filter(path))?;
        let content = if converted.is_changed() {
            let mut content = Vec::new();
            converted
                .read_to_end(&mut content)
                .map_err(RepoError::file(path))?;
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

    /// Returns what `git add` would store for a file with this content.
    pub fn clean(&mut self, path: &RepoPath, content: &[u8]) -> Result<Vec<u8>> {
        let mut stored = Vec::new();
        self.pipeline
            .convert_to_git(content, path.as_path(), &self.index)
            .map_err(RepoError::filter(path))?
            .read_to_end(&mut stored)
            .map_err(RepoError::file(path))?;
        Ok(stored)
    }

    /// Writes the blob of a file or link as `git add` would.
    pub fn store(&mut self, path: &RepoPath, entry: &Entry) -> Result<Slot> {
        let (kind, id) = match entry {
            Entry::File {
                content,
                executable,
            } => {
                let kind = file_kind(*executable);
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
