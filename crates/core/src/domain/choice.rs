//! The sandboxes and agents that settings and flags choose between.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cluster::ClusterSettings;
pub use super::limits::Limits;
use super::vm::VmSettings;

/// The name of a sandbox back end. What each can do is stated in `ftl-sandbox`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    #[default]
    Auto,
    Bubblewrap,
    Docker,
    Kubernetes,
    Vm,
}

impl Backend {
    /// Every name, `auto` among them.
    pub fn all() -> impl Iterator<Item = Self> {
        <Self as clap::ValueEnum>::value_variants().iter().copied()
    }
}

/// How a sandbox gets the project's files: stacked from shared layers, or copied in full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Workspace {
    #[default]
    Overlay,
    Copy,
}

impl std::fmt::Display for Backend {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(out)
    }
}

/// The settings that choose and shape a sandbox.
#[derive(Clone, Debug, Default)]
pub struct SandboxOptions {
    pub backend: Backend,
    /// The user's own image to run in, instead of FTL's.
    pub image: Option<String>,
    /// The container runtime to use instead of the engine's default, such as gVisor's `runsc`.
    pub docker_runtime: Option<String>,
    pub kubernetes: ClusterSettings,
    pub vm: VmSettings,
    pub limits: Limits,
    /// The folder of all tasks, whose file system decides whether an overlay can write there.
    pub tasks_folder: Option<PathBuf>,
    /// The user's `$FTL_HOME`, in which `ftl setup` keeps what virtual machines are made of.
    pub home: Option<PathBuf>,
}

/// An agent that the `agents` setting defines.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CustomAgent {
    /// The program and its arguments, in which `{task}` and `{model}` are filled in. Without
    /// `{task}`, the task goes to stdin.
    pub command: Vec<String>,
    /// The command for a follow-up, if it differs.
    #[serde(default)]
    pub resume: Vec<String>,
    /// The variable that holds its key.
    #[serde(default)]
    pub key: Option<String>,
    /// The hosts that it may reach, and that its key may be sent to.
    #[serde(default)]
    pub hosts: Vec<String>,
    #[serde(default)]
    pub protocol: AgentProtocol,
    /// The login method to choose, for an ACP agent that must be told to use its key.
    #[serde(default)]
    pub auth_method: Option<String>,
    /// Its own variables, in which `{key}` and `{model}` are filled in.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Its own files, by their paths in the sandbox's home.
    #[serde(default)]
    pub files: BTreeMap<String, HomeFile>,
}

/// How FTL talks to a custom agent: in plain text, or by the Agent Client Protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AgentProtocol {
    #[default]
    Text,
    #[serde(alias = "ACP")]
    Acp,
}

/// A file of a custom agent: its text, in which `{key}` is filled in, or a copy of a host's file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = r#"a file must be its text, or {"from": "PATH"}"#)]
pub enum HomeFile {
    Text(String),
    Copy { from: PathBuf },
}
