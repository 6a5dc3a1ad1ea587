//! The settings and keys that apply in the folder where a command was typed, which need not be in a
//! project.

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::provider;
use ftl_core::trusted::secrets::{Credentials, Vault, VaultSources};

use crate::agents::Agent;
use crate::config::Config;
use crate::config::home::Home;
use crate::flow::Result;
use crate::flow::context::agents::{agent_key, agent_named, choose_agent};
use crate::flow::context::{Context, Invocation, Project};

/// FTL's home, and the settings that apply in the current folder.
pub struct Surroundings {
    pub home: Home,
    location: Location,
}

enum Location {
    Project(Box<Context>),
    OutsideProject(Box<Config>),
}

impl Surroundings {
    pub fn here(invocation: &Invocation) -> Result<Self> {
        let home = Home::locate()?;
        let location = match Project::here(invocation) {
            Ok(project) => Location::Project(project.load_context()?.into()),
            Err(_) => {
                let folder = std::env::current_dir().doing("find the current folder")?;
                Location::OutsideProject(
                    Config::load(&home.project(&folder, &folder), &folder)?.into(),
                )
            }
        };
        Ok(Self { home, location })
    }

    pub fn config(&self) -> &Config {
        match &self.location {
            Location::Project(context) => &context.config,
            Location::OutsideProject(config) => config,
        }
    }

    /// Returns the project's context, or None outside a project.
    pub fn context(&self) -> Option<&Context> {
        match &self.location {
            Location::Project(context) => Some(context),
            Location::OutsideProject(_) => None,
        }
    }

    /// The agent that `ftl code` would run.
    pub fn agent(&self) -> Result<Agent> {
        let name = &self.config().settings.agent;
        let defined = &self.config().settings.agents;
        match (self.context(), defined.get(name)) {
            (Some(context), _) => choose_agent(&context.load_context()?, None, None),
            (None, Some(custom)) => Ok(Agent::custom(name, custom)),
            (None, None) => agent_named(name),
        }
    }

    /// Fails unless the agent's key is in one of the places where a task would look for it.
    pub fn find_key(&self, agent: &Agent) -> Result<()> {
        let key = agent_key(agent.clone())?;
        if let Some(context) = self.context() {
            return context.vault(&context.repo.survey()?, Some(&key)).map(drop);
        }
        let variables = std::env::vars_os();
        let text = variables.filter_map(|(k, v)| k.into_string().ok().zip(v.into_string().ok()));
        Vault::open(&VaultSources {
            env_files: &[],
            host_env: &text.collect(),
            credentials: &Credentials::load(self.home.path())?,
            settings: &Default::default(),
            shadow_env: &[],
            agent_env: &[],
            agent: Some(&key),
            agent_variables: &provider::agent_keys(),
        })?;
        Ok(())
    }
}
