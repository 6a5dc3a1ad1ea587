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
    /// The base's tree with those edits.
    pub beneath: ObjectId,
    /// That, with the patch.
    tree: ObjectId,
    /// The snapshot with the patch.
    approved: ObjectId,
}

impl Transplant {
    /// The tree of the branch's tip, if this was made for the patched snapshot `approved`.
    pub fn tree_for(&self, approved: ObjectId) -> Option<ObjectId> {
        (approved == self.approved).then_some(self.tree)
    }
}

impl Repo {
    /// The trees of the branch for `approved`, or else the paths that stand in the way.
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
        let touched = Paths::new(patch.iter().map(|change| &change.path));
        let is_entangled = |file: &Difference| touched.overlaps(&file.path);
        if !uncommitted.iter().any(is_entangled) {
            return Ok(Ok(Transplant {
                carried: Vec::new(),
                beneath: head,
                tree: self.edit(head, &edits(&patch))?,
                approved,
            }));
        }

        let changes = self.summarise(head, snapshot)?.into_iter();
        let new_names: BTreeMap<_, _> = changes
            .filter(|change| touched.overlaps(&change.path))
            .filter_map(|change| Some((change.from?, change.path)))
            .collect();

        // What was left out of the snapshot looks deleted there, and is not.
        let ftlignore = self.ftlignore(None);
        let mut waiting = Vec::new();
        for file in uncommitted {
            let path = &file.path;
            let is_wanted = is_entangled(&file) || new_names.contains_key(path);
            let is_left_out = || task.left_out.iter().any(|left| path.is_within(&left.path));
            if is_wanted && !is_left_out() && !is_env_file(path) && !ftlignore.covers(path)? {
                waiting.push(file);
            }
        }
        let mut carried = Vec::new();
        loop {
            let beneath = self.edit(head, &edits(&carried))?;
            let mut merged = self.merge(snapshot, beneath, patched)?;
            if merged.is_clean {
                // Rename detection can take the patch to a file that nobody reviewed.
                let changed = self.diff(beneath, merged.tree)?.into_iter().map(|d| d.path);
                merged.conflicts = changed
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
            if waiting.is_empty() {
                return Ok(Err(merged.conflicts));
            }
            // A conflict over a rename goes by another name than the edit behind it.
            let conflicts = Paths::new(&merged.conflicts);
            // Both halves of the user's rename go together, or the branch would have both files.
            let name = |file: &Difference| new_names.get(&file.path).unwrap_or(&file.path).clone();
            let named = waiting.iter().filter(|file| conflicts.overlaps(&file.path));
            let named: BTreeSet<_> = named.map(name).collect();
            let is_next = |file: &mut Difference| named.is_empty() || named.contains(&name(file));
            carried.extend(waiting.extract_if(.., is_next));
        }
    }

    /// A commit in the user's name, signed if their git signs. No hook runs.
    pub fn commit_as_user(
        &self,
        tree: ObjectId,
        parents: impl IntoIterator<Item = CommitId>,
        message: &str,
    ) -> Result<CommitId> {
        self.recommit_as_user(tree, parents, message, None)
    }

    /// The same, but with the author and the date of `original`, if there is one.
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
    let pairs = differences.iter().map(|d| (d.path.clone(), d.new));
    pairs.collect()
}

/// A set of paths, for asking whether another is one of them, above one or below one.
struct Paths {
    paths: BTreeSet<RepoPath>,
    folders: BTreeSet<RepoPath>,
}

impl Paths {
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
