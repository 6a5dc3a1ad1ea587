//! A task's sandbox: what it is started with, and the running guest.

pub(super) mod current_secrets;
pub(super) mod env_files;
mod spending;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use ftl_core::domain::event::Event;
use ftl_core::domain::task::{Outcome, Task};
use ftl_core::domain::verdict::Denied;
use ftl_core::trusted::gate::GateContext;
use ftl_core::trusted::secrets::{EnvFile, Vault};
use ftl_sandbox::session::Session;
use ftl_sandbox::store::TaskStore;
use ftl_sandbox::{Keep, Usage, discard};

use self::spending::Spending;
use super::extras::TurnExtras;
use super::turn::Turn;
use crate::agents::{Agent, Profile};
use crate::config::Config;
use crate::flow::access::network::NetworkAccess;
use crate::flow::context::agents::agent_key;
use crate::flow::context::{Context, Project};
use crate::flow::exec::work::Work;
use crate::flow::records::crash_notes::CrashNotes;
use crate::flow::records::finish::{self, Leftovers};
use crate::flow::workspace::launch::{Launcher, ProbedHost, Programs};
use crate::flow::workspace::ports;
use crate::flow::{Failure, Result};

/// Everything that a sandbox needs besides its files. Creating one writes nothing.
pub struct SandboxInputs {
    pub probed_host: ProbedHost,
    pub vault: Arc<Vault>,
    pub network: NetworkAccess,
    pub gate_context: GateContext,
    pub crash_notes: Arc<CrashNotes>,
    pub spending: Spending,
    pub extras: TurnExtras,
    /// The env files that FTL has written into the workspace. They do not count as the agent's
    /// changes.
    pub rewritten_env_files: BTreeSet<String>,
    programs: Programs,
    /// A digest of the project's env files as they were read.
    env_digest: String,
    /// The settings that the network access and the gate were made from.
    settings: serde_json::Value,
}

impl SandboxInputs {
    pub fn new(
        context: &Context,
        probed_host: ProbedHost,
        env_files: &[EnvFile],
        turn: &Turn,
    ) -> Result<Self> {
        let agent = turn.request.work.agent();
        let settings = serde_json::to_value(&context.config.settings)?;
        let spending = Spending::new(&context.config.settings, turn)?;
        let widened = agent.map(|agent| with_agent_hosts(agent.profile(), &context.config));
        let widened = widened.transpose()?;
        let widened = widened.map(|config| context.with_config(config));
        let context = widened.as_ref().unwrap_or(context);
        let agent_with_key = agent.filter(|agent| !agent.profile().key_variables.is_empty());
        let key = agent_with_key.cloned().map(agent_key).transpose()?;
        let lookup = turn.setup_lookup.take()?;
        let seed = Some(turn.seed());
        let vault = Arc::new(match &lookup.found {
            Some(setup) => {
                context.vault_with_tools(env_files, key.as_ref(), seed, &setup.tool_values)?
            }
            None => context.task_vault(env_files, key.as_ref(), seed)?,
        });
        let extras = TurnExtras::new(context, turn, lookup, &vault)?;
        let programs = agent
            .map(|agent| Programs::for_agent(&probed_host.runner, agent.profile())?.check(context));
        let mut programs = programs.transpose()?.unwrap_or_default();
        programs.files = super::agent_setup::prepare(context, turn, &vault)?;
        let model = agent_with_key.map(Agent::profile);
        let crash_notes = turn.crash_notes.clone();
        let reporter = crash_notes.clone();
        let meter = Some(spending.meter.clone());
        Ok(Self {
            network: NetworkAccess::open_with_meter(
                context,
                vault.clone(),
                model,
                reporter,
                meter,
                turn.request.copy.as_ref().map(|copy| &copy.of.authority),
            )?,
            gate_context: context.gate_context(vault.known()),
            probed_host,
            vault,
            crash_notes,
            spending,
            extras,
            rewritten_env_files: BTreeSet::new(),
            programs,
            env_digest: env_files::digest(context, env_files),
            settings,
        })
    }

    /// Starts the guest on `store`, with the agent's own files in place.
    pub fn boot(
        &mut self,
        launcher: &Launcher,
        store: &TaskStore,
        turn: &Turn,
        task: &Task,
    ) -> Result<Session> {
        let mut programs = std::mem::take(&mut self.programs);
        let environment = turn.environment(launcher, &self.network, task);
        let (work, extra_files) = self.extras.apply(turn, &environment);
        let (_, files) = work.job(&environment, &task.start_folder());
        programs.files.extend(files);
        programs.files.extend(extra_files);
        self.extras.announce(turn);
        let mut given = env_files::SecretsGiven::read(store)?;
        programs
            .files
            .extend(given.bring_up_to_date(store, &self.vault)?);
        let session = launcher.boot(store, programs, &self.network, Usage::Work)?;
        if let Err(failure) = given.write(store) {
            session.close();
            return Err(failure);
        }
        self.open(launcher, turn, session, &given)
    }

    /// Resumes the live copy that is saved in `store`. It already has all its files.
    pub fn resume_copy(
        &mut self,
        launcher: &Launcher,
        store: &TaskStore,
        turn: &Turn,
    ) -> Result<Session> {
        let given = env_files::SecretsGiven::read(store)?;
        let session = launcher.boot(store, Programs::default(), &self.network, Usage::LiveCopy)?;
        self.open(launcher, turn, session, &given)
    }

    /// Readies a sandbox that has just started for its turn.
    fn open(
        &mut self,
        launcher: &Launcher,
        turn: &Turn,
        session: Session,
        given: &env_files::SecretsGiven,
    ) -> Result<Session> {
        if let Some(warning) = launcher.runner.warning() {
            turn.report(Event::Warning(warning.into()));
        }
        self.rewritten_env_files = given.rewritten();
        if let Err(failure) = ports::publish(launcher, &session) {
            session.close();
            return Err(failure);
        }
        Ok(session)
    }
}

/// Returns the settings, plus the hosts that the agent needs besides that of its model.
fn with_agent_hosts(profile: &Profile, config: &Config) -> Result<Config> {
    let mut config = config.clone();
    let settings = &mut config.settings;
    for host in &profile.other_hosts {
        let bad_host =
            |error: &dyn Display| Failure::usage(format!("the agent's host `{host}`: {error}"));
        match profile.key_variables.first() {
            Some(key) => settings
                .secrets
                .entry(key.clone())
                .or_default()
                .hosts
                .push(host.parse().map_err(|e| bad_host(&e))?),
            None => settings
                .network
                .allow
                .push(host.parse().map_err(|e| bad_host(&e))?),
        }
    }
    Ok(config)
}

/// Removes the files of a sandbox whose task was never recorded, because of `failure`. Returns the
/// failure to report, which is the removal's own if that fails too.
pub fn discard_after(failure: Failure, store: TaskStore) -> Failure {
    match discard(store, Keep::Nothing) {
        Ok(()) => failure,
        Err(error) => Failure::from(error),
    }
}

/// A task's sandbox, with its guest up until `guest.end()`.
pub struct Sandbox {
    /// This is declared before `store`, so that the guest has ended before the lock on the task's
    /// folder is released.
    pub guest: Guest,
    pub store: TaskStore,
    pub inputs: SandboxInputs,
    /// The agent and model whose further turns can run in this sandbox, if any.
    reusable_for: Option<(String, Option<String>)>,
    denied_before: Vec<Denied>,
}

impl Sandbox {
    pub fn new(
        inputs: SandboxInputs,
        store: TaskStore,
        session: Session,
        work: &Work,
        task: &Task,
    ) -> Self {
        inputs.network.attribute_to(task);
        Self {
            guest: Guest(Some(session)),
            store,
            inputs,
            reusable_for: agent_and_model(work),
            denied_before: task.denied.clone(),
        }
    }

    /// Whether `work` can run in this sandbox without a restart. The settings must be unchanged, so
    /// that a host which the user has removed from them does not stay open. A task with no budget left
    /// starts again too, which is where its follow-up is refused.
    pub fn can_reuse_for(&self, work: &Work, config: &Config) -> bool {
        self.guest.0.as_ref().is_some_and(Session::is_usable)
            && !self.store.is_behind()
            && !self.inputs.spending.meter.is_exhausted()
            && self.reusable_for.is_some()
            && self.reusable_for == agent_and_model(work)
            && serde_json::to_value(&config.settings).is_ok_and(|now| now == self.inputs.settings)
    }

    /// Whether the project's env files are still as they were when the sandbox started.
    pub fn has_current_env_files(&self, project: &Project) -> Result<bool> {
        let files = project.repo.env_files(&project.repo.survey()?)?;
        Ok(env_files::digest(project, &files) == self.inputs.env_digest)
    }

    /// Gates the workspace's changes and fills in `task`. The work is on disk, so if the guest is
    /// gone or broken, a new one reads it.
    pub fn collect(&mut self, context: &Context, task: &mut Task) -> Result<Leftovers> {
        let gate_context = &self.inputs.gate_context;
        let store = &self.store;
        if task.outcome != Some(Outcome::Crashed) {
            let session = Some(self.guest.session()?);
            if let Ok(leftovers) = finish::collect(context, gate_context, store, session, task) {
                return Ok(leftovers);
            }
        }
        self.guest.end();
        finish::collect(context, gate_context, store, None, task)
    }

    /// The hosts that the proxy refused, over all of the task's turns.
    pub fn denied(&self) -> Vec<Denied> {
        let mut all = self.denied_before.clone();
        for denied in self.inputs.network.denied() {
            match all.iter_mut().find(|known| known.host == denied.host) {
                Some(known) => known.count += denied.count,
                None => all.push(denied),
            }
        }
        all
    }
}

/// Returns the agent and model of `work`, or None if it is a plain command or the agent's own UI.
/// Those never reuse a sandbox: the UI needs files that are written only at boot.
fn agent_and_model(work: &Work) -> Option<(String, Option<String>)> {
    match work {
        Work::Agent {
            agent,
            model,
            terminal: None,
            ..
        } => Some((agent.name().into(), model.clone())),
        _ => None,
    }
}

/// A session that is closed when dropped.
pub struct Guest(Option<Session>);

impl Guest {
    pub fn session(&self) -> Result<&Session> {
        self.0
            .as_ref()
            .ok_or_else(|| Failure::not_ready("the sandbox has ended"))
    }

    pub fn end(&mut self) {
        if let Some(session) = self.0.take() {
            session.close();
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.end();
    }
}
