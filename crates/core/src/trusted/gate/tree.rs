//! The tree that a set of changes would make, read lazily through the base.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::rc::Rc;

use super::names::fold;
use crate::domain::change::{BaseTree, Change, Entry, Node};
use crate::domain::path::RepoPath;

/// A folder's entries by folded name. More than one under a name is a collision.
pub type Listing = BTreeMap<Vec<u8>, Vec<(RepoPath, Node)>>;

/// A view of the base with a set of changes applied.
pub struct Tree<'a> {
    base: &'a dyn BaseTree,
    changed: HashMap<&'a RepoPath, &'a Option<Entry>>,
    /// For each folder, the entries that the changes write in it, including folders that lead to a
    /// written file.
    written: HashMap<RepoPath, HashMap<RepoPath, Node>>,
    /// Folders with a deletion somewhere below.
    with_deletions: HashSet<RepoPath>,
    listings: RefCell<HashMap<RepoPath, Rc<Listing>>>,
}

impl<'a> Tree<'a> {
    pub fn new(base: &'a dyn BaseTree, changes: impl IntoIterator<Item = &'a Change>) -> Self {
        let mut tree = Self {
            base,
            changed: HashMap::new(),
            written: HashMap::new(),
            with_deletions: HashSet::new(),
            listings: RefCell::default(),
        };
        for Change { path, new, .. } in changes {
            tree.changed.insert(path, new);
            match new {
                None => tree.with_deletions.extend(path.ancestors()),
                Some(Entry::Link { .. }) => tree.write(path.clone(), Node::Link),
                Some(_) => tree.write(path.clone(), Node::File),
            }
        }
        tree
    }

    fn write(&mut self, mut path: RepoPath, mut node: Node) {
        while !path.is_root() {
            let parent = path.parent();
            let siblings = self.written.entry(parent.clone()).or_default();
            let was_listed = siblings.insert(path, node).is_some();
            if was_listed {
                break;
            }
            path = parent;
            node = Node::Folder;
        }
    }

    pub fn list(&self, folder: &RepoPath) -> io::Result<Rc<Listing>> {
        if let Some(known) = self.listings.borrow().get(folder) {
            return Ok(known.clone());
        }
        let mut entries: HashMap<_, _> = self.remaining_entries(folder)?.into_iter().collect();
        entries.extend(self.written.get(folder).cloned().unwrap_or_default());
        let mut listing = Listing::new();
        for (path, node) in entries {
            listing
                .entry(fold(path.name()))
                .or_default()
                .push((path, node));
        }
        listing
            .values_mut()
            .for_each(|same_name| same_name.sort_by(|a, b| a.0.cmp(&b.0)));
        let listing = Rc::new(listing);
        self.listings
            .borrow_mut()
            .insert(folder.clone(), listing.clone());
        Ok(listing)
    }

    /// Returns the base's entries in `folder` that the changes do not delete. A folder that they
    /// empty counts as deleted.
    fn remaining_entries(&self, folder: &RepoPath) -> io::Result<Vec<(RepoPath, Node)>> {
        let mut found = Vec::new();
        for (name, node) in self.base.list(folder)? {
            let path = folder.join(name).map_err(io::Error::other)?;
            let is_gone = match node {
                Node::Folder => {
                    self.with_deletions.contains(&path) && self.remaining_entries(&path)?.is_empty()
                }
                _ => self.changed.get(&path).is_some_and(|new| new.is_none()),
            };
            if !is_gone {
                found.push((path, node));
            }
        }
        Ok(found)
    }

    /// Whether a file at `path` would be inside another file, or in the place of a folder.
    pub fn is_obstructed(&self, path: &RepoPath) -> io::Result<bool> {
        for folder in path.ancestors() {
            let is_file = match self.changed.get(&folder) {
                Some(new) => new.is_some(),
                None => self
                    .base
                    .node(&folder)?
                    .is_some_and(|node| node != Node::Folder),
            };
            if is_file {
                return Ok(true);
            }
        }
        Ok(self.written.contains_key(path)
            || self.base.node(path)? == Some(Node::Folder)
                && !self.remaining_entries(path)?.is_empty())
    }

    /// Whether the folder of `path` holds another name that folds to the same.
    pub fn collides(&self, path: &RepoPath) -> io::Result<bool> {
        let listing = self.list(&path.parent())?;
        Ok(listing
            .get(&fold(path.name()))
            .is_some_and(|same_name| same_name.len() > 1))
    }

    /// Whether git would take `folder` for a repository. Git looks for `HEAD` beside `objects` and
    /// `refs`, or beside `commondir`. A patch cannot show an empty folder, so `config` counts in
    /// place of one of those two.
    pub fn is_repository(&self, folder: &RepoPath) -> io::Result<bool> {
        let listing = self.list(folder)?;
        let has = |name: &&str| listing.contains_key(name.as_bytes());
        let mut heads = listing.get(&b"head"[..]).into_iter().flatten();
        let has_head = heads.any(|(_, node)| *node != Node::Folder);
        let other_parts = ["objects", "refs", "config"].into_iter().filter(has);
        Ok(has_head && (has(&"commondir") || other_parts.count() > 1))
    }

    /// Whether the changes write or delete `path`.
    pub fn changes(&self, path: &RepoPath) -> bool {
        self.changed.contains_key(path)
    }

    /// The file, link or gitlink at `path`.
    pub fn read(&self, path: &RepoPath) -> io::Result<Option<Entry>> {
        match self.changed.get(path) {
            Some(&new) => Ok(new.clone()),
            None => self.base.read(path),
        }
    }

    pub fn link_target(&self, path: &RepoPath) -> io::Result<Vec<u8>> {
        match self.read(path)? {
            Some(Entry::Link { target }) => Ok(target.into()),
            _ => Err(io::Error::other(format!("`{path}` is not a link"))),
        }
    }
}
