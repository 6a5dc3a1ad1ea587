//! Decides which AWS keys sign the sandbox's requests, and for which hosts.
//!
//! A secret AWS key is never sent, so it cannot be swapped: the proxy signs each request again.

use std::collections::BTreeMap;

use super::secret::plain_shadow;
use super::variables::{Role, Variable};
use super::{Credential, SecretsError, VaultSources, binding};
use crate::domain::host::{Host, HostPattern};
use crate::domain::provider::BEDROCK_TOKEN;

pub const AWS_KEY_ID: &str = "AWS_ACCESS_KEY_ID";
pub const AWS_SECRET_KEY: &str = "AWS_SECRET_ACCESS_KEY";
const AWS_SESSION_TOKEN: &str = "AWS_SESSION_TOKEN";

/// An AWS access key, with its session token if it is temporary.
#[derive(Clone)]
pub struct AwsKeys {
    pub id: Credential,
    pub secret: Credential,
    pub token: Option<Credential>,
}

impl AwsKeys {
    /// Returns the keys if both the id and the secret key are set. `lookup` must read only one
    /// source, since keys from two would not fit together.
    pub fn find<'a>(lookup: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let get = |name| {
            let value = lookup(name).filter(|value| !value.trim().is_empty())?;
            Some(Credential::new(name, value))
        };
        Some(Self {
            id: get(AWS_KEY_ID)?,
            secret: get(AWS_SECRET_KEY)?,
            token: get(AWS_SESSION_TOKEN),
        })
    }

    /// Finds the keys in the same file as `secret`.
    fn beside(secret: &Variable, all: &[Variable]) -> Option<Self> {
        Self::find(|name| {
            let mut neighbours = all
                .iter()
                .filter(|one| matches!(one.role, Role::InFile(_)) && one.source == secret.source);
            neighbours
                .find(|one| one.name == name)
                .map(|one| one.value.as_str())
        })
    }
}

/// A sandbox's permission to have its requests to some hosts signed.
pub(in crate::trusted) struct AwsGrant {
    /// The access key's id, as the sandbox knows it.
    pub id: String,
    pub hosts: Vec<HostPattern>,
    /// The keys to sign with, or None to use the host's own credentials.
    pub keys: Option<AwsKeys>,
    /// Whether this is the agent's own grant, which allows only calls to models.
    pub is_for_agent: bool,
}

impl AwsGrant {
    pub fn belongs_to(&self, host: &Host) -> bool {
        self.hosts.iter().any(|own| own.matches_host(host))
    }
}

/// The grants that the settings ask for, before they have the key id that the sandbox will use.
#[derive(Default)]
pub(super) struct RequestedGrants {
    grants: Vec<AwsGrant>,
    /// What the sandbox sees of the id of the project's own keys.
    id: Option<String>,
}

impl RequestedGrants {
    /// Works out the grants. `inside` pairs each variable with what the sandbox sees of it.
    /// `bedrock` is the model's host, for an agent that has no token.
    pub fn new(
        inside: &[(&Variable, String)],
        all: &[Variable],
        sources: &VaultSources,
        bedrock: Option<&Host>,
        notices: &mut Vec<String>,
    ) -> Result<Self, SecretsError> {
        let hosts_of = |name| {
            sources
                .settings
                .get(name)
                .map_or(Vec::new(), |setting| setting.hosts.clone())
        };
        let grant = |hosts, keys, is_for_agent| AwsGrant {
            id: String::new(),
            hosts,
            keys,
            is_for_agent,
        };
        let mut requested = Self::default();
        if let Some(host) = bedrock {
            let hosts = [
                hosts_of(BEDROCK_TOKEN),
                vec![HostPattern::exact(host.clone(), 443)],
            ];
            requested.grants.push(grant(hosts.concat(), None, true));
        }
        let hosts = hosts_of(AWS_SECRET_KEY);
        let namesakes: Vec<_> = inside
            .iter()
            .filter(|(one, _)| one.name == AWS_SECRET_KEY && !one.value.is_empty())
            .collect();
        let rivals = Vec::from_iter(all.iter().filter(|one| one.name == AWS_SECRET_KEY));
        let bindable = namesakes
            .iter()
            .find(|(one, _)| binding::reason_not_to_bind(one, &rivals, sources).is_none());
        match bindable {
            _ if hosts.is_empty() => {}
            // The real key is in the sandbox, so the sandbox signs for itself.
            Some((secret, seen)) if secret.value == *seen => {}
            Some((secret, _)) if !secret.is_from_host() => {
                let keys = AwsKeys::beside(secret, all)
                    .ok_or_else(|| SecretsError::HalfOfAwsKeys(secret.source.clone()))?;
                let id = inside
                    .iter()
                    .find(|(one, _)| one.name == AWS_KEY_ID && one.source == secret.source);
                requested.id = id.map(|(_, seen)| seen.clone());
                requested.grants.push(grant(hosts, Some(keys), false));
            }
            // The project's keys are inert, and the host's must not stand in for them.
            None if !namesakes.is_empty() => {}
            _ => {
                notices.push(format!("The sandbox's AWS calls to the hosts of {AWS_SECRET_KEY} are signed with your own AWS credentials."));
                requested.grants.push(grant(hosts, None, false));
            }
        }
        Ok(requested)
    }

    /// Adds shadow keys to `environment` where it has none to sign with, and returns the grants.
    pub fn into_grants(
        mut self,
        seed: &str,
        environment: &mut BTreeMap<String, String>,
    ) -> Vec<AwsGrant> {
        if self.grants.is_empty() {
            return Vec::new();
        }
        environment.extend(self.id.map(|id| (AWS_KEY_ID.into(), id)));
        for name in [AWS_KEY_ID, AWS_SECRET_KEY] {
            let value = environment.entry(name.into()).or_default();
            if value.is_empty() {
                *value = plain_shadow(seed, name, 0);
            }
        }
        for grant in &mut self.grants {
            grant.id.clone_from(&environment[AWS_KEY_ID]);
        }
        self.grants
    }
}

pub(super) fn is_signing_key(name: &str) -> bool {
    [AWS_KEY_ID, AWS_SECRET_KEY, AWS_SESSION_TOKEN].contains(&name)
}
