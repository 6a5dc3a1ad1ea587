//! Works out what the sandbox gets in place of each variable.

use std::collections::BTreeMap;
use std::ops::Range;

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};

use super::aws::{self, AWS_SECRET_KEY, AwsGrant, BEDROCK_TOKEN, is_signing_key};
use super::classify::{self, Class};
use super::host::HOST_CREDENTIALS;
use super::secret::{self, Secret};
use super::variables::{Role, Variable, environment, gather, is_agent_key, is_replaced, judge};
use super::{
    Decision, Extras, Place, SecretsError, Sources, Treatment, binding, env_file, providers,
};
use crate::domain::host::{Host, HostPattern};
use crate::domain::path::RepoPath;
use crate::trusted::known::{Kind, KnownSecrets, MIN_KNOWN_LENGTH};

#[derive(Default)]
pub struct Vault {
    seed: String,
    secrets: Vec<Secret>,
    aws_grants: Vec<AwsGrant>,
    hosts: Vec<HostPattern>,
    environment: BTreeMap<String, String>,
    files: Vec<(RepoPath, Vec<u8>)>,
    known: KnownSecrets,
    /// The known real values as a host's name would spell them.
    lower_cased: Vec<SecretString>,
    decisions: Vec<Decision>,
    notices: Vec<String>,
}

impl Vault {
    pub fn open(sources: &Sources) -> Result<Self, SecretsError> {
        Self::open_with(sources, &Extras::default())
    }

    pub fn open_with(sources: &Sources, extras: &Extras) -> Result<Self, SecretsError> {
        match (Self::fill(sources, extras, None), sources.agent) {
            // Bedrock takes a signature where there is no token.
            (Err(SecretsError::NoAgentKey { .. }), Some(agent))
                if agent.variables == [BEDROCK_TOKEN] =>
            {
                Self::fill(
                    &Sources {
                        agent: None,
                        ..*sources
                    },
                    extras,
                    Some(&agent.host),
                )
            }
            (opened, _) => opened,
        }
    }

    /// `bedrock` is the model's host, for an agent whose requests are signed.
    fn fill(
        sources: &Sources,
        extras: &Extras,
        bedrock: Option<&Host>,
    ) -> Result<Self, SecretsError> {
        let seed = match extras.seed {
            Some(seed) => seed.to_owned(),
            None => getrandom::u64()?.to_string(),
        };
        let mut vault = Self {
            seed,
            ..Self::default()
        };
        let variables = gather(sources, extras, &mut vault.notices)?;
        let classes: Vec<_> = variables
            .iter()
            .map(|one| judge(one, sources, extras))
            .collect();

        let mut reals = Vec::new();
        for (Variable { name, value, .. }, (class, _)) in variables.iter().zip(&classes) {
            match class {
                Class::Secret => reals.push((name.as_str(), value.clone())),
                Class::Password(part) => {
                    reals.push((name, value[part.clone()].to_owned()));
                    reals.push((name, unescape(&value[part.clone()])));
                }
                Class::Plain | Class::Doubtful => {}
            }
        }
        reals.sort();
        reals.dedup();

        let mut inside = Vec::new();
        for (variable, class) in variables.iter().zip(classes) {
            if let Some(value) = vault.admit(variable, class, &reals, &variables, sources) {
                inside.push((variable, value));
            }
        }
        vault.environment = environment(&inside, sources)?;
        let (seed, notices) = (&vault.seed, &mut vault.notices);
        let wanted = aws::Wanted::by(&inside, &variables, sources, bedrock, notices)?;
        vault.aws_grants = wanted.grant(seed, &mut vault.environment);
        let own =
            (sources.env_files.iter()).filter(|file| file.visible && !is_replaced(file, extras));
        for file in own.chain(extras.fetched.map(|fetched| &fetched.file)) {
            let lines = (inside.iter())
                .filter(|(one, _)| matches!(one.role, Role::InFile(own) if own.path == file.path))
                .map(|(one, value)| env_file::render(&one.name, value));
            vault
                .files
                .push((file.path.clone(), lines.collect::<String>().into()));
        }
        for (name, setting) in sources.settings {
            vault.hosts.extend(setting.hosts.iter().cloned());
            let is_signed =
                !vault.aws_grants.is_empty() && (is_signing_key(name) || name == BEDROCK_TOKEN);
            if !is_signed && !inside.iter().any(|(one, _)| one.name == *name) {
                vault.notices.push(format!(
                    "`secrets` names {name}, which is not set: put it in .env, or list it in `shadow_env`."
                ));
            }
        }

        vault.lower_cased = (reals.iter())
            .filter(|(_, value)| value.len() >= MIN_KNOWN_LENGTH)
            .map(|(_, value)| value.to_ascii_lowercase().into())
            .collect();
        let reals = (reals.iter()).map(|(name, value)| (*name, Kind::Real, value.as_bytes()));
        let shadows = (vault.secrets.iter())
            .map(|secret| (secret.name.as_str(), Kind::Shadow, secret.shadow.as_bytes()));
        vault.known = KnownSecrets::new(reals.chain(shadows))?;
        vault.notices.sort();
        vault.notices.dedup();
        Ok(vault)
    }

    /// For the sandbox: shadows and plain settings.
    pub fn environment(&self) -> Vec<(String, String)> {
        self.environment.clone().into_iter().collect()
    }

    /// Each visible env file, rewritten from its parsed pairs.
    pub fn files(&self) -> Vec<(RepoPath, Vec<u8>)> {
        self.files.clone()
    }

    pub fn known(&self) -> &KnownSecrets {
        &self.known
    }

    pub fn decisions(&self) -> Vec<Decision> {
        self.decisions.clone()
    }

    /// Sentences for the user at the start of a task.
    pub fn notices(&self) -> Vec<String> {
        self.notices.clone()
    }

    pub fn signs_for_aws(&self) -> bool {
        !self.aws_grants.is_empty()
    }

    /// Whether requests are to be signed with the credentials that the host's own SDK finds.
    pub fn signs_as_the_host(&self) -> bool {
        self.aws_grants.iter().any(|grant| grant.keys.is_none())
    }

    pub(in crate::trusted) fn aws_grants(&self) -> &[AwsGrant] {
        &self.aws_grants
    }

    pub(in crate::trusted) fn secrets(&self) -> &[Secret] {
        &self.secrets
    }

    /// The hosts that the `secrets` setting names, and so allows.
    pub(in crate::trusted) fn hosts(&self) -> &[HostPattern] {
        &self.hosts
    }

    /// Whether the name holds a real value, and so must not be shown, logged or saved.
    pub(in crate::trusted) fn is_spelled_in(&self, host: &Host) -> bool {
        let name = host.to_string();
        (self.lower_cased.iter()).any(|real| name.contains(real.expose_secret()))
    }

    /// Records the decision about one variable, and returns what the sandbox sees of it.
    fn admit(
        &mut self,
        variable: &Variable,
        (class, reason): (Class, &'static str),
        reals: &[(&str, String)],
        all: &[Variable],
        sources: &Sources,
    ) -> Option<String> {
        let Variable {
            name, value, role, ..
        } = variable;
        let holds = |text: &str, real: &str| real.len() >= MIN_KNOWN_LENGTH && text.contains(real);
        let holds_secret = |text: &str| reals.iter().any(|(_, real)| holds(text, real));
        let holds_agent_key = is_agent_key(name, sources)
            || (reals.iter())
                .any(|(owner, real)| is_agent_key(owner, sources) && holds(value, real));
        let holds_host_credential = all.iter().any(|one| {
            matches!(one.role, Role::Unused)
                && one.is_the_hosts()
                && HOST_CREDENTIALS.contains(&one.name.as_str())
                && holds(value, one.value.trim())
        });
        let pass = sources.settings.get(name).and_then(|setting| setting.pass);
        let asked_to_pass = pass.unwrap_or(matches!(role, Role::AgentEnv));
        let whole = 0..value.len();

        let (treatment, reason, part) = match (role, class) {
            (Role::Unused, _) => return None,
            (Role::InFile(file), _) if !file.visible => (
                Treatment::Hidden,
                ".ftlignore lists the file, or it is not checked out",
                None,
            ),
            _ if value.is_empty() => (Treatment::Plain, reason, None),
            _ if asked_to_pass && holds_agent_key => {
                self.notices.push(format!(
                    "{name} holds an agent's key, so it is shadowed whatever the settings say."
                ));
                (Treatment::Shadowed, "an agent's key", Some(whole))
            }
            _ if asked_to_pass && holds_host_credential => {
                self.notices.push(format!(
                    "{name} holds a credential that FTL itself uses, so it is shadowed whatever the settings say; `ftl allow --secret {name} HOST` makes it work for a host."
                ));
                (
                    Treatment::Shadowed,
                    "a credential of FTL's own",
                    Some(whole),
                )
            }
            _ if asked_to_pass => {
                let by = if pass.is_some() {
                    "`pass` is set"
                } else {
                    "`agent_env` lists it"
                };
                self.notices.push(format!(
                    "{name} enters the sandbox with its real value, because {by}."
                ));
                (Treatment::Passed, by, None)
            }
            (_, Class::Plain) if !holds_secret(value) => (Treatment::Plain, reason, None),
            (_, Class::Password(part))
                if !holds_secret(&value[..part.start]) && !holds_secret(&value[part.end..]) =>
            {
                (Treatment::PasswordShadowed, reason, Some(part))
            }
            (_, Class::Plain | Class::Password(_)) => (
                Treatment::Shadowed,
                "holds another variable's secret",
                Some(whole),
            ),
            (_, Class::Doubtful | Class::Secret) => (Treatment::Shadowed, reason, Some(whole)),
        };

        let mut inside = value.clone();
        let mut decision = Decision {
            name: name.clone(),
            source: variable.source.clone(),
            treatment,
            reason,
            hosts: Vec::new(),
            suggested_hosts: Vec::new(),
            is_unbindable: false,
            local_port: classify::local_port(value),
        };
        if let Some(part) = part {
            let obstacle = binding::obstacle(variable, all, sources);
            let secret = self.secret_for(variable, &part, obstacle.is_none(), reals, sources);
            inside.replace_range(part, &secret.shadow);
            decision.hosts.clone_from(&secret.hosts);
            if is_signing_key(name) && obstacle.is_none() {
                let setting = sources.settings.get(AWS_SECRET_KEY);
                decision
                    .hosts
                    .extend(setting.iter().flat_map(|own| own.hosts.clone()));
            } else if let Some(obstacle) = obstacle {
                decision.is_unbindable = true;
                decision.reason = if secret.is_agents {
                    "not used: the agent's key takes its place"
                } else {
                    obstacle
                };
            } else if secret.hosts.is_empty() && treatment == Treatment::Shadowed {
                let neighbours = all.iter().filter(|other| other.source == variable.source);
                let neighbours = neighbours.map(|other| other.value.as_str());
                decision.suggested_hosts = providers::suggest(name, value, neighbours);
            }
        }
        self.decisions.push(decision);
        (treatment != Treatment::Hidden).then_some(inside)
    }

    /// One name with one value has one shadow, wherever it is written.
    fn secret_for(
        &mut self,
        Variable {
            name, value, role, ..
        }: &Variable,
        part: &Range<usize>,
        is_bindable: bool,
        reals: &[(&str, String)],
        sources: &Sources,
    ) -> &Secret {
        let mut setting = sources.settings.get(name).cloned().unwrap_or_default();
        // AWS's keys sign, and are never swapped.
        if !is_bindable || is_signing_key(name) {
            setting.hosts.clear();
        }
        let real = if part.len() == value.len() {
            value.clone()
        } else {
            unescape(&value[part.clone()])
        };
        // Some agents read `.env` themselves, and must find a key that works. The agent's key is
        // admitted first, so it stands in for every other value of its name.
        let is_same = |secret: &Secret| {
            secret.name == *name
                && (secret.is_agents
                    || (secret.real.expose_secret() == real && secret.hosts == setting.hosts))
        };
        if let Some(index) = self.secrets.iter().position(is_same) {
            return &self.secrets[index];
        }

        let ordinal = self
            .secrets
            .iter()
            .filter(|other| other.name == *name)
            .count();
        let shadow = match setting
            .shape
            .then(|| secret::shaped_shadow(name, &real, ordinal))
        {
            Some(Some(shaped)) => shaped,
            Some(None) => {
                self.notices.push(format!(
                    "{name} is too short for `shape`, so it has an ordinary shadow."
                ));
                secret::plain_shadow(&self.seed, name, ordinal)
            }
            None => secret::plain_shadow(&self.seed, name, ordinal),
        };
        let (mut hosts, mut places) = (setting.hosts, setting.r#in);
        if let (Role::AgentKey, Some(agent)) = (role, sources.agent) {
            hosts.push(HostPattern::exact(agent.host.clone(), 443));
            // The model reads request bodies, and would spell out a key that it found there.
            places.retain(|place| *place != Place::Body);
        }
        let index = self.secrets.len();
        self.secrets.push(Secret {
            name: name.clone(),
            distinctive: real.len() >= MIN_KNOWN_LENGTH
                && reals.iter().any(|(_, own)| *own == real),
            is_agents: matches!(role, Role::AgentKey),
            real: real.into(),
            shadow,
            hosts,
            places,
        });
        &self.secrets[index]
    }
}

/// Clients decode a URL's password before they send it.
fn unescape(password: &str) -> String {
    percent_decode_str(password)
        .decode_utf8_lossy()
        .into_owned()
}
