//! Starts a task's machine, from a saved idle one or from a live copy.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::time::timeout;

use ftl_core::domain::choice::Workspace;
use ftl_guest::protocol::GuestLimits;
use ftl_guest::vm::{Layout, Order, skip_past};

use super::control::Control;
use super::disks::Disks;
use super::qemu::{Machine, Ports, TaskFiles};
use super::running::{KEY_FILE, RunningMachine};
use super::{ProbedVm, Result, idle};
use crate::backend::Started;
use crate::host_path::can_mount_at;
use crate::{SandboxError, Spec, Usage, folder, limits, unavailable};

const CHANNEL_PATIENCE: Duration = Duration::from_secs(60);

pub async fn start(vm: &ProbedVm, spec: &Spec<'_>) -> Result<Started> {
    if let Some(mount) = spec.mounts.first() {
        let path = mount.host.display();
        return Err(unavailable(
            format!("{path} cannot be mounted in a virtual machine, which shares no folder"),
            "put those files in the image and drop the mount, or list them in `share`",
        ));
    }
    let disks = Disks::in_task_folder(&spec.store.path(""));
    let (mut machine, mut ports) = match spec.usage {
        Usage::LiveCopy => resume_copy(vm, spec, &disks).await?,
        _ => resume_idle(vm, spec, &disks).await?,
    };
    let marker = random()?;
    let mut channel = BufReader::new(ports.channel);
    let open_channel = async {
        let limits = GuestLimits {
            has_own_count: true,
            ..limits::without_cgroups(&vm.limits)
        };
        ports
            .control
            .give(Order::OpenChannel(marker, limits))
            .await?;
        ports.control.give(Order::Thaw).await?;
        let skipped = timeout(CHANNEL_PATIENCE, skip_past(marker, &mut channel)).await;
        skipped.map_err(io::Error::from)??;
        Ok(channel.write_all(&marker).await?)
    };
    if let Err(error) = open_channel.await {
        return Err(explain(error, &mut machine).await);
    }
    let running = RunningMachine::new(vm, spec, machine, ports.control, disks);
    Ok((Box::new(channel), Box::new(running)))
}

async fn resume_idle(vm: &ProbedVm, spec: &Spec<'_>, disks: &Disks) -> Result<(Machine, Ports)> {
    let description = spec.store.describe()?;
    let layers = [&description.layers[..], &description.home_layers].concat();
    let created = disks.create_missing(&vm.installed.empty_disk()?);
    created.map_err(SandboxError::storage(disks.folder()))?;
    disks.link_layers(&layers)?;

    let saved = idle::find_or_boot(vm).await?;
    let (mut machine, mut ports) = match resume(vm, spec, disks, &saved.folder).await {
        // The saved machine may be damaged, or the host may have changed since.
        Err(_) if !saved.is_new => {
            resume(vm, spec, disks, &idle::boot_anew(vm).await?.folder).await
        }
        resumed => resumed,
    }?;

    let mut sizes = disks.layer_sizes();
    let host_path = Some(&spec.host_path).filter(|path| can_mount_at(path));
    let cpus = vm.limits.cpus.map(|cpus| cpus.billionths().unsigned_abs());
    let layout = Layout {
        home_layers: sizes.split_off(description.layers.len().min(sizes.len())),
        layers: sizes,
        is_copy: description.workspace == Workspace::Copy,
        host_path: host_path.map(|path| Bytes::copy_from_slice(path.as_os_str().as_bytes())),
        cpu_time: cpus.map(Duration::from_nanos),
    };
    if let Err(error) = ports.control.give(Order::Start(layout)).await {
        disks.forget_images(&layers);
        return Err(explain(error, &mut machine).await);
    }
    Ok((machine, ports))
}

async fn resume_copy(vm: &ProbedVm, spec: &Spec<'_>, disks: &Disks) -> Result<(Machine, Ports)> {
    let saved = disks.saved_machine();
    if fs::read_to_string(saved.join(KEY_FILE)).ok() != Some(vm.hardware.key()) {
        return Err(unavailable(
            "the task runs on another kind of machine than a copy would get",
            "its image, `vm` and `limits` must be as they were when its turn started",
        ));
    }
    let resumed = resume(vm, spec, disks, &saved).await;
    let _ = folder::remove(&saved);
    resumed
}

/// Resumes the machine in the folder `saved`, and makes it differ from its other copies.
async fn resume(
    vm: &ProbedVm,
    spec: &Spec<'_>,
    disks: &Disks,
    saved: &Path,
) -> Result<(Machine, Ports)> {
    let files = TaskFiles {
        disks,
        lock: disks.lock().await?,
        usage: spec.usage,
        private: &spec.private,
    };
    let (mut machine, mut ports) = Machine::load(&vm.hardware, files, saved)?;
    let wake = async {
        machine.resume_saved(saved).await?;
        renew(&mut ports.control).await
    };
    match wake.await {
        Ok(()) => Ok((machine, ports)),
        Err(error) => Err(explain(error, &mut machine).await),
    }
}

/// Gives a machine the present time, and new random numbers and ids.
async fn renew(control: &mut Control) -> Result<()> {
    let seed = random()?;
    control.give(Order::Renew(seed)).await?;
    control.set_clock().await
}

async fn explain(error: SandboxError, machine: &mut Machine) -> SandboxError {
    let cause = match error {
        SandboxError::Guest(text) => text,
        SandboxError::Channel(error) => error.to_string(),
        other => return other,
    };
    no_start(&format!("({cause}){}", machine.last_words().await))
}

/// Returns the error for a machine that has booted before, and now fails with these `details`.
pub fn no_start(details: &str) -> SandboxError {
    let fix = if details.contains("No space left") || details.contains("I/O error") {
        "FTL's disk may be full; `ftl gc` and `ftl snapshots clean` make room"
    } else {
        "try again; `ftl doctor --sandbox vm` tests the machine"
    };
    unavailable(format!("the virtual machine did not start {details}"), fix)
}

fn random<const LENGTH: usize>() -> io::Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}
