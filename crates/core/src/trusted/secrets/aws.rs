//! AWS keys are never sent, so they cannot be swapped: the proxy signs each request again.

use std::collections::BTreeMap;

use super::secret::plain_shadow;
use super::variables::{Role, Variable};
use super::{Credential, SecretsError, Sources, binding};
use crate::domain::host::{Host, HostPattern};
use crate::domain::provider::BEDROCK_TOKEN;

pub const AWS_KEY_ID: &str = "AWS_ACCESS_KEY_ID";
pub const AWS_SECRET_KEY: &str = "AWS_SECRET_ACCESS_KEY";
const AWS_SESSION_TOKEN: &str = "AWS_SESSION_TOKEN";

#[derive(Clone)]
pub struct AwsKeys {
    pub id: Credential,
    pub secret: Credential,
    pub token: Option<Credential>,
}

impl AwsKeys {
    /// `lookup` reads one source, since keys from two would not fit together.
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

    /// The keys in the same file as `secret`.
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

/// The right to have requests signed.
pub(in crate::trusted) struct AwsGrant {
    /// The access key's id, as the sandbox knows it.
    pub id: String,
    pub hosts: Vec<HostPattern>,
    /// None stands for the host's own credentials.
    pub keys: Option<AwsKeys>,
    /// The agent's own grant is for calling models, and for nothing else.
    pub is_agents: bool,
}

impl AwsGrant {
    pub fn belongs_to(&self, host: &Host) -> bool {
        self.hosts.iter().any(|own| own.matches_host(host))
    }
}

/// Whose keys are to sign for which hosts.
#[derive(Default)]
pub(super) struct Wanted {
    grants: Vec<AwsGrant>,
    /// What the sandbox sees of the id of the project's own keys.
    id: Option<String>,
}

impl Wanted {
    /// `inside` pairs each variable with what the sandbox sees of it. `bedrock` is the model's
    /// host, for an agent that has no token.
    pub fn by(
        inside: &[(&Variable, String)],
        all: &[Variable],
        sources: &Sources,
        bedrock: Option<&Host>,
        notices: &mut Vec<String>,
    ) -> Result<Self, SecretsError> {
        let hosts_of = |name| {
            sources
                .settings
                .get(name)
                .map_or(Vec::new(), |setting| setting.hosts.clone())
        };
        let grant = |hosts, keys, is_agents| AwsGrant {
            id: String::new(),
            hosts,
            keys,
            is_agents,
        };
        let mut wanted = Self::default();
        if let Some(host) = bedrock {
            let hosts = [
                hosts_of(BEDROCK_TOKEN),
                vec![HostPattern::exact(host.clone(), 443)],
            ];
            wanted.grants.push(grant(hosts.concat(), None, true));
        }
        let hosts = hosts_of(AWS_SECRET_KEY);
        let namesakes: Vec<_> = inside
            .iter()
            .filter(|(one, _)| one.name == AWS_SECRET_KEY && !one.value.is_empty())
            .collect();
        let rivals = Vec::from_iter(all.iter().filter(|one| one.name == AWS_SECRET_KEY));
        match namesakes
            .iter()
            .find(|(one, _)| binding::obstacle(one, &rivals, sources).is_none())
        {
            _ if hosts.is_empty() => {}
            // It entered for real, so the sandbox signs for itself.
            Some((secret, seen)) if secret.value == *seen => {}
            Some((secret, _)) if !secret.is_the_hosts() => {
                let keys = AwsKeys::beside(secret, all)
                    .ok_or_else(|| SecretsError::HalfOfAwsKeys(secret.source.clone()))?;
                let id = inside
                    .iter()
                    .find(|(one, _)| one.name == AWS_KEY_ID && one.source == secret.source);
                wanted.id = id.map(|(_, seen)| seen.clone());
                wanted.grants.push(grant(hosts, Some(keys), false));
            }
            // The project's keys are inert, and the host's must not stand in for them.
            None if !namesakes.is_empty() => {}
            _ => {
                notices.push(format!("The sandbox's AWS calls to the hosts of {AWS_SECRET_KEY} are signed with your own AWS credentials."));
                wanted.grants.push(grant(hosts, None, false));
            }
        }
        Ok(wanted)
    }

    /// Sees that the sandbox's environment has shadows to sign with.
    pub fn grant(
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
