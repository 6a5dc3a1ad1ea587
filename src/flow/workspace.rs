//! Finds or builds the layers that show a tree, at a cost that follows what changed.
//!
//! | Layer | Holds |
//! |---|---|
//! | `base-TREE-FLAVOUR` | A whole tree |
//! | `delta-TREE-BENEATH` | What turns the layer named `BENEATH` into another tree |
//! | `submodules-KEY` | The files of the submodules |
//! | `history-KEY` | Earlier commits |

use std::fs;
use std::path::PathBuf;

use bstr::ByteSlice;
use gix::ObjectId;

use super::launch::Launcher;
use super::{Failure, Result};
use crate::domain::event::Event;
use crate::domain::path::RepoPath;
use crate::repo::Repo;
use crate::repo::checkout::{Beneath, INDEX};
use crate::sandbox::layers::{Layer, LayerCache};
use crate::trusted::secrets::Vault;

const BASE: &str = "base";
const DELTA: &str = "delta";
/// The latest delta that is not small. Small ones go on top of it, so that a branch that is far
/// from the base is checked out once, and not again for each edit.
const BRANCH: &str = "branch";
const SUBMODULES: &str = "submodules";
/// Past this share of the files, a new base pays off.
const LARGEST_DELTA_SHARE: u64 = 4;
const SMALL_DELTA: usize = 200;
/// How many of the latest deltas a new one may share files with.
const SIBLINGS: usize = 8;
/// What an index takes for each file, roughly, which tells a base's size without reading it.
const INDEX_BYTES_PER_FILE: u64 = 90;

/// Gives `claim` the layers, lowest first. It records that a task uses them, before anything can
/// prune them. `tree` is `snapshot`, or what an agent made of it.
pub fn with_layers<T>(
    launcher: &Launcher,
    tree: ObjectId,
    snapshot: ObjectId,
    vault: &Vault,
    claim: impl FnOnce(Vec<PathBuf>) -> Result<T>,
) -> Result<T> {
    let (project, depth) = (launcher.project, launcher.config.settings.history);
    let (repo, screen) = (&project.repo, project.screen(vault.known())?);
    let history = (depth > 0).then(|| repo.history(depth, tree, snapshot, &screen));
    let history = history.transpose()?.flatten();
    let cache = LayerCache::open(&project.home.layers())?;

    let mut stack = checkout(repo, &cache, tree)?;
    let submodules = repo.submodules(submodules_of(&stack)?, &screen)?;
    if let Some(key) = submodules.key(&screen) {
        let layer = cache.layer(&format!("{SUBMODULES}-{key}"));
        if !layer.exists() {
            cache.build::<Failure>(&layer, |sink| {
                for file in submodules.check_out(&screen, sink)? {
                    launcher.reporter.report(Event::LeftOut(file));
                }
                Ok(Vec::new())
            })?;
        }
        cache.remember(SUBMODULES, &layer, 1)?;
        stack.push(layer);
    }
    if let Some(history) = history {
        let layer = cache.layer(&format!("history-{}", history.key()));
        if !layer.exists() {
            cache.build::<Failure>(&layer, |sink| {
                Ok(history.write(sink).map(|()| Vec::new())?)
            })?;
        }
        stack.push(layer);
    }

    let layers: Vec<_> = stack.iter().map(Layer::files).collect();
    let claimed = claim(layers.clone())?;
    if cache.has_grown() {
        cache.prune_but(&project.home.home().tasks(), layers)?;
    }
    Ok(claimed)
}

/// The layers of `tree` itself. The notes of each list the submodules of its tree.
fn checkout(repo: &Repo, cache: &LayerCache, tree: ObjectId) -> Result<Vec<Layer>> {
    let (stack, role) = plan(repo, cache, tree);
    let Some((top, below)) = stack.split_last().filter(|(top, _)| !top.exists()) else {
        return Ok(stack);
    };
    let beneath = below.last().and_then(tree_of).map(|tree| Beneath {
        tree,
        layers: below.iter().map(Layer::files).collect(),
        siblings: (cache.newest(DELTA).take(SIBLINGS))
            .map(|delta| delta.files())
            .collect(),
    });
    cache.build::<Failure>(top, |sink| {
        let submodules = repo.check_out(tree, beneath.as_ref(), sink)?;
        Ok(bstr::join("\0", submodules.iter().map(RepoPath::as_bytes)))
    })?;
    if let Some(role) = role {
        cache.remember(role, top, 1)?;
    }
    Ok(stack)
}

/// The cheapest stack that shows `tree`, of which only the top may be missing, and what to
/// remember that one as.
fn plan(repo: &Repo, cache: &LayerCache, tree: ObjectId) -> (Vec<Layer>, Option<&'static str>) {
    let flavour = repo.checkout_flavour();
    let whole = cache.layer(&format!("{BASE}-{tree}-{flavour}"));
    let base = (cache.recall(BASE)).filter(|base| base.name().ends_with(&flavour));
    let Some(base) = base.filter(|_| !whole.exists()) else {
        return (vec![whole], Some(BASE));
    };
    let on = |below: &Layer| cache.layer(&format!("{DELTA}-{tree}-{}", below.name()));
    let distance = |below: &Layer| repo.delta_size(tree_of(below)?, tree);
    let delta = on(&base);
    if delta.exists() {
        return (vec![base, delta], None);
    }
    let branch = (cache.recall(BRANCH)).filter(|branch| branch.name().ends_with(base.name()));
    if let Some(branch) = branch
        && let top = on(&branch)
        && (top.exists() || distance(&branch).is_some_and(|size| size <= SMALL_DELTA))
    {
        return (vec![base, branch, top], None);
    }
    let index = fs::metadata(base.files().join(INDEX));
    let files = index.map(|index| index.len() / INDEX_BYTES_PER_FILE);
    match (distance(&base), files) {
        (Some(..=SMALL_DELTA), Ok(_)) => (vec![base, delta], None),
        (Some(size), Ok(files)) if size as u64 <= files / LARGEST_DELTA_SHARE => {
            (vec![base, delta], Some(BRANCH))
        }
        _ => (vec![whole], Some(BASE)),
    }
}

fn tree_of(layer: &Layer) -> Option<ObjectId> {
    layer.name().split('-').nth(1)?.parse().ok()
}

fn submodules_of(checkout: &[Layer]) -> Result<Vec<RepoPath>> {
    let notes = checkout.last().map(|top| fs::read(top.notes()));
    let notes = notes.transpose()?.unwrap_or_default();
    let paths = notes.split_str("\0").filter(|path| !path.is_empty());
    paths.map(|path| Ok(RepoPath::new(path)?)).collect()
}
