//! A tree as the gate sees it: the project from before the task, with that time's ignore rules.

mod links;
mod unignored;

use std::cell::OnceCell;
use std::collections::HashSet;
use std::io;
use std::rc::Rc;

use bstr::BString;
use gix::ObjectId;

use ftl_core::domain::change::{BaseTree, Change, Entry, Node, Shape, Unignored};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::LeftOut;
use ftl_core::trusted::gate::limits::MAX_FILE_BYTES;

use crate::filters::Source;
use crate::ignore::IgnoreRules;
use crate::snapshot::MaskedFile;
use crate::tree::{Kind, Slot, TreeView};
use crate::{Repo, Result};

pub(super) use self::links::LinkCache;

/// The tree that changes are made to, with the ignore rules that the gate judges them by.
pub struct GateBase<'r> {
    repo: &'r Repo,
    tree: Rc<TreeView<'r>>,
    gitignore: Option<IgnoreRules<'r>>,
    ftlignore: IgnoreRules<'r>,
    left_out: HashSet<RepoPath>,
    /// The tree's masked files, found on first use. It holds None if they could not be read.
    masked: OnceCell<Option<Vec<MaskedFile>>>,
    /// Whether the changes are meant for the user's working tree, whose ignored files then count.
    has_working_tree: bool,
}

impl Repo {
    /// Returns `tree` as a base, under only the ignore rules that are committed in the tree
    /// `rules`.
    pub fn committed_base(&self, tree: ObjectId, rules: ObjectId) -> GateBase<'_> {
        let [gitignore, ftlignore] = self.committed_rules(Rc::new(self.view(rules)));
        GateBase {
            repo: self,
            tree: Rc::new(self.view(tree)),
            gitignore: Some(gitignore),
            ftlignore,
            left_out: HashSet::new(),
            masked: OnceCell::new(),
            has_working_tree: false,
        }
    }

    /// Returns a snapshot's `tree` as a base, under the user's own ignore rules. `left_out` lists
    /// the files that the snapshot lacks.
    pub fn base(&self, tree: ObjectId, left_out: &[LeftOut]) -> Result<GateBase<'_>> {
        let tree = Rc::new(self.view(tree));
        Ok(GateBase {
            repo: self,
            gitignore: Some(self.gitignore(tree.clone())?),
            ftlignore: self.ftlignore(Some(tree.clone())),
            left_out: left_out
                .iter()
                .map(|file| file.path.clone())
                .chain(self.git_folders())
                .collect(),
            masked: OnceCell::new(),
            has_working_tree: true,
            tree,
        })
    }
}

impl GateBase<'_> {
    /// Turns git's ignore rules off. Use it for the user's own files in a snapshot, since some may
    /// have been added by force.
    pub fn ignoring_nothing(mut self) -> Self {
        self.gitignore = None;
        self.has_working_tree = false;
        self
    }

    /// Takes the user's ignored files into account. Use it for changes that may be applied to this
    /// working tree.
    pub fn with_working_tree(mut self) -> Self {
        self.has_working_tree = !self.repo.is_bare();
        self
    }

    /// Returns the file, link or gitlink at each of `paths`, as a checkout shows it.
    pub fn load(&self, paths: &[&RepoPath]) -> Result<Vec<Option<Entry>>> {
        let wanted = paths.iter().copied();
        let mut filters = self.repo.filters(&self.tree, wanted, Source::IdMapping)?;
        let load = |path: &&RepoPath| {
            let slot = self.tree.get(path)?.filter(|slot| !slot.is_folder());
            let Some(slot) = slot else {
                return Ok(None);
            };
            let header = self.repo.objects.try_find_header(slot.id)?;
            Ok(Some(match header.map(|header| header.size()) {
                Some(size) if slot.is_file() && size > MAX_FILE_BYTES => {
                    Entry::Unread(Shape::File { size })
                }
                _ => filters.load(path, slot)?,
            }))
        };
        paths.iter().map(load).collect()
    }
}

fn node(slot: Slot) -> Node {
    match slot.kind {
        Kind::Tree => Node::Folder,
        Kind::Blob | Kind::BlobExecutable => Node::File,
        Kind::Link => Node::Link,
        Kind::Commit => Node::Gitlink,
    }
}

impl BaseTree for GateBase<'_> {
    fn list(&self, folder: &RepoPath) -> io::Result<Vec<(BString, Node)>> {
        let folder = self.tree.folder(folder).map_err(io::Error::other)?;
        let names = folder
            .iter()
            .map(|(name, &slot)| (name.clone(), node(slot)));
        Ok(names.collect())
    }

    fn node(&self, path: &RepoPath) -> io::Result<Option<Node>> {
        Ok(self.tree.get(path).map_err(io::Error::other)?.map(node))
    }

    fn read(&self, path: &RepoPath) -> io::Result<Option<Entry>> {
        let slot = self
            .tree
            .get(path)
            .map_err(io::Error::other)?
            .filter(|slot| !slot.is_folder());
        let entry = slot.map(|slot| self.repo.stored_entry_up_to(slot, u64::MAX));
        entry.transpose().map_err(io::Error::other)
    }

    fn is_ignored(&self, path: &RepoPath, is_folder: bool) -> io::Result<bool> {
        let matches = |rules: &IgnoreRules| rules.matches(path, is_folder);
        let is_ignored = self.gitignore.as_ref().map_or(Ok(false), matches);
        is_ignored.map_err(io::Error::other)
    }

    fn is_left_out(&self, path: &RepoPath, is_folder: bool) -> io::Result<bool> {
        let is_ignored = self.ftlignore.matches(path, is_folder);
        Ok(is_ignored.map_err(io::Error::other)? || self.left_out.contains(path))
    }

    fn has_left_out_below(&self, folder: &RepoPath) -> bool {
        // The user's copy of a masked file holds the real value.
        let masked = self
            .masked
            .get_or_init(|| self.repo.masked_in(self.tree.id()).ok());
        let has_masks = || {
            masked
                .as_ref()
                .is_none_or(|files| files.iter().any(|file| file.path.is_within(folder)))
        };
        self.left_out.iter().any(|path| path.is_within(folder)) || has_masks()
    }

    fn links(&self) -> io::Result<Vec<RepoPath>> {
        self.repo.links(self.tree.id()).map_err(io::Error::other)
    }

    fn unignored_by(&self, changes: &[&Change]) -> io::Result<Vec<Unignored>> {
        if !self.has_working_tree {
            return Ok(Vec::new());
        }
        let found = self.repo.unignored_by(&self.tree, changes);
        found.map_err(io::Error::other)
    }
}
