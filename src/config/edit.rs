//! Changes a settings file when the user asks for it.

use std::io::Write;
use std::path::Path;

use serde_json::{Map, Value};

use super::file::{self, SettingsFile};
use super::home::ProjectHome;
use super::keys::USERS_ONLY;
use super::restriction::CHOICE_KEYS;
use super::{Config, ConfigError};

/// Sets the value at `keys` in the file at `path`, which need not exist. Refuses a change after
/// which the file would not load, or that adds an unknown key.
pub fn set(path: &Path, keys: &[&str], value: Value) -> Result<(), ConfigError> {
    let before = file::read_keys(path)?.unwrap_or_default();
    let mut after = Value::Object(before.clone());
    let mut slot = &mut after;
    for key in keys {
        if !slot.is_object() {
            *slot = Value::Object(Map::new());
        }
        slot = &mut slot[key];
    }
    *slot = value;

    let unknown_before = SettingsFile::new(path, before)
        .map(|file| file.unknown_keys)
        .unwrap_or_default();
    let checked = SettingsFile::new(path, after.as_object().cloned().unwrap_or_default());
    let problem = match checked {
        Ok(file) => file
            .unknown_keys
            .into_iter()
            .find(|unknown| !unknown_before.contains(unknown)),
        Err(ConfigError::Invalid { problem, .. }) => Some(problem),
        Err(other) => return Err(other),
    };
    if let Some(problem) = problem {
        return Err(ConfigError::Refused(problem));
    }
    write_file(path, &after)
}

/// Sets a value in a `.ftlconfig`. The result is trusted, unless the file was untrusted before.
pub fn set_in_project_file(
    project: &ProjectHome,
    path: &Path,
    keys: &[&str],
    value: Value,
) -> Result<(), ConfigError> {
    super::refuse_escaping_link(project, path)?;
    if let Some(key) = keys.first().filter(|key| USERS_ONLY.contains(key)) {
        return Err(ConfigError::Refused(file::only_global(key)));
    }
    write_trusted(project, path, || {
        set(path, keys, value.clone())?;
        match keys {
            [key] if CHOICE_KEYS.contains(key) => {
                project.update(|state| state.trust.record_choice(project, path, key, value))
            }
            _ => Ok(()),
        }
    })
}

/// Writes a new `.ftlconfig`. It is trusted, unless other settings were waiting for trust.
pub fn create_project_file(
    project: &ProjectHome,
    path: &Path,
    keys: Map<String, Value>,
) -> Result<(), ConfigError> {
    write_trusted(project, path, || write_file(path, &Value::Object(keys)))
}

/// Calls `write`, and then trusts the file at `path` if nothing was waiting for trust before.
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

/// Replaces the file atomically. It keeps its mode, and a link to it stays a link.
fn write_file(path: &Path, settings: &Value) -> Result<(), ConfigError> {
    let write = || {
        let path = &path.canonicalize().unwrap_or(path.into());
        let folder = path.parent().unwrap_or(path);
        std::fs::create_dir_all(folder)?;
        let default_mode = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mode = path
            .metadata()
            .map_or(default_mode, |file| file.permissions());
        let mut temporary = tempfile::Builder::new()
            .permissions(mode)
            .tempfile_in(folder)?;
        writeln!(temporary, "{settings:#}")?;
        temporary.persist(path)?;
        Ok(())
    };
    write().map_err(ConfigError::io(path))
}
