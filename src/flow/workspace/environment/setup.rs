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
use ftl_core::domain::layer::Item;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Outcome;
use ftl_core::trusted::secrets::Vault;
use ftl_guest::protocol::{Area, Found};
use ftl_repo::tree::{Kind, TreeView};
use ftl_sandbox::layers::{Layer, LayerCache};

use super::screened::{Screened, screen};
use super::{diagnosis, script, times, transfer};
use crate::config::Config;
use crate::flow::access::clients::BROWSER_FOLDER;
use crate::flow::access::granted::{Granted, passed_names};
use crate::flow::workspace::launch::{Extras, Launcher};
use crate::flow::{Failure, Result};

/// The files that say which dependencies a project has, or what `setup` may see. `*` stands for anything.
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

/// How many results stay cached, for those who move between branches.
const VERSIONS_KEPT: usize = 3;

/// What a run of the command could see, which its layers keep as their notes.
#[derive(Serialize, Deserialize)]
struct Seen {
    tree: String,
    granted: Granted,
}

/// The workspace's layer and the home's.
struct Pair<'a> {
    launcher: &'a Launcher<'a>,
    /// `setup`, or `trial` for an agent's tree.
    role: &'static str,
    key: String,
}

impl Pair<'_> {
    fn open_cache(&self) -> Result<LayerCache> {
        Ok(LayerCache::open(&self.launcher.context.home.environment())?)
    }

    fn layers(&self, cache: &LayerCache) -> [Layer; 2] {
        ["", "home"].map(|part| cache.layer(&format!("{}{part}-{}", self.role, self.key)))
    }

    /// `setup` may have copied anything that it saw, as `pip install .` does. So a result is passed
    /// over once it was made with a file that `snapshot` no longer may have, or with a grant that
    /// has been withdrawn.
    fn pass_over_outdated(&mut self, cache: &LayerCache, snapshot: ObjectId, vault: &Vault) {
        let repo = &self.launcher.context.repo;
        let is_fit_tree = |built| {
            built == snapshot
                || matches!(
                    repo.shows_too_much(built, snapshot, vault.known()),
                    Ok(false)
                )
        };
        // The user may have allowed a host since this command read the settings.
        let is_granted = |seen: &Granted| {
            let is_in = |config: &Config| seen.withdrawn(&Granted::now(config, vault)).is_empty();
            is_in(&self.launcher.context.config)
                || self
                    .launcher
                    .context
                    .load_config()
                    .as_ref()
                    .is_ok_and(is_in)
        };
        let is_fit =
            |seen: Seen| is_granted(&seen.granted) && seen.tree.parse().is_ok_and(is_fit_tree);
        while let Ok(notes) = fs::read_to_string(self.layers(cache)[0].notes())
            && !serde_json::from_str(&notes).is_ok_and(is_fit)
        {
            self.key = key([&self.key, &notes]);
        }
    }

    fn take(&self, cache: &LayerCache) -> Result<Option<[Layer; 2]>> {
        let layers = self.layers(cache);
        layers
            .iter()
            .all(Layer::exists)
            .then(|| self.keep(cache, layers))
            .transpose()
    }

    fn keep(&self, cache: &LayerCache, layers: [Layer; 2]) -> Result<[Layer; 2]> {
        for (part, layer) in ["", "home"].iter().zip(&layers) {
            cache.remember(&format!("{}{part}", self.role), layer, VERSIONS_KEPT)?;
        }
        Ok(layers)
    }
}

/// The workspace's layer and the home's, to go on top of `extras`.
pub fn layers(
    launcher: &Launcher,
    command: &str,
    tree: ObjectId,
    vault: &Vault,
    extras: &Extras,
) -> Result<[Screened; 2]> {
    let own = identity(launcher, command, tree, extras, vault)?;
    let mut pair = Pair {
        launcher,
        role: "setup",
        key: own.clone(),
    };
    let mut cache = pair.open_cache()?;
    pair.pass_over_outdated(&cache, extras.snapshot.unwrap_or(tree), vault);
    // What was built from an agent's files must never serve a later task.
    if let Some(snapshot) = extras.snapshot
        && (own != identity(launcher, command, snapshot, extras, vault)?
            || pair.take(&cache)?.is_none())
    {
        pair.role = "trial";
        pair.key = key([own, tree.to_string()]);
        pair.pass_over_outdated(&cache, tree, vault);
    }
    let [workspace, home] = match pair.take(&cache)? {
        Some(layers) => layers,
        None => {
            // The command can run for minutes, and other tasks need the cache meanwhile.
            drop(cache);
            let started = Instant::now();
            launcher.reporter.report(Stage::Setup.started());
            // Tasks that start together wait for one run of it.
            let _turn = launcher.context.home.lock(&format!("{}.lock", pair.role))?;
            let granted = Granted::now(&launcher.context.config, vault);
            let built = pair.take(&pair.open_cache()?)?;
            let layers = built.map_or_else(|| build(&pair, command, tree, extras, granted), Ok)?;
            launcher
                .reporter
                .report(Stage::Setup.ended(started.elapsed()));
            cache = pair.open_cache()?;
            layers
        }
    };
    let screen = |part: &str, layer| {
        let role = format!("{}{part}", pair.role);
        screen(&cache, &role, layer, &BTreeSet::new(), vault)
    };
    Ok([screen("", workspace)?, screen("home", home)?])
}

/// A file that `setup` made may have been committed since. If the patch deletes it, the copy in
/// the layers beneath must not stand in for it.
pub fn hide_deleted(
    launcher: &Launcher,
    [old, new]: [ObjectId; 2],
    extras: &mut Extras,
) -> Result<()> {
    let shows_through = |path: &RepoPath| {
        let mut places = extras
            .workspace
            .iter()
            .map(|layer| layer.join(path.as_path()));
        places.any(|place| place.symlink_metadata().is_ok_and(|found| !found.is_dir()))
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
                .try_for_each(|folder| sink(folder, Item::Folder))
                .doing("write a cached layer")?;
            deleted
                .iter()
                .try_for_each(|path| sink(path, Item::Whiteout))
                .doing("write a cached layer")?;
            Ok(Vec::new())
        })?;
    }
    cache.remember("deleted", &layer, VERSIONS_KEPT)?;
    extras.workspace.push(layer.files());
    Ok(())
}

fn build(
    pair: &Pair,
    command: &str,
    tree: ObjectId,
    extras: &Extras,
    mut granted: Granted,
) -> Result<[Layer; 2]> {
    let launcher = pair.launcher;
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
            granted.add(Granted::by_settings(&config));
        }
        let tree = tree.to_string();
        let notes = serde_json::to_vec(&Seen { tree, granted })?;
        let mut unignored = Vec::new();
        // Only what is new: the snapshot's own files come from the checkout.
        let mut is_new = |path: &RepoPath, found: &Found| {
            let old = base.node(path).at(path.as_path())?;
            let is_folder = *found == Found::Folder;
            let is_outermost =
                old.is_none() && base.node(&path.parent()).at(path.as_path())?.is_some();
            if path.as_bytes() == b".git" {
                return Ok(false);
            } else if is_outermost && !base.is_ignored(path, is_folder).at(path.as_path())? {
                unignored.push(path.to_string());
            }
            Ok(old.is_none() || (old == Some(Node::Folder) && is_folder))
        };
        let root = RepoPath::root;
        let listings = [
            (
                Area::Workspace,
                transfer::list_guest(session, Area::Workspace, root(), &mut is_new)?,
            ),
            (
                Area::Home,
                transfer::list_guest(session, Area::Home, root(), &mut |path, _| {
                    Ok(path.as_bstr() != BROWSER_FOLDER)
                })?,
            ),
        ];
        if !unignored.is_empty() {
            let names = unignored[..unignored.len().min(SHOWN_NAMES)].join(", ");
            let notice = format!(
                "setup made {names}: agents and tests see that, though git neither tracks nor ignores it"
            );
            launcher.reporter.report(Event::Notice(notice));
        }
        let cache = pair.open_cache()?;
        let layers = pair.layers(&cache);
        for (layer, (area, listing)) in layers
            .iter()
            .zip(listings)
            .filter(|(layer, _)| !layer.exists())
        {
            cache.build(layer, |sink| {
                times::write(sink, listing, Some((session, area))).map(|()| notes.clone())
            })?;
        }
        pair.keep(&cache, layers)
    })
}

/// Stands for all that the command's result depends on.
fn identity(
    launcher: &Launcher,
    command: &str,
    tree: ObjectId,
    extras: &Extras,
    vault: &Vault,
) -> Result<String> {
    let runner = &launcher.runner;
    let config = &launcher.context.config;
    // A value that was let in for real may be in the result, and may have changed since.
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
    // A script that the command names is as much a part of it.
    let words = command.split(|letter: char| letter.is_whitespace() || ";&|'\"".contains(letter));
    let named: Vec<_> = words.filter_map(|word| word.rsplit('/').next()).collect();
    let repo = &launcher.context.repo;
    let mut submodules = Vec::new();
    note_manifests(
        &repo.view(tree),
        &RepoPath::root(),
        &named,
        &mut parts,
        &mut submodules,
    )?;
    // No tree of the project's has their files, to tell later what the command saw.
    let screen = launcher.context.screen(vault.known())?;
    parts.extend(repo.submodules(submodules, &screen)?.key(&screen));
    Ok(key(parts))
}

fn note_manifests(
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
            note_manifests(view, &folder.join(name)?, named, parts, submodules)?;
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
