use std::io::{self, IsTerminal};

use ftl_core::domain::host::HostPattern;
use ftl_core::trusted::proxy::NetworkRule;

use super::trust;
use crate::flow::access::grants::{self, host_list};
use crate::flow::access::saved::{self, Entry, Kind, Removal};
use crate::flow::context::{Context, Invocation, Project};
use crate::flow::{Failure, Result};
use crate::ui::{self, To, table};

/// Let this project's agents reach a host or use a secret
#[derive(clap::Args)]
pub struct Arguments {
    /// `[METHODS ]host[:port][/path]`, such as 'GET docs.example.com/guide/*'. With --secret, give
    /// one or more hosts. Leave it out to list the rules, saved answers and secrets' hosts
    rule: Vec<String>,
    /// Let this secret be sent to the hosts [default: the hosts that `ftl secrets` suggests]
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// Remove the rule, the saved answer, or the secret's hosts
    #[arg(long)]
    remove: bool,
    /// Print the list as a JSON array
    #[arg(long, conflicts_with_all = ["rule", "secret", "remove"])]
    json: bool,
}

pub fn run(
    invocation: &Invocation,
    Arguments {
        rule,
        secret,
        remove,
        json,
    }: Arguments,
) -> Result<()> {
    let context = trust::load(&Project::here(invocation)?)?;
    if let Some(name) = secret {
        let hosts = rule.iter().map(|host| host.parse());
        let hosts: Vec<HostPattern> = hosts
            .collect::<std::result::Result<_, _>>()
            .map_err(Failure::usage)?;
        if remove {
            announce(saved::unbind(&context, &name, &hosts)?);
        } else {
            let hosts = host_list(&grants::bind(&context, &name, hosts)?);
            ui::say(format!(
                "This project's agents may now use {name} at {hosts}, and send any request there."
            ));
        }
    } else if rule.is_empty() && remove {
        return Err(Failure::usage("--remove needs a rule or a host")
            .hint("`ftl allow` lists what there is to remove"));
    } else if json {
        ui::json(&saved::list(&context)?)?;
    } else if rule.is_empty() {
        list(&context)?;
    } else {
        let rule: NetworkRule = rule.join(" ").parse().map_err(Failure::usage)?;
        if remove {
            announce(saved::remove_rule(&context, &rule)?);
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

/// Prints the table of entries. A script gets only the rules on stdout, one on each line.
fn list(context: &Context) -> Result<()> {
    let entries = saved::list(context)?;
    if entries.is_empty() {
        ui::say("No rules yet. Add one with `ftl allow HOST`.");
        return Ok(());
    }
    let table = table::render(["KIND", "RULE", "FROM"], entries.iter().map(row));
    if io::stdout().is_terminal() {
        return Ok(ui::output(table)?);
    }
    To::Stderr.write(table);
    let rules = entries.iter().filter(|entry| entry.kind == Kind::Allow);
    let lines = rules.map(|entry| ui::escape::line(&entry.rule) + "\n");
    Ok(ui::output(String::from_iter(lines))?)
}

fn row(entry: &Entry) -> [String; 3] {
    let kind = match &entry.kind {
        Kind::Allow => "allow".into(),
        Kind::Never => "never".into(),
        Kind::Secret(name) => format!("secret {name}"),
    };
    let source = if entry.own {
        "your settings for this project".into()
    } else {
        entry.file.display().to_string()
    };
    [kind, entry.rule.clone(), source]
}

fn announce(Removal { removed, left }: Removal) {
    for entry in removed {
        ui::say(format!("Removed {entry}, from the next task on."));
    }
    for entry in left {
        let file = entry.file.display();
        ui::warn(format!("{entry} stays in force, because {file} has it too"));
    }
}
