//! Puts masks in place of the secrets in a text file, and takes them out again.
//!
//! A value always gets the same mask. So a snapshot, an agent's patch and a later capture of the
//! working tree can be merged as they are, and only the result is unmasked:
//!
//! | Where the file goes | A mask becomes |
//! |---|---|
//! | The user's working tree | The real value |
//! | A commit on a branch | The real value if that is committed already, or else `REDACTED` |

mod store;

use std::cell::OnceCell;
use std::collections::HashSet;
use std::io;
use std::ops::Range;

use bstr::ByteSlice;
use gix::ObjectId;

use self::store::Store;
use crate::domain::path::RepoPath;
use crate::repo::tree::{Difference, Edits, Kind, Slot};
use crate::repo::{Repo, RepoError, Result};
use crate::trusted::known::SecretPart;

/// A mask has a shadow's format, so the gate blocks one that an agent copies.
const MASK_START: &str = "ftl_shadow_masked_";
const ID_DIGITS: usize = 16;
const REDACTED: &str = "REDACTED";
/// What a snapshot holds in place of a file that a filter decrypts. No filter runs on it.
pub(in crate::repo) const STAND_IN: &[u8] =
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

/// The paths of one change to the user's working tree.
pub struct UsersPaths {
    paths: Vec<RepoPath>,
    /// The ids of the masks that those files spell out on disk. They were not put there by FTL, and
    /// may have been committed to make it write a secret, so they stay as they are.
    spelled_out: OnceCell<HashSet<String>>,
}

impl UsersPaths {
    pub fn new(paths: Vec<RepoPath>) -> Self {
        Self {
            paths,
            spelled_out: OnceCell::new(),
        }
    }

    fn spells_out(&self, repo: &Repo, id: &str) -> bool {
        let read = || {
            let mut ids = HashSet::new();
            for place in self.paths.iter().map(|path| repo.on_disk(path)) {
                if place.symlink_metadata().is_ok_and(|file| file.is_file()) {
                    let content = std::fs::read(place).unwrap_or_default();
                    ids.extend(masks_in(&content).map(|(id, _)| id.to_owned()));
                }
            }
            ids
        };
        self.spelled_out.get_or_init(read).contains(id)
    }
}

impl Repo {
    /// Stores the file with a mask for each of `parts`. None if it cannot be masked.
    pub(super) fn mask(
        &self,
        path: &RepoPath,
        kind: Kind,
        stored: &[u8],
        parts: &[SecretPart],
    ) -> Result<Option<(Slot, Masked)>> {
        let is_maskable = kind != Kind::Link
            && stored.len() <= MAX_MASKED_BYTES
            && parts.len() <= MAX_MASKS
            && !stored.contains(&0);
        let Some(folder) = self.mask_store.as_ref().filter(|_| is_maskable) else {
            return Ok(None);
        };
        let store = Store::create(folder).map_err(|error| self.store_error(error))?;
        let mut text = Vec::new();
        let mut secrets = Vec::new();
        let mut done = 0;
        let mut line = 1;
        for SecretPart { name, span } in parts {
            let id = store
                .keep(&stored[span.clone()])
                .map_err(|error| self.store_error(error))?;
            line += stored[done..span.start].find_iter("\n").count();
            secrets.push((line, name.clone()));
            line += stored[span.clone()].find_iter("\n").count();
            text.extend(
                [
                    &stored[done..span.start],
                    MASK_START.as_bytes(),
                    id.as_bytes(),
                ]
                .concat(),
            );
            done = span.end;
        }
        text.extend(&stored[done..]);
        let id = self.write_blob(&text)?;
        let path = path.clone();
        Ok(Some((Slot { kind, id }, Masked { path, secrets })))
    }

    /// A blob as the user's working tree is to have it.
    pub(in crate::repo) fn unmask_for_user(
        &self,
        path: &RepoPath,
        stored: Vec<u8>,
        paths: &UsersPaths,
    ) -> Result<Vec<u8>> {
        let unmasked = replace_masks(&stored, |id| {
            if paths.spells_out(self, id) {
                return Ok(None);
            }
            let lost = "it has a masked secret whose real value is not on this machine";
            let value = self.masked_value(id)?;
            value
                .map(Some)
                .ok_or_else(|| RepoError::file(path)(io::Error::other(lost)))
        })?;
        Ok(unmasked.unwrap_or(stored))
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
    pub fn can_unmask(&self, slot: Slot) -> Result<bool> {
        let stored = self.small_file(Some(slot))?;
        if stored == STAND_IN {
            return Ok(false);
        }
        for (id, _) in masks_in(&stored) {
            if self.masked_value(id)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Both sides of a change, in the form for a commit on top of `head`. Only the files that differ
    /// between the two are converted.
    pub fn without_masks(&self, head: ObjectId, sides: [ObjectId; 2]) -> Result<[ObjectId; 2]> {
        let differences = self.diff(sides[0], sides[1])?;
        let head = self.view(head);
        let is_committed = |text: &[u8]| -> Result<bool> {
            for Difference { path, .. } in &differences {
                if self.small_file(head.get(path)?)?.contains_str(text) {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        let for_commit = |id: &str| -> Result<Option<Vec<u8>>> {
            Ok(match self.masked_value(id)? {
                _ if is_committed(format!("{MASK_START}{id}").as_bytes())? => None,
                Some(value) if is_committed(&value)? => Some(value),
                _ => Some(REDACTED.into()),
            })
        };
        let mut edits = [Edits::new(), Edits::new()];
        for Difference { path, old, new } in &differences {
            for (edits, slot) in edits.iter_mut().zip([*old, *new]) {
                if let (Some(slot), Some(text)) =
                    (slot, replace_masks(&self.small_file(slot)?, for_commit)?)
                {
                    let id = self.write_blob(&text)?;
                    edits.insert(path.clone(), Some(Slot { id, ..slot }));
                }
            }
        }
        Ok([
            self.edit(sides[0], &edits[0])?,
            self.edit(sides[1], &edits[1])?,
        ])
    }

    /// A committed `tree` with the masks that `snapshot` has in its `masked` files, so that the two merge.
    pub fn with_masks_of(
        &self,
        snapshot: ObjectId,
        masked: &[Masked],
        tree: ObjectId,
    ) -> Result<ObjectId> {
        let views = [self.view(snapshot), self.view(tree)];
        let mut edits = Edits::new();
        for Masked { path, .. } in masked {
            let Some(slot) = views[1].get(path)? else {
                continue;
            };
            let model = self.small_file(views[0].get(path)?)?;
            if !slot.is_file() || self.is_large(slot.id)? {
                continue;
            }
            let mut text = self.small_file(Some(slot))?;
            for (id, span) in masks_in(&model) {
                if let Some(value) = self.masked_value(id)? {
                    text = text.replace(value, &model[span]);
                }
            }
            let id = self.write_blob(&text)?;
            edits.insert(path.clone(), Some(Slot { id, ..slot }));
        }
        self.edit(tree, &edits)
    }

    /// The content of a file that is small enough to have masks. Anything else reads as empty.
    fn small_file(&self, slot: Option<Slot>) -> Result<Vec<u8>> {
        let Some(slot) = slot.filter(|slot| slot.is_file()) else {
            return Ok(Vec::new());
        };
        self.fetch_missing([slot])?;
        if self.is_large(slot.id)? {
            return Ok(Vec::new());
        }
        self.read_blob(slot.id)
    }

    fn masked_value(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let Some(folder) = &self.mask_store else {
            return Ok(None);
        };
        let value =
            Store::open(folder).and_then(|store| store.map_or(Ok(None), |store| store.value(id)));
        value.map_err(|error| self.store_error(error))
    }

    fn store_error(&self, error: io::Error) -> RepoError {
        let folder = self.mask_store.clone().unwrap_or_default();
        let text = format!(
            "cannot use the masked values in {}: {error}",
            folder.display()
        );
        RepoError::Io(io::Error::other(text))
    }
}

/// Each mask's id and place.
fn masks_in(text: &[u8]) -> impl Iterator<Item = (&str, Range<usize>)> {
    text.find_iter(MASK_START).filter_map(|start| {
        let span = start..start + MASK_START.len() + ID_DIGITS;
        let id = text.get(start + MASK_START.len()..span.end)?;
        let is_id = id
            .iter()
            .all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        Some((str::from_utf8(id).ok().filter(|_| is_id)?, span))
    })
}

/// None if nothing was replaced. `replacement` takes a mask's id, and gives none to leave it.
fn replace_masks(
    text: &[u8],
    replacement: impl Fn(&str) -> Result<Option<Vec<u8>>>,
) -> Result<Option<Vec<u8>>> {
    let mut replaced = Vec::new();
    let mut done = 0;
    for (id, span) in masks_in(text) {
        if let Some(value) = replacement(id)?.filter(|_| span.start >= done) {
            replaced.extend(&text[done..span.start]);
            replaced.extend(value);
            done = span.end;
        }
    }
    Ok((done > 0).then(|| [&replaced, &text[done..]].concat()))
}
