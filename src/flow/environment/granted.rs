//! What a sandbox could reach. Whatever it left in a cached layer may have come from there, so it
//! serves later sandboxes only while they could reach the same.

use std::collections::BTreeSet;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::flow::Result;
use crate::sandbox::store::TaskStore;
use crate::trusted::secrets::{Treatment, Vault};

const FILE: &str = "granted.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Granted {
    version: u32,
    /// Each grant in words, which never hold a secret's value.
    grants: BTreeSet<String>,
}

impl Default for Granted {
    fn default() -> Self {
        Self {
            version: FORMAT_VERSION,
            grants: BTreeSet::new(),
        }
    }
}

impl Granted {
    pub fn now(config: &Config, vault: &Vault) -> Self {
        let mut granted = Self::by_settings(config);
        let passed = passed_names(vault).into_iter();
        let passed = passed.map(|name| format!("the real value of {name}"));
        granted.grants.extend(passed);
        granted
    }

    /// All but the real values that enter.
    pub fn by_settings(config: &Config) -> Self {
        let settings = &config.settings;
        let mut grants = BTreeSet::new();
        for rule in &settings.network.allow {
            grants.insert(format!("the rule `{rule}`"));
        }
        for host in &settings.network.private {
            grants.insert(format!("the private address of {host}"));
        }
        for port in &settings.network.forward {
            grants.insert(format!("the forwarded port {port}"));
        }
        for (name, secret) in &settings.secrets {
            grants.extend(secret.hosts.iter().map(|host| format!("{name} at {host}")));
        }
        for folder in settings.mounts.iter().chain(&settings.share) {
            grants.insert(format!("the folder {}", folder.display()));
        }
        Self {
            grants,
            ..Self::default()
        }
    }

    /// Over all of a task's turns.
    pub fn to_task(store: &TaskStore) -> Result<Self> {
        match fs::read(store.path(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => Ok(serde_json::from_slice(&read?).map_err(io::Error::other)?),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.grants.extend(other.grants);
    }

    /// Those of these grants that `now` lacks.
    pub fn withdrawn(&self, now: &Self) -> Vec<String> {
        if self.version > FORMAT_VERSION {
            return vec!["what a newer FTL granted".into()];
        }
        self.grants.difference(&now.grants).cloned().collect()
    }
}

/// The variables that enter with their real values.
pub fn passed_names(vault: &Vault) -> BTreeSet<String> {
    let decisions = vault.decisions().into_iter();
    let passed = decisions.filter(|decision| decision.treatment == Treatment::Passed);
    passed.map(|decision| decision.name).collect()
}

/// Records what the sandbox of `store` is about to be given.
pub fn note(store: &TaskStore, config: &Config, vault: &Vault) -> Result<()> {
    let mut granted = Granted::now(config, vault);
    if granted.grants.is_empty() {
        return Ok(());
    }
    granted.add(Granted::to_task(store)?);
    let content = serde_json::to_vec(&granted).map_err(io::Error::other)?;
    Ok(store.write(FILE, &content)?)
}

/// What an earlier turn of the task was given, and the next would not be.
pub fn withdrawn(store: &TaskStore, config: &Config, vault: &Vault) -> Result<Vec<String>> {
    Ok(Granted::to_task(store)?.withdrawn(&Granted::now(config, vault)))
}
