//! Opens a repository so that nothing is written to it: bare, read-only or in a push's quarantine.

mod packs;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use gix::odb::pack::cache::lru;
use tempfile::TempDir;

use ftl_core::domain::io_error::IoContext;

use self::packs::{PackReader, Packs};
use crate::{Repo, RepoError, Result};

/// For the objects that `Packs` leaves to gix.
const CACHE_BYTES: usize = 6 << 20;

impl Repo {
    /// The repository that git would use here, with or without a working tree.
    pub fn discover_any() -> Result<Self> {
        match Self::discover(None) {
            Err(RepoError::NotARepository(_)) => Self::open(None, "--git-dir"),
            other => other,
        }
    }

    /// A server's hooks run in the git folder, even where there is a working tree.
    pub fn is_bare(&self) -> bool {
        self.root() == self.git.git_dir()
    }

    /// A plain clone would have gix's own caches again.
    pub fn for_another_thread(&self) -> Self {
        let mut other = self.clone();
        other.objects.objects = self.objects.objects.clone();
        other
    }

    /// New objects go to the returned folder from now on, and vanish with it.
    pub fn write_to_scratch(&mut self) -> Result<TempDir> {
        let scratch = TempDir::with_prefix("ftl-check-")?;
        // During a push, these name the quarantine and the repository's own objects.
        let own = std::env::var_os("GIT_OBJECT_DIRECTORY").map(PathBuf::from);
        let others = std::env::var_os("GIT_ALTERNATE_OBJECT_DIRECTORIES").unwrap_or_default();
        let stores = std::env::split_paths(&others)
            .chain(own)
            .chain([self.common_dir.join("objects")]);
        let stores: BTreeSet<_> = stores
            .filter_map(|store| store.canonicalize().ok())
            .collect();
        let lines: Vec<_> = stores
            .iter()
            .map(|store| store.as_os_str().as_bytes())
            .collect();
        fs::create_dir(scratch.path().join("info")).at(scratch.path())?;
        fs::write(scratch.path().join("info/alternates"), lines.join(&b'\n')).at(scratch.path())?;

        let options = gix::odb::store::init::Options {
            loose_compression: gix::zlib::Compression::NONE,
            ..Default::default()
        };
        let packs = Arc::new(Packs::open(stores.iter(), self.objects.object_hash()));
        let store = gix::odb::at_opts(scratch.path(), self.objects.object_hash(), [], options)?
            .with_pack_cache(|| Box::new(lru::MemoryCappedHashmap::new(CACHE_BYTES)))
            .with_object_cache(move || Box::new(PackReader(packs.clone(), Default::default())));
        self.objects.objects = gix::OdbHandle::from(store).with_write_passthrough();
        self.git.objects = Some(scratch.path().into());
        Ok(scratch)
    }
}
