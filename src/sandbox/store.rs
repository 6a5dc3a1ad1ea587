//! One task's folder in `$FTL_HOME`: its layer, its home, and the withheld files that can still
//! be admitted. It outlives the process that ran the task, so a crash loses nothing.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{SandboxError, Workspace, copy, folder};
use crate::domain::choice::Backend;
use crate::domain::id::Token;
use crate::domain::layer::Item;
use crate::domain::path::RepoPath;

const FORMAT_VERSION: u32 = 1;
const DESCRIPTION: &str = "sandbox.json";
/// The layer that holds the task's own env files.
pub const SEED: &str = "seed";

pub struct TaskStore {
    id: Token,
    root: PathBuf,
    /// Held by whichever process is working on the task.
    _lock: File,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    version: u32,
    /// Never `auto`.
    pub backend: Backend,
    pub workspace: Workspace,
    /// The host folders that the workspace is stacked from, lowest first. Each has a path of its
    /// own, and never changes.
    pub layers: Vec<PathBuf>,
    /// The same for the agent's home, which may have none.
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
}

pub enum Claim {
    Claimed(TaskStore),
    /// Another process is working on the task.
    Busy,
    Missing,
}

impl TaskStore {
    pub fn create(tasks: &Path, id: &Token) -> Result<Self, SandboxError> {
        let root = tasks.join(id.as_str());
        let _lock = folder::create_locked(&root).map_err(SandboxError::storage(&root))?;
        Ok(Self {
            id: id.clone(),
            root,
            _lock,
        })
    }

    pub fn claim(tasks: &Path, id: &Token) -> Result<Claim, SandboxError> {
        let root = tasks.join(id.as_str());
        let _lock = match File::open(root.join("lock")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Claim::Missing),
            other => other.map_err(SandboxError::storage(&root))?,
        };
        match _lock.try_lock() {
            Ok(()) => Ok(Claim::Claimed(Self {
                id: id.clone(),
                root,
                _lock,
            })),
            Err(TryLockError::WouldBlock) => Ok(Claim::Busy),
            Err(TryLockError::Error(error)) => Err(SandboxError::storage(root)(error)),
        }
    }

    /// Stacks the workspace: the layers, then `seed` (the task's own env files), then room to write.
    pub fn furnish(
        &self,
        mut description: Description,
        seed: &[(RepoPath, Vec<u8>)],
    ) -> Result<(), SandboxError> {
        let mut furnish = || {
            for name in ["upper", "work", "home", "home-work"] {
                fs::create_dir(self.path(name))?;
            }
            if !seed.is_empty() {
                description.layers.push(self.write_seed(seed)?);
            }
            if (description.backend, description.workspace)
                == (Backend::Bubblewrap, Workspace::Copy)
            {
                copy::flatten(&description.home_layers, &self.path("home"))?;
                let stamps = copy::flatten(&description.layers, &self.path("upper"))?;
                copy::write_manifest(&stamps, &self.path("manifest"))?;
            }
            self.write(DESCRIPTION, &serde_json::to_vec(&description)?)
        };
        furnish().map_err(SandboxError::storage(&self.root))
    }

    /// Replaces a file whole.
    pub fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let draft = self.path(&format!("{name}.draft"));
        fs::write(&draft, content)?;
        fs::rename(draft, self.path(name))
    }

    fn write_seed(&self, files: &[(RepoPath, Vec<u8>)]) -> io::Result<PathBuf> {
        let layer = self.path(SEED);
        fs::create_dir(&layer)?;
        let folders: BTreeSet<_> = files.iter().flat_map(|(at, _)| at.ancestors()).collect();
        for path in &folders {
            folder::put(&layer, path, Item::Folder)?;
        }
        for (path, content) in files {
            let file = Item::File {
                content,
                executable: false,
                modified: SystemTime::now(),
            };
            folder::put(&layer, path, file)?;
        }
        Ok(layer)
    }

    /// In doubt, it is.
    pub fn is_furnished(&self) -> bool {
        self.path(DESCRIPTION).try_exists().unwrap_or(true)
    }

    pub fn describe(&self) -> Result<Description, SandboxError> {
        read_description(&self.root).map_err(SandboxError::storage(&self.root))
    }

    /// The cached layers that any task in `tasks` is stacked on.
    pub fn layers_in_use(tasks: &Path) -> io::Result<HashSet<PathBuf>> {
        let mut used = HashSet::new();
        for entry in fs::read_dir(tasks)? {
            match read_description(&entry?.path()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                other => {
                    let Description {
                        layers,
                        home_layers,
                        ..
                    } = other?;
                    used.extend(layers.into_iter().chain(home_layers));
                }
            }
        }
        Ok(used)
    }

    pub fn id(&self) -> &Token {
        &self.id
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Keeps a withheld file's content, and returns the digest to ask for it by.
    pub fn keep(&self, content: &[u8]) -> Result<String, SandboxError> {
        let digest = hex::encode(Sha256::digest(content));
        let written = fs::write(self.path(&format!("withheld-{digest}")), content);
        written.map_err(SandboxError::storage(&self.root))?;
        Ok(digest)
    }

    /// None if the copy is gone or is no longer what was reviewed.
    pub fn kept(&self, digest: &str) -> Option<Vec<u8>> {
        let content = fs::read(self.path(&format!("withheld-{digest}"))).ok()?;
        (hex::encode(Sha256::digest(&content)) == digest).then_some(content)
    }

    /// Drops the agent's home, and keeps what it did to the workspace.
    pub(super) fn empty_home(&self) -> Result<(), SandboxError> {
        let home = self.path("home");
        let emptied = folder::remove(&home).and_then(|()| fs::create_dir(&home));
        emptied.map_err(SandboxError::storage(home))
    }

    pub(super) fn remove(self) -> Result<(), SandboxError> {
        folder::remove(&self.root).map_err(SandboxError::storage(&self.root))
    }
}

fn read_description(root: &Path) -> io::Result<Description> {
    let description: Description = serde_json::from_slice(&fs::read(root.join(DESCRIPTION))?)?;
    if description.version > FORMAT_VERSION {
        return Err(io::Error::other("a newer FTL made it; upgrade this one"));
    }
    Ok(description)
}
