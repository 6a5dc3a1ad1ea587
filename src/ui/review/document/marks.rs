//! The user's marks, in the form that outlasts one review.
//!
//! A mark carries a digest of what it was given for, so it never applies to a file or a hunk that
//! has changed since.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use ftl_core::domain::path::RepoPath;

use super::{Comment, Origin, ReviewDocument};
use crate::ui::diff::digest_of;

/// The accepted and skipped files and hunks of a review, and its unsent comments.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    files: Vec<Mark>,
    hunks: Vec<Mark>,
    comments: Vec<Comment>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Mark {
    path: RepoPath,
    digest: String,
    is_accepted: bool,
}

impl Marks {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn forget_comments(&mut self) {
        self.comments.clear();
    }

    pub fn forget_skips(&mut self) {
        self.files.retain(|mark| mark.is_accepted);
        self.hunks.retain(|mark| mark.is_accepted);
    }

    /// Takes the marks on files and hunks from `other`, and keeps its own comments.
    pub fn take_choices_of(&mut self, other: Self) {
        self.files = other.files;
        self.hunks = other.hunks;
    }
}

impl ReviewDocument {
    pub fn marks(&self) -> Marks {
        let accepted = self.accepted.iter().map(|path| (path, true));
        let skipped = self.skipped.iter().map(|path| (path, false));
        let files = accepted.chain(skipped).map(|(path, is_accepted)| Mark {
            path: path.clone(),
            digest: self.digest_at(path),
            is_accepted,
        });
        let hunks = self.files.iter().flat_map(|file| {
            file.hunks.iter().map(|(&hunk, &is_accepted)| Mark {
                path: file.diff.change.path.clone(),
                digest: file.diff.hunk_digests()[hunk].clone(),
                is_accepted,
            })
        });
        Marks {
            files: files.collect(),
            hunks: hunks.collect(),
            comments: self.comments.clone(),
        }
    }

    /// The marks, if they have changed since the last call.
    pub(in crate::ui::review) fn take_unsaved_marks(&mut self) -> Option<Marks> {
        std::mem::take(&mut self.has_unsaved_marks).then(|| self.marks())
    }

    /// Applies the marks that still fit the patch. Returns the files in which something that was
    /// skipped has changed or gone, and so is no longer skipped. What has gone may have moved.
    pub fn restore(&mut self, marks: &Marks) -> BTreeSet<RepoPath> {
        let mut lapsed = BTreeSet::new();
        for mark in &marks.files {
            if self.digest_at(&mark.path) == mark.digest {
                self.set_accepted(mark.path.clone(), mark.is_accepted);
            } else if !mark.is_accepted {
                lapsed.insert(mark.path.clone());
            }
        }
        for mark in &marks.hunks {
            if let Some((index, hunk)) = self.find_hunk(mark) {
                self.files[index].hunks.insert(hunk, mark.is_accepted);
                self.skip_if_no_hunk_is_left(index);
            } else if !mark.is_accepted {
                lapsed.insert(mark.path.clone());
            }
        }
        self.restored = self.accepted.union(&self.skipped).cloned().collect();
        self.restore_comments(&marks.comments);
        self.has_unsaved_marks = self.marks() != *marks;
        lapsed.retain(|path| !self.skipped.contains(path));
        lapsed
    }

    /// The file and the hunk that `mark` was given for.
    fn find_hunk(&self, mark: &Mark) -> Option<(usize, usize)> {
        let index = *self.by_path.get(&mark.path)?.first()?;
        let file = Some(&self.files[index]).filter(|file| file.origin == Origin::Patch)?;
        let mut digests = file.diff.hunk_digests().iter();
        Some((index, digests.position(|digest| *digest == mark.digest)?))
    }

    /// A digest of all that the review shows for `path`: its changes, and the gate's findings.
    fn digest_at(&self, path: &RepoPath) -> String {
        let changes = self
            .files_at(path)
            .map(|file| file.diff.digest().to_owned());
        let findings = self.findings.get(path).into_iter().flatten();
        digest_of(changes.chain(findings.map(|found| format!("{} {}", found.level, found.rule))))
    }
}
