//! Stores the user's edits to a task's files. A sandbox will see them, so they are screened for
//! secrets as uncommitted work is.

use gix::ObjectId;

use ftl_core::domain::change::Entry;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{LeftOut, Omission};
use ftl_core::domain::text;
use ftl_core::trusted::known::{KnownSecrets, SecretPart};

use super::CapturedTree;
use super::masks::Masker;
use crate::filters::{Driver, Source};
use crate::tree::{Edits, Slot, file_kind};
use crate::{Repo, Result};

impl Repo {
    /// Writes `tree` with `edits`, under the attributes of `snapshot`. A secret that an edit adds is
    /// masked. Where that is not possible, the edit is left out and reaches no git object.
    pub fn tree_with_edits(
        &self,
        snapshot: ObjectId,
        tree: ObjectId,
        edits: &[(RepoPath, Option<Entry>)],
        known: &KnownSecrets,
    ) -> Result<CapturedTree> {
        let views = [snapshot, tree].map(|tree| self.view(tree));
        let paths = edits.iter().map(|(path, _)| path);
        let mut filters = self.filters(&views[0], paths, Source::IdMapping)?;
        let mut drivers = filters.driver_lookup()?;
        let mut masker = Masker::new(self);
        let mut captured = CapturedTree::of_tree(tree);
        let mut slots = Edits::new();
        for (path, entry) in edits {
            let mut earlier = Vec::new();
            for view in &views {
                earlier.extend(text::decode(&self.read_small_file(view.get(path)?)?).bytes());
                earlier.push(b'\n');
            }
            let secrets_in = |content: &[u8]| added_secrets(known, path, &earlier, content);
            let slot = match entry {
                // The files of a folder have edits of their own.
                None if views[1].get(path)?.is_some_and(Slot::is_folder) => continue,
                None => {
                    slots.insert(path.clone(), None);
                    continue;
                }
                Some(
                    file @ Entry::File {
                        content,
                        executable,
                    },
                ) => {
                    match (drivers.of(path)?, secrets_in(content)) {
                        // A filter may keep a copy of what it is given, as Git LFS does.
                        (Some(Driver::Decrypts), _) | (Some(_), Some(_)) => None,
                        (_, None) => Some(filters.store(path, file)?),
                        (None, Some(_)) => {
                            let stored = filters.clean(path, content)?;
                            let kind = file_kind(*executable);
                            let parts = secrets_in(&stored).unwrap_or_default();
                            let (slot, masked) = masker.mask(path, kind, &stored, &parts)?.unzip();
                            captured.masked.extend(masked);
                            slot
                        }
                    }
                }
                Some(Entry::Link { target }) if secrets_in(target).is_some() => None,
                Some(other) => Some(filters.store(path, other)?),
            };
            if slot.is_some() {
                slots.insert(path.clone(), slot);
            } else {
                captured.left_out.push(LeftOut {
                    path: path.clone(),
                    reason: Omission::HoldsSecret,
                });
            }
        }
        captured.tree = self.edit(tree, &slots)?;
        Ok(captured)
    }

    /// Returns a function that reads any of `paths` in `tree`, as a checkout shows it under the
    /// attributes of `snapshot`. A folder reads as None.
    pub fn reader<'r, 'p, Paths: IntoIterator<Item = &'p RepoPath>>(
        &'r self,
        snapshot: ObjectId,
        tree: ObjectId,
        paths: Paths,
    ) -> Result<Box<EntryReader<'r>>> {
        let mut filters = self.filters(&self.view(snapshot), paths, Source::IdMapping)?;
        let view = self.view(tree);
        Ok(Box::new(move |path| {
            let slot = view.get(path)?.filter(|slot| !slot.is_folder());
            slot.map(|slot| filters.load(path, slot)).transpose()
        }))
    }
}

type EntryReader<'r> = dyn FnMut(&RepoPath) -> Result<Option<Entry>> + 'r;

/// Returns where `content` has a known secret, or a likely one that the `earlier` text lacks.
/// Returns None if it has neither.
fn added_secrets(
    known: &KnownSecrets,
    path: &RepoPath,
    earlier: &[u8],
    content: &[u8],
) -> Option<Vec<SecretPart>> {
    let decoded = content.contains(&0).then(|| text::decode(content));
    let readable = decoded.as_ref().map_or(content, |text| text.as_bytes());
    let parts = known.secret_parts(readable, known.new_suspects(path, earlier, readable));
    let is_clean = parts.is_empty() && (decoded.is_none() || !known.holds_real_value(content));
    (!is_clean).then_some(parts)
}
