//! Ignore files in git's syntax, read folder by folder as they are needed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use bstr::ByteSlice;
use gix::glob::pattern::Case;
use gix::ignore::Search;

use super::tree::TreeView;
use super::{Repo, RepoError, Result};
use crate::domain::path::RepoPath;
use crate::domain::text;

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
        let global = self.user_file("core.excludesFile", "ignore");
        let mut buffer = Vec::new();
        let lists =
            Search::from_git_dir(&self.common_dir, global, &mut buffer, Default::default())?;
        Ok(self.ignore_rules(GITIGNORE, Some(tree), vec![(0, Rc::new(lists))]))
    }

    pub(super) fn ftlignore<'r>(&'r self, tree: Option<Rc<TreeView<'r>>>) -> IgnoreRules<'r> {
        let head = self
            .is_sparse()
            .then(|| self.tree_of(self.head).ok())
            .flatten();
        IgnoreRules {
            unseen: head.map(|head| Rc::new(self.view(head))),
            ..self.ignore_rules(FTLIGNORE, tree, Vec::new())
        }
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
        let (top, mut unseen_below) = (self.top.append(folder), self.unseen_below.clone());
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
        (self.chains.borrow_mut()).insert(folder.clone(), chain.clone());
        Ok(chain)
    }

    /// An ignore file that is itself ignored is in no tree, so the disk is asked as well.
    fn read(&self, path: &RepoPath) -> Result<Option<Vec<u8>>> {
        let read_from = |tree: &Option<Rc<TreeView>>| -> Result<Option<Vec<u8>>> {
            let slot = tree.as_ref().map_or(Ok(None), |tree| tree.get(path))?;
            let file = slot.filter(|slot| slot.is_file());
            file.map(|slot| self.repo.read_blob(slot.id)).transpose()
        };
        if let Some(content) = read_from(&self.tree)? {
            return Ok(Some(content));
        }
        let place = self.repo.on_disk(path);
        match self.reads_disk && place.is_file() {
            true => (std::fs::read(place).map(Some)).map_err(RepoError::file(path)),
            false => Ok(read_from(&self.unseen)?.or_else(|| self.unseen_below.get(path).cloned())),
        }
    }
}
