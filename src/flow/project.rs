//! The repository that a command works in, with the user's settings and secrets for it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Failure, Result, cloud};
use crate::agents;
use crate::config::home::{Home, ProjectHome};
use crate::config::settings::Settings;
use crate::config::{Config, ConfigError};
use crate::domain::choice::Backend;
use crate::domain::id::Token;
use crate::domain::path::RepoPath;
use crate::repo::Repo;
use crate::repo::snapshot::{Screen, Survey};
use crate::trusted::gate::Context;
use crate::trusted::known::KnownSecrets;
use crate::trusted::secrets::{
    AgentKey, Credential, Credentials, EnvFile, Extras, SecretsError, Sources, Vault,
};

#[derive(Clone)]
pub struct Project {
    pub repo: Repo,
    pub home: ProjectHome,
    /// The host's variables. Only shadows of them enter a sandbox.
    pub environment: BTreeMap<String, String>,
    /// The secrets of the latest vault that this process has opened.
    latest_secrets: Arc<Mutex<KnownSecrets>>,
}

impl Project {
    pub fn here() -> Result<Self> {
        Ok(Self::around(Repo::discover(None)?, &Home::locate()?))
    }

    pub(super) fn around(repo: Repo, home: &Home) -> Self {
        let variables = std::env::vars_os();
        let text = variables.filter_map(|(k, v)| k.into_string().ok().zip(v.into_string().ok()));
        Self::new(repo, home, text.collect())
    }

    pub(super) fn new(repo: Repo, home: &Home, environment: BTreeMap<String, String>) -> Self {
        let own_home = home.project(repo.root(), repo.common_dir());
        let repo = repo.quarantined().with_mask_store(own_home.masks());
        Self {
            repo: repo.caching_links_in(own_home.link_cache()),
            home: own_home,
            environment,
            latest_secrets: Arc::default(),
        }
    }

    pub fn config(&self) -> std::result::Result<Config, ConfigError> {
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

    /// With new shadows each time.
    pub(super) fn vault(
        &self,
        config: &Config,
        survey: &Survey,
        agent: Option<&AgentKey>,
    ) -> Result<Vault> {
        self.task_vault(config, survey, agent, None)
    }

    /// The vaults of one `task` all have the same shadows.
    pub(super) fn task_vault(
        &self,
        config: &Config,
        survey: &Survey,
        agent: Option<&AgentKey>,
        task: Option<&Token>,
    ) -> Result<Vault> {
        self.task_vault_of(config, &self.repo.env_files(survey)?, agent, task)
    }

    pub(super) fn task_vault_of(
        &self,
        config: &Config,
        env_files: &[EnvFile],
        agent: Option<&AgentKey>,
        task: Option<&Token>,
    ) -> Result<Vault> {
        let fetched = cloud::secrets(self, &config.settings)?;
        let extras = Extras {
            seed: task.map(Token::as_str),
            fetched: fetched.as_deref(),
            stored_elsewhere: &cloud::profile_keys(self),
            exports_nothing: !config.settings.export_env,
        };
        let vault = self.with_sources(&config.settings, env_files, agent, |sources| {
            Vault::open_with(sources, &extras)
        })?;
        let mut latest = self
            .latest_secrets
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        latest.clone_from(vault.known());
        Ok(vault)
    }

    /// For masking text at no cost. Before a vault has been opened, it knows only the credential lint.
    pub(super) fn latest_secrets(&self) -> KnownSecrets {
        self.latest_secrets
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Needs no network, and so knows nothing from Secrets Manager.
    pub(super) fn vault_of(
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

    /// A model's key for the host's own requests, from wherever an agent's key may come.
    pub(super) fn model_key(&self, config: &Config, key: &AgentKey) -> Result<Option<Credential>> {
        let fetched = cloud::secrets(self, &config.settings)?;
        let extras = Extras {
            fetched: fetched.as_deref(),
            ..Extras::default()
        };
        let env_files = self.repo.listed_env_files()?;
        self.with_sources(&config.settings, &env_files, Some(key), |sources| {
            Credential::of_model(sources, &extras)
        })
    }

    /// For masking outgoing text where no vault is at hand.
    pub(super) fn known_secrets(&self, config: &Config) -> Result<KnownSecrets> {
        Ok(self
            .vault(config, &self.repo.survey()?, None)?
            .known()
            .clone())
    }

    fn with_sources<T>(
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
            agent_variables: agents::KEY_VARIABLES,
        })?)
    }

    pub(super) fn screen<'a>(&self, known: &'a KnownSecrets) -> Result<Screen<'a>> {
        let scanned = self.home.state()?.scanned;
        let scanned = scanned.filter(|scanned| scanned.secrets == self.scan_key(known));
        Ok(Screen {
            known,
            clean_tree: scanned.and_then(|scanned| scanned.tree.parse().ok()),
            ftl_home: self.repo.relative(self.home.home().path()),
        })
    }

    /// Stands for what a search for secrets depends on: a filter may have been unlocked since.
    pub(super) fn scan_key(&self, known: &KnownSecrets) -> String {
        format!("{} {}", known.digest(), self.repo.checkout_flavour())
    }

    pub(super) fn gate_context(&self, config: &Config, known: &KnownSecrets) -> Context {
        let extra_ca = config.settings.network.extra_ca.iter();
        Context {
            policy: config.settings.policy.clone(),
            known: known.clone(),
            hook_paths: self.repo.hook_paths(),
            settings_files: extra_ca.filter_map(|ca| self.repo.relative(ca)).collect(),
        }
    }

    /// The gate's context outside a run, with the secrets as they are now.
    pub(super) fn current_gate_context(&self, config: &Config) -> Result<Context> {
        let vault = self.vault(config, &self.repo.survey()?, None)?;
        Ok(self.gate_context(config, vault.known()))
    }
}

/// Refuses settings that the user has not agreed to.
pub fn require_trust(config: Config) -> Result<Config> {
    let Some(untrusted) = &config.untrusted else {
        return Ok(config);
    };
    Err(Failure::usage(untrusted.to_string()).hint("read them and agree with `ftl trust`"))
}

/// What a typed path may mean, likeliest first: relative to the user's folder, or else as FTL
/// printed it.
pub(super) fn readings_of(repo: &Repo, typed: &Path) -> impl Iterator<Item = RepoPath> + use<> {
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
