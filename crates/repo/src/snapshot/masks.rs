//! Puts masks in place of the secrets in a text file, and takes them out again.
//!
//! In one repository, a value always gets the same mask. FTL records the files in which it has put
//! each mask, and fills one in nowhere else: in any other file, it is just text.
//!
//! | Where the file goes | A mask becomes |
//! |---|---|
//! | The user's working tree | The real value |
//! | A commit on a branch | The real value if that is committed already, or else `REDACTED_` and its id |

mod forms;
mod store;

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use bstr::ByteSlice;

use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::known::{GuessedSecret, MASK_LENGTH, MASK_PREFIX, SecretPart};

use crate::tree::{Difference, Kind, Slot};
use crate::{Repo, RepoError, Result};

pub use self::forms::MaskAligner;
pub(crate) use self::store::MaskStore;

const ID_DIGITS: usize = MASK_LENGTH - MASK_PREFIX.len();
/// What a snapshot holds in place of a file that a filter decrypts. No filter runs on it.
pub(crate) const PLACEHOLDER: &[u8] =
    b"# FTL keeps this file's content out of the sandbox, because it is secret.\n";
/// A file with more bytes or more masks than these is left out instead of being masked.
const MAX_MASKED_BYTES: usize = 4 << 20;
const MAX_MASKS: usize = 1000;

/// A file that a snapshot holds with masks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MaskedFile {
    pub path: RepoPath,
    /// The line number of each mask, and the name of its secret if that is known.
    pub secrets: Vec<(usize, Option<String>)>,
}

/// Masks any number of files, and opens the store only for the first.
pub(super) struct Masker<'r> {
    repo: &'r Repo,
    store: Option<MaskStore>,
}

impl<'r> Masker<'r> {
    pub fn new(repo: &'r Repo) -> Self {
        Self { repo, store: None }
    }

    /// Stores the file with a mask in place of each of `parts`. Returns None if it cannot be
    /// masked.
    pub fn mask(
        &mut self,
        path: &RepoPath,
        kind: Kind,
        stored: &[u8],
        parts: &[SecretPart],
    ) -> Result<Option<(Slot, MaskedFile)>> {
        let is_maskable = kind != Kind::Link
            && stored.len() <= MAX_MASKED_BYTES
            && parts.len() <= MAX_MASKS
            && !stored.contains(&0);
        let Some(folder) = self.repo.mask_store.as_ref().filter(|_| is_maskable) else {
            return Ok(None);
        };
        let store = match &mut self.store {
            Some(store) => store,
            unopened => unopened.insert(MaskStore::create(folder)?),
        };
        let mut text = Vec::new();
        let mut secrets = Vec::new();
        let mut done = 0;
        let mut line = 1;
        for SecretPart { name, span } in parts {
            let id = store.save_value(&stored[span.clone()])?;
            store.record_location(path, &id)?;
            line += stored[done..span.start].find_iter("\n").count();
            secrets.push((line, name.clone()));
            line += stored[span.clone()].find_iter("\n").count();
            text.extend(&stored[done..span.start]);
            text.extend(format!("{MASK_PREFIX}{id}").bytes());
            done = span.end;
        }
        text.extend(&stored[done..]);
        let id = self.repo.write_blob(&text)?;
        let path = path.clone();
        Ok(Some((Slot { kind, id }, MaskedFile { path, secrets })))
    }
}

impl Repo {
    /// Opens the store of masked values. Returns None if nothing has been masked in this
    /// repository.
    pub(crate) fn masks(&self) -> Result<Option<MaskStore>> {
        self.mask_store.as_deref().map_or(Ok(None), MaskStore::open)
    }

    /// Returns the files of a snapshot that have masks.
    pub fn masked_in(&self, tree: gix::ObjectId) -> Result<Vec<MaskedFile>> {
        let view = self.view(tree);
        let mut files = Vec::new();
        for path in self.masks()?.iter().flat_map(MaskStore::paths) {
            let text = self.read_small_file(view.get(path)?)?;
            let masks_of =
                |(line, number)| find_ids(line, MASK_PREFIX).map(move |_| (number, None));
            let secrets = Vec::from_iter(text.lines().zip(1..).flat_map(masks_of));
            if !secrets.is_empty() {
                let path = path.clone();
                files.push(MaskedFile { path, secrets });
            }
        }
        Ok(files)
    }

    /// Returns every value that has been masked in this repository.
    pub fn masked_values(&self) -> Result<Vec<GuessedSecret>> {
        let Some(store) = self.masks()? else {
            return Ok(Vec::new());
        };
        let values = store.values_in(store.paths())?.into_values();
        Ok(values
            .map(|value| GuessedSecret { name: None, value })
            .collect())
    }

    pub(super) fn placeholder(&self) -> Result<Slot> {
        let id = self.write_blob(PLACEHOLDER)?;
        Ok(Slot {
            kind: Kind::Blob,
            id,
        })
    }

    pub(super) fn is_placeholder(&self, slot: Slot) -> Result<bool> {
        Ok(self.read_small_file(Some(slot))? == PLACEHOLDER)
    }

    /// Whether this machine has all the real values that are needed to restore a snapshot's file.
    pub fn can_unmask(&self, path: &RepoPath, slot: Slot) -> Result<bool> {
        let stored = self.read_small_file(Some(slot))?;
        if !stored.contains_str(MASK_PREFIX) {
            return Ok(stored != PLACEHOLDER);
        }
        let text = unmasked(self.masks()?.as_ref(), path, stored)?;
        Ok(find_ids(&text, MASK_PREFIX).next().is_none())
    }

    /// Returns the files that `change` would write with a mask whose value this machine lacks. A
    /// mask that the file already has, before the change or in the tree `head`, is ordinary text.
    pub fn with_lost_masks(
        &self,
        change: &[Difference],
        head: gix::ObjectId,
    ) -> Result<Vec<RepoPath>> {
        let store = self.masks()?;
        let head = self.view(head);
        let mut paths = Vec::new();
        for Difference { path, old, new } in change {
            let text = self.read_small_file(*new)?;
            if !text.contains_str(MASK_PREFIX) {
                continue;
            }
            let as_text = [
                self.read_small_file(*old)?,
                self.read_small_file(head.get(path)?)?,
            ]
            .concat();
            let as_text = BTreeSet::from_iter(find_ids(&as_text, MASK_PREFIX).map(|(id, _)| id));
            for (id, _) in find_ids(&text, MASK_PREFIX).filter(|(id, _)| !as_text.contains(id)) {
                let value = match &store {
                    Some(store) => store.value(id)?,
                    None => None,
                };
                if value.is_none() {
                    paths.push(path.clone());
                    break;
                }
            }
        }
        Ok(paths)
    }

    /// Returns the content of a file that is small enough to have masks. Anything else reads as
    /// empty.
    pub fn read_small_file(&self, slot: Option<Slot>) -> Result<Vec<u8>> {
        let Some(slot) = slot.filter(|slot| slot.is_file()) else {
            return Ok(Vec::new());
        };
        self.fetch_missing([slot])?;
        if self.is_large(slot.id)? {
            return Ok(Vec::new());
        }
        self.read_blob(slot.id)
    }
}

/// Returns a blob's content with the real values in place of its masks, for the user's working
/// tree.
pub(crate) fn unmasked(
    store: Option<&MaskStore>,
    path: &RepoPath,
    stored: Vec<u8>,
) -> Result<Vec<u8>> {
    if stored == PLACEHOLDER {
        let reason = io::Error::other(
            "this file is encrypted, and the snapshot has only a placeholder for it",
        );
        return Err(RepoError::file(path)(reason));
    }
    let Some(store) = store else {
        return Ok(stored);
    };
    let values = store.values_in([path])?;
    let text = replace_ids(&stored, MASK_PREFIX, |id| values.get(id).cloned());
    Ok(text.unwrap_or(stored))
}

/// Finds each mask id that follows `prefix` in `text`. Returns the id, and the span of the prefix
/// and the id together.
fn find_ids<'t>(
    text: &'t [u8],
    prefix: &'static str,
) -> impl Iterator<Item = (&'t str, Range<usize>)> {
    text.find_iter(prefix).filter_map(move |start| {
        let span = start..start + prefix.len() + ID_DIGITS;
        let id = str::from_utf8(text.get(start + prefix.len()..span.end)?).ok()?;
        let is_id = id
            .bytes()
            .all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        is_id.then_some((id, span))
    })
}

/// Replaces each `prefix` and id with what `replacement` returns for that id, or leaves it if that
/// is None. Returns None if nothing was replaced.
fn replace_ids(
    text: &[u8],
    prefix: &'static str,
    replacement: impl Fn(&str) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let mut replaced = Vec::new();
    let mut done = 0;
    for (id, span) in find_ids(text, prefix) {
        if let Some(value) = replacement(id).filter(|_| span.start >= done) {
            replaced.extend(&text[done..span.start]);
            replaced.extend(value);
            done = span.end;
        }
    }
    (done > 0).then(|| [&replaced, &text[done..]].concat())
}
