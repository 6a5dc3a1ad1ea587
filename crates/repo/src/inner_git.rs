//! The workspace's throw-away `.git`.
//!
//! It holds the snapshot and nothing else of the user's repository: no remotes, no settings but
//! those for line endings, and no history unless a layer of `history` goes on top. Each object is
//! in one place, so a delta can hide every one that its snapshot lacks: those of other branches,
//! and of files that have since been added to `.ftlignore`.

pub mod history;
mod objects;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::SystemTime;

use gix::ObjectId;
use gix::hashtable::HashSet as Ids;
use gix::index::extension::Tree as CacheTree;
use gix::objs::Kind as ObjectKind;

use ftl_core::domain::layer::{LayerItem, Sink};
use ftl_core::domain::path::RepoPath;

use crate::tree::{Difference, Kind};
use crate::{Repo, RepoError, Result};

pub use self::objects::ObjectWriter;

pub const INDEX: &str = ".git/index";
const BRANCH: &str = ".git/refs/heads/main";
const LINE_ENDING_KEYS: [&str; 2] = ["autocrlf", "eol"];
/// The date of the snapshot's commit. It is fixed so that the commit depends on its tree alone, and
/// tasks can share a layer.
const FIXED_TIME: i64 = 946_684_800;

/// The layers that a new one goes on top of, lowest first, and the tree that they show.
pub struct LowerLayers {
    pub tree: ObjectId,
    pub layers: Vec<PathBuf>,
    /// Other cached deltas. One may have hidden the same objects, and then its packs are reused.
    pub siblings: Vec<PathBuf>,
}

impl Repo {
    /// Returns the text of the workspace's `.git/config`.
    pub(super) fn inner_config(&self) -> String {
        // An overlay changes a file's inode and ctime, which would make git reread everything.
        let mut config = String::from(
            "[user]\n\tname = FTL agent\n\temail = agent@localhost\n[gc]\n\tauto = 0\n\
             [core]\n\tcheckStat = minimal\n\ttrustctime = false\n",
        );
        for key in LINE_ENDING_KEYS {
            let value = self
                .objects
                .config_snapshot()
                .string(&*format!("core.{key}"));
            if let Some(value) = value.filter(|value| value.iter().all(u8::is_ascii_alphanumeric)) {
                config += &format!("\t{key} = {value}\n");
            }
        }
        if self.objects.object_hash() != gix::hash::Kind::Sha1 {
            config += "\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n";
        }
        config
    }

    /// Returns the index of the top layer in `beneath`, or an empty one.
    pub(super) fn inner_index(&self, beneath: Option<&LowerLayers>) -> Result<gix::index::State> {
        let hash = self.objects.object_hash();
        Ok(match beneath.and_then(|beneath| beneath.layers.last()) {
            Some(top) => {
                gix::index::File::at(top.join(INDEX), hash, true, Default::default())?.into()
            }
            None => gix::index::State::new(hash),
        })
    }

    /// Starts a layer's `.git`. Returns the blobs that `differences` add to `index` and drop from
    /// it. The caller writes the added ones, since it is about to read them anyway.
    pub(super) fn start_inner_git(
        &self,
        index: &gix::index::State,
        differences: &[Difference],
        sink: Sink,
    ) -> Result<BlobChanges> {
        put_folders(sink)?;
        put(sink, ".git/hooks", LayerItem::Folder)?;
        put(sink, ".git/HEAD", file(b"ref: refs/heads/main\n"))?;
        put(sink, ".git/config", file(self.inner_config().as_bytes()))?;

        let mut blobs = BlobChanges::default();
        for Difference { old, new, .. } in differences {
            let [old, new] = [old, new].map(|slot| slot.filter(|slot| slot.kind != Kind::Commit));
            blobs.dropped.extend(old.map(|slot| slot.id));
            blobs.added.extend(new.map(|slot| slot.id));
        }
        // The same content may be at another path too.
        for entry in index.entries() {
            blobs.added.remove(&entry.id);
        }
        Ok(blobs)
    }

    /// Writes the trees, the commit and the index, and hides the objects that `tree` does not need.
    /// `index` must already have the entries of `tree`.
    pub(super) fn finish_inner_git(
        &self,
        tree: ObjectId,
        beneath: Option<&LowerLayers>,
        mut index: gix::index::State,
        mut dropped: Ids,
        sink: Sink,
    ) -> Result<()> {
        let before = index.remove_tree();
        let old_trees = before.as_ref().map(tree_ids).unwrap_or_default();
        let cache_tree = self.cache_tree(b"", tree, before)?;
        let new_trees = tree_ids(&cache_tree);

        let mut known: Ids = old_trees.iter().copied().collect();
        let unwritten: Vec<_> = new_trees.iter().filter(|id| known.insert(**id)).collect();
        let mut writer = ObjectWriter::new(sink, unwritten.len());
        for &id in unwritten {
            writer.write(id, ObjectKind::Tree, &self.read_object(id, "tree")?)?;
        }
        writer.finish()?;
        let (commit, text) = snapshot_commit(tree, None, FIXED_TIME)?;
        writer.write_loose(commit, ObjectKind::Commit, &text)?;
        put(sink, BRANCH, file(format!("{commit}\n").as_bytes()))?;

        if let Some(beneath) = beneath {
            dropped.extend(old_trees);
            let blobs = index.entries().iter().map(|entry| &entry.id);
            for id in blobs.chain(&new_trees) {
                dropped.remove(id);
            }
            objects::hide(dropped, beneath, sink)?;
            hide_commit(beneath.tree, sink)?;
        }

        // With the id of each folder's tree, `git status` need not read them all.
        let mut bytes = Vec::new();
        index.write_to(&mut bytes, Default::default())?;
        cache_tree.write_to(&mut bytes)?;
        objects::append_checksum(&mut bytes, tree.kind())?;
        put(sink, INDEX, file(&bytes))
    }

    /// Builds the index's cache of tree ids for the tree `id`. It reads only the folders that
    /// differ from `before`.
    fn cache_tree(
        &self,
        name: &[u8],
        id: ObjectId,
        before: Option<CacheTree>,
    ) -> Result<CacheTree> {
        let mut earlier = match before {
            Some(same) if same.id == id => return Ok(same),
            Some(other) => other
                .children
                .into_iter()
                .map(|child| (child.name.clone(), child))
                .collect(),
            None => HashMap::new(),
        };
        let mut children = Vec::new();
        let mut count = 0;
        self.for_each_entry(id, |name, slot| {
            if !slot.is_folder() {
                count += 1;
                return Ok(());
            }
            let child = self.cache_tree(name, slot.id, earlier.remove(name.as_ref() as &[u8]))?;
            count += child.num_entries.unwrap_or_default();
            children.push(child);
            Ok(())
        })?;
        Ok(CacheTree {
            name: name.into(),
            id,
            num_entries: Some(count),
            children,
        })
    }
}

/// The blobs that a layer adds to the workspace's git, and those that it drops.
#[derive(Default)]
pub struct BlobChanges {
    pub added: Ids,
    /// The old content of the changed files. A blob stays if another path has the same content.
    pub dropped: Ids,
}

fn tree_ids(top: &CacheTree) -> Vec<ObjectId> {
    let mut ids = Vec::new();
    let mut stack = vec![top];
    while let Some(tree) = stack.pop() {
        ids.push(tree.id);
        stack.extend(&tree.children);
    }
    ids
}

/// Returns the id and the text of a commit of `tree` for the workspace's git.
fn snapshot_commit(
    tree: ObjectId,
    parent: Option<ObjectId>,
    time: i64,
) -> Result<(ObjectId, Vec<u8>)> {
    let who = format!("FTL <ftl@localhost> {time} +0000");
    let parent = parent.map_or(String::new(), |id| format!("parent {id}\n"));
    let text = format!("tree {tree}\n{parent}author {who}\ncommitter {who}\n\nFTL snapshot\n");
    let id = gix::objs::compute_hash(tree.kind(), ObjectKind::Commit, text.as_bytes())?;
    Ok((id, text.into()))
}

/// Hides the one commit of the checkout of `tree`.
fn hide_commit(tree: ObjectId, sink: Sink) -> Result<()> {
    let (commit, _) = snapshot_commit(tree, None, FIXED_TIME)?;
    objects::put_loose(sink, commit, LayerItem::Whiteout)
}

fn put_folders(sink: Sink) -> Result<()> {
    let folders = [
        ".git",
        ".git/objects",
        objects::PACKS,
        ".git/refs",
        ".git/refs/heads",
    ];
    folders
        .iter()
        .try_for_each(|folder| put(sink, folder, LayerItem::Folder))
}

fn file(content: &[u8]) -> LayerItem<'_> {
    LayerItem::File {
        content,
        executable: false,
        modified: SystemTime::now(),
    }
}

fn put(sink: Sink, path: &str, item: LayerItem<'_>) -> Result<()> {
    let path = RepoPath::new(path)?;
    sink(&path, item).map_err(RepoError::file(&path))
}
