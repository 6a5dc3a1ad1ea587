//! Makes sandboxes for one project: for the agent, for `setup`, and for tests.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gix::ObjectId;

use super::access::door::Door;
use super::environment::mounts::Shown;
use super::environment::{etc, granted, locale};
pub use super::programs::Programs;
use super::project::Project;
use super::{Result, workspace};
use crate::agents::Profile;
use crate::config::Config;
use crate::domain::choice::{Backend, Workspace};
use crate::domain::event::Reporter;
use crate::domain::id::Token;
use crate::guest::protocol::Setup;
use crate::sandbox::docker::image;
use crate::sandbox::session::Session;
use crate::sandbox::store::{Description, TaskStore};
use crate::sandbox::{self, Runner, Spec};
use crate::trusted::secrets::Vault;

/// So that `pip install` and `npm install --global` land in the agent's home.
const PACKAGE_VARIABLES: [(&str, &str); 2] = [
    ("PIP_BREAK_SYSTEM_PACKAGES", "1"),
    ("NPM_CONFIG_PREFIX", "/home/ftl/.local"),
];

pub struct Launcher<'a> {
    pub project: &'a Project,
    pub config: &'a Config,
    pub runner: Arc<Runner>,
    pub reporter: Arc<dyn Reporter>,
    /// For each program that is run.
    pub limit: Duration,
    /// The secrets to keep out of mounts and `/etc`, where the sandbox's own vault lacks them.
    pub screened_for: Option<Arc<Vault>>,
    shown: Arc<Shown>,
}

/// What has been found out about this machine, which any number of launchers can share.
#[derive(Clone)]
pub struct Equipment {
    pub runner: Arc<Runner>,
    shown: Arc<Shown>,
}

impl Equipment {
    pub fn new(
        project: &Project,
        config: &Config,
        runner: impl Into<Arc<Runner>>,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let runner = runner.into();
        Ok(Self {
            shown: Shown::resolve(project, &runner, &config.settings.mounts, reporter)?.into(),
            runner,
        })
    }

    pub fn launcher<'a>(
        &self,
        project: &'a Project,
        config: &'a Config,
        reporter: Arc<dyn Reporter>,
    ) -> Launcher<'a> {
        Launcher {
            project,
            config,
            runner: self.runner.clone(),
            reporter,
            limit: Duration::from_secs(config.settings.timeout.get()),
            screened_for: None,
            shown: self.shown.clone(),
        }
    }
}

pub fn workspace_kind(runner: &Runner, config: &Config) -> Workspace {
    match runner.has_overlay() {
        true => config.settings.workspace,
        false => Workspace::Copy,
    }
}

/// Cached layers besides the checkout, lowest first. They go beneath it, so that a file of the
/// snapshot is never hidden.
#[derive(Clone, Default)]
pub struct Extras {
    pub workspace: Vec<PathBuf>,
    pub home: Vec<PathBuf>,
    /// What the checkout's tree was made from, if an agent made it. This decides what history shows.
    pub snapshot: Option<ObjectId>,
}

impl<'a> Launcher<'a> {
    pub fn new(
        project: &'a Project,
        config: &'a Config,
        runner: impl Into<Arc<Runner>>,
        reporter: Arc<dyn Reporter>,
    ) -> Result<Self> {
        let equipment = Equipment::new(project, config, runner, &*reporter)?;
        Ok(equipment.launcher(project, config, reporter))
    }

    /// Makes the folder of a sandbox whose workspace shows `tree`.
    pub fn furnish(
        &self,
        id: &Token,
        tree: ObjectId,
        extras: Extras,
        vault: &Vault,
    ) -> Result<TaskStore> {
        workspace::with_layers(
            self,
            tree,
            extras.snapshot.unwrap_or(tree),
            vault,
            |checkout| {
                let store = TaskStore::create(&self.project.home.home().tasks(), id)?;
                let layers = [extras.workspace, checkout].concat();
                let description = Description::new(
                    self.runner.kind(),
                    workspace_kind(&self.runner, self.config),
                    layers,
                    extras.home,
                );
                store.furnish(description, &vault.files())?;
                Ok(store)
            },
        )
    }

    pub fn uses_ftls_image(&self) -> bool {
        let name = self.config.settings.image.as_deref();
        self.runner.kind() == Backend::Docker && name.is_none_or(image::is_ours)
    }

    pub fn boot(&self, store: &TaskStore, programs: Programs, door: &Door) -> Result<Session> {
        workspace::damage::mend(self.project, store)?;
        let vault = self.screened_for.as_deref().unwrap_or(door.vault());
        let mut spec = Spec {
            mounts: [self.shown.mounts.clone(), programs.mounts].concat(),
            masked: [self.shown.masked(self, vault.known()), programs.masked].concat(),
            links: programs.links,
            ..bare_spec(self.project, store)
        };
        if self.runner.kind() == Backend::Bubblewrap {
            spec.etc = Some(etc::copy(self, &spec, vault)?);
        }
        granted::note(store, self.config, door.vault())?;
        door.note_grants_in(granted::file_of(store));
        let mut setup = door.setup()?;
        setup.files.extend(programs.files);
        Ok(Session::boot(&self.runner, &spec, setup, door.doorman())?)
    }

    /// Nothing of the host's environment is in this but through the vault, the locale, and where
    /// toolchains are.
    pub fn environment(&self, door: &Door, agent: Option<&Profile>) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::from_iter(self.runner.system_environment().iter().cloned());
        variables.extend(door.vault().environment());
        if let Some(profile) = agent {
            // The proxy takes model requests to any gateway; a project's env file may not.
            variables.remove(profile.gateway_variable);
        }
        let packages = format!("{}/.local/bin", sandbox::HOME);
        let toolchains = self.shown.path.iter().map(String::as_str);
        let path: Vec<_> = ([sandbox::PROGRAMS, &packages].into_iter())
            .chain(toolchains)
            .chain([self.runner.system_path()])
            .chain(self.shown.late_path.iter().map(String::as_str))
            .collect();
        let term = self
            .project
            .environment
            .get("TERM")
            .map_or("dumb", String::as_str);
        let own = [
            ("PATH", &*path.join(":")),
            ("HOME", sandbox::HOME),
            ("USER", sandbox::USER),
            ("LOGNAME", sandbox::USER),
            ("TERM", term),
        ];
        let fixed = own.into_iter().chain(PACKAGE_VARIABLES);
        locale::set(self, door.vault().known(), &mut variables);
        // An image that names a place for gems keeps its own there.
        variables
            .entry("GEM_HOME".into())
            .or_insert(format!("{}/.local", sandbox::HOME));
        variables.extend(self.shown.variables.clone());
        variables.extend(door.variables());
        variables.extend(fixed.map(|(name, value)| (name.into(), value.into())));
        variables.extend(
            agent
                .into_iter()
                .flat_map(|profile| profile.environment.clone()),
        );
        variables
    }
}

/// Starts a guest that can only be asked about the files of a task that has ended.
pub fn inspect(project: &Project, config: &Config, store: &TaskStore) -> Result<Session> {
    let runner = Runner::probe(&config.settings.wishes(Some(store.describe()?.backend)))?;
    inspect_with(project, &runner, store)
}

pub fn inspect_with(project: &Project, runner: &Runner, store: &TaskStore) -> Result<Session> {
    workspace::damage::mend(project, store)?;
    let spec = bare_spec(project, store);
    Ok(Session::boot(
        runner,
        &spec,
        Setup::default(),
        Arc::new(|_, _| Box::pin(async {})),
    )?)
}

fn bare_spec<'a>(project: &Project, store: &'a TaskStore) -> Spec<'a> {
    Spec {
        store,
        host_path: project.repo.root().into(),
        private: private_folders(project),
        mounts: Vec::new(),
        masked: Vec::new(),
        links: Vec::new(),
        etc: None,
    }
}

/// The project, its git folder, FTL's home and the user's.
pub fn private_folders(project: &Project) -> Vec<PathBuf> {
    let own = [
        project.repo.root(),
        project.repo.common_dir(),
        project.home.home().path(),
    ];
    own.map(PathBuf::from)
        .into_iter()
        .chain(std::env::home_dir())
        .collect()
}
