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

/// The lists that bear on one folder, each with the length of its own folder's path. Nearest last.
type Chain = Rc<Vec<(usize, Rc<Search>)>>;

pub struct IgnoreRules<'r> {
    repo: &'r Repo,
    file_name: &'static str,
    /// Preferred to the working tree, which may have moved on.
    tree: Option<Rc<TreeView<'r>>>,
    reads_disk: bool,
    /// Contents that stand in for the files at these paths.
    replaced: HashMap<RepoPath, Vec<u8>>,
    /// HEAD's tree, for the lists that a sparse checkout keeps off the disk.
    unseen: Option<Rc<TreeView<'r>>>,
    /// The same lists of submodules, by their paths.
    unseen_below: HashMap<RepoPath, Vec<u8>>,
    outermost: Chain,
    chains: RefCell<HashMap<RepoPath, Chain>>,
    case: Case,
    /// The folder that the paths asked about are in.
    top: RepoPath,
}

impl Repo {
    pub(super) fn gitignore<'r>(&'r self, tree: Rc<TreeView<'r>>) -> Result<IgnoreRules<'r>> {
        let outermost = self.repository_rules(&HashMap::new())?;
        Ok(self.ignore_rules(GITIGNORE, Some(tree), outermost))
    }

    /// Git's rules for the working tree, were the `replaced` files to hold these contents.
    pub(super) fn gitignore_on_disk(
        &self,
        replaced: HashMap<RepoPath, Vec<u8>>,
    ) -> Result<IgnoreRules<'_>> {
        let outermost = self.repository_rules(&replaced)?;
        Ok(IgnoreRules {
            replaced,
            unseen: self.sparse_head(),
            ..self.ignore_rules(GITIGNORE, None, outermost)
        })
    }

    /// The ignore files that bear on the whole repository, weakest first. They need not exist.
    pub(super) fn repository_ignore_files(&self) -> impl Iterator<Item = PathBuf> {
        let global = self.user_file("core.excludesFile", "ignore");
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

    /// The path that git reads a folder's ignore file by, if `path` is that file.
    pub(super) fn as_gitignore(&self, path: &RepoPath) -> Option<RepoPath> {
        let is_gitignore = path.name() == GITIGNORE.as_bytes()
            || path.name().eq_ignore_ascii_case(GITIGNORE.as_bytes())
                && self.setting_is_on("core.ignoreCase", false);
        is_gitignore.then(|| path.parent().join(GITIGNORE).ok())?
    }

    pub(super) fn ftlignore<'r>(&'r self, tree: Option<Rc<TreeView<'r>>>) -> IgnoreRules<'r> {
        IgnoreRules {
            unseen: self.sparse_head(),
            ..self.ignore_rules(FTLIGNORE, tree, Vec::new())
        }
    }

    fn sparse_head(&self) -> Option<Rc<TreeView<'_>>> {
        let head = self.is_sparse().then(|| self.tree_of(self.head).ok())??;
        Some(Rc::new(self.view(head)))
    }

    /// The rules of both kinds in `tree` alone, which are the same on every machine.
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
            unseen: None,
            unseen_below: HashMap::new(),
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
    /// The same rules, for paths as the `submodule` at `folder` knows them.
    pub fn within(&self, folder: &RepoPath, submodule: &Repo) -> Result<Self> {
        let top = self.top.append(folder);
        let mut unseen_below = self.unseen_below.clone();
        if submodule.is_sparse() {
            submodule.walk(
                submodule.tree_of(submodule.head)?,
                &top,
                &mut |path, slot| {
                    if slot.is_file() && path.name() == self.file_name.as_bytes() {
                        unseen_below.insert(path.clone(), submodule.read_blob(slot.id)?);
                    }
                    Ok(true)
                },
            )?;
        }
        Ok(Self {
            unseen_below,
            replaced: self.replaced.clone(),
            tree: self.tree.clone(),
            unseen: self.unseen.clone(),
            outermost: self.outermost.clone(),
            chains: RefCell::default(),
            top,
            ..*self
        })
    }

    /// Whether any rule bears on the names in `folder`.
    pub fn apply_in(&self, folder: &RepoPath) -> Result<bool> {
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

    /// An ignore file that is itself ignored is in no tree, so the disk is asked as well.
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
        let place = self.repo.on_disk(path);
        // Git does not follow a link to its ignore file.
        let is_followed = || self.file_name == FTLIGNORE || !place.is_symlink();
        if self.reads_disk && place.is_file() && is_followed() {
            return std::fs::read(place)
                .map(Some)
                .map_err(RepoError::file(path));
        }
        Ok(read_from(&self.unseen)?.or_else(|| self.unseen_below.get(path).cloned()))
    }
}
