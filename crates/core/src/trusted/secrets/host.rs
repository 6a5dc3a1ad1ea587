//! The credentials that FTL itself uses, on the host.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};

use super::variables::{Role, gather};
use super::{Credentials, SecretsError, VaultOptions, VaultSources, project_files};
use crate::domain::provider;

/// The credentials of the services that FTL uses, apart from model providers.
const SERVICE_CREDENTIALS: [&str; 12] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "LANGFUSE_SECRET_KEY",
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "SLACK_BOT_TOKEN",
    "SLACK_TOKEN",
    "SLACK_WEBHOOK_URL",
    "SMTP_PASSWORD",
    "SMTP_URL",
];

/// Returns the names of the variables that hold FTL's own credentials. Once one of these is
/// exported or saved, its value is searched for and never enters a sandbox.
pub(super) fn host_credentials() -> impl Iterator<Item = &'static str> {
    SERVICE_CREDENTIALS
        .into_iter()
        .chain(provider::host_only_keys())
}

pub(super) fn is_host_credential(name: &str) -> bool {
    host_credentials().any(|own| own == name)
}

/// A real value for a request that the host makes. It cannot be printed or serialised.
#[derive(Clone)]
pub struct Credential {
    name: String,
    value: SecretString,
}

impl Credential {
    pub fn new(name: &str, value: &str) -> Self {
        Self {
            name: name.into(),
            value: value.trim().into(),
        }
    }

    /// Looks for `name` in the host's environment, and then among the values saved with `ftl auth`.
    /// A project's files never supply a credential.
    pub fn find(
        name: &str,
        exported: &BTreeMap<String, String>,
        saved: &Credentials,
    ) -> Option<Self> {
        let exported = exported.get(name).filter(|value| !value.trim().is_empty());
        let value = exported.map(String::as_str).or_else(|| saved.get(name))?;
        Some(Self::new(name, value))
    }

    /// Finds the key that `sources.agent` describes, by the same rules as for a running agent.
    /// Returns None if there is no usable key.
    pub fn of_model(
        sources: &VaultSources,
        extras: &VaultOptions,
    ) -> Result<Option<Self>, SecretsError> {
        let files = project_files::read(sources, extras);
        let all = match gather(&files, sources, extras, &mut Vec::new()) {
            Err(SecretsError::NoAgentKey { .. } | SecretsError::SubscriptionToken) => {
                return Ok(None);
            }
            all => all?,
        };
        let key = all.iter().find(|one| matches!(one.role, Role::AgentKey));
        Ok(key.map(|key| Self::new(&key.name, &key.value)))
    }

    /// The variable that held it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The real value. `clippy.toml` disallows this method, so that each call has to say where
    /// the value goes.
    pub fn expose(&self) -> &str {
        self.value.expose_secret()
    }
}
