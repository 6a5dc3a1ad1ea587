use std::path::PathBuf;

use crate::cli::access::trust::load_trusted;
use crate::flow::Result;
use crate::flow::context::{Invocation, Project};
use crate::flow::plan::contacts::{self, Contact, ContactChanges};
use crate::ui::{self, table};

/// List, add or import the people that a plan can write to
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the contacts as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a contact, or add details to an existing one
    Add(Add),
    /// Import Slack's list of members, or vCard files
    Import {
        /// The word `slack`, or a .vcf file
        #[arg(required = true, value_name = "slack|FILE")]
        sources: Vec<PathBuf>,
    },
}

#[derive(clap::Args)]
struct Add {
    /// The person's full name
    name: String,
    #[command(flatten)]
    details: Details,
}

#[derive(clap::Args)]
#[group(required = true)]
struct Details {
    /// A mail address
    #[arg(long, value_name = "ADDRESS")]
    email: Vec<String>,
    /// A Slack member's ID, such as U024BE7LH, or a #channel
    #[arg(long, value_name = "ID")]
    slack: Option<String>,
    /// A phone number
    #[arg(long, value_name = "NUMBER")]
    phone: Option<String>,
    /// A short name that always means this contact, even if others have it too
    #[arg(long, value_name = "NAME")]
    alias: Vec<String>,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<()> {
    let changed = match arguments.command {
        None => return list(arguments.json),
        Some(Command::Add(Add { name, details })) => {
            let trim = |text: String| text.trim().to_owned();
            contacts::add(Contact {
                name: trim(name),
                aliases: details.alias.into_iter().map(trim).collect(),
                email: details.email.into_iter().map(trim).collect(),
                slack: details.slack.map(trim),
                phone: details.phone.map(trim),
                handle: None,
            })?
        }
        Some(Command::Import { sources }) => import(invocation, &sources)?,
    };
    ui::say(format!(
        "Added {}, updated {}.",
        changed.added, changed.updated
    ));
    if let Some(backup) = changed.backup {
        let backup = backup.display();
        ui::say(format!(
            "The file as you wrote it, with any comments, is now {backup}."
        ));
    }
    Ok(())
}

fn list(json: bool) -> Result<()> {
    let mut people = contacts::load()?.contacts;
    people.sort_by_cached_key(|person| person.name.to_lowercase());
    if json {
        return Ok(ui::json(&people)?);
    }
    if people.is_empty() {
        ui::say("There are no contacts yet.");
        ui::hint("add some with `ftl contacts add` or `ftl contacts import`");
        return Ok(());
    }
    let row = |person: Contact| {
        let handle = person.handle.map(|handle| format!("@{handle}"));
        let slack = Vec::from_iter(person.slack.into_iter().chain(handle)).join(" ");
        let email = person.email.join(", ");
        let phone = person.phone.unwrap_or_default();
        [person.name, email, slack, phone, person.aliases.join(", ")]
    };
    let header = ["NAME", "MAIL", "SLACK", "PHONE", "ALIASES"];
    Ok(ui::output(table::render(
        header,
        people.into_iter().map(row),
    ))?)
}

/// Reads every source before it saves anything, so that a bad source changes nothing.
fn import(invocation: &Invocation, sources: &[PathBuf]) -> Result<ContactChanges> {
    let mut found = Vec::new();
    for source in sources {
        if source.as_os_str().eq_ignore_ascii_case("slack") {
            let context = Project::here(invocation)
                .ok()
                .map(|project| load_trusted(&project));
            let config = context.transpose()?.map(|context| context.config);
            found.extend(contacts::slack_members(config.as_ref(), ui::say)?);
        } else {
            let cards = contacts::read_cards(source)?;
            cards.warnings.iter().for_each(ui::warn);
            found.extend(cards.contacts);
        }
    }
    contacts::import(found)
}
