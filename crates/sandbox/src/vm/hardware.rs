//! What a machine is made of. A saved machine can only be resumed on the same.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ftl_core::domain::choice::Limits;
use ftl_core::domain::vm::Accelerator;

use super::Result;
use super::installed::{Installed, RUN_SETUP};
use super::qemu::Qemu;
use crate::owner::short_digest;
use crate::{SandboxError, limits, unavailable};

pub const KVM_DEVICE: &str = "/dev/kvm";
pub const OTHER_WAYS: &str = "use another sandbox, or to try it out, set `vm.accel` to \"tcg\" for \
    emulation, which is slow and is not a security boundary";
/// The memory that the kernel and the guest get beyond the limit, besides a share for page tables.
const EXTRA_MEMORY_MIB: u64 = 192;
const MAX_PROCESSORS: u64 = 64;
const BILLION: u64 = 1_000_000_000;

/// One kind of machine.
#[derive(Debug)]
pub struct Hardware {
    pub qemu: Qemu,
    /// Never `Auto`.
    pub accelerator: Accelerator,
    pub memory_mib: u64,
    pub processors: u64,
    pub kernel: PathBuf,
    pub guest: PathBuf,
    pub root: PathBuf,
}

impl Hardware {
    pub fn new(
        installed: &Installed,
        accelerator: Accelerator,
        own_kernel: Option<&Path>,
        limits: &Limits,
    ) -> Result<Self> {
        let kernel = match own_kernel {
            Some(kernel) => check_kernel(kernel)?,
            None => installed
                .kernel()
                .ok_or_else(|| unavailable("the virtual machine lacks its kernel", RUN_SETUP))?,
        };
        let available = std::thread::available_parallelism().map_or(1, |count| count.get() as u64);
        let processors = match limits.cpus {
            Some(cpus) => cpus.billionths().unsigned_abs().div_ceil(BILLION),
            // Emulated processors spend much of their time waiting for one another.
            None if accelerator == Accelerator::Tcg => 1,
            None => available,
        };
        let limit_mib = limits::memory(limits)
            .bytes()
            .unsigned_abs()
            .div_ceil(1 << 20);
        Ok(Self {
            qemu: Qemu::find(&installed.parts)?,
            accelerator,
            memory_mib: limit_mib + limit_mib / 32 + EXTRA_MEMORY_MIB,
            processors: processors.min(available).min(MAX_PROCESSORS),
            kernel,
            guest: installed.folder.guest(),
            root: installed.folder.root(&installed.image.id),
        })
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_mib << 20
    }

    pub fn is_emulated(&self) -> bool {
        self.accelerator == Accelerator::Tcg
    }

    /// How long a boot may take. A hypervisor that does not work may simply never run the kernel.
    pub fn boot_deadline(&self) -> Duration {
        Duration::from_secs(if self.is_emulated() { 120 } else { 20 })
    }

    /// A digest of all that a saved machine depends on, which includes the host's processor.
    pub fn key(&self) -> String {
        let stamp = |file: &Path| {
            let metadata = fs::metadata(file).ok()?;
            Some((metadata.len(), metadata.mtime(), metadata.mtime_nsec()))
        };
        let files = [&self.qemu.file(), &self.kernel, &self.guest, &self.root];
        let stamps = files.map(|file| stamp(file));
        let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let is_lasting = |line: &&str| {
            ["model", "flags", "Features"]
                .iter()
                .any(|key| line.starts_with(key))
        };
        let first = processors.lines().take_while(|line| !line.is_empty());
        let processor = String::from_iter(first.filter(is_lasting));
        let system = rustix::system::uname();
        let described = format!("{self:?} {stamps:?} {processor} {:?}", system.version());
        short_digest(&[described.as_bytes()])
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let kernel = self.kernel.file_name().unwrap_or_default().display();
        let accelerator = title_of(self.accelerator);
        write!(out, "{} under {accelerator}, kernel {kernel}", self.qemu)
    }
}

/// Returns the accelerator that `$FTL_VM_ACCEL` or else the `setting` asks for. Fails if this system
/// plainly lacks it, but only a boot can show that it works.
pub fn choose_accelerator(setting: Accelerator) -> Result<Accelerator> {
    let wanted = match std::env::var_os("FTL_VM_ACCEL").filter(|name| !name.is_empty()) {
        None => setting,
        Some(name) => {
            Accelerator::named(&name.to_string_lossy()).ok_or_else(|| SandboxError::BadSetting {
                problem: "FTL_VM_ACCEL is not the name of an accelerator".into(),
                fix: "set it to auto, kvm, hvf or tcg".into(),
            })?
        }
    };
    let native = if cfg!(target_os = "macos") {
        Accelerator::Hvf
    } else {
        Accelerator::Kvm
    };
    if wanted == Accelerator::Tcg {
        return Ok(wanted);
    }
    if ![Accelerator::Auto, native].contains(&wanted) {
        let problem = format!("this system does not have {}", title_of(wanted));
        return Err(unavailable(problem, "set `vm.accel` to \"auto\""));
    }
    if native == Accelerator::Kvm
        && let Err(error) = File::options().read(true).write(true).open(KVM_DEVICE)
    {
        let fix = if error.kind() == std::io::ErrorKind::PermissionDenied {
            "join the `kvm` group (`sudo usermod -aG kvm $USER`) and log in again"
        } else {
            "turn on virtualization in the firmware, or nested virtualization for this machine"
        };
        return Err(unavailable(
            format!("a virtual machine needs KVM, and {KVM_DEVICE} does not open: {error}"),
            format!("{fix}; or {OTHER_WAYS}"),
        ));
    }
    Ok(native)
}

pub fn title_of(accelerator: Accelerator) -> &'static str {
    match accelerator {
        Accelerator::Auto => "this system's hypervisor",
        Accelerator::Kvm => "KVM",
        Accelerator::Hvf => "Apple's hypervisor",
        Accelerator::Tcg => "emulation",
    }
}

/// Returns the real path of the user's kernel, whose name tells where its modules are.
fn check_kernel(kernel: &Path) -> Result<PathBuf> {
    let check = || {
        if !fs::metadata(kernel)?.is_file() {
            return Err(std::io::Error::other("it is not a file"));
        }
        File::open(kernel)?;
        kernel.canonicalize()
    };
    check().map_err(|error| {
        unavailable(
            format!("cannot read the kernel {}: {error}", kernel.display()),
            "correct `vm.kernel`, or remove it to use the kernel that `ftl setup` fetches",
        )
    })
}
