//! The `.gitignore` files of projects that a task starts, which withhold their own build output.
//!
//! These are the only rules that come from a patch. They can only withhold more, and only new
//! files.

use std::collections::{HashMap, HashSet};
use std::io;

use bstr::ByteSlice;
use gix::glob::pattern::Case;
use gix::ignore::Search;

use crate::domain::change::{BaseTree, Node};
use crate::domain::path::RepoPath;

/// A folder with only these, and files whose names start with a dot, holds no project yet.
const STARTER_FILES: [&str; 4] = ["readme", "license", "licence", "copying"];

/// The ignore rules of the projects that a task has started.
#[derive(Default)]
pub struct NewProjects {
    /// The rules, by the folder that holds their ignore file.
    rules: HashMap<RepoPath, Search>,
    /// The names in the paths that the task deleted. A moved project keeps the files that it
    /// tracked in spite of its rules.
    moved_names: HashSet<Vec<u8>>,
}

impl NewProjects {
    pub fn add(&mut self, folder: RepoPath, gitignore: &[u8]) -> io::Result<()> {
        let mut rules = Search::default();
        rules
            .add_patterns_buffer(gitignore, ".gitignore", None, Default::default())
            .map_err(io::Error::other)?;
        self.rules.insert(folder, rules);
        Ok(())
    }

    pub fn note_deleted(&mut self, path: &RepoPath) {
        self.moved_names.extend(path.components().map(Vec::from));
    }

    /// Whether the rules match `path` itself. The nearest ignore file decides.
    pub fn ignore(&self, path: &RepoPath, is_folder: bool) -> bool {
        if self.rules.is_empty() || self.moved_names.contains(path.name()) {
            return false;
        }
        let folders: Vec<_> = [RepoPath::root()]
            .into_iter()
            .chain(path.ancestors())
            .collect();
        let verdict = folders.iter().rev().find_map(|folder| {
            let rules = self.rules.get(folder)?;
            let rest = path.below(folder)?;
            let found = rules.pattern_matching_relative_path(
                rest.as_bstr(),
                Some(is_folder),
                Case::Sensitive,
            )?;
            Some(!found.pattern.is_negative())
        });
        verdict.unwrap_or(false)
    }
}

/// Whether `folder` held no project and no ignore file before the task.
pub fn has_no_project(base: &dyn BaseTree, folder: &RepoPath) -> io::Result<bool> {
    Ok(base.list(folder)?.iter().all(|(name, node)| {
        let name = name.to_ascii_lowercase();
        let is_starter = STARTER_FILES
            .iter()
            .any(|start| name.starts_with_str(start));
        name != b".gitignore" && (name.starts_with(b".") || is_starter && *node == Node::File)
    }))
}
