//! One run of the agent in a sandbox that is ready, and all that follows it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use gix::ObjectId;
use jiff::Timestamp;

use ftl_core::domain::event::{Event, Reporter, Stage};
use ftl_core::domain::id::Token;
use ftl_core::domain::task::{Outcome, State, Task, Usage};
use ftl_repo::tasks::Stored;
use ftl_sandbox::{Keep, discard};

use super::Request;
use super::follow_up::find_own;
use super::sandbox::Sandbox;
use crate::agents::Agent;
use crate::flow::access::audit::{self, Step};
use crate::flow::access::network::NetworkAccess;
use crate::flow::advice::{Advisers, Brief, testing};
use crate::flow::context::Context;
use crate::flow::context::redaction::Masking;
use crate::flow::exec::drive::{self, Setting};
use crate::flow::exec::work::Memory;
use crate::flow::failure::Exit;
use crate::flow::records::crash_notes::CrashNotes;
use crate::flow::records::finish;
use crate::flow::workspace::environment::Purpose;
use crate::flow::workspace::launch::{Launcher, ProbedHost};
use crate::flow::{Result, cloud};

const MAX_SUMMARY_CHARACTERS: usize = 4000;

pub struct Turn {
    pub request: Request,
    /// The task's.
    pub id: Token,
    /// The task that a follow-up is for, as it was found.
    pub continued: Option<Stored>,
    /// Whether no other turn runs beside it. Only then can it have the host's ports.
    pub is_alone: bool,
    pub crash_notes: Arc<CrashNotes>,
    reporter: Arc<dyn Reporter>,
    tracer: cloud::Tracer,
    timings_ms: BTreeMap<String, u64>,
}

/// A task that is recorded as running, with its sandbox up.
pub struct Opened {
    pub sandbox: Sandbox,
    pub stored: Stored,
    pub memory: Memory,
}

/// Turns that run side by side on one request and one snapshot face one set of generated tests.
#[derive(Default)]
pub struct Shared(Mutex<BTreeMap<(String, ObjectId), Advisers>>);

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
            is_alone: true,
            crash_notes: Arc::new(CrashNotes::new(&reporter)),
            reporter,
            tracer,
            timings_ms: BTreeMap::new(),
        })
    }

    /// Hears from a sandbox that an earlier turn started.
    pub fn take_over(&mut self, crash_notes: &Arc<CrashNotes>) {
        crash_notes.report_to(&self.reporter);
        self.crash_notes = crash_notes.clone();
    }

    pub fn seed(&self) -> &Token {
        self.continued
            .as_ref()
            .map_or(&self.id, |stored| &stored.task.resume.seed)
    }

    pub fn report(&self, event: Event) {
        self.reporter.report(event);
    }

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

    pub fn purpose(&self) -> Purpose {
        let agent = self.request.work.agent();
        Purpose::Task {
            is_fresh: self.request.is_fresh,
            instructions: agent.map_or(&[], |agent| agent.profile().instructions),
            snapshot: None,
        }
    }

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

    /// Leaves the sandbox up in `kept`, if there is such a place and the sandbox is fit for more.
    pub fn take(
        mut self,
        context: &Context,
        opened: Opened,
        shared: &Shared,
        kept: Option<&mut Option<Sandbox>>,
    ) -> Result<Stored> {
        let Opened {
            mut sandbox,
            mut stored,
            memory,
        } = opened;
        let launcher = self.launcher(context, &sandbox.inputs.probed_host);
        self.tracer.mask_with(sandbox.inputs.vault.known());
        let advisers = self.advisers(&launcher, &sandbox, &stored.task, shared)?;
        let upload = self
            .continued
            .is_none()
            .then(|| cloud::Upload::start(context, &stored.task));
        self.drive(&launcher, &sandbox, &memory, &mut stored.task)?;

        let started = self.started(Stage::Collect);
        let collected = collect(context, &mut sandbox, &mut stored.task);
        let rewritten = &sandbox.inputs.rewritten_env_files;
        stored
            .task
            .withheld
            .retain(|file| !rewritten.contains(&file.path));
        self.ended(Stage::Collect, started);
        stored.task.timings_ms = self.timings_ms.clone();
        let is_needed = std::thread::scope(|scope| {
            if kept.is_none() {
                scope.spawn(|| sandbox.guest.end());
            }
            finish::save_result(context, &sandbox.store, &mut stored, collected)
        })?;
        // The cause may be a key, which only a new sandbox reads again.
        let has_failed = stored.task.outcome == Some(Outcome::Failed);
        match kept {
            Some(kept) if is_needed && !has_failed => *kept = Some(sandbox),
            _ if is_needed => drop(sandbox),
            _ => {
                sandbox.guest.end();
                discard(sandbox.store, Keep::Nothing)?;
            }
        }

        let checked = self.check(&launcher, &advisers, &mut stored);
        if let Some(upload) = upload {
            upload.finish(&*self.reporter);
        }
        checked.map(|()| stored)
    }

    fn advisers(
        &self,
        launcher: &Launcher,
        sandbox: &Sandbox,
        task: &Task,
        shared: &Shared,
    ) -> Result<Advisers> {
        let work = &self.request.work;
        let snapshot = launcher.context.repo.tree_of(task.snapshot)?;
        let is_said = work.has_task() || self.continued.is_some();
        let prompt = if is_said { task.brief() } else { String::new() };
        let brief = Brief {
            prompt: &prompt,
            snapshot,
            agent: work.agent(),
            agent_model: task.model.as_deref(),
            runs_tests: self.request.runs_tests,
            has_tests: task.generated.is_some(),
            known: sandbox.inputs.vault.known(),
            task: Some(&task.id),
        };
        let mut all = shared.0.lock().unwrap_or_else(PoisonError::into_inner);
        let start = || Advisers::start(launcher.context, brief, &*self.reporter);
        Ok(all
            .entry((prompt.clone(), snapshot))
            .or_insert_with(start)
            .clone())
    }

    fn drive(
        &mut self,
        launcher: &Launcher,
        sandbox: &Sandbox,
        memory: &Memory,
        task: &mut Task,
    ) -> Result<()> {
        let work = &self.request.work;
        let folder = task.start_folder();
        let inputs = &sandbox.inputs;
        let known = inputs.vault.known();
        if work
            .texts()
            .any(|text| known.holds_real_value(text.as_bytes()))
        {
            self.report(Event::Warning(
                "the task's text holds a real secret, which enters the sandbox with it".into(),
            ));
        }
        let environment = self.environment(launcher, &inputs.network, task);
        let (job, _) = work.job_after(memory, &environment, &folder);
        let setting = Setting {
            environment,
            folder: &folder,
            limit: launcher.limit,
            is_ftls_image: launcher.uses_ftls_image(),
        };
        let started = self.started(Stage::Agent);
        let began = Timestamp::now();
        let masking = Masking {
            reporter: &*self.reporter,
            known,
        };
        // A command's output is the user's own, and may be data that a script reads.
        let reporter: &dyn Reporter = if job.agent.is_some() {
            &masking
        } else {
            &*self.reporter
        };
        let ending = drive::drive(sandbox.guest.session()?, &job, setting, reporter)?;
        task.outcome = Some(ending.outcome);
        task.exit_code = ending.exit_code;
        // Masked first, or the cut could leave the start of a secret.
        let summary = ending.summary.map(|text| known.mask(&text));
        task.summary = summary.map(|text| text.chars().take(MAX_SUMMARY_CHARACTERS).collect());
        task.denied = sandbox.denied();
        if let Some((agent, reported)) = work.agent().zip(ending.usage) {
            self.account(
                agent.share_of_turn(reported, task.resume.spent),
                began,
                task,
            );
        }
        self.crash_notes.note_ending(task);
        self.ended(Stage::Agent, started);
        Ok(())
    }

    fn account(&self, spent: Usage, started: Timestamp, task: &mut Task) {
        self.report(Event::Notice(format!("the agent reports {spent}")));
        task.resume.spent = task.resume.spent + spent;
        task.usage = Some(task.usage.unwrap_or_default() + spent);
        let model = task.model.as_deref().or(task.agent.as_deref());
        self.tracer.model_call(&cloud::ModelCall {
            role: "agent",
            model: model.unwrap_or_default(),
            started,
            input: task.follow_ups.last().unwrap_or(&task.prompt),
            output: Ok(task.summary.as_deref().unwrap_or_default()),
            input_tokens: Some(spent.input_tokens),
            output_tokens: Some(spent.output_tokens),
            dollars: spent.dollars,
        });
    }

    /// Runs the tests and the reviewer.
    fn check(
        &mut self,
        launcher: &Launcher,
        advisers: &Advisers,
        stored: &mut Stored,
    ) -> Result<()> {
        let project = launcher.context;
        let task = &mut stored.task;
        let is_whole = task.state == State::Pending && task.outcome != Some(Outcome::Interrupted);
        if !is_whole || !advisers.have_work(&launcher.context.config, task) {
            return Ok(());
        }
        let started = self.started(Stage::Tests);
        let checked = testing::check(launcher, advisers, task);
        self.ended(Stage::Tests, started);
        task.timings_ms = self.timings_ms.clone();
        testing::save_results(project, stored)?;
        let task = &stored.task;
        checked.map_err(|failure| match failure.exit {
            Exit::Interrupted => {
                failure.hint(format!("the task is pending: `ftl review {}`", task.name))
            }
            _ => failure,
        })?;
        match task.tests.is_empty() {
            true => Ok(()),
            false => audit::record(project, Step::Tested, task),
        }
    }
}

/// The work is on disk, so if the guest is gone or broken, a new one reads it.
fn collect(context: &Context, sandbox: &mut Sandbox, task: &mut Task) -> Result<finish::Leftovers> {
    let gate_context = &sandbox.inputs.gate_context;
    let store = &sandbox.store;
    if task.outcome != Some(Outcome::Crashed) {
        let session = Some(sandbox.guest.session()?);
        if let Ok(leftovers) = finish::collect(context, gate_context, store, session, task) {
            return Ok(leftovers);
        }
    }
    sandbox.guest.end();
    finish::collect(context, gate_context, store, None, task)
}
