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
use ftl_core::trusted::known::{Guess, MASK_LENGTH, MASK_PREFIX, SecretPart};

use crate::tree::{Difference, Kind, Slot};
use crate::{Repo, RepoError, Result};

pub use self::forms::Aligner;
pub(crate) use self::store::Store;

const ID_DIGITS: usize = MASK_LENGTH - MASK_PREFIX.len();
/// What a snapshot holds in place of a file that a filter decrypts. No filter runs on it.
pub(crate) const STAND_IN: &[u8] =
    b"# FTL keeps this file's content out of the sandbox, because it is secret.\n";
/// Past either of these, a file stays out whole.
const MAX_MASKED_BYTES: usize = 4 << 20;
const MAX_MASKS: usize = 1000;

/// A file that a snapshot holds with masks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Masked {
    pub path: RepoPath,
    /// For each mask, its line and the name that the value goes by.
    pub secrets: Vec<(usize, Option<String>)>,
}

/// Masks any number of files, and opens the store only for the first.
pub(super) struct Masker<'r> {
    repo: &'r Repo,
    store: Option<Store>,
}

impl<'r> Masker<'r> {
    pub fn new(repo: &'r Repo) -> Self {
        Self { repo, store: None }
    }

    /// Stores the file with a mask for each of `parts`. None if it cannot be masked.
    pub fn mask(
        &mut self,
        path: &RepoPath,
        kind: Kind,
        stored: &[u8],
        parts: &[SecretPart],
    ) -> Result<Option<(Slot, Masked)>> {
        let is_maskable = kind != Kind::Link
            && stored.len() <= MAX_MASKED_BYTES
            && parts.len() <= MAX_MASKS
            && !stored.contains(&0);
        let Some(folder) = self.repo.mask_store.as_ref().filter(|_| is_maskable) else {
            return Ok(None);
        };
        let store = match &mut self.store {
            Some(store) => store,
            unopened => unopened.insert(Store::create(folder)?),
        };
        let mut text = Vec::new();
        let mut secrets = Vec::new();
        let mut done = 0;
        let mut line = 1;
        for SecretPart { name, span } in parts {
            let id = store.keep(&stored[span.clone()])?;
            store.place(path, &id)?;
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
        Ok(Some((Slot { kind, id }, Masked { path, secrets })))
    }
}

impl Repo {
    /// None if nothing has been masked in this repository.
    pub(crate) fn masks(&self) -> Result<Option<Store>> {
        self.mask_store.as_deref().map_or(Ok(None), Store::open)
    }

    /// The files of a snapshot that have masks.
    pub fn masked_in(&self, tree: gix::ObjectId) -> Result<Vec<Masked>> {
        let view = self.view(tree);
        let mut files = Vec::new();
        for path in self.masks()?.iter().flat_map(Store::paths) {
            let text = self.small_file(view.get(path)?)?;
            let masks_of =
                |(line, number)| marks_in(line, MASK_PREFIX).map(move |_| (number, None));
            let secrets = Vec::from_iter(text.lines().zip(1..).flat_map(masks_of));
            if !secrets.is_empty() {
                let path = path.clone();
                files.push(Masked { path, secrets });
            }
        }
        Ok(files)
    }

    /// Every value that has been masked in this repository.
    pub fn masked_values(&self) -> Result<Vec<Guess>> {
        let Some(store) = self.masks()? else {
            return Ok(Vec::new());
        };
        let values = store.values_at(store.paths())?.into_values();
        Ok(values.map(|value| Guess { name: None, value }).collect())
    }

    pub(super) fn stand_in(&self) -> Result<Slot> {
        let id = self.write_blob(STAND_IN)?;
        Ok(Slot {
            kind: Kind::Blob,
            id,
        })
    }

    pub(super) fn is_stand_in(&self, slot: Slot) -> Result<bool> {
        Ok(self.small_file(Some(slot))? == STAND_IN)
    }

    /// Whether this machine can make the user's form of a snapshot's file.
    pub fn can_unmask(&self, path: &RepoPath, slot: Slot) -> Result<bool> {
        let stored = self.small_file(Some(slot))?;
        if !stored.contains_str(MASK_PREFIX) {
            return Ok(stored != STAND_IN);
        }
        let text = unmasked(self.masks()?.as_ref(), path, stored)?;
        Ok(marks_in(&text, MASK_PREFIX).next().is_none())
    }

    /// The files that a change would write with a mask whose value this machine lacks. A mask in a
    /// file of the tree `head` is just text.
    pub fn with_lost_masks(
        &self,
        change: &[Difference],
        head: gix::ObjectId,
    ) -> Result<Vec<RepoPath>> {
        let store = self.masks()?;
        let head = self.view(head);
        let mut paths = Vec::new();
        for Difference { path, old, new } in change {
            let text = self.small_file(*new)?;
            if !text.contains_str(MASK_PREFIX) {
                continue;
            }
            let as_text = [self.small_file(*old)?, self.small_file(head.get(path)?)?].concat();
            let as_text = BTreeSet::from_iter(marks_in(&as_text, MASK_PREFIX).map(|(id, _)| id));
            for (id, _) in marks_in(&text, MASK_PREFIX).filter(|(id, _)| !as_text.contains(id)) {
                if store
                    .as_ref()
                    .map_or(Ok(None), |store| store.value(id))?
                    .is_none()
                {
                    paths.push(path.clone());
                    break;
                }
            }
        }
        Ok(paths)
    }

    /// The content of a file that is small enough to have masks. Anything else reads as empty.
    pub fn small_file(&self, slot: Option<Slot>) -> Result<Vec<u8>> {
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

/// A blob as the user's working tree is to have it.
pub(crate) fn unmasked(store: Option<&Store>, path: &RepoPath, stored: Vec<u8>) -> Result<Vec<u8>> {
    if stored == STAND_IN {
        let reason = io::Error::other("FTL has only a stand-in for this encrypted file");
        return Err(RepoError::file(path)(reason));
    }
    let Some(store) = store else {
        return Ok(stored);
    };
    let values = store.values_at([path])?;
    let text = replace_marks(&stored, MASK_PREFIX, |id| values.get(id).cloned());
    Ok(text.unwrap_or(stored))
}

/// Each id that follows `prefix`, and the place of both.
fn marks_in<'t>(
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

/// None if nothing was replaced. `replacement` takes an id, and gives none to leave it.
fn replace_marks(
    text: &[u8],
    prefix: &'static str,
    replacement: impl Fn(&str) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let mut replaced = Vec::new();
    let mut done = 0;
    for (id, span) in marks_in(text, prefix) {
        if let Some(value) = replacement(id).filter(|_| span.start >= done) {
            replaced.extend(&text[done..span.start]);
            replaced.extend(value);
            done = span.end;
        }
    }
    (done > 0).then(|| [&replaced, &text[done..]].concat())
}
