use ftl_repo::journal::Direction;

use crate::cli::access::trust::load_trusted;
use crate::flow::Result;
use crate::flow::context::{Invocation, Project};
use crate::flow::patch::land;
use crate::flow::patch::recovery::{self, Fate, Settled};
use crate::ui;

pub fn run(invocation: &Invocation) -> Result<()> {
    let project = Project::here(invocation)?;
    // Going on from a change that was left halfway would take back one more than was meant.
    let (_, settled) = recovery::WorktreeLock::take(&project)?;
    if let Some(settled) = settled {
        report(&settled);
        match (settled.direction, settled.fate) {
            (Direction::Undo, Fate::Finished) | (Direction::Do, Fate::TakenBack(_)) => {
                return Ok(());
            }
            _ => {}
        }
    }
    let (step, has_moved_head) = land::undo(&load_trusted(&project)?)?;
    ui::say(format!("Took back {}.", step.label));
    match step.head {
        Some((_, commit)) if has_moved_head => ui::detail(format!("with its commit, {commit}")),
        Some(_) => {
            ui::detail("as uncommitted edits, because HEAD has moved on from its commit or branch")
        }
        None => {}
    }
    Ok(())
}

/// For the start of a command. What fails here is tried again by the next.
pub fn settle_first(invocation: &Invocation) {
    match recovery::here(invocation) {
        Ok(settled) => settled.iter().for_each(report),
        Err(failure) => crate::cli::warn_of(&failure),
    }
}

fn report(settled: &Settled) {
    let change = settled.direction.describe(&settled.step);
    match &settled.fate {
        Fate::Finished => ui::warn(format!("{change} was cut short, and is now finished")),
        Fate::TakenBack(edited) => {
            ui::warn(format!("{change} was cut short, and has been taken back"));
            for path in edited {
                ui::detail(format!("{path} stays as you have edited it since"));
            }
            if !edited.is_empty() && settled.direction == Direction::Do {
                let before = settled.step.before;
                ui::hint(format!(
                    "`git show {before}:PATH` prints one as it was before"
                ));
            }
        }
        Fate::Left => {
            ui::warn(format!(
                "{change} was cut short; HEAD has moved since, so your files stay as they are"
            ));
            ui::hint("run that command again to finish it");
        }
    }
}
