//! Ignore files in git's syntax, read folder by folder as they are needed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use bstr::ByteSlice;
use gix::glob::pattern::Case;
use gix::ignore::Search;

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::text;

use crate::tree::TreeView;
use crate::{Repo, RepoError, Result};

const GITIGNORE: &str = ".gitignore";
pub const FTLIGNORE: &str = ".ftlignore";

/// The pattern lists that apply in one folder, outermost first. Each comes with the number of bytes
/// to drop from a path to make it relative to that list's folder.
type Chain = Rc<Vec<(usize, Rc<Search>)>>;

/// The rules of all the `.gitignore` files, or all the `.ftlignore` files, of a repository.
pub struct IgnoreRules<'r> {
    repo: &'r Repo,
    file_name: &'static str,
    /// A tree whose ignore files are preferred to those on disk, which may have changed since.
    tree: Option<Rc<TreeView<'r>>>,
    reads_disk: bool,
    /// Contents to use instead of the ignore files at these paths.
    replaced: HashMap<RepoPath, Vec<u8>>,
    /// HEAD's tree, for the ignore files that a sparse checkout keeps off the disk.
    sparse_head: Option<Rc<TreeView<'r>>>,
    /// The ignore files of submodules that have a sparse checkout, by their paths.
    sparse_submodule_files: HashMap<RepoPath, Vec<u8>>,
    /// The lists that apply to the whole repository, such as `info/exclude`.
    outermost: Chain,
    chains: RefCell<HashMap<RepoPath, Chain>>,
    case: Case,
    /// The folder that the paths given to these rules are relative to: the root, or a submodule.
    top: RepoPath,
}

impl Repo {
    /// Returns git's ignore rules, with the ignore files in `tree` preferred to those on disk.
    pub(super) fn gitignore<'r>(&'r self, tree: Rc<TreeView<'r>>) -> Result<IgnoreRules<'r>> {
        let outermost = self.repository_rules(&HashMap::new())?;
        Ok(self.ignore_rules(GITIGNORE, Some(tree), outermost))
    }

    /// Returns git's ignore rules for the working tree, as if the `replaced` files held these
    /// contents.
    pub(super) fn gitignore_on_disk(
        &self,
        replaced: HashMap<RepoPath, Vec<u8>>,
    ) -> Result<IgnoreRules<'_>> {
        let outermost = self.repository_rules(&replaced)?;
        Ok(IgnoreRules {
            replaced,
            sparse_head: self.sparse_head(),
            ..self.ignore_rules(GITIGNORE, None, outermost)
        })
    }

    /// Returns the ignore files that apply to the whole repository, weakest first. They need not
    /// exist.
    pub(super) fn repository_ignore_files(&self) -> impl Iterator<Item = PathBuf> {
        let global = self.user_git_file("core.excludesFile", "ignore");
        global
            .into_iter()
            .chain([self.common_dir.join("info/exclude")])
    }

    fn repository_rules(
        &self,
        replaced: &HashMap<RepoPath, Vec<u8>>,
    ) -> Result<Vec<(usize, Rc<Search>)>> {
        let mut lists = Search::default();
        for file in self.repository_ignore_files() {
            let replacement = replaced
                .iter()
                .find(|(path, _)| self.relative(&file).as_ref() == Some(path));
            let content = match replacement {
                Some((_, content)) => content.clone(),
                None if file.is_file() => std::fs::read(&file).at(&file)?,
                None => continue,
            };
            lists.add_patterns_buffer(&content, file, None, Default::default())?;
        }
        Ok(vec![(0, Rc::new(lists))])
    }

    /// If git would read `path` as its folder's `.gitignore`, returns that file's path in the usual
    /// spelling.
    pub(super) fn as_gitignore(&self, path: &RepoPath) -> Option<RepoPath> {
        let is_gitignore = path.name() == GITIGNORE.as_bytes()
            || (path.name().eq_ignore_ascii_case(GITIGNORE.as_bytes())
                && self.setting_is_on("core.ignoreCase", false));
        if !is_gitignore {
            return None;
        }
        path.parent().join(GITIGNORE).ok()
    }

    /// Returns the rules of `.ftlignore`, with the ignore files in `tree` preferred to those on
    /// disk.
    pub(super) fn ftlignore<'r>(&'r self, tree: Option<Rc<TreeView<'r>>>) -> IgnoreRules<'r> {
        IgnoreRules {
            sparse_head: self.sparse_head(),
            ..self.ignore_rules(FTLIGNORE, tree, Vec::new())
        }
    }

    fn sparse_head(&self) -> Option<Rc<TreeView<'_>>> {
        if !self.is_sparse() {
            return None;
        }
        let head = self.tree_of(self.head).ok()?;
        Some(Rc::new(self.view(head)))
    }

    /// Returns the `.gitignore` and the `.ftlignore` rules of `tree` alone, which are the same on
    /// every machine.
    pub(super) fn committed_rules<'r>(&'r self, tree: Rc<TreeView<'r>>) -> [IgnoreRules<'r>; 2] {
        [GITIGNORE, FTLIGNORE].map(|name| IgnoreRules {
            reads_disk: false,
            case: Case::Sensitive,
            ..self.ignore_rules(name, Some(tree.clone()), Vec::new())
        })
    }

    fn ignore_rules<'r>(
        &'r self,
        file_name: &'static str,
        tree: Option<Rc<TreeView<'r>>>,
        outermost: Vec<(usize, Rc<Search>)>,
    ) -> IgnoreRules<'r> {
        let folds_case = self.setting_is_on("core.ignoreCase", false);
        IgnoreRules {
            repo: self,
            file_name,
            tree,
            reads_disk: true,
            replaced: HashMap::new(),
            sparse_head: None,
            sparse_submodule_files: HashMap::new(),
            outermost: Rc::new(outermost),
            chains: RefCell::default(),
            top: RepoPath::root(),
            case: if folds_case {
                Case::Fold
            } else {
                Case::Sensitive
            },
        }
    }
}

impl IgnoreRules<'_> {
    /// Returns the same rules, for paths that are relative to the `submodule` at `folder`.
    pub fn within(&self, folder: &RepoPath, submodule: &Repo) -> Result<Self> {
        let top = self.top.append(folder);
        let mut sparse_submodule_files = self.sparse_submodule_files.clone();
        if submodule.is_sparse() {
            let head = submodule.tree_of(submodule.head)?;
            submodule.walk(head, &top, &mut |path, slot| {
                if slot.is_file() && path.name() == self.file_name.as_bytes() {
                    sparse_submodule_files.insert(path.clone(), submodule.read_blob(slot.id)?);
                }
                Ok(true)
            })?;
        }
        Ok(Self {
            sparse_submodule_files,
            replaced: self.replaced.clone(),
            tree: self.tree.clone(),
            sparse_head: self.sparse_head.clone(),
            outermost: self.outermost.clone(),
            chains: RefCell::default(),
            top,
            ..*self
        })
    }

    /// Whether any ignore file applies to the names in `folder`.
    pub fn has_rules_in(&self, folder: &RepoPath) -> Result<bool> {
        Ok(!self.chain(&self.top.append(folder))?.is_empty())
    }

    /// Whether the rules match `path` itself, whatever they say of the folders above it.
    pub fn matches(&self, path: &RepoPath, is_folder: bool) -> Result<bool> {
        let path = self.top.append(path);
        let chain = self.chain(&path.parent())?;
        let verdict = chain.iter().rev().find_map(|(skip, list)| {
            let rest = path.as_bytes()[*skip..].as_bstr();
            let found = list.pattern_matching_relative_path(rest, Some(is_folder), self.case)?;
            Some(!found.pattern.is_negative())
        });
        Ok(verdict.unwrap_or(false))
    }

    /// Whether the rules match the file at `path` or a folder above it.
    pub fn covers(&self, path: &RepoPath) -> Result<bool> {
        for folder in path.ancestors() {
            if self.matches(&folder, true)? {
                return Ok(true);
            }
        }
        self.matches(path, false)
    }

    fn chain(&self, folder: &RepoPath) -> Result<Chain> {
        if let Some(chain) = self.chains.borrow().get(folder) {
            return Ok(chain.clone());
        }
        let (mut chain, skip) = if folder.is_root() {
            (self.outermost.clone(), 0)
        } else {
            (self.chain(&folder.parent())?, folder.as_bytes().len() + 1)
        };
        if let Some(mut content) = self.read(&folder.join(self.file_name)?)? {
            // A `.gitignore` must mean what it means to git, which takes it as bytes.
            if self.file_name == FTLIGNORE {
                content = text::decode(&content).into_owned().into();
            }
            let mut list = Search::default();
            list.add_patterns_buffer(&content, self.file_name, None, Default::default())?;
            Rc::make_mut(&mut chain).push((skip, Rc::new(list)));
        }
        self.chains
            .borrow_mut()
            .insert(folder.clone(), chain.clone());
        Ok(chain)
    }

    /// Reads the ignore file at `path`. One that is itself ignored is in no tree, so this looks on
    /// disk as well.
    fn read(&self, path: &RepoPath) -> Result<Option<Vec<u8>>> {
        let read_from = |tree: &Option<Rc<TreeView>>| -> Result<Option<Vec<u8>>> {
            let slot = tree.as_ref().map_or(Ok(None), |tree| tree.get(path))?;
            let file = slot.filter(|slot| slot.is_file());
            file.map(|slot| self.repo.read_blob(slot.id)).transpose()
        };
        if let Some(content) = self.replaced.get(path) {
            return Ok(Some(content.clone()));
        }
        if let Some(content) = read_from(&self.tree)? {
            return Ok(Some(content));
        }
        let disk_path = self.repo.on_disk(path);
        // Git does not follow a link to its ignore file.
        let is_followed = || self.file_name == FTLIGNORE || !disk_path.is_symlink();
        if self.reads_disk && disk_path.is_file() && is_followed() {
            return std::fs::read(disk_path)
                .map(Some)
                .map_err(RepoError::file(path));
        }
        Ok(
            read_from(&self.sparse_head)?
                .or_else(|| self.sparse_submodule_files.get(path).cloned()),
        )
    }
}
