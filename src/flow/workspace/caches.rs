//! Gives up cached layers to free disk space. All of them can be made again.

use std::fs;
use std::path::Path;

use ftl_sandbox::layers::{Layer, LayerCache};

use super::reserve;
use crate::config::home::{Home, ProjectHome};
use crate::flow::Result;

/// For a full disk: removes the reserve, and every checkout and copy of `/etc` that is not in use.
pub fn free_caches(home: &Home) {
    reserve::release_if_full(home);
    remove_spare_copies_of_etc(home);
    for own in home.all_projects().into_iter().flatten() {
        if let Ok(Some(cache)) = open_if_idle(&own.layers()) {
            cache.forget_all();
            let _ = cache.prune_but(&home.tasks(), Vec::new());
        }
    }
}

/// A running sandbox holds a lock on the notes of its copy.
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

/// Marks for pruning the layers that are damaged, and on a full disk every spare checkout.
pub fn give_up_layers(own: &ProjectHome) {
    for folder in [own.layers(), own.environment()] {
        if let Ok(Some(cache)) = open_if_idle(&folder) {
            cache.check_all();
            if folder == own.layers() && reserve::is_short(&folder) {
                cache.forget_all();
            }
        }
    }
}

/// A cache that is in use is left for next time.
pub fn open_if_idle(folder: &Path) -> Result<Option<LayerCache>> {
    let is_idle = fs::File::open(folder.join("lock")).is_ok_and(|lock| lock.try_lock().is_ok());
    Ok(is_idle.then(|| LayerCache::open(folder)).transpose()?)
}
