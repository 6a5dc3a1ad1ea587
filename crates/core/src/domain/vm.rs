//! The `vm` setting.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// How a task's virtual machine is run. `docs/vm.md` describes each key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct VmSettings {
    /// A kernel to use instead of the one that `ftl setup` fetches.
    pub kernel: Option<PathBuf>,
    pub accel: Accelerator,
}

/// What runs a machine's processors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Accelerator {
    /// This system's hypervisor. It never means emulation.
    #[default]
    Auto,
    /// Linux's hypervisor.
    #[serde(alias = "KVM")]
    Kvm,
    /// Apple's hypervisor.
    #[serde(alias = "HVF")]
    Hvf,
    /// QEMU's emulation.
    #[serde(alias = "TCG")]
    Tcg,
}

impl Accelerator {
    /// Reads a name in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        clap::ValueEnum::from_str(name.trim(), true).ok()
    }
}
