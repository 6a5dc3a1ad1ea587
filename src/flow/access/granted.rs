//! What a sandbox could reach. Whatever it left in a cached layer may have come from there, so it
//! serves later sandboxes only while they could reach the same.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use ftl_core::domain::digest::key;
use ftl_core::domain::io_error::IoContext;
use ftl_core::trusted::known::Kind;
use ftl_core::trusted::proxy::Rule;
use ftl_core::trusted::secrets::{Treatment, Vault};
use ftl_sandbox::store::TaskStore;

use crate::config::Config;
use crate::flow::Result;

const FILE: &str = "granted.json";
const FORMAT_VERSION: u32 = 1;
/// Enough to notice that a value has changed, and too few to find a generated one by guessing.
const DIGEST_DIGITS: usize = 6;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Granted {
    version: u32,
    /// Each grant in words, which never hold a secret's value.
    grants: BTreeSet<String>,
    /// The name and a short digest of each secret value that was passed in.
    #[serde(default)]
    values: BTreeSet<(String, String)>,
}

impl Default for Granted {
    fn default() -> Self {
        Self {
            version: FORMAT_VERSION,
            grants: BTreeSet::new(),
            values: BTreeSet::new(),
        }
    }
}

impl Granted {
    pub fn now(config: &Config, vault: &Vault) -> Self {
        let mut granted = Self::by_settings(config);
        let passed = vault.passed_secrets();
        if !passed.is_empty() {
            granted
                .grants
                .extend(passed.iter().map(|name| passing(name)));
            granted.values = passed_values(vault, passed);
        }
        granted
    }

    /// All but the real values that enter.
    pub fn by_settings(config: &Config) -> Self {
        let settings = &config.settings;
        let mut grants = BTreeSet::new();
        for rule in &settings.network.allow {
            grants.insert(allowing(rule));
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
        let draft = file.with_extension("draft");
        fs::write(&draft, serde_json::to_vec(&self)?).at(&draft)?;
        Ok(fs::rename(draft, file).at(file)?)
    }

    /// Those of these grants that `now` lacks.
    pub fn withdrawn(&self, now: &Self) -> Vec<String> {
        if self.version > FORMAT_VERSION {
            return vec!["what a newer FTL granted".into()];
        }
        let mut withdrawn: BTreeSet<_> = self.grants.difference(&now.grants).cloned().collect();
        for (name, _) in self.values.difference(&now.values) {
            if !withdrawn.contains(&passing(name)) {
                withdrawn.insert(format!("an earlier value of {name}"));
            }
        }
        withdrawn.into_iter().collect()
    }
}

fn allowing(rule: &Rule) -> String {
    format!("the rule `{rule}`")
}

fn passing(name: &str) -> String {
    format!("the real value of {name}")
}

/// The secrets of the `passed` variables, as they enter by the environment and the env files.
fn passed_values(vault: &Vault, passed: &BTreeSet<String>) -> BTreeSet<(String, String)> {
    let variables = vault.environment().into_iter();
    let variables = variables.map(|(_, value)| value.into_bytes());
    let mut values = BTreeSet::new();
    for text in variables.chain(vault.files().into_iter().map(|(_, content)| content)) {
        for seen in vault.known().find(&text) {
            if seen.kind == Kind::Real && passed.contains(seen.name) {
                let digest = key([seen.name.as_bytes(), &text[seen.span]]);
                values.insert((seen.name.into(), digest[..DIGEST_DIGITS].into()));
            }
        }
    }
    values
}

/// The variables that enter with their real values.
pub fn passed_names(vault: &Vault) -> BTreeSet<String> {
    let decisions = vault.decisions().into_iter();
    let passed = decisions.filter(|decision| decision.treatment == Treatment::Passed);
    passed.map(|decision| decision.name).collect()
}

/// Records what the sandbox of `store` is about to be given.
pub fn note(store: &TaskStore, config: &Config, vault: &Vault) -> Result<()> {
    let granted = Granted::now(config, vault);
    if granted.grants.is_empty() {
        return Ok(());
    }
    granted.add_to(&file_of(store))
}

/// Where a sandbox's grants are recorded.
pub fn file_of(store: &TaskStore) -> PathBuf {
    store.path(FILE)
}

/// Records in that `file` a rule which the user has added while the sandbox runs.
pub fn note_rule(file: &Path, rule: &Rule) -> Result<()> {
    let mut granted = Granted::default();
    granted.grants.insert(allowing(rule));
    granted.add_to(file)
}

/// What an earlier turn of the task was given, and the next would not be.
pub fn withdrawn(store: &TaskStore, config: &Config, vault: &Vault) -> Result<Vec<String>> {
    Ok(Granted::to_task(store)?.withdrawn(&Granted::now(config, vault)))
}
