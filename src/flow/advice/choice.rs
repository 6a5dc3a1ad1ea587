//! Which model plays each role, and with which key.

use std::cell::OnceCell;
use std::time::Duration;

use ftl_core::domain::host::{Host, HostPattern};
use ftl_core::domain::id::Token;
use ftl_core::domain::provider::Provider;
use ftl_core::trusted::known::KnownSecrets;
use ftl_core::trusted::secrets::{AgentKey, Credential};
use ftl_services::http::Http;
use ftl_services::models::{Connection, ModelName, TIMEOUT_VARIABLE};

use super::Model;
use crate::agents;
use crate::config::Config;
use crate::flow::cloud::Tracer;
use crate::flow::context::{Context, Project, account};
use crate::flow::{Failure, Result};

const DEFAULT_LIMIT: Duration = Duration::from_secs(120);
const MAX_LIMIT_SECONDS: u64 = 86_400;
/// Set to `off`, it stops FTL from choosing a tester or a reviewer that no setting names.
const SWITCH_VARIABLE: &str = "FTL_MODELS";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Tester,
    Reviewer,
    Questions,
    Planner,
}

impl Role {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Tester => "tester",
            Self::Reviewer => "reviewer",
            Self::Questions => "question",
            Self::Planner => "planner",
        }
    }

    fn setting(self) -> &'static str {
        match self {
            Self::Questions => "planner_model",
            _ => self.name(),
        }
    }

    pub(super) fn wish(self, config: &Config) -> Wish<'_> {
        let settings = &config.settings;
        let own = match self {
            Self::Tester => &settings.tester,
            Self::Reviewer => &settings.reviewer,
            Self::Questions => &settings.planner_model,
            Self::Planner => &settings.planner,
        };
        // In the Python FTL, a null turns the reviewer off too.
        let written = config
            .layers
            .iter()
            .rev()
            .find_map(|(_, keys)| keys.get(self.setting()));
        match own.as_deref().map(str::trim) {
            _ if self == Self::Reviewer && written.is_some_and(serde_json::Value::is_null) => {
                Wish::Off
            }
            Some("") => Wish::Off,
            // The Python FTL also took an agent's name.
            Some(name) if !agents::NAMES.contains(&name) => Wish::Named(name),
            _ if matches!(self, Self::Tester | Self::Reviewer) => Wish::Any,
            _ => match Self::Tester.wish(config) {
                Wish::Off => Wish::Any,
                borrowed => borrowed,
            },
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wish<'a> {
    Off,
    Named(&'a str),
    /// Whichever has a key.
    Any,
}

pub(super) fn chooses_unasked(project: &Project) -> bool {
    let switch = project.environment.get(SWITCH_VARIABLE);
    !switch.is_some_and(|value| value.trim().eq_ignore_ascii_case("off"))
}

pub struct Models<'a> {
    context: &'a Context,
    known: KnownSecrets,
    tracer: Tracer,
    /// The agent's provider sees the code already, so its key is tried first.
    favourite: Option<Provider>,
    by_keys: OnceCell<Option<Provider>>,
}

impl<'a> Models<'a> {
    pub fn open(context: &'a Context, task: Option<&Token>) -> Result<Self> {
        Ok(Self::new(context, context.known_secrets()?, task, None))
    }

    pub(super) fn new(
        context: &'a Context,
        known: KnownSecrets,
        task: Option<&Token>,
        agents_host: Option<&str>,
    ) -> Self {
        let by_name = match context.config.settings.agent.as_str() {
            "codex" => Some(Provider::OpenAi),
            _ => None,
        };
        let by_host = agents_host.and_then(|host| {
            Provider::ALL
                .into_iter()
                .find(|one| one.facts().is_at(host))
        });
        Self {
            context,
            known,
            tracer: Tracer::new(context, task),
            favourite: by_host.or(by_name),
            by_keys: OnceCell::new(),
        }
    }

    pub fn require(&self, role: Role) -> Result<Model> {
        let setting = role.setting();
        self.choose(role)?
            .ok_or_else(|| match role.wish(&self.context.config) {
                Wish::Off => {
                    Failure::not_ready(format!("`{setting}` is empty, which turns that model off"))
                        .hint(format!("name one with `ftl config set {setting} MODEL`"))
                }
                _ => Failure::not_ready(format!(
                    "no model has a key: set {}",
                    key_names(&Provider::ALL).join(" or ")
                ))
                .hint("`ftl auth ANTHROPIC_API_KEY` saves one")
                .hint(format!(
                    "or name a local model with `ftl config set {setting} ollama/MODEL`"
                )),
            })
    }

    /// None if the role is turned off, or if no setting names a model and no key is at hand.
    pub(super) fn choose(&self, role: Role) -> Result<Option<Model>> {
        let name = match role.wish(&self.context.config) {
            Wish::Off => None,
            Wish::Named(name) => Some(name.parse().map_err(Failure::usage)?),
            Wish::Any => self.provider_by_keys()?.map(ModelName::small),
        };
        let model = |name| {
            Ok(Model {
                role,
                connection: self.connect(name)?,
                known: self.known.clone(),
                tracer: self.tracer.clone(),
                limit: self.limit()?,
            })
        };
        name.map(model).transpose()
    }

    fn connect(&self, name: ModelName) -> Result<Connection> {
        let provider = name.provider;
        if provider == Provider::Bedrock {
            return Ok(Connection::bedrock(name, account::aws(self.context)?));
        }
        let key = self.key(&[provider])?;
        if let (None, Some(variable)) = (&key, provider.facts().own_keys.first()) {
            let host = provider.facts().host;
            return Err(Failure::not_ready(
                match self.is_for_others(provider, variable) {
                    true => format!(
                        "{name} has no key: the settings give {variable} to other hosts; `ftl allow --secret {variable} {host}` adds this one"
                    ),
                    false => format!(
                        "{name} has no key: set {variable}, or save it with `ftl auth {variable}`"
                    ),
                },
            ));
        }
        let http = Http::new(
            &self.context.config.settings.network,
            &self.context.config.extra_ca,
        );
        Connection::direct(name, key, http, &self.context.environment).map_err(Failure::usage)
    }

    fn provider_by_keys(&self) -> Result<Option<Provider>> {
        if let Some(found) = self.by_keys.get() {
            return Ok(*found);
        }
        let favourites = self
            .favourite
            .map(|provider| self.key(&[provider]))
            .transpose()?
            .flatten();
        let key = favourites.map_or_else(|| self.key(&Provider::ALL), |key| Ok(Some(key)))?;
        let owns = |provider: &Provider| {
            key.as_ref()
                .is_some_and(|key| provider.facts().own_keys.contains(&key.name()))
        };
        Ok(*self
            .by_keys
            .get_or_init(|| Provider::ALL.into_iter().find(owns)))
    }

    /// The first key of any of `providers`, from wherever an agent's may come.
    fn key(&self, providers: &[Provider]) -> Result<Option<Credential>> {
        let usable = |&provider: &Provider| {
            let names = key_names(&[provider]).into_iter();
            names.filter(move |name| !self.is_for_others(provider, name))
        };
        let variables: Vec<_> = providers.iter().flat_map(usable).collect();
        // These two places cost no look at the project's files.
        for name in &variables {
            if let Some(key) = self.context.credential(name)? {
                return Ok(Some(key));
            }
        }
        let (Some(first), false) = (providers.first(), variables.is_empty()) else {
            return Ok(None);
        };
        let facts = first.facts();
        let gateway_variable = facts.url_variables.first().filter(|_| providers.len() == 1);
        let key = AgentKey {
            variables,
            host: facts.host.parse().map_err(Failure::usage)?,
            gateway_variable: gateway_variable.copied().unwrap_or_default(),
        };
        self.context.model_key(&key)
    }

    /// Many services borrow a provider's variable for their own key. Where the settings say whose
    /// it is, it goes elsewhere only if the user has exported an address.
    fn is_for_others(&self, provider: Provider, variable: &str) -> bool {
        let settings = &self.context.config.settings;
        let environment = &self.context.environment;
        let is_set = |name: &&str| {
            environment
                .get(*name)
                .is_some_and(|url| !url.trim().is_empty())
        };
        // Bedrock has a host in each region, and nobody borrows its variable.
        if provider == Provider::Bedrock || provider.facts().url_variables.iter().any(is_set) {
            return false;
        }
        let mut hosts = settings
            .secrets
            .get(variable)
            .map_or(Vec::new(), |own| own.hosts.clone());
        for agent in settings.agents.values() {
            if agent.key.as_deref() == Some(variable) {
                hosts.extend(
                    agent
                        .hosts
                        .first()
                        .and_then(|host| host.parse::<HostPattern>().ok()),
                );
            }
        }
        let is_listed = |own: Host| hosts.iter().any(|pattern| pattern.matches_host(&own));
        !hosts.is_empty() && !provider.facts().host.parse().is_ok_and(is_listed)
    }

    fn limit(&self) -> Result<Duration> {
        let text = self
            .context
            .environment
            .get(TIMEOUT_VARIABLE)
            .map_or("", |text| text.trim());
        match text.parse() {
            _ if text.is_empty() => Ok(DEFAULT_LIMIT),
            Ok(seconds @ 1..=MAX_LIMIT_SECONDS) => Ok(Duration::from_secs(seconds)),
            _ => Err(Failure::usage(format!(
                "{TIMEOUT_VARIABLE} must be a number of seconds from 1 to {MAX_LIMIT_SECONDS}"
            ))),
        }
    }
}

fn key_names(providers: &[Provider]) -> Vec<String> {
    let names = providers
        .iter()
        .flat_map(|provider| provider.facts().own_keys);
    names.map(|&name| name.into()).collect()
}
