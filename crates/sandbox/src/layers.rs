//! A cache of the immutable layers that workspaces and homes are stacked from.
//!
//! Each layer is a folder, named for all that decides its content, with `files` and whatever
//! `notes` its maker keeps on them. A file `ROLE.recent` names the latest layers of one kind.
//!
//! A damaged layer is never repaired, as a running task may be stacked on it. It is marked, and
//! built again in a folder with a `+` after its name.

mod manifest;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ftl_core::domain::layer::Sink;

use self::manifest::Glance;
use crate::store::TaskStore;
use crate::{SandboxError, folder};

const DRAFT: &str = "draft";
const DAMAGED: &str = "damaged";
const AGAIN: char = '+';
const MAX_OWNERS: usize = 100;
/// A command that ends sooner does not pay for a look at every file of a large layer.
const BEFORE_FULL_CHECK: Duration = Duration::from_secs(5);

pub struct LayerCache {
    root: PathBuf,
    /// Tasks that start together wait for one layer instead of each making their own.
    _lock: File,
    has_grown: Cell<bool>,
    /// The layers that have been found sound since the cache was opened.
    sound: RefCell<HashSet<PathBuf>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    name: String,
    path: PathBuf,
}

impl Layer {
    fn at(path: PathBuf) -> Self {
        let folder = path.file_name().unwrap_or_default().to_string_lossy();
        let name = folder.trim_end_matches(AGAIN).into();
        Self { name, path }
    }

    /// The layer whose `files` these are.
    pub fn with_files(files: &Path) -> Self {
        Self::at(files.parent().unwrap_or(files).into())
    }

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

    /// Whether it exists and seems whole, at a cost that does not grow with its size. The rest of
    /// a large layer is checked in the background, for the benefit of later tasks.
    pub fn is_sound(&self) -> bool {
        if self.path.join(DAMAGED).exists() {
            return false;
        }
        match manifest::glance(&self.path) {
            Glance::Untouched => true,
            Glance::Suspect => self.is_intact(),
            Glance::Unfinished => {
                let layer = self.clone();
                let _ = std::thread::Builder::new().spawn(move || {
                    std::thread::sleep(BEFORE_FULL_CHECK);
                    layer.is_intact()
                });
                true
            }
        }
    }

    /// Looks at every file, and marks the layer if one is damaged.
    pub fn is_intact(&self) -> bool {
        let is_intact = !self.path.join(DAMAGED).exists() && manifest::is_intact(&self.path);
        if !is_intact {
            self.mark_damaged();
        }
        is_intact
    }

    /// Whether the file at `place` holds what it was built with.
    pub fn vouches_for(&self, place: &Path) -> bool {
        manifest::vouches_for(&self.path, place)
    }

    /// If this fails, the damage is found again next time.
    pub fn mark_damaged(&self) {
        let _ = File::create(self.path.join(DAMAGED));
    }
}

impl LayerCache {
    pub fn open(root: &Path) -> Result<Self, SandboxError> {
        Ok(Self {
            root: root.into(),
            _lock: folder::create_locked(root).map_err(SandboxError::storage(root))?,
            has_grown: Cell::new(false),
            sound: RefCell::default(),
        })
    }

    /// The layer of this name. It does not exist unless it is sound.
    pub fn layer(&self, name: &str) -> Layer {
        // The rest of a name is a digest, to which secrets may have contributed.
        let kind = name.split_once('-').map_or("", |(kind, _)| kind);
        let mut folder = name.to_owned();
        let mut free = None;
        loop {
            let layer = Layer::at(self.root.join(&folder));
            if !layer.exists() {
                // A damaged one may have been pruned from before its successor.
                if let Some(free) = free {
                    tracing::debug!(kind, "layer cache miss");
                    return free;
                }
                free = Some(layer);
            } else if self.is_sound(&layer) {
                tracing::debug!(kind, "layer cache hit");
                return layer;
            }
            folder.push(AGAIN);
        }
    }

    fn is_sound(&self, layer: &Layer) -> bool {
        let mut sound = self.sound.borrow_mut();
        if sound.contains(&layer.path) {
            return !layer.path.join(DAMAGED).exists();
        }
        layer.is_sound() && sound.insert(layer.path.clone())
    }

    /// Looks at every file of every layer, and returns how many layers are damaged.
    pub fn check_all(&self) -> usize {
        let layers = self.newest("").filter(|layer| layer.name() != DRAFT);
        layers.filter(|layer| !layer.is_intact()).count()
    }

    /// The layer that was remembered last for `role`.
    pub fn recall(&self, role: &str) -> Option<Layer> {
        let (name, _) = self.recent(role).into_iter().next()?;
        Some(self.layer(&name)).filter(Layer::exists)
    }

    /// The names of the layers that are remembered for `role`, each with its owner, latest first.
    pub fn recent(&self, role: &str) -> Vec<(String, String)> {
        let list = fs::read_to_string(self.root.join(format!("{role}.recent")));
        let parse = |line: &str| {
            let (name, owner) = line.split_once('\t').unwrap_or((line, line));
            (name.into(), owner.into())
        };
        let list = list.unwrap_or_default();
        list.lines()
            .filter(|line| !line.is_empty())
            .map(parse)
            .collect()
    }

    /// Keeps `layer`, with its `count - 1` forerunners, from being pruned.
    pub fn remember(&self, role: &str, layer: &Layer, count: usize) -> Result<(), SandboxError> {
        self.remember_for(role, layer.name(), layer, count)
    }

    /// The same, where `layer` takes the place of the one that `owner` had.
    pub fn remember_for(
        &self,
        role: &str,
        owner: &str,
        layer: &Layer,
        count: usize,
    ) -> Result<(), SandboxError> {
        let latest = (layer.name().to_owned(), owner.to_owned());
        let mut recent = self.recent(role);
        if recent.first() == Some(&latest) {
            return Ok(());
        }
        recent.retain(|(_, other)| other != owner);
        recent.insert(0, latest);
        let mut kept = HashSet::new();
        let mut text = String::new();
        for (name, owner) in recent.iter().take(MAX_OWNERS) {
            if kept.contains(name) || kept.len() < count && kept.insert(name) {
                text += &format!("{name}\t{owner}\n");
            }
        }
        let list = self.root.join(format!("{role}.recent"));
        let draft = list.with_extension("next");
        let written = fs::write(&draft, text).and_then(|()| fs::rename(draft, &list));
        written.map_err(SandboxError::storage(list))
    }

    /// Lets the next pruning take every layer that no task uses.
    pub fn forget_all(&self) {
        for role in self.roles() {
            let _ = fs::remove_file(self.root.join(format!("{role}.recent")));
        }
    }

    fn roles(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let role =
            |entry: fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix(".recent")?.into());
        entries.filter_map(role).collect()
    }

    /// The layers whose names begin with `start`, newest first. They may be damaged.
    pub fn newest(&self, start: &str) -> impl Iterator<Item = Layer> {
        let dated = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok();
            let name = name.filter(|_| entry.path().is_dir());
            let name = name.filter(|name| name.starts_with(start))?;
            Some((entry.metadata().ok()?.modified().ok()?, name))
        };
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let mut found: Vec<_> = entries.filter_map(dated).collect();
        found.sort();
        found
            .into_iter()
            .rev()
            .map(|(_, name)| Layer::at(self.root.join(name)))
    }

    /// Builds `layer` whole or not at all. `fill` returns its notes.
    pub fn build<E: From<SandboxError>>(
        &self,
        layer: &Layer,
        fill: impl FnOnce(Sink<'_>) -> Result<Vec<u8>, E>,
    ) -> Result<(), E> {
        let draft = Layer::at(self.root.join(DRAFT));
        let builder = folder::remove(&draft.path)
            .and_then(|()| manifest::Builder::new(&draft.path, draft.files()))
            .map_err(SandboxError::storage(&self.root))?;
        let built = fill(&|path, item| builder.put(path, item)).and_then(|notes| {
            let published = fs::write(draft.notes(), notes)
                .and_then(|()| builder.finish(&draft.notes()))
                .and_then(|()| fs::rename(&draft.path, &layer.path));
            Ok(published.map_err(SandboxError::storage(&self.root))?)
        });
        if built.is_err() {
            // It may be what has filled the disk.
            let _ = folder::remove(&draft.path);
        }
        self.has_grown.set(true);
        built
    }

    /// Whether a layer has been built since the cache was opened.
    pub fn has_grown(&self) -> bool {
        self.has_grown.get()
    }

    /// Prunes what neither `kept` nor a task in `tasks` has. If any task is in doubt, nothing.
    /// One whose description is damaged and that is not running uses none.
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
            let recent = self.roles().into_iter().flat_map(|role| self.recent(&role));
            let remembered: HashSet<_> = recent.map(|(name, _)| name).collect();
            for entry in entries {
                let layer = Layer::at(entry.path());
                let is_wanted =
                    remembered.contains(layer.name()) && !layer.path.join(DAMAGED).exists();
                if layer.exists() && !used.contains(&layer.files()) && !is_wanted {
                    // Renamed first, so that a crash leaves no half of a layer under its name.
                    match fs::rename(&layer.path, &doomed) {
                        Ok(()) => folder::remove(&doomed)?,
                        // On a full disk even a new name may not fit.
                        Err(_) => folder::remove(&layer.path)?,
                    }
                }
            }
            io::Result::Ok(())
        };
        prune().map_err(SandboxError::storage(&self.root))
    }
}
