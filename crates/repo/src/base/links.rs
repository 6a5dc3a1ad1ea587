//! Lists the links in a tree without reading the whole tree each time.
//!
//! The gate needs every link, because any of them can give a changed file a second name, which a
//! rule may hold. The list for one tree is cached, and the list for the next is worked out from the
//! difference between the two.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use gix::ObjectId;
use serde::{Deserialize, Serialize};

use ftl_core::domain::path::RepoPath;

use crate::tree::Kind;
use crate::{Repo, Result};

/// A list is saved only if making it took at least this many folders or differences.
const WORTH_SAVING: usize = 32;
/// Bounds the search, since a few git objects can describe a tree of billions of folders.
const MAX_FOLDERS: usize = 2_000_000;

/// The latest list of links, which the clones of a `Repo` share.
#[derive(Clone, Default)]
pub struct LinkCache {
    /// Keeps a list between commands. A missing or damaged file only costs time.
    file: Option<PathBuf>,
    latest: Arc<Mutex<Option<LinkList>>>,
}

#[derive(Serialize, Deserialize)]
struct LinkList {
    tree: String,
    links: BTreeSet<RepoPath>,
}

impl LinkCache {
    fn load(&self) -> Option<LinkList> {
        serde_json::from_slice(&std::fs::read(self.file.as_ref()?).ok()?).ok()
    }

    fn save(&self, list: &LinkList) -> Option<()> {
        let file = self.file.as_ref()?;
        let draft = tempfile::NamedTempFile::new_in(file.parent()?).ok()?;
        std::fs::write(&draft, serde_json::to_vec(list).ok()?).ok()?;
        draft.persist(file).ok().map(drop)
    }
}

impl Repo {
    /// Keeps the list of links in `file` from one command to the next.
    pub fn caching_links_in(mut self, file: PathBuf) -> Self {
        self.link_cache.file = Some(file);
        self
    }

    /// Returns every link in `tree`.
    pub(super) fn links(&self, tree: ObjectId) -> Result<Vec<RepoPath>> {
        if tree == self.empty_tree() {
            return Ok(Vec::new());
        }
        let cache = &self.link_cache;
        let mut latest = cache.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = latest.take().or_else(|| cache.load());
        let (links, work) = match earlier.and_then(|list| self.update_links(list, tree)) {
            Some(updated) => updated,
            None => self.search_links(tree)?,
        };
        let list = latest.insert(LinkList {
            tree: tree.to_string(),
            links,
        });
        if work >= WORTH_SAVING {
            cache.save(list);
        }
        Ok(list.links.iter().cloned().collect())
    }

    /// Brings `list` up to date for `tree`. Returns the links and the number of differences, or
    /// None if the list's own tree is gone.
    fn update_links(&self, list: LinkList, tree: ObjectId) -> Option<(BTreeSet<RepoPath>, usize)> {
        let earlier = list.tree.parse().ok().filter(|&id| self.has_object(id))?;
        let differences = self.diff(earlier, tree).ok()?;
        let work = differences.len();
        let mut links = list.links;
        for difference in differences {
            if difference.new.is_some_and(|slot| slot.kind == Kind::Link) {
                links.insert(difference.path);
            } else {
                links.remove(&difference.path);
            }
        }
        Some((links, work))
    }

    /// Reads all of `tree`. Returns its links and the number of folders that were read.
    fn search_links(&self, tree: ObjectId) -> Result<(BTreeSet<RepoPath>, usize)> {
        let mut links = BTreeSet::new();
        let mut stack = vec![(RepoPath::root(), tree)];
        let mut folders = 0;
        while let Some((folder, id)) = stack.pop() {
            folders += 1;
            if folders > MAX_FOLDERS {
                let text = format!("a tree is over the limit of {MAX_FOLDERS} folders");
                return Err(std::io::Error::other(text).into());
            }
            self.for_each_entry(id, |name, slot| {
                match slot.kind {
                    Kind::Tree => stack.push((folder.join(name)?, slot.id)),
                    Kind::Link => {
                        links.insert(folder.join(name)?);
                    }
                    Kind::Blob | Kind::BlobExecutable | Kind::Commit => {}
                }
                Ok(())
            })?;
        }
        Ok((links, folders))
    }
}
