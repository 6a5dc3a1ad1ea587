//! Keeps a repository's masked values, and the files that each was masked in. With them, `undo` and
//! a restore can write a file whose secret is no longer on disk.
//!
//! Each value is a file of its own, encrypted with a key that is in the same private folder. That
//! keeps values out of searches and partial backups, not from someone who can read the whole folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;

use ftl_core::domain::folder::create_private;
use ftl_core::domain::path::RepoPath;

use crate::{RepoError, Result};

const VERSION: &str = "v1";
const KEY: &str = "key";
/// The file that lists where masks were put. Each line has an id and a path.
const LOCATIONS: &str = "places";
const KEY_BYTES: usize = 32;
const ID_BYTES: usize = 8;

/// Real values, by their masks' ids.
pub type Values = BTreeMap<String, Vec<u8>>;

/// An open folder of masked values.
pub struct MaskStore {
    folder: PathBuf,
    /// The key that derives a mask's id from its value.
    id_key: hmac::Key,
    cipher: LessSafeKey,
    /// For each file, the ids of the masks that were put in it.
    locations: BTreeMap<RepoPath, BTreeSet<String>>,
}

impl MaskStore {
    /// Opens the store, after making its folder and key if there are none.
    pub fn create(folder: &Path) -> Result<Self> {
        if let Some(store) = Self::open(folder)? {
            return Ok(store);
        }
        let mut keys = [0; 2 * KEY_BYTES];
        getrandom::fill(&mut keys).map_err(io::Error::other)?;
        create_private(folder).map_err(store_error(folder))?;
        write_once(folder, KEY, &keys).map_err(store_error(folder))?;
        Self::open(folder)?.ok_or_else(|| store_error(folder)(ErrorKind::NotFound.into()))
    }

    /// Opens the store. Returns None if nothing has been masked.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        let Some(keys) = read(folder, KEY)? else {
            return Ok(None);
        };
        let damaged =
            || store_error(folder)(io::Error::other("its key is damaged; remove the folder"));
        let (id_key, cipher) = keys.split_at_checked(KEY_BYTES).ok_or_else(damaged)?;
        let cipher = UnboundKey::new(&AES_256_GCM, cipher).map_err(|_| damaged())?;
        let mut locations = BTreeMap::<_, BTreeSet<_>>::new();
        let lines = read(folder, LOCATIONS)?.unwrap_or_default();
        for line in String::from_utf8_lossy(&lines).lines() {
            if let Some((id, path)) = line.split_once(' ')
                && let Ok(path) = RepoPath::from_quoted(path)
            {
                locations.entry(path).or_default().insert(id.to_owned());
            }
        }
        Ok(Some(Self {
            folder: folder.into(),
            id_key: hmac::Key::new(hmac::HMAC_SHA256, id_key),
            cipher: LessSafeKey::new(cipher),
            locations,
        }))
    }

    /// Saves `value` and returns the id of its mask: 16 hex digits that always stand for this
    /// value, and tell nothing of it without the key.
    pub fn save_value(&self, value: &[u8]) -> Result<String> {
        let digest = hmac::sign(&self.id_key, value);
        let (id, rest) = digest.as_ref().split_at(ID_BYTES);
        let id = hex::encode(id);
        if self.value(&id)?.is_none() {
            // The nonce follows from the value, so no two values share one.
            let nonce = &rest[..NONCE_LEN];
            let mut sealed = value.to_vec();
            Nonce::try_assume_unique_for_key(nonce)
                .and_then(|nonce| {
                    self.cipher
                        .seal_in_place_append_tag(nonce, Aad::from(&id), &mut sealed)
                })
                .map_err(|_| io::Error::other("encryption failed"))?;
            // The value could not be read, so any file that is there is damaged.
            let _ = fs::remove_file(file(&self.folder, &id));
            write_once(&self.folder, &id, &[nonce, &sealed].concat())
                .map_err(store_error(&self.folder))?;
        }
        Ok(id)
    }

    /// Records that the mask `id` stands for its value in the file `path`.
    pub fn record_location(&mut self, path: &RepoPath, id: &str) -> Result<()> {
        let ids = self.locations.entry(path.clone()).or_default();
        if !ids.insert(id.into()) {
            return Ok(());
        }
        let append = || {
            let mut locations = fs::File::options()
                .create(true)
                .append(true)
                .open(file(&self.folder, LOCATIONS))?;
            // The first line break ends a line that a full disk has cut short.
            locations.write_all(format!("\n{id} {path}\n").as_bytes())?;
            locations.sync_data()
        };
        append().map_err(store_error(&self.folder))
    }

    /// Returns the files that have ever had a mask.
    pub fn paths(&self) -> impl Iterator<Item = &RepoPath> {
        self.locations.keys()
    }

    /// Returns the values that have been masked in any of these files.
    pub fn values_in<'p>(&self, paths: impl IntoIterator<Item = &'p RepoPath>) -> Result<Values> {
        let ids = paths
            .into_iter()
            .filter_map(|path| self.locations.get(path));
        let mut values = Values::new();
        for id in BTreeSet::from_iter(ids.flatten()) {
            values.extend(self.value(id)?.map(|value| (id.clone(), value)));
        }
        Ok(values)
    }

    /// Returns the value behind the mask `id`, or None if it was never saved here or its file is
    /// damaged.
    pub fn value(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let decrypt = |mut file: Vec<u8>| {
            let (nonce, sealed) = file.split_at_mut_checked(NONCE_LEN)?;
            let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
            let value = self.cipher.open_in_place(nonce, Aad::from(id), sealed);
            Some(value.ok()?.to_vec())
        };
        Ok(read(&self.folder, id)?.and_then(decrypt))
    }
}

/// Returns a function that adds the store's folder to an I/O error.
fn store_error(folder: &Path) -> impl Fn(io::Error) -> RepoError {
    move |error| {
        let text = format!(
            "cannot use the masked values in {}: {error}",
            folder.display()
        );
        RepoError::Io(io::Error::new(error.kind(), text))
    }
}

fn file(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{VERSION}-{name}"))
}

fn read(folder: &Path, name: &str) -> Result<Option<Vec<u8>>> {
    match fs::read(file(folder, name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(store_error(folder)),
    }
}

/// Writes a file atomically, unless it exists. If two processes write it at once, the first one
/// wins.
fn write_once(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(file(folder, name)) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
