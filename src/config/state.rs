//! What FTL remembers about one project for one user, out of any repository's reach.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ConfigError;
use super::home::{Home, ProjectHome};
use super::trust::TrustRecord;
use crate::domain::folder::create_private;
use crate::domain::text;

const FORMAT_VERSION: u32 = 1;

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
}

/// A tree that holds none of the secrets whose digest this is.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Scanned {
    pub secrets: String,
    pub tree: String,
}

impl ProjectHome {
    pub fn state(&self) -> Result<State, ConfigError> {
        read(&self.state_file())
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
            ..before.clone()
        };
        change(&mut state);
        if state == before {
            return Ok(());
        }
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            draft.write_all(&serde_json::to_vec_pretty(&state)?)?;
            draft.persist(self.state_file())?;
            Ok(())
        };
        write().map_err(ConfigError::io(&self.state_file()))
    }

    /// Waits for other FTL processes that hold the lock of this name.
    pub fn lock(&self, name: &str) -> Result<File, ConfigError> {
        let lock = self.lock_file(name);
        (lock.and_then(|file| file.lock().map(|()| file))).map_err(ConfigError::io(&self.folder))
    }

    /// None if another process holds it.
    pub fn try_lock(&self, name: &str) -> Result<Option<File>, ConfigError> {
        let file = (self.lock_file(name)).map_err(ConfigError::io(&self.folder))?;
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
        (notes.flatten()).filter_map(|note| Some((note.path(), fs::read_link(note.path()).ok()?)))
    }
}

fn read(path: &Path) -> Result<State, ConfigError> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(State::default()),
        other => other.map_err(ConfigError::io(path))?,
    };
    let state: State = serde_json::from_str(&text::decode(&bytes))
        .map_err(|error| ConfigError::invalid(path, error))?;
    if state.version > FORMAT_VERSION {
        return Err(ConfigError::invalid(path, "a newer FTL wrote it"));
    }
    Ok(state)
}
