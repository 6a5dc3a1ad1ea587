//! `ftl config`: reading and changing settings.

use std::path::PathBuf;

use serde_json::Value;

use crate::config::home::Home;
use crate::config::{Config, PROJECT_FILE, edit};
use crate::flow::context::{Invocation, Project};
use crate::flow::{Failure, Result};

pub struct Origin {
    pub key: String,
    pub value: Value,
    pub file: PathBuf,
}

/// Each value that a file sets, lowest layer first.
pub fn origins(config: &Config) -> Vec<Origin> {
    fn add(origins: &mut Vec<Origin>, key: String, value: &Value, file: &PathBuf) {
        match value.as_object().filter(|object| !object.is_empty()) {
            Some(object) => object
                .iter()
                .for_each(|(inner, value)| add(origins, format!("{key}.{inner}"), value, file)),
            None => {
                // A list adds to earlier ones; anything else replaces them.
                origins.retain(|earlier| earlier.key != key || value.is_array());
                let value = value.clone();
                let file = file.clone();
                origins.push(Origin { key, value, file });
            }
        }
    }
    let mut origins = Vec::new();
    for (file, keys) in &config.layers {
        keys.iter()
            .for_each(|(key, value)| add(&mut origins, key.clone(), value, file));
    }
    origins
}

/// The value in force, which may be a default.
pub fn get(config: &Config, key: &str) -> Result<Value> {
    let mut all = serde_json::Map::new();
    config
        .layers
        .iter()
        .for_each(|(_, keys)| crate::config::merge(&mut all, keys.clone()));
    let candidates = [serde_json::json!(config.settings), Value::Object(all)];
    let found = candidates
        .iter()
        .find_map(|all| key.split('.').try_fold(all, |value, name| value.get(name)));
    found.cloned().ok_or_else(|| {
        Failure::usage(format!("`{key}` is not set")).hint("`ftl config` lists what is")
    })
}

/// Returns the file that it wrote.
pub fn set(keys: &[&str], value: Value, is_global: bool) -> Result<PathBuf> {
    if is_global {
        let path = Home::locate()?.settings_file();
        edit::set(&path, keys, value)?;
        return Ok(path);
    }
    // Nothing here reaches a service, so there is nothing to share or to flush.
    let project = Project::here(&Invocation::default())?;
    let root = project.repo.root();
    let here = project.repo.prefix().as_path();
    let path = Config::nearest_file(&root.join(here)).unwrap_or_else(|| root.join(PROJECT_FILE));
    edit::set_shared(&project.home, &path, keys, value)?;
    Ok(path)
}
