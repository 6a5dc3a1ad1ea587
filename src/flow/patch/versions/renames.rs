//! Follows the files of a change through renames, whether the user or the change made them.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use gix::ObjectId;

use ftl_core::domain::path::RepoPath;
use ftl_repo::Repo;
use ftl_repo::tree::TreeView;

use super::file_in;
use crate::flow::Result;

/// Finds the user's renames. It asks git only when a file is missing, and only once for each pair
/// of trees.
pub(super) struct Renames<'a> {
    repo: &'a Repo,
    /// The paths that the change touches. A rename to one of them is the change's, not the user's.
    paths: &'a BTreeSet<RepoPath>,
    cache: HashMap<[ObjectId; 2], BTreeMap<RepoPath, RepoPath>>,
}

impl<'a> Renames<'a> {
    pub fn new(repo: &'a Repo, paths: &'a BTreeSet<RepoPath>) -> Self {
        let cache = HashMap::new();
        Self { repo, paths, cache }
    }

    /// Returns the name in `new` of the file that `old` has at `path`. That is `path`, unless the
    /// file was renamed.
    pub fn follow(&mut self, path: &RepoPath, old: &TreeView, new: &TreeView) -> Result<RepoPath> {
        if file_in(new, path)?.is_some() || file_in(old, path)?.is_none() {
            return Ok(path.clone());
        }
        let moves = match self.cache.entry([old.id(), new.id()]) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let changes = self.repo.summarise(old.id(), new.id())?.into_iter();
                let moves = changes
                    .filter(|change| !self.paths.contains(&change.path))
                    .filter_map(|change| Some((change.from?, change.path)));
                place.insert(moves.collect())
            }
        };
        Ok(moves.get(path).unwrap_or(path).clone())
    }
}

/// Maps the last name of each file that is renamed between `trees` to its earlier names.
pub(super) fn former_names(
    repo: &Repo,
    trees: &[TreeView],
) -> Result<BTreeMap<RepoPath, Vec<RepoPath>>> {
    let mut names = BTreeMap::<RepoPath, Vec<RepoPath>>::new();
    for pair in trees.windows(2) {
        for change in repo.summarise(pair[0].id(), pair[1].id())? {
            if let Some(from) = change.from {
                let mut former = names.remove(&from).unwrap_or_default();
                former.push(from);
                names.insert(change.path, former);
            }
        }
    }
    Ok(names)
}
