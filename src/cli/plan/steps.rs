//! Takes a plan as far as it can go: runs what is ready, reviews it, and asks about each tool call.

use std::collections::BTreeSet;

use ftl_core::domain::choice::Backend;
use ftl_core::domain::task::Outcome;

use super::show;
use crate::cli::patch::review::review;
use crate::cli::task::start::side_by_side;
use crate::cli::warn_of;
use crate::flow::failure::Exit;
use crate::flow::plan::coding;
use crate::flow::plan::journal::{Journal, PlanLock, StepProgress};
use crate::flow::plan::status::{StepStatus, statuses};
use crate::flow::plan::tools::{ToolCall, Tools};
use crate::flow::records::tasks;
use crate::flow::{Failure, Result};
use crate::ui::{self, prompt};

const DELIVERY_QUESTION: &str = "[d] it was delivered  [s] send it again  [q] decide later:";

/// Carries out the steps of a plan, and asks the user where one needs an answer.
pub struct Steps<'a> {
    pub tools: &'a Tools<'a>,
    pub claim: &'a PlanLock,
    pub journal: &'a mut Journal,
    pub sandbox: Option<Backend>,
    /// Whether the user can be asked. If not, tasks are left pending and nothing is sent.
    pub is_interactive: bool,
}

impl Steps<'_> {
    /// Each step is tried at most once, and reviewed at most once. Returns the exit code of the
    /// first step that could not be tried.
    pub fn run(&mut self) -> Result<Exit> {
        let mut tried = BTreeSet::new();
        let mut reviewed = BTreeSet::new();
        let mut exit = Exit::Done;
        loop {
            let statuses = statuses(self.tools.context, self.journal)?;
            let is_code = |index: &usize| self.journal.entries[*index].step.action.is_code();
            let is_open = |index: &usize| {
                let is_ready = self
                    .journal
                    .dependencies_of(*index)
                    .iter()
                    .all(|&step| statuses[step].is_success());
                is_ready
                    && match statuses[*index] {
                        StepStatus::Pending => self.is_interactive && !reviewed.contains(index),
                        StepStatus::Waiting | StepStatus::Failed | StepStatus::Unknown => {
                            !tried.contains(index) && (self.is_interactive || is_code(index))
                        }
                        _ => false,
                    }
            };
            let open: Vec<_> = (0..statuses.len()).filter(is_open).collect();
            let is_pending = |index: &usize| statuses[*index] == StepStatus::Pending;
            let pending = open.iter().copied().find(is_pending);
            let coding: Vec<_> = open.iter().copied().filter(is_code).collect();
            let failures = match (pending, open.first()) {
                (_, None) => return Ok(exit),
                (Some(index), _) => {
                    reviewed.insert(index);
                    Vec::from_iter(self.review(index).err())
                }
                (None, Some(first)) if coding.contains(first) => {
                    tried.extend(coding.iter().copied());
                    self.run_tasks(&coding, &statuses)?
                }
                (None, Some(&index)) => {
                    tried.insert(index);
                    Vec::from_iter(self.call_tool(index, statuses[index]).err())
                }
            };
            for failure in failures {
                if failure.exit == Exit::Interrupted {
                    return Ok(Exit::Interrupted);
                }
                warn_of(&failure);
                if exit == Exit::Done {
                    exit = failure.exit;
                }
            }
        }
    }

    /// Runs these coding steps side by side, and returns their failures.
    fn run_tasks(&mut self, steps: &[usize], statuses: &[StepStatus]) -> Result<Vec<Failure>> {
        let context = self.tools.context;
        let mut started = Vec::new();
        let mut requests = Vec::new();
        let mut failures = Vec::new();
        for &index in steps {
            if statuses[index] == StepStatus::Failed && !self.confirm_retry(index)? {
                continue;
            }
            match coding::request(context, self.claim, self.journal, index) {
                Ok(mut request) => {
                    request.sandbox = self.sandbox;
                    requests.push(request);
                    started.push(index);
                }
                Err(failure) => failures.push(self.record_failure(index, failure)?),
            }
        }
        if requests.is_empty() {
            return Ok(failures);
        }
        let results = side_by_side(context, requests, None)?;
        for (index, result) in started.into_iter().zip(results) {
            match result {
                Ok(stored) => {
                    if stored.task.outcome == Some(Outcome::Interrupted) {
                        failures.push(Failure::interrupted());
                    }
                    show::summary_unless_reviewed(&stored.task, self.is_interactive);
                    failures.extend(coding::mark_as_planned(context, &stored.task).err());
                    let task = stored.task.name;
                    self.claim
                        .record(self.journal, index, StepProgress::Ran { task })?;
                }
                // The task may have been created despite the failure, so the journal keeps its name.
                Err(failure) => failures.push(failure),
            }
        }
        Ok(failures)
    }

    fn confirm_retry(&self, index: usize) -> Result<bool> {
        let Some(name) = self.journal.entries[index].task() else {
            return Ok(true);
        };
        let question = format!("`{name}` did not finish. Keep its work, and run the step again?");
        Ok(self.is_interactive && prompt::confirm(&question)? == Some(true))
    }

    fn review(&self, index: usize) -> Result<()> {
        let context = self.tools.context;
        let Some(name) = self.journal.entries[index].task() else {
            return Ok(());
        };
        ui::heading(&format!("Review of {name}"));
        review(context, &mut tasks::find(context, name)?)
    }

    /// Opens a pull request or sends a message, if the user agrees.
    fn call_tool(&mut self, index: usize, status: StepStatus) -> Result<()> {
        let call = match self.tools.prepare(self.journal, index) {
            Ok(call) => call,
            Err(failure) if status == StepStatus::Unknown => return Err(failure),
            Err(failure) => return Err(self.record_failure(index, failure)?),
        };
        let sends = match &call {
            // GitHub has just said whether the pull request exists, so its status is never unknown.
            ToolCall::PullRequest(offer) => match offer.already_published() {
                Some(pull) => {
                    show::fulfilled(offer, pull);
                    let url = Some(pull.html_url.clone());
                    return self
                        .claim
                        .record(self.journal, index, StepProgress::Sent { url });
                }
                None => show::confirm(&call)?,
            },
            _ if status == StepStatus::Unknown => {
                show::call(&call);
                ui::warn(
                    "this was being sent when FTL stopped or lost the connection, and may have arrived",
                );
                let choices = [
                    ("delivered", Some(false)),
                    ("send", Some(true)),
                    ("quit", None),
                ];
                match prompt::choose(DELIVERY_QUESTION, &choices)?.flatten() {
                    Some(false) => {
                        let sent = StepProgress::Sent { url: None };
                        return self.claim.record(self.journal, index, sent);
                    }
                    other => other,
                }
            }
            _ => show::confirm(&call)?,
        };
        match sends {
            Some(true) => {
                self.tools
                    .send_step(&call, self.claim, self.journal, index)?;
                ui::say(self.journal.entries[index].url().unwrap_or("Sent."));
                Ok(())
            }
            Some(false) => self
                .claim
                .record(self.journal, index, StepProgress::Declined),
            None => Ok(()),
        }
    }

    fn record_failure(&mut self, index: usize, failure: Failure) -> Result<Failure> {
        let problem = failure.message.clone();
        self.claim
            .record(self.journal, index, StepProgress::Failed { problem })?;
        Ok(failure)
    }
}
