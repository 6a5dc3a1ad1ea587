//! Lists what the settings say about hosts, and removes what the user has saved.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use ftl_core::domain::host::HostPattern;
use ftl_core::trusted::proxy::{NetworkRule, NetworkSettings};
use ftl_core::trusted::secrets::SecretSetting;

use super::grants::log_change;
use crate::flow::context::Context;
use crate::flow::{Failure, Result};

/// What an entry says about its host.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", content = "secret", rename_all = "lowercase")]
pub enum Kind {
    Allow,
    Never,
    /// This secret may be sent there.
    Secret(String),
}

/// One rule, refused host or secret's host in the settings.
#[derive(Clone, Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub kind: Kind,
    /// The rule or host, as FTL spells it.
    pub rule: String,
    pub file: PathBuf,
    /// Whether it is in the user's own settings for the project, which FTL's commands write.
    pub own: bool,
}

/// The keys of one layer of settings that name hosts.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Layer {
    network: NetworkSettings,
    secrets: BTreeMap<String, SecretSetting>,
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = &self.rule;
        match &self.kind {
            Kind::Allow => write!(out, "`{rule}`"),
            Kind::Never => write!(out, "the answer \"never\" for `{rule}`"),
            Kind::Secret(name) => write!(out, "{name} at `{rule}`"),
        }
    }
}

impl Entry {
    /// Whether the user means this entry by `typed`. An answer is saved with its port, which the
    /// user may leave out.
    fn is_named(&self, typed: &str) -> bool {
        matches!(self.rule.strip_prefix(typed), Some("" | ":443" | ":80"))
    }

    /// Returns the list in `settings` that would hold this entry.
    fn list_in<'a>(&self, settings: &'a mut Map<String, Value>) -> Option<&'a mut Vec<Value>> {
        let list = match &self.kind {
            Kind::Allow => settings.get_mut("network")?.get_mut("allow"),
            Kind::Never => settings.get_mut("network")?.get_mut("never"),
            Kind::Secret(name) => settings.get_mut("secrets")?.get_mut(name)?.get_mut("hosts"),
        };
        list?.as_array_mut()
    }
}

/// Returns every entry that is in force, from the layer of lowest priority to the highest.
pub fn list(context: &Context) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (file, keys) in &context.config.layers {
        let Layer { network, secrets } = Layer::deserialize(keys)?;
        let entry = |kind: Kind, rule: &dyn fmt::Display| Entry {
            kind,
            rule: rule.to_string(),
            file: file.clone(),
            own: *file == context.home.state_file(),
        };
        entries.extend(network.allow.iter().map(|rule| entry(Kind::Allow, rule)));
        entries.extend(network.never.iter().map(|host| entry(Kind::Never, host)));
        for (name, secret) in secrets {
            let hosts = secret.hosts.iter();
            entries.extend(hosts.map(|host| entry(Kind::Secret(name.clone()), host)));
        }
    }
    Ok(entries)
}

/// What a removal did.
pub struct Removal {
    pub removed: Vec<Entry>,
    /// The matching entries of other files, which stay in force.
    pub left: Vec<Entry>,
}

/// Removes the rules and the answers "never" that `rule` names. If it names none, removes that host
/// from the secrets that have it.
pub fn remove_rule(context: &Context, rule: &NetworkRule) -> Result<Removal> {
    let typed = rule.to_string();
    let mut named = list(context)?;
    named.retain(|entry| entry.is_named(&typed));
    let is_of_network = |entry: &Entry| !matches!(entry.kind, Kind::Secret(_));
    if named.iter().any(is_of_network) {
        named.retain(is_of_network);
    }
    remove(context, named)
}

/// Unbinds a secret from `hosts`, or from all its hosts if that is empty.
pub fn unbind(context: &Context, name: &str, hosts: &[HostPattern]) -> Result<Removal> {
    let mut named = list(context)?;
    named.retain(|entry| {
        let is_named = |host: &HostPattern| entry.is_named(&host.to_string());
        entry.kind == Kind::Secret(name.into()) && (hosts.is_empty() || hosts.iter().any(is_named))
    });
    remove(context, named)
}

fn remove(context: &Context, named: Vec<Entry>) -> Result<Removal> {
    let (removed, left): (Vec<_>, Vec<_>) = named.into_iter().partition(|entry| entry.own);
    if removed.is_empty() {
        let failure = Failure::refused("your own settings for this project have no such grant");
        return Err(match left.first() {
            Some(entry) => failure.hint(format!(
                "{entry} comes from {}; edit that file to remove it",
                entry.file.display()
            )),
            None => failure.hint("`ftl allow` lists what there is to remove"),
        });
    }
    context.home.update(|state| {
        for entry in &removed {
            let is_it = |item: &Value| {
                NetworkRule::deserialize(item).is_ok_and(|rule| rule.to_string() == entry.rule)
            };
            if let Some(list) = entry.list_in(&mut state.settings) {
                list.retain(|item| !is_it(item));
            }
        }
    })?;
    for Entry { kind, rule, .. } in &removed {
        let description = match kind {
            Kind::Allow => rule.clone(),
            Kind::Never => format!("never {rule}"),
            Kind::Secret(name) => format!("{name} {rule}"),
        };
        log_change(context, "revoke", description)?;
    }
    Ok(Removal { removed, left })
}
