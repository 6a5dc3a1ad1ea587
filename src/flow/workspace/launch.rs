//! Makes sandboxes for one project: for the agent, for `setup`, and for tests.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gix::ObjectId;

use ftl_core::domain::choice::Workspace;
use ftl_core::domain::event::Reporter;
use ftl_core::domain::id::Token;
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::secrets::Vault;
use ftl_guest::protocol::Setup;
use ftl_sandbox::session::Session;
use ftl_sandbox::store::{Description, TaskStore};
use ftl_sandbox::{Runner, Spec, Usage};

use super::environment::mounts::ResolvedMounts;
use super::environment::{etc, locale};
use super::{damage, layers};
use crate::agents::Profile;
use crate::config::Config;
use crate::flow::Result;
use crate::flow::access::granted;
use crate::flow::access::network::NetworkAccess;
use crate::flow::context::{Context, Project};
use crate::flow::exec::drive::RunSettings;

pub use super::programs::Programs;

/// These make `pip install` and `npm install --global` install into the agent's home.
const PACKAGE_VARIABLES: [(&str, &str); 2] = [
    ("PIP_BREAK_SYSTEM_PACKAGES", "1"),
    ("NPM_CONFIG_PREFIX", "/home/ftl/.local"),
];

/// Prepares and boots a project's sandboxes on one back end.
pub struct Launcher<'a> {
    pub context: &'a Context,
    pub runner: Arc<Runner>,
    pub reporter: Arc<dyn Reporter>,
    /// The time limit of each program that is run.
    pub limit: Duration,
    /// The secrets to keep out of mounts and `/etc`, for a sandbox whose own vault does not know
    /// them.
    pub screened_for: Option<Arc<Vault>>,
    resolved: Arc<ResolvedMounts>,
}

/// The back end that works on this machine and the resolved `mounts` setting. Any number of
/// launchers can share them.
#[derive(Clone)]
pub struct ProbedHost {
    pub runner: Arc<Runner>,
    resolved: Arc<ResolvedMounts>,
}

impl ProbedHost {
    pub fn new(
        context: &Context,
        runner: impl Into<Arc<Runner>>,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let runner: Arc<Runner> = runner.into();
        let mounts = &context.config.settings.mounts;
        let resolved = Arc::new(ResolvedMounts::resolve(context, &runner, mounts, reporter)?);
        Ok(Self { runner, resolved })
    }

    pub fn launcher<'a>(&self, context: &'a Context, reporter: Arc<dyn Reporter>) -> Launcher<'a> {
        Launcher {
            context,
            runner: self.runner.clone(),
            reporter,
            limit: Duration::from_secs(context.config.settings.timeout.get()),
            screened_for: None,
            resolved: self.resolved.clone(),
        }
    }
}

pub fn workspace_kind(runner: &Runner, config: &Config) -> Workspace {
    runner.workspace(config.settings.workspace)
}

/// The cached layers that a sandbox has besides its checkout, lowest first. They go beneath the
/// checkout, so that they never hide a file of the snapshot.
#[derive(Clone, Default)]
pub struct Extras {
    pub workspace: Vec<PathBuf>,
    pub home: Vec<PathBuf>,
    /// The snapshot that the checkout's tree was made from, if an agent made that tree. It decides
    /// which history the sandbox shows.
    pub snapshot: Option<ObjectId>,
}

impl<'a> Launcher<'a> {
    pub fn new(
        context: &'a Context,
        runner: impl Into<Arc<Runner>>,
        reporter: Arc<dyn Reporter>,
    ) -> Result<Self> {
        let probed_host = ProbedHost::new(context, runner, &*reporter)?;
        Ok(probed_host.launcher(context, reporter))
    }

    /// Makes the folder of a sandbox whose workspace shows `tree`.
    pub fn prepare_workspace(
        &self,
        id: &Token,
        tree: ObjectId,
        extras: Extras,
        vault: &Vault,
    ) -> Result<TaskStore> {
        let snapshot = extras.snapshot.unwrap_or(tree);
        layers::with_layers(self, tree, snapshot, vault, |checkout| {
            let store = TaskStore::create(&self.context.home.home().tasks(), id)?;
            let layers = [extras.workspace, checkout].concat();
            let description = Description::new(
                self.runner.kind(),
                workspace_kind(&self.runner, &self.context.config),
                layers,
                extras.home,
            );
            store.prepare(description, &vault.files())?;
            Ok(store)
        })
    }

    /// Returns the settings for running a program in `folder` of one of these sandboxes.
    pub fn run_settings<'f>(
        &self,
        environment: BTreeMap<String, String>,
        folder: &'f RepoPath,
    ) -> RunSettings<'f> {
        RunSettings {
            environment,
            folder,
            limit: self.limit,
            is_ftls_image: self.uses_ftls_image(),
            stop: self.context.stop.clone(),
            fails_with: None,
        }
    }

    pub fn uses_ftls_image(&self) -> bool {
        self.runner.uses_ftls_image()
    }

    /// Starts a sandbox on `store`, with the user's mounts, these `programs` and this `network`.
    pub fn boot(
        &self,
        store: &TaskStore,
        programs: Programs,
        network: &NetworkAccess,
        usage: Usage,
    ) -> Result<Session> {
        damage::repair_layers(self.context, store)?;
        let vault = self.screened_for.as_deref().unwrap_or(network.vault());
        let mut spec = Spec {
            mounts: [self.resolved.mounts.clone(), programs.mounts].concat(),
            masked: [self.resolved.masked(self, vault.known()), programs.masked].concat(),
            links: programs.links,
            reporter: Some(self.reporter.clone()),
            ..bare_spec(self.context, store, usage)
        };
        if !self.runner.capabilities().uses_image {
            spec.etc = Some(etc::copy(self, &spec, vault)?);
        }
        granted::note(store, &self.context.config, network.vault())?;
        network.note_grants_in(granted::file_of(store));
        let mut setup = network.setup()?;
        setup.files.extend(programs.files);
        if usage == Usage::LiveCopy {
            // Its programs may have changed these files since, and are using them.
            setup.files.clear();
        }
        Ok(Session::boot(
            &self.runner,
            &spec,
            setup,
            network.connection_handler(),
        )?)
    }

    /// Returns the variables of a command in the sandbox. The host's environment reaches them only
    /// through the vault, the terminal type, the locale and the locations of toolchains.
    pub fn environment(
        &self,
        network: &NetworkAccess,
        agent: Option<&Profile>,
    ) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::from_iter(self.runner.system_environment().iter().cloned());
        variables.extend(network.vault().environment());
        if let Some(profile) = agent {
            // A project's env file must not choose the agent's model, or where its requests go.
            variables.retain(|name, _| !profile.reserved_variables.contains(&name.as_str()));
        }
        let packages = format!("{}/.local/bin", ftl_sandbox::HOME);
        let toolchains = self.resolved.path.iter().map(String::as_str);
        let path: Vec<_> = [ftl_sandbox::PROGRAMS, &packages]
            .into_iter()
            .chain(toolchains)
            .chain([self.runner.system_path()])
            .chain(self.resolved.late_path.iter().map(String::as_str))
            .collect();
        let term = self
            .context
            .environment
            .get("TERM")
            .map_or("dumb", String::as_str);
        let own = [
            ("PATH", &*path.join(":")),
            ("HOME", ftl_sandbox::HOME),
            ("USER", ftl_sandbox::USER),
            ("LOGNAME", ftl_sandbox::USER),
            ("TERM", term),
        ];
        let fixed = own.into_iter().chain(PACKAGE_VARIABLES);
        locale::set(self, network.vault().known(), &mut variables);
        // An image that sets `GEM_HOME` keeps its own gems there, so its value stays.
        variables
            .entry("GEM_HOME".into())
            .or_insert(format!("{}/.local", ftl_sandbox::HOME));
        variables.extend(self.resolved.variables.clone());
        variables.extend(network.variables());
        variables.extend(fixed.map(|(name, value)| (name.into(), value.into())));
        if let Some(profile) = agent {
            variables.extend(profile.environment.clone());
        }
        variables
    }
}

/// Starts a sandbox only for listing and reading the files of a task that has ended.
pub fn inspect(context: &Context, store: &TaskStore) -> Result<Session> {
    let backend = store.describe()?.backend;
    let runner = Runner::probe(&context.config.settings.sandbox_options(Some(backend)))?;
    open_bare(context, &runner, store, Usage::Reading)
}

/// Whether the task's files are older than its patch. If its pod is still there, this fetches them.
pub fn is_behind(context: &Context, store: &TaskStore) -> Result<bool> {
    if store.is_behind() {
        inspect(context, store)?.close();
    }
    Ok(store.is_behind())
}

/// Starts a sandbox on the files of a task that has ended, with no agent, mounts or network.
pub fn open_bare(
    project: &Project,
    runner: &Runner,
    store: &TaskStore,
    usage: Usage,
) -> Result<Session> {
    damage::repair_layers(project, store)?;
    let spec = bare_spec(project, store, usage);
    Ok(Session::boot(
        runner,
        &spec,
        Setup::default(),
        Arc::new(|_, _| Box::pin(async {})),
    )?)
}

fn bare_spec<'a>(project: &Project, store: &'a TaskStore, usage: Usage) -> Spec<'a> {
    Spec {
        store,
        host_path: project.repo.root().into(),
        private: private_folders(project),
        mounts: Vec::new(),
        masked: Vec::new(),
        links: Vec::new(),
        etc: None,
        usage,
        reporter: None,
        stop: project.stop.clone(),
    }
}

/// The host folders that a sandbox must never show: the project, its git folder, FTL's home and the
/// user's home.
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
