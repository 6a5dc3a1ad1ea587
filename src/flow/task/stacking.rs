//! Starts a task from the result of another, for `--after`.

use ftl_core::domain::task::{Outcome, StackedOn, Task};
use ftl_core::trusted::known::KnownSecrets;

use crate::flow::context::Context;
use crate::flow::records::queued;
use crate::flow::{Failure, Result};

/// Gives the new `task` the result of `parent`, whose turns have ended, as its snapshot.
pub fn stack(context: &Context, task: &mut Task, parent: Task, known: &KnownSecrets) -> Result<()> {
    let repo = &context.repo;
    refuse_unfinished(context, &parent)?;
    // The parent's result is an agent's work, and more values may be secret by now.
    let users_snapshot = parent.users_snapshot();
    let result = repo.tree_of(parent.commit.unwrap_or(parent.snapshot))?;
    let tree = repo.capture_unreviewed(
        repo.tree_of(users_snapshot)?,
        result,
        &context.screen(known)?,
    )?;
    task.snapshot = repo.commit_snapshot(tree, task.created)?;
    task.resume.checkout = task.snapshot;
    task.base = parent.approved_tip().or(parent.base);
    task.left_out = parent.left_out;
    task.after = Some(StackedOn {
        task: parent.name,
        id: parent.id,
        snapshot: users_snapshot,
    });
    Ok(())
}

/// Refuses to build on half-done work, unless the user has approved it.
fn refuse_unfinished(context: &Context, parent: &Task) -> Result<()> {
    let name = &parent.name;
    let problem = match parent.outcome {
        _ if parent.approval.is_some() => return Ok(()),
        _ if queued::lost_follow_up(context, parent).is_some() => {
            "lacks a follow-up that was killed in its queue".into()
        }
        _ if !parent.unresolved.is_empty() => "has conflict markers".into(),
        Some(outcome) if outcome != Outcome::Ok => format!("did not end well ({outcome})"),
        _ => return Ok(()),
    };
    Err(Failure::refused(format!("`{name}`, which this task comes after, {problem}"))
        .hint(format!("finish it with `ftl code --continue {name} TASK`, or approve it; then start this task again")))
}
