//! What one `$FTL_HOME` knows of its things in an engine: their names, their labels, and which
//! are complete.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bollard::models::Volume;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use ftl_core::domain::folder::create_private;
use ftl_core::domain::id::Token;

use super::endpoint::Endpoint;
use super::engine::{Filters, Labels};
use super::{Result, SandboxError};
use crate::store::TaskStore;

const OWNER: &str = "ftl.owner";
/// For people: a path does not say which machine it is on.
const HOME: &str = "ftl.home";
pub const TASK: &str = "ftl.task";
/// The host folder that a volume mirrors.
pub const SOURCE: &str = "ftl.source";
/// Tells a volume from an earlier one of its name, or one in another engine.
const NONCE: &str = "ftl.nonce";
const RECORD: &str = "docker.json";

pub struct VolumeRegistry {
    home: PathBuf,
    owner: String,
}

/// Kept in a task's folder from before it has anything in an engine.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub endpoint: Endpoint,
    /// From then on its volumes may hold work, and are never made anew.
    #[serde(rename = "is_furnished")]
    pub is_prepared: bool,
}

impl VolumeRegistry {
    /// A task's folder is `tasks/ID` in the home.
    pub fn beside(store: &TaskStore) -> Result<Self> {
        let record = store.path(RECORD);
        Self::open(record.ancestors().nth(3).unwrap_or(&record))
    }

    /// None if this home has never used an engine.
    pub fn existing(home: &Path) -> Result<Option<Self>> {
        let is_there = home.join("docker").exists();
        is_there.then(|| Self::open(home)).transpose()
    }

    /// The owner is random, since machines that share an engine may have homes at one path. A
    /// copy of a home gets another, so that it does not own the original's volumes.
    fn open(home: &Path) -> Result<Self> {
        let folder = home.join("docker");
        let file = home.join("docker/id");
        let read = || {
            if !file.exists() {
                create_private(&folder)?;
                let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
                draft.write_all(Token::random()?.as_str().as_bytes())?;
                // Another process may have been first.
                let _ = draft.persist_noclobber(&file);
            }
            fs::read(&file)
        };
        let id = read().map_err(SandboxError::storage(&folder))?;
        Ok(Self {
            owner: owner_of(home, &id),
            home: home.into(),
        })
    }

    /// Held while shared volumes are made or removed.
    pub async fn lock(&self) -> Result<File> {
        let path = self.path("lock");
        let file = File::create(&path).map_err(SandboxError::storage(&path))?;
        let locked = tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await;
        locked
            .map_err(io::Error::other)?
            .map_err(SandboxError::storage(path))
    }

    pub fn task_name(&self, task: &Token, part: &str) -> String {
        format!("ftl-{}-{}-{part}", self.owner, task.as_str())
    }

    pub fn guest_name(&self) -> String {
        format!("ftl-{}-guest-{}", self.owner, super::image::guest_version())
    }

    /// The folder's time tells it from an earlier layer that was pruned from the same path.
    pub fn mirror_name(&self, layer: &Path) -> io::Result<String> {
        let built = format!("{:?}", fs::metadata(layer)?.modified()?);
        let key = short_digest(&[layer.as_os_str().as_encoded_bytes(), built.as_bytes()]);
        Ok(format!("ftl-{}-layer-{key}", self.owner))
    }

    pub fn everything(&self) -> Filters {
        [("label".into(), vec![format!("{OWNER}={}", self.owner)])].into()
    }

    pub fn everything_of(&self, task: &Token) -> Filters {
        let mut filters = self.everything();
        let labels = filters.entry("label".into()).or_default();
        labels.push(format!("{TASK}={}", task.as_str()));
        filters
    }

    pub fn task_labels(&self, task: &Token) -> Labels {
        self.labels([(TASK, task.as_str().into())])
    }

    pub fn shared_labels(&self, source: Option<&Path>) -> Result<Labels> {
        let source = source.map(|path| (SOURCE, path.to_string_lossy().into()));
        let nonce = (
            NONCE,
            Token::random().map_err(io::Error::from)?.as_str().into(),
        );
        Ok(self.labels(source.into_iter().chain([nonce])))
    }

    fn labels(&self, more: impl IntoIterator<Item = (&'static str, String)>) -> Labels {
        let home = self.home.to_string_lossy().into();
        let labels = [(OWNER, self.owner.clone()), (HOME, home)].into_iter();
        labels.chain(more).map(|(k, v)| (k.into(), v)).collect()
    }

    /// A shared volume whose upload was cut short looks like any other in the engine.
    pub fn is_complete(&self, volume: &Volume) -> bool {
        self.receipt(volume).exists()
    }

    pub fn mark_complete(&self, volume: &Volume) -> Result<()> {
        let receipt = self.receipt(volume);
        fs::write(&receipt, "").map_err(SandboxError::storage(receipt))
    }

    pub fn forget(&self, volume: &Volume) {
        let _ = fs::remove_file(self.receipt(volume));
    }

    fn receipt(&self, volume: &Volume) -> PathBuf {
        let nonce = volume.labels.get(NONCE).map_or("", String::as_str);
        let key = short_digest(&[volume.name.as_bytes(), nonce.as_bytes()]);
        self.path(&format!("complete-{key}"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.join("docker").join(name)
    }
}

impl Record {
    pub fn read(store: &TaskStore) -> Result<Option<Self>> {
        let read = match fs::read(store.path(RECORD)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        read.map_err(SandboxError::storage(store.path(RECORD)))
    }

    pub fn write(&self, store: &TaskStore) -> Result<()> {
        let draft = store.path("docker.draft");
        let path = store.path(RECORD);
        let write = || {
            fs::write(&draft, serde_json::to_vec(self)?)?;
            fs::rename(&draft, &path)
        };
        write().map_err(SandboxError::storage(&path))
    }
}

fn short_digest(parts: &[&[u8]]) -> String {
    hex::encode(&Sha256::digest(parts.join(&0))[..8])
}

/// A moved home keeps its owner, which `docker/owner` holds with the path that it was last used at.
fn owner_of(home: &Path, id: &[u8]) -> String {
    let file = home.join("docker/owner");
    let here = home.to_string_lossy();
    let saved = fs::read_to_string(&file).unwrap_or_default();
    let is_still_there = |place: &Path| {
        fs::read(place.join("docker/id")).is_ok_and(|other| other == id)
            && place.canonicalize().is_ok_and(|real| real != home)
    };
    let owner = match saved.split_once(' ') {
        Some((owner, place)) if place == here => return owner.into(),
        Some((owner, place)) if !is_still_there(place.as_ref()) => owner.into(),
        _ => short_digest(&[id, home.as_os_str().as_encoded_bytes()]),
    };
    let save = || {
        let mut draft = tempfile::NamedTempFile::new_in(home.join("docker"))?;
        write!(draft, "{owner} {here}")?;
        io::Result::Ok(draft.persist(&file)?)
    };
    // If this fails, the same owner is worked out again next time.
    let _ = save();
    owner
}
