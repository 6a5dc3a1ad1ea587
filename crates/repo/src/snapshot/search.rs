//! Searches trees for the project's real secrets.

use std::collections::BTreeSet;
use std::io::{self, Read};

use gix::ObjectId;

use ftl_core::domain::change::Entry;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{LeftOut, Omission};
use ftl_core::trusted::known::{self, Guess, KnownSecrets};

use super::masks::Masker;
use super::{Captured, Screen};
use crate::filters::{Driver, Filters, Source};
use crate::tree::{Difference, Edits, Kind, Slot};
use crate::{Repo, RepoError, Result};

/// How much of a large file is searched at once.
const PIECE_BYTES: usize = 4 << 20;

/// A file of a tree that holds a secret.
struct Tainted {
    path: RepoPath,
    remedy: Remedy,
}

enum Remedy {
    /// Mask it if possible, and else leave it out.
    Mask(Slot),
    /// A filter decrypts it. Programs still find a file there.
    StandIn,
    LeaveOut,
}

impl Repo {
    /// Masks the known secrets in a tree's text files, and leaves out each other file that holds one.
    pub fn screened(&self, mut captured: Captured, screen: &Screen) -> Result<Captured> {
        let mut edits = Edits::new();
        let mut masker = Masker::new(self);
        for Tainted { path, remedy } in
            self.search(captured.tree, screen.known, screen.clean_tree)?
        {
            let mut mask = |slot: Slot| {
                let stored = self.read_blob(slot.id)?;
                let parts = screen.known.secret_parts(&stored, Vec::new());
                masker.mask(&path, slot.kind, &stored, &parts)
            };
            let (slot, masked) = match remedy {
                Remedy::Mask(slot) => mask(slot)?.unzip(),
                Remedy::StandIn => (Some(self.stand_in()?), None),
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

    /// The files of `patched` in which a checkout would show a real secret that is not in their own
    /// text. One that is there, the agent had already.
    pub fn secrets_by_filter(
        &self,
        snapshot: ObjectId,
        patched: ObjectId,
        known: &KnownSecrets,
    ) -> Result<Vec<RepoPath>> {
        let names = |bytes: &[u8]| -> BTreeSet<String> {
            let reals = known
                .find(bytes)
                .filter(|seen| seen.kind == known::Kind::Real);
            reals.map(|seen| seen.name.into()).collect()
        };
        let view = self.view(patched);
        let mut paths = Vec::new();
        let tainted = self.search(patched, known, Some(snapshot))?;
        let tainted = Vec::from_iter(tainted.into_iter().map(|file| file.path));
        let mut filters = self.filters(&view, &tainted, Source::IdMapping)?;
        for path in tainted {
            if let Some(slot) = view.get(&path)?
                && let Entry::File { content, .. } = filters.load(&path, slot)?
                && !names(&content).is_subset(&names(&self.read_blob(slot.id)?))
            {
                paths.push(path);
            }
        }
        Ok(paths)
    }

    /// Whether the `earlier` snapshot shows something that would now be kept from a sandbox, as
    /// `now` does not.
    pub fn shows_too_much(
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

    /// What the credential lint finds in the files of `snapshot` that the tree `head` lacks.
    pub fn guesses_in(
        &self,
        head: ObjectId,
        snapshot: ObjectId,
        known: &KnownSecrets,
    ) -> Result<Vec<Guess>> {
        let mut guesses = Vec::new();
        for Difference { path, old, new } in self.diff(head, snapshot)? {
            let text = self.small_file(new)?;
            if !text.is_empty() {
                let suspects = known.new_suspects(&path, &self.small_file(old)?, &text);
                guesses.extend(
                    suspects
                        .iter()
                        .filter_map(|suspect| Guess::of(suspect, &text)),
                );
            }
        }
        Ok(guesses)
    }

    /// Whether committed files have to be searched at all.
    pub fn searches_for(&self, known: &KnownSecrets) -> bool {
        known.has_real_values()
            || self
                .drivers()
                .values()
                .any(|driver| *driver != Driver::LargeFiles)
    }

    /// Each file that holds a secret, as it is stored or as a checkout shows it. What is the same in
    /// the tree `clean` is not read.
    fn search(
        &self,
        tree: ObjectId,
        known: &KnownSecrets,
        clean: Option<ObjectId>,
    ) -> Result<Vec<Tainted>> {
        if !self.searches_for(known) {
            return Ok(Vec::new());
        }
        // `git gc` may have pruned any part of it.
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
        self.in_shares(&unread, |repo, share| {
            let mut filters = repo.filters_over(attributes.clone(), Source::IdMapping)?;
            let mut drivers = filters.driver_lookup()?;
            let mut tainted = Vec::new();
            for Difference { path, new, .. } in share {
                let Some(slot) = new.filter(|slot| slot.kind != Kind::Commit) else {
                    continue;
                };
                let driver = drivers.of(path)?.filter(|_| slot.is_file());
                let is_tainted = match driver {
                    Some(_) if repo.is_stand_in(slot)? => false,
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
                if is_tainted {
                    let remedy = match driver {
                        None if !repo.is_large(slot.id)? => Remedy::Mask(slot),
                        Some(Driver::Decrypts | Driver::Other) => Remedy::StandIn,
                        _ => Remedy::LeaveOut,
                    };
                    tainted.push(Tainted {
                        path: path.clone(),
                        remedy,
                    });
                }
            }
            Ok(tainted)
        })
    }

    /// What a filter adds to a file was never committed as text, so it faces the credential lint too.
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
        let stored = self.small_file(Some(slot))?;
        let holds_secret = |piece: &[u8]| {
            let has_new_suspect = || !known.new_suspects(path, &stored, piece).is_empty();
            known.holds_real_value(piece) || is_linted && has_new_suspect()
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

/// Tests pieces that overlap by enough for any known value to be whole in one. It reads to the end
/// either way, since a filter's process goes on to serve the next file.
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
