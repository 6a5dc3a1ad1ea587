//! Which files and hunks the user accepts or skips, and what that leaves of the patch.

use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Status;
use ftl_core::domain::verdict::Level;
use ftl_core::trusted::gate::Answers;

use super::{Origin, ReviewDocument, ReviewedFile};
use crate::ui::diff::Edit;

const NO_FILE: &str = "Move to a file first, with n or p.";

/// A block or a hold that the user has not answered yet, and that prevents approval.
#[derive(Clone, PartialEq, Eq)]
pub struct OpenFinding {
    pub path: RepoPath,
    pub level: Level,
}

impl OpenFinding {
    /// The question to ask, which is printed after the path.
    pub fn question(&self) -> &'static str {
        match self.level {
            Level::Block => "is blocked. Approve the rest without it?",
            _ => "is held. Allow it? If not, it is skipped.",
        }
    }
}

impl ReviewedFile {
    pub(super) fn skipped_hunks(&self) -> usize {
        self.hunks.values().filter(|accepts| !**accepts).count()
    }

    /// Whether its hunks can be chosen one by one.
    pub fn has_several_hunks(&self) -> bool {
        self.origin == Origin::Patch && self.diff.hunk_count() > 1
    }
}

impl ReviewDocument {
    /// The user's answers, for the gate. Only held files are listed as allowed, because accepting
    /// any other file must not admit a withheld binary.
    pub fn answers(&self) -> Answers {
        let is_held = |path: &&RepoPath| self.strictest_level(path) == Some(Level::Hold);
        let allowed = self.accepted.iter().filter(is_held);
        Answers {
            allow: allowed
                .filter(|path| !self.is_skipped(path))
                .cloned()
                .collect(),
            skip: self.skipped.iter().cloned().collect(),
        }
    }

    /// Whether some file is to be approved without some of its hunks.
    pub fn has_partial_files(&self) -> bool {
        self.files.iter().any(|file| self.is_partial(file))
    }

    /// Whether a file is skipped that the gate would let through.
    pub fn skips_by_choice(&self) -> bool {
        let is_free = |path| matches!(self.strictest_level(path), None | Some(Level::Warn));
        self.skipped.iter().any(is_free)
    }

    /// The edits that take every skipped file and hunk out of the patch.
    pub fn edits(&self) -> Vec<Edit> {
        let edits_of = |file: &ReviewedFile| {
            let is_skipped = self.is_file_skipped(file);
            file.diff
                .edits_keeping(|hunk| !is_skipped && file.hunks.get(&hunk) != Some(&false))
        };
        let files = self.files.iter();
        let patch = files.filter(|file| file.origin == Origin::Patch);
        patch.flat_map(edits_of).collect()
    }

    /// The paths of the files that are skipped, whole or in part.
    pub fn paths_with_skips(&self) -> Vec<&RepoPath> {
        let has_skips = |file: &&ReviewedFile| self.is_file_skipped(file) || self.is_partial(file);
        let files = self.files.iter().filter(has_skips);
        files.map(|file| &file.diff.change.path).collect()
    }

    pub(in crate::ui::review) fn is_held(&self, section: usize) -> bool {
        let is_held = |path: &RepoPath| self.strictest_level(path) == Some(Level::Hold);
        self.file(section)
            .is_some_and(|file| file.diff.paths().any(is_held))
    }

    /// The path of a section's file, if the user can edit that file.
    pub(in crate::ui::review) fn editable(&self, section: usize) -> Result<RepoPath, &'static str> {
        let file = self.file(section).ok_or(NO_FILE)?;
        match (file.origin, file.diff.change.status) {
            _ if !self.can_be_changed => Err("Only a pending task's patch can be edited here."),
            (Origin::Patch, Status::Deleted) => {
                Err("The patch deletes this file. Skip it to keep it.")
            }
            (Origin::Patch, _) => Ok(file.diff.change.path.clone()),
            _ => Err("This file is not part of the agent's patch, so it cannot be edited here."),
        }
    }

    /// The index of a section's file, if it can be marked.
    fn markable(&self, section: usize) -> Result<usize, &'static str> {
        if self.shows_last_turn {
            return Err("This is only the last turn. Press l, and choose in the whole patch.");
        }
        self.file(section).map(|_| section - 1).ok_or(NO_FILE)
    }

    /// Accepts or skips a section's file. Returns a message that says what was done, or why nothing
    /// was.
    pub(in crate::ui::review) fn choose(
        &mut self,
        section: usize,
        accepts: bool,
    ) -> Result<String, &'static str> {
        let index = self.markable(section)?;
        let file = &self.files[index];
        if file.origin == Origin::Generated {
            return Ok(self.keep_tests(accepts).into());
        }
        let paths: Vec<_> = file.diff.paths().cloned().collect();
        let is_blocked = paths
            .iter()
            .any(|path| self.strictest_level(path) == Some(Level::Block));
        if accepts && is_blocked {
            return Err("A blocked file cannot be accepted. Skip it, or have the agent fix it.");
        }
        for path in paths {
            self.set_accepted(path, accepts);
        }
        let file = &self.files[index];
        let path = &file.diff.change.path;
        Ok(match file.skipped_hunks() {
            _ if !accepts => format!("Skipped {path}."),
            0 => format!("Accepted {path}."),
            _ => format!("Accepted {path}, without the hunks that you skipped."),
        })
    }

    /// Accepts or skips one hunk of a section's file. This never allows a held file.
    pub(in crate::ui::review) fn choose_hunk(
        &mut self,
        section: usize,
        hunk: usize,
        accepts: bool,
    ) -> Result<String, &'static str> {
        let index = self.markable(section)?;
        if !self.can_be_changed || self.files[index].origin != Origin::Patch {
            return Err("Only a pending task's patch can be split. Accept or skip the whole file.");
        }
        let file = &mut self.files[index];
        let count = file.diff.hunk_count();
        if file.diff.paths().any(|path| self.skipped.contains(path)) {
            // The other hunks of a skipped file stay skipped.
            file.hunks = (0..count).map(|hunk| (hunk, false)).collect();
            for path in file.diff.paths() {
                self.skipped.remove(path);
            }
        }
        file.hunks.insert(hunk, accepts);
        let verb = if accepts { "Accepted" } else { "Skipped" };
        let path = &file.diff.change.path;
        let done = format!("{verb} hunk {} of {count} in {path}.", hunk + 1);
        self.skip_if_no_hunk_is_left(index);
        self.has_unsaved_marks = true;
        Ok(done)
    }

    pub(super) fn skip_if_no_hunk_is_left(&mut self, index: usize) {
        let file = &self.files[index];
        if file.skipped_hunks() == file.diff.hunk_count() {
            for path in Vec::from_iter(file.diff.paths().cloned()) {
                self.set_accepted(path, false);
            }
        }
    }

    /// Whether a hunk is accepted or skipped by itself, in a file that is not skipped.
    pub(in crate::ui::review) fn hunk_mark(
        &self,
        file: &ReviewedFile,
        hunk: usize,
    ) -> Option<bool> {
        let mark = file.hunks.get(&hunk).copied();
        mark.filter(|_| !self.is_file_skipped(file))
    }

    pub(in crate::ui::review) fn keep_tests(&mut self, keeps: bool) -> &'static str {
        self.keeps_tests = keeps;
        if keeps {
            "The generated tests will join the patch."
        } else {
            "The generated tests will stay out of the patch."
        }
    }

    pub(super) fn set_accepted(&mut self, path: RepoPath, accepts: bool) {
        self.has_unsaved_marks = true;
        self.restored.remove(&path);
        if !accepts {
            self.accepted.remove(&path);
            self.skipped.insert(path);
            return;
        }
        // Accepting a file that had no hunk left brings them all back.
        for &index in self.by_path.get(&path).into_iter().flatten() {
            let file = &mut self.files[index];
            if file.skipped_hunks() == file.diff.hunk_count() {
                file.hunks.clear();
            }
        }
        self.skipped.remove(&path);
        self.accepted.insert(path);
    }

    /// The first block or hold that still needs an answer. With `asks_again`, an answer from an
    /// earlier review does not count.
    pub(in crate::ui::review) fn open_finding(&self, asks_again: bool) -> Option<OpenFinding> {
        self.findings.keys().find_map(|path| {
            let level = self
                .strictest_level(path)
                .filter(|&level| level != Level::Warn)?;
            // The block may be in a skipped hunk. The gate decides that once the hunk is gone.
            if level == Level::Block && self.files_at(path).any(|file| self.is_partial(file)) {
                return None;
            }
            let is_answered = self.is_skipped(path) || self.accepted.contains(path);
            let is_open = !is_answered || (asks_again && self.restored.contains(path));
            let path = path.clone();
            is_open.then_some(OpenFinding { path, level })
        })
    }

    /// Records the answer to a finding's question, and returns whether that resolves the finding.
    pub(in crate::ui::review) fn answer(&mut self, finding: OpenFinding, is_yes: bool) -> bool {
        if finding.level == Level::Hold {
            self.set_accepted(finding.path, is_yes);
            return true;
        }
        // For a block, a yes means to approve the rest without this file.
        if is_yes {
            self.set_accepted(finding.path, false);
        } else {
            self.skipped.remove(&finding.path);
        }
        is_yes
    }

    pub(in crate::ui::review) fn has_tests(&self) -> bool {
        self.files
            .iter()
            .any(|file| file.origin == Origin::Generated)
    }

    pub fn is_all_skipped(&self) -> bool {
        let is_out = |file: &ReviewedFile| match file.origin {
            Origin::Generated => !self.keeps_tests,
            _ => self.is_file_skipped(file),
        };
        self.files.iter().all(is_out)
    }

    /// The files that have this path: the patch's, and the carried edits beneath it.
    pub(super) fn files_at(&self, path: &RepoPath) -> impl Iterator<Item = &ReviewedFile> {
        let indexes = self.by_path.get(path).into_iter().flatten();
        indexes.map(|&index| &self.files[index])
    }

    pub(super) fn is_partial(&self, file: &ReviewedFile) -> bool {
        file.skipped_hunks() > 0 && !self.is_file_skipped(file)
    }

    pub(super) fn is_file_skipped(&self, file: &ReviewedFile) -> bool {
        file.diff.paths().any(|path| self.is_skipped(path))
    }

    /// Whether `path` or a path above it is skipped. The gate does the same: skipping a file also
    /// skips a folder of the same name.
    fn is_skipped(&self, path: &RepoPath) -> bool {
        self.skipped.contains(path) || path.ancestors().any(|above| self.skipped.contains(&above))
    }
}
