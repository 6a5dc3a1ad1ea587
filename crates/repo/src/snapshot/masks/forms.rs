//! Converts trees with masks to the form for a merge, and to the form for a commit.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use aho_corasick::{AhoCorasick, MatchKind};
use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::known::MASK_PREFIX;

use super::store::Values;
use super::{find_ids, replace_ids};
use crate::tree::{Difference, Edits, Slot};
use crate::{Repo, Result};

/// What a commit has in place of a mask whose value is not committed.
const REDACTED_PREFIX: &str = "REDACTED_";

/// Masks every side of a merge alike.
///
/// What is masked depends on the day's settings and on what is committed, so two trees with the
/// same secret may spell it differently. Here a value that was ever masked in a file has its mask.
pub struct MaskAligner<'r> {
    repo: &'r Repo,
    files: Vec<FileMasks>,
    /// For each file, maps a redacted line to the masked line that it stands for.
    redacted_lines: BTreeMap<RepoPath, BTreeMap<Vec<u8>, MaskedLine>>,
}

/// A line with a mask, as a task's own snapshot or result has it.
struct MaskedLine {
    text: Vec<u8>,
    /// How many times the task's own file has this line. If another version of the file has more
    /// copies than that, none of them gets its mask back.
    count: usize,
}

/// The values that have ever been masked in one file.
struct FileMasks {
    path: RepoPath,
    values: Values,
    /// Searches for `values`, with its patterns in their order.
    finder: AhoCorasick,
}

impl MaskAligner<'_> {
    /// Returns `tree` with a mask wherever a file has a value that was ever masked in it.
    pub fn align(&self, tree: ObjectId) -> Result<ObjectId> {
        let tree = self.without_redactions(tree)?;
        let view = self.repo.view(tree);
        let mut edits = Edits::new();
        for file in &self.files {
            let Some(slot) = view.get(&file.path)? else {
                continue;
            };
            let stored = self.repo.read_small_file(Some(slot))?;
            let aligned = file.align(&stored);
            if aligned != stored {
                let id = self.repo.write_blob(&aligned)?;
                edits.insert(file.path.clone(), Some(Slot { id, ..slot }));
            }
        }
        self.repo.edit(tree, &edits)
    }

    /// Makes `align` turn the redacted lines on a task's branch back into masked ones. `sides` are
    /// the task's own snapshot and result, and `now` is the user's tree. Any other line is left
    /// alone, whatever id it names.
    pub fn learn_redactions(&mut self, sides: [ObjectId; 2], now: ObjectId) -> Result<()> {
        self.repo.record_moved_masks(sides[0], sides[1])?;
        let now = self.repo.view(now);
        let redact = |id: &str| Some(format!("{REDACTED_PREFIX}{id}").into());
        for Difference { path, old, new } in self.repo.diff(sides[0], sides[1])? {
            for side in [old, new] {
                let text = self.repo.read_small_file(side)?;
                let masked = text.lines().filter(|line| line.contains_str(MASK_PREFIX));
                for (line, count) in count_each(masked) {
                    // A user who has merged the branch has the redacted line as their own.
                    if let Some(redacted) = replace_ids(line, MASK_PREFIX, redact)
                        && !self
                            .repo
                            .read_small_file(now.get(&path)?)?
                            .contains_str(&redacted)
                    {
                        let lines = self.redacted_lines.entry(path.clone()).or_default();
                        let text = line.to_vec();
                        let known = lines.entry(redacted).or_insert(MaskedLine { text, count });
                        known.count = known.count.max(count);
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns `tree` with the masks back in the lines that `learn_redactions` has recorded.
    fn without_redactions(&self, tree: ObjectId) -> Result<ObjectId> {
        let view = self.repo.view(tree);
        let mut edits = Edits::new();
        for (path, lines) in &self.redacted_lines {
            let slot = view.get(path)?;
            let stored = self.repo.read_small_file(slot)?;
            // A line that has the mask or the real value is a copy too.
            let file = self.files.iter().find(|file| file.path == *path);
            let aligned = file.map_or_else(|| stored.clone(), |file| file.align(&stored));
            let counts = count_each(aligned.lines());
            let copies = |line: &[u8]| counts.get(line).copied().unwrap_or(0);
            let mut text = Vec::new();
            for whole in stored.lines_with_terminator() {
                let line = whole.trim_ascii();
                let masked = lines
                    .get(line)
                    .filter(|masked| copies(line) + copies(&masked.text) <= masked.count);
                match masked {
                    Some(masked) => text.extend(whole.replacen(line, &masked.text, 1)),
                    None => text.extend(whole),
                }
            }
            if let Some(slot) = slot.filter(|_| text != stored) {
                let id = self.repo.write_blob(&text)?;
                edits.insert(path.clone(), Some(Slot { id, ..slot }));
            }
        }
        self.repo.edit(tree, &edits)
    }
}

impl FileMasks {
    fn align(&self, stored: &[u8]) -> Vec<u8> {
        let unmasked = replace_ids(stored, MASK_PREFIX, |id| self.values.get(id).cloned());
        let masks = Vec::from_iter(self.values.keys().map(|id| format!("{MASK_PREFIX}{id}")));
        self.finder
            .replace_all_bytes(unmasked.as_deref().unwrap_or(stored), &masks)
    }
}

/// Counts how often each line occurs. Indentation is ignored, as it is at the gate.
fn count_each<'t>(lines: impl Iterator<Item = &'t [u8]>) -> BTreeMap<&'t [u8], usize> {
    let mut counts = BTreeMap::new();
    for line in lines {
        *counts.entry(line.trim_ascii()).or_default() += 1;
    }
    counts
}

fn finder_of(values: &Values) -> Result<AhoCorasick> {
    let built = AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .build(values.values());
    Ok(built.map_err(io::Error::other)?)
}

impl Repo {
    /// Prepares to mask the sides of a merge alike, with all the values that have been masked here.
    pub fn aligner(&self) -> Result<MaskAligner<'_>> {
        let mut files = Vec::new();
        if let Some(store) = self.masks()? {
            for path in store.paths() {
                let values = store.values_in([path])?;
                files.push(FileMasks {
                    path: path.clone(),
                    finder: finder_of(&values)?,
                    values,
                });
            }
        }
        Ok(MaskAligner {
            repo: self,
            files,
            redacted_lines: BTreeMap::new(),
        })
    }

    /// Returns the files in which `change` adds the redacted form of a secret whose mask it
    /// removes.
    pub fn redacted_over_masks(&self, change: &[Difference]) -> Result<Vec<RepoPath>> {
        if self.masks()?.is_none() {
            return Ok(Vec::new());
        }
        let ids = |slot, prefix| -> Result<Vec<String>> {
            Ok(find_ids(&self.read_small_file(slot)?, prefix)
                .map(|(id, _)| id.into())
                .collect())
        };
        let mut lost = BTreeSet::new();
        for file in change {
            lost.extend(ids(file.old, MASK_PREFIX)?);
        }
        let mut paths = Vec::new();
        if lost.is_empty() {
            return Ok(paths);
        }
        for file in change {
            for id in ids(file.new, MASK_PREFIX)? {
                lost.remove(&id);
            }
        }
        for file in change {
            let redacted = ids(file.new, REDACTED_PREFIX)?;
            if redacted.iter().any(|id| lost.contains(id)) {
                paths.push(file.path.clone());
            }
        }
        Ok(paths)
    }

    /// Records each mask that a change moves from one file to another, so that its real value is
    /// filled in there too.
    pub(crate) fn record_moved_masks(&self, before: ObjectId, after: ObjectId) -> Result<()> {
        let Some(mut store) = self.masks()? else {
            return Ok(());
        };
        let differences = self.diff(before, after)?;
        let moving = store.values_in(differences.iter().map(|file| &file.path))?;
        if moving.is_empty() {
            return Ok(());
        }
        for Difference { path, old, new } in &differences {
            // What was text in this file stays text.
            let earlier = self.read_small_file(*old)?;
            let earlier = BTreeSet::from_iter(find_ids(&earlier, MASK_PREFIX).map(|(id, _)| id));
            for (id, _) in find_ids(&self.read_small_file(*new)?, MASK_PREFIX) {
                if moving.contains_key(id) && !earlier.contains(id) {
                    store.record_location(path, id)?;
                }
            }
        }
        Ok(())
    }

    /// Converts both sides of a change to the form for a commit. A mask becomes its real value only
    /// if one of the `public` trees already has that value in a changed file. Otherwise it is
    /// redacted.
    pub fn without_masks(
        &self,
        public: &[ObjectId],
        sides: [ObjectId; 2],
    ) -> Result<[ObjectId; 2]> {
        let Some(store) = self.masks()? else {
            return Ok(sides);
        };
        let differences = self.diff(sides[0], sides[1])?;
        let mut values = store.values_in(differences.iter().map(|file| &file.path))?;
        if values.is_empty() {
            return Ok(sides);
        }
        let finder = finder_of(&values)?;
        let mut is_public = vec![false; values.len()];
        for view in public.iter().map(|&tree| self.view(tree)) {
            for Difference { path, .. } in &differences {
                for found in finder.find_iter(&self.read_small_file(view.get(path)?)?) {
                    is_public[found.pattern().as_usize()] = true;
                }
            }
        }
        for ((id, value), is_public) in values.iter_mut().zip(is_public) {
            if !is_public {
                *value = format!("{REDACTED_PREFIX}{id}").into();
            }
        }
        let mut edits = [Edits::new(), Edits::new()];
        for Difference { path, old, new } in &differences {
            for (edits, slot) in edits.iter_mut().zip([*old, *new]) {
                let text = replace_ids(&self.read_small_file(slot)?, MASK_PREFIX, |id| {
                    values.get(id).cloned()
                });
                if let Some((slot, text)) = slot.zip(text) {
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

    /// Returns those of `paths` that have a redacted secret in `tree`.
    pub fn redacted_in<'p>(
        &self,
        tree: ObjectId,
        paths: impl Iterator<Item = &'p RepoPath>,
    ) -> Result<Vec<&'p RepoPath>> {
        let view = self.view(tree);
        let mut redacted = Vec::new();
        if self.masks()?.is_some() {
            for path in paths {
                let text = self.read_small_file(view.get(path)?)?;
                if find_ids(&text, REDACTED_PREFIX).next().is_some() {
                    redacted.push(path);
                }
            }
        }
        Ok(redacted)
    }
}
