//! Keeps the values behind masks, so that `undo` and a restore can write a file whose secret is no
//! longer on disk.
//!
//! Each value is a file of its own, encrypted with a key that is in the same private folder. That
//! keeps values out of searches and partial backups, not from someone who can read the whole folder.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;

use crate::domain::folder::create_private;

const VERSION: &str = "v1";
const KEY_BYTES: usize = 32;
const ID_BYTES: usize = 8;

/// The folder of values, with its keys.
pub struct Store {
    folder: PathBuf,
    naming: hmac::Key,
    cipher: LessSafeKey,
}

impl Store {
    /// Makes the folder and its key if there are none.
    pub fn create(folder: &Path) -> io::Result<Self> {
        if let Some(store) = Self::open(folder)? {
            return Ok(store);
        }
        let mut keys = [0; 2 * KEY_BYTES];
        getrandom::fill(&mut keys).map_err(io::Error::other)?;
        create_private(folder)?;
        write_once(folder, "key", &keys)?;
        Self::open(folder)?.ok_or_else(|| ErrorKind::NotFound.into())
    }

    /// None if nothing has been masked on this machine.
    pub fn open(folder: &Path) -> io::Result<Option<Self>> {
        let Some(keys) = read(folder, "key")? else {
            return Ok(None);
        };
        let damaged = || io::Error::other("its key is damaged; remove the folder");
        let (naming, cipher) = keys.split_at_checked(KEY_BYTES).ok_or_else(damaged)?;
        let cipher = UnboundKey::new(&AES_256_GCM, cipher).map_err(|_| damaged())?;
        Ok(Some(Self {
            folder: folder.into(),
            naming: hmac::Key::new(hmac::HMAC_SHA256, naming),
            cipher: LessSafeKey::new(cipher),
        }))
    }

    /// Returns 16 hex digits that always stand for this value, and tell nothing of it without the key.
    pub fn keep(&self, value: &[u8]) -> io::Result<String> {
        let digest = hmac::sign(&self.naming, value);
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
            // What is there, if anything, is damaged.
            let _ = fs::remove_file(self.folder.join(file_name(&id)));
            write_once(&self.folder, &id, &[nonce, &sealed].concat())?;
        }
        Ok(id)
    }

    /// None if the value was never kept here, or its file is damaged.
    pub fn value(&self, id: &str) -> io::Result<Option<Vec<u8>>> {
        let decrypt = |mut file: Vec<u8>| {
            let (nonce, sealed) = file.split_at_mut_checked(NONCE_LEN)?;
            let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
            Some(
                self.cipher
                    .open_in_place(nonce, Aad::from(id), sealed)
                    .ok()?
                    .to_vec(),
            )
        };
        Ok(read(&self.folder, id)?.and_then(decrypt))
    }
}

fn file_name(name: &str) -> String {
    format!("{VERSION}-{name}")
}

fn read(folder: &Path, name: &str) -> io::Result<Option<Vec<u8>>> {
    match fs::read(folder.join(file_name(name))) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Another process may be writing the same file, and then the first one wins.
fn write_once(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(folder.join(file_name(name))) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
