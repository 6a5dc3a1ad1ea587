//! The repository that a command works in, with FTL's folder for it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use ftl_core::domain::choice::Backend;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::provider;
use ftl_core::domain::task::Task;
use ftl_core::domain::unprintable::Unprintable;
use ftl_core::trusted::known::KnownSecrets;
use ftl_core::trusted::secrets::{
    AgentKey, Credential, Credentials, EnvFile, SecretsError, Sources, Vault,
};
use ftl_repo::Repo;
use ftl_repo::snapshot::Screen;
use ftl_sandbox::store::{Claim, TaskStore};

use super::account::lock;
use super::{Context, Invocation};
use crate::config::home::{Home, ProjectHome};
use crate::config::settings::Settings;
use crate::config::{Config, ConfigError};
use crate::flow::{Failure, Result};

#[derive(Clone)]
pub struct Project {
    pub repo: Repo,
    pub home: ProjectHome,
    /// The host's variables, exported keys included. Only shadows of them enter a sandbox.
    pub environment: Unprintable<BTreeMap<String, String>>,
    pub invocation: Invocation,
    /// The secrets of the latest vault that was opened for this project.
    latest_secrets: Arc<Mutex<KnownSecrets>>,
}

impl Project {
    pub fn here(invocation: &Invocation) -> Result<Self> {
        Ok(Self::around(
            Repo::discover(None)?,
            &Home::locate()?,
            invocation,
        ))
    }

    pub(in crate::flow) fn around(repo: Repo, home: &Home, invocation: &Invocation) -> Self {
        let variables = std::env::vars_os();
        let text = variables.filter_map(|(k, v)| k.into_string().ok().zip(v.into_string().ok()));
        Self::new(repo, home, text.collect(), invocation)
    }

    pub(in crate::flow) fn new(
        repo: Repo,
        home: &Home,
        environment: BTreeMap<String, String>,
        invocation: &Invocation,
    ) -> Self {
        let own_home = home.project(repo.root(), repo.common_dir());
        let repo = repo.quarantined().with_mask_store(own_home.masks());
        Self {
            repo: repo.caching_links_in(own_home.link_cache()),
            home: own_home,
            environment: environment.into(),
            invocation: invocation.clone(),
            latest_secrets: Arc::default(),
        }
    }

    /// Reads the settings as they are now, and pairs them with this project.
    pub fn load_context(&self) -> std::result::Result<Context, ConfigError> {
        Ok(self.with_config(self.load_config()?))
    }

    pub(in crate::flow) fn with_config(&self, config: Config) -> Context {
        Context {
            project: self.clone(),
            config,
        }
    }

    /// Reads the settings as they are now.
    pub fn load_config(&self) -> std::result::Result<Config, ConfigError> {
        Config::load(
            &self.home,
            &self.repo.root().join(self.repo.prefix().as_path()),
        )
    }

    /// `$FTL_SANDBOX`, for the commands that have no `--sandbox` to read it.
    pub fn sandbox_variable(&self) -> Result<Option<Backend>> {
        let value = self.environment.get("FTL_SANDBOX");
        let unknown = |_| {
            Failure::usage("FTL_SANDBOX names no sandbox")
                .hint("set it to auto, bubblewrap or docker")
        };
        value
            .filter(|value| !value.is_empty())
            .map(|value| clap::ValueEnum::from_str(value, true).map_err(unknown))
            .transpose()
    }

    /// Locks the task's folder in `$FTL_HOME`, unless it is gone or another FTL has it.
    pub(in crate::flow) fn claim(&self, task: &Task) -> Result<Claim> {
        Ok(TaskStore::claim(&self.home.home().tasks(), &task.id)?)
    }

    /// For masking text at no cost. Before a vault has been opened, it knows only the credential lint.
    pub(in crate::flow) fn latest_secrets(&self) -> KnownSecrets {
        lock(&self.latest_secrets).clone()
    }

    /// Needs no network, and so knows nothing from Secrets Manager.
    pub(in crate::flow) fn vault_of(
        &self,
        settings: &Settings,
        env_files: &[EnvFile],
        agent: Option<&AgentKey>,
    ) -> Result<Vault> {
        self.with_sources(settings, env_files, agent, Vault::open)
    }

    /// One that FTL itself uses: from the environment, or else from `ftl auth`.
    pub fn credential(&self, name: &str) -> Result<Option<Credential>> {
        let saved = Credentials::load(self.home.home().path())?;
        Ok(Credential::find(name, &self.environment, &saved))
    }

    /// Makes `known` what [`Self::latest_secrets`] gives.
    pub(super) fn note_secrets(&self, known: &KnownSecrets) {
        lock(&self.latest_secrets).clone_from(known);
    }

    pub(super) fn with_sources<T>(
        &self,
        settings: &Settings,
        env_files: &[EnvFile],
        agent: Option<&AgentKey>,
        read: impl FnOnce(&Sources) -> std::result::Result<T, SecretsError>,
    ) -> Result<T> {
        Ok(read(&Sources {
            env_files,
            host_env: &self.environment,
            credentials: &Credentials::load(self.home.home().path())?,
            settings: &settings.secrets,
            shadow_env: &settings.shadow_env,
            agent_env: &settings.agent_env,
            agent,
            agent_variables: &provider::agent_keys(),
        })?)
    }

    pub(in crate::flow) fn screen<'a>(&self, known: &'a KnownSecrets) -> Result<Screen<'a>> {
        let scanned = self.home.state()?.scanned;
        let scanned = scanned.filter(|scanned| scanned.secrets == self.scan_key(known));
        Ok(Screen {
            known,
            clean_tree: scanned.and_then(|scanned| scanned.tree.parse().ok()),
            ftl_home: self.repo.relative(self.home.home().path()),
        })
    }

    /// Stands for what a search for secrets depends on: a filter may have been unlocked since.
    pub(in crate::flow) fn scan_key(&self, known: &KnownSecrets) -> String {
        format!("{} {}", known.digest(), self.repo.checkout_flavour())
    }
}

/// What a typed path may mean, likeliest first: relative to the user's folder, or else as FTL
/// printed it.
pub(in crate::flow) fn readings_of(
    repo: &Repo,
    typed: &Path,
) -> impl Iterator<Item = RepoPath> + use<> {
    let root = repo.root();
    let from = |folder: &RepoPath| {
        let path = gix::path::normalize(root.join(folder.as_path()).join(typed).into(), root)?;
        let mut names = path.strip_prefix(root).ok()?.iter();
        names.try_fold(RepoPath::root(), |path, name| {
            path.join(name.as_encoded_bytes()).ok()
        })
    };
    let quoted = typed
        .to_str()
        .and_then(|text| RepoPath::from_quoted(text).ok());
    [from(repo.prefix()), from(&RepoPath::root()), quoted]
        .into_iter()
        .flatten()
}
