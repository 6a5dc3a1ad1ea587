//! One task's folder in `$FTL_HOME`. It holds the task's writable layer, its home, and the withheld
//! files that the user can still allow. It outlives the process that ran the task, so a crash loses
//! nothing.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use ftl_core::domain::choice::Backend;
use ftl_core::domain::id::Token;
use ftl_core::domain::layer::LayerItem;
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::gate::limits::MAX_FILE_BYTES;
use ftl_guest::copy;

use crate::{SandboxError, Workspace, backend, folder};

const FORMAT_VERSION: u32 = 1;
const DESCRIPTION: &str = "sandbox.json";
/// The files that describe this one folder, and so are not given to a copy of it: its lock, layers,
/// Docker volumes, running turn and pod.
const OWN_FILES: [&str; 7] = [
    "lock",
    DESCRIPTION,
    "manifest",
    "docker.json",
    "trace.json",
    POD_RECORD,
    BEHIND,
];
pub(crate) const POD_RECORD: &str = "pod.v1.json";
/// An empty file, which says that the task's checkpoints or disks lack some of what its last command wrote.
const BEHIND: &str = "behind.v1";
/// The prefix of a withheld file's copy. The rest of the name is the digest of its content.
const WITHHELD_PREFIX: &str = "withheld-";
/// A withheld file is not copied if that would leave fewer bytes free on the disk.
const MIN_FREE_BYTES: u64 = 16 << 20;
/// The layer that holds the task's own env files.
pub const SEED: &str = "seed";

/// A task's folder, locked for as long as this value lives.
pub struct TaskStore {
    id: Token,
    root: PathBuf,
    /// Held by whichever process is working on the task.
    _lock: File,
    claimed_at: SystemTime,
    /// Whether this process has just checked the task's layers, so that a boot need not.
    are_layers_checked: AtomicBool,
}

/// What a task's sandbox is made of. It is stored as `sandbox.json` in the task's folder.
#[derive(Serialize, Deserialize)]
pub struct Description {
    version: u32,
    /// The back end that the task runs on. It is never `auto`.
    pub backend: Backend,
    pub workspace: Workspace,
    /// The host folders that the workspace is stacked from, lowest first. A layer's content never
    /// changes, so its path identifies it.
    pub layers: Vec<PathBuf>,
    /// The host folders that the agent's home is stacked from, lowest first. There may be none.
    pub home_layers: Vec<PathBuf>,
}

impl Description {
    pub fn new(
        backend: Backend,
        workspace: Workspace,
        layers: Vec<PathBuf>,
        home_layers: Vec<PathBuf>,
    ) -> Self {
        Self {
            version: FORMAT_VERSION,
            backend,
            workspace,
            layers,
            home_layers,
        }
    }

    /// Whether the task works on a full copy in its own folder, and so needs its layers only once.
    pub fn is_copy_on_host(&self) -> bool {
        let backend = backend::named(self.backend);
        self.workspace == Workspace::Copy
            && backend.is_some_and(|backend| backend.capabilities().stores_on_host)
    }

    /// Whether each new sandbox of the task reads its layers again, so that damage to them matters.
    pub fn reads_layers_again(&self) -> bool {
        let backend = backend::named(self.backend);
        self.workspace == Workspace::Overlay
            || backend.is_some_and(|backend| backend.capabilities().keeps_checkpoints)
    }
}

/// The result of trying to lock a task's folder.
pub enum Claim {
    Claimed(TaskStore),
    /// Another process is working on the task.
    Busy,
    /// The task has no folder.
    Missing,
}

impl TaskStore {
    /// Creates and locks the folder of a new task, in the folder `tasks`.
    pub fn create(tasks: &Path, id: &Token) -> Result<Self, SandboxError> {
        let root = tasks.join(id.as_str());
        let _lock = folder::create_locked(&root).map_err(SandboxError::storage(&root))?;
        Ok(Self::new(id, root, _lock))
    }

    fn new(id: &Token, root: PathBuf, _lock: File) -> Self {
        Self {
            id: id.clone(),
            root,
            _lock,
            claimed_at: SystemTime::now(),
            are_layers_checked: false.into(),
        }
    }

    /// Tries to lock the folder of an existing task, without waiting.
    pub fn claim(tasks: &Path, id: &Token) -> Result<Claim, SandboxError> {
        let root = tasks.join(id.as_str());
        let _lock = match File::open(root.join("lock")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                if !root.join(DESCRIPTION).exists() {
                    return Ok(Claim::Missing);
                }
                // A clean-up tool has removed the empty lock file, but the task's work is still
                // here.
                File::create(root.join("lock")).map_err(SandboxError::storage(&root))?
            }
            other => other.map_err(SandboxError::storage(&root))?,
        };
        match _lock.try_lock() {
            Ok(()) => Ok(Claim::Claimed(Self::new(id, root, _lock))),
            Err(TryLockError::WouldBlock) => Ok(Claim::Busy),
            Err(TryLockError::Error(error)) => Err(SandboxError::storage(root)(error)),
        }
    }

    /// Opens the folder of a task that another process is running, without its lock. Only read it.
    pub fn of_running_task(tasks: &Path, id: &Token) -> Result<Self, SandboxError> {
        let root = tasks.join(id.as_str());
        let not_locked = File::open(&root).map_err(SandboxError::storage(&root))?;
        Ok(Self::new(id, root, not_locked))
    }

    /// Sets up the folder of a new task. Its workspace stacks the description's layers, then `seed`
    /// (the task's own env files), then a writable layer.
    pub fn prepare(
        &self,
        mut description: Description,
        seed: &[(RepoPath, Vec<u8>)],
    ) -> Result<(), SandboxError> {
        let mut prepare = || {
            for name in ["upper", "work", "home", "home-work"] {
                fs::create_dir(self.path(name))?;
            }
            if !seed.is_empty() {
                description.layers.push(self.write_seed(seed)?);
            }
            if description.is_copy_on_host() {
                copy::flatten(&description.home_layers, &self.path("home"))?;
                let stamps = copy::flatten(&description.layers, &self.path("upper"))?;
                copy::write_manifest(&stamps, &self.path("manifest"))?;
            }
            self.write(DESCRIPTION, &serde_json::to_vec(&description)?)
        };
        self.are_layers_checked.store(true, Ordering::Relaxed);
        prepare().map_err(SandboxError::storage(&self.root))
    }

    /// Replaces the description, so that the task's work is stacked on other layers.
    pub fn replace_description(&self, description: &Description) -> Result<(), SandboxError> {
        let write = || self.write(DESCRIPTION, &serde_json::to_vec(description)?);
        write().map_err(SandboxError::storage(&self.root))
    }

    pub fn are_layers_checked(&self) -> bool {
        self.are_layers_checked.load(Ordering::Relaxed)
    }

    /// Makes the next boot check the layers for damage.
    pub fn require_layer_check(&self) {
        self.are_layers_checked.store(false, Ordering::Relaxed);
    }

    pub fn claimed_at(&self) -> SystemTime {
        self.claimed_at
    }

    /// Replaces the file `name` in the task's folder atomically.
    pub fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        replace_file(&self.root, name, content)
    }

    /// Copies the records of what this sandbox holds and was granted to `copy`. A record is any
    /// file at the top of the folder, except for `OWN_FILES`, withheld files and drafts.
    pub fn copy_records_to(&self, copy: &Self) -> Result<(), SandboxError> {
        let copy_all = || {
            for entry in fs::read_dir(&self.root)? {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                let is_record = !OWN_FILES.contains(&name.as_str())
                    && !name.starts_with(WITHHELD_PREFIX)
                    && !name.ends_with(".draft");
                if is_record && entry.file_type()?.is_file() {
                    copy.write(&name, &fs::read(self.path(&name))?)?;
                }
            }
            io::Result::Ok(())
        };
        copy_all().map_err(SandboxError::storage(&copy.root))
    }

    fn write_seed(&self, files: &[(RepoPath, Vec<u8>)]) -> io::Result<PathBuf> {
        let layer = self.path(SEED);
        fs::create_dir(&layer)?;
        let folders: BTreeSet<_> = files.iter().flat_map(|(at, _)| at.ancestors()).collect();
        for path in &folders {
            folder::put(&layer, path, LayerItem::Folder)?;
        }
        for (path, content) in files {
            let file = LayerItem::File {
                content,
                executable: false,
                modified: SystemTime::now(),
            };
            folder::put(&layer, path, file)?;
        }
        Ok(layer)
    }

    /// Whether [`Self::prepare`] has finished for this task. Returns true if that cannot be told.
    pub fn is_prepared(&self) -> bool {
        self.path(DESCRIPTION).try_exists().unwrap_or(true)
    }

    /// Reads the task's description.
    pub fn describe(&self) -> Result<Description, SandboxError> {
        read_description(&self.root).map_err(|error| SandboxError::Unavailable {
            problem: format!("cannot read {}: {error}", self.path(DESCRIPTION).display()),
            fix: format!(
                "no other task is affected; this one's files are in {}, and `ftl reject` drops it",
                self.path("upper").display()
            ),
        })
    }

    /// Returns the cached layers that the tasks in the folder `tasks` are stacked on.
    ///
    /// An idle task whose description is damaged counts as using none. Any other description that
    /// cannot be read is an error, since its layers may be needed.
    pub fn layers_in_use(tasks: &Path) -> io::Result<HashSet<PathBuf>> {
        let mut used = HashSet::new();
        for entry in fs::read_dir(tasks)? {
            let root = entry?.path();
            let is_idle =
                || File::open(root.join("lock")).map_or(true, |lock| lock.try_lock().is_ok());
            match read_description(&root) {
                Ok(description) => {
                    used.extend(description.layers);
                    used.extend(description.home_layers);
                }
                Err(error) if is_absent(&error) => {}
                Err(error) if is_damage(&error) && is_idle() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(used)
    }

    /// Returns the path of each description in `tasks` that cannot be read, with the error.
    pub fn unreadable(tasks: &Path) -> Vec<(PathBuf, io::Error)> {
        let entries = fs::read_dir(tasks).into_iter().flatten().flatten();
        let read = |root: PathBuf| Some((root.join(DESCRIPTION), read_description(&root).err()?));
        let failed = entries.filter_map(|entry| read(entry.path()));
        failed.filter(|(_, error)| !is_absent(error)).collect()
    }

    pub fn id(&self) -> &Token {
        &self.id
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// The `$FTL_HOME` that has this folder, as `tasks/ID`.
    pub(crate) fn home(&self) -> PathBuf {
        self.root.ancestors().nth(2).unwrap_or(&self.root).into()
    }

    /// Whether the task's files may be older than its patch, because saving them last failed.
    pub fn is_behind(&self) -> bool {
        self.path(BEHIND).exists()
    }

    /// Notes that the task's patch was made from its files as they are stored.
    pub fn mark_collected(&self) {
        mark_behind(&self.root, false);
    }

    /// Saves a copy of a withheld file's content, and returns the digest to read it back by. If the
    /// disk is nearly full it saves nothing, and the file is later read from the workspace instead.
    pub fn save_withheld(&self, content: &[u8]) -> Result<String, SandboxError> {
        let digest = hex::encode(Sha256::digest(content));
        let file = self.path(&format!("{WITHHELD_PREFIX}{digest}"));
        let free = folder::disk_space(&self.root).map_or(u64::MAX, |(free, _)| free);
        if free.saturating_sub(content.len() as u64) < MIN_FREE_BYTES {
            return Ok(digest);
        }
        fs::write(file, content).map_err(SandboxError::storage(&self.root))?;
        Ok(digest)
    }

    /// Returns the withheld content that has this digest. Returns None if the file is gone, or
    /// differs from what was reviewed.
    pub fn read_withheld(&self, digest: &str) -> Option<Vec<u8>> {
        let read = |file: &Path| {
            let content = fs::read(file).ok()?;
            (hex::encode(Sha256::digest(&content)) == digest).then_some(content)
        };
        if let Some(content) = read(&self.path(&format!("{WITHHELD_PREFIX}{digest}"))) {
            return Some(content);
        }
        // With no saved copy, search the workspace. No link is followed, and only content with
        // exactly that digest is returned.
        let mut folders = vec![self.path("upper")];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                match entry.metadata() {
                    Ok(metadata) if metadata.is_dir() => folders.push(entry.path()),
                    Ok(metadata) if metadata.is_file() && metadata.len() <= MAX_FILE_BYTES => {
                        if let Some(content) = read(&entry.path()) {
                            return Some(content);
                        }
                    }
                    _ => {}
                }
            }
        }
        None
    }

    /// Empties the agent's home, and keeps its changes to the workspace.
    pub(super) fn empty_home(&self) -> Result<(), SandboxError> {
        let home = self.path("home");
        let emptied = folder::remove(&home).and_then(|()| fs::create_dir(&home));
        emptied.map_err(SandboxError::storage(home))
    }

    pub(super) fn remove(self) -> Result<(), SandboxError> {
        folder::remove(&self.root).map_err(SandboxError::storage(&self.root))
    }
}

/// Like [`TaskStore::write`], for code that has only the folder's path.
pub(crate) fn replace_file(task_folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let draft = task_folder.join(format!("{name}.draft"));
    fs::write(&draft, content)?;
    fs::rename(draft, task_folder.join(name))
}

/// Sets or clears what [`TaskStore::is_behind`] says.
pub(crate) fn mark_behind(task_folder: &Path, is_behind: bool) {
    let marker = task_folder.join(BEHIND);
    let _ = if is_behind {
        fs::write(marker, [])
    } else {
        fs::remove_file(marker)
    };
}

fn read_description(root: &Path) -> io::Result<Description> {
    let mut description: Description = serde_json::from_slice(&fs::read(root.join(DESCRIPTION))?)?;
    if description.version > FORMAT_VERSION {
        return Err(io::Error::other("a newer FTL made it; upgrade this one"));
    }
    if let Some(home) = root.ancestors().nth(2) {
        let layers = description.layers.iter_mut();
        for layer in layers.chain(&mut description.home_layers) {
            relocate_layer(home, layer);
        }
    }
    Ok(description)
}

/// Corrects the path of a layer, in case `$FTL_HOME` has moved to `home` since it was written.
/// Every layer is below `projects/ID` or `tasks/ID`.
fn relocate_layer(home: &Path, layer: &mut PathBuf) {
    let names: Vec<_> = layer.iter().collect();
    let start = names.windows(2).rposition(|pair| {
        let is_id = Token::try_from(pair[1].to_string_lossy().into_owned()).is_ok();
        is_id && (pair[0] == "projects" || pair[0] == "tasks")
    });
    if let Some(start) = start {
        *layer = home.iter().chain(names[start..].iter().copied()).collect();
    }
}

fn is_absent(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory)
}

/// Whether the error means that the file was read but is not a valid description.
fn is_damage(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, UnexpectedEof};
    matches!(error.kind(), InvalidData | UnexpectedEof)
}
