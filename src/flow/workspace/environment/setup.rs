//! Runs `setup` once, and caches what it adds to the workspace and the home.

use std::collections::BTreeSet;
use std::fs;
use std::time::Instant;

use gix::ObjectId;
use serde::{Deserialize, Serialize};

use ftl_core::domain::change::{BaseTree, Node};
use ftl_core::domain::digest::key;
use ftl_core::domain::event::{Event, Stage};
use ftl_core::domain::id::Token;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::layer::LayerItem;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Outcome;
use ftl_core::trusted::secrets::Vault;
use ftl_guest::protocol::{Area, ListedKind};
use ftl_repo::tree::{Kind, TreeView};
use ftl_sandbox::layers::{Layer, LayerCache};

use super::screened::{Screened, screen};
use super::{diagnosis, script, times, transfer};
use crate::config::Config;
use crate::flow::access::clients::BROWSER_FOLDER;
use crate::flow::access::granted::{GrantRecord, passed_names};
use crate::flow::workspace::launch::{Extras, Launcher};
use crate::flow::{Failure, Result};

/// The files that say which dependencies a project has, or what `setup` may see. `*` is a wildcard.
const MANIFESTS: [&str; 33] = [
    ".ftlignore",
    "*.lock",
    "*.lockb",
    "*.lockfile",
    "*-lock.json",
    "*-lock.yaml",
    "npm-shrinkwrap.json",
    "package.json",
    ".npmrc",
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "Pipfile",
    "*requirements*.txt",
    "constraints*.txt",
    "pylock*.toml",
    "environment.yml",
    "Cargo.toml",
    "rust-toolchain*",
    "go.mod",
    "go.sum",
    "pom.xml",
    "*.gradle*",
    "libs.versions.toml",
    "Gemfile",
    "*.gemspec",
    "composer.json",
    "mix.exs",
    "*.csproj",
    "deno.json*",
    "tox.ini",
    "conanfile.*",
    "vcpkg.json",
];
const SHOWN_NAMES: usize = 10;

/// How many results stay cached, for users who switch between branches.
const VERSIONS_KEPT: usize = 3;

/// What one run of `setup` could see. It is stored as the notes of the run's layers.
#[derive(Serialize, Deserialize)]
struct SetupInputs {
    tree: String,
    granted: GrantRecord,
}

/// The cache entry for one run of `setup`, which is two layers: the workspace's and the home's.
struct SetupLayers<'a> {
    launcher: &'a Launcher<'a>,
    /// The cache role: `setup`, or `trial` for a run on an agent's tree.
    role: &'static str,
    key: String,
}

impl SetupLayers<'_> {
    fn open_cache(&self) -> Result<LayerCache> {
        Ok(LayerCache::open(&self.launcher.context.home.environment())?)
    }

    fn layers(&self, cache: &LayerCache) -> [Layer; 2] {
        ["", "home"].map(|part| cache.layer(&format!("{}{part}-{}", self.role, self.key)))
    }

    /// Changes the key until it no longer names an outdated result.
    ///
    /// `setup` may have copied anything that it saw, as `pip install .` does. So a result is
    /// outdated if it was made with a file that `snapshot` may not have, or with a grant that has
    /// been withdrawn.
    fn skip_outdated(&mut self, cache: &LayerCache, snapshot: ObjectId, vault: &Vault) {
        let context = self.launcher.context;
        let repo = &context.repo;
        let is_current_tree = |built| {
            built == snapshot
                || matches!(
                    repo.exposes_hidden_content(built, snapshot, vault.known()),
                    Ok(false)
                )
        };
        // The user may have allowed a host since this command read the settings.
        let is_granted = |seen: &GrantRecord| {
            let is_in =
                |config: &Config| seen.withdrawn(&GrantRecord::now(config, vault)).is_empty();
            is_in(&context.config) || context.load_config().as_ref().is_ok_and(is_in)
        };
        let is_current = |seen: SetupInputs| {
            is_granted(&seen.granted) && seen.tree.parse().is_ok_and(is_current_tree)
        };
        while let Ok(notes) = fs::read_to_string(self.layers(cache)[0].notes())
            && !serde_json::from_str(&notes).is_ok_and(is_current)
        {
            self.key = key([&self.key, &notes]);
        }
    }

    /// Returns both layers if they exist, and remembers them as recently used.
    fn find(&self, cache: &LayerCache) -> Result<Option<[Layer; 2]>> {
        let layers = self.layers(cache);
        if !layers.iter().all(Layer::exists) {
            return Ok(None);
        }
        self.remember(cache, layers).map(Some)
    }

    fn remember(&self, cache: &LayerCache, layers: [Layer; 2]) -> Result<[Layer; 2]> {
        for (part, layer) in ["", "home"].iter().zip(&layers) {
            cache.remember(&format!("{}{part}", self.role), layer, VERSIONS_KEPT)?;
        }
        Ok(layers)
    }
}

/// Returns the workspace's layer and the home's, to go on top of `extras`. It runs `command` unless
/// a result is cached.
pub fn layers(
    launcher: &Launcher,
    command: &str,
    tree: ObjectId,
    vault: &Vault,
    extras: &Extras,
) -> Result<[Screened; 2]> {
    let base_key = cache_key(launcher, command, tree, extras, vault)?;
    let mut entry = SetupLayers {
        launcher,
        role: "setup",
        key: base_key.clone(),
    };
    let mut cache = entry.open_cache()?;
    entry.skip_outdated(&cache, extras.snapshot.unwrap_or(tree), vault);
    // What was built from an agent's files must never serve a later task.
    if let Some(snapshot) = extras.snapshot
        && (base_key != cache_key(launcher, command, snapshot, extras, vault)?
            || entry.find(&cache)?.is_none())
    {
        entry.role = "trial";
        entry.key = key([base_key, tree.to_string()]);
        entry.skip_outdated(&cache, tree, vault);
    }
    let [workspace, home] = match entry.find(&cache)? {
        Some(layers) => layers,
        None => {
            // The command can run for minutes, and other tasks need the cache meanwhile.
            drop(cache);
            let started = Instant::now();
            launcher.reporter.report(Stage::Setup.started());
            // Tasks that start together wait for one run of it.
            let _lock = launcher
                .context
                .home
                .lock(&format!("{}.lock", entry.role))?;
            let granted = GrantRecord::now(&launcher.context.config, vault);
            let built = entry.find(&entry.open_cache()?)?;
            let layers = match built {
                Some(layers) => layers,
                None => build(&entry, command, tree, extras, granted)?,
            };
            launcher
                .reporter
                .report(Stage::Setup.ended(started.elapsed()));
            cache = entry.open_cache()?;
            layers
        }
    };
    let screen = |part: &str, layer| {
        let role = format!("{}{part}", entry.role);
        screen(&cache, &role, layer, &BTreeSet::new(), vault)
    };
    Ok([screen("", workspace)?, screen("home", home)?])
}

/// Adds a layer that hides the files which were deleted between the trees `old` and `new`.
///
/// A file that `setup` made may have been committed since. If the patch deletes it, the copy in a
/// lower layer must not show in its place.
pub fn hide_deleted(
    launcher: &Launcher,
    [old, new]: [ObjectId; 2],
    extras: &mut Extras,
) -> Result<()> {
    let shows_through = |path: &RepoPath| {
        let mut copies = extras
            .workspace
            .iter()
            .map(|layer| layer.join(path.as_path()));
        copies.any(|full_path| {
            full_path
                .symlink_metadata()
                .is_ok_and(|found| !found.is_dir())
        })
    };
    let deleted: Vec<_> = launcher
        .context
        .repo
        .diff(old, new)?
        .into_iter()
        .filter(|file| file.new.is_none() && shows_through(&file.path))
        .map(|file| file.path)
        .collect();
    if deleted.is_empty() {
        return Ok(());
    }
    let cache = LayerCache::open(&launcher.context.home.environment())?;
    let layer = cache.layer(&format!(
        "deleted-{}",
        key(deleted.iter().map(RepoPath::as_bytes))
    ));
    if !layer.exists() {
        cache.build::<Failure>(&layer, |sink| {
            let folders: BTreeSet<_> = deleted.iter().flat_map(RepoPath::ancestors).collect();
            folders
                .iter()
                .try_for_each(|folder| sink(folder, LayerItem::Folder))
                .doing("write a cached layer")?;
            deleted
                .iter()
                .try_for_each(|path| sink(path, LayerItem::Whiteout))
                .doing("write a cached layer")?;
            Ok(Vec::new())
        })?;
    }
    cache.remember("deleted", &layer, VERSIONS_KEPT)?;
    extras.workspace.push(layer.files());
    Ok(())
}

/// Runs `command` in a new sandbox, and caches what it added to the workspace and the home.
fn build(
    entry: &SetupLayers,
    command: &str,
    tree: ObjectId,
    extras: &Extras,
    mut granted: GrantRecord,
) -> Result<[Layer; 2]> {
    let launcher = entry.launcher;
    let vault = script::vault(launcher)?;
    let store = launcher.prepare_workspace(&Token::random()?, tree, extras.clone(), &vault)?;
    let base = launcher.context.repo.base(tree, &[])?;
    script::run(launcher, store, vault, command, |session, ran| {
        if ran.ending.outcome != Outcome::Ok {
            let advice = "correct `setup` in the settings; it runs in the sandbox, and reaches only allowed hosts";
            return Err(diagnosis::failure(launcher, "setup", command, &ran, advice));
        }
        // The user may have allowed a host while it ran.
        if let Ok(config) = launcher.context.load_config() {
            granted.add(GrantRecord::by_settings(&config));
        }
        let tree = tree.to_string();
        let notes = serde_json::to_vec(&SetupInputs { tree, granted })?;
        let mut unignored = Vec::new();
        // Only new files are cached, since the snapshot's own come from the checkout.
        let mut is_new = |path: &RepoPath, found: &ListedKind| {
            let old = base.node(path).at(path.as_path())?;
            let is_folder = *found == ListedKind::Folder;
            let is_outermost =
                old.is_none() && base.node(&path.parent()).at(path.as_path())?.is_some();
            if path.as_bytes() == b".git" {
                return Ok(false);
            } else if is_outermost && !base.is_ignored(path, is_folder).at(path.as_path())? {
                unignored.push(path.to_string());
            }
            Ok(old.is_none() || (old == Some(Node::Folder) && is_folder))
        };
        let mut is_kept_in_home = |path: &RepoPath, _: &ListedKind| -> Result<bool> {
            Ok(path.as_bstr() != BROWSER_FOLDER)
        };
        let workspace =
            transfer::list_guest(session, Area::Workspace, RepoPath::root(), &mut is_new)?;
        let home =
            transfer::list_guest(session, Area::Home, RepoPath::root(), &mut is_kept_in_home)?;
        let listings = [(Area::Workspace, workspace), (Area::Home, home)];
        if !unignored.is_empty() {
            let names = unignored[..unignored.len().min(SHOWN_NAMES)].join(", ");
            let notice = format!(
                "setup made {names}: agents and tests see that, though git neither tracks nor ignores it"
            );
            launcher.reporter.report(Event::Notice(notice));
        }
        let cache = entry.open_cache()?;
        let layers = entry.layers(&cache);
        for (layer, (area, listing)) in layers.iter().zip(listings) {
            if layer.exists() {
                continue;
            }
            cache.build(layer, |sink| {
                times::write(sink, listing, Some((session, area))).map(|()| notes.clone())
            })?;
        }
        entry.remember(&cache, layers)
    })
}

/// Returns a digest of everything that the command's result depends on.
fn cache_key(
    launcher: &Launcher,
    command: &str,
    tree: ObjectId,
    extras: &Extras,
    vault: &Vault,
) -> Result<String> {
    let runner = &launcher.runner;
    let config = &launcher.context.config;
    // A real value that the user passed in may be in the result, and may have changed since.
    let passed = passed_names(vault);
    let values = (!passed.is_empty()).then(|| vault.known().digest());
    let mut parts = vec![
        command.to_owned(),
        times::FORMAT.into(),
        format!("{passed:?} {values:?}"),
        format!("{} {}", runner.kind(), runner.system_id()),
        format!(
            "{:?} {:?} {:?}",
            config.project_file, config.settings.mounts, extras.workspace
        ),
    ];
    // A script that the command names counts as a manifest.
    let words = command.split(|letter: char| letter.is_whitespace() || ";&|'\"".contains(letter));
    let named: Vec<_> = words.filter_map(|word| word.rsplit('/').next()).collect();
    let repo = &launcher.context.repo;
    let mut submodules = Vec::new();
    collect_manifests(
        &repo.view(tree),
        &RepoPath::root(),
        &named,
        &mut parts,
        &mut submodules,
    )?;
    // The submodules are part of the key, since no tree of the project records what the command saw
    // in them.
    let screen = launcher.context.screen(vault.known())?;
    parts.extend(repo.submodules(submodules, &screen)?.key(&screen));
    Ok(key(parts))
}

/// Adds the path and object id of each manifest below `folder` to `parts`, and each submodule's
/// path to `submodules`. A file whose name is in `named` counts as a manifest.
fn collect_manifests(
    view: &TreeView,
    folder: &RepoPath,
    named: &[&str],
    parts: &mut Vec<String>,
    submodules: &mut Vec<RepoPath>,
) -> Result<()> {
    let mode = gix::glob::wildmatch::Mode::empty();
    for (name, slot) in view.folder(folder)?.iter() {
        let is_match =
            |pattern: &&str| gix::glob::wildmatch((*pattern).into(), name.as_ref(), mode);
        let is_requirements = folder.name() == b"requirements";
        if slot.kind == Kind::Tree {
            collect_manifests(view, &folder.join(name)?, named, parts, submodules)?;
        } else if slot.kind == Kind::Commit {
            submodules.push(folder.join(name)?);
        } else if is_requirements
            || named.iter().any(|word| word == name)
            || MANIFESTS.iter().any(is_match)
        {
            parts.push(format!("{} {}", folder.join(name)?, slot.id));
        }
    }
    Ok(())
}
