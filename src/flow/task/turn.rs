//! What the steps of one turn have in common: the request, where progress goes, and the timings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ftl_core::domain::event::{Event, Reporter, Stage};
use ftl_core::domain::id::Token;
use ftl_core::domain::task::Task;
use ftl_repo::tasks::Stored;

use super::Request;
use super::follow_up::find_own;
use crate::agents::Agent;
use crate::flow::access::network::NetworkAccess;
use crate::flow::context::Context;
use crate::flow::records::crash_notes::CrashNotes;
use crate::flow::workspace::environment::WorkspacePurpose;
use crate::flow::workspace::launch::{Launcher, ProbedHost};
use crate::flow::{Result, cloud};

/// One run of an agent or command for a task: its first, or a follow-up.
pub struct Turn {
    pub request: Request,
    /// The id of the task that this turn belongs to.
    pub id: Token,
    /// The task that a follow-up is for, as it was found.
    pub continued: Option<Stored>,
    pub crash_notes: Arc<CrashNotes>,
    pub reporter: Arc<dyn Reporter>,
    pub tracer: cloud::Tracer,
    /// How long each stage that has ended took.
    pub timings_ms: BTreeMap<String, u64>,
}

impl Turn {
    pub fn new(context: &Context, request: Request, reporter: Arc<dyn Reporter>) -> Result<Self> {
        cloud::check(context)?;
        let continued = request.continues.as_ref();
        let continued = continued.map(|name| find_own(context, name)).transpose()?;
        let id = match &continued {
            Some(stored) => stored.task.id.clone(),
            None => Token::random()?,
        };
        let tracer = cloud::Tracer::new(context, Some(&id));
        let reporter = tracer.watch(reporter);
        Ok(Self {
            request,
            id,
            continued,
            crash_notes: Arc::new(CrashNotes::new(&reporter)),
            reporter,
            tracer,
            timings_ms: BTreeMap::new(),
        })
    }

    /// Directs the events of a sandbox that an earlier turn started to this turn.
    pub fn take_over(&mut self, crash_notes: &Arc<CrashNotes>) {
        crash_notes.report_to(&self.reporter);
        self.crash_notes = crash_notes.clone();
    }

    /// Returns the token that this task's shadows are derived from.
    pub fn seed(&self) -> &Token {
        self.continued
            .as_ref()
            .map_or(&self.id, |stored| &stored.task.resume.seed)
    }

    pub fn report(&self, event: Event) {
        self.reporter.report(event);
    }

    /// Reports that a stage has started, and returns the time to give to `ended`.
    pub fn started(&self, stage: Stage) -> Instant {
        self.report(stage.started());
        Instant::now()
    }

    pub fn ended(&mut self, stage: Stage, started: Instant) {
        let elapsed = started.elapsed();
        self.timings_ms
            .insert(stage.name().into(), elapsed.as_millis() as u64);
        self.report(stage.ended(elapsed));
    }

    pub fn launcher<'a>(&self, context: &'a Context, probed_host: &ProbedHost) -> Launcher<'a> {
        let mut launcher = probed_host.launcher(context, self.crash_notes.clone());
        launcher.limit = self.request.timeout.unwrap_or(launcher.limit);
        launcher
    }

    pub fn purpose(&self) -> WorkspacePurpose {
        let agent = self.request.work.agent();
        WorkspacePurpose::Task {
            is_fresh: self.request.is_fresh,
            instructions: agent.map_or(&[], |agent| agent.profile().instructions),
            snapshot: None,
        }
    }

    /// Returns the environment variables that the agent or command gets.
    pub fn environment(
        &self,
        launcher: &Launcher,
        network: &NetworkAccess,
        task: &Task,
    ) -> BTreeMap<String, String> {
        let mut variables =
            launcher.environment(network, self.request.work.agent().map(Agent::profile));
        variables.extend(
            task.attempt
                .map(|number| ("FTL_ATTEMPT".into(), number.to_string())),
        );
        variables
    }
}
