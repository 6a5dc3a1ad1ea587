//! Works out which access `ftl init` should offer to grant.
//!
//! A stranger may have written the lock files and the env files, and even a download carries data
//! out in its URL. So the only proposals that need no answer are downloads from the registries that
//! the user's own tools already use, and that fetch from nowhere else.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use url::Url;

use ftl_core::domain::host::Host;
use ftl_core::domain::proposal::Proposal;
use ftl_core::trusted::proxy::NetworkRule;
use ftl_core::trusted::secrets::{Decision, Treatment, Vault};

use super::grants::{self, host_list};
use super::registries::{ProjectRegistries, Registry, Tool};
use crate::config::settings::Settings;
use crate::flow::Result;
use crate::flow::context::{Context, Project};

/// Prefixes of the `…HOST`, `…PORT` and `…PASSWORD` variables, each with its database's default
/// port.
const DATABASE_PREFIXES: [(&str, Option<u16>); 6] = [
    ("DB_", None),
    ("DATABASE_", None),
    ("PG", Some(5432)),
    ("POSTGRES_", Some(5432)),
    ("MYSQL_", Some(3306)),
    ("REDIS_", Some(6379)),
];

/// Returns the access that the project seems to need, and that the settings do not yet give.
pub fn proposals(context: &Context) -> Result<Vec<Proposal>> {
    let vault = grants::vault(context)?;
    let settings = &context.config.settings;
    let mut all = registry_proposals(context, settings);
    all.extend(secret_proposals(&vault.decisions()));
    all.extend(database_proposals(&vault, settings));
    Ok(all)
}

fn registry_proposals(project: &Project, settings: &Settings) -> Vec<Proposal> {
    let registries = ProjectRegistries::of(project.repo.root(), &project.environment);
    let network = &settings.network;
    let mut seen = BTreeSet::new();
    let mut new_address = |url: &Url| {
        let address = host_and_port(url)?;
        let is_known = [address.clone(), format!("GET {address}")]
            .iter()
            .filter_map(|rule| rule.parse::<NetworkRule>().ok())
            .any(|rule| network.allow.contains(&rule));
        (!is_known && seen.insert(address.clone())).then_some(address)
    };

    let mut all = Vec::new();
    for Registry {
        tool,
        url,
        is_default,
        is_git,
    } in &registries.configured
    {
        let (Some(address), Some(host)) = (new_address(url), host(url)) else {
            continue;
        };
        if host.is_loopback() {
            let port = url.port_or_known_default();
            if let Some(port) = port.filter(|port| !network.forward.contains(port)) {
                all.push(Proposal {
                    question: format!(
                        "Your {tool} uses a registry on this machine. Open port {port} to agents, uploads included?"
                    ),
                    settings: json!({"network": {"forward": [port]}}),
                    is_personal: true,
                    needs_answer: true,
                });
            }
            continue;
        }
        let mut rules = vec![format!("GET {address}")];
        if *is_git {
            let path = url.path().trim_end_matches('/');
            rules.push(format!("POST {address}{path}/git-upload-pack"));
        }
        let mut network = json!({"allow": rules});
        if !is_default && host.name().is_some() {
            // A company's mirror is often on its own network.
            network["private"] = json!([host]);
        }
        let relays_to_any_host = *tool == Tool::Go;
        let caveat = if relays_to_any_host {
            " It contacts any host that a module's path names, so an agent could send your source out through it."
        } else {
            ""
        };
        all.push(Proposal {
            question: format!("Your {tool} uses {address}.{caveat} Let agents download from it?"),
            settings: json!({"network": network}),
            is_personal: true,
            needs_answer: relays_to_any_host,
        });
    }
    for (file, url) in &registries.named_in_files {
        // A stranger may have written the file, so it must not lead to a proposal for this machine
        // or its network.
        let is_remote = host(url).is_some_and(|host| host.name().is_some() && !host.is_loopback());
        if let Some(address) = new_address(url).filter(|_| is_remote) {
            all.push(Proposal {
                question: format!(
                    "{file} names {address}, which your own tools are not set to use. \
                     Its owner would see what an agent asks for. Let agents download from it?"
                ),
                settings: json!({"network": {"allow": [format!("GET {address}")]}}),
                is_personal: false,
                needs_answer: true,
            });
        }
    }
    all
}

fn host(url: &Url) -> Option<Host> {
    url.host_str()?.parse().ok()
}

/// Returns `host[:port]`, as it is written in a network rule.
fn host_and_port(url: &Url) -> Option<String> {
    let port = url.port().map(|port| format!(":{port}"));
    Some(format!("{}{}", host(url)?, port.unwrap_or_default()))
}

/// Proposes to bind each secret to the hosts that are suggested for it.
fn secret_proposals(decisions: &[Decision]) -> Vec<Proposal> {
    let mut seen = BTreeSet::new();
    let suggested = decisions
        .iter()
        .filter(|decision| !decision.suggested_hosts.is_empty() && seen.insert(&decision.name));
    // Each folder of a monorepo may have a value of its own, and the answer covers them all.
    let sources = |name: &str| {
        let bound = decisions.iter().filter(|decision| {
            decision.name == name && !decision.is_unbindable && is_shadowed(decision)
        });
        Vec::from_iter(bound.map(|decision| decision.source.as_str())).join(", ")
    };
    let propose = |decision: &Decision| {
        let name = &decision.name;
        let hosts = &decision.suggested_hosts;
        Proposal {
            question: format!(
                "Let agents use {name} (from {}) at {}? They never see it, but can do there all that it permits.",
                sources(name),
                host_list(hosts)
            ),
            settings: json!({"secrets": {name: {"hosts": hosts}}}),
            is_personal: false,
            needs_answer: true,
        }
    };
    suggested.map(propose).collect()
}

fn is_shadowed(decision: &Decision) -> bool {
    matches!(
        decision.treatment,
        Treatment::Shadowed | Treatment::PasswordShadowed
    )
}

/// A database on this machine that the project's variables point at.
struct LocalDatabase {
    /// The first variable that points at it.
    address_variable: String,
    /// Each shadowed variable that holds its password, with whether all of that variable's values
    /// are for this machine.
    passwords: BTreeMap<String, bool>,
}

/// Finds the databases on this machine that the project uses, by port.
fn local_databases(vault: &Vault, settings: &Settings) -> BTreeMap<u16, LocalDatabase> {
    let decisions = vault.decisions();
    let variables = BTreeMap::from_iter(vault.environment());
    let all_named = |name: &str| -> Vec<&Decision> {
        let is_inside =
            |decision: &&Decision| decision.name == name && decision.treatment != Treatment::Hidden;
        decisions.iter().filter(is_inside).collect()
    };
    let mut ports = BTreeMap::<u16, LocalDatabase>::new();
    let mut add = |port,
                   address_variable: &str,
                   password_variable: &str,
                   is_local: &dyn Fn(&Decision) -> bool| {
        let database = ports.entry(port).or_insert(LocalDatabase {
            address_variable: address_variable.into(),
            passwords: BTreeMap::new(),
        });
        let mut shadowed = all_named(password_variable);
        shadowed.retain(|decision| is_shadowed(decision));
        let has_pass_setting = settings
            .secrets
            .get(password_variable)
            .is_some_and(|secret| secret.pass.is_some());
        if !shadowed.is_empty() && !has_pass_setting {
            // The `pass` setting goes by name, so it would let in the value from `.env.production`
            // too.
            let is_only_local = shadowed.into_iter().all(is_local);
            database
                .passwords
                .insert(password_variable.into(), is_only_local);
        }
    };
    for decision in decisions
        .iter()
        .filter(|decision| decision.treatment != Treatment::Hidden)
    {
        if let Some(port) = decision.local_port {
            add(port, &decision.name, &decision.name, &|decision| {
                decision.local_port.is_some()
            });
        }
    }
    for (prefix, default_port) in DATABASE_PREFIXES {
        let [host, port, password] =
            ["HOST", "PORT", "PASSWORD"].map(|end| format!("{prefix}{end}"));
        let is_here = |value: &String| value.parse().is_ok_and(|host: Host| host.is_loopback());
        let port = variables
            .get(&port)
            .map_or(default_port, |port| port.parse().ok());
        if let Some(port @ 1..) = port.filter(|_| variables.get(&host).is_some_and(is_here)) {
            let is_set_once = all_named(&host).len() == 1 && all_named(&password).len() == 1;
            add(port, &host, &password, &|_| is_set_once);
        }
    }
    ports
}

/// Proposes to forward each local database's port, and to pass in its real password.
fn database_proposals(vault: &Vault, settings: &Settings) -> Vec<Proposal> {
    let mut all = Vec::new();
    for (port, database) in local_databases(vault, settings) {
        let address_variable = &database.address_variable;
        let mut question = format!(
            "{address_variable} points at a database on this machine. Open port {port} to agents"
        );
        let mut layer = Value::Null;
        let mut caveat = String::new();
        if !settings.network.forward.contains(&port) {
            layer["network"]["forward"] = json!([port]);
        }
        for (name, is_local) in database.passwords {
            if is_local {
                layer["secrets"][&name]["pass"] = true.into();
                question += &format!(", and give them the real {name}");
            } else {
                caveat += &format!(" {name} stays shadowed, since another env file sets it too.");
            }
        }
        all.extend((!layer.is_null()).then(|| Proposal {
            question: format!("{question}? They could read and change its data.{caveat}"),
            settings: layer,
            is_personal: true,
            needs_answer: true,
        }));
    }
    all
}
