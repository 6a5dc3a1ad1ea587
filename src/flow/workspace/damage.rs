//! Keeps a damaged checkout in the cache from becoming a change in a patch.
//!
//! A file that the cache has lost would pass for one that the agent deleted, and an edit to a
//! garbled file would bring the garbling along. So each changed file is compared with the cache,
//! at a cost that follows the change. If they differ, the task gets a new checkout beneath its
//! work, and is collected again.

mod garbled;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::choice::Workspace;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::rule::RuleId;
use ftl_core::domain::task::Task;
use ftl_core::domain::verdict::Withheld;
use ftl_sandbox::layers::{Layer, LayerCache};
use ftl_sandbox::store::{SEED, TaskStore};

use self::garbled::GarbledFiles;
use super::layers::{build_checkout, tree_of, whole_checkout};
use super::reserve;
use crate::flow::context::Project;
use crate::flow::{Failure, Result};

/// Readies the layers of a task that has been at rest. A checkout that is damaged or gone is made
/// again. Any other such layer is left out, and the task goes on without it.
pub fn mend(project: &Project, store: &TaskStore) -> Result<()> {
    reserve::release_if_full(project.home.home());
    if store.is_fresh() {
        return Ok(());
    }
    let mut description = store.describe()?;
    let own = store.path(SEED);
    let is_sound = |files: &Path| match files == own {
        true => files.exists(),
        false => Layer::with_files(files).is_sound(),
    };
    let all = description.layers.iter().chain(&description.home_layers);
    let unsound: Vec<_> = all.filter(|files| !is_sound(files)).cloned().collect();
    if unsound.is_empty() || description.is_copy_on_host() {
        return Ok(());
    }

    // Held until the description says that the task uses the new checkout.
    let cache = LayerCache::open(&project.home.layers())?;
    let checkout = checkout_layers(&description.layers);
    if checkout
        .iter()
        .any(|layer| unsound.contains(&layer.files()))
        && let Some(tree) = checkout.last().and_then(tree_of)
    {
        let whole = whole_checkout(&project.repo, &cache, tree);
        if !whole.exists() {
            build_checkout(&project.repo, &cache, &whole, &[], tree, tree)?;
        }
        let is_checkout = |files: &_| checkout.iter().any(|layer| layer.files() == *files);
        let place = description.layers.iter().position(is_checkout);
        description.layers.retain(|files| !is_checkout(files));
        description
            .layers
            .retain(|files| !unsound.contains(files) || *files == whole.files());
        let place = place.unwrap_or(0).min(description.layers.len());
        description.layers.insert(place, whole.files());
    }
    let stays = |files: &PathBuf| !unsound.contains(files) || is_sound(files);
    description.layers.retain(stays);
    description.home_layers.retain(stays);
    Ok(store.redescribe(&description)?)
}

/// Takes the files that the agent edited in a damaged state out of `changes`, and lists them.
/// Fails if the damage is new: a guest that starts afterwards sees the true changes.
pub fn screen(
    project: &Project,
    store: &TaskStore,
    task: &Task,
    changes: &mut Vec<Change>,
) -> Result<Vec<Withheld>> {
    reserve::release_if_full(project.home.home());
    let mut garbled = GarbledFiles::read(store);
    let description = store.describe()?;
    // A copy was checked in full as it was made.
    if description.workspace == Workspace::Overlay {
        let layers = checkout_layers(&description.layers);
        let damaged: Vec<_> = changes
            .iter()
            .filter(|change| !shows_old_side(&layers, change))
            .collect();
        if !damaged.is_empty() {
            for change in &damaged {
                if was_edited_damaged(&layers, store, task, &change.path) {
                    let copy = cached_copy(&layers, &change.path).map(|(_, place)| place);
                    garbled.note(change, copy.as_deref());
                }
            }
            garbled.write(store).at(&store.path(""))?;
            layers.iter().for_each(Layer::mark_damaged);
            store.doubt_layers();
            return Err(
                Failure::not_ready("the cached checkout beneath the task is damaged")
                    .details(damaged.iter().map(|change| &change.path)),
            );
        }
    }
    if !garbled.is_empty() {
        garbled.update(changes);
        garbled.write(store).at(&store.path(""))?;
    }
    let withheld = changes.extract_if(.., |change| garbled.covers(change));
    let listed = withheld.map(|change| Withheld {
        path: change.path.to_string(),
        rule: RuleId::DAMAGED_CACHE,
    });
    Ok(listed.collect())
}

/// Lowest first.
fn checkout_layers(stack: &[PathBuf]) -> Vec<Layer> {
    let layers = stack.iter().map(|files| Layer::with_files(files));
    layers.filter(|layer| tree_of(layer).is_some()).collect()
}

/// The topmost layer that has something at `path`, and where that is.
fn cached_copy<'a>(layers: &'a [Layer], path: &RepoPath) -> Option<(&'a Layer, PathBuf)> {
    let mut places = layers
        .iter()
        .rev()
        .map(|layer| (layer, layer.files().join(path.as_path())));
    places.find(|(_, place)| place.symlink_metadata().is_ok())
}

fn is_executable(place: &Path) -> bool {
    let found = place.symlink_metadata();
    found.is_ok_and(|found| found.mode() & 0o100 != 0)
}

/// Whether the cache has what the snapshot has at the path of a change.
fn shows_old_side(layers: &[Layer], Change { path, old, .. }: &Change) -> bool {
    match (old, cached_copy(layers, path)) {
        (None | Some(Entry::Gitlink { .. }), _) => true,
        (Some(_), None) => false,
        (Some(Entry::Link { target }), Some((_, place))) => {
            fs::read_link(place).is_ok_and(|found| found.as_os_str().as_bytes() == target)
        }
        (Some(Entry::File { executable, .. }), Some((_, place)))
            if is_executable(&place) != *executable =>
        {
            false
        }
        (Some(Entry::File { content, .. }), Some((_, place))) if holds(&place, content) => true,
        // A filter may show a file differently each time, and a large file is left unread.
        (Some(_), Some((layer, place))) => {
            layer.vouches_for(&place) && layers.iter().all(Layer::is_intact)
        }
    }
}

fn holds(place: &Path, mut content: &[u8]) -> bool {
    let is_file = place.symlink_metadata().is_ok_and(|found| found.is_file());
    let Some(Ok(file)) = is_file.then(|| File::open(place)) else {
        return false;
    };
    let mut file = BufReader::with_capacity(64 << 10, file);
    while let Ok(piece) = file.fill_buf()
        && let Some(rest) = content.strip_prefix(piece)
    {
        let length = piece.len();
        if length == 0 {
            return rest.is_empty();
        }
        content = rest;
        file.consume(length);
    }
    false
}

/// Whether the damage at `path` came before the agent's first write to that file.
fn was_edited_damaged(layers: &[Layer], store: &TaskStore, task: &Task, path: &RepoPath) -> bool {
    if task.changes.iter().any(|change| change.path == *path) {
        return false;
    }
    // What is missing has left its time on the nearest folder that is not.
    let last_change = |layer: &Layer| {
        let place = layer.files().join(path.as_path());
        let found = place
            .ancestors()
            .find_map(|place| place.symlink_metadata().ok())?;
        let age = Duration::new(found.ctime().unsigned_abs(), found.ctime_nsec() as u32);
        Some(SystemTime::UNIX_EPOCH + age)
    };
    // A back end that stores elsewhere has a copy of the cache, which later damage does not reach.
    let edited = store.path("upper").join(path.as_path()).symlink_metadata();
    let edited = edited
        .and_then(|file| file.created())
        .unwrap_or(store.claimed_at());
    layers
        .iter()
        .filter_map(last_change)
        .all(|damaged| damaged <= edited)
}
