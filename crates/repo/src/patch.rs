//! Converts between the two forms of a patch: a pair of trees, and a list of changes with their
//! content.

pub mod pathspecs;

use std::collections::HashSet;

use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{ChangedPath, Status};
use ftl_core::trusted::gate::{Answers, CheckedPatch, Gate, GateError};

use crate::filters::{Filters, Source};
use crate::git::unexpected_output;
use crate::tree::{Difference, Edits, file_kind};
use crate::{Repo, Result};

impl Repo {
    /// Passes `changes` through the gate, and writes `base` plus the changes that it keeps. A file
    /// that one of the project's filters refuses is withheld, so that the rest of the patch is not
    /// lost with it.
    pub fn checked_tree(
        &self,
        gate: &Gate,
        base: ObjectId,
        changes: Vec<Change>,
    ) -> Result<Result<(CheckedPatch, ObjectId), GateError>> {
        let mut answers = Answers::default();
        loop {
            let mut patch = match gate.check(changes.clone(), &answers) {
                Ok(patch) => patch,
                Err(error) => return Ok(Err(error)),
            };
            patch.relabel_skips_as_filter_failures();
            let failure = match self.tree_with(base, &patch, None) {
                Ok(tree) => return Ok(Ok((patch, tree))),
                Err(failure) => failure,
            };
            let skipped_before = answers.skip.len();
            for Change { path, new, .. } in patch.kept() {
                // Start the filters afresh for each file, since one that has failed may not go on.
                let mut filters = self.filters(&self.view(base), [path], Source::IdMapping)?;
                if let Some(Entry::File { content, .. }) = new
                    && filters.clean(path, content).is_err()
                {
                    answers.skip.push(path.clone());
                }
            }
            if answers.skip.len() == skipped_before {
                return Err(failure);
            }
        }
    }

    /// Writes `base` plus `patch`. Where `reviewed` differs from `base`, its objects are used as
    /// they are, so that a filter that is run twice cannot alter what was reviewed.
    pub fn tree_with(
        &self,
        base: ObjectId,
        patch: &CheckedPatch,
        reviewed: Option<ObjectId>,
    ) -> Result<ObjectId> {
        let before = self.view(base);
        let reviewed = self.view(reviewed.unwrap_or(base));
        let paths = patch.kept().iter().map(|change| &change.path);
        let mut filters = self.filters(&before, paths, Source::IdMapping)?;
        let mut edits = Edits::new();
        for Change { path, new, .. } in patch.kept() {
            let seen = reviewed.get(path)?.filter(|slot| !slot.is_folder());
            let slot = match new {
                None => None,
                Some(_) if seen.is_some() && seen != before.get(path)? => seen,
                Some(entry) => Some(filters.store(path, entry)?),
            };
            edits.insert(path.clone(), slot);
        }
        self.edit(base, &edits)
    }

    /// Returns both sides of every difference, as a checkout of `old` would show them.
    pub fn changes(&self, old: ObjectId, new: ObjectId) -> Result<Vec<Change>> {
        let differences = self.diff(old, new)?;
        let paths = differences.iter().map(|difference| &difference.path);
        let mut filters = self.filters(&self.view(old), paths, Source::IdMapping)?;
        let mut changes = Vec::new();
        for difference in differences {
            let path = difference.path;
            let [old, new] = [difference.old, difference.new]
                .map(|slot| slot.map(|slot| filters.load(&path, slot)).transpose());
            let old = old?;
            let new = new?;
            changes.push(Change { path, old, new });
        }
        Ok(changes)
    }

    /// Returns both sides of every difference, as `apply` would write them. The working tree's
    /// attributes apply, or where it has none, those of the tree `rules`. Content over the gate's
    /// size limits is left unread.
    pub fn written_changes(
        &self,
        rules: ObjectId,
        differences: &[Difference],
    ) -> Result<Vec<Change>> {
        let paths = differences.iter().map(|difference| &difference.path);
        let filters = self.filters(&self.view(rules), paths, Source::WorktreeThenIdMapping)?;
        self.shown_changes(filters, differences)
    }

    /// Returns what `written_changes` does, but with the real values in place of masks. The result
    /// is for the gate alone, and must never be shown or sent.
    pub fn unmasked_changes(
        &self,
        rules: ObjectId,
        differences: &[Difference],
    ) -> Result<Vec<Change>> {
        let paths = differences.iter().map(|difference| &difference.path);
        let filters = self.unmasking_filters(&self.view(rules), paths)?;
        self.shown_changes(filters, differences)
    }

    fn shown_changes(
        &self,
        mut filters: Filters,
        differences: &[Difference],
    ) -> Result<Vec<Change>> {
        let mut changes = self.stored_changes(differences)?;
        for Change { path, old, new } in &mut changes {
            for entry in [old, new].into_iter().flatten() {
                if let Entry::File {
                    content,
                    executable,
                } = entry
                {
                    let kind = file_kind(*executable);
                    *entry = filters.show(path, kind, std::mem::take(content).into())?;
                }
            }
        }
        Ok(changes)
    }

    /// Lists what happened to each path that differs, with the renames that git detects.
    pub fn summarise(&self, old: ObjectId, new: ObjectId) -> Result<Vec<ChangedPath>> {
        let mut summary: Vec<_> = self
            .diff(old, new)?
            .into_iter()
            .map(|difference| ChangedPath {
                status: match (difference.old, difference.new) {
                    (None, _) => Status::Added,
                    (_, None) => Status::Deleted,
                    _ => Status::Modified,
                },
                path: difference.path,
                from: None,
            })
            .collect();
        // A rename needs an addition and a deletion. Without both, git need not be started.
        let has = |status| summary.iter().any(|change| change.status == status);
        if !has(Status::Added) || !has(Status::Deleted) {
            return Ok(summary);
        }
        let output = self
            .git
            .call("diff-tree")
            .args([
                "-r",
                "-z",
                "--find-renames",
                "--diff-filter=R",
                "--name-status",
            ])
            .args([old.to_string(), new.to_string()])
            .run()?;
        let fields: Vec<_> = output.split_str("\0").collect();
        let mut moved = HashSet::new();
        for [_, from, to] in fields.as_chunks().0 {
            let from = RepoPath::new(from)?;
            let to = RepoPath::new(to)?;
            let position = summary.binary_search_by(|change| change.path.cmp(&to));
            let change = &mut summary[position.map_err(|_| unexpected_output(to.as_bytes()))?];
            change.status = Status::Renamed;
            change.from = Some(from.clone());
            moved.insert(from);
        }
        summary.retain(|change| !moved.contains(&change.path));
        Ok(summary)
    }

    /// Returns the difference between two trees as a patch that `git apply` accepts.
    pub fn patch_text(&self, old: ObjectId, new: ObjectId) -> Result<Vec<u8>> {
        self.diff_text(old, new, &["--patch", "--binary"])
    }

    /// Returns git's table of how many lines differ in each file, at most `columns` wide.
    pub fn stat_text(&self, old: ObjectId, new: ObjectId, columns: u16) -> Result<Vec<u8>> {
        self.diff_text(old, new, &[&format!("--stat={columns}")])
    }

    fn diff_text(&self, old: ObjectId, new: ObjectId, format: &[&str]) -> Result<Vec<u8>> {
        self.git
            .call("diff-tree")
            .args(["-r", "--find-renames", "--no-ext-diff", "--no-textconv"])
            .args(format)
            .args([old.to_string(), new.to_string()])
            .run()
    }
}
