//! The cache of idle machines, which have booted and have never seen a task.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::hardware::{self, Hardware, OTHER_WAYS};
use super::qemu::{self, Culprit, Machine, Saved};
use super::{ProbedVm, Result, disks, initramfs, sparse};
use crate::{SandboxError, unavailable};

/// How many are kept. There is one for each image, memory limit and number of processors.
const KEPT: usize = 4;
/// `ftl gc` removes one that no task has used for this long.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
const DRAFT: &str = "draft";

/// Returns the saved machine, if there is one.
pub fn find(vm: &ProbedVm) -> Option<Saved> {
    let file = File::open(file_of(vm)).ok()?;
    let _ = file.set_modified(SystemTime::now());
    Saved::read(file, &vm.hardware).ok()
}

/// Boots a machine and saves it, unless another task has just done that.
pub async fn boot_once(vm: &ProbedVm) -> Result<Saved> {
    let lock = lock_cache(vm).await;
    match find(vm) {
        Some(saved) => Ok(saved),
        None => boot_and_keep(vm, lock).await,
    }
}

/// Boots a machine even if one is saved, and saves it in the other's place.
pub async fn boot_anew(vm: &ProbedVm) -> Result<Saved> {
    boot_and_keep(vm, lock_cache(vm).await).await
}

fn file_of(vm: &ProbedVm) -> PathBuf {
    vm.installed.folder.machines().join(vm.hardware.key())
}

/// Makes tasks that start together wait for one boot.
async fn lock_cache(vm: &ProbedVm) -> io::Result<File> {
    let cache = vm.installed.folder.machines();
    fs::create_dir_all(&cache)?;
    disks::lock_within(File::open(cache)?, vm.hardware.boot_deadline()).await
}

async fn boot_and_keep(vm: &ProbedVm, lock: io::Result<File>) -> Result<Saved> {
    let saved = boot(&vm.hardware).await?;
    let cache = vm.installed.folder.machines();
    let draft = cache.join(DRAFT);
    let keep = |_lock| {
        let _ = fs::remove_file(&draft);
        for (_, old) in by_last_use(&cache).iter().skip(KEPT - 1) {
            let _ = fs::remove_file(old);
        }
        let file = File::create_new(&draft)?;
        // A machine with half of its memory might seem to work.
        let written = saved.write(&file).and_then(|()| file.sync_data());
        let kept = written.and_then(|()| fs::rename(&draft, file_of(vm)));
        kept.inspect_err(|_| drop(fs::remove_file(&draft)))
    };
    // On a full disk, a task's work must still be read. The next task then boots again.
    if let Err(error) = lock.and_then(keep) {
        tracing::debug!(%error, "the idle machine is not kept");
    }
    Ok(saved)
}

async fn boot(hardware: &Hardware) -> Result<Saved> {
    tracing::debug!("booting a virtual machine");
    let initramfs = sparse::anonymous()?;
    initramfs::write(&hardware.guest, &hardware.kernel, &initramfs)
        .map_err(|error| explain_no_boot(hardware, false, &format!(": {error}")))?;
    let (mut machine, mut ports) = Machine::boot(hardware, &initramfs)?;
    let boot = async {
        ports.control.await_boot(hardware.boot_deadline()).await?;
        machine.pause().await?;
        machine.save().await
    };
    let error = match boot.await {
        Ok(saved) => return Ok(saved),
        Err(SandboxError::Channel(error)) => error,
        Err(other) => return Err(other),
    };
    let is_late = error.kind() == io::ErrorKind::TimedOut;
    let cause = match error.kind() {
        io::ErrorKind::TimedOut => format!(" in {} s", hardware.boot_deadline().as_secs()),
        io::ErrorKind::Other => format!(": {error}"),
        _ => String::new(),
    };
    let details = cause + &machine.last_words().await;
    Err(explain_no_boot(hardware, is_late, &details))
}

fn explain_no_boot(hardware: &Hardware, is_late: bool, details: &str) -> SandboxError {
    let under = hardware::title_of(hardware.accelerator);
    let culprit = qemu::culprit_in(details).or(is_late.then_some(Culprit::Hypervisor));
    let fix = match culprit {
        Some(Culprit::Confinement) => {
            "QEMU runs inside bubblewrap, which `ftl doctor --sandbox bubblewrap` tests".into()
        }
        Some(Culprit::Hypervisor) if !hardware.is_emulated() => format!(
            "{under} opens but does not work here, as inside many other virtual machines: \
             {OTHER_WAYS}"
        ),
        _ => "docs/vm.md says what QEMU and a `vm.kernel` need; \
              `ftl setup --sandbox vm --rebuild` fetches FTL's own again"
            .to_owned(),
    };
    unavailable(
        format!("the virtual machine ({hardware}) did not boot{details}"),
        fix,
    )
}

/// Removes the machines in `cache` that have long been unused, and returns how many.
pub fn remove_unused(cache: &Path) -> usize {
    let is_old = |used: &SystemTime| used.elapsed().is_ok_and(|age| age > KEPT_FOR);
    let saved = by_last_use(cache).into_iter();
    saved
        .filter(|(used, file)| is_old(used) && fs::remove_file(file).is_ok())
        .count()
}

/// Lists the saved machines with the time of their last use, latest first.
fn by_last_use(cache: &Path) -> Vec<(SystemTime, PathBuf)> {
    let dated = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
    let entries = fs::read_dir(cache).into_iter().flatten().flatten();
    let mut saved = Vec::from_iter(entries.filter_map(dated));
    saved.sort_by(|one, other| other.cmp(one));
    saved
}
