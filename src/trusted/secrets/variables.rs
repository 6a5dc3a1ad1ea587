//! Where variables come from, and which of them wins a name in the sandbox's environment.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::classify::{self, Class};
use super::credentials::proper_name;
use super::host::HOST_CREDENTIALS;
use super::{AgentKey, EnvFile, Extras, SecretsError, Sources, env_file, fetched};

/// An env file sets these for its own program. In the environment they would redirect the agent
/// or cut the sandbox off from the proxy.
const RESERVED: &str = "PATH HOME LD_PRELOAD LD_LIBRARY_PATH HTTP_PROXY HTTPS_PROXY ALL_PROXY \
    NO_PROXY SSL_CERT_FILE SSL_CERT_DIR ANTHROPIC_BASE_URL OPENAI_BASE_URL OPENAI_API_BASE";

/// Linux starts no program with a longer variable.
const MAX_VALUE_BYTES: usize = 128 << 10;
const MAX_ENVIRONMENT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    InFile(&'a EnvFile),
    ShadowEnv,
    AgentEnv,
    AgentKey,
    /// Stays on the host, and is only looked for.
    Unused,
}

pub(super) struct Variable<'a> {
    pub name: String,
    pub value: String,
    pub source: String,
    pub role: Role<'a>,
}

impl Variable<'_> {
    /// Whether it was exported or saved, rather than found in the project.
    pub fn is_the_hosts(&self) -> bool {
        !matches!(self.role, Role::InFile(_))
            && matches!(&*self.source, "environment" | "credentials")
    }
}

/// Whether fetched secrets take the place of this file.
pub(super) fn is_replaced(file: &EnvFile, extras: &Extras) -> bool {
    extras.fetched.is_some() && precedence(file) == Some(2)
}

/// Every variable from every source, the agent's key first.
pub(super) fn gather<'a>(
    sources: &Sources<'a>,
    extras: &Extras<'a>,
    notices: &mut Vec<String>,
) -> Result<Vec<Variable<'a>>, SecretsError> {
    let variable = |name: &str, value: &str, source: &str, role| Variable {
        name: name.into(),
        value: value.into(),
        source: source.into(),
        role,
    };
    let exported = |name: &str, role| {
        let value = sources
            .host_env
            .get(name)
            .filter(|value| !value.trim().is_empty())?;
        let value = if is_agent_key(name, sources) {
            value.trim()
        } else {
            value
        };
        Some(variable(name, value, "environment", role))
    };
    let saved = |name: &str, role| {
        Some(variable(
            name,
            sources.credentials.get(name)?,
            "credentials",
            role,
        ))
    };

    let mut all = Vec::new();
    for file in sources.env_files {
        let is_replaced = is_replaced(file, extras);
        let role = if is_replaced {
            Role::Unused
        } else {
            Role::InFile(file)
        };
        match env_file::parse(file) {
            Ok(pairs) => all.extend(
                (pairs.iter()).map(|(name, value)| variable(name, value, &file.path.to_string(), role)),
            ),
            Err(SecretsError::EnvLine { path, line, problem }) if !file.visible || is_replaced => notices.push(format!(
                "{path}, line {line}: {problem}. The file stays out, but copies of its secrets cannot be recognised."
            )),
            Err(error) => return Err(error),
        }
    }

    if let Some(store) = extras.fetched {
        if store.iter().next().is_none() {
            notices.push("Secrets Manager has no text secret under `secrets_manager_prefix`, and .env is not used.".into());
        }
        let role = Role::InFile(&store.file);
        all.extend(
            (store.iter()).map(|(name, value)| variable(name, value, fetched::SOURCE, role)),
        );
    }

    if let Some(agent) = sources.agent {
        let in_file = |name: &str, tracked| {
            let candidates = all.iter().filter_map(|one: &Variable| match one.role {
                Role::InFile(file)
                    if file.tracked == tracked && one.name == name && !one.value.is_empty() =>
                {
                    Some((precedence(file)?, file, one))
                }
                _ => None,
            });
            let (_, file, one) = candidates.max_by_key(|(precedence, ..)| *precedence)?;
            Some((
                file.path.clone(),
                variable(name, &one.value, &one.source, Role::AgentKey),
            ))
        };
        let names = || agent.variables.iter();
        let from_file = || {
            let (_, key) = (names().find_map(|name| in_file(name, false))).ok_or_else(|| {
                SecretsError::NoAgentKey {
                    variables: agent.variables.clone(),
                    tracked: names().find_map(|name| Some(in_file(name, true)?.0)),
                }
            })?;
            refuse_gateway_key(&key, agent, &all, sources).map(|()| key)
        };
        let on_host = (names().filter_map(|name| exported(name, Role::AgentKey)))
            .chain(names().filter_map(|name| saved(name, Role::AgentKey)));
        let is_misplaced = |key: &Variable| proper_name(&key.name, &key.value) != key.name;
        let (misplaced, usable): (Vec<_>, Vec<_>) = on_host.partition(is_misplaced);
        match usable.into_iter().next().map_or_else(from_file, Ok) {
            Ok(key) if !is_misplaced(&key) => all.insert(0, key),
            Err(error) if misplaced.is_empty() => return Err(error),
            _ => return Err(SecretsError::SubscriptionToken),
        }
    }

    let shadowed = (sources.shadow_env.iter()).map(|name| (name, Role::ShadowEnv, "shadow_env"));
    let forwarded = (sources.agent_env.iter())
        .filter(|name| !sources.shadow_env.contains(name))
        .map(|name| (name, Role::AgentEnv, "agent_env"));
    for (name, role, setting) in shadowed.chain(forwarded) {
        match exported(name, role).or_else(|| saved(name, role)) {
            Some(found) => all.push(found),
            None if all.iter().any(|one| one.name == *name) => {}
            None => notices.push(format!(
                "`{setting}` lists {name}, which is not set: export it, or run `ftl auth {name}`."
            )),
        }
    }

    let keys = sources
        .host_env
        .keys()
        .filter(|name| is_agent_key(name, sources) || HOST_CREDENTIALS.contains(&name.as_str()));
    all.extend(keys.filter_map(|name| exported(name, Role::Unused)));
    all.extend(
        (sources.credentials.iter())
            .map(|(name, value)| variable(name, value, "credentials", Role::Unused)),
    );
    all.extend(
        (extras.stored_elsewhere.iter())
            .map(|one| variable(one.name(), one.expose(), "credentials", Role::Unused)),
    );
    Ok(all)
}

/// An env file cannot choose the gateway, so the key that it has for one would go to the provider.
fn refuse_gateway_key(
    key: &Variable,
    agent: &AgentKey,
    all: &[Variable],
    sources: &Sources,
) -> Result<(), SecretsError> {
    let gateway_variable = agent.gateway_variable;
    let is_exported =
        (sources.host_env.get(gateway_variable)).is_some_and(|url| !url.trim().is_empty());
    let older_name = gateway_variable.replace("BASE_URL", "API_BASE");
    let names_gateway = |one: &Variable| {
        let is_loaded_with_key = one.source == key.source
            || matches!(one.role, Role::InFile(file) if precedence(file) > Some(1));
        (one.name == gateway_variable || one.name == older_name)
            && is_loaded_with_key
            && !one.value.is_empty()
            && !url::Url::parse(&one.value).is_ok_and(|url| url.host_str() == agent.host.name())
    };
    if is_exported || !all.iter().any(names_gateway) {
        return Ok(());
    }
    Err(SecretsError::GatewayKey {
        variable: key.name.clone(),
        file: key.source.clone(),
        host: agent.host.to_string(),
        gateway_variable,
    })
}

/// The value's own looks, unless the user or its use says that it is a secret.
pub(super) fn judge(
    Variable {
        name,
        value,
        role,
        source,
    }: &Variable,
    sources: &Sources,
    extras: &Extras,
) -> (Class, &'static str) {
    let (class, reason) = classify::classify(name, value);
    let setting = sources.settings.get(name);
    let has_hosts = setting.is_some_and(|setting| !setting.hosts.is_empty());
    let is_forced = setting.is_some_and(|setting| setting.pass == Some(false));
    match class {
        _ if value.is_empty() => (class, reason),
        _ if matches!(role, Role::AgentKey) => (Class::Secret, "the agent's key"),
        Class::Password(_) | Class::Secret => (class, reason),
        _ if has_hosts => (Class::Secret, "`secrets` gives it hosts"),
        _ if is_forced => (Class::Secret, "`pass` is false"),
        _ if source == fetched::SOURCE
            && extras
                .fetched
                .is_some_and(|store| store.is_whole_secret(name)) =>
        {
            (Class::Secret, "stored as a secret")
        }
        Class::Plain if is_agent_key(name, sources) => (Class::Doubtful, "an agent's key"),
        _ if sources.shadow_env.contains(name) => (Class::Secret, "`shadow_env` lists it"),
        _ => (class, reason),
    }
}

pub(super) fn environment(
    inside: &[(&Variable, String)],
    sources: &Sources,
) -> Result<BTreeMap<String, String>, SecretsError> {
    let is_reserved = |name: &str| {
        RESERVED
            .split(' ')
            .any(|own| own.eq_ignore_ascii_case(name))
    };
    let mut ranked = Vec::new();
    for (variable, value) in inside {
        let name = &variable.name;
        let rank = match variable.role {
            Role::AgentKey => u8::MAX,
            // Beside the chosen key, the agent might prefer another one that is never swapped.
            _ if sources
                .agent
                .is_some_and(|agent| agent.variables.contains(name)) =>
            {
                continue;
            }
            Role::AgentEnv => u8::MAX - 1,
            Role::InFile(file) if !is_reserved(name) && !value.is_empty() => match precedence(file)
            {
                // A variable outranks every file, so `.env.production` must not speak for `.env.test`.
                Some(1) if *value == variable.value => continue,
                Some(1)
                    if inside
                        .iter()
                        .any(|(other, own)| other.name == *name && own != value) =>
                {
                    continue;
                }
                Some(rank) => rank,
                None => continue,
            },
            Role::InFile(file) if !is_reserved(name) && precedence(file) > Some(1) => 0,
            Role::ShadowEnv => 1,
            Role::InFile(_) | Role::Unused => continue,
        };
        ranked.push((rank, variable, value));
    }
    ranked.sort_by_key(|(rank, ..)| *rank);

    // References are filled in from what the sandbox has anyway, never from the host.
    let mut environment = BTreeMap::<String, String>::new();
    let mut total = 0;
    for (_, variable, value) in ranked {
        let mut value = value.clone();
        if let Role::InFile(_) = variable.role {
            // Each line can multiply the one before, so filling in stops at the limit.
            let filled = Cell::new(0);
            value = env_file::expand(&value, |name| {
                let known = environment.get(name)?;
                let before = filled.replace(filled.get() + known.len());
                (before <= MAX_VALUE_BYTES).then_some(known.as_str())
            });
            total += value.len();
            if value.len() > MAX_VALUE_BYTES || total > MAX_ENVIRONMENT_BYTES {
                return Err(SecretsError::EnvironmentFull {
                    name: variable.name.clone(),
                    file: variable.source.clone(),
                });
            }
        }
        environment.insert(variable.name.clone(), value);
    }
    Ok(environment)
}

/// Which of the root's env files wins. Nested ones take no part.
pub(super) fn precedence(file: &EnvFile) -> Option<u8> {
    match file.path.as_bytes().to_ascii_lowercase().as_slice() {
        b".env.local" => Some(3),
        b".env" => Some(2),
        _ => file.path.parent().is_root().then_some(1),
    }
}

pub(super) fn is_agent_key(name: &str, sources: &Sources) -> bool {
    sources.agent_variables.contains(&name)
        || sources
            .agent
            .is_some_and(|agent| agent.variables.iter().any(|own| own == name))
}
