use ftl_core::domain::host::HostPattern;
use ftl_core::trusted::proxy::NetworkRule;

use super::trust;
use crate::flow::access::grants::{self, host_list};
use crate::flow::context::{Invocation, Project};
use crate::flow::{Failure, Result};
use crate::ui;

/// Let this project's agents reach a host or use a secret
#[derive(clap::Args)]
pub struct Arguments {
    /// `[METHODS ]host[:port][/path]`, such as 'GET docs.example.com/guide/*'. With --secret, give
    /// one or more hosts. Leave it out to list the rules
    rule: Vec<String>,
    /// Let this secret be sent to the hosts [default: the hosts that `ftl secrets` suggests]
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// Remove the rule, or the secret's hosts
    #[arg(long)]
    remove: bool,
}

pub fn run(
    invocation: &Invocation,
    Arguments {
        rule,
        secret,
        remove,
    }: Arguments,
) -> Result<()> {
    let context = trust::load(&Project::here(invocation)?)?;
    if let Some(name) = secret {
        let hosts = rule.iter().map(|host| host.parse());
        let hosts: Vec<HostPattern> = hosts
            .collect::<std::result::Result<_, _>>()
            .map_err(Failure::usage)?;
        if remove {
            grants::unbind(&context, &name, &hosts)?;
            ui::say("Removed, from the next task on.");
        } else {
            let hosts = host_list(&grants::bind(&context, &name, hosts)?);
            ui::say(format!(
                "This project's agents may now use {name} at {hosts}, and send any request there."
            ));
        }
    } else if rule.is_empty() && !remove {
        let rules = &context.config.settings.network.allow;
        if rules.is_empty() {
            ui::say("No rules yet. Add one with `ftl allow HOST`.");
        }
        ui::output(String::from_iter(
            rules
                .iter()
                .map(|rule| ui::escape::line(&rule.to_string()) + "\n"),
        ))?;
    } else {
        let rule: NetworkRule = rule.join(" ").parse().map_err(Failure::usage)?;
        if remove {
            grants::remove(&context, &rule)?;
            ui::say(format!("Removed `{rule}`, from the next task on."));
        } else if grants::allow(&context, &rule)? {
            ui::say(format!(
                "Allowed `{rule}` in this project, from the next task on."
            ));
        } else {
            ui::say(format!("`{rule}` is already allowed."));
        }
    }
    Ok(())
}
