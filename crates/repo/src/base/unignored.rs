//! Finds the user's ignored files that a change to the ignore rules would show to git.
//!
//! Such a file would enter the next snapshot, and the user's next `git add --all`.

use std::collections::{HashMap, HashSet};
use std::{fs, io};

use bstr::ByteSlice;

use ftl_core::domain::change::{Change, Entry, Unignored};
use ftl_core::domain::path::RepoPath;

use crate::ignore::IgnoreRules;
use crate::tree::TreeView;
use crate::{Repo, RepoError, Result, is_absent};

/// If a folder stops being ignored and has more files than this, the folder is listed instead of
/// them.
const MAX_NAMED_IN_FOLDER: usize = 5;

/// Compares what git ignores on disk now with what it would ignore after a change.
struct UnignoredSearch<'a> {
    repo: &'a Repo,
    now: IgnoreRules<'a>,
    later: IgnoreRules<'a>,
    /// Git sees the files in these trees whatever the rules say.
    tracked: [&'a TreeView<'a>; 2],
}

impl Repo {
    /// Returns the ignored files that git would see once `changes` are made to `base`. The disk is
    /// read only if one of the changes loosens a rule.
    pub(super) fn unignored_by(
        &self,
        base: &TreeView,
        changes: &[&Change],
    ) -> Result<Vec<Unignored>> {
        let repository_wide: Vec<_> = self
            .repository_ignore_files()
            .filter_map(|file| self.relative(&file))
            .collect();
        let mut replaced = HashMap::new();
        let mut loosened = Vec::new();
        for change in changes {
            let (file, folder) = if repository_wide.contains(&change.path) {
                (change.path.clone(), RepoPath::root())
            } else if let Some(file) = self.as_gitignore(&change.path) {
                (file, change.path.parent())
            } else {
                continue;
            };
            let old = rules_in(&change.old);
            let new = rules_in(&change.new);
            if !only_adds_rules(&old, &new) {
                loosened.push((&change.path, folder));
            }
            replaced.insert(file.clone(), self.with_later_edits(&file, change));
        }
        if loosened.is_empty() {
            return Ok(Vec::new());
        }

        let head = self.view(self.tree_of(self.head)?);
        let search = UnignoredSearch {
            repo: self,
            now: self.gitignore_on_disk(HashMap::new())?,
            later: self.gitignore_on_disk(replaced)?,
            tracked: [base, &head],
        };
        let mut found = Vec::new();
        for (ignore_file, folder) in loosened {
            let names = search.names_below(&folder)?;
            if !names.is_empty() {
                found.push(Unignored {
                    ignore_file: ignore_file.clone(),
                    names,
                });
            }
        }
        Ok(found)
    }

    /// Returns the rules that `file` will hold once `change` is merged with the user's later edits.
    /// The user's new rules come first, where they are weakest, so that the real merge ignores no
    /// less than this does.
    fn with_later_edits(&self, file: &RepoPath, change: &Change) -> Vec<u8> {
        if !matches!(change.new, Some(Entry::File { .. })) {
            return Vec::new();
        }
        let content = fs::read(self.on_disk(file)).unwrap_or_default();
        let on_disk = rule_lines(&content);
        let still_there: HashSet<_> = on_disk.iter().copied().collect();
        let old: HashSet<_> = rules_in(&change.old).into_iter().collect();
        let added_by_user = on_disk.iter().copied().filter(|rule| !old.contains(rule));
        let from_change = rules_in(&change.new)
            .into_iter()
            .filter(|rule| still_there.contains(rule) || !old.contains(rule));
        // The empty first line keeps a later rule's byte-order mark from being dropped.
        let lines = [&b""[..]].into_iter().chain(added_by_user);
        bstr::join("\n", lines.chain(from_change))
    }
}

/// Returns the rules in an ignore file. A link has none, because git does not follow it.
fn rules_in(entry: &Option<Entry>) -> Vec<&[u8]> {
    match entry {
        Some(Entry::File { content, .. }) => rule_lines(content),
        _ => Vec::new(),
    }
}

fn rule_lines(content: &[u8]) -> Vec<&[u8]> {
    let content = content
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(content);
    let is_rule = |line: &&[u8]| !line.is_empty() && !line.starts_with(b"#");
    content.lines().filter(is_rule).collect()
}

/// Whether every old rule stays, in order, and no added rule is a negation.
fn only_adds_rules(old: &[&[u8]], new: &[&[u8]]) -> bool {
    let mut old = old.iter().peekable();
    let adds_no_negation = new
        .iter()
        .all(|rule| old.next_if_eq(&rule).is_some() || !rule.starts_with(b"!"));
    adds_no_negation && old.next().is_none()
}

impl UnignoredSearch<'_> {
    /// Returns the paths below `folder` that would stop being ignored, shallowest first. A folder's
    /// name ends in `/`.
    fn names_below(&self, folder: &RepoPath) -> Result<Vec<String>> {
        let mut is_ignored_now = false;
        for ancestor in folder.ancestors().chain([folder.clone()]) {
            if ancestor.is_root() {
                continue;
            }
            if self.later.matches(&ancestor, true)? || self.repo.on_disk(&ancestor).is_symlink() {
                return Ok(Vec::new());
            }
            is_ignored_now |= self.now.matches(&ancestor, true)?;
        }
        let mut names = Vec::new();
        self.visit(folder, is_ignored_now, &mut names)?;
        names.sort_by_cached_key(|name| {
            let depth = name.trim_end_matches('/').matches('/').count();
            (depth, name.clone())
        });
        Ok(names)
    }

    /// Adds to `names` the paths in `folder` that would stop being ignored. If the folder itself is
    /// ignored and has too many, it adds the folder instead.
    fn visit(
        &self,
        folder: &RepoPath,
        is_ignored_now: bool,
        names: &mut Vec<String>,
    ) -> Result<()> {
        let start = names.len();
        for (path, kind) in self.entries(folder)? {
            let is_folder = kind.is_dir();
            if self.later.matches(&path, is_folder)? {
                continue;
            }
            let is_hidden = is_ignored_now || self.now.matches(&path, is_folder)?;
            // Git shows a repository inside this one as a single entry.
            if is_folder && !self.repo.on_disk(&path).join(".git").exists() {
                self.visit(&path, is_hidden, names)?;
            } else if is_hidden && !self.is_tracked(&path)? {
                names.push(format!("{path}{}", if is_folder { "/" } else { "" }));
            }
            let is_full = names.len() > start + MAX_NAMED_IN_FOLDER;
            if is_ignored_now && is_full {
                names.truncate(start);
                names.push(format!("{folder}/"));
                break;
            }
        }
        Ok(())
    }

    /// Returns the files, links and folders that git could see in `folder`.
    fn entries(&self, folder: &RepoPath) -> Result<Vec<(RepoPath, fs::FileType)>> {
        let listing = match fs::read_dir(self.repo.on_disk(folder)) {
            Err(error) if is_absent(&error) || error.kind() == io::ErrorKind::PermissionDenied => {
                return Ok(Vec::new());
            }
            other => other.map_err(RepoError::file(folder))?,
        };
        let mut entries = Vec::new();
        for entry in listing {
            let entry = entry.map_err(RepoError::file(folder))?;
            let kind = entry.file_type().map_err(RepoError::file(folder))?;
            let name = entry.file_name();
            if name != ".git" && (kind.is_dir() || kind.is_file() || kind.is_symlink()) {
                entries.push((folder.join(name.as_encoded_bytes())?, kind));
            }
        }
        Ok(entries)
    }

    fn is_tracked(&self, path: &RepoPath) -> Result<bool> {
        for tree in self.tracked {
            if tree.get(path)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
