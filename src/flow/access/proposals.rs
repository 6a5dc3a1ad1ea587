//! The access that `ftl init` offers.
//!
//! A stranger may have written the lock files and the env files, and even a download carries data
//! out in its URL. So the only proposals that need no answer are downloads from the registries that
//! the user's own tools already use, and that fetch from nowhere else.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use url::Url;

use ftl_core::domain::host::Host;
use ftl_core::domain::proposal::Proposal;
use ftl_core::trusted::proxy::Rule;
use ftl_core::trusted::secrets::{Decision, Treatment, Vault};

use super::grants::{self, listed};
use super::registries::{Registry, Survey, Tool};
use crate::config::settings::Settings;
use crate::flow::Result;
use crate::flow::context::{Context, Project};

/// The start of `…HOST`, `…PORT` and `…PASSWORD`, and the port where none is set.
const DATABASE_PREFIXES: [(&str, Option<u16>); 6] = [
    ("DB_", None),
    ("DATABASE_", None),
    ("PG", Some(5432)),
    ("POSTGRES_", Some(5432)),
    ("MYSQL_", Some(3306)),
    ("REDIS_", Some(6379)),
];

/// Leaves out what the settings already have.
pub fn proposals(context: &Context) -> Result<Vec<Proposal>> {
    let vault = grants::vault(context)?;
    let settings = &context.config.settings;
    let mut all = registries(context, settings);
    all.extend(secret_hosts(&vault.decisions()));
    all.extend(databases(&vault, settings));
    Ok(all)
}

fn registries(project: &Project, settings: &Settings) -> Vec<Proposal> {
    let survey = Survey::of(project.repo.root(), &project.environment);
    let network = &settings.network;
    let mut seen = BTreeSet::new();
    let mut is_new = |url: &Url| {
        let place = place(url)?;
        let is_known = [place.clone(), format!("GET {place}")]
            .iter()
            .filter_map(|rule| rule.parse::<Rule>().ok())
            .any(|rule| network.allow.contains(&rule));
        (!is_known && seen.insert(place.clone())).then_some(place)
    };

    let mut all = Vec::new();
    for Registry {
        tool,
        url,
        is_default,
        is_git,
    } in &survey.own
    {
        let (Some(place), Some(host)) = (is_new(url), host(url)) else {
            continue;
        };
        if host.is_loopback() {
            let port = url.port_or_known_default();
            all.extend(port.filter(|port| !network.forward.contains(port)).map(|port| Proposal {
                question: format!(
                    "Your {tool} uses a registry on this machine. Open port {port} to agents, uploads included?"
                ),
                settings: json!({"network": {"forward": [port]}}),
                is_personal: true,
                needs_answer: true,
            }));
            continue;
        }
        let mut rules = vec![format!("GET {place}")];
        if *is_git {
            let path = url.path().trim_end_matches('/');
            rules.push(format!("POST {place}{path}/git-upload-pack"));
        }
        let mut network = json!({"allow": rules});
        if !is_default && host.name().is_some() {
            // A company's mirror is often on its own network.
            network["private"] = json!([host]);
        }
        let relays = *tool == Tool::Go;
        let caveat = if relays {
            " It contacts any host that a module's path names, so an agent could send your source out through it."
        } else {
            ""
        };
        all.push(Proposal {
            question: format!("Your {tool} uses {place}.{caveat} Let agents download from it?"),
            settings: json!({"network": network}),
            is_personal: true,
            needs_answer: relays,
        });
    }
    for (file, url) in &survey.locked {
        // A stranger must not point the question at this machine or its network.
        let is_remote = host(url).is_some_and(|host| host.name().is_some() && !host.is_loopback());
        all.extend(is_new(url).filter(|_| is_remote).map(|place| Proposal {
            question: format!(
                "{file} names {place}, which your own tools are not set to use. \
                 Its owner would see what an agent asks for. Let agents download from it?"
            ),
            settings: json!({"network": {"allow": [format!("GET {place}")]}}),
            is_personal: false,
            needs_answer: true,
        }));
    }
    all
}

fn host(url: &Url) -> Option<Host> {
    url.host_str()?.parse().ok()
}

/// `host[:port]`, as a rule has it.
fn place(url: &Url) -> Option<String> {
    let port = url.port().map(|port| format!(":{port}"));
    Some(format!("{}{}", host(url)?, port.unwrap_or_default()))
}

fn secret_hosts(decisions: &[Decision]) -> Vec<Proposal> {
    let mut seen = BTreeSet::new();
    let suggested = decisions
        .iter()
        .filter(|decision| !decision.suggested_hosts.is_empty() && seen.insert(&decision.name));
    // Each folder of a monorepo may have a value of its own, and the answer covers them all.
    let sources = |name: &str| {
        let bound = decisions.iter().filter(|one| {
            one.name == name
                && !one.is_unbindable
                && matches!(
                    one.treatment,
                    Treatment::Shadowed | Treatment::PasswordShadowed
                )
        });
        Vec::from_iter(bound.map(|one| one.source.as_str())).join(", ")
    };
    let propose = |Decision {
                       name,
                       suggested_hosts,
                       ..
                   }: &Decision| Proposal {
        question: format!(
            "Let agents use {name} (from {}) at {}? They never see it, but can do there all that it permits.",
            sources(name),
            listed(suggested_hosts)
        ),
        settings: json!({"secrets": {name: {"hosts": suggested_hosts}}}),
        is_personal: false,
        needs_answer: true,
    };
    suggested.map(propose).collect()
}

fn databases(vault: &Vault, settings: &Settings) -> Vec<Proposal> {
    let decisions = vault.decisions();
    let plain = BTreeMap::from_iter(vault.environment());
    let all_named = |name: &str| -> Vec<&Decision> {
        let is_inside = |one: &&Decision| one.name == name && one.treatment != Treatment::Hidden;
        decisions.iter().filter(is_inside).collect()
    };
    // For each port: the variable that points there, and those that hold its password.
    let mut ports = BTreeMap::<u16, (String, BTreeMap<String, bool>)>::new();
    let mut found = |port, pointer: &str, holder: &str, is_local: &dyn Fn(&Decision) -> bool| {
        let (_, passwords) = ports
            .entry(port)
            .or_insert((pointer.into(), BTreeMap::new()));
        let mut shadowed = all_named(holder);
        shadowed.retain(|one| {
            matches!(
                one.treatment,
                Treatment::Shadowed | Treatment::PasswordShadowed
            )
        });
        let is_settled = settings
            .secrets
            .get(holder)
            .is_some_and(|own| own.pass.is_some());
        if !shadowed.is_empty() && !is_settled {
            // `pass` goes by name, so it would let in the value from `.env.production` too.
            passwords.insert(holder.into(), shadowed.into_iter().all(is_local));
        }
    };
    for decision in decisions
        .iter()
        .filter(|one| one.treatment != Treatment::Hidden)
    {
        if let Some(port) = decision.local_port {
            found(port, &decision.name, &decision.name, &|one| {
                one.local_port.is_some()
            });
        }
    }
    for (prefix, usual) in DATABASE_PREFIXES {
        let [host, port, password] =
            ["HOST", "PORT", "PASSWORD"].map(|end| format!("{prefix}{end}"));
        let is_here = |value: &String| value.parse().is_ok_and(|host: Host| host.is_loopback());
        let port = plain.get(&port).map_or(usual, |port| port.parse().ok());
        if let Some(port @ 1..) = port.filter(|_| plain.get(&host).is_some_and(is_here)) {
            let is_alone = all_named(&host).len() == 1 && all_named(&password).len() == 1;
            found(port, &host, &password, &|_| is_alone);
        }
    }

    let mut all = Vec::new();
    for (port, (pointer, passwords)) in ports {
        let mut question =
            format!("{pointer} points at a database on this machine. Open port {port} to agents");
        let mut layer = Value::Null;
        let mut caveat = String::new();
        if !settings.network.forward.contains(&port) {
            layer["network"]["forward"] = json!([port]);
        }
        for (name, is_local) in passwords {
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
