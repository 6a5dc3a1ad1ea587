//! The settings, once their layers are merged.

use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use ftl_core::domain::budget::{Budget, Price};
use ftl_core::domain::choice::{Backend, CustomAgent, Limits, SandboxOptions, Workspace};
use ftl_core::domain::cluster::ClusterSettings;
use ftl_core::domain::limits::Retention;
use ftl_core::domain::service::Service;
use ftl_core::domain::vm::VmSettings;
use ftl_core::trusted::gate::Policy;
use ftl_core::trusted::proxy::NetworkSettings;
use ftl_core::trusted::secrets::SecretSetting;

use super::home::Home;

const DEFAULT_TIMEOUT: NonZeroU64 = NonZeroU64::new(3600).unwrap();

/// Every setting, under its key in the settings files. `docs/settings.md` describes each.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub agent: String,
    pub agents: BTreeMap<String, CustomAgent>,
    /// The agent's model for a new task. If unset or empty, the agent chooses.
    pub model: Option<String>,
    /// More arguments for the agent's program.
    pub agent_args: Vec<String>,
    /// Whether the sandbox gets the user's own instructions and skills for the agent.
    pub instructions: bool,
    /// Whether it gets their whole set-up for the agent. If unset, a task says that it does not.
    pub bring_setup: Option<bool>,
    /// Whether an agent is told about its sandbox.
    pub briefing: bool,
    /// The agent's time limit, in seconds.
    pub timeout: NonZeroU64,
    pub sandbox: Backend,
    pub workspace: Workspace,
    pub image: Option<String>,
    pub docker_runtime: Option<String>,
    pub kubernetes: ClusterSettings,
    pub vm: VmSettings,
    pub limits: Limits,
    pub keep: Retention,
    /// How many turns may run at once on this machine. Further ones are queued.
    pub max_running: Option<NonZeroUsize>,
    /// The command that runs on the host when a task ends or waits.
    pub notify: Vec<String>,
    pub budget: Budget,
    /// The prices of models, besides those that FTL knows.
    pub prices: BTreeMap<String, Price>,
    pub services: BTreeMap<String, Service>,
    setup: String,
    test: String,
    pub share: Vec<PathBuf>,
    pub mounts: Vec<PathBuf>,
    pub shadow_env: Vec<String>,
    pub agent_env: Vec<String>,
    /// Whether the values in the project's env files are also put in the sandbox's environment.
    pub export_env: bool,
    pub secrets: BTreeMap<String, SecretSetting>,
    pub network: NetworkSettings,
    pub policy: Policy,
    /// The tester's model. If unset, FTL picks one by the API keys that it has. Empty turns it off.
    pub tester: Option<String>,
    /// The reviewer's model. Unset and empty mean the same as for `tester`.
    pub reviewer: Option<String>,
    pub planner: Option<String>,
    /// The model that answers questions in a review. The key's name comes from the Python FTL.
    pub planner_model: Option<String>,
    pub language: Option<String>,
    /// The language of each folder that differs from the project's.
    pub language_overrides: BTreeMap<String, String>,
    /// How many commits of the current branch the sandbox gets.
    pub history: u32,
    pub snapshot_backend: SnapshotBackend,
    pub s3_bucket: Option<String>,
    pub secrets_manager_prefix: Option<String>,
    pub guardrail_id: Option<String>,
    pub guardrail_version: Option<String>,
    pub cloudwatch_log_group: Option<String>,
    pub dynamodb_table: Option<String>,
}

/// Where snapshots are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SnapshotBackend {
    #[default]
    Local,
    S3,
}

impl Settings {
    /// The `setup` command, if any. An empty one turns off the command from an earlier layer.
    pub fn setup(&self) -> Option<&str> {
        Some(self.setup.trim()).filter(|command| !command.is_empty())
    }

    /// The `test` command, if any. An empty one turns off the command from an earlier layer.
    pub fn test(&self) -> Option<&str> {
        Some(self.test.trim()).filter(|command| !command.is_empty())
    }

    pub fn brings_setup(&self) -> bool {
        self.bring_setup == Some(true)
    }

    /// The options for a sandbox. `flag` overrides the `sandbox` setting: it is `--sandbox`, or the
    /// back end that a task already has.
    pub fn sandbox_options(&self, flag: Option<Backend>) -> SandboxOptions {
        let has_image_service = self.services.values().any(|one| one.image().is_some());
        let home = Home::locate().ok();
        SandboxOptions {
            backend: match flag.unwrap_or(self.sandbox) {
                Backend::Auto if has_image_service => Backend::Docker,
                wanted => wanted,
            },
            image: self.image.clone(),
            docker_runtime: self.docker_runtime.clone(),
            kubernetes: self.kubernetes.clone(),
            vm: self.vm.clone(),
            limits: self.limits.clone(),
            tasks_folder: home.as_ref().map(Home::tasks),
            home: home.map(|home| home.path().into()),
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            agent: "claude-code".into(),
            agents: BTreeMap::new(),
            model: None,
            agent_args: Vec::new(),
            instructions: false,
            bring_setup: None,
            briefing: true,
            timeout: DEFAULT_TIMEOUT,
            sandbox: Backend::default(),
            workspace: Workspace::default(),
            image: None,
            docker_runtime: None,
            kubernetes: ClusterSettings::default(),
            vm: VmSettings::default(),
            limits: Limits::default(),
            keep: Retention::default(),
            max_running: None,
            notify: Vec::new(),
            budget: Budget::default(),
            prices: BTreeMap::new(),
            services: BTreeMap::new(),
            setup: String::new(),
            test: String::new(),
            share: Vec::new(),
            mounts: Vec::new(),
            shadow_env: Vec::new(),
            agent_env: Vec::new(),
            export_env: true,
            secrets: BTreeMap::new(),
            network: NetworkSettings::default(),
            policy: Policy::default(),
            tester: None,
            reviewer: None,
            planner: None,
            planner_model: None,
            language: None,
            language_overrides: BTreeMap::new(),
            history: 0,
            snapshot_backend: SnapshotBackend::default(),
            s3_bucket: None,
            secrets_manager_prefix: None,
            guardrail_id: None,
            guardrail_version: None,
            cloudwatch_log_group: None,
            dynamodb_table: None,
        }
    }
}
