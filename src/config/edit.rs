//! Changes a settings file at the user's word.

use std::io::Write;
use std::path::Path;

use serde_json::{Map, Value};

use super::file::{self, SettingsFile};
use super::home::ProjectHome;
use super::restriction::CHOICES;
use super::{Config, ConfigError};

/// Sets the value at `keys` in the file at `path`, which need not exist. Nothing is written that
/// would not load, or that has an unknown key that the file did not have.
pub fn set(path: &Path, keys: &[&str], value: Value) -> Result<(), ConfigError> {
    let before = file::read_keys(path)?.unwrap_or_default();
    let mut after = Value::Object(before.clone());
    let mut place = &mut after;
    for key in keys {
        if !place.is_object() {
            *place = Value::Object(Map::new());
        }
        place = &mut place[key];
    }
    *place = value;

    let known = SettingsFile::new(path, before)
        .map(|file| file.unknown)
        .unwrap_or_default();
    let checked = SettingsFile::new(path, after.as_object().cloned().unwrap_or_default());
    let problem = match checked {
        Ok(file) => file
            .unknown
            .into_iter()
            .find(|unknown| !known.contains(unknown)),
        Err(ConfigError::Invalid { problem, .. }) => Some(problem),
        Err(other) => return Err(other),
    };
    if let Some(problem) = problem {
        return Err(ConfigError::Refused(problem));
    }
    write(path, &after)
}

/// The same for a `.ftlconfig`. What is written is trusted, unless the rest of the file is not.
pub fn set_shared(
    project: &ProjectHome,
    path: &Path,
    keys: &[&str],
    value: Value,
) -> Result<(), ConfigError> {
    super::refuse_stray_link(project, path)?;
    write_trusted(project, path, || {
        set(path, keys, value.clone())?;
        match keys {
            [key] if CHOICES.contains(key) => {
                project.update(|state| state.trust.choose(project, path, key, value))
            }
            _ => Ok(()),
        }
    })
}

pub fn create_shared(
    project: &ProjectHome,
    path: &Path,
    keys: Map<String, Value>,
) -> Result<(), ConfigError> {
    write_trusted(project, path, || write(path, &Value::Object(keys)))
}

/// Trusts the file at `path` as `write` leaves it, if nothing was waiting for trust before.
fn write_trusted(
    project: &ProjectHome,
    path: &Path,
    write: impl FnOnce() -> Result<(), ConfigError>,
) -> Result<(), ConfigError> {
    let load = || Config::load(project, path.parent().unwrap_or(path));
    let was_trusted = load().is_ok_and(|config| config.untrusted.is_none());
    write()?;
    if was_trusted {
        load()?.trust(project)?;
    }
    Ok(())
}

/// Replaces the file whole, and keeps its mode and any link to it.
fn write(path: &Path, settings: &Value) -> Result<(), ConfigError> {
    let write = || {
        let path = &path.canonicalize().unwrap_or(path.into());
        let folder = path.parent().unwrap_or(path);
        std::fs::create_dir_all(folder)?;
        let usual = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mode = path.metadata().map_or(usual, |file| file.permissions());
        let mut draft = tempfile::Builder::new()
            .permissions(mode)
            .tempfile_in(folder)?;
        writeln!(draft, "{settings:#}")?;
        draft.persist(path)?;
        Ok(())
    };
    write().map_err(ConfigError::io(path))
}
