use ftl_repo::tree::Difference;

use crate::cli::access::trust::trusted_context;
use crate::flow::context::Invocation;
use crate::flow::storage::clean::{self, Chosen};
use crate::flow::storage::prune::Need;
use crate::flow::storage::{restore, snapshots};
use crate::flow::{Failure, Result};
use crate::ui::{self, prompt, table};

/// More changed files than this are counted. Every deletion is named.
const MOST_NAMED: usize = 40;

/// List the snapshots that tasks started from, oldest first; restore or clean them
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// Those of every project
    #[arg(long)]
    all: bool,
    /// Print an array of snapshots
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make your files what they were in a snapshot; `ftl undo` takes that back
    ///
    /// Files that were added since are removed. Ignored and left-out files, the index and HEAD
    /// stay as they are.
    Restore {
        /// An id from `ftl snapshots`, the start of one, or a task's name
        id: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    Clean(Clean),
}

/// Remove snapshots, each with its finished task; never those that a task still needs
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true)))]
struct Clean {
    /// The N newest
    #[arg(long, value_name = "N", group = "which")]
    last: Option<usize>,
    /// Every one
    #[arg(long, group = "which")]
    all: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Of this project (the default)
    #[arg(long)]
    project_only: bool,
    /// Of every project
    #[arg(long, conflicts_with = "project_only")]
    all_projects: bool,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<()> {
    match arguments.action {
        None => list(invocation, arguments.all, arguments.json),
        Some(Action::Restore { id, yes }) => restore(invocation, &id, yes),
        Some(Action::Clean(arguments)) => clean(invocation, arguments),
    }
}

pub fn list(invocation: &Invocation, all: bool, json: bool) -> Result<()> {
    let (snapshots, failure) = snapshots::list(invocation, all)?;
    if json {
        let objects = snapshots.iter().map(|snapshot| {
            serde_json::json!({
                "id": snapshot.id,
                "commit": snapshot.commit,
                "project": snapshot.project,
                "created": snapshot.created,
            })
        });
        ui::json(&objects.collect::<Vec<_>>())?;
    } else if !snapshots.is_empty() {
        let rows = snapshots
            .into_iter()
            .map(|found| [found.id, found.project, ui::local_time(found.created)]);
        ui::output(table::render(["ID", "PROJECT", "CREATED"], rows))?;
    } else if failure.is_none() {
        ui::say("No snapshots yet. Each task takes one.");
    }
    failure.map_or(Ok(()), Err)
}

pub fn restore(invocation: &Invocation, id: &str, yes: bool) -> Result<()> {
    let context = trusted_context(invocation)?;
    let restoration = restore::prepare(&context, id)?;
    let id = restoration.id.clone();
    let differences = &restoration.differences;
    if differences.is_empty() {
        ui::say(format!("There is nothing to restore from snapshot {id}."));
    } else {
        ui::say(format!("Restoring snapshot {id} will:"));
    }
    let (removed, written): (Vec<_>, Vec<_>) = differences.iter().partition(|d| d.new.is_none());
    for Difference { path, .. } in removed {
        ui::detail(format!("remove     {path}"));
    }
    for Difference { path, old, .. } in written.iter().take(MOST_NAMED) {
        let verb = old.map_or("bring back", |_| "overwrite");
        ui::detail(format!("{verb:10} {path}"));
    }
    if written.len() > MOST_NAMED {
        ui::detail(format!("write {} more", written.len() - MOST_NAMED));
    }
    if !restoration.spared.is_empty() {
        ui::say("These stay as they are, being ignored or left out, then or now:");
        restoration.spared.iter().for_each(ui::detail);
    }
    if differences.is_empty() {
        return Ok(());
    }
    agree(yes, "Restore it?", "nothing was restored")?;
    restoration.perform()?;
    ui::say(format!(
        "Restored snapshot {id}. `ftl undo` takes that back."
    ));
    Ok(())
}

fn clean(invocation: &Invocation, arguments: Clean) -> Result<()> {
    let cleaning = clean::plan(invocation, arguments.last, arguments.all_projects)?;
    cleaning.skipped.iter().for_each(crate::cli::warn_of);
    let (going, staying): (Vec<_>, Vec<_>) =
        cleaning.chosen.iter().partition(|item| item.need.is_none());
    for (heading, items) in [("These stay:", &staying), ("These go:", &going)] {
        if !items.is_empty() {
            ui::say(heading);
            items
                .iter()
                .for_each(|item| ui::detail(describe(item, arguments.all_projects)));
        }
    }
    let planned = going.len();
    if planned == 0 {
        ui::say("There is no snapshot to remove.");
        return Ok(());
    }
    if going.iter().any(|item| item.task.is_some()) {
        ui::say("A task goes with its patch and its withheld files. Branches stay.");
    }
    agree(arguments.yes, "Remove them?", "nothing was removed")?;
    let removed = cleaning.perform()?;
    let ending = if removed == 1 { "" } else { "s" };
    ui::say(format!("Removed {removed} snapshot{ending}."));
    if removed < planned {
        ui::detail(format!("{} stayed for a task in use", planned - removed));
    }
    Ok(())
}

fn describe(item: &Chosen, names_project: bool) -> String {
    let snapshot = &item.snapshot;
    let mut words = vec![snapshot.id.clone(), ui::local_time(snapshot.created)];
    words.extend(names_project.then(|| snapshot.project.clone()));
    words.extend(match (item.task.as_ref().map(|s| &s.task), item.need) {
        (Some(task), None) => Some(format!("with the {} task {}", task.state, task.name)),
        (Some(task), Some(Need::Unapplied)) => {
            Some(format!("{} is approved and not yet applied", task.name))
        }
        (Some(task), Some(Need::Admissible)) => {
            Some(format!("{} has binaries to approve or reject", task.name))
        }
        (Some(task), Some(_)) => Some(format!("{} is {}", task.name, task.state)),
        (None, need) => need.map(|_| "it may belong to a task that cannot be read".into()),
    });
    words.join("  ")
}

fn agree(yes: bool, question: &str, nothing: &str) -> Result<()> {
    match if yes {
        Some(true)
    } else {
        prompt::confirm(question)?
    } {
        Some(true) => Ok(()),
        Some(false) => Err(Failure::refused(nothing)),
        None => {
            Err(Failure::usage(format!("{nothing}: no answer was given")).hint("agree with -y"))
        }
    }
}
