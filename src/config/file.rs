//! Reads and checks one settings file on its own, so that an error can name the file.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Map, Value};

use ftl_core::domain::service::Service;
use ftl_core::domain::text;
use ftl_core::trusted::secrets::SecretSetting;

use super::home::expand_home;
use super::settings::Settings;
use super::{ConfigError, keys};

/// The top-level keys whose values must be objects.
const OBJECT_KEYS: [&str; 11] = [
    "agents",
    "budget",
    "keep",
    "kubernetes",
    "limits",
    "network",
    "policy",
    "prices",
    "secrets",
    "services",
    "vm",
];
const POD_KEYS: [&str; 4] = ["apiVersion", "kind", "metadata", "spec"];
const MAX_BYTES: u64 = 1 << 20;

/// One layer of settings, which has been checked.
pub struct SettingsFile {
    pub path: PathBuf,
    /// The top-level keys that FTL knows, with their values.
    pub keys: Map<String, Value>,
    /// The content of the file that `network.extra_ca` names, or empty.
    pub extra_ca: Vec<u8>,
    /// A warning for each key that FTL does not know, or does not take from this file.
    pub unknown_keys: Vec<String>,
}

impl SettingsFile {
    /// Returns `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, ConfigError> {
        read_keys(path)?
            .map(|keys| Self::new(path, keys))
            .transpose()
    }

    /// Reads a `.ftlconfig`, without the keys that only the user's own settings may have.
    pub fn read_project_file(path: &Path) -> Result<Option<Self>, ConfigError> {
        let Some(mut file) = Self::read(path)? else {
            return Ok(None);
        };
        for key in keys::USERS_ONLY {
            if file.keys.shift_remove(*key).is_some() {
                file.unknown_keys.push(only_global(key));
            }
        }
        Ok(Some(file))
    }

    pub fn warnings(&self) -> Vec<String> {
        self.unknown_keys
            .iter()
            .map(|text| format!("{}: {text}", self.path.display()))
            .collect()
    }

    pub fn new(path: &Path, mut keys: Map<String, Value>) -> Result<Self, ConfigError> {
        let mut unknown_keys = Vec::new();
        // Null means that a key is not set. For these two it means "off", as in the Python FTL.
        for model in ["tester", "reviewer"] {
            if let Some(value @ Value::Null) = keys.get_mut(model) {
                *value = "".into();
            }
        }
        keys.retain(|_, value| !value.is_null());

        require_objects(path, &keys)?;

        let mut track = serde_path_to_error::Track::new();
        let whole = Value::Object(keys.clone());
        let tracked = serde_path_to_error::Deserializer::new(&whole, &mut track);
        let parsed: Result<Settings, _> = serde_ignored::deserialize(tracked, |unknown| {
            let unknown = unknown.to_string();
            if !keys::is_known(&unknown) {
                unknown_keys.push(format!(
                    "unknown key `{unknown}`; did you mean `{}`?",
                    most_similar_key(&unknown)
                ));
            }
        });
        let settings = parsed
            .map_err(|error| ConfigError::invalid(path, format!("`{}`: {error}", track.path())))?;
        keys.retain(|key, _| keys::is_known(key));

        let mut extra_ca = Vec::new();
        if let Some(named) = &settings.network.extra_ca {
            let resolved = resolve(path, named);
            extra_ca = read_small(&resolved).map_err(|error| {
                let problem = format!(
                    "`network.extra_ca`: cannot read {}: {error}",
                    resolved.display()
                );
                ConfigError::invalid(path, problem)
            })?;
            keys["network"]["extra_ca"] = resolved.to_string_lossy().into();
        }
        if let Some(named) = &settings.vm.kernel {
            keys["vm"]["kernel"] = resolve(path, named).to_string_lossy().into();
        }
        if let Some(Value::String(named)) = &settings.kubernetes.pod_template {
            keys["kubernetes"]["pod_template"] = read_pod_template(path, named.as_ref())?;
        }
        Ok(Self {
            path: path.into(),
            keys,
            extra_ca,
            unknown_keys,
        })
    }
}

pub fn only_global(key: &str) -> String {
    format!(
        "`{key}` runs on your machine, so FTL never takes it from a project; \
         use `ftl config set {key} VALUE --global`"
    )
}

/// Checks that each value that should be an object is one. serde would also accept a list there,
/// which would hide the names of the keys from the user who is asked to trust them.
fn require_objects(path: &Path, keys: &Map<String, Value>) -> Result<(), ConfigError> {
    let entries_of = |key: &str| {
        keys.get(key)
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
    };
    let top_level = keys
        .iter()
        .filter(|(key, _)| OBJECT_KEYS.contains(&key.as_str()));
    let mut expected = top_level
        .chain(entries_of("secrets"))
        .chain(entries_of("agents"))
        .chain(entries_of("prices"))
        .chain(entries_of("services"));
    match expected.find(|(_, value)| !value.is_object()) {
        Some((key, _)) => {
            let problem = format!("`{key}` must be a JSON object");
            Err(ConfigError::invalid(path, problem))
        }
        None => Ok(()),
    }
}

/// Reads a file's keys without checking them. A missing file gives `None`, and an empty one no
/// keys.
pub fn read_keys(path: &Path) -> Result<Option<Map<String, Value>>, ConfigError> {
    let bytes = match read_small(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.map_err(ConfigError::io(path))?,
    };
    let text = text::decode(&bytes);
    if text.trim().is_empty() {
        return Ok(Some(Map::new()));
    }
    match serde_json::from_str(&text) {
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

/// Reads the YAML file that the settings in `file` name as their pod template.
fn read_pod_template(file: &Path, named: &Path) -> Result<Value, ConfigError> {
    let template = resolve(file, named);
    let invalid = |problem: &str| {
        let template = template.display();
        ConfigError::invalid(
            file,
            format!("`kubernetes.pod_template`: cannot read {template}: {problem}"),
        )
    };
    let bytes = read_small(&template).map_err(|error| invalid(&error.to_string()))?;
    match serde_saphyr::from_str(&text::decode(&bytes)) {
        // A cloned project could name any file of the user's, so nothing of another kind is shown.
        Ok(Value::Object(pod)) if pod.keys().all(|key| POD_KEYS.contains(&key.as_str())) => {
            Ok(pod.into())
        }
        Ok(_) => Err(invalid(
            "it must be a pod, with only `apiVersion`, `kind`, `metadata` and `spec`",
        )),
        // The error's later lines quote the file.
        Err(error) => Err(invalid(
            error.to_string().lines().next().unwrap_or_default(),
        )),
    }
}

/// Resolves a path from a settings file. It is relative to that file, unless it starts with `~`.
fn resolve(file: &Path, named: &Path) -> PathBuf {
    file.parent().unwrap_or(file).join(expand_home(named))
}

/// Reads a regular file of limited size. A cloned repository could otherwise point FTL at a device
/// or at something huge.
fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(io::Error::other("it must be a file of at most 1 MiB"));
    }
    fs::read(path)
}

/// The known key that is spelled most like `unknown`, a dotted path.
fn most_similar_key(unknown: &str) -> String {
    let (parent, last) = unknown.rsplit_once('.').unwrap_or(("", unknown));
    let example = match parent.split('.').next() {
        Some("secrets") => serde_json::to_value(SecretSetting::default()),
        Some("services") => serde_json::to_value(Service::default()),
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
