//! Finds or builds the layers that show a git tree, at a cost proportional to what has changed.
//!
//! | Layer | Holds |
//! |---|---|
//! | `base-TREE-FLAVOUR` | A whole tree |
//! | `delta-TREE-BENEATH` | What turns the layer named `BENEATH` into another tree |
//! | `submodules-KEY` | The files of the submodules |
//! | `history-KEY` | Earlier commits |

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::choice::Workspace;
use ftl_core::domain::event::Event;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::LeftOut;
use ftl_core::trusted::secrets::Vault;
use ftl_repo::Repo;
use ftl_repo::checkout::{INDEX, LowerLayers};
use ftl_sandbox::layers::{Layer, LayerCache};

use super::launch::{Launcher, workspace_kind};
use super::reserve;
use crate::flow::{Failure, Result};

const BASE: &str = "base";
const DELTA: &str = "delta";
/// The cache role of a branch's large delta. Small deltas go on top of it, so that a branch that is
/// far from its base is checked out once, and not again for each edit.
const BRANCH: &str = "branch";
const SUBMODULES: &str = "submodules";
/// Each branch keeps its base and its large delta, up to this many different ones of each.
const KEPT_CHECKOUTS: usize = 6;
const MAX_BASES_TRIED: usize = 32;
/// If a delta would hold more than one in this many of its base's files, a new base is built
/// instead.
const LARGEST_DELTA_SHARE: u64 = 4;
/// The most files that a small delta changes.
const SMALL_DELTA: usize = 200;
/// How many of the latest deltas a new one may share files with.
const SIBLINGS: usize = 8;
/// Roughly how much of a git index each file takes. This gives a base's size without reading it.
const INDEX_BYTES_PER_FILE: u64 = 90;

/// Finds or builds the layers that show `tree`, and passes them to `claim`, lowest first. `claim`
/// must record that a task uses them; nothing can prune them until it returns. `tree` is
/// `snapshot`, or an agent's changes on top of it.
pub fn with_layers<T>(
    launcher: &Launcher,
    tree: ObjectId,
    snapshot: ObjectId,
    vault: &Vault,
    claim: impl FnOnce(Vec<PathBuf>) -> Result<T>,
) -> Result<T> {
    let project = launcher.context;
    let depth = launcher.context.config.settings.history;
    let repo = &project.repo;
    let screen = project.screen(vault.known())?;
    let history = (depth > 0).then(|| repo.history(depth, tree, snapshot, &screen));
    let history = history.transpose()?.flatten();
    let cache = LayerCache::open(&project.home.layers())?;
    reserve::create_if_tight(project.home.home());

    // The layers of a full copy are checked in full. Copying reads every file anyway, and
    // afterwards nothing could tell that a file had been missing.
    let is_copied = workspace_kind(&launcher.runner, &launcher.context.config) == Workspace::Copy;
    let mut stack = match checkout(repo, &cache, tree, snapshot) {
        Ok(stack) if !is_copied || stack.iter().all(Layer::passes_full_check) => stack,
        // A delta is built from the layers beneath it, so their damage may be the cause.
        Err(failure) if cache.check_all() == 0 => return Err(failure),
        _ => checkout(repo, &cache, tree, snapshot)?,
    };
    let submodules = repo.submodules(submodules_of(&stack)?, &screen)?;
    if let Some(key) = submodules.key(&screen) {
        let layer = cache.layer(&format!("{SUBMODULES}-{key}"));
        if !layer.exists() {
            cache.build::<Failure>(&layer, |sink| {
                let screened = submodules.check_out(&screen, sink)?;
                Ok(serde_json::to_vec(&screened)?)
            })?;
        }
        let (left_out, masked): (Vec<LeftOut>, Vec<RepoPath>) =
            serde_json::from_slice(&fs::read(layer.notes()).at(&layer.notes())?)
                .unwrap_or_default();
        for file in left_out {
            launcher.reporter.report(Event::LeftOut(file));
        }
        for path in masked {
            let notice = format!("{path} enters the sandbox with a mask in place of each secret.");
            launcher.reporter.report(Event::Notice(notice));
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
        cache.prune_unused(&project.home.home().tasks(), layers)?;
    }
    Ok(claimed)
}

/// Returns the base and delta layers of `tree`, building the top one if needed. The notes of each
/// list the submodules of its tree.
fn checkout(
    repo: &Repo,
    cache: &LayerCache,
    tree: ObjectId,
    snapshot: ObjectId,
) -> Result<Vec<Layer>> {
    let branch = repo.branch_for_cache();
    let CheckoutPlan {
        stack,
        has_large_delta,
    } = plan_checkout(repo, cache, tree, &branch);
    if let Some((top, below)) = stack.split_last().filter(|(top, _)| !top.exists()) {
        build_checkout(repo, cache, top, below, tree, snapshot)?;
    }
    let remembered = stack.iter().take(1 + usize::from(has_large_delta));
    for (role, layer) in [BASE, BRANCH].into_iter().zip(remembered) {
        cache.remember_for(role, &branch, layer, KEPT_CHECKOUTS)?;
    }
    Ok(stack)
}

/// Builds `top` so that it shows `tree` when stacked on `below`.
pub(super) fn build_checkout(
    repo: &Repo,
    cache: &LayerCache,
    top: &Layer,
    below: &[Layer],
    tree: ObjectId,
    snapshot: ObjectId,
) -> Result<()> {
    let beneath = below.last().and_then(tree_of).map(|tree| LowerLayers {
        tree,
        layers: below.iter().map(Layer::files).collect(),
        siblings: cache
            .newest(DELTA)
            .take(SIBLINGS)
            .map(|delta| delta.files())
            .collect(),
    });
    cache.build::<Failure>(top, |sink| {
        let submodules = repo.check_out(tree, snapshot, beneath.as_ref(), sink)?;
        Ok(bstr::join("\0", submodules.iter().map(RepoPath::as_bytes)))
    })
}

/// Returns the base layer that holds all of `tree`. It may not exist yet.
pub(super) fn whole_checkout(repo: &Repo, cache: &LayerCache, tree: ObjectId) -> Layer {
    cache.layer(&format!(
        "{BASE}-{tree}-{}",
        repo.checkout_settings_digest()
    ))
}

/// A stack of layers that shows a tree. All of them exist, except perhaps the top one.
struct CheckoutPlan {
    stack: Vec<Layer>,
    /// Whether the second layer is a large delta, which is worth keeping for the branch.
    has_large_delta: bool,
}

/// Finds the stack that is cheapest to build. The layers that `branch` used last are tried first,
/// and are usually the answer.
fn plan_checkout(repo: &Repo, cache: &LayerCache, tree: ObjectId, branch: &str) -> CheckoutPlan {
    let whole = whole_checkout(repo, cache, tree);
    let mut best = CheckoutPlan {
        stack: vec![whole.clone()],
        has_large_delta: false,
    };
    if whole.exists() {
        return best;
    }
    let remembered = |role| {
        let mut recent = cache.recent(role);
        recent.sort_by_key(|(_, owner)| owner != branch);
        recent.into_iter().map(|(name, _)| name)
    };
    let flavour = whole.name().rsplit('-').next().unwrap_or_default();
    // A base that only a task still uses serves as well as a remembered one.
    let others = std::iter::once_with(|| cache.newest(BASE).map(|base| base.name().to_owned()));
    let mut tried = HashSet::new();
    let bases = remembered(BASE).chain(others.flatten());
    let bases = bases.filter(|name| name.ends_with(flavour) && tried.insert(name.clone()));

    let delta_on = |below: &Layer| cache.layer(&format!("{DELTA}-{tree}-{}", below.name()));
    let distance = |below: &Layer| repo.delta_size(tree_of(below)?, tree);
    let mut smallest_delta = usize::MAX;
    for base in bases.take(MAX_BASES_TRIED).map(|name| cache.layer(&name)) {
        if !base.exists() {
            continue;
        }
        let mut large: Vec<_> = remembered(BRANCH)
            .filter(|name| name.ends_with(base.name()))
            .collect();
        large.dedup();
        let delta = delta_on(&base);
        let on_base = |has_large_delta| CheckoutPlan {
            stack: vec![base.clone(), delta.clone()],
            has_large_delta,
        };
        if delta.exists() {
            return on_base(large.iter().any(|name| name == delta.name()));
        }
        for large in large
            .iter()
            .map(|name| cache.layer(name))
            .filter(Layer::exists)
        {
            let top = delta_on(&large);
            if top.exists() || distance(&large).is_some_and(|size| size <= SMALL_DELTA) {
                return CheckoutPlan {
                    stack: vec![base, large, top],
                    has_large_delta: true,
                };
            }
        }
        let index = fs::metadata(base.files().join(INDEX));
        let files = index.map(|index| index.len() / INDEX_BYTES_PER_FILE);
        match (distance(&base), files) {
            (Some(..=SMALL_DELTA), Ok(_)) => return on_base(false),
            (Some(size), Ok(files))
                if size < smallest_delta && size as u64 <= files / LARGEST_DELTA_SHARE =>
            {
                smallest_delta = size;
                best = on_base(true);
            }
            _ => {}
        }
    }
    best
}

/// Returns the tree that a base or delta layer shows, or None for any other layer.
pub(super) fn tree_of(layer: &Layer) -> Option<ObjectId> {
    let mut parts = layer.name().split('-');
    parts.next().filter(|kind| [BASE, DELTA].contains(kind))?;
    parts.next()?.parse().ok()
}

fn submodules_of(checkout: &[Layer]) -> Result<Vec<RepoPath>> {
    let notes = checkout
        .last()
        .map(|top| fs::read(top.notes()).at(&top.notes()));
    let notes = notes.transpose()?.unwrap_or_default();
    let paths = notes.split_str("\0").filter(|path| !path.is_empty());
    paths.map(|path| Ok(RepoPath::new(path)?)).collect()
}
