//! The back end that runs each sandbox as a virtual machine, with no network device and no shared
//! folder.
//!
//! A machine boots once and is saved while it is idle. Each sandbox resumes a copy of that, and
//! gives it the task's disks. All that is particular to QEMU is in [`qemu`].

mod control;
mod disks;
mod hardware;
mod idle;
mod initramfs;
mod install;
mod installed;
mod layer_images;
mod qemu;
mod room;
mod running;
mod sparse;
mod squashfs;
mod start;

use std::path::Path;

use futures_util::future::LocalBoxFuture;

use ftl_core::domain::choice::{Backend, Limits, SandboxOptions};
use ftl_core::runtime::block_on;

use self::hardware::Hardware;
use self::installed::Installed;
use crate::backend::{ProbedBackend, SandboxBackend, Started};
use crate::docker::{Docker, image};
use crate::owner::short_digest;
use crate::storage::Storage;
use crate::{BuildOptions, BuildProgress, Capabilities, SandboxError, Spec, limits, unavailable};

type Result<T> = std::result::Result<T, SandboxError>;

const EMULATION_WARNING: &str = "the virtual machine is emulated, which is slow, and is not a \
    security boundary (see docs/vm.md)";

/// The back end that runs each sandbox as a virtual machine.
pub struct Vm;

impl SandboxBackend for Vm {
    fn name(&self) -> Backend {
        Backend::Vm
    }

    fn title(&self) -> &'static str {
        "the virtual machine"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            uses_image: true,
            has_overlay: true,
            has_host_mounts: false,
            has_cpu_limit: true,
            has_runtime_choice: false,
            stores_on_host: false,
            runs_service_images: false,
            keeps_checkpoints: false,
            is_virtual_machine: true,
        }
    }

    fn storage(&self) -> &'static dyn Storage {
        &disks::DiskStorage
    }

    fn probe(&self, options: &SandboxOptions, _: Option<&Path>) -> Result<Box<dyn ProbedBackend>> {
        Ok(Box::new(ProbedVm::new(options)?))
    }

    fn check_installed(&self, options: &SandboxOptions) -> Result<String> {
        let accelerator = hardware::choose_accelerator(options.vm.accel)?;
        qemu::find_bubblewrap()?;
        let engine = Docker
            .check_installed(options)
            .map_err(|error| match error {
                SandboxError::Unavailable { problem, fix } => unavailable(
                    format!("a virtual machine's image is built with Docker, but {problem}"),
                    fix,
                ),
                other => other,
            })?;
        let title = hardware::title_of(accelerator);
        Ok(format!(
            "a virtual machine under {title}, built with {engine}"
        ))
    }

    fn build_images(
        &self,
        options: &SandboxOptions,
        build: &BuildOptions,
        report: &mut dyn FnMut(BuildProgress),
    ) -> Result<()> {
        install::install(options, build, report)?;
        // Only a boot shows that the hypervisor works.
        let probed = ProbedVm::new(options)?;
        let found = probed.diagnose()?;
        report(BuildProgress::NextStep(&format!("It boots: {found}.")));
        Ok(())
    }
}

/// All that a machine is made of, which `ftl setup` has put in place.
struct ProbedVm {
    installed: Installed,
    hardware: Hardware,
    limits: Limits,
}

impl ProbedVm {
    /// A digest of all that a live copy must have in common with its original.
    fn key_for_copies(&self) -> String {
        let limits = format!("{:?}", self.limits);
        short_digest(&[self.hardware.key().as_bytes(), limits.as_bytes()])
    }

    fn new(options: &SandboxOptions) -> Result<Self> {
        let accelerator = hardware::choose_accelerator(options.vm.accel)?;
        let installed = Installed::find(options)?;
        let limits = limits::of_virtual_machine(&options.limits);
        let kernel = options.vm.kernel.as_deref();
        Ok(Self {
            hardware: Hardware::new(&installed, accelerator, kernel, &limits)?,
            installed,
            limits,
        })
    }
}

impl ProbedBackend for ProbedVm {
    fn capabilities(&self) -> Capabilities {
        Vm.capabilities()
    }

    fn warning(&self) -> Option<&str> {
        self.hardware.is_emulated().then_some(EMULATION_WARNING)
    }

    fn diagnose(&self) -> Result<String> {
        block_on(idle::boot_anew(self))??;
        let mut found = format!("{}, image {}", self.hardware, self.installed.image.name);
        found.extend(self.warning().map(|warning| format!("; {warning}")));
        Ok(found)
    }

    fn system_id(&self) -> String {
        self.installed.image.id.clone()
    }

    fn system_path(&self) -> &str {
        image::path_in(self.system_environment())
    }

    fn system_environment(&self) -> &[(String, String)] {
        &self.installed.image.environment
    }

    fn uses_ftls_image(&self) -> bool {
        image::is_ours(&self.installed.image.name)
    }

    fn start<'a>(&'a self, spec: &'a Spec<'a>) -> LocalBoxFuture<'a, Result<Started>> {
        Box::pin(async move {
            let started = spec.stop.run_until_cancelled(start::start(self, spec));
            started.await.unwrap_or(Err(SandboxError::Stopped))
        })
    }
}
