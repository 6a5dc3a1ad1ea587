//! Decides how a file with uncommitted content enters a snapshot: whole, masked, or not at all.
//!
//! Such content faces the same detector as the gate's. What HEAD's version of the file already
//! holds is masked only if it is a known value, as in a file with no edits.

use std::fs::{self, File};
use std::io::ErrorKind;

use bstr::ByteSlice;

use ftl_core::domain::change::Entry;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::secret_file::{is_key_file, is_token_store};
use ftl_core::domain::task::Omission;
use ftl_core::domain::text;
use ftl_core::trusted::known::{GuessedSecret, KnownSecrets, SecretPart};

use super::masks::{MaskedFile, Masker};
use super::{MAX_UNTRACKED_BYTES, Purpose, search};
use crate::blobs::LARGE_BYTES;
use crate::filters::{Driver, DriverLookup, Filters, Source};
use crate::status::PathState;
use crate::tree::{Kind, Slot, TreeView, file_kind};
use crate::{Repo, RepoError, Result};

/// What a snapshot holds of one path.
pub(super) enum Admitted {
    /// The file is gone, or is neither a file nor a link.
    Nothing,
    Whole(Slot),
    Masked(Slot, MaskedFile),
    LeftOut(Omission),
    /// A filter decrypts the file, so the snapshot has a placeholder at its path.
    Decrypted,
}

/// Reads the files that differ from HEAD.
pub(super) struct Uncommitted<'a> {
    repo: &'a Repo,
    head: &'a TreeView<'a>,
    known: &'a KnownSecrets,
    filters: Filters<'a>,
    drivers: DriverLookup<'a>,
    masker: Masker<'a>,
    purpose: Purpose,
    /// The secrets that the credential lint has found so far.
    pub guesses: Vec<GuessedSecret>,
}

impl<'a> Uncommitted<'a> {
    pub fn new<'p>(
        repo: &'a Repo,
        head: &'a TreeView<'a>,
        paths: impl IntoIterator<Item = &'p RepoPath>,
        known: &'a KnownSecrets,
        purpose: Purpose,
    ) -> Result<Self> {
        let filters = repo.filters(head, paths, Source::WorktreeThenIdMapping)?;
        Ok(Self {
            repo,
            head,
            known,
            drivers: filters.driver_lookup()?,
            filters,
            masker: Masker::new(repo),
            purpose,
            guesses: Vec::new(),
        })
    }

    /// Decides how `path` enters the snapshot, and stores its content if it does.
    pub fn admit(&mut self, path: &RepoPath, state: PathState) -> Result<Admitted> {
        if state == PathState::Deleted {
            return Ok(Admitted::Nothing);
        }
        let has_secret_name = is_key_file(path) || is_token_store(path);
        if has_secret_name && self.head.get(path)?.is_none() && !self.is_certificate(path) {
            return Ok(Admitted::LeftOut(Omission::KeyFile));
        }
        let admitted = match state {
            PathState::Staged(slot) => self.admit_staged(path, slot),
            PathState::Edited(kind) => self.admit_from_disk(path, Some(kind)),
            _ => self.admit_from_disk(path, None),
        };
        match admitted {
            Err(RepoError::File { source, .. }) if source.kind() == ErrorKind::PermissionDenied => {
                Ok(Admitted::LeftOut(Omission::Unreadable))
            }
            other => other,
        }
    }

    /// Whether `path` is a certificate with no private key in it. The content has to decide,
    /// because both kinds of file have the same extensions.
    fn is_certificate(&self, path: &RepoPath) -> bool {
        let disk_path = self.repo.on_disk(path);
        let is_small_file = disk_path
            .symlink_metadata()
            .is_ok_and(|file| file.is_file() && file.len() < 1 << 20);
        is_small_file
            && fs::read(disk_path).is_ok_and(|text| {
                text.starts_with(b"-----BEGIN CERTIFICATE-----")
                    && !text.contains_str("PRIVATE KEY")
            })
    }

    /// Takes a staged file from the index. One that is large, and what a filter makes of one, are
    /// searched later with the committed files.
    fn admit_staged(&mut self, path: &RepoPath, slot: Slot) -> Result<Admitted> {
        let is_small_file =
            slot.is_file() && self.repo.has_object(slot.id) && !self.repo.is_large(slot.id)?;
        if !is_small_file {
            return Ok(Admitted::Whole(slot));
        }
        let stored = self.repo.read_blob(slot.id)?;
        let is_filtered = self.drivers.of(path)?.is_some();
        match self.secrets_in(path, &stored)? {
            None => Ok(Admitted::Whole(slot)),
            Some(_) if is_filtered => Ok(Admitted::LeftOut(Omission::HoldsSecret)),
            Some(parts) => self.mask(path, slot.kind, &stored, &parts),
        }
    }

    /// Stores one path as `git add` would. `tracked` is the kind that git gave it.
    fn admit_from_disk(&mut self, path: &RepoPath, tracked: Option<Kind>) -> Result<Admitted> {
        let size = fs::symlink_metadata(self.repo.on_disk(path)).map_or(0, |file| file.len());
        let driver = self.drivers.of(path)?;
        let is_encrypted = driver == Some(Driver::Decrypts);
        match tracked {
            _ if is_encrypted && self.purpose == Purpose::Sandbox => {
                return Ok(Admitted::Decrypted);
            }
            None if size > MAX_UNTRACKED_BYTES => return Ok(Admitted::LeftOut(Omission::TooLarge)),
            Some(kind) if size > LARGE_BYTES => return self.admit_large(path, kind),
            _ => {}
        }
        let (kind, content) = match self.repo.read_from_disk(path)? {
            Some(Entry::Link { target }) => (Kind::Link, target),
            // Without `core.symlinks`, a link is a file that holds its target.
            Some(Entry::File {
                content,
                executable,
            }) => (tracked.unwrap_or(file_kind(executable)), content),
            _ => return Ok(Admitted::Nothing),
        };
        // A filter may keep a copy of what it is given, as Git LFS does.
        if driver.is_some() && !is_encrypted && self.secrets_in(path, &content)?.is_some() {
            return Ok(Admitted::LeftOut(Omission::HoldsSecret));
        }
        let stored = match kind {
            Kind::Link => content.to_vec(),
            _ => self.filters.clean(path, &content)?,
        };
        match self.secrets_in(path, &stored)? {
            Some(parts) => self.mask(path, kind, &stored, &parts),
            None => {
                let id = self.repo.write_blob(&stored)?;
                Ok(Admitted::Whole(Slot { kind, id }))
            }
        }
    }

    /// Stores a file that is too large to read whole. It is searched only for known values.
    fn admit_large(&mut self, path: &RepoPath, kind: Kind) -> Result<Admitted> {
        let open = || File::open(self.repo.on_disk(path)).map_err(RepoError::file(path));
        if self.known.has_real_values()
            && search::holds_real_value(open()?, self.known).map_err(RepoError::file(path))?
        {
            return Ok(Admitted::LeftOut(Omission::HoldsSecret));
        }
        let id = self.filters.store_large(path, open()?)?;
        Ok(Admitted::Whole(Slot { kind, id }))
    }

    /// Returns the parts of `content` that are secrets, or None if it may enter as it is. For
    /// UTF-16, the parts refer to the decoded text and cannot be used for masking.
    fn secrets_in(&mut self, path: &RepoPath, content: &[u8]) -> Result<Option<Vec<SecretPart>>> {
        let decoded = content.contains(&0).then(|| text::decode(content));
        let readable = decoded.as_ref().map_or(content, |text| text.as_bytes());
        let mut suspects = self.known.suspects(Some(path), readable);
        if !suspects.is_empty()
            && let Some(slot) = self.head.get(path)?.filter(|slot| slot.is_file())
        {
            self.repo.fetch_missing([slot])?;
            let committed = self.repo.read_blob(slot.id)?;
            let committed = text::decode(&committed);
            suspects = self
                .known
                .new_suspects(path, committed.as_bytes(), readable);
        }
        self.guesses.extend(
            suspects
                .iter()
                .filter_map(|suspect| GuessedSecret::of(suspect, readable)),
        );
        let parts = self.known.secret_parts(readable, suspects);
        let is_clean =
            parts.is_empty() && (decoded.is_none() || !self.known.holds_real_value(content));
        Ok((!is_clean).then_some(parts))
    }

    fn mask(
        &mut self,
        path: &RepoPath,
        kind: Kind,
        stored: &[u8],
        parts: &[SecretPart],
    ) -> Result<Admitted> {
        if stored.starts_with(b"-----BEGIN ") || stored.starts_with(b"PuTTY-") {
            return Ok(Admitted::LeftOut(Omission::KeyFile));
        }
        Ok(match self.masker.mask(path, kind, stored, parts)? {
            Some((slot, masked)) => Admitted::Masked(slot, masked),
            None => Admitted::LeftOut(Omission::HoldsSecret),
        })
    }
}
