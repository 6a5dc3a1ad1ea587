//! Submodules as the user has them checked out, for the agent to read.
//!
//! A snapshot holds only their commits' ids. Their files go in a layer of their own, with no git,
//! and their secrets are masked or left out as the project's are.

use std::collections::BTreeSet;

use gix::ObjectId;
use sha2::{Digest, Sha256};

use ftl_core::domain::layer::{LayerItem, Sink};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::LeftOut;

use crate::ignore::IgnoreRules;
use crate::snapshot::{CapturedTree, MaskedFile, Purpose, SecretScreen, WorktreeSurvey};
use crate::{Repo, RepoError, Result};

/// One submodule that a survey has found.
pub(super) struct Submodule<'r> {
    /// Its path in the repository that holds it.
    pub path: RepoPath,
    /// Its own repository and survey, or None if it is not checked out.
    pub checkout: Option<(Repo, WorktreeSurvey<'r>)>,
}

/// The submodules at every depth, each before those that it holds.
#[derive(Default)]
pub struct Submodules {
    trees: Vec<(RepoPath, Repo, ObjectId)>,
    pub(super) left_out: Vec<LeftOut>,
    pub(super) masked: Vec<MaskedFile>,
    /// The submodules that are not checked out.
    pub(super) empty: Vec<RepoPath>,
}

impl Repo {
    pub(super) fn survey_submodules<'r>(
        &self,
        paths: impl IntoIterator<Item = RepoPath>,
        ftlignore: &IgnoreRules<'r>,
    ) -> Result<Vec<Submodule<'r>>> {
        let mut submodules = Vec::new();
        for path in paths {
            if ftlignore.covers(&path)? || ftlignore.matches(&path, true)? {
                continue;
            }
            let checkout = match self.submodule_at(&path)? {
                None => None,
                Some(repo) => {
                    let survey = repo.survey_under(ftlignore.within(&path, &repo)?)?;
                    Some((repo, survey))
                }
            };
            submodules.push(Submodule { path, checkout });
        }
        Ok(submodules)
    }

    /// Opens the submodule at `path`. Returns None if it is not checked out.
    pub(super) fn submodule_at(&self, path: &RepoPath) -> Result<Option<Self>> {
        let disk_path = self.on_disk(path);
        let is_here =
            self.relative(&disk_path).as_ref() == Some(path) && disk_path.join(".git").exists();
        let open = || {
            let mut repo = Self::discover(Some(&disk_path))?;
            // Its masks are never filled in, so they are kept apart.
            repo.mask_store = self
                .mask_store
                .as_ref()
                .map(|folder| folder.join("submodules"));
            Ok(repo)
        };
        is_here.then(open).transpose()
    }

    /// Reads the current files of the submodules at `paths`.
    pub fn submodules(&self, paths: Vec<RepoPath>, screen: &SecretScreen) -> Result<Submodules> {
        let surveyed = self.survey_submodules(paths, &self.ftlignore(None))?;
        Submodules::gather(&surveyed, screen)
    }
}

impl Submodules {
    pub(super) fn gather(surveyed: &[Submodule], screen: &SecretScreen) -> Result<Self> {
        let mut all = Self::default();
        all.add(surveyed, &RepoPath::root(), screen)?;
        Ok(all)
    }

    fn add(
        &mut self,
        surveyed: &[Submodule],
        above: &RepoPath,
        screen: &SecretScreen,
    ) -> Result<()> {
        for Submodule { path, checkout } in surveyed {
            let top = above.append(path);
            let Some((repo, survey)) = checkout else {
                self.empty.push(top);
                continue;
            };
            let ftl_home = screen.ftl_home.as_ref().and_then(|home| home.below(&top));
            let own_screen = SecretScreen {
                ftl_home,
                ..*screen
            };
            let CapturedTree {
                tree,
                left_out,
                masked,
                ..
            } = repo.gather(survey, &own_screen, Purpose::Sandbox)?;
            self.left_out
                .extend(left_out.into_iter().map(|file| LeftOut {
                    path: top.append(&file.path),
                    ..file
                }));
            self.masked
                .extend(masked.into_iter().map(|file| MaskedFile {
                    path: top.append(&file.path),
                    ..file
                }));
            self.trees.push((top.clone(), repo.clone(), tree));
            self.add(&survey.submodules, &top, screen)?;
        }
        Ok(())
    }

    /// Returns a digest of all that the layer depends on, or None if no submodule is checked out.
    pub fn key(&self, screen: &SecretScreen) -> Option<String> {
        let mut digest = Sha256::new_with_prefix(screen.known.digest());
        for (top, repo, tree) in &self.trees {
            digest.update(format!("{top}\0{tree} {}", repo.checkout_settings_digest()));
        }
        (!self.trees.is_empty()).then(|| hex::encode(&digest.finalize()[..12]))
    }

    /// Sends `sink` the files of all the submodules. Returns the committed files that were left out
    /// and the paths of those that were masked, which are known only once all have been read.
    pub fn check_out(
        &self,
        screen: &SecretScreen,
        sink: Sink,
    ) -> Result<(Vec<LeftOut>, Vec<RepoPath>)> {
        let mut made = BTreeSet::new();
        let mut left_out = Vec::new();
        let mut masked = Vec::new();
        for (number, (top, repo, tree)) in self.trees.iter().enumerate() {
            let mut earlier = self.trees[..number].iter();
            if !earlier.any(|(outer, ..)| top.is_within(outer)) {
                for folder in top.ancestors().chain([top.clone()]) {
                    if made.insert(folder.clone()) {
                        sink(&folder, LayerItem::Folder).map_err(RepoError::file(&folder))?;
                    }
                }
            }
            let own_screen = SecretScreen {
                clean_tree: None,
                ftl_home: None,
                known: screen.known,
            };
            let screened = repo.screen_secrets(CapturedTree::of_tree(*tree), &own_screen)?;
            left_out.extend(screened.left_out.into_iter().map(|file| LeftOut {
                path: top.append(&file.path),
                ..file
            }));
            masked.extend(screened.masked.iter().map(|file| top.append(&file.path)));
            let tree = screened.tree;
            repo.check_out_files(tree, &|path, item| sink(&top.append(path), item))?;
        }
        Ok((left_out, masked))
    }
}
