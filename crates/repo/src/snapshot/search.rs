//! Searches trees for the project's real secrets.

use std::collections::BTreeSet;
use std::io::{self, Read};

use gix::ObjectId;

use ftl_core::domain::change::Entry;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{LeftOut, Omission};
use ftl_core::trusted::known::{self, GuessedSecret, KnownSecrets};

use super::masks::Masker;
use super::{CapturedTree, SecretScreen};
use crate::filters::{Driver, Filters, Source};
use crate::tree::{Difference, Edits, Kind, Slot};
use crate::{Repo, RepoError, Result};

/// How much of a large file is searched at once.
const PIECE_BYTES: usize = 4 << 20;

/// A file of a tree that holds a secret.
struct FileWithSecret {
    path: RepoPath,
    remedy: Remedy,
}

/// What a snapshot does about a file that holds a secret.
enum Remedy {
    /// Mask the secret if possible, and otherwise leave the file out.
    Mask(Slot),
    /// Replace the content with a placeholder, because a filter reveals the secret. Programs still
    /// find a file at the path.
    Placeholder,
    LeaveOut,
}

impl Repo {
    /// Masks the known secrets in a tree's text files, and leaves out every other file that holds
    /// one.
    pub fn screen_secrets(
        &self,
        mut captured: CapturedTree,
        screen: &SecretScreen,
    ) -> Result<CapturedTree> {
        let mut edits = Edits::new();
        let mut masker = Masker::new(self);
        let found = self.search(captured.tree, screen.known, screen.clean_tree)?;
        for FileWithSecret { path, remedy } in found {
            let mut mask = |slot: Slot| {
                let stored = self.read_blob(slot.id)?;
                let parts = screen.known.secret_parts(&stored, Vec::new());
                masker.mask(&path, slot.kind, &stored, &parts)
            };
            let (slot, masked) = match remedy {
                Remedy::Mask(slot) => mask(slot)?.unzip(),
                Remedy::Placeholder => (Some(self.placeholder()?), None),
                Remedy::LeaveOut => (None, None),
            };
            if let Some(masked) = masked {
                captured.masked.push(masked);
            } else {
                captured.left_out.push(LeftOut {
                    path: path.clone(),
                    reason: Omission::HoldsSecret,
                });
            }
            edits.insert(path, slot);
        }
        if !edits.is_empty() {
            captured.tree = self.edit(captured.tree, &edits)?;
        }
        Ok(captured)
    }

    /// Returns the files of `patched` in which a checkout's filters would reveal a real secret. A
    /// secret that is in the file's stored text does not count, because the agent already had it.
    pub fn secrets_by_filter(
        &self,
        snapshot: ObjectId,
        patched: ObjectId,
        known: &KnownSecrets,
    ) -> Result<Vec<RepoPath>> {
        let names = |bytes: &[u8]| -> BTreeSet<String> {
            let reals = known
                .find(bytes)
                .filter(|seen| seen.kind == known::KnownValueKind::Real);
            reals.map(|seen| seen.name.into()).collect()
        };
        let view = self.view(patched);
        let mut paths = Vec::new();
        let with_secrets = self.search(patched, known, Some(snapshot))?;
        let with_secrets = Vec::from_iter(with_secrets.into_iter().map(|file| file.path));
        let mut filters = self.filters(&view, &with_secrets, Source::IdMapping)?;
        for path in with_secrets {
            if let Some(slot) = view.get(&path)?
                && let Entry::File { content, .. } = filters.load(&path, slot)?
                && !names(&content).is_subset(&names(&self.read_blob(slot.id)?))
            {
                paths.push(path);
            }
        }
        Ok(paths)
    }

    /// Whether the `earlier` snapshot has anything that today's rules keep from a sandbox. `now` is
    /// a current snapshot, so only what differs from it is checked.
    pub fn exposes_hidden_content(
        &self,
        earlier: ObjectId,
        now: ObjectId,
        known: &KnownSecrets,
    ) -> Result<bool> {
        let ftlignore = self.ftlignore(None);
        for Difference { path, old, .. } in self.diff(now, earlier)? {
            if old.is_none() && ftlignore.covers(&path)? {
                return Ok(true);
            }
        }
        Ok(!self.search(earlier, known, Some(now))?.is_empty())
    }

    /// Returns the secrets that the credential lint finds in what `snapshot` adds to the tree
    /// `head`.
    pub fn guesses_in(
        &self,
        head: ObjectId,
        snapshot: ObjectId,
        known: &KnownSecrets,
    ) -> Result<Vec<GuessedSecret>> {
        let mut guesses = Vec::new();
        for Difference { path, old, new } in self.diff(head, snapshot)? {
            let text = self.read_small_file(new)?;
            if !text.is_empty() {
                let suspects = known.new_suspects(&path, &self.read_small_file(old)?, &text);
                guesses.extend(
                    suspects
                        .iter()
                        .filter_map(|suspect| GuessedSecret::of(suspect, &text)),
                );
            }
        }
        Ok(guesses)
    }

    /// Whether committed files have to be searched for secrets at all. They do if any real value is
    /// known, or if git has a filter other than LFS.
    pub fn must_search_for(&self, known: &KnownSecrets) -> bool {
        known.has_real_values()
            || self
                .drivers()
                .values()
                .any(|driver| *driver != Driver::LargeFiles)
    }

    /// Returns each file that holds a secret, as it is stored or as a checkout shows it. Files that
    /// are the same in the tree `clean` are not read.
    fn search(
        &self,
        tree: ObjectId,
        known: &KnownSecrets,
        clean: Option<ObjectId>,
    ) -> Result<Vec<FileWithSecret>> {
        if !self.must_search_for(known) {
            return Ok(Vec::new());
        }
        // `git gc` may have pruned any part of the clean tree, and then every file is read.
        let clean = clean.filter(|&clean| self.has_object(clean));
        let changed = clean.and_then(|clean| self.diff(clean, tree).ok());
        // Other attributes may show the same blobs differently.
        let unread = match changed.filter(|files| !files.iter().any(Difference::is_attributes)) {
            Some(unread) => unread,
            None => self.diff(self.empty_tree(), tree)?,
        };
        self.fetch_missing(unread.iter().filter_map(|difference| difference.new))?;
        let folders = unread.iter().flat_map(|file| file.path.ancestors());
        let attributes = self.attribute_index(&self.view(tree), folders.collect(), [])?;
        self.in_parallel(&unread, |repo, chunk| {
            let mut filters = repo.filters_over(attributes.clone(), Source::IdMapping)?;
            let mut drivers = filters.driver_lookup()?;
            let mut with_secrets = Vec::new();
            for Difference { path, new, .. } in chunk {
                let Some(slot) = new.filter(|slot| slot.kind != Kind::Commit) else {
                    continue;
                };
                let driver = drivers.of(path)?.filter(|_| slot.is_file());
                let has_secret = match driver {
                    Some(_) if repo.is_placeholder(slot)? => false,
                    Some(Driver::Decrypts) => true,
                    Some(driver) => {
                        repo.filter_shows_secret(path, slot, driver, &mut filters, known)?
                    }
                    None => {
                        known.has_real_values()
                            && holds_real_value(repo.open_blob(slot.id)?, known)
                                .map_err(RepoError::file(path))?
                    }
                };
                if has_secret {
                    let remedy = match driver {
                        None if !repo.is_large(slot.id)? => Remedy::Mask(slot),
                        Some(Driver::Decrypts | Driver::Other) => Remedy::Placeholder,
                        _ => Remedy::LeaveOut,
                    };
                    with_secrets.push(FileWithSecret {
                        path: path.clone(),
                        remedy,
                    });
                }
            }
            Ok(with_secrets)
        })
    }

    /// Whether a filtered file holds a secret, before or after its filter runs. What a filter adds
    /// was never committed as text, so the credential lint checks it too.
    fn filter_shows_secret(
        &self,
        path: &RepoPath,
        slot: Slot,
        driver: Driver,
        filters: &mut Filters,
        known: &KnownSecrets,
    ) -> Result<bool> {
        let is_linted = driver != Driver::LargeFiles;
        if !is_linted && !known.has_real_values() {
            return Ok(false);
        }
        // A large file's own text is not compared, so all that it shows counts as added.
        let stored = self.read_small_file(Some(slot))?;
        let holds_secret = |piece: &[u8]| {
            let has_new_suspect = || !known.new_suspects(path, &stored, piece).is_empty();
            known.holds_real_value(piece) || (is_linted && has_new_suspect())
        };
        if self.is_large(slot.id)? {
            let is_stored =
                known.has_real_values() && holds_real_value(self.open_blob(slot.id)?, known)?;
            return Ok(
                is_stored || any_piece(filters.open_large(path, slot.id)?, known, holds_secret)?
            );
        }
        Ok(known.holds_real_value(&stored)
            || any_piece(filters.open_shown(path, &stored)?, known, holds_secret)
                .map_err(RepoError::file(path))?)
    }
}

pub(super) fn holds_real_value(content: impl Read, known: &KnownSecrets) -> io::Result<bool> {
    any_piece(content, known, |piece| known.holds_real_value(piece))
}

/// Whether `test` is true for any piece of `content`. The pieces overlap by enough for any known
/// value to be whole in one of them. It always reads to the end, because a filter's process goes on
/// to serve the next file.
fn any_piece(
    mut content: impl Read,
    known: &KnownSecrets,
    test: impl Fn(&[u8]) -> bool,
) -> io::Result<bool> {
    let mut piece = Vec::with_capacity(16 << 10);
    let mut is_found = false;
    loop {
        let count = content
            .by_ref()
            .take(PIECE_BYTES as u64)
            .read_to_end(&mut piece)?;
        is_found = is_found || test(&piece);
        if count < PIECE_BYTES {
            return Ok(is_found);
        }
        piece.drain(..piece.len().saturating_sub(known.longest()));
    }
}
