//! Reads and checks one layer of settings, so that a complaint can name its file.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Map, Value};

use ftl_core::domain::text;
use ftl_core::trusted::secrets::SecretSetting;

use super::home::expand_home;
use super::settings::Settings;
use super::{ConfigError, keys};

const OBJECTS: [&str; 6] = ["agents", "keep", "limits", "network", "policy", "secrets"];
const MAX_BYTES: u64 = 1 << 20;

pub struct SettingsFile {
    pub path: PathBuf,
    /// Only the known ones.
    pub keys: Map<String, Value>,
    pub extra_ca: Vec<u8>,
    /// A complaint about each key that FTL does not know.
    pub unknown: Vec<String>,
}

impl SettingsFile {
    pub fn read(path: &Path) -> Result<Option<Self>, ConfigError> {
        read_keys(path)?
            .map(|keys| Self::new(path, keys))
            .transpose()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.unknown
            .iter()
            .map(|text| format!("{}: {text}", self.path.display()))
            .collect()
    }

    pub fn new(path: &Path, mut keys: Map<String, Value>) -> Result<Self, ConfigError> {
        let mut unknown_keys = Vec::new();
        // Null is a key left unset, but for these the Python FTL took it to mean "off".
        for model in ["tester", "reviewer"] {
            if let Some(value @ Value::Null) = keys.get_mut(model) {
                *value = "".into();
            }
        }
        keys.retain(|_, value| !value.is_null());

        // serde would also take a list for an object, which hides its keys from whoever trusts it.
        let secrets = keys
            .get("secrets")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        let objects = keys
            .iter()
            .filter(|(key, _)| OBJECTS.contains(&key.as_str()));
        let agents = keys
            .get("agents")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        if let Some((key, _)) = objects
            .chain(secrets)
            .chain(agents)
            .find(|(_, value)| !value.is_object())
        {
            return Err(ConfigError::invalid(
                path,
                format!("`{key}` must be a JSON object"),
            ));
        }

        let mut track = serde_path_to_error::Track::new();
        let whole = Value::Object(keys.clone());
        let tracked = serde_path_to_error::Deserializer::new(&whole, &mut track);
        let parsed: Result<Settings, _> = serde_ignored::deserialize(tracked, |unknown| {
            let unknown = unknown.to_string();
            if !keys::is_known(&unknown) {
                unknown_keys.push(format!(
                    "unknown key `{unknown}`; did you mean `{}`?",
                    nearest(&unknown)
                ));
            }
        });
        let settings = parsed
            .map_err(|error| ConfigError::invalid(path, format!("`{}`: {error}", track.path())))?;
        keys.retain(|key, _| keys::is_known(key));

        let mut extra_ca = Vec::new();
        if let Some(named) = &settings.network.extra_ca {
            let place = resolve(path, named);
            extra_ca = read_small(&place).map_err(|error| {
                let problem = format!(
                    "`network.extra_ca`: cannot read {}: {error}",
                    place.display()
                );
                ConfigError::invalid(path, problem)
            })?;
            keys["network"]["extra_ca"] = place.to_string_lossy().into();
        }
        Ok(Self {
            path: path.into(),
            keys,
            extra_ca,
            unknown: unknown_keys,
        })
    }
}

/// A file's keys, unchecked. An empty file has none.
pub fn read_keys(path: &Path) -> Result<Option<Map<String, Value>>, ConfigError> {
    let bytes = match read_small(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.map_err(ConfigError::io(path))?,
    };
    let text = text::decode(&bytes);
    match serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text }) {
        Ok(Value::Object(keys)) => Ok(Some(keys)),
        Ok(_) => Err(ConfigError::invalid(
            path,
            "it must be a JSON object, such as {}",
        )),
        Err(error) => {
            let problem = format!("{error}; it must be JSON, with no comments or trailing commas");
            Err(ConfigError::invalid(path, problem))
        }
    }
}

/// A path in a settings file is relative to that file, or starts with `~`.
fn resolve(file: &Path, named: &Path) -> PathBuf {
    file.parent().unwrap_or(file).join(expand_home(named))
}

/// A cloned repository can point these names at a device or at something huge.
fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(io::Error::other("it must be a file of at most 1 MiB"));
    }
    fs::read(path)
}

/// The known key that is spelled most like `unknown`, a dotted path.
fn nearest(unknown: &str) -> String {
    let (parent, last) = unknown.rsplit_once('.').unwrap_or(("", unknown));
    let example = match parent.split('.').next() {
        Some("secrets") => serde_json::to_value(SecretSetting::default()),
        _ => serde_json::to_value(Settings::default()).map(|all| all[parent].clone()),
    };
    let example = example.unwrap_or_default();
    let (prefix, candidates): (_, Vec<&str>) = match example.as_object() {
        Some(siblings) => (
            format!("{parent}."),
            siblings.keys().map(String::as_str).collect(),
        ),
        None => (String::new(), keys::names().collect()),
    };
    let last = last.to_lowercase();
    let closest = candidates
        .into_iter()
        .min_by_key(|key| strsim::damerau_levenshtein(key, &last));
    format!("{prefix}{}", closest.unwrap_or_default())
}
