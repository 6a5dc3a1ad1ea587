use ftl_repo::tree::Difference;

use crate::cli::access::trust::trusted_context;
use crate::flow::context::Invocation;
use crate::flow::storage::clean::{self, CleanCandidate};
use crate::flow::storage::prune::KeepReason;
use crate::flow::storage::{restore, snapshots};
use crate::flow::{Failure, Result};
use crate::ui::{self, prompt, table};

/// How many files to be written are listed by name; the rest are counted. Every deletion is listed.
const MAX_LISTED_FILES: usize = 40;

/// List, restore or remove the snapshots taken before tasks
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// List every project's snapshots
    #[arg(long)]
    all: bool,
    /// Print the snapshots as a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Put your files back as they were in a snapshot; `ftl undo` reverses that
    ///
    /// Files that were added since are removed. The index, HEAD, ignored files and files that were
    /// left out of the snapshot stay as they are.
    Restore {
        /// An id from `ftl snapshots`, the start of one, or a task's name
        id: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    Clean(Clean),
}

/// Remove snapshots and their finished tasks, except those that a task still needs
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true)))]
struct Clean {
    /// Remove the N newest snapshots
    #[arg(long, value_name = "N", group = "which")]
    last: Option<usize>,
    /// Remove all snapshots
    #[arg(long, group = "which")]
    all: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Remove only this project's snapshots (the default)
    #[arg(long)]
    project_only: bool,
    /// Remove every project's snapshots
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
    for Difference { path, old, .. } in written.iter().take(MAX_LISTED_FILES) {
        let verb = old.map_or("bring back", |_| "overwrite");
        ui::detail(format!("{verb:10} {path}"));
    }
    if written.len() > MAX_LISTED_FILES {
        ui::detail(format!("write {} more", written.len() - MAX_LISTED_FILES));
    }
    if !restoration.spared.is_empty() {
        ui::say("These files stay as they are, because they are or were ignored or left out:");
        restoration.spared.iter().for_each(ui::detail);
    }
    if differences.is_empty() {
        return Ok(());
    }
    confirm(yes, "Restore it?", "nothing was restored")?;
    restoration.perform()?;
    ui::say(format!(
        "Restored snapshot {id}. `ftl undo` takes that back."
    ));
    Ok(())
}

fn clean(invocation: &Invocation, arguments: Clean) -> Result<()> {
    let cleaning = clean::plan(invocation, arguments.last, arguments.all_projects)?;
    cleaning.skipped.iter().for_each(crate::cli::warn_of);
    let (to_remove, to_keep): (Vec<_>, Vec<_>) =
        cleaning.chosen.iter().partition(|item| item.need.is_none());
    for (heading, items) in [("To keep:", &to_keep), ("To remove:", &to_remove)] {
        if !items.is_empty() {
            ui::say(heading);
            items
                .iter()
                .for_each(|item| ui::detail(describe(item, arguments.all_projects)));
        }
    }
    let planned = to_remove.len();
    if planned == 0 {
        ui::say("There is no snapshot to remove.");
        return Ok(());
    }
    if to_remove.iter().any(|item| item.task.is_some()) {
        ui::say(
            "Removing a task also removes its patch and its withheld files. Branches are kept.",
        );
    }
    confirm(arguments.yes, "Remove them?", "nothing was removed")?;
    let removed = cleaning.perform()?;
    let ending = if removed == 1 { "" } else { "s" };
    ui::say(format!("Removed {removed} snapshot{ending}."));
    if removed < planned {
        ui::detail(format!("kept {} that a task is using", planned - removed));
    }
    Ok(())
}

/// Describes a snapshot in one line, with its task or the reason why it is kept.
fn describe(item: &CleanCandidate, names_project: bool) -> String {
    let snapshot = &item.snapshot;
    let mut words = vec![snapshot.id.clone(), ui::local_time(snapshot.created)];
    words.extend(names_project.then(|| snapshot.project.clone()));
    words.extend(match (item.task.as_ref().map(|s| &s.task), item.need) {
        (Some(task), None) => Some(format!("with the {} task {}", task.state, task.name)),
        (Some(task), Some(KeepReason::Unapplied)) => {
            Some(format!("{} is approved and not yet applied", task.name))
        }
        (Some(task), Some(KeepReason::Admissible)) => {
            Some(format!("{} has binaries to approve or reject", task.name))
        }
        (Some(task), Some(_)) => Some(format!("{} is {}", task.name, task.state)),
        (None, need) => need.map(|_| "it may belong to a task that cannot be read".into()),
    });
    words.join("  ")
}

/// Fails unless the user agrees. `refusal` says what then did not happen.
fn confirm(yes: bool, question: &str, refusal: &str) -> Result<()> {
    if yes {
        return Ok(());
    }
    match prompt::confirm(question)? {
        Some(true) => Ok(()),
        Some(false) => Err(Failure::refused(refusal)),
        None => {
            Err(Failure::usage(format!("{refusal}: no answer was given")).hint("agree with -y"))
        }
    }
}
