//! `ftl config`: reading and changing settings.

use std::path::PathBuf;

use serde_json::Value;

use crate::config::home::Home;
use crate::config::{Config, PROJECT_FILE, edit};
use crate::flow::context::{Invocation, Project};
use crate::flow::{Failure, Result};

/// One setting's value, and the file that sets it.
pub struct SettingOrigin {
    pub key: String,
    pub value: Value,
    pub file: PathBuf,
}

/// Returns each value that a settings file sets, starting with the file of lowest precedence.
pub fn origins(config: &Config) -> Vec<SettingOrigin> {
    fn add(origins: &mut Vec<SettingOrigin>, key: String, value: &Value, file: &PathBuf) {
        match value.as_object().filter(|object| !object.is_empty()) {
            Some(object) => {
                for (inner, value) in object {
                    add(origins, format!("{key}.{inner}"), value, file);
                }
            }
            None => {
                // A list adds to earlier ones; anything else replaces them.
                origins.retain(|earlier| earlier.key != key || value.is_array());
                let value = value.clone();
                let file = file.clone();
                origins.push(SettingOrigin { key, value, file });
            }
        }
    }
    let mut origins = Vec::new();
    for (file, keys) in &config.layers {
        for (key, value) in keys.iter() {
            add(&mut origins, key.clone(), value, file);
        }
    }
    origins
}

/// Returns the value of `key` that is in force, which may be a default.
pub fn get(config: &Config, key: &str) -> Result<Value> {
    let mut all = serde_json::Map::new();
    for (_, keys) in &config.layers {
        crate::config::merge(&mut all, keys.clone());
    }
    let candidates = [serde_json::json!(config.settings), Value::Object(all)];
    let found = candidates
        .iter()
        .find_map(|all| key.split('.').try_fold(all, |value, name| value.get(name)));
    found.cloned().ok_or_else(|| {
        Failure::usage(format!("`{key}` is not set")).hint("`ftl config` lists what is set")
    })
}

/// Sets one value in the user's or the project's settings, and returns the file that it wrote.
pub fn set(keys: &[&str], value: Value, is_global: bool) -> Result<PathBuf> {
    if is_global {
        let path = Home::locate()?.settings_file();
        edit::set(&path, keys, value)?;
        return Ok(path);
    }
    // This uses no remote service, so it needs nothing of the command's own invocation.
    let project = Project::here(&Invocation::default())?;
    let root = project.repo.root();
    let here = project.repo.prefix().as_path();
    let path = Config::nearest_file(&root.join(here)).unwrap_or_else(|| root.join(PROJECT_FILE));
    edit::set_in_project_file(&project.home, &path, keys, value)?;
    Ok(path)
}
