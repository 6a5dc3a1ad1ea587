use crate::flow::Result;
use crate::flow::context::Invocation;
use crate::flow::failure::Exit;
use crate::flow::storage::gc;
use crate::ui;

/// Remove old finished tasks and leftover sandbox data
#[derive(clap::Args)]
pub struct Arguments {
    /// Also remove the files of tasks whose repository can no longer be found
    #[arg(long)]
    orphans: bool,
}

pub fn run(invocation: &Invocation, Arguments { orphans }: Arguments) -> Result<Exit> {
    let collected = gc::collect(invocation, orphans)?;
    let mut counts = vec![(collected.tasks, "finished task")];
    for swept in &collected.outside {
        counts.push((swept.count, swept.thing));
    }
    counts.push((collected.layers, "layer"));
    counts.push((collected.folders, "sandbox folder"));
    let removed: Vec<_> = counts
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(counted)
        .collect();
    if removed.is_empty() {
        ui::say("Removed nothing.");
    } else {
        ui::say(format!("Removed {}.", removed.join(", ")));
    }
    if collected.orphans > 0 {
        let tasks = counted((collected.orphans, "task"));
        ui::say(format!(
            "Kept the files of {tasks} whose repository was moved or deleted."
        ));
        ui::hint("if they are not needed, `ftl gc --orphans` removes them");
    }
    collected.failures.iter().for_each(crate::cli::warn_of);
    Ok(collected
        .failures
        .first()
        .map_or(Exit::Done, |failure| failure.exit))
}

fn counted((count, thing): (usize, &str)) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
