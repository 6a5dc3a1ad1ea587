//! Puts a patch made against a snapshot onto the commit that the task started from.
//!
//! ```text
//!  base ── (carried) ── patch      ftl/NAME
//!    ╰╌╌ uncommitted work ╌╌ snapshot ── approved
//! ```
//!
//! The branch gets pushed, so the user's uncommitted work stays off it, except for the files
//! without whose edits the patch does not merge.

mod lines;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use gix::ObjectId;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::secret_file::is_env_file;
use ftl_core::domain::task::Task;

use crate::tree::{Difference, Edits};
use crate::{Repo, Result};

/// The trees of a task's commits on its branch.
pub struct Transplant {
    /// The files whose uncommitted edits go beneath the patch.
    pub carried: Vec<RepoPath>,
    /// The tree that the patch goes on top of: the base commit's, with the carried edits.
    pub beneath: ObjectId,
    /// The tree of the branch's tip: `beneath` with the patch.
    tree: ObjectId,
    /// The snapshot with the patch, which these trees were made from.
    approved: ObjectId,
}

impl Transplant {
    /// Returns the tree of the branch's tip, or None if these trees were made for another patched
    /// snapshot than `approved`.
    pub fn tree_for(&self, approved: ObjectId) -> Option<ObjectId> {
        (approved == self.approved).then_some(self.tree)
    }
}

impl Repo {
    /// Moves a task's patch from its snapshot onto its base commit. `approved` is the snapshot with
    /// the patch. The inner error lists the paths that conflict.
    pub fn transplant(
        &self,
        task: &Task,
        approved: ObjectId,
    ) -> Result<Result<Transplant, Vec<RepoPath>>> {
        let head = self.tree_of(task.base)?;
        let [snapshot, patched] =
            self.without_masks(&[head], [self.tree_of(task.snapshot)?, approved])?;
        let patch = self.diff(snapshot, patched)?;
        let uncommitted = self.diff(head, snapshot)?;
        let touched = PathSet::new(patch.iter().map(|change| &change.path));
        let overlaps_patch = |file: &Difference| touched.overlaps(&file.path);
        if !uncommitted.iter().any(overlaps_patch) {
            return Ok(Ok(Transplant {
                carried: Vec::new(),
                beneath: head,
                tree: self.edit(head, &edits(&patch))?,
                approved,
            }));
        }

        // The files that the user has renamed to a path that the patch touches, by their old names.
        let changes = self.summarise(head, snapshot)?.into_iter();
        let new_names: BTreeMap<_, _> = changes
            .filter(|change| touched.overlaps(&change.path))
            .filter_map(|change| Some((change.from?, change.path)))
            .collect();

        // Find the uncommitted edits that may be carried. A file that was left out of the snapshot
        // looks deleted there, and that deletion must not be carried.
        let ftlignore = self.ftlignore(None);
        let mut candidates = Vec::new();
        for file in uncommitted {
            let path = &file.path;
            let is_wanted = overlaps_patch(&file) || new_names.contains_key(path);
            let is_left_out = || task.left_out.iter().any(|left| path.is_within(&left.path));
            if is_wanted && !is_left_out() && !is_env_file(path) && !ftlignore.covers(path)? {
                candidates.push(file);
            }
        }
        // Carry more of the candidates each time, until the patch merges cleanly.
        let mut carried = Vec::new();
        loop {
            let beneath = self.edit(head, &edits(&carried))?;
            let mut merged = self.merge(snapshot, beneath, patched)?;
            if merged.is_clean {
                // Rename detection can take the patch to a file that nobody reviewed.
                merged.conflicts = self
                    .diff(beneath, merged.tree)?
                    .into_iter()
                    .map(|file| file.path)
                    .filter(|path| !touched.paths.contains(path))
                    .collect();
                merged.is_clean = merged.conflicts.is_empty();
            }
            if merged.is_clean {
                return Ok(Ok(Transplant {
                    carried: carried.into_iter().map(|file| file.path).collect(),
                    beneath,
                    tree: merged.tree,
                    approved,
                }));
            }
            if candidates.is_empty() {
                return Ok(Err(merged.conflicts));
            }
            // Git reports a conflict over a rename under the file's new name.
            let conflicts = PathSet::new(&merged.conflicts);
            // Both halves of the user's rename go together, or the branch would have both files.
            let new_name =
                |file: &Difference| new_names.get(&file.path).unwrap_or(&file.path).clone();
            let conflicting: BTreeSet<_> = candidates
                .iter()
                .filter(|file| conflicts.overlaps(&file.path))
                .map(new_name)
                .collect();
            // If no candidate explains the conflicts, all of them are carried.
            let is_next = |file: &mut Difference| {
                conflicting.is_empty() || conflicting.contains(&new_name(file))
            };
            carried.extend(candidates.extract_if(.., is_next));
        }
    }

    /// Returns when `commit` was made, in seconds since 1970.
    pub fn commit_time(&self, commit: CommitId) -> Result<i64> {
        let bytes = self.read_object(commit.0, "commit")?;
        let fields = gix::objs::CommitRefIter::from_bytes(&bytes, commit.0.kind());
        Ok(fields.committer()?.seconds())
    }

    /// Writes a commit in the user's name, signed if their git signs commits. No hook runs.
    pub fn commit_as_user(
        &self,
        tree: ObjectId,
        parents: impl IntoIterator<Item = CommitId>,
        message: &str,
    ) -> Result<CommitId> {
        self.recommit_as_user(tree, parents, message, None)
    }

    /// Writes a commit as `commit_as_user` does, but keeps the author and the author's date of
    /// `original`, if that is given.
    pub(super) fn recommit_as_user(
        &self,
        tree: ObjectId,
        parents: impl IntoIterator<Item = CommitId>,
        message: &str,
        original: Option<CommitId>,
    ) -> Result<CommitId> {
        let mut call = self.git.call("commit-tree").args([tree.to_string()]);
        for role in ["AUTHOR", "COMMITTER"] {
            let identity = self.git.call("var").args([format!("GIT_{role}_IDENT")]);
            if identity.run().is_err() {
                call = call.env(&format!("GIT_{role}_NAME"), "FTL");
                call = call.env(&format!("GIT_{role}_EMAIL"), "ftl@localhost");
            }
        }
        if let Some(original) = original {
            let bytes = self.read_object(original.0, "commit")?;
            let author =
                gix::objs::CommitRefIter::from_bytes(&bytes, original.0.kind()).author()?;
            call = call.env("GIT_AUTHOR_NAME", OsStr::from_bytes(author.name));
            call = call.env("GIT_AUTHOR_EMAIL", OsStr::from_bytes(author.email));
            call = call.env("GIT_AUTHOR_DATE", format!("@{}", author.time));
        }
        if self.setting_is_on("commit.gpgSign", false) {
            call = call.args(["--gpg-sign"]);
        }
        let parents = parents
            .into_iter()
            .flat_map(|id| ["-p".into(), id.to_string()]);
        call.args(parents).input(message).id().map(CommitId)
    }
}

fn edits(differences: &[Difference]) -> Edits {
    differences
        .iter()
        .map(|file| (file.path.clone(), file.new))
        .collect()
}

/// A set of paths that can tell whether another path is one of them, above one or below one.
struct PathSet {
    paths: BTreeSet<RepoPath>,
    folders: BTreeSet<RepoPath>,
}

impl PathSet {
    fn new<'a>(paths: impl IntoIterator<Item = &'a RepoPath>) -> Self {
        let paths: BTreeSet<_> = paths.into_iter().cloned().collect();
        let folders = paths.iter().flat_map(RepoPath::ancestors).collect();
        Self { paths, folders }
    }

    fn overlaps(&self, path: &RepoPath) -> bool {
        self.paths.contains(path)
            || self.folders.contains(path)
            || path.ancestors().any(|above| self.paths.contains(&above))
    }
}
