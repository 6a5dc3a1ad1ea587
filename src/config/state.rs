//! What FTL remembers about one project for one user, out of any repository's reach.
//!
//! Most runs rewrite the state, and flush nothing. So what the user has decided also goes to a
//! backup, which is flushed, and which stands in for a state that is damaged.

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
/// An empty file that takes the backup's place until the user decides something. It needs no flush.
const NOTHING_DECIDED: &str = "state.nothing-decided";
/// Where a damaged state is moved, in case the user wants something from it.
const DAMAGED: &str = "state.damaged.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    version: u32,
    pub root: String,
    pub git_dir: String,
    /// As release 0.2.0 stored trust: for each `.ftlconfig`, a digest of its keys. Only read now.
    pub trusted: BTreeMap<PathBuf, String>,
    pub trust: TrustRecord,
    /// The user's own layer of settings.
    pub settings: Map<String, Value>,
    pub scanned: Option<Scanned>,
    /// Whether the file is damaged, and this is its backup or else empty.
    #[serde(skip)]
    pub(super) is_stand_in: bool,
}

/// A tree that holds none of the secrets whose digest this is.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Scanned {
    pub secrets: String,
    pub tree: String,
}

impl ProjectHome {
    pub fn state(&self) -> Result<State, ConfigError> {
        if let Some(state) = read(&self.state_file())? {
            return Ok(state);
        }
        let Some(state) = read(&self.folder.join(BACKUP))?.filter(|_| self.has_backup()) else {
            let problem = "it is damaged, and has no backup. Delete it, and set your own settings for the project again";
            return Err(ConfigError::invalid(&self.state_file(), problem));
        };
        Ok(State {
            is_stand_in: true,
            ..state
        })
    }

    fn has_backup(&self) -> bool {
        self.folder.join(BACKUP).exists() || self.folder.join(NOTHING_DECIDED).exists()
    }

    /// Replaces a damaged state, and says so for as long as the damaged file is kept.
    pub(super) fn mend_state(&self, state: &State) -> Option<String> {
        if state.is_stand_in {
            // If it cannot be written, the next command tries again.
            let _ = self.update(|_| {});
        }
        let kept = self.folder.join(DAMAGED);
        (state.is_stand_in || kept.exists()).then(|| {
            format!(
                "{} was damaged, so FTL went back to what it had last saved of your trust and settings. Check them with `ftl config`; deleting {} ends this warning",
                self.state_file().display(),
                kept.display()
            )
        })
    }

    /// Where the gate's list of the links in a recent tree is kept.
    pub fn link_cache(&self) -> PathBuf {
        self.folder.join("links-v1.json")
    }

    /// The values behind masks.
    pub fn masks(&self) -> PathBuf {
        self.folder.join("masks")
    }

    pub fn update(&self, change: impl FnOnce(&mut State)) -> Result<(), ConfigError> {
        let _lock = self.lock("state.lock")?;
        let before = self.state()?;
        let mut state = State {
            version: FORMAT_VERSION,
            root: self.root.to_string_lossy().into(),
            git_dir: self.git_dir.to_string_lossy().into(),
            is_stand_in: false,
            ..before.clone()
        };
        change(&mut state);
        if state == before {
            return Ok(());
        }
        let has_new_decisions = state.trust != before.trust || state.settings != before.settings;
        let write = || {
            let text = serde_json::to_vec_pretty(&state)?;
            let draft = || {
                let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
                draft.write_all(&text).map(|()| draft)
            };
            if !has_new_decisions && !self.state_file().exists() {
                File::create(self.folder.join(NOTHING_DECIDED))?;
            } else if has_new_decisions || !self.has_backup() {
                let backup = draft()?;
                backup.as_file().sync_all()?;
                backup.persist(self.folder.join(BACKUP))?;
                // The backup outranks it, should it stay.
                let _ = fs::remove_file(self.folder.join(NOTHING_DECIDED));
            }
            if before.is_stand_in {
                fs::copy(self.state_file(), self.folder.join(DAMAGED))?;
            }
            draft()?.persist(self.state_file())?;
            Ok(())
        };
        write().map_err(ConfigError::io(&self.state_file()))
    }

    /// Waits for other FTL processes that hold the lock of this name.
    pub fn lock(&self, name: &str) -> Result<File, ConfigError> {
        let lock = self.lock_file(name);
        lock.and_then(|file| file.lock().map(|()| file))
            .map_err(ConfigError::io(&self.folder))
    }

    /// None if another process holds it.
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

    pub fn note_unsettled(&self) -> Result<(), ConfigError> {
        let folder = self.home().unsettled_notes();
        match create_private(&folder).and_then(|()| symlink(&self.root, self.unsettled_note())) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            other => other.map_err(ConfigError::io(&folder)),
        }
    }
}

impl Home {
    /// Each note, with the working tree that it is about.
    pub fn unsettled(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let notes = fs::read_dir(self.unsettled_notes()).into_iter().flatten();
        notes
            .flatten()
            .filter_map(|note| Some((note.path(), fs::read_link(note.path()).ok()?)))
    }
}

/// None if the file is damaged. A missing file is an empty state.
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
