//! Checks a tree out as a workspace layer: whole, or as a delta on top of another.

mod times;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::Read;

use bstr::ByteSlice;
use gix::ObjectId;
use gix::index::entry::Stat;
use gix::index::entry::stat::Time;
use sha2::{Digest, Sha256};

use ftl_core::domain::change::Entry;
use ftl_core::domain::layer::{LayerItem, Sink};
use ftl_core::domain::path::RepoPath;

use self::times::LayerTimes;
use crate::filters::{Source, push_entry};
use crate::inner_git::ObjectWriter;
use crate::tree::{Difference, Kind, Slot};
use crate::{Repo, RepoError, Result};

pub use crate::inner_git::{INDEX, LowerLayers};

/// Changes whenever a layer would be built differently, which retires the cached ones.
const LAYER_FORMAT: &str = "4";

/// The job of writing one file, link or gitlink to a layer.
struct WriteJob<'a> {
    path: &'a RepoPath,
    slot: Slot,
    /// Whether to write the blob to the workspace's git too. Only the first file with each content
    /// does.
    writes_object: bool,
}

impl Repo {
    /// Returns a digest of the settings that decide how a tree is checked out, for use in cache
    /// keys.
    pub fn checkout_settings_digest(&self) -> String {
        let mut digest = Sha256::new_with_prefix(LAYER_FORMAT);
        digest.update(self.inner_config());
        let config = self.objects.config_snapshot();
        for name in ["filter", "lfs"] {
            for section in config.sections_by_name(name).into_iter().flatten() {
                digest.update(section.to_bstring());
            }
        }
        digest.update(std::env::var("GIT_LFS_SKIP_SMUDGE").unwrap_or_default());
        let attribute_files = [
            Some(self.common_dir.join("info/attributes")),
            self.user_git_file("core.attributesFile", "attributes"),
        ];
        for file in attribute_files {
            let content = file.and_then(|file| fs::read(file).ok());
            digest.update(content.unwrap_or_default());
        }
        hex::encode(&digest.finalize()[..4])
    }

    /// Returns the name of the branch that is checked out, without starting git. It is only a hint
    /// for the cache: every detached HEAD gets the same name, and so does every branch of a
    /// reftable.
    pub fn branch_for_cache(&self) -> String {
        let head = fs::read_to_string(self.git.git_dir().join("HEAD")).unwrap_or_default();
        let branch = head.strip_prefix("ref: refs/heads/").unwrap_or("HEAD");
        branch.trim().into()
    }

    /// Returns how many files a delta from `below` to `tree` has. Returns None if there can be no
    /// such delta, because `below` is gone, or because the attributes differ and would change other
    /// files too.
    pub fn delta_size(&self, below: ObjectId, tree: ObjectId) -> Option<usize> {
        // `git gc` may have pruned any of the trees of `below`.
        if !self.has_object(below) {
            return None;
        }
        let differences = self.diff(below, tree).ok()?;
        let changes_attributes = differences.iter().any(Difference::is_attributes);
        (!changes_attributes).then_some(differences.len())
    }

    /// Sends `sink` a layer that shows `tree`, with a git repository of its own. If `beneath` is
    /// given, the layer is a delta on top of those layers. `tree` is `snapshot`, or what an agent
    /// made of it. Returns the paths of the tree's submodules, which are empty folders.
    pub fn check_out(
        &self,
        tree: ObjectId,
        snapshot: ObjectId,
        beneath: Option<&LowerLayers>,
        sink: Sink<'_>,
    ) -> Result<Vec<RepoPath>> {
        let below = beneath.map_or(self.empty_tree(), |beneath| beneath.tree);
        let mut differences = self.diff(below, tree)?;
        let patch = self.diff(snapshot, tree)?;
        // If the patch makes a file the same as in the lower layers, it still needs a new time.
        let differing: HashSet<_> = differences.iter().map(|file| file.path.clone()).collect();
        let put_back = patch
            .iter()
            .filter(|file| file.new.is_some() && !differing.contains(&file.path));
        differences.extend(put_back.map(|file| Difference {
            old: file.new,
            ..file.clone()
        }));
        let mut index = self.inner_index(beneath)?;
        let times = LayerTimes::new(self, tree, &patch, Some(&index))?;
        let mut blobs = self.start_inner_git(&index, &differences, sink)?;
        let jobs = jobs(&differences, |id| blobs.added.remove(&id));
        let whiteouts = self.whiteouts(tree, &differences)?;
        let stats = self.write_layer(tree, &jobs, whiteouts, &times, sink)?;

        // An entry that is there already is changed in place, which spares a sort.
        let sorted = index.entries().len();
        let mut gone = HashSet::new();
        for difference in differences.iter().filter(|file| file.new.is_none()) {
            gone.insert(difference.path.as_bstr());
        }
        for (job, stat) in jobs.iter().zip(stats) {
            let stage = gix::index::entry::Stage::Unconflicted;
            let position = (sorted > 0).then(|| {
                index.entry_index_by_path_and_stage_bounded(job.path.as_bstr(), stage, sorted)
            });
            match position.flatten() {
                Some(position) => {
                    let entry = &mut index.entries_mut()[position];
                    let mode = gix::objs::tree::EntryMode::from(job.slot.kind).into();
                    entry.id = job.slot.id;
                    entry.mode = mode;
                    entry.stat = stat;
                }
                None => push_entry(&mut index, job.path, job.slot, stat),
            }
        }
        if sorted > 0 && index.entries().len() > sorted {
            index.sort_entries();
        }
        if !gone.is_empty() {
            index.remove_entries(|_, path, _| gone.contains(path));
        }

        let submodules = index
            .entries()
            .iter()
            .filter(|entry| entry.mode.is_submodule())
            .map(|entry| RepoPath::new(entry.path(&index).as_bytes()))
            .collect::<Result<_, _>>()?;
        self.finish_inner_git(tree, beneath, index, blobs.dropped, sink)?;
        Ok(submodules)
    }

    /// Sends `sink` the files of `tree`, with no git repository.
    pub(super) fn check_out_files(&self, tree: ObjectId, sink: Sink<'_>) -> Result<()> {
        let differences = self.diff(self.empty_tree(), tree)?;
        let jobs = jobs(&differences, |_| false);
        let times = LayerTimes::new(self, tree, &[], None)?;
        self.write_layer(tree, &jobs, BTreeSet::new(), &times, sink)
            .map(drop)
    }

    /// Returns the paths that need a whiteout, which hides what a lower layer has there. For each
    /// deleted file that is the outermost path that `tree` lacks, unless a file in `tree` hides it
    /// already.
    fn whiteouts(&self, tree: ObjectId, differences: &[Difference]) -> Result<BTreeSet<RepoPath>> {
        let view = self.view(tree);
        let mut whiteouts = BTreeSet::new();
        for gone in differences.iter().filter(|gone| gone.new.is_none()) {
            for path in gone.path.ancestors().chain([gone.path.clone()]) {
                match view.get(&path)?.map(|slot| slot.kind) {
                    Some(Kind::Tree | Kind::Commit) => continue,
                    Some(_) => {}
                    None => {
                        whiteouts.insert(path);
                    }
                }
                break;
            }
        }
        Ok(whiteouts)
    }

    /// Sends `sink` the folders, whiteouts and files of a layer. Returns each file's size and time,
    /// for the index.
    fn write_layer(
        &self,
        tree: ObjectId,
        jobs: &[WriteJob],
        whiteouts: BTreeSet<RepoPath>,
        times: &LayerTimes,
        sink: Sink,
    ) -> Result<Vec<Stat>> {
        self.fetch_missing(jobs.iter().map(|job| job.slot))?;
        let submodules = jobs.iter().filter(|job| job.slot.kind == Kind::Commit);
        let paths = jobs.iter().map(|job| job.path).chain(&whiteouts);
        let innermost: HashSet<_> = paths
            .map(RepoPath::parent)
            .chain(submodules.map(|job| job.path.clone()))
            .collect();
        let mut folders: BTreeSet<_> = innermost.iter().flat_map(RepoPath::ancestors).collect();
        folders.extend(innermost.into_iter().filter(|folder| !folder.is_root()));
        for folder in &folders {
            put(sink, folder, LayerItem::Folder)?;
        }
        for path in &whiteouts {
            put(sink, path, LayerItem::Whiteout)?;
        }

        let attributes = self.attribute_index(&self.view(tree), folders, [])?;
        self.in_parallel(jobs, |repo, chunk| {
            let objects = ObjectWriter::new(sink, jobs.len());
            repo.write_chunk(chunk, attributes.clone(), objects, times, sink)
        })
    }

    /// Writes one thread's part of a layer's files.
    fn write_chunk(
        &self,
        jobs: &[WriteJob],
        attributes: gix::index::State,
        mut objects: ObjectWriter,
        times: &LayerTimes,
        sink: Sink,
    ) -> Result<Vec<Stat>> {
        let mut filters = self.filters_over(attributes, Source::IdMapping)?;
        let mut drivers = filters.driver_lookup()?;
        let write = |job: &WriteJob| {
            if job.slot.kind == Kind::Commit {
                return Ok(Stat::default());
            }
            let modified = times.of(job.path);
            let stat = |size: u64| Stat {
                mtime: Time::try_from(modified).unwrap_or_default(),
                // The index keeps the low 32 bits.
                size: size as u32,
                ..Stat::default()
            };
            let stream = |content: &mut dyn Read| {
                // What a `Take` has left of its limit tells how much was read.
                let mut content = content.take(u64::MAX);
                let file = LayerItem::Stream {
                    content: &mut content,
                    executable: job.slot.kind == Kind::BlobExecutable,
                    modified,
                };
                put(sink, job.path, file).map(|()| stat(u64::MAX - content.limit()))
            };
            if job.slot.is_file() && self.is_large(job.slot.id)? {
                if job.writes_object {
                    objects.write_large(job.slot.id, self.open_blob(job.slot.id)?)?;
                }
                return stream(&mut filters.open_large(job.path, job.slot.id)?);
            }
            let stored = self.read_blob(job.slot.id)?;
            if job.writes_object {
                objects.write(job.slot.id, gix::objs::Kind::Blob, &stored)?;
            }
            if job.slot.is_file() && drivers.of(job.path)?.is_some() {
                return stream(&mut filters.open_shown(job.path, &stored)?);
            }
            let size = match filters.show(job.path, job.slot.kind, stored)? {
                Entry::File {
                    ref content,
                    executable,
                } => {
                    let file = LayerItem::File {
                        content,
                        executable,
                        modified,
                    };
                    put(sink, job.path, file).map(|()| content.len())?
                }
                Entry::Link { ref target } => {
                    put(sink, job.path, LayerItem::Link { target }).map(|()| target.len())?
                }
                _ => 0,
            };
            Ok(stat(size as u64))
        };
        let stats = jobs.iter().map(write).collect::<Result<_>>()?;
        objects.finish().map(|()| stats)
    }
}

/// Lists the files to write. `is_new` says whether the workspace's git still lacks a blob.
fn jobs(differences: &[Difference], mut is_new: impl FnMut(ObjectId) -> bool) -> Vec<WriteJob<'_>> {
    differences
        .iter()
        .filter_map(|Difference { path, new, .. }| {
            new.map(|slot| WriteJob {
                path,
                slot,
                writes_object: slot.kind != Kind::Commit && is_new(slot.id),
            })
        })
        .collect()
}

/// Sends one item to `sink`, and refuses any that is named `.git`.
fn put(sink: Sink, path: &RepoPath, item: LayerItem<'_>) -> Result<()> {
    if path.name().eq_ignore_ascii_case(b".git") {
        let text = format!("the snapshot holds `{path}`, which git would refuse to check out");
        return Err(RepoError::Objects(text));
    }
    sink(path, item).map_err(RepoError::file(path))
}
