//! Submodules as the user has them checked out, for the agent to read.
//!
//! A snapshot holds only their commits' ids. Their files go in a layer of their own, with no git,
//! and pass the same screen as the project's.

use std::collections::BTreeSet;

use gix::ObjectId;
use sha2::{Digest, Sha256};

use ftl_core::domain::layer::{Item, Sink};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::LeftOut;

use crate::ignore::IgnoreRules;
use crate::snapshot::{Captured, Masked, Reader, Screen, Survey};
use crate::{Repo, RepoError, Result};

pub(super) struct Submodule<'r> {
    /// In the repository that holds it.
    pub path: RepoPath,
    /// None if it is not checked out.
    pub checkout: Option<(Repo, Survey<'r>)>,
}

/// The submodules at every depth, each before those that it holds.
#[derive(Default)]
pub struct Submodules {
    trees: Vec<(RepoPath, Repo, ObjectId)>,
    pub(super) left_out: Vec<LeftOut>,
    pub(super) masked: Vec<Masked>,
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

    /// None if it is not checked out.
    pub(super) fn submodule_at(&self, path: &RepoPath) -> Result<Option<Self>> {
        let place = self.on_disk(path);
        let is_here = self.relative(&place).as_ref() == Some(path) && place.join(".git").exists();
        let open = || {
            let mut repo = Self::discover(Some(&place))?;
            // Its masks are never filled in, so they are kept apart.
            repo.mask_store = self
                .mask_store
                .as_ref()
                .map(|folder| folder.join("submodules"));
            Ok(repo)
        };
        is_here.then(open).transpose()
    }

    /// The submodules at `paths`, as they are now.
    pub fn submodules(&self, paths: Vec<RepoPath>, screen: &Screen) -> Result<Submodules> {
        let surveyed = self.survey_submodules(paths, &self.ftlignore(None))?;
        Submodules::gather(&surveyed, screen)
    }
}

impl Submodules {
    pub(super) fn gather(surveyed: &[Submodule], screen: &Screen) -> Result<Self> {
        let mut all = Self::default();
        all.add(surveyed, &RepoPath::root(), screen)?;
        Ok(all)
    }

    fn add(&mut self, surveyed: &[Submodule], above: &RepoPath, screen: &Screen) -> Result<()> {
        for Submodule { path, checkout } in surveyed {
            let top = above.append(path);
            let Some((repo, survey)) = checkout else {
                self.empty.push(top);
                continue;
            };
            let ftl_home = screen.ftl_home.as_ref().and_then(|home| home.below(&top));
            let Captured {
                tree,
                left_out,
                masked,
                ..
            } = repo.gather(
                survey,
                &Screen {
                    ftl_home,
                    ..*screen
                },
                Reader::Sandbox,
            )?;
            self.left_out
                .extend(left_out.into_iter().map(|file| LeftOut {
                    path: top.append(&file.path),
                    ..file
                }));
            self.masked.extend(masked.into_iter().map(|file| Masked {
                path: top.append(&file.path),
                ..file
            }));
            self.trees.push((top.clone(), repo.clone(), tree));
            self.add(&survey.submodules, &top, screen)?;
        }
        Ok(())
    }

    /// Stands for all that the layer depends on. None if there is nothing to show.
    pub fn key(&self, screen: &Screen) -> Option<String> {
        let mut digest = Sha256::new_with_prefix(screen.known.digest());
        for (top, repo, tree) in &self.trees {
            digest.update(format!("{top}\0{tree} {}", repo.checkout_flavour()));
        }
        (!self.trees.is_empty()).then(|| hex::encode(&digest.finalize()[..12]))
    }

    /// Returns the committed files that stayed out and those with masks, which takes reading them all.
    pub fn check_out(&self, screen: &Screen, sink: Sink) -> Result<(Vec<LeftOut>, Vec<RepoPath>)> {
        let mut made = BTreeSet::new();
        let mut left_out = Vec::new();
        let mut masked = Vec::new();
        for (number, (top, repo, tree)) in self.trees.iter().enumerate() {
            let mut earlier = self.trees[..number].iter();
            if !earlier.any(|(outer, ..)| top.is_within(outer)) {
                for folder in top.ancestors().chain([top.clone()]) {
                    if made.insert(folder.clone()) {
                        sink(&folder, Item::Folder).map_err(RepoError::file(&folder))?;
                    }
                }
            }
            let screened = repo.screened(
                Captured::of_tree(*tree),
                &Screen {
                    clean_tree: None,
                    ftl_home: None,
                    known: screen.known,
                },
            )?;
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
