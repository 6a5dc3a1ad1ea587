//! The repository that a command works in, with FTL's folder for it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use ftl_core::domain::choice::Backend;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::provider;
use ftl_core::domain::task::Task;
use ftl_core::domain::unprintable::Unprintable;
use ftl_core::trusted::known::KnownSecrets;
use ftl_core::trusted::secrets::{
    AgentKey, Credential, Credentials, EnvFile, SecretsError, Vault, VaultSources,
};
use ftl_repo::Repo;
use ftl_repo::snapshot::SecretScreen;
use ftl_sandbox::store::{Claim, TaskStore};

use super::account::lock;
use super::{Context, Invocation};
use crate::config::home::{Home, ProjectHome};
use crate::config::settings::Settings;
use crate::config::{Config, ConfigError};
use crate::flow::{Failure, Result};

/// The repository that a command works in, with its folder in `$FTL_HOME` and the host's
/// environment.
#[derive(Clone)]
pub struct Project {
    pub repo: Repo,
    pub home: ProjectHome,
    /// The host's variables, exported keys included. Only shadows of them enter a sandbox.
    pub environment: Unprintable<BTreeMap<String, String>>,
    pub invocation: Invocation,
    /// Interrupts the work that is done with this value, as Ctrl-C does for the whole process.
    pub stop: CancellationToken,
    /// The secrets of the latest vault that was opened for this project.
    latest_secrets: Arc<Mutex<KnownSecrets>>,
}

impl Project {
    /// Opens the project that contains the current folder.
    pub fn here(invocation: &Invocation) -> Result<Self> {
        let repo = match &invocation.folder {
            Some(folder) => Repo::containing(folder)?,
            None => Repo::discover(None)?,
        };
        Ok(Self::for_repo(repo, &Home::locate()?, invocation))
    }

    /// Opens the project of `repo`, with this process's environment.
    pub(in crate::flow) fn for_repo(repo: Repo, home: &Home, invocation: &Invocation) -> Self {
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect();
        Self::new(repo, home, environment, invocation)
    }

    pub(in crate::flow) fn new(
        repo: Repo,
        home: &Home,
        environment: BTreeMap<String, String>,
        invocation: &Invocation,
    ) -> Self {
        let project_home = home.project(repo.root(), repo.common_dir());
        let repo = repo.quarantined().with_mask_store(project_home.masks());
        Self {
            repo: repo.caching_links_in(project_home.link_cache()),
            home: project_home,
            environment: environment.into(),
            invocation: invocation.clone(),
            stop: CancellationToken::new(),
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

    /// Returns the back end that `$FTL_SANDBOX` names. Commands that have a `--sandbox` flag read
    /// the variable through that flag instead.
    pub fn sandbox_variable(&self) -> Result<Option<Backend>> {
        let value = self.environment.get("FTL_SANDBOX");
        let unknown = |_| {
            Failure::usage("FTL_SANDBOX is not the name of a sandbox")
                .hint("set it to auto, bubblewrap, docker, kubernetes or vm")
        };
        value
            .filter(|value| !value.is_empty())
            .map(|value| clap::ValueEnum::from_str(value, true).map_err(unknown))
            .transpose()
    }

    /// Locks the task's folder in `$FTL_HOME`, unless it is gone or another FTL process has locked
    /// it.
    pub(in crate::flow) fn claim(&self, task: &Task) -> Result<Claim> {
        Ok(TaskStore::claim(&self.home.home().tasks(), &task.id)?)
    }

    /// Returns the secrets of the latest vault, for masking text without the cost of opening one.
    /// Until a vault has been opened, the result masks only what the credential lint recognises.
    pub(in crate::flow) fn latest_secrets(&self) -> KnownSecrets {
        lock(&self.latest_secrets).clone()
    }

    /// Opens a vault without using the network, so it holds nothing from Secrets Manager.
    pub(in crate::flow) fn vault_of(
        &self,
        settings: &Settings,
        env_files: &[EnvFile],
        agent: Option<&AgentKey>,
    ) -> Result<Vault> {
        self.with_sources(settings, env_files, agent, Vault::open)
    }

    /// Finds a credential for FTL's own use, in the environment or else among those that `ftl auth`
    /// saved.
    pub fn credential(&self, name: &str) -> Result<Option<Credential>> {
        let saved = Credentials::load(self.home.home().path())?;
        Ok(Credential::find(name, &self.environment, &saved))
    }

    /// Sets what [`Self::latest_secrets`] returns.
    pub(super) fn set_latest_secrets(&self, known: &KnownSecrets) {
        lock(&self.latest_secrets).clone_from(known);
    }

    /// Gathers the local sources of secrets, and passes them to `read`.
    pub(super) fn with_sources<T>(
        &self,
        settings: &Settings,
        env_files: &[EnvFile],
        agent: Option<&AgentKey>,
        read: impl FnOnce(&VaultSources) -> std::result::Result<T, SecretsError>,
    ) -> Result<T> {
        Ok(read(&VaultSources {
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

    /// Returns what to keep out of a snapshot. If an earlier search for the same secrets found a
    /// tree clean, the result names that tree, so that its files are not searched again.
    pub(in crate::flow) fn screen<'a>(&self, known: &'a KnownSecrets) -> Result<SecretScreen<'a>> {
        let scanned = self.home.state()?.scanned;
        let scanned = scanned.filter(|scanned| scanned.secrets == self.scan_key(known));
        Ok(SecretScreen {
            known,
            clean_tree: scanned.and_then(|scanned| scanned.tree.parse().ok()),
            ftl_home: self.repo.relative(self.home.home().path()),
        })
    }

    /// Returns the cache key of a search for secrets. It covers how files are checked out as well
    /// as the secrets, because an encrypting git filter may have been unlocked since the last
    /// search.
    pub(in crate::flow) fn scan_key(&self, known: &KnownSecrets) -> String {
        format!(
            "{} {}",
            known.digest(),
            self.repo.checkout_settings_digest()
        )
    }
}

/// Returns the paths that the user may mean by `typed`, likeliest first: relative to the current
/// folder, relative to the repository's root, or quoted as FTL prints paths.
pub(in crate::flow) fn path_interpretations(
    repo: &Repo,
    typed: &Path,
) -> impl Iterator<Item = RepoPath> + use<> {
    let root = repo.root();
    let relative_to = |folder: &RepoPath| {
        let path = gix::path::normalize(root.join(folder.as_path()).join(typed).into(), root)?;
        let mut names = path.strip_prefix(root).ok()?.iter();
        names.try_fold(RepoPath::root(), |path, name| {
            path.join(name.as_encoded_bytes()).ok()
        })
    };
    let quoted = typed
        .to_str()
        .and_then(|text| RepoPath::from_quoted(text).ok());
    [
        relative_to(repo.prefix()),
        relative_to(&RepoPath::root()),
        quoted,
    ]
    .into_iter()
    .flatten()
}
