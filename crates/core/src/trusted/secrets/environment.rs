//! Decides which variables the sandbox's environment has.
//!
//! A variable in the environment outranks every env file. So a value is exported only where each
//! program that loads the project's env files by itself would come to the same one.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::variables::{Role, Variable, precedence};
use super::{SecretsError, VaultOptions, VaultSources};
use crate::domain::provider;
use crate::domain::secret_file::is_backup;
use crate::trusted::detector::references::without_references;

/// An env file sets these for its own program. In the environment they would redirect the agent
/// or cut the sandbox off from the proxy. The base URLs of model providers are reserved too.
const RESERVED: &str = "PATH HOME LD_PRELOAD LD_LIBRARY_PATH HTTP_PROXY HTTPS_PROXY ALL_PROXY \
    NO_PROXY SSL_CERT_FILE SSL_CERT_DIR";

/// The longest value. Linux refuses to start a program with a longer variable.
const MAX_VALUE_BYTES: usize = 128 << 10;
const MAX_ENVIRONMENT_BYTES: usize = 1 << 20;

/// Builds the sandbox's environment. `inside` pairs each variable with what the sandbox sees of it.
pub(super) fn build(
    inside: &[(&Variable, String)],
    sources: &VaultSources,
    extras: &VaultOptions,
    notices: &mut Vec<String>,
) -> Result<BTreeMap<String, String>, SecretsError> {
    let disputed = disputed_names(inside);
    let mut ranked = Vec::new();
    for (variable, value) in inside {
        let name = variable.name.as_str();
        let is_for_agent = sources
            .agent
            .is_some_and(|agent| agent.variables.iter().any(|own| own == name));
        let rank = match variable.role {
            Role::AgentKey => Some(u8::MAX),
            // Beside the chosen key, the agent might prefer another one that is never swapped.
            _ if is_for_agent => None,
            Role::AgentEnv => Some(u8::MAX - 1),
            Role::ShadowEnv => Some(1),
            Role::InFile(_) if extras.exports_nothing => None,
            Role::InFile(_) if disputed.contains(name) => {
                if sources
                    .settings
                    .get(name)
                    .is_some_and(|own| !own.hosts.is_empty())
                {
                    notices.push(format!(
                        "{name} is in the env files but not in the environment, because those files give it different values."
                    ));
                }
                None
            }
            _ => rank_in_files(variable, value),
        };
        ranked.extend(rank.map(|rank| (rank, variable, value)));
    }
    ranked.sort_by_key(|(rank, ..)| *rank);

    let mut environment = BTreeMap::new();
    let mut total = 0;
    for (_, variable, value) in ranked {
        let mut value = value.clone();
        if let Role::InFile(_) = variable.role {
            let Some(filled) = fill_in(&value, variable, &environment) else {
                continue;
            };
            value = filled;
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

/// Whether some program may load this variable from its file.
fn is_in_use(variable: &Variable) -> bool {
    matches!(variable.role, Role::InFile(file) if variable.is_loaded && !is_backup(&file.path))
}

/// The names that the project's env files give different values.
fn disputed_names<'a>(inside: &[(&'a Variable, String)]) -> HashSet<&'a str> {
    let mut first_values = HashMap::new();
    let mut disputed = HashSet::new();
    for (variable, _) in inside.iter().filter(|(variable, _)| is_in_use(variable)) {
        // An empty value in `.env` is a blank for another file to fill in.
        let is_blank = variable.value.is_empty()
            && matches!(variable.role, Role::InFile(file) if precedence(file) == Some(2));
        if is_blank {
            continue;
        }
        let first_value = *first_values
            .entry(&variable.name)
            .or_insert(&variable.value);
        if *first_value != variable.value {
            disputed.insert(variable.name.as_str());
        }
    }
    disputed
}

/// Returns the rank of a variable from an env file, or None if it is not exported. A higher rank is
/// exported later, and so wins. `seen` is what the sandbox sees of the value.
fn rank_in_files(variable: &Variable, seen: &str) -> Option<u8> {
    let Role::InFile(file) = variable.role else {
        return None;
    };
    let is_reserved = RESERVED
        .split(' ')
        .chain(provider::agent_url_variables())
        .any(|own| own.eq_ignore_ascii_case(&variable.name));
    match precedence(file).filter(|_| is_in_use(variable) && !is_reserved)? {
        // Programs load a file such as `.env.production` only when told to.
        1 if seen == variable.value => None,
        _ if seen.is_empty() => Some(0),
        rank => Some(rank),
    }
}

/// Fills in each `${NAME}` from the sandbox's environment, never from the host's. Returns None if a
/// reference would remain, since programs fill those in differently.
fn fill_in(
    value: &str,
    variable: &Variable,
    environment: &BTreeMap<String, String>,
) -> Option<String> {
    let has_reference = |text: &str| text.contains('$') && without_references(text) != text;
    // Fetched values have no line of their own, and nothing in them is a reference.
    let Some(written) = variable.written.filter(|_| has_reference(value)) else {
        return Some(value.into());
    };
    let mut pieces = value.split("${");
    let mut filled = pieces.next()?.to_owned();
    if written.ends_with('\'') || has_reference(&filled) {
        return None;
    }
    for piece in pieces {
        let (name, rest) = piece
            .split_once('}')
            .filter(|(_, rest)| !has_reference(rest))?;
        filled.extend([environment.get(name)?, rest]);
        // Values that refer to each other can grow exponentially. The caller refuses this one.
        if filled.len() > MAX_VALUE_BYTES {
            break;
        }
    }
    Some(filled)
}
