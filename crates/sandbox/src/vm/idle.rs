//! The cache of idle machines, which have booted and have never seen a task.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ftl_core::domain::vm::Accelerator;

use super::hardware::{self, Hardware, OTHER_WAYS};
use super::qemu::Machine;
use super::{ProbedVm, Result, initramfs};
use crate::{SandboxError, folder, unavailable};

/// How many are kept. There is one for each image, memory limit and number of processors.
const KEPT: usize = 4;
/// One that was used this recently is kept besides, since a task may be about to resume it.
const GRACE: Duration = Duration::from_secs(60);
const LOCK_INTERVAL: Duration = Duration::from_millis(20);

/// The folder of a saved machine.
pub struct Idle {
    pub folder: PathBuf,
    /// Whether it was saved just now.
    pub is_new: bool,
}

/// Returns the saved machine, and boots one if there is none.
pub async fn find_or_boot(vm: &ProbedVm) -> Result<Idle> {
    let folder = folder_of(vm);
    if let Ok(found) = File::open(&folder) {
        let _ = found.set_modified(SystemTime::now());
        let is_new = false;
        return Ok(Idle { folder, is_new });
    }
    // Tasks that start together wait for one boot.
    let _lock = lock_cache(vm).await?;
    let is_new = !folder.exists();
    if is_new {
        boot_and_save(vm, &folder).await?;
    }
    Ok(Idle { folder, is_new })
}

/// Boots a machine even if one is saved, and saves it in the other's place.
pub async fn boot_anew(vm: &ProbedVm) -> Result<Idle> {
    let folder = folder_of(vm);
    let _lock = lock_cache(vm).await?;
    boot_and_save(vm, &folder).await?;
    let is_new = true;
    Ok(Idle { folder, is_new })
}

fn folder_of(vm: &ProbedVm) -> PathBuf {
    vm.installed.folder.machines().join(vm.hardware.key())
}

async fn lock_cache(vm: &ProbedVm) -> Result<File> {
    let cache = vm.installed.folder.machines();
    let lock = async {
        fs::create_dir_all(&cache)?;
        let lock = File::open(&cache)?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_INTERVAL).await,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    };
    lock.await.map_err(SandboxError::storage(&cache))
}

async fn boot_and_save(vm: &ProbedVm, target: &Path) -> Result<()> {
    tracing::debug!("booting a virtual machine");
    let hardware = &vm.hardware;
    let cache = vm.installed.folder.machines();
    let not_stored = || SandboxError::storage(&cache);
    remove_old(&cache);
    let draft = tempfile::tempdir_in(&cache).map_err(not_stored())?;
    let initramfs = draft.path().join("initramfs");
    initramfs::write(&hardware.guest, &hardware.kernel, &initramfs).map_err(not_stored())?;

    let (mut machine, mut ports) = Machine::boot(hardware, &initramfs)?;
    if let Err(error) = ports.control.await_boot(hardware.boot_deadline()).await {
        return Err(explain_no_boot(
            hardware,
            &error,
            &machine.last_words().await,
        ));
    }
    machine.pause().await?;
    machine.save(draft.path()).await?;
    let publish = || {
        fs::remove_file(&initramfs)?;
        folder::remove(target)?;
        fs::set_permissions(draft.path(), fs::metadata(&cache)?.permissions())?;
        fs::rename(draft.path(), target)
    };
    publish().map_err(not_stored())
}

fn explain_no_boot(hardware: &Hardware, error: &SandboxError, last_words: &str) -> SandboxError {
    let under = hardware::title_of(hardware.accelerator);
    let what = match error {
        SandboxError::Channel(error) if error.kind() == io::ErrorKind::TimedOut => {
            format!("in {} s", hardware.boot_deadline().as_secs())
        }
        _ => "and has ended".into(),
    };
    let has_run = last_words.contains("ftl guest:") || last_words.contains("Kernel panic");
    let fix = match hardware.accelerator {
        _ if last_words.contains("bwrap:") => {
            "QEMU runs inside bubblewrap, which needs user namespaces (see docs/sandbox.md)".into()
        }
        Accelerator::Kvm | Accelerator::Hvf if !has_run => format!(
            "{under} opens but does not work here, as inside many other virtual machines: \
             {OTHER_WAYS}"
        ),
        _ => "if you have set `vm.kernel`, see what it needs in docs/vm.md; \
              otherwise run `ftl setup --sandbox vm --rebuild`"
            .to_owned(),
    };
    let problem = format!("the virtual machine did not boot under {under} {what}{last_words}");
    unavailable(problem, fix)
}

/// Makes room for one more, by removing those that were used longest ago.
fn remove_old(cache: &Path) {
    let dated = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
    let entries = fs::read_dir(cache).into_iter().flatten().flatten();
    let mut saved = Vec::from_iter(entries.filter_map(dated));
    saved.sort();
    for (used, old) in saved.iter().rev().skip(KEPT - 1) {
        if used.elapsed().is_ok_and(|age| age > GRACE) {
            let _ = folder::remove(old);
        }
    }
}
