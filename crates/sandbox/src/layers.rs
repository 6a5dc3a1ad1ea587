//! A cache of the immutable layers that workspaces and homes are stacked from.
//!
//! Each layer is a folder whose name is derived from everything that decides its content. It holds
//! `files`, and a file `notes` in which its builder may record anything about them. A *role* is one
//! use of layers, such as `base` or `setup`. The file `ROLE.recent` lists the latest layers of a
//! role, which pruning keeps.
//!
//! A damaged layer is never repaired, since a running task may be stacked on it. It is marked, and
//! built again in a folder with a `+` after its name.

mod manifest;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ftl_core::domain::layer::Sink;

use self::manifest::QuickCheck;
use crate::store::TaskStore;
use crate::{SandboxError, folder};

/// The folder that a layer is in while it is being built or removed.
const DRAFT: &str = "draft";
/// The file that marks a layer as damaged.
const DAMAGED: &str = "damaged";
const REBUILT_SUFFIX: char = '+';
const MAX_OWNERS: usize = 100;
/// The delay before a large layer is checked in full, so that a short command does not pay for
/// that.
const FULL_CHECK_DELAY: Duration = Duration::from_secs(5);

/// A folder of layers, locked for as long as this value lives.
pub struct LayerCache {
    root: PathBuf,
    /// The lock makes tasks that start together wait for one layer, instead of each building it.
    _lock: File,
    has_grown: Cell<bool>,
    /// The layers that have passed the quick check since the cache was opened.
    checked: RefCell<HashSet<PathBuf>>,
}

/// A layer's name and folder in the cache. The layer may not have been built yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    name: String,
    path: PathBuf,
}

impl Layer {
    fn at(path: PathBuf) -> Self {
        let folder = path.file_name().unwrap_or_default().to_string_lossy();
        let name = folder.trim_end_matches(REBUILT_SUFFIX).into();
        Self { name, path }
    }

    /// Returns the layer that has this `files` folder.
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

    /// Whether the layer exists and seems undamaged. The cost does not grow with its size: the rest
    /// of a large layer is checked in the background, for the benefit of later tasks.
    pub fn passes_quick_check(&self) -> bool {
        if self.path.join(DAMAGED).exists() {
            return false;
        }
        match manifest::quick_check(&self.path) {
            QuickCheck::Untouched => true,
            QuickCheck::Suspect => self.passes_full_check(),
            QuickCheck::Unfinished => {
                let layer = self.clone();
                let _ = std::thread::Builder::new().spawn(move || {
                    std::thread::sleep(FULL_CHECK_DELAY);
                    layer.passes_full_check()
                });
                true
            }
        }
    }

    /// Checks every file, and marks the layer as damaged if one fails.
    pub fn passes_full_check(&self) -> bool {
        let is_intact =
            !self.path.join(DAMAGED).exists() && manifest::passes_full_check(&self.path);
        if !is_intact {
            self.mark_damaged();
        }
        is_intact
    }

    /// Whether the file at `file` still has the content that the layer was built with.
    pub fn is_file_intact(&self, file: &Path) -> bool {
        manifest::is_file_intact(&self.path, file)
    }

    /// Marks the layer as damaged. An error is ignored, since the next check finds the damage
    /// again.
    pub fn mark_damaged(&self) {
        let _ = File::create(self.path.join(DAMAGED));
    }
}

impl LayerCache {
    /// Opens the cache in `root`, and waits for its lock.
    pub fn open(root: &Path) -> Result<Self, SandboxError> {
        Ok(Self {
            root: root.into(),
            _lock: folder::create_locked(root).map_err(SandboxError::storage(root))?,
            has_grown: Cell::new(false),
            checked: RefCell::default(),
        })
    }

    /// Returns the layer of this name. If the cache has no undamaged one, the result does not exist
    /// yet, and can be given to [`Self::build`].
    pub fn layer(&self, name: &str) -> Layer {
        // Only the kind is logged. The rest of a name is a digest, which may depend on secrets.
        let kind = name.split_once('-').map_or("", |(kind, _)| kind);
        let mut folder = name.to_owned();
        let mut first_free = None;
        loop {
            let layer = Layer::at(self.root.join(&folder));
            if !layer.exists() {
                // Look past one free name: a damaged layer may have been pruned while its
                // replacement, with one more `+`, remains.
                if let Some(first_free) = first_free {
                    tracing::debug!(kind, "layer cache miss");
                    return first_free;
                }
                first_free = Some(layer);
            } else if self.passes_quick_check(&layer) {
                tracing::debug!(kind, "layer cache hit");
                return layer;
            }
            folder.push(REBUILT_SUFFIX);
        }
    }

    fn passes_quick_check(&self, layer: &Layer) -> bool {
        let mut checked = self.checked.borrow_mut();
        if checked.contains(&layer.path) {
            return !layer.path.join(DAMAGED).exists();
        }
        layer.passes_quick_check() && checked.insert(layer.path.clone())
    }

    /// Checks every file of every layer, and returns how many layers are damaged.
    pub fn check_all(&self) -> usize {
        let layers = self.newest("").filter(|layer| layer.name() != DRAFT);
        layers.filter(|layer| !layer.passes_full_check()).count()
    }

    /// Returns the layer that was last remembered for `role`, unless it is gone or damaged.
    pub fn recall(&self, role: &str) -> Option<Layer> {
        let (name, _) = self.recent(role).into_iter().next()?;
        Some(self.layer(&name)).filter(Layer::exists)
    }

    /// Returns the name and owner of each layer that is remembered for `role`, latest first.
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

    /// Records `layer` as the latest of `role`. Pruning keeps the latest `count` layers of the
    /// role.
    pub fn remember(&self, role: &str, layer: &Layer, count: usize) -> Result<(), SandboxError> {
        self.remember_for(role, layer.name(), layer, count)
    }

    /// Like [`Self::remember`], but `layer` replaces the one that `owner`, such as a branch, had.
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
            if kept.len() < count {
                kept.insert(name);
            }
            if kept.contains(name) {
                text += &format!("{name}\t{owner}\n");
            }
        }
        let list = self.root.join(format!("{role}.recent"));
        let draft = list.with_extension("next");
        let written = fs::write(&draft, text).and_then(|()| fs::rename(draft, &list));
        written.map_err(SandboxError::storage(list))
    }

    /// Forgets all remembered layers, so that the next pruning removes every one that no task uses.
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

    /// Returns the layers whose names begin with `prefix`, newest first. They may be damaged.
    pub fn newest(&self, prefix: &str) -> impl Iterator<Item = Layer> {
        let dated = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok();
            let name = name.filter(|_| entry.path().is_dir());
            let name = name.filter(|name| name.starts_with(prefix))?;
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

    /// Builds `layer` atomically. `fill` writes the layer's files to the sink, and returns its
    /// notes.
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
            // The unfinished layer may be what has filled the disk.
            let _ = folder::remove(&draft.path);
        }
        self.has_grown.set(true);
        built
    }

    /// Whether a layer has been built since the cache was opened.
    pub fn has_grown(&self) -> bool {
        self.has_grown.get()
    }

    /// Removes each layer that is not remembered, not in `kept`, and not used by a task in `tasks`.
    /// Removes nothing if [`TaskStore::layers_in_use`] cannot tell which layers tasks use.
    pub fn prune_unused(&self, tasks: &Path, kept: Vec<PathBuf>) -> Result<(), SandboxError> {
        let Ok(mut used) = TaskStore::layers_in_use(tasks) else {
            return Ok(());
        };
        used.extend(kept);
        self.prune(&used)
    }

    /// Removes each layer that is not remembered and whose `files` are not among `used`.
    pub fn prune(&self, used: &HashSet<PathBuf>) -> Result<(), SandboxError> {
        let prune = || {
            let renamed = self.root.join(DRAFT);
            folder::remove(&renamed)?;
            let entries = fs::read_dir(&self.root)?.collect::<io::Result<Vec<_>>>()?;
            let recent = self.roles().into_iter().flat_map(|role| self.recent(&role));
            let remembered: HashSet<_> = recent.map(|(name, _)| name).collect();
            for entry in entries {
                let layer = Layer::at(entry.path());
                let is_wanted =
                    remembered.contains(layer.name()) && !layer.path.join(DAMAGED).exists();
                if layer.exists() && !used.contains(&layer.files()) && !is_wanted {
                    // The layer is renamed first, so that a crash leaves no partly removed layer
                    // under its name.
                    match fs::rename(&layer.path, &renamed) {
                        Ok(()) => folder::remove(&renamed)?,
                        // On a full disk, even a rename can fail.
                        Err(_) => folder::remove(&layer.path)?,
                    }
                }
            }
            io::Result::Ok(())
        };
        prune().map_err(SandboxError::storage(&self.root))
    }
}
