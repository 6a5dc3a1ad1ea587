//! Starts a task's machine, from a saved idle one or from a live copy.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::time::timeout;

use ftl_core::domain::choice::Workspace;
use ftl_guest::protocol::GuestLimits;
use ftl_guest::vm::{Layout, Order, skip_past};

use super::disks::Disks;
use super::layer_images::LayerImages;
use super::qemu::{Machine, Ports, Saved, TaskFiles};
use super::running::RunningMachine;
use super::{ProbedVm, Result, idle};
use crate::backend::Started;
use crate::host_path::can_mount_at;
use crate::{SandboxError, Spec, Usage, limits, unavailable};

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
    let files = TaskFiles {
        disks: &disks,
        lock: &disks.lock().await?,
        usage: spec.usage,
        private: &spec.private,
    };
    let (mut machine, mut ports) = match spec.usage {
        Usage::LiveCopy => resume_copy(vm, files).await?,
        _ => start_on_layers(vm, spec, files).await?,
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
    let running = RunningMachine::new(vm, spec, machine, ports.control, disks.clone());
    Ok((Box::new(channel), Box::new(running)))
}

async fn start_on_layers(
    vm: &ProbedVm,
    spec: &Spec<'_>,
    files: TaskFiles<'_>,
) -> Result<(Machine, Ports)> {
    let description = spec.store.describe()?;
    let disks = files.disks;
    let created = disks.create_missing(&vm.installed.empty_disk()?);
    created.map_err(SandboxError::storage(disks.folder()))?;
    let images = LayerImages::of(&description, disks);
    let (layers, home_layers) = images.counts();
    let host_path = Some(&spec.host_path).filter(|path| can_mount_at(path));
    let cpus = vm.limits.cpus.map(|cpus| cpus.billionths().unsigned_abs());
    let layout = Layout {
        layers,
        home_layers,
        is_copy: description.workspace == Workspace::Copy,
        host_path: host_path.map(|path| Bytes::copy_from_slice(path.as_os_str().as_bytes())),
        cpu_time: cpus.map(Duration::from_nanos),
    };
    let mut has_new_images = false;
    loop {
        images.link(disks)?;
        let (mut machine, mut ports) = resume_idle(vm, files).await?;
        match ports.control.give(Order::Start(layout.clone())).await {
            Ok(()) => return Ok((machine, ports)),
            // An image is damaged.
            Err(SandboxError::Guest(text)) if text.contains("squashfs") && !has_new_images => {
                machine.end().await;
                images.forget();
                has_new_images = true;
            }
            Err(error) => return Err(explain(error, &mut machine).await),
        }
    }
}

async fn resume_idle(vm: &ProbedVm, files: TaskFiles<'_>) -> Result<(Machine, Ports)> {
    let Some(saved) = idle::find(vm) else {
        return resume(vm, files, &idle::boot_once(vm).await?).await;
    };
    match resume(vm, files, &saved).await {
        // The saved machine may be damaged, or the host may have changed since.
        Err(_) => resume(vm, files, &idle::boot_anew(vm).await?).await,
        resumed => resumed,
    }
}

async fn resume_copy(vm: &ProbedVm, files: TaskFiles<'_>) -> Result<(Machine, Ports)> {
    let path = files.disks.saved_machine(&vm.key_for_copies());
    let file = File::open(&path).map_err(|_| {
        unavailable(
            "the task runs on another kind of machine than a copy would get",
            "its image, `vm` and `limits` must be as they were when its turn started",
        )
    })?;
    let saved = fs::remove_file(&path).and_then(|()| Saved::read(file, &vm.hardware));
    resume(vm, files, &saved.map_err(SandboxError::storage(path))?).await
}

/// Resumes the `saved` machine, and makes it differ from its other copies.
async fn resume(vm: &ProbedVm, files: TaskFiles<'_>, saved: &Saved) -> Result<(Machine, Ports)> {
    let (mut machine, mut ports) = Machine::load(&vm.hardware, files, saved)?;
    let wake = async {
        machine.resume(saved).await?;
        ports.control.give(Order::Renew(random()?)).await?;
        ports.control.set_clock().await
    };
    match wake.await {
        Ok(()) => Ok((machine, ports)),
        Err(error) => Err(explain(error, &mut machine).await),
    }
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
