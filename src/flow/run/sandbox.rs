//! A task's sandbox, fitted out for one agent.

pub(super) mod current_secrets;
mod env_files;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use super::turn::Turn;
use crate::agents::{Agent, Profile};
use crate::config::Config;
use crate::domain::task::Task;
use crate::domain::verdict::Denied;
use crate::flow::access::door::Door;
use crate::flow::launch::{Equipment, Launcher, Programs};
use crate::flow::project::Project;
use crate::flow::setup::agent_key;
use crate::flow::trace::Trace;
use crate::flow::work::Work;
use crate::flow::{Failure, Result};
use crate::sandbox::session::Session;
use crate::sandbox::store::TaskStore;
use crate::trusted::gate::Context;
use crate::trusted::secrets::{EnvFile, Vault};

/// All that a sandbox needs besides its files. Making one writes nothing.
pub struct Outfit {
    pub equipment: Equipment,
    pub vault: Arc<Vault>,
    pub door: Door,
    pub context: Context,
    pub trace: Arc<Trace>,
    /// The env files that FTL has written into the workspace, which are no work of the agent's.
    pub rewritten_env_files: BTreeSet<String>,
    programs: Programs,
    /// Stands for the project's env files as they were read.
    env_digest: String,
    /// What the door and the gate were made from.
    settings: serde_json::Value,
}

impl Outfit {
    pub fn new(
        project: &Project,
        config: &Config,
        equipment: Equipment,
        env_files: &[EnvFile],
        turn: &Turn,
    ) -> Result<Self> {
        let (agent, settings) = (
            turn.request.work.agent(),
            serde_json::to_value(&config.settings).map_err(std::io::Error::other)?,
        );
        let opened = agent.map(|agent| opened_to(agent.profile(), config));
        let opened = opened.transpose()?;
        let config = opened.as_ref().unwrap_or(config);
        let keyed = agent.filter(|agent| !agent.profile().key_variables.is_empty());
        let key = keyed.cloned().map(agent_key).transpose()?;
        let vault =
            Arc::new(project.task_vault_of(config, env_files, key.as_ref(), Some(turn.seed()))?);
        let programs = agent
            .map(|agent| Programs::for_agent(&equipment.runner, agent.profile())?.check(project));
        let programs = programs.transpose()?.unwrap_or_default();
        let (model, trace) = (keyed.map(Agent::profile), turn.trace.clone());
        Ok(Self {
            door: Door::open(project, config, vault.clone(), model, trace.clone())?,
            context: project.gate_context(config, vault.known()),
            equipment,
            vault,
            trace,
            rewritten_env_files: BTreeSet::new(),
            programs,
            env_digest: env_files::digest(project, env_files),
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
        let environment = turn.environment(launcher, &self.door, task);
        programs.files = turn.request.work.job(&environment, &task.start_folder()).1;
        let mut given = env_files::Given::read(store)?;
        programs
            .files
            .extend(given.bring_up_to_date(store, &self.vault)?);
        let session = launcher.boot(store, programs, &self.door)?;
        if let Err(failure) = given.write(store) {
            session.close();
            return Err(failure);
        }
        self.rewritten_env_files = given.rewritten;
        if turn.is_alone
            && let Err(failure) = self.door.publish(&session)
        {
            session.close();
            return Err(failure);
        }
        Ok(session)
    }
}

/// The settings, with the hosts that an agent needs besides its model's.
fn opened_to(profile: &Profile, config: &Config) -> Result<Config> {
    let mut config = config.clone();
    let settings = &mut config.settings;
    for host in &profile.other_hosts {
        let bad_host =
            |error: &dyn Display| Failure::usage(format!("the agent's host `{host}`: {error}"));
        match profile.key_variables.first() {
            Some(key) => (settings.secrets.entry(key.clone()).or_default().hosts)
                .push(host.parse().map_err(|e| bad_host(&e))?),
            None => (settings.network.allow).push(host.parse().map_err(|e| bad_host(&e))?),
        }
    }
    Ok(config)
}

pub struct Sandbox {
    /// Before `store`, so that the guest has ended by the time that the claim is given up.
    pub guest: Guest,
    pub store: TaskStore,
    pub outfit: Outfit,
    /// The agent and model that it can take more turns of.
    serves: Option<(String, Option<String>)>,
    denied_before: Vec<Denied>,
}

impl Sandbox {
    pub fn new(
        outfit: Outfit,
        store: TaskStore,
        session: Session,
        work: &Work,
        task: &Task,
    ) -> Self {
        outfit.door.attribute_to(task);
        Self {
            guest: Guest(Some(session)),
            store,
            outfit,
            serves: unattended(work),
            denied_before: task.denied.clone(),
        }
    }

    /// A host that the user has since taken off the list must not stay open.
    pub fn suits(&self, work: &Work, config: &Config) -> bool {
        self.guest.0.is_some()
            && self.serves.is_some()
            && self.serves == unattended(work)
            && serde_json::to_value(&config.settings).is_ok_and(|now| now == self.outfit.settings)
    }

    /// Whether the project's env files are still as they were when the sandbox started.
    pub fn has_current_env_files(&self, project: &Project) -> Result<bool> {
        let files = project.repo.env_files(&project.repo.survey()?)?;
        Ok(env_files::digest(project, &files) == self.outfit.env_digest)
    }

    /// Over all of the task's turns.
    pub fn denied(&self) -> Vec<Denied> {
        let mut all = self.denied_before.clone();
        for denied in self.outfit.door.denied() {
            match all.iter_mut().find(|known| known.host == denied.host) {
                Some(known) => known.count += denied.count,
                None => all.push(denied),
            }
        }
        all
    }
}

/// An agent's own UI needs files that are written only at boot.
fn unattended(work: &Work) -> Option<(String, Option<String>)> {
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
        (self.0.as_ref()).ok_or_else(|| Failure::not_ready("the sandbox has ended"))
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
