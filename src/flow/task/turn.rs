//! What the steps of one turn have in common: the request, where progress goes, and the timings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ftl_core::domain::event::{Event, Reporter, Stage};
use ftl_core::domain::id::Token;
use ftl_core::domain::task::Task;
use ftl_core::trusted::known::KnownSecrets;
use ftl_repo::tasks::Stored;

use super::extras::{self, PendingLookup};
use super::follow_up::{find_for_follow_up, find_running_or_idle};
use super::queueing::AttemptPlace;
use super::{Attachment, Request};
use crate::agents::Agent;
use crate::flow::access::network::NetworkAccess;
use crate::flow::context::Context;
use crate::flow::detach::StartingTurn;
use crate::flow::records::crash_notes::CrashNotes;
use crate::flow::supervisor::queue::Ticket;
use crate::flow::supervisor::transcript::Kind;
use crate::flow::supervisor::{Supervision, Supervisor};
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
    /// The task that `--after` names, as it was found.
    pub parent: Option<Task>,
    /// The record of a new task, for as long as that is queued.
    pub queued: Option<Stored>,
    /// Whether the turn's own request is in the task's record.
    pub has_begun: bool,
    /// Its place among the turns that `--jobs` limits.
    pub attempt_place: Option<AttemptPlace>,
    /// Its place among the turns that `max_running` limits.
    pub machine_ticket: Option<Ticket>,
    /// Keeps FTL on its terminal until the turn runs or is queued.
    pub starting: Option<StartingTurn>,
    pub supervision: Supervision,
    pub setup_lookup: PendingLookup,
}

impl Turn {
    pub fn new(
        context: &Context,
        mut request: Request,
        reporter: Arc<dyn Reporter>,
    ) -> Result<Self> {
        cloud::check(context)?;
        Attachment::check_limits(&request.attachments)?;
        let setup_lookup = PendingLookup::start(context, &request.work);
        let continued = request.continues.as_ref();
        let continued = continued
            .map(|name| find_for_follow_up(context, name))
            .transpose()?;
        request.continues = continued.as_ref().map(|stored| stored.task.name.clone());
        let parent = request.after.as_ref();
        let parent = parent
            .map(|name| find_running_or_idle(context, name))
            .transpose()?;
        let id = match &continued {
            Some(stored) => stored.task.id.clone(),
            None => request.id.clone().map_or_else(Token::random, Ok)?,
        };
        let tracer = cloud::Tracer::new(context, Some(&id));
        let supervision = Supervision::start(context, &id, &request.work, reporter)?;
        let reporter = tracer.watch(supervision.supervisor.clone());
        let detacher = context.invocation.detacher.as_ref();
        Ok(Self {
            request,
            id,
            continued,
            crash_notes: Arc::new(CrashNotes::new(&reporter)),
            reporter,
            tracer,
            timings_ms: BTreeMap::new(),
            parent: parent.map(|stored| stored.task),
            queued: None,
            has_begun: false,
            attempt_place: None,
            machine_ticket: None,
            starting: detacher.map(|detacher| detacher.starting_turn()),
            supervision,
            setup_lookup,
        })
    }

    pub fn supervisor(&self) -> &Arc<Supervisor> {
        &self.supervision.supervisor
    }

    /// Opens the transcript of the recorded `task`, and adds a first entry to it.
    pub fn start_transcript(&self, task: &Task, known: &KnownSecrets, kind: Kind, text: &str) {
        let supervisor = self.supervisor();
        supervisor.set_task(task);
        if let Err(error) = supervisor.transcript.open(known) {
            self.report(Event::Warning(format!(
                "this turn will have no transcript: {error}"
            )));
        }
        supervisor.transcript.add(kind, text);
    }

    /// Lets FTL go into the background, now that other commands can find the turn.
    pub fn allow_detaching(&mut self, task: &Task) {
        if let Some(starting) = self.starting.take() {
            let mut task = task.clone();
            task.live = Some(self.supervisor().live());
            let screen = self.request.work.screen().cloned();
            starting.started(task, move || {
                screen.iter().for_each(|screen| screen.leave_local())
            });
        }
    }

    /// Directs the events of a sandbox that an earlier turn started to this turn.
    pub fn take_over(&mut self, crash_notes: &Arc<CrashNotes>) {
        crash_notes.report_to(&self.reporter);
        self.crash_notes = crash_notes.clone();
    }

    /// Returns the token that this task's shadows are derived from.
    pub fn seed(&self) -> &Token {
        let earlier = self.task_so_far();
        earlier.map_or(&self.id, |task| &task.resume.seed)
    }

    /// Returns the task as it was before this turn, unless the turn starts one from the beginning.
    pub fn task_so_far(&self) -> Option<&Task> {
        let continued = self.continued.as_ref().map(|stored| &stored.task);
        continued.or(self.request.copy.as_ref().map(|copy| &copy.task))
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
            copied: agent.map_or(&[], |agent| agent.conventions().layout().copied),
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
        let settings = &launcher.context.config.settings;
        variables.extend(extras::variable(settings, &self.request.work));
        variables
    }
}
