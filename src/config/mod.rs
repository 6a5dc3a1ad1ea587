//! Settings: their layers, and which of them the user has trusted.

pub mod edit;
mod file;
pub mod home;
mod keys;
mod restriction;
pub mod settings;
pub mod state;
mod trust;

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use self::file::SettingsFile;
use self::home::ProjectHome;
use self::settings::Settings;
use self::trust::TrustRecord;

pub use trust::Untrusted;

pub const PROJECT_FILE: &str = ".ftlconfig";

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot find your home folder")]
    NoHome,
    #[error("cannot use {}: {source}", .path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is not valid: {problem}", .path.display())]
    Invalid { path: PathBuf, problem: String },
    #[error("nothing was changed: {0}")]
    Refused(String),
}

impl ConfigError {
    fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io {
            path: path.into(),
            source,
        }
    }

    fn invalid(path: &Path, problem: impl ToString) -> Self {
        Self::Invalid {
            path: path.into(),
            problem: problem.to_string(),
        }
    }
}

#[derive(Clone)]
pub struct Config {
    /// Holds none of the `untrusted` keys.
    pub settings: Settings,
    pub project_file: Option<PathBuf>,
    pub untrusted: Option<Untrusted>,
    /// What `network.extra_ca` holds, read once so that what was trusted is what is used.
    pub extra_ca: Vec<u8>,
    pub warnings: Vec<String>,
    /// The keys in force from each file, lowest first.
    pub layers: Vec<(PathBuf, Map<String, Value>)>,
    agreement: TrustRecord,
}

impl Config {
    pub fn nearest_file(folder: &Path) -> Option<PathBuf> {
        let mut candidates = folder.ancestors().map(|above| above.join(PROJECT_FILE));
        candidates.find(|candidate| candidate.symlink_metadata().is_ok())
    }

    /// Merges the layers that apply in `folder`.
    pub fn load(project: &ProjectHome, folder: &Path) -> Result<Self, ConfigError> {
        let state = project.state()?;
        let project_file = Self::nearest_file(folder);
        project_file
            .iter()
            .try_for_each(|file| refuse_stray_link(project, file))?;
        let global = SettingsFile::read(&project.home().settings_file())?;
        let mut shared = project_file
            .as_deref()
            .map(SettingsFile::read)
            .transpose()?
            .flatten();
        let own = SettingsFile::new(&project.state_file(), state.settings.clone())?;

        let no_keys = Map::new();
        let global_keys = global.as_ref().map_or(&no_keys, |file| &file.keys);
        let outcome = trust::judge(project, &state, folder, global_keys, shared.as_mut());
        let beneath = outcome
            .beneath
            .into_iter()
            .map(|(path, keys)| SettingsFile {
                path,
                keys,
                extra_ca: Vec::new(),
                unknown: Vec::new(),
            });

        let mut merged = Map::new();
        let mut extra_ca = Vec::new();
        let mut warnings = Vec::from_iter(project.mend_state(&state));
        let mut layers = Vec::new();
        for layer in global.into_iter().chain(beneath).chain(shared).chain([own]) {
            warnings.extend(layer.warnings());
            merge(&mut merged, layer.keys.clone());
            layers.push((layer.path, layer.keys));
            if !layer.extra_ca.is_empty() {
                extra_ca = layer.extra_ca;
            }
        }
        let settings = serde_json::from_value(Value::Object(merged));
        Ok(Self {
            settings: settings.map_err(|e| ConfigError::invalid(&project.state_file(), e))?,
            project_file,
            untrusted: outcome.untrusted,
            agreement: outcome.agreement,
            extra_ca,
            warnings,
            layers,
        })
    }

    /// Agrees to all that the project's files ask for, and remembers their restrictions.
    pub fn trust(&self, project: &ProjectHome) -> Result<(), ConfigError> {
        project.update(|state| state.trust.agree(self.agreement.clone()))
    }
}

/// A cloned repository could otherwise have a file of the user's read, and saved, as its settings.
fn refuse_stray_link(project: &ProjectHome, file: &Path) -> Result<(), ConfigError> {
    let leads_out =
        |end: PathBuf| !end.starts_with(&project.root) || end.starts_with(&project.git_dir);
    if file.starts_with(&project.root)
        && file.is_symlink()
        && file.canonicalize().is_ok_and(leads_out)
    {
        return Err(ConfigError::invalid(
            file,
            "it is a link that leads out of the project",
        ));
    }
    Ok(())
}

/// Objects merge by key and lists append.
pub fn merge(into: &mut Map<String, Value>, layer: Map<String, Value>) {
    for (key, value) in layer {
        match (into.get_mut(&key), value) {
            (Some(Value::Object(old)), Value::Object(new)) => merge(old, new),
            // An agent's command line is one value, though it is written as a list.
            (Some(Value::Array(old)), Value::Array(new)) if key != "command" => old.extend(new),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn objects_merge_by_key_and_lists_append() {
        let object = |value: Value| value.as_object().unwrap().clone();
        let mut merged =
            object(json!({"timeout": 1, "network": {"allow": ["a"], "extra_ca": "x"}}));
        merge(
            &mut merged,
            object(json!({"timeout": 2, "network": {"allow": ["b"]}})),
        );
        let expected = json!({"timeout": 2, "network": {"allow": ["a", "b"], "extra_ca": "x"}});
        assert_eq!(merged, object(expected));
    }
}
