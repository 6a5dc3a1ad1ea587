//! Agents by name, and their keys.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ftl_core::trusted::secrets::{AgentKey, Credentials, proper_name};

use super::Context;
use crate::agents::{self, Agent};
use crate::config::home::Home;
use crate::flow::failure::Exit;
use crate::flow::{Failure, Result};

/// A built-in agent, as it runs by default.
pub fn agent_named(name: &str) -> Result<Agent> {
    built_in(name, None, &BTreeMap::new()).map(|mut ways| ways.remove(0))
}

fn built_in(
    name: &str,
    model: Option<&str>,
    host: &BTreeMap<String, String>,
) -> Result<Vec<Agent>> {
    let ways = Agent::built_in(name, model, host).ok_or_else(|| {
        Failure::usage(format!("there is no agent named `{name}`")).hint(format!(
            "choose {}, or define it under `agents` in the settings",
            agents::NAMES.join(", ")
        ))
    })?;
    if ways.is_empty() {
        let problem = format!(
            "FTL knows no provider of the model `{}` for {name}",
            model.unwrap_or_default()
        );
        return Err(
            Failure::usage(problem).hint("define an agent with its key and hosts under `agents`")
        );
    }
    Ok(ways)
}

/// Finds the agent, in the way of running it that there is a key for.
pub fn choose_agent(context: &Context, name: Option<&str>, model: Option<&str>) -> Result<Agent> {
    let name = name.unwrap_or(&context.config.settings.agent);
    let mut ways = match context.config.settings.agents.get(name) {
        Some(custom)
            if custom.command.is_empty() || (custom.key.is_some() && custom.hosts.is_empty()) =>
        {
            return Err(Failure::usage(format!(
                "the agent `{name}` needs a `command`, and `hosts` for its `key`"
            )));
        }
        Some(custom) => vec![Agent::custom(name, custom)],
        None => built_in(name, model, &context.environment)?,
    };
    let mut chosen = 0;
    if ways.len() > 1 {
        let survey = context.repo.survey()?;
        let has_key = |way: &Agent| {
            let vault = agent_key(way.clone()).and_then(|key| context.vault(&survey, Some(&key)));
            // A key that is there but refused has its own next step.
            !vault.is_err_and(|failure| failure.exit == Exit::NotReady)
        };
        chosen = ways.iter().position(has_key).unwrap_or(0);
    }
    Ok(ways.swap_remove(chosen))
}

pub fn agent_key(agent: Agent) -> Result<AgentKey> {
    let variables = agent.profile().key_variables.clone();
    let host = &agent.profile().model_host;
    let not_plain = |_| {
        Failure::usage(format!(
            "an agent's first host must be a plain name, not `{host}`"
        ))
    };
    let host = host.parse().map_err(not_plain)?;
    Ok(AgentKey {
        variables,
        host,
        gateway_variable: agent.profile().gateway_variable,
    })
}

/// Returns the name that it was saved under, and the credentials file.
pub fn save_credential<'a>(name: &'a str, value: &str) -> Result<(&'a str, PathBuf)> {
    let home = Home::locate()?;
    let name = proper_name(name, value);
    Credentials::save(home.path(), name, value)?;
    Ok((name, home.path().join("credentials")))
}
