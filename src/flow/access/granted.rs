//! Records what a sandbox could reach.
//!
//! Anything that a sandbox left in a cached layer may have come from there. So the layer is used
//! for later sandboxes only while they could reach the same.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use ftl_core::domain::digest::key;
use ftl_core::domain::io_error::IoContext;
use ftl_core::trusted::known::KnownValueKind;
use ftl_core::trusted::proxy::NetworkRule;
use ftl_core::trusted::secrets::{Treatment, Vault};
use ftl_sandbox::store::TaskStore;

use crate::config::Config;
use crate::flow::Result;

const FILE: &str = "granted.json";
const FORMAT_VERSION: u32 = 1;
/// The length of a secret's digest: enough to notice that the value has changed, and too short to
/// find a random value by guessing.
const DIGEST_DIGITS: usize = 6;

/// The hosts, ports, folders and real secrets that a sandbox was given.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GrantRecord {
    version: u32,
    /// A description of each grant. It never holds a secret's value.
    grants: BTreeSet<String>,
    /// The name and a short digest of each secret value that was passed in.
    #[serde(default)]
    values: BTreeSet<(String, String)>,
}

impl Default for GrantRecord {
    fn default() -> Self {
        Self {
            version: FORMAT_VERSION,
            grants: BTreeSet::new(),
            values: BTreeSet::new(),
        }
    }
}

impl GrantRecord {
    /// Returns what a sandbox would be given if it started now.
    pub fn now(config: &Config, vault: &Vault) -> Self {
        let mut granted = Self::by_settings(config);
        let passed = vault.passed_secrets();
        if !passed.is_empty() {
            granted
                .grants
                .extend(passed.iter().map(|name| real_value_grant(name)));
            granted.values = passed_values(vault, passed);
        }
        granted
    }

    /// Returns what the settings grant, without the secrets that enter with their real values.
    pub fn by_settings(config: &Config) -> Self {
        let settings = &config.settings;
        let mut grants = BTreeSet::new();
        for rule in &settings.network.allow {
            grants.insert(rule_grant(rule));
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

    /// Returns all that a task was given, over all its turns.
    pub fn to_task(store: &TaskStore) -> Result<Self> {
        Self::read(&file_of(store))
    }

    fn read(file: &Path) -> Result<Self> {
        match fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => Ok(serde_json::from_slice(&read.at(file)?).at(file)?),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.grants.extend(other.grants);
        self.values.extend(other.values);
    }

    fn add_to(mut self, file: &Path) -> Result<()> {
        self.add(Self::read(file)?);
        let temporary = file.with_extension("draft");
        fs::write(&temporary, serde_json::to_vec(&self)?).at(&temporary)?;
        Ok(fs::rename(temporary, file).at(file)?)
    }

    /// Describes each of these grants that `now` lacks.
    pub fn withdrawn(&self, now: &Self) -> Vec<String> {
        if self.version > FORMAT_VERSION {
            return vec!["what a newer FTL granted".into()];
        }
        let mut withdrawn: BTreeSet<_> = self.grants.difference(&now.grants).cloned().collect();
        for (name, _) in self.values.difference(&now.values) {
            if !withdrawn.contains(&real_value_grant(name)) {
                withdrawn.insert(format!("an earlier value of {name}"));
            }
        }
        withdrawn.into_iter().collect()
    }
}

fn rule_grant(rule: &NetworkRule) -> String {
    format!("the rule `{rule}`")
}

fn real_value_grant(name: &str) -> String {
    format!("the real value of {name}")
}

/// Returns the name and digest of each real secret of the `passed` variables, wherever it appears
/// in the sandbox's environment and env files.
fn passed_values(vault: &Vault, passed: &BTreeSet<String>) -> BTreeSet<(String, String)> {
    let variables = vault.environment().into_iter();
    let variables = variables.map(|(_, value)| value.into_bytes());
    let mut values = BTreeSet::new();
    for text in variables.chain(vault.files().into_iter().map(|(_, content)| content)) {
        for seen in vault.known().find(&text) {
            if seen.kind == KnownValueKind::Real && passed.contains(seen.name) {
                let digest = key([seen.name.as_bytes(), &text[seen.span]]);
                values.insert((seen.name.into(), digest[..DIGEST_DIGITS].into()));
            }
        }
    }
    values
}

/// Returns the variables that enter the sandbox with their real values.
pub fn passed_names(vault: &Vault) -> BTreeSet<String> {
    let decisions = vault.decisions().into_iter();
    let passed = decisions.filter(|decision| decision.treatment == Treatment::Passed);
    passed.map(|decision| decision.name).collect()
}

/// Records what the sandbox of `store` is about to be given.
pub fn note(store: &TaskStore, config: &Config, vault: &Vault) -> Result<()> {
    let granted = GrantRecord::now(config, vault);
    if granted.grants.is_empty() {
        return Ok(());
    }
    granted.add_to(&file_of(store))
}

/// Returns the file where a sandbox's grants are recorded.
pub fn file_of(store: &TaskStore) -> PathBuf {
    store.path(FILE)
}

/// Adds to the record in `file` a rule that the user granted while the sandbox was running.
pub fn record_rule(file: &Path, rule: &NetworkRule) -> Result<()> {
    let mut granted = GrantRecord::default();
    granted.grants.insert(rule_grant(rule));
    granted.add_to(file)
}

/// Describes what an earlier turn of the task was given, and the next would not be.
pub fn withdrawn(store: &TaskStore, config: &Config, vault: &Vault) -> Result<Vec<String>> {
    Ok(GrantRecord::to_task(store)?.withdrawn(&GrantRecord::now(config, vault)))
}
