//! Reading, comparing and editing git trees.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use bstr::{BStr, BString, ByteSlice};
use gix::ObjectId;
use gix::objs::Write;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;

use crate::{Repo, RepoError, Result};

pub use gix::objs::tree::EntryKind as Kind;

const MAX_DIFFERENCES: usize = 5_000_000;

/// What a git tree holds under one name: the kind of the entry, and the id of its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub kind: Kind,
    pub id: ObjectId,
}

impl Slot {
    pub fn is_folder(self) -> bool {
        self.kind == Kind::Tree
    }

    /// Whether this is a regular file, executable or not.
    pub fn is_file(self) -> bool {
        matches!(self.kind, Kind::Blob | Kind::BlobExecutable)
    }
}

/// A file, link or gitlink that differs between two trees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub path: RepoPath,
    pub old: Option<Slot>,
    pub new: Option<Slot>,
}

/// Changes to make to a tree: the new entry for each path, or None to remove the path.
pub type Edits = BTreeMap<RepoPath, Option<Slot>>;
/// The entries of one tree, by name.
pub type Folder = BTreeMap<BString, Slot>;

/// Looks up paths in one tree, parsing each folder once.
pub struct TreeView<'r> {
    repo: &'r Repo,
    root: ObjectId,
    folders: RefCell<HashMap<RepoPath, Rc<Folder>>>,
}

impl TreeView<'_> {
    pub fn id(&self) -> ObjectId {
        self.root
    }

    /// Returns the entries of the folder at `path`. There are none if it is not a folder.
    pub fn folder(&self, path: &RepoPath) -> Result<Rc<Folder>> {
        if let Some(known) = self.folders.borrow().get(path) {
            return Ok(known.clone());
        }
        let folder = Rc::new(self.repo.children(self.get(path)?)?);
        self.folders
            .borrow_mut()
            .insert(path.clone(), folder.clone());
        Ok(folder)
    }

    /// Returns the entry at `path`, or None if the tree has nothing there.
    pub fn get(&self, path: &RepoPath) -> Result<Option<Slot>> {
        if path.is_root() {
            return Ok(Some(as_folder(self.root)));
        }
        let folder = self.folder(&path.parent())?;
        Ok(folder.get(path.name().as_bstr()).copied())
    }
}

/// Compares the bytes of an old and a new tree, and returns both sides of each name that differs.
/// Entries that are the same in both trees cost no allocation.
fn differing_entries(
    trees: [&[u8]; 2],
    hash: gix::hash::Kind,
) -> Result<BTreeMap<&BStr, [Option<Slot>; 2]>> {
    const OLD: usize = 0;
    const NEW: usize = 1;

    let mut sides = trees.map(|tree| gix::objs::TreeRefIter::from_bytes(tree, hash));
    let mut heads = [
        sides[OLD].next().transpose()?,
        sides[NEW].next().transpose()?,
    ];
    let mut found = BTreeMap::<_, [Option<Slot>; 2]>::new();
    loop {
        // Both trees are sorted, so take the next entry from the side whose head comes first.
        let side = match heads {
            [None, None] => break,
            [Some(old), Some(new)] if old == new => {
                heads = [
                    sides[OLD].next().transpose()?,
                    sides[NEW].next().transpose()?,
                ];
                continue;
            }
            [Some(old), Some(new)] if new < old => NEW,
            [Some(_), _] => OLD,
            [None, Some(_)] => NEW,
        };
        let following = sides[side].next().transpose()?;
        if let Some(entry) = std::mem::replace(&mut heads[side], following) {
            let slot = Slot {
                kind: entry.mode.kind(),
                id: entry.oid.to_owned(),
            };
            let duplicate = found.entry(entry.filename).or_default()[side].replace(slot);
            if duplicate.is_some() {
                return Err(RepoError::Objects(format!(
                    "a tree has two entries named `{}`",
                    entry.filename
                )));
            }
        }
    }
    found.retain(|_, [old, new]| old != new);
    Ok(found)
}

fn as_folder(id: ObjectId) -> Slot {
    let kind = Kind::Tree;
    Slot { kind, id }
}

/// Returns the kind of tree entry for a regular file.
pub(crate) fn file_kind(executable: bool) -> Kind {
    if executable {
        Kind::BlobExecutable
    } else {
        Kind::Blob
    }
}

impl Repo {
    pub fn view(&self, tree: ObjectId) -> TreeView<'_> {
        TreeView {
            repo: self,
            root: tree,
            folders: RefCell::default(),
        }
    }

    pub fn empty_tree(&self) -> ObjectId {
        ObjectId::empty_tree(self.objects.object_hash())
    }

    /// Returns the tree of `commit`, or the empty tree if `commit` is None.
    pub fn tree_of(&self, commit: impl Into<Option<CommitId>>) -> Result<ObjectId> {
        let Some(commit) = commit.into() else {
            return Ok(self.empty_tree());
        };
        let bytes = self.read_object(commit.0, "commit")?;
        let mut fields = gix::objs::CommitRefIter::from_bytes(&bytes, commit.0.kind());
        Ok(fields.tree_id()?)
    }

    pub fn has_object(&self, id: ObjectId) -> bool {
        self.objects.has_object(id)
    }

    pub(super) fn read_blob(&self, id: ObjectId) -> Result<Vec<u8>> {
        self.read_object(id, "blob")
    }

    pub(super) fn read_object(&self, id: ObjectId, kind: &str) -> Result<Vec<u8>> {
        match self.objects.try_find_object(id)? {
            Some(object) => Ok(object.detach().data),
            // Only git can fetch what a partial clone lacks.
            None => self
                .git
                .call("cat-file")
                .args([kind, &id.to_string()])
                .run(),
        }
    }

    /// Fetches, in one request, those of these files that a partial clone lacks, as a checkout
    /// does.
    pub(super) fn fetch_missing(&self, slots: impl IntoIterator<Item = Slot>) -> Result<()> {
        let config = self.objects.config_snapshot();
        let remotes = config.sections_by_name("remote").into_iter().flatten();
        let promisor = remotes
            .filter_map(|remote| remote.header().subsection_name())
            .find(|name| self.setting_is_on(&format!("remote.{name}.promisor"), false));
        let Some(promisor) = promisor else {
            return Ok(());
        };
        // Without this, gix would list the packs again for every missing object.
        let mut objects = self.objects.clone();
        objects.objects.refresh_never();
        let missing: String = slots
            .into_iter()
            .filter(|slot| slot.kind != Kind::Commit && !objects.has_object(slot.id))
            .map(|slot| format!("{}\n", slot.id))
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        let settings = ["fetch.negotiationAlgorithm=noop".into()];
        let fetched = self
            .git
            .call_with("fetch", &settings)
            .args(["--no-tags", "--no-write-fetch-head", "--no-auto-gc"])
            .args(["--recurse-submodules=no", "--filter=blob:none", "--stdin"])
            .args(["--", &promisor.to_str_lossy()])
            .input(missing)
            .run();
        fetched.map(drop).map_err(|e| RepoError::Partial(e.into()))
    }

    /// Calls `each` for the entries of a tree, in git's order.
    pub(super) fn for_each_entry(
        &self,
        tree: ObjectId,
        mut each: impl FnMut(&BStr, Slot) -> Result<()>,
    ) -> Result<()> {
        let bytes = self.read_object(tree, "tree")?;
        for entry in gix::objs::TreeRefIter::from_bytes(&bytes, tree.kind()) {
            let entry = entry?;
            let kind = entry.mode.kind();
            let id = entry.oid.to_owned();
            each(entry.filename, Slot { kind, id })?;
        }
        Ok(())
    }

    /// Returns the entries of `slot`. There are none unless it is a folder.
    fn children(&self, slot: Option<Slot>) -> Result<Folder> {
        let mut folder = Folder::new();
        if let Some(tree) = slot.filter(|slot| slot.is_folder()) {
            self.for_each_entry(tree.id, |name, slot| {
                folder.insert(name.into(), slot);
                Ok(())
            })?;
        }
        Ok(folder)
    }

    /// Calls `visit` for everything below `tree`, whose own path is `folder`. The walk enters a
    /// folder only if `visit` returns true for it.
    pub(super) fn walk(
        &self,
        tree: ObjectId,
        folder: &RepoPath,
        visit: &mut dyn FnMut(&RepoPath, Slot) -> Result<bool>,
    ) -> Result<()> {
        self.for_each_entry(tree, |name, slot| {
            let path = folder.join(name)?;
            if visit(&path, slot)? && slot.is_folder() {
                self.walk(slot.id, &path, visit)?;
            }
            Ok(())
        })
    }

    /// Returns the files that differ between two trees, sorted by path. Folders that are the same
    /// in both are not read.
    pub fn diff(&self, old: ObjectId, new: ObjectId) -> Result<Vec<Difference>> {
        let mut differences = Vec::new();
        let mut visited = 0;
        let mut stack = vec![(RepoPath::root(), Some(as_folder(old)), Some(as_folder(new)))];
        while let Some((path, old, new)) = stack.pop() {
            // A few objects that name each other many times can describe billions of paths.
            visited += 1;
            if visited > MAX_DIFFERENCES {
                let text = format!(
                    "the difference between two trees is over the limit of {MAX_DIFFERENCES} paths"
                );
                return Err(RepoError::Objects(text));
            }
            let read = |slot: Option<Slot>| match slot.filter(|slot| slot.is_folder()) {
                Some(tree) => self.read_object(tree.id, "tree"),
                None => Ok(Vec::new()),
            };
            let before = read(old)?;
            let after = read(new)?;
            let entries = differing_entries([&before, &after], self.objects.object_hash())?;
            for (name, [old, new]) in entries {
                stack.push((path.join(name)?, old, new));
            }
            let [old, new] = [old, new].map(|slot| slot.filter(|slot| !slot.is_folder()));
            if old != new {
                differences.push(Difference { path, old, new });
            }
        }
        differences.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(differences)
    }

    /// Writes `tree` with `edits` made. Folders that end up empty disappear.
    pub fn edit(&self, tree: ObjectId, edits: &Edits) -> Result<ObjectId> {
        let view = self.view(tree);
        // The detached editor does not validate names. The user's own names must always be
        // accepted, and the gate has already checked the agent's.
        let mut editor = self.objects.edit_tree(tree)?.detach();
        for (path, _) in edits.iter().filter(|(_, slot)| slot.is_none()).rev() {
            if view.get(path)?.is_some() {
                editor.remove(path.components().map(BStr::new))?;
            }
        }
        for (path, slot) in edits {
            if let Some(Slot { kind, id }) = *slot {
                editor.upsert(path.components().map(BStr::new), kind, id)?;
            }
        }
        Ok(editor.write(|tree| self.objects.objects.write(tree))?)
    }

    /// Writes a commit for FTL's own use. It runs no hooks, is not signed, and needs no
    /// `user.email`.
    pub fn commit_internally(
        &self,
        tree: ObjectId,
        parents: &[CommitId],
        message: &str,
    ) -> Result<CommitId> {
        let who = format!(
            "FTL <ftl@localhost> {} +0000",
            jiff::Timestamp::now().as_second()
        );
        let parents: String = parents.iter().map(|id| format!("parent {id}\n")).collect();
        let text = format!("tree {tree}\n{parents}author {who}\ncommitter {who}\n\n{message}\n");
        let kind = gix::objs::Kind::Commit;
        Ok(CommitId(
            self.objects.objects.write_buf(kind, text.as_bytes())?,
        ))
    }
}
