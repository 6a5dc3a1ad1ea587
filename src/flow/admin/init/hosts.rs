//! Proposes to allow the hosts that a trial was denied.
//!
//! The project's commands can ask for any host, so a request does not show that the host belongs to
//! a package registry. FTL therefore has the user's own tool download a package, in a sandbox that
//! holds nothing of the project's. If the tool is sent to the same host, then the user's registry
//! or the tool itself named it.

use std::collections::BTreeSet;
use std::sync::Arc;

use regex::Regex;
use serde_json::json;

use ftl_core::domain::host::Host;
use ftl_core::domain::id::Token;
use ftl_core::domain::proposal::Proposal;
use ftl_core::trusted::secrets::Vault;
use ftl_sandbox::Runner;

use super::commands::ProjectFolder;
use super::trial::DeniedHosts;
use crate::flow::Result;
use crate::flow::context::Context;
use crate::flow::workspace::environment::script;
use crate::flow::workspace::launch::{Extras, Launcher};

/// The most hosts of unknown origin to propose, since each is a question to the user.
const MAX_HOSTS: usize = 12;
const PACKAGES_TRIED: usize = 3;

/// How to make a tool download the package `$name` without running any of it.
struct Download {
    tool: &'static str,
    manifests: &'static [&'static str],
    /// A pattern that finds package names in a manifest, since a mirror may serve only the
    /// project's packages. It matches nothing that a shell or the tool would take for more than a
    /// name.
    names: &'static str,
    /// A well-known package that is tried last, in case the pattern finds none.
    common_package: &'static str,
    command: &'static str,
}

const DOWNLOADS: [Download; 5] = [
    Download {
        tool: "pip",
        manifests: &["requirements.txt", "pyproject.toml", "setup.py", "Pipfile"],
        names: r#"(?m)(?:^|["'])([A-Za-z0-9][\w.-]*)(?:\r?$|[<>~=!]=|\[)"#,
        common_package: "pip",
        command: "python3 -m pip download --retries 0 --no-deps --only-binary :all: $name",
    },
    Download {
        tool: "npm",
        manifests: &["package.json"],
        names: r#"ependencies"\s*:\s*\{\s*"((?:@[\w.-]+/)?[A-Za-z0-9][\w.-]*)""#,
        common_package: "ms",
        command: "npm pack --ignore-scripts --fetch-retries 0 $name@latest",
    },
    Download {
        tool: "cargo",
        manifests: &["Cargo.toml"],
        names: r"dependencies\]\s*([A-Za-z0-9][\w-]*)",
        common_package: "itoa",
        command: "export CARGO_NET_RETRY=0; cargo init --name trial; cargo add $name && cargo fetch",
    },
    Download {
        tool: "gem",
        manifests: &["Gemfile"],
        names: r#"(?m)^gem ["']([A-Za-z0-9][\w-]*)"#,
        common_package: "rake",
        command: "gem fetch $name",
    },
    Download {
        tool: "Maven",
        manifests: &["pom.xml"],
        names: r"^(help)$",
        common_package: "help",
        command: "mvn --batch-mode $name:help",
    },
];

impl Download {
    /// Returns a script that downloads a few packages, or None if the project does not use the
    /// tool.
    fn script(&self, top: &ProjectFolder) -> Option<String> {
        let text: String = self
            .manifests
            .iter()
            .map(|name| top.read(name) + "\n")
            .collect();
        let pattern = Regex::new(self.names).ok()?;
        let names = pattern
            .captures_iter(&text)
            .filter_map(|found| found.get(1));
        let mut names: Vec<_> = names
            .map(|name| name.as_str())
            .take(PACKAGES_TRIED)
            .collect();
        names.push(self.common_package);
        (!text.trim().is_empty()).then(|| {
            format!(
                "for name in {}; do cd \"$(mktemp -d)\" && ({}); done",
                names.join(" "),
                self.command
            )
        })
    }
}

/// Returns proposals to allow downloads from the `refused` hosts.
pub fn proposals(context: &Context, mut refused: BTreeSet<String>) -> Result<Vec<Proposal>> {
    let mut proposals = Vec::new();
    for (tool, destination) in needed_by_own_tools(context)? {
        if refused.remove(&destination) {
            proposals.push(Proposal {
                question: format!(
                    "Your {tool} also needs {destination}. Let agents download from it?"
                ),
                settings: json!({"network": {"allow": [format!("GET {destination}")]}}),
                is_personal: true,
                needs_answer: false,
            });
        }
    }
    // Only names are proposed, so that a stranger's project cannot ask to be allowed an IP address.
    refused.retain(|destination| {
        Host::with_port(destination).is_ok_and(|(host, _)| host.name().is_some())
    });
    proposals.extend(refused.iter().take(MAX_HOSTS).map(|destination| Proposal {
        question: format!(
            "The project's commands asked for {destination}, which your own tools do not name. \
             Its owner would see what an agent asks for. Let agents download from it?"
        ),
        settings: json!({"network": {"allow": [format!("GET {destination}")]}}),
        is_personal: false,
        needs_answer: true,
    }));
    Ok(proposals)
}

/// Runs each tool that the project uses in an empty sandbox, and returns each host that it was
/// denied.
fn needed_by_own_tools(context: &Context) -> Result<Vec<(&'static str, String)>> {
    let mut bare = context.clone();
    bare.config.project_file = None;
    bare.config.settings.history = 0;
    let denied_hosts = Arc::new(DeniedHosts::default());
    let backend = context.sandbox_variable()?;
    let runner = Runner::probe(&bare.config.settings.sandbox_options(backend))?;
    let mut launcher = Launcher::new(&bare, runner, denied_hosts.clone())?;
    launcher.screened_for = Some(script::vault(&launcher)?);
    let vault = Arc::new(Vault::default());
    let empty_tree = context.repo.tree_of(None)?;
    let store =
        launcher.prepare_workspace(&Token::random()?, empty_tree, Extras::default(), &vault)?;
    script::open(&launcher, store, vault, |shell| {
        let mut needed = Vec::new();
        for download in &DOWNLOADS {
            if let Some(script) = download.script(&super::top(context)) {
                shell.run(&script)?;
                for destination in denied_hosts.take() {
                    needed.push((download.tool, destination));
                }
            }
        }
        Ok(needed)
    })
}
