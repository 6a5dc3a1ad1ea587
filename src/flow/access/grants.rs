//! What the user has granted in this project, outside any file that the project shares.

use serde_json::{Value, json};

use ftl_core::domain::host::HostPattern;
use ftl_core::trusted::proxy::Rule;
use ftl_core::trusted::secrets::{AWS_KEY_ID, AWS_SECRET_KEY, Decision, Treatment, Vault};
use ftl_services::log::Entry;

use super::audit;
use crate::config::home::ProjectHome;
use crate::config::{self};
use crate::flow::context::agents::{agent_key, agent_named};
use crate::flow::context::{Context, Project};
use crate::flow::{Failure, Result};

/// The vault as a task of the project's agent would have it, or without that agent if it has no key.
pub fn vault(context: &Context) -> Result<Vault> {
    let survey = context.repo.survey()?;
    let key = agent_named(&context.config.settings.agent)
        .and_then(agent_key)
        .ok();
    context
        .vault(&survey, key.as_ref())
        .or_else(|_| context.vault(&survey, None))
}

/// Returns false if the user's own settings have the rule already.
pub fn allow(project: &Project, rule: &Rule) -> Result<bool> {
    let own = Value::Object(project.home.state()?.settings);
    let rules = own["network"]["allow"].as_array();
    if rules.is_some_and(|rules| rules.contains(&json!(rule))) {
        return Ok(false);
    }
    save(&project.home, json!({"network": {"allow": [rule]}}))?;
    record(project, "allow", rule.to_string()).map(|()| true)
}

pub fn remove(project: &Project, rule: &Rule) -> Result<()> {
    take_back(
        project,
        "/network/allow",
        Some(&[json!(rule)]),
        rule.to_string(),
    )
}

/// Binds a secret to `hosts`, or to the suggested ones if there are none, and returns them.
pub fn bind(
    context: &Context,
    name: &str,
    mut hosts: Vec<HostPattern>,
) -> Result<Vec<HostPattern>> {
    let is_meant =
        |decision: &Decision| decision.name == name && decision.treatment != Treatment::Hidden;
    if name == AWS_KEY_ID {
        return Err(Failure::usage(format!(
            "AWS's keys are bound together, by the name {AWS_SECRET_KEY}"
        ))
        .hint(format!("`ftl allow --secret {AWS_SECRET_KEY} HOST`")));
    }
    let decisions = vault(context)?.decisions().into_iter();
    match decisions
        .filter(is_meant)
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
    // An agent's key has its host without a setting, but a plain command needs one.
    let setting = context
        .config
        .settings
        .secrets
        .get(name)
        .cloned()
        .unwrap_or_default();
    let new: Vec<_> = hosts
        .iter()
        .filter(|host| !setting.hosts.contains(host))
        .collect();
    if !new.is_empty() {
        save(&context.home, json!({"secrets": {name: {"hosts": new}}}))?;
        record(context, "allow", binding(name, &hosts))?;
    }
    Ok(hosts)
}

/// Unbinds a secret from `hosts`, or from all if there are none.
pub fn unbind(project: &Project, name: &str, hosts: &[HostPattern]) -> Result<()> {
    let listed: Vec<_> = hosts.iter().map(|host| json!(host)).collect();
    let only = (!hosts.is_empty()).then_some(listed.as_slice());
    take_back(
        project,
        &format!("/secrets/{name}/hosts"),
        only,
        binding(name, hosts),
    )
}

pub fn listed(hosts: &[HostPattern]) -> String {
    let names: Vec<_> = hosts.iter().map(HostPattern::to_string).collect();
    names.join(", ")
}

/// Merges `layer` into the user's own settings for the project.
pub(super) fn save(home: &ProjectHome, layer: Value) -> Result<()> {
    let layer = layer.as_object().cloned().unwrap_or_default();
    Ok(home.update(|state| config::merge(&mut state.settings, layer))?)
}

/// Removes `only` those items, or all, from the list at a JSON pointer.
fn take_back(project: &Project, list: &str, only: Option<&[Value]>, words: String) -> Result<()> {
    let mut removed = 0;
    project.home.update(|state| {
        let mut settings = Value::Object(state.settings.clone());
        if let Some(Value::Array(items)) = settings.pointer_mut(list) {
            let is_meant = |item: &mut Value| only.is_none_or(|only| only.contains(item));
            removed = items.extract_if(.., is_meant).count();
        }
        state.settings = settings.as_object().cloned().unwrap_or_default();
    })?;
    if removed == 0 {
        return Err(
            Failure::refused("your own settings for this project do not have that").hint(
                "`ftl allow` lists the rules; those in .ftlconfig or config.json are removed there",
            ),
        );
    }
    record(project, "revoke", words)
}

fn binding(name: &str, hosts: &[HostPattern]) -> String {
    format!("{name} {}", listed(hosts)).trim_end().into()
}

fn record(project: &Project, event: &str, words: String) -> Result<()> {
    audit::note(project, event, Entry::default().with("result", words))
}
