//! What FTL remembers about one project for one user. It is kept in `$FTL_HOME`, where no
//! repository can change it.
//!
//! Most runs rewrite the state file, and for speed do not flush it to disk. So the user's decisions
//! also go to a backup, which is flushed, and which is used if the state file is damaged.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use ftl_core::domain::folder::create_private;
use ftl_core::domain::text;

use super::ConfigError;
use super::home::{Home, ProjectHome};
use super::trust::TrustRecord;

const FORMAT_VERSION: u32 = 1;
const BACKUP: &str = "state.backup.json";
/// An empty file that takes the backup's place until the user decides something. Being empty, it
/// needs no flush.
const NOTHING_DECIDED: &str = "state.nothing-decided";
/// Where a damaged state file is kept, in case the user wants something from it.
const DAMAGED: &str = "state.damaged.json";

/// The content of a project's `state.json`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    version: u32,
    /// The working tree in which the project was last used.
    pub root: String,
    pub git_dir: String,
    /// Trust as release 0.2.0 stored it: a digest of the keys of each `.ftlconfig`. FTL reads this,
    /// and never adds to it.
    pub trusted: BTreeMap<PathBuf, String>,
    pub trust: TrustRecord,
    /// The user's own settings for this project.
    pub settings: Map<String, Value>,
    pub scanned: Option<ScannedTree>,
    /// Whether the state file is damaged, so that this came from its backup. If the user had
    /// decided nothing, it is empty.
    #[serde(skip)]
    pub(super) is_from_backup: bool,
}

/// The last tree that was searched for secrets, and that holds none of them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ScannedTree {
    /// A digest of the secrets that were searched for.
    pub secrets: String,
    pub tree: String,
}

impl ProjectHome {
    /// Reads the project's state, or its backup if the state file is damaged.
    pub fn state(&self) -> Result<State, ConfigError> {
        if let Some(state) = read(&self.state_file())? {
            return Ok(state);
        }
        let Some(state) = read(&self.folder.join(BACKUP))?.filter(|_| self.has_backup()) else {
            let problem = "it is damaged, and has no backup. Delete it, and set your own settings for the project again";
            return Err(ConfigError::invalid(&self.state_file(), problem));
        };
        Ok(State {
            is_from_backup: true,
            ..state
        })
    }

    fn has_backup(&self) -> bool {
        self.folder.join(BACKUP).exists() || self.folder.join(NOTHING_DECIDED).exists()
    }

    /// Rewrites a damaged state file from its backup. Returns a warning for as long as the copy of
    /// the damaged file exists.
    pub(super) fn repair_state(&self, state: &State) -> Option<String> {
        if state.is_from_backup {
            // If it cannot be written, the next command tries again.
            let _ = self.update(|_| {});
        }
        let kept = self.folder.join(DAMAGED);
        (state.is_from_backup || kept.exists()).then(|| {
            format!(
                "{} was damaged, so FTL restored your trust and settings from its backup. Check them with `ftl config`, and delete {} to stop this warning",
                self.state_file().display(),
                kept.display()
            )
        })
    }

    /// Where the gate's list of the links in a recent tree is kept.
    pub fn link_cache(&self) -> PathBuf {
        self.folder.join("links-v1.json")
    }

    /// Where the real values behind masks are kept.
    pub fn masks(&self) -> PathBuf {
        self.folder.join("masks")
    }

    /// Changes the state under a lock, and saves it if it differs.
    pub fn update(&self, change: impl FnOnce(&mut State)) -> Result<(), ConfigError> {
        let _lock = self.lock("state.lock")?;
        let before = self.state()?;
        let mut state = State {
            version: FORMAT_VERSION,
            root: self.root.to_string_lossy().into(),
            git_dir: self.git_dir.to_string_lossy().into(),
            is_from_backup: false,
            ..before.clone()
        };
        change(&mut state);
        if state == before {
            return Ok(());
        }
        let has_new_decisions = state.trust != before.trust || state.settings != before.settings;
        let write = || {
            let text = serde_json::to_vec_pretty(&state)?;
            let write_temporary = || {
                let mut temporary = tempfile::NamedTempFile::new_in(&self.folder)?;
                temporary.write_all(&text).map(|()| temporary)
            };
            if !has_new_decisions && !self.state_file().exists() {
                File::create(self.folder.join(NOTHING_DECIDED))?;
            } else if has_new_decisions || !self.has_backup() {
                let backup = write_temporary()?;
                backup.as_file().sync_all()?;
                backup.persist(self.folder.join(BACKUP))?;
                // If this fails it does no harm, because the backup takes precedence.
                let _ = fs::remove_file(self.folder.join(NOTHING_DECIDED));
            }
            if before.is_from_backup {
                fs::copy(self.state_file(), self.folder.join(DAMAGED))?;
            }
            write_temporary()?.persist(self.state_file())?;
            Ok(())
        };
        write().map_err(ConfigError::io(&self.state_file()))
    }

    /// Takes the project's lock of this name, and waits if another process has it.
    pub fn lock(&self, name: &str) -> Result<File, ConfigError> {
        let file = self
            .lock_file(name)
            .map_err(ConfigError::io(&self.folder))?;
        file.lock().map_err(ConfigError::io(&self.folder))?;
        Ok(file)
    }

    /// Takes the project's lock of this name, or returns `None` if another process has it.
    pub fn try_lock(&self, name: &str) -> Result<Option<File>, ConfigError> {
        let file = self
            .lock_file(name)
            .map_err(ConfigError::io(&self.folder))?;
        Ok(file.try_lock().is_ok().then_some(file))
    }

    fn lock_file(&self, name: &str) -> io::Result<File> {
        self.create()?;
        File::create(self.folder.join(name))
    }

    /// Records that FTL is about to change this working tree, so that a later command can recover
    /// if FTL is killed.
    pub fn create_recovery_marker(&self) -> Result<(), ConfigError> {
        let folder = self.home().recovery_marker_folder();
        match create_private(&folder).and_then(|()| symlink(&self.root, self.recovery_marker())) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            other => other.map_err(ConfigError::io(&folder)),
        }
    }
}

impl Home {
    /// Lists the markers of working trees that may need recovery: each marker's path, and its tree.
    pub fn recovery_markers(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let markers = fs::read_dir(self.recovery_marker_folder())
            .into_iter()
            .flatten();
        markers
            .flatten()
            .filter_map(|marker| Some((marker.path(), fs::read_link(marker.path()).ok()?)))
    }
}

/// Reads a state file. A damaged file gives `None`, and a missing one gives an empty state.
fn read(path: &Path) -> Result<Option<State>, ConfigError> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(State::default())),
        other => other.map_err(ConfigError::io(path))?,
    };
    let json: Value = serde_json::from_str(&text::decode(&bytes)).unwrap_or_default();
    if json["version"].as_u64() > Some(FORMAT_VERSION.into()) {
        return Err(ConfigError::invalid(path, "a newer FTL wrote it"));
    }
    Ok(serde_json::from_value(json).ok())
}
