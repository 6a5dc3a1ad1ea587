use std::collections::BTreeSet;

use ftl_core::trusted::secrets::{Decision, Treatment};

use super::trust;
use crate::flow::Result;
use crate::flow::access::grants::{self, host_list};
use crate::flow::context::{Invocation, Project};
use crate::ui::{self, table};

/// Show which variables FTL hides from the sandbox, and why
#[derive(clap::Args)]
pub struct Arguments {
    /// Print the variables as a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<()> {
    let context = trust::load(&Project::here(invocation)?)?;
    let vault = grants::vault(&context)?;
    if let Err(untrusted) = context.require_trust() {
        crate::cli::warn_of(&untrusted);
    }
    let decisions = vault.decisions();
    if arguments.json {
        ui::json(&decisions)?;
    } else if decisions.is_empty() {
        ui::say("No variables: the project has no env file, and `shadow_env` lists none.");
    } else {
        let header = ["NAME", "SOURCE", "TREATMENT", "HOSTS", "WHY"];
        ui::output(table::render(header, decisions.iter().map(row)))?;
    }
    for notice in vault.notices() {
        ui::say(format!("note: {notice}"));
    }
    let hints: BTreeSet<_> = decisions.iter().filter_map(hint).collect();
    hints.iter().for_each(ui::hint);
    Ok(())
}

fn row(decision: &Decision) -> [String; 5] {
    let hosts = match decision.treatment {
        Treatment::Shadowed | Treatment::PasswordShadowed if decision.hosts.is_empty() => {
            "none".into()
        }
        _ => host_list(&decision.hosts),
    };
    [
        decision.name.clone(),
        decision.source.clone(),
        decision.treatment.to_string(),
        hosts,
        decision.reason.into(),
    ]
}

/// Says how to allow a secret, if FTL can guess its hosts.
fn hint(decision: &Decision) -> Option<String> {
    let name = &decision.name;
    let hosts = host_list(&decision.suggested_hosts);
    (!hosts.is_empty())
        .then(|| format!("`ftl allow --secret {name}` lets agents use it at {hosts}"))
}
