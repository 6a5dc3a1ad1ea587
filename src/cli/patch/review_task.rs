//! The review of a pending task. It opens again after each follow-up or edit, until the user
//! decides.

use ftl_core::domain::id::CommitId;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{Outcome, State};
use ftl_core::domain::verdict::{Finding, Level};
use ftl_repo::tasks::Stored;

use super::review::ask_for_decision;
use super::saved_marks::SavedMarks;
use super::{approve, recheck, reject, task_document};
use crate::cli::access::trust::load_trusted;
use crate::cli::task::start;
use crate::flow::context::Context;
use crate::flow::failure::Exit;
use crate::flow::records::tasks;
use crate::flow::task::{Conversation, revise};
use crate::flow::{Failure, Result, advice};
use crate::ui::review::{Decision, ReviewDocument};
use crate::ui::signal::SignalFlag;
use crate::ui::summary::{self, Length};
use crate::ui::{self, To};

/// A review in progress, with what it carries from one opening to the next.
struct TaskReview<'a> {
    context: &'a Context,
    stored: &'a mut Stored,
    conversation: &'a mut Conversation,
    saved: SavedMarks,
    /// Why the review is opening again.
    notice: Option<String>,
    opens_at: Option<RepoPath>,
    /// The commit of the generated tests that the user has chosen to keep.
    kept_tests: Option<CommitId>,
    /// The patch and the skipped files that were last tested together. The user has seen the result.
    tried: Option<(Option<CommitId>, Vec<RepoPath>)>,
}

/// Reviews the task. If the user approves it, returns where they want it to go.
pub fn run(
    context: &Context,
    stored: &mut Stored,
    conversation: &mut Conversation,
) -> Result<Option<Decision>> {
    let (saved, notice) = SavedMarks::open(context, &stored.task)?;
    let mut review = TaskReview {
        context,
        stored,
        conversation,
        saved,
        notice,
        opens_at: None,
        kept_tests: None,
        tried: None,
    };
    loop {
        let task = &review.stored.task;
        let is_pending = task.state == State::Pending;
        if !is_pending || ui::review::has_screen() {
            // The summary stays in the terminal after the review screen closes.
            let summary = summary::render(task, Length::Short, To::Stderr);
            To::Stderr.write(format!("\n{summary}"));
        }
        if !is_pending {
            return Ok(None);
        }
        let (document, decision) = review.show()?;
        match &decision {
            Decision::Leave => return Ok(None),
            Decision::Reject => return review.reject().map(|()| None),
            Decision::FollowUp(typed) => {
                review.attempt("The follow-up", |review| review.follow_up(&document, typed))?
            }
            Decision::Edit(path) => review.attempt("The edit", |review| review.edit(path))?,
            Decision::Undo => review.attempt("Undoing", TaskReview::undo)?,
            Decision::Apply | Decision::Branch => {
                if review.approve(document)? {
                    return Ok(Some(decision));
                }
            }
        }
    }
}

impl TaskReview<'_> {
    /// Shows the patch with the marks that still fit it, until the user chooses what to do.
    fn show(&mut self) -> Result<(ReviewDocument, Decision)> {
        let context = self.context;
        let task = &self.stored.task;
        let (mut document, patch) = task_document::build(context, task)?;
        task_document::add_last_turn(context, task, &mut document)?;
        let lapsed = document.restore(&self.saved.marks);
        if !lapsed.is_empty() {
            let paths = ui::text::first_paths(lapsed.iter());
            let text = format!(
                "What you skipped in {paths} has changed or moved, so it is not skipped now."
            );
            document.add_caution("marks", &text);
        }
        task_document::add_cautions(context, task, &mut document);
        document.notice = self.notice.take();
        document.opens_at = self.opens_at.take().filter(|_| lapsed.is_empty());
        document.can_undo = self.saved.undo_for(task).is_some();
        let generated = task.generated.as_ref().filter(|tests| !tests.kept);
        let generated = generated.map(|tests| tests.commit);
        document.keeps_tests = generated.is_some() && generated == self.kept_tests;

        let mut save = |marks| {
            self.saved.marks = marks;
            let saved = self.saved.save();
            saved.map_err(|failure| format!("Your marks were not saved: {}", failure.message))
        };
        let brief = task.brief();
        let decision = ask_for_decision(
            context,
            &mut document,
            Some(task),
            &brief,
            &patch,
            &mut save,
        )?;
        self.kept_tests = generated.filter(|_| document.keeps_tests);
        Ok((document, decision))
    }

    /// Runs a step that changes the task. If the step fails, the review opens again and says so.
    fn attempt(&mut self, subject: &str, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let ending = SignalFlag::termination().doing("handle signals")?;
        match step(self) {
            // The step caught the signal in order to save its work, so FTL must exit here. After
            // Ctrl-C in a follow-up, the review opens again.
            _ if ending.was_received() => Err(Failure::interrupted()),
            Err(failure) if failure.exit != Exit::Interrupted => {
                crate::cli::warn_of(&failure);
                self.notice = Some(format!("{subject} failed: {}", failure.message));
                *self.stored = tasks::find(self.context, &self.stored.task.name)?;
                Ok(())
            }
            other => other,
        }
    }

    fn follow_up(&mut self, document: &ReviewDocument, typed: &str) -> Result<()> {
        let count = document.comment_count();
        ui::heading(&match count {
            0 => format!("Follow-up: {typed}"),
            1 => format!("Follow-up with 1 comment: {typed}"),
            _ => format!("Follow-up with {count} comments: {typed}"),
        });
        // Reload the settings, because an answer to a network question may have added a rule.
        let reloaded = load_trusted(self.context)?;
        let name = Some(&self.stored.task.name);
        let text = document.follow_up(typed);
        *self.stored = start::send_to_agent(&reloaded, self.conversation, name, &text)?;
        if self.stored.task.outcome == Some(Outcome::Ok) {
            self.saved.marks.forget_comments();
            self.saved.save_or_warn();
        } else if count > 0 {
            self.notice = Some("The agent did not finish, so your comments are kept.".into());
        }
        Ok(())
    }

    fn edit(&mut self, path: &RepoPath) -> Result<()> {
        self.opens_at = Some(path.clone());
        self.conversation.close();
        let before = self.stored.task.clone();
        let edits = revise::edit_in_editor(self.context, &before, std::slice::from_ref(path))?;
        if edits.is_empty() {
            self.notice = Some(format!("You changed nothing in {path}."));
            return Ok(());
        }
        recheck::replace(self.context, self.stored, &mut self.saved, edits)?;
        let reasons = recheck::setbacks(&before, &self.stored.task);
        if reasons.is_empty() {
            self.notice = Some(format!("The patch has your edit to {path}."));
        } else {
            self.opens_at = None;
            self.notice = Some(format!("After your edit, {}.", reasons.join("; ")));
        }
        Ok(())
    }

    fn undo(&mut self) -> Result<()> {
        self.conversation.close();
        recheck::undo(self.context, self.stored, &mut self.saved)?;
        self.notice = Some("The patch is as it was before your last change.".into());
        Ok(())
    }

    fn reject(&mut self) -> Result<()> {
        self.conversation.close();
        let name = self.stored.task.name.clone();
        reject::reject(self.context, &name)?;
        self.saved.clear();
        *self.stored = tasks::find(self.context, &name)?;
        Ok(())
    }

    /// Approves what the user has not skipped. Returns false if they have to look again first.
    fn approve(&mut self, document: ReviewDocument) -> Result<bool> {
        self.conversation.close();
        let reasons = self.check_without_skipped(&document)?;
        if !reasons.is_empty() {
            let reasons = reasons.join("; ");
            self.notice = Some(format!(
                "Nothing was approved. Without what you skipped, {reasons}."
            ));
            return Ok(false);
        }
        if document.keeps_tests {
            let seen = self.stored.task.findings.clone();
            advice::keep_tests(self.context, self.stored)?;
            let is_new_obstacle =
                |found: &Finding| found.level != Level::Warn && !seen.contains(found);
            if self.stored.task.findings.iter().any(is_new_obstacle) {
                self.notice =
                    Some("The gate stopped a generated test. Review the patch again.".into());
                return Ok(false);
            }
        }
        let answers = document.answers();
        // Free the memory first, because approval loads the same files again.
        drop(document);
        approve::approve(self.context, self.stored, answers)?;
        self.saved.clear();
        Ok(true)
    }

    /// Checks what is left of the patch. Returns the reasons, if any, not to approve it unseen.
    fn check_without_skipped(&mut self, document: &ReviewDocument) -> Result<Vec<String>> {
        let task = &self.stored.task;
        if document.has_partial_files() {
            let shown_tests = task.generated.as_ref().map(|tests| tests.commit);
            let edits = document.edits();
            let mut reasons = recheck::narrow(self.context, self.stored, &mut self.saved, edits)?;
            let tests = self
                .stored
                .task
                .generated
                .as_ref()
                .map(|tests| tests.commit);
            if document.keeps_tests && tests != shown_tests {
                reasons.push("the generated tests have changed".into());
            }
            // A hold was not asked about if its file was blocked as well.
            let allowed = document.answers().allow;
            let findings = self.stored.task.findings.iter();
            let holds = findings.filter(|found| found.level == Level::Hold);
            let mut held = holds.filter_map(|found| found.path.as_ref());
            if let Some(path) = held.find(|path| reasons.is_empty() && !allowed.contains(path)) {
                reasons.push(format!("{path} is held"));
            }
            return Ok(reasons);
        }
        // Approval leaves out whole files and gates the rest, so only the tests remain to be run. A
        // script that answers for a hold or a block does not expect to be asked again.
        let skips = document.answers().skip;
        let needs_tests = !skips.is_empty()
            && !task.tests.is_empty()
            && !document.is_all_skipped()
            && (ui::review::has_screen() || document.skips_by_choice());
        let trial = Some((task.commit, skips));
        if !needs_tests || self.tried == trial {
            return Ok(Vec::new());
        }
        self.tried = trial;
        recheck::try_out(self.context, task, document.edits())
    }
}
