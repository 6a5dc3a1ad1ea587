//! Chooses some of a patch's files, by paths that are written as for a git command.

use std::collections::HashSet;
use std::ffi::OsStr;

use gix::ObjectId;
use gix::pathspec::{Defaults, Search};

use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::ChangedPath;

use crate::{Repo, Result};

/// Files, folders and patterns as git reads them: relative to the current folder, with `:/` for the
/// top of the repository and `:!` to leave something out.
pub struct Pathspecs(Search);

impl Pathspecs {
    /// Whether the changed file matches, under either name if it was renamed.
    pub fn match_change(&mut self, change: &ChangedPath) -> bool {
        let mut names = [&change.path].into_iter().chain(&change.from);
        names.any(|name| self.match_file(name))
    }

    fn match_file(&mut self, path: &RepoPath) -> bool {
        let has_attributes = &mut |_: &_, _, _, _: &mut _| false;
        self.0
            .pattern_matching_relative_path(path.as_bstr(), Some(false), has_attributes)
            .is_some_and(|found| !found.is_excluded())
    }
}

impl Repo {
    /// Reads what the user typed. Returns None if a path is malformed, or lies outside the
    /// repository.
    pub fn pathspecs(&self, typed: &[impl AsRef<OsStr>]) -> Option<Pathspecs> {
        let mut patterns = Vec::new();
        for one in typed {
            let bytes = one.as_ref().as_encoded_bytes();
            patterns.push(gix::pathspec::parse(bytes, Defaults::default()).ok()?);
        }
        let search = Search::from_specs(patterns, Some(self.prefix().as_path()), self.root());
        search.ok().map(Pathspecs)
    }

    /// Writes `old` with only the `chosen` ones of the changes that lead to `new`.
    pub fn tree_with_only(
        &self,
        old: ObjectId,
        new: ObjectId,
        chosen: &[ChangedPath],
    ) -> Result<ObjectId> {
        let paths: HashSet<_> = chosen
            .iter()
            .flat_map(|change| [&change.path].into_iter().chain(&change.from))
            .collect();
        let mut differences = self.diff(old, new)?;
        differences.retain(|file| paths.contains(&file.path));
        let edits = differences.into_iter().map(|file| (file.path, file.new));
        self.edit(old, &edits.collect())
    }
}
