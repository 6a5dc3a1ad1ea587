//! Searches trees for the project's real secrets.

use std::collections::BTreeSet;

use gix::ObjectId;

use crate::domain::change::Entry;
use crate::domain::path::RepoPath;
use crate::repo::filters::Source;
use crate::repo::tree::{Difference, Edits, Kind};
use crate::repo::{Repo, Result};
use crate::trusted::known::{self, KnownSecrets};

impl Repo {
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
        let (view, mut paths) = (self.view(patched), Vec::new());
        let tainted = self.files_with_secrets(patched, known, Some(snapshot))?;
        let mut filters = self.filters(&view, tainted.keys(), Source::IdMapping)?;
        for path in tainted.into_keys() {
            if let Some(slot) = view.get(&path)?
                && let Entry::File { content, .. } = filters.load(&path, slot)?
                && !names(&content).is_subset(&names(&self.read_blob(slot.id)?))
            {
                paths.push(path);
            }
        }
        Ok(paths)
    }

    /// Whether the `earlier` snapshot has a file that would now stay out, as `now` has none.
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
        Ok(!self
            .files_with_secrets(earlier, known, Some(now))?
            .is_empty())
    }

    /// The edits that remove each file that holds a real secret, as it is stored or as a checkout
    /// shows it. What is the same in the tree `clean` is not read.
    pub(in crate::repo) fn files_with_secrets(
        &self,
        tree: ObjectId,
        known: &KnownSecrets,
        clean: Option<ObjectId>,
    ) -> Result<Edits> {
        if !known.has_real_values() {
            return Ok(Edits::new());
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
        let tainted = self.in_shares(&unread, |repo, share| {
            let mut filters = repo.filters_over(attributes.clone(), Source::IdMapping)?;
            let mut tainted = Vec::new();
            for Difference { path, new, .. } in share {
                let Some(slot) = new.filter(|slot| slot.kind != Kind::Commit) else {
                    continue;
                };
                let stored = repo.read_blob(slot.id)?;
                if known.holds_real_value(&stored)
                    || matches!(filters.show(path, slot.kind, stored)?,
                        Entry::File { content, .. } if known.holds_real_value(&content))
                {
                    tainted.push((path.clone(), None));
                }
            }
            Ok(tainted)
        })?;
        Ok(tainted.into_iter().collect())
    }
}
