//! `ftl approve -p`: asks about each hunk of a task's patch.

use ftl_core::domain::task::State;
use ftl_core::domain::verdict::Level;
use ftl_repo::tasks::Stored;

use super::recheck;
use super::saved_marks::SavedMarks;
use crate::flow::context::Context;
use crate::flow::patch::worktree_edits;
use crate::flow::records::tasks;
use crate::flow::{Failure, Result};
use crate::ui::review::{self, Origin, ReviewDocument};
use crate::ui::summary::{self, Length};
use crate::ui::{self, To, diff, prompt};

/// Narrows the task's patch to the hunks that the user accepts. Returns whether to go on and
/// approve it.
pub fn choose(context: &Context, stored: &mut Stored) -> Result<bool> {
    let task = &stored.task;
    let name = task.name.clone();
    tasks::require_idle(task)?;
    if task.state != State::Pending {
        let state = task.state;
        let message = format!("-p needs a pending task, and `{name}` is {state}");
        return Err(Failure::refused(message).hint(format!("`ftl diff {name}` shows its patch")));
    }
    worktree_edits::refuse_if_untaken(context, task)?;
    let (mut saved, notice) = SavedMarks::open(context, task)?;
    notice.iter().for_each(ui::warn);

    let mut document = ReviewDocument::new(name.to_string(), &task.findings);
    document.can_be_changed = true;
    let patch = tasks::contents(context, task)?.patch;
    document.add(Origin::Patch, diff::files(&patch, &task.changes));
    if !review::ask_about_each_hunk(&mut document)? {
        ui::say(format!("No hunk was accepted, so {name} stays as it is."));
        return Ok(false);
    }
    let edits = document.edits();
    // These answers take the place of any that the user gave in a review.
    saved.marks.take_choices_of(document.marks());
    if edits.is_empty() {
        saved.save()?;
        return Ok(true);
    }
    let reasons = recheck::narrow(context, stored, &mut saved, edits)?;
    if reasons.is_empty() {
        return Ok(true);
    }

    let task = &stored.task;
    let summary = summary::render(task, Length::Short, To::Stderr);
    To::Stderr.write(format!("\n{summary}"));
    let is_blocked = task
        .findings
        .iter()
        .any(|found| found.level == Level::Block);
    let question = format!("With only those hunks, {}. Go on?", reasons.join("; "));
    if !is_blocked && prompt::confirm(&question)? == Some(true) {
        return Ok(true);
    }
    Err(Failure::refused(format!(
        "`{name}` now has only the hunks that you accepted, and is not approved"
    ))
    .details(reasons)
    .hint(format!(
        "see it with `ftl review {name}`, where U brings back the other hunks"
    )))
}
