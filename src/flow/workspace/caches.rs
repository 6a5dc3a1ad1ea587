//! Removes cached layers to free disk space. All of them can be built again.

use std::fs;
use std::path::Path;

use ftl_sandbox::layers::{Layer, LayerCache};

use super::reserve;
use crate::config::home::{Home, ProjectHome};
use crate::flow::Result;

/// Makes room on a full disk. Removes the reserve, and every checkout and copy of `/etc` that is
/// not in use.
pub fn free_caches(home: &Home) {
    reserve::release_if_full(home);
    remove_spare_copies_of_etc(home);
    for project in home.all_projects().into_iter().flatten() {
        if let Ok(Some(cache)) = open_if_idle(&project.layers()) {
            cache.forget_all();
            let _ = cache.prune_unused(&home.tasks(), Vec::new());
        }
    }
}

/// Removes each cached copy of `/etc` that no sandbox is using. A running sandbox holds a lock on
/// the notes of its copy.
pub fn remove_spare_copies_of_etc(home: &Home) {
    if let Ok(Some(cache)) = open_if_idle(&home.path().join("etc")) {
        let is_in_use = |layer: &Layer| {
            fs::File::open(layer.notes()).is_ok_and(|notes| notes.try_lock().is_err())
        };
        let used = cache.newest("").filter(is_in_use);
        cache.forget_all();
        let _ = cache.prune(&used.map(|layer| layer.files()).collect());
    }
}

/// Marks a project's damaged layers for pruning. If the disk is short of space, it also marks every
/// checkout that no task uses.
pub fn mark_unwanted_layers(project: &ProjectHome) {
    for folder in [project.layers(), project.environment()] {
        if let Ok(Some(cache)) = open_if_idle(&folder) {
            cache.check_all();
            if folder == project.layers() && reserve::is_low_on_space(&folder) {
                cache.forget_all();
            }
        }
    }
}

/// Opens the layer cache in `folder`. Returns None if there is none, or another process has it
/// open.
pub fn open_if_idle(folder: &Path) -> Result<Option<LayerCache>> {
    let is_idle = fs::File::open(folder.join("lock")).is_ok_and(|lock| lock.try_lock().is_ok());
    Ok(is_idle.then(|| LayerCache::open(folder)).transpose()?)
}
