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

/// One entry of a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub kind: Kind,
    pub id: ObjectId,
}

impl Slot {
    pub fn is_folder(self) -> bool {
        self.kind == Kind::Tree
    }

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

/// What to put at each path; nothing removes it.
pub type Edits = BTreeMap<RepoPath, Option<Slot>>;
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

    /// Empty if `path` is not a folder.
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

    pub fn get(&self, path: &RepoPath) -> Result<Option<Slot>> {
        if path.is_root() {
            return Ok(Some(as_folder(self.root)));
        }
        let folder = self.folder(&path.parent())?;
        Ok(folder.get(path.name().as_bstr()).copied())
    }
}

/// Entries that are the same in both trees cost no allocation.
fn differing_entries(
    trees: [&[u8]; 2],
    hash: gix::hash::Kind,
) -> Result<BTreeMap<&BStr, [Option<Slot>; 2]>> {
    let mut sides = trees.map(|tree| gix::objs::TreeRefIter::from_bytes(tree, hash));
    let mut heads = [sides[0].next().transpose()?, sides[1].next().transpose()?];
    let mut found = BTreeMap::<_, [Option<Slot>; 2]>::new();
    loop {
        let side = match heads {
            [None, None] => break,
            [Some(old), Some(new)] if old == new => {
                heads = [sides[0].next().transpose()?, sides[1].next().transpose()?];
                continue;
            }
            [Some(old), Some(new)] => usize::from(new < old),
            [old, _] => usize::from(old.is_none()),
        };
        if let Some(entry) = std::mem::replace(&mut heads[side], sides[side].next().transpose()?) {
            let slot = Slot {
                kind: entry.mode.kind(),
                id: entry.oid.to_owned(),
            };
            if found.entry(entry.filename).or_default()[side]
                .replace(slot)
                .is_some()
            {
                return Err(RepoError::Objects(format!(
                    "a tree names `{}` twice",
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

    /// No commit stands for the empty tree.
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

    /// Gets what a partial clone lacks of these files in one request, as a checkout does.
    pub(super) fn fetch_missing(&self, slots: impl IntoIterator<Item = Slot>) -> Result<()> {
        let config = self.objects.config_snapshot();
        let remotes = config.sections_by_name("remote").into_iter().flatten();
        let promisor = remotes
            .filter_map(|remote| remote.header().subsection_name())
            .find(|name| self.setting_is_on(&format!("remote.{name}.promisor"), false));
        let Some(promisor) = promisor else {
            return Ok(());
        };
        // A miss would otherwise list the packs again.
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

    /// Visits everything below `tree`, which stands at `folder`. `visit` says whether to enter.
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

    /// What differs, sorted by path, at a cost that follows the difference.
    pub fn diff(&self, old: ObjectId, new: ObjectId) -> Result<Vec<Difference>> {
        let mut differences = Vec::new();
        let mut visited = 0;
        let mut waiting = vec![(RepoPath::root(), Some(as_folder(old)), Some(as_folder(new)))];
        while let Some((path, old, new)) = waiting.pop() {
            // A few objects can spell a tree of billions of paths.
            visited += 1;
            if visited > MAX_DIFFERENCES {
                let text =
                    format!("two trees differ in more than the limit of {MAX_DIFFERENCES} paths");
                return Err(RepoError::Objects(text));
            }
            let read = |slot: Option<Slot>| match slot.filter(|slot| slot.is_folder()) {
                Some(tree) => self.read_object(tree.id, "tree"),
                None => Ok(Vec::new()),
            };
            let before = read(old)?;
            let after = read(new)?;
            for (name, [old, new]) in
                differing_entries([&before, &after], self.objects.object_hash())?
            {
                waiting.push((path.join(name)?, old, new));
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
        // The detached editor does not judge names: the user's own must pass, and the gate has
        // judged the agent's.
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

    /// A commit for FTL's own use: no hooks, no signature, and no need for `user.email`.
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
