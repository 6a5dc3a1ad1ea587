//! A cache of the immutable layers that workspaces and homes are stacked from.
//!
//! Each layer is a folder, named for all that decides its content, with `files` and whatever
//! `notes` its maker keeps on them. A file `ROLE.recent` names the latest layers of one kind.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::store::TaskStore;
use super::{SandboxError, folder};
use crate::domain::layer::Sink;

const DRAFT: &str = "draft";

pub struct LayerCache {
    root: PathBuf,
    /// Tasks that start together wait for one layer instead of each making their own.
    _lock: File,
    has_grown: Cell<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    name: String,
    path: PathBuf,
}

impl Layer {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn files(&self) -> PathBuf {
        self.path.join("files")
    }

    pub fn notes(&self) -> PathBuf {
        self.path.join("notes")
    }

    pub fn exists(&self) -> bool {
        self.path.is_dir()
    }
}

impl LayerCache {
    pub fn open(root: &Path) -> Result<Self, SandboxError> {
        Ok(Self {
            root: root.into(),
            _lock: folder::create_locked(root).map_err(SandboxError::storage(root))?,
            has_grown: Cell::new(false),
        })
    }

    pub fn layer(&self, name: &str) -> Layer {
        let (name, path) = (name.into(), self.root.join(name));
        Layer { name, path }
    }

    /// The layer that was remembered last for `role`.
    pub fn recall(&self, role: &str) -> Option<Layer> {
        let recent = self.recent(&self.root.join(format!("{role}.recent")));
        recent.into_iter().next().filter(Layer::exists)
    }

    /// Keeps `layer`, with its `count - 1` forerunners, from being pruned.
    pub fn remember(&self, role: &str, layer: &Layer, count: usize) -> Result<(), SandboxError> {
        let list = self.root.join(format!("{role}.recent"));
        let recent = self.recent(&list);
        if recent.first() == Some(layer) {
            return Ok(());
        }
        let others = recent.iter().filter(|other| *other != layer);
        let names: Vec<_> = [layer]
            .into_iter()
            .chain(others)
            .map(Layer::name)
            .take(count)
            .collect();
        let draft = list.with_extension("next");
        let written = fs::write(&draft, names.join("\n")).and_then(|()| fs::rename(draft, &list));
        written.map_err(SandboxError::storage(list))
    }

    fn recent(&self, list: &Path) -> Vec<Layer> {
        let names = fs::read_to_string(list).unwrap_or_default();
        names.lines().map(|name| self.layer(name)).collect()
    }

    /// The layers whose names begin with `start`, newest first.
    pub fn newest(&self, start: &str) -> impl Iterator<Item = Layer> {
        let dated = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok();
            let name = name.filter(|name| name.starts_with(start))?;
            Some((entry.metadata().ok()?.modified().ok()?, name))
        };
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let mut found: Vec<_> = entries.filter_map(dated).collect();
        found.sort();
        found.into_iter().rev().map(|(_, name)| self.layer(&name))
    }

    /// Builds `layer` whole or not at all. `fill` returns its notes.
    pub fn build<E: From<SandboxError>>(
        &self,
        layer: &Layer,
        fill: impl FnOnce(Sink<'_>) -> Result<Vec<u8>, E>,
    ) -> Result<(), E> {
        let draft = self.layer(DRAFT);
        let files = draft.files();
        let prepared = folder::remove(&draft.path).and_then(|()| fs::create_dir_all(&files));
        prepared.map_err(SandboxError::storage(&self.root))?;
        let notes = fill(&|path, item| folder::put(&files, path, item))?;
        self.has_grown.set(true);
        let published =
            fs::write(draft.notes(), notes).and_then(|()| fs::rename(&draft.path, &layer.path));
        Ok(published.map_err(SandboxError::storage(&self.root))?)
    }

    /// Whether a layer has been built since the cache was opened.
    pub fn has_grown(&self) -> bool {
        self.has_grown.get()
    }

    /// Prunes what neither `kept` nor a task in `tasks` has. If any task is in doubt, nothing.
    pub fn prune_but(&self, tasks: &Path, kept: Vec<PathBuf>) -> Result<(), SandboxError> {
        let Ok(mut used) = TaskStore::layers_in_use(tasks) else {
            return Ok(());
        };
        used.extend(kept);
        self.prune(&used)
    }

    /// Removes each layer that is not remembered and whose `files` are not among `used`.
    pub fn prune(&self, used: &HashSet<PathBuf>) -> Result<(), SandboxError> {
        let prune = || {
            let doomed = self.root.join(DRAFT);
            folder::remove(&doomed)?;
            let entries = fs::read_dir(&self.root)?.collect::<io::Result<Vec<_>>>()?;
            let lists = entries.iter().map(|entry| entry.path());
            let lists =
                lists.filter(|path| path.extension().is_some_and(|ending| ending == "recent"));
            let remembered: Vec<_> = lists.flat_map(|list| self.recent(&list)).collect();
            for entry in entries {
                let layer = self.layer(&entry.file_name().to_string_lossy());
                if layer.exists() && !used.contains(&layer.files()) && !remembered.contains(&layer)
                {
                    // Renamed first, so that a crash leaves no half of a layer under its name.
                    fs::rename(&layer.path, &doomed)?;
                    folder::remove(&doomed)?;
                }
            }
            io::Result::Ok(())
        };
        prune().map_err(SandboxError::storage(&self.root))
    }
}
