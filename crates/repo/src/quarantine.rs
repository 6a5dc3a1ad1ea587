//! Keeps new objects out of `git gc`'s reach until a ref needs them.
//!
//! `git gc --prune=now` deletes every object that no ref reached when it looked, however young.
//! So this process writes to a folder of its own, as git does with a push, and objects enter the
//! repository only with their ref. They enter as loose objects, or as a pack if a gc is about: one
//! never removes a pack that appeared after it began, or that has a `.keep` file.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use bstr::ByteSlice;
use gix::ObjectId;
use gix::objs::{CommitRefIter, Kind, TreeRefIter, Write};
use gix::odb::pack::cache::lru;
use tempfile::TempDir;

use ftl_core::domain::io_error::IoContext;

use crate::blobs::Blob;
use crate::{OBJECT_CACHE_BYTES, Repo, Result};

const PREFIX: &str = "ftl-incoming-";
const ALTERNATES: &str = "info/alternates";
const ALTERNATES_VARIABLE: &str = "GIT_ALTERNATE_OBJECT_DIRECTORIES";
/// The git commands whose objects belong here. What a partial clone fetches does not.
const WRITERS: [&str; 6] = [
    "commit-tree",
    "hash-object",
    "merge-tree",
    "mktree",
    "pack-objects",
    "write-tree",
];
/// The text of FTL's own `.keep` files.
const KEPT_BY: &str = "FTL is about to make a ref to this\n";

pub struct Quarantine {
    folder: TempDir,
    /// The repository's own folder of objects.
    store: PathBuf,
    /// Two threads could make a pack of the same name.
    packing: Mutex<()>,
    _in_use: File,
}

/// A pack's `.keep` file, which goes when this does.
struct Kept(PathBuf);

impl Drop for Kept {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Quarantine {
    fn create(store: &Path) -> io::Result<Self> {
        let folder = TempDir::with_prefix_in(PREFIX, store)?;
        let _in_use = File::open(folder.path())?;
        // Where a folder cannot be locked, it is never taken for abandoned either.
        let _ = _in_use.lock();
        fs::create_dir(folder.path().join("info"))?;
        fs::write(folder.path().join(ALTERNATES), "..\n")?;
        Ok(Self {
            folder,
            store: store.into(),
            packing: Mutex::default(),
            _in_use,
        })
    }

    /// Lets the git command `name` see these objects.
    pub(super) fn attach(&self, command: &mut Command, name: &str) {
        if WRITERS.contains(&name) {
            command.env("GIT_OBJECT_DIRECTORY", self.folder.path());
            return;
        }
        // It has to refuse a ref to what has not entered the repository.
        if name == "update-ref" {
            return;
        }
        // In quotes, since a colon would end the path.
        let path = self.folder.path().as_os_str().as_bytes();
        let path = path.replace("\\", "\\\\").replace("\"", "\\\"");
        let others = std::env::var_os(ALTERNATES_VARIABLE).unwrap_or_default();
        let list = [b"\"", &path[..], b"\":", others.as_bytes()].concat();
        command.env(ALTERNATES_VARIABLE, OsString::from_vec(list));
    }

    fn has(&self, id: ObjectId) -> bool {
        loose(self.folder.path(), id).exists()
    }

    fn held(&self) -> io::Result<HashSet<ObjectId>> {
        let mut ids = HashSet::new();
        for folder in fs::read_dir(self.folder.path())? {
            let folder = folder?;
            let start = folder.file_name().into_vec();
            if start.len() == 2 {
                for file in fs::read_dir(folder.path())? {
                    let hex = [&start, file?.file_name().as_bytes()].concat();
                    ids.extend(ObjectId::from_hex(&hex));
                }
            }
        }
        Ok(ids)
    }

    /// Takes a hard link to a loose object of the repository's, which costs less than a copy.
    fn borrow(&self, id: ObjectId) -> io::Result<()> {
        let from = loose(&self.store, id);
        let to = loose(self.folder.path(), id);
        fs::metadata(&from)?;
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::hard_link(from, to)
    }

    fn link(&self, id: ObjectId) -> io::Result<()> {
        let from = loose(self.folder.path(), id);
        let to = loose(&self.store, id);
        if let Some(folder) = to.parent().filter(|folder| !folder.exists()) {
            fs::create_dir_all(folder)?;
            // A repository that several users share has a wider mode than the umask gives.
            let _ = fs::set_permissions(folder, fs::metadata(&self.store)?.permissions());
        }
        match fs::hard_link(from, to) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            other => other,
        }
    }
}

pub(super) fn loose(store: &Path, id: ObjectId) -> PathBuf {
    let hex = id.to_string();
    store.join(&hex[..2]).join(&hex[2..])
}

impl Repo {
    /// From now on, new objects enter the repository only through `publish`. A repository that
    /// cannot be written to has no use for that, and stays as it is.
    pub fn quarantined(mut self) -> Self {
        let before = &self.objects.objects;
        let open = || {
            let quarantine = Quarantine::create(before.store_ref().path())?;
            let options = gix::odb::store::init::Options {
                shared_repository_permissions: before.shared_repository_permissions,
                ..Default::default()
            };
            let folder = quarantine.folder.path();
            let hash = self.objects.object_hash();
            let store =
                gix::odb::at_opts(folder, hash, before.store_ref().replacements(), options)?;
            io::Result::Ok((quarantine, store))
        };
        if self.git.quarantine.is_none()
            && let Ok((quarantine, store)) = open()
        {
            let store = store.with_pack_cache(|| Box::<lru::StaticLinkedList<64>>::default());
            self.objects.objects = gix::OdbHandle::from(store).with_write_passthrough();
            self.objects.object_cache_size_if_unset(OBJECT_CACHE_BYTES);
            self.git.quarantine = Some(Arc::new(quarantine));
        }
        self
    }

    /// A blob that the repository has already is held too: nothing may refer to it there, as after
    /// `git stash pop`.
    pub(super) fn write_blob(&self, content: &[u8]) -> Result<ObjectId> {
        let (Some(quarantine), None) = (&self.git.quarantine, &self.git.objects) else {
            return Ok(self.objects.write_blob(content)?.detach());
        };
        let id = gix::objs::compute_hash(self.objects.object_hash(), Kind::Blob, content)?;
        if !quarantine.has(id) && quarantine.borrow(id).is_err() {
            self.objects
                .objects
                .write_buf_with_known_id(Kind::Blob, content, id)?;
        }
        Ok(id)
    }

    /// The same for `size` bytes that may not fit in memory.
    pub(super) fn write_blob_from(&self, size: u64, content: impl io::Read) -> Result<ObjectId> {
        let mut content = Blob::exactly(size, content);
        Ok(self
            .objects
            .objects
            .write_stream(Kind::Blob, size, &mut content)?)
    }

    /// Brings the new objects that `commits` need into the repository, for `refer` to make the
    /// refs that keep them there.
    pub fn publish<T>(&self, commits: &[ObjectId], refer: impl Fn() -> Result<T>) -> Result<T> {
        let quarantine = self.git.quarantine.as_deref();
        let Some(quarantine) = quarantine.filter(|q| commits.iter().any(|&id| q.has(id))) else {
            return refer();
        };
        let ids = self.reached(commits, quarantine.held().at(quarantine.folder.path())?)?;
        // A ref that outlasts a power cut without its objects would stop git itself.
        let refer = || self.flush_objects(&ids).and_then(|()| refer());
        let is_collecting = || self.common_dir.join("gc.pid").exists();
        // Some disks have no hard links.
        if is_collecting() || ids.iter().rev().any(|&id| quarantine.link(id).is_err()) {
            let _kept = self.pack(quarantine, &ids)?;
            return refer();
        }
        let referred = refer();
        // A gc that began meanwhile may have looked before the ref was there.
        if is_collecting() || ids.iter().any(|&id| !loose(&quarantine.store, id).exists()) {
            let _kept = self.pack(quarantine, &ids)?;
            return referred.or_else(|_| refer());
        }
        referred
    }

    /// Those of `held` that `commits` lead to, each after one that names it.
    fn reached(&self, commits: &[ObjectId], mut held: HashSet<ObjectId>) -> Result<Vec<ObjectId>> {
        let mut waiting: Vec<_> = commits.iter().map(|&id| (id, Kind::Commit)).collect();
        let mut reached = Vec::new();
        while let Some((id, kind)) = waiting.pop() {
            if !held.remove(&id) {
                continue;
            }
            reached.push(id);
            if kind == Kind::Commit {
                let bytes = self.read_object(id, "commit")?;
                let mut fields = CommitRefIter::from_bytes(&bytes, id.kind());
                waiting.extend(fields.parent_ids().map(|parent| (parent, Kind::Commit)));
                waiting.push((fields.tree_id()?, Kind::Tree));
            } else if kind == Kind::Tree {
                for entry in TreeRefIter::from_bytes(&self.read_object(id, "tree")?, id.kind()) {
                    let entry = entry?;
                    let is_tree = entry.mode.is_tree();
                    waiting.push((
                        entry.oid.into(),
                        if is_tree { Kind::Tree } else { Kind::Blob },
                    ));
                }
            }
        }
        Ok(reached)
    }

    fn pack(&self, quarantine: &Quarantine, ids: &[ObjectId]) -> Result<Kept> {
        let _alone = quarantine.packing.lock();
        let from = quarantine.folder.path();
        let to = quarantine.store.join("pack");
        let list: String = ids.iter().map(|id| format!("{id}\n")).collect();
        let whole = ["pack.packSizeLimit=0".into()];
        let call = self.git.call_with("pack-objects", &whole).args(["--quiet"]);
        let name = call.args([from.join("pack")]).input(list).id()?;
        let file = |ending| format!("pack-{name}.{ending}");
        fs::create_dir_all(&to).at(&to)?;
        let kept = Kept(to.join(file("keep")));
        fs::write(&kept.0, KEPT_BY).at(&kept.0)?;
        // The index makes a pack visible, so it comes last.
        for ending in ["pack", "idx"] {
            let place = to.join(file(ending));
            fs::rename(from.join(file(ending)), &place).at(&place)?;
        }
        Ok(kept)
    }

    /// Removes the quarantines of processes that were killed, and their `.keep` files.
    pub fn remove_abandoned_objects(&self) {
        let store = self.common_dir.join("objects");
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let is_old = |path: &Path| {
            let modified = fs::metadata(path).and_then(|found| found.modified());
            modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() > 3600))
        };
        for entry in entries(&store) {
            let folder = entry.path();
            // The list of alternates is written once the folder is locked.
            if entry.file_name().as_bytes().starts_with(PREFIX.as_bytes())
                && (folder.join(ALTERNATES).exists() || is_old(&folder))
                && File::open(&folder).is_ok_and(|lock| lock.try_lock().is_ok())
            {
                let _ = fs::remove_dir_all(folder);
            }
        }
        for file in entries(&store.join("pack")).map(|entry| entry.path()) {
            if file.extension().is_some_and(|ending| ending == "keep")
                && is_old(&file)
                && fs::read(&file).is_ok_and(|text| text == KEPT_BY.as_bytes())
            {
                let _ = fs::remove_file(file);
            }
        }
    }
}
