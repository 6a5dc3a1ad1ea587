//! Adds the user's grants for a project. They are stored in `$FTL_HOME`, not in any
//! file that the project shares.

use serde_json::{Value, json};

use ftl_core::domain::host::HostPattern;
use ftl_core::trusted::proxy::NetworkRule;
use ftl_core::trusted::secrets::{AWS_KEY_ID, AWS_SECRET_KEY, Decision, Treatment, Vault};
use ftl_services::log::LogEntry;

use super::audit;
use crate::config;
use crate::config::home::ProjectHome;
use crate::flow::context::agents::{agent_key, agent_named};
use crate::flow::context::{Context, Project};
use crate::flow::{Failure, Result};

/// Opens the vault that a task of the project's agent would have. If that fails, as when the agent
/// has no key, opens one without the agent.
pub fn vault(context: &Context) -> Result<Vault> {
    let survey = context.repo.survey()?;
    let key = agent_named(&context.config.settings.agent)
        .and_then(agent_key)
        .ok();
    context
        .vault(&survey, key.as_ref())
        .or_else(|_| context.vault(&survey, None))
}

/// Adds a network rule to the user's own settings. Returns false if they have it already.
pub fn allow(project: &Project, rule: &NetworkRule) -> Result<bool> {
    let user_settings = Value::Object(project.home.state()?.settings);
    let rules = user_settings["network"]["allow"].as_array();
    if rules.is_some_and(|rules| rules.contains(&json!(rule))) {
        return Ok(false);
    }
    save(&project.home, json!({"network": {"allow": [rule]}}))?;
    log_change(project, "allow", rule.to_string()).map(|()| true)
}

/// Binds a secret to `hosts`, or to the suggested hosts if that is empty. Returns the hosts.
pub fn bind(
    context: &Context,
    name: &str,
    mut hosts: Vec<HostPattern>,
) -> Result<Vec<HostPattern>> {
    let is_match =
        |decision: &Decision| decision.name == name && decision.treatment != Treatment::Hidden;
    if name == AWS_KEY_ID {
        return Err(Failure::usage(format!(
            "AWS's keys are bound together, by the name {AWS_SECRET_KEY}"
        ))
        .hint(format!("`ftl allow --secret {AWS_SECRET_KEY} HOST`")));
    }
    let decisions = vault(context)?.decisions().into_iter();
    match decisions
        .filter(is_match)
        .min_by_key(|decision| decision.is_unbindable)
    {
        // The host's own AWS credentials need no variable.
        None if name == AWS_SECRET_KEY => {}
        // The name is not repeated, since people paste the value in its place.
        None => {
            return Err(Failure::usage("the sandbox has no variable of that name")
                .hint("see the names with `ftl secrets`; add one to .env or to `shadow_env`"));
        }
        Some(Decision {
            is_unbindable: true,
            source,
            reason,
            ..
        }) => {
            return Err(Failure::usage(format!("{name} in {source} is {reason}"))
                .hint("put the value that agents may use in an untracked .env.local"));
        }
        Some(decision) if hosts.is_empty() => {
            hosts = [decision.suggested_hosts, decision.hosts].concat();
            hosts.dedup();
        }
        Some(_) => {}
    }
    if hosts.is_empty() {
        return Err(
            Failure::usage(format!("FTL has no hosts to suggest for {name}"))
                .hint(format!("name them: `ftl allow --secret {name} HOST`")),
        );
    }
    // Compare with the settings, not the vault. An agent's key reaches its host without a setting,
    // but a plain command needs one.
    let secrets = &context.config.settings.secrets;
    let setting = secrets.get(name).cloned().unwrap_or_default();
    let new: Vec<_> = hosts
        .iter()
        .filter(|host| !setting.hosts.contains(host))
        .collect();
    if !new.is_empty() {
        save(&context.home, json!({"secrets": {name: {"hosts": new}}}))?;
        log_change(context, "allow", describe_binding(name, &hosts))?;
    }
    Ok(hosts)
}

pub fn host_list(hosts: &[HostPattern]) -> String {
    let names: Vec<_> = hosts.iter().map(HostPattern::to_string).collect();
    names.join(", ")
}

/// Merges `layer` into the user's own settings for the project.
pub(super) fn save(home: &ProjectHome, layer: Value) -> Result<()> {
    let layer = layer.as_object().cloned().unwrap_or_default();
    Ok(home.update(|state| config::merge(&mut state.settings, layer))?)
}

fn describe_binding(name: &str, hosts: &[HostPattern]) -> String {
    format!("{name} {}", host_list(hosts)).trim_end().into()
}

pub(super) fn log_change(project: &Project, event: &str, description: String) -> Result<()> {
    audit::note(
        project,
        event,
        LogEntry::default().with("result", description),
    )
}
