//! All that is particular to QEMU: finding it, starting it confined, and saving and resuming it.
//!
//! Another hypervisor would offer the same as [`Machine`].

mod command_line;
mod jail;
mod monitor;
mod process;
mod saved;

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::{Path, PathBuf};

use tokio::net::UnixStream;

use self::command_line::CommandLine;
use self::monitor::Monitor;
use self::process::Process;
use super::control::Control;
use super::disks::Disks;
use super::hardware::Hardware;
use super::installed::RUN_SETUP;
use super::{Result, sparse};
use crate::bubblewrap::cgroup::Cgroup;
use crate::{SandboxError, Usage, unavailable};

pub use self::jail::find_bubblewrap;
pub use self::saved::Saved;

/// The form in which a task's disks are stored, and their extension.
pub const DISK_FORMAT: &str = "qcow2";
/// The folder among the parts that has QEMU and its libraries, laid out like a root.
const FETCHED: &str = "qemu";

/// A QEMU for this machine's kind of processor.
#[derive(Debug)]
pub struct Qemu {
    /// The folder that has it and its libraries, and that it sees as its root.
    root: PathBuf,
    /// Its path below that.
    program: PathBuf,
}

impl Qemu {
    /// Returns the system's QEMU, which gets the system's updates, or else the one among `parts`.
    pub fn find(parts: &Path) -> Result<Self> {
        let on_path = which::which(program_name()).ok();
        let installed = on_path.and_then(|found| found.canonicalize().ok());
        let is_linux = cfg!(target_os = "linux");
        // Bubblewrap shows it only the system's folders.
        match installed.filter(|found| !is_linux || found.starts_with("/usr")) {
            Some(program) => Ok(Self {
                root: "/".into(),
                program,
            }),
            None if is_linux && is_among(parts) => Ok(Self::fetched(parts)),
            None => Err(unavailable(
                format!(
                    "a virtual machine needs QEMU, and there is no `{}`",
                    program_name()
                ),
                if is_linux {
                    RUN_SETUP
                } else {
                    "run `brew install qemu`"
                },
            )),
        }
    }

    fn fetched(parts: &Path) -> Self {
        Self {
            root: parts.join(FETCHED),
            program: Path::new("/usr/bin").join(program_name()),
        }
    }

    /// Its program, as the host sees it.
    pub fn file(&self) -> PathBuf {
        self.root
            .join(self.program.strip_prefix("/").unwrap_or(&self.program))
    }

    fn is_the_systems(&self) -> bool {
        self.root == Path::new("/")
    }
}

impl fmt::Display for Qemu {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.is_the_systems() {
            write!(out, "{}", self.program.display())
        } else {
            write!(out, "the QEMU that `ftl setup` fetched")
        }
    }
}

fn program_name() -> String {
    format!("qemu-system-{}", std::env::consts::ARCH)
}

/// The part that a machine's last words blame for its failure.
pub enum Culprit {
    Confinement,
    Hypervisor,
}

pub fn culprit_in(last_words: &str) -> Option<Culprit> {
    let says = |words: &[&str]| words.iter().any(|word| last_words.contains(word));
    if says(&["bwrap:"]) {
        return Some(Culprit::Confinement);
    }
    says(&["kvm", "KVM", "hvf", "HV_"]).then_some(Culprit::Hypervisor)
}

/// Whether the parts that `ftl setup` has fetched include QEMU.
pub fn is_among(parts: &Path) -> bool {
    Qemu::fetched(parts).file().exists()
}

/// What a machine gets of its task.
#[derive(Clone, Copy)]
pub struct TaskFiles<'a> {
    pub disks: &'a Disks,
    /// The lock on the disks, which the machine holds until it has ended.
    pub lock: &'a File,
    pub usage: Usage,
    /// Host folders that QEMU must not see, even if they are inside a system folder.
    pub private: &'a [PathBuf],
}

/// The host's ends of a machine's two ports.
pub struct Ports {
    pub control: Control,
    pub channel: UnixStream,
}

/// A running QEMU. Dropping it kills it.
pub struct Machine {
    process: Process,
    monitor: Monitor,
    /// The machine's memory, which QEMU has mapped.
    memory: File,
    _cgroup: Option<Cgroup>,
}

impl Machine {
    /// Starts a machine that boots, and has empty stand-ins for a task's disks.
    pub fn boot(hardware: &Hardware, initramfs: &File) -> Result<(Self, Ports)> {
        let mut line = CommandLine::new(hardware, &[])?;
        line.add_boot(initramfs)?;
        Ok(Self::spawn(line, sparse::zeros(hardware.memory_bytes())?)?)
    }

    /// Starts a machine with the memory of `saved`. It waits for [`Self::resume`].
    pub fn load(hardware: &Hardware, task: TaskFiles, saved: &Saved) -> Result<(Self, Ports)> {
        let mut line = CommandLine::new(hardware, task.private)?;
        let folder = task.disks.folder();
        line.add_task(task).map_err(SandboxError::storage(folder))?;
        let memory = sparse::zeros(saved.memory_bytes)?;
        sparse::copy(&saved.memory, &memory, saved.memory_bytes)?;
        Ok(Self::spawn(line, memory)?)
    }

    fn spawn(mut line: CommandLine, memory: File) -> io::Result<(Self, Ports)> {
        let mut connect = |name| {
            let (ours, theirs) = BlockingStream::pair()?;
            line.add_socket(name, theirs)?;
            ours.set_nonblocking(true)?;
            UnixStream::from_std(ours)
        };
        let monitor = Monitor::new(connect(command_line::MONITOR)?);
        let ports = Ports {
            control: Control::new(connect(command_line::CONTROL)?),
            channel: connect(command_line::CHANNEL)?,
        };
        let (console, consoles_end) = BlockingStream::pair()?;
        line.add_socket(command_line::CONSOLE, consoles_end.try_clone()?)?;
        let (mut command, _cgroup) = line.finish(&memory)?;
        command.stderr(std::os::fd::OwnedFd::from(consoles_end));
        let machine = Self {
            process: Process::start(command, console)?,
            monitor,
            memory,
            _cgroup,
        };
        Ok((machine, ports))
    }

    /// Gives a machine from [`Self::load`] the rest of its state, and lets it run.
    pub async fn resume(&mut self, saved: &Saved) -> Result<()> {
        self.monitor.load_devices(&saved.devices).await?;
        self.carry_on().await
    }

    /// Stops the processors, and finishes all writes to the disks.
    pub async fn pause(&mut self) -> Result<()> {
        Ok(self.monitor.run("stop").await?)
    }

    pub async fn carry_on(&mut self) -> Result<()> {
        Ok(self.monitor.run("cont").await?)
    }

    /// Returns the state of a paused machine.
    pub async fn save(&mut self) -> Result<Saved> {
        Ok(Saved {
            devices: self.monitor.save_devices().await?,
            memory: self.memory.try_clone()?,
            memory_bytes: self.memory.metadata()?.len(),
        })
    }

    /// How much room its saved state would take.
    pub fn bytes_to_save(&self) -> u64 {
        sparse::bytes_used(self.memory.metadata())
    }

    /// Whether the kernel has said, since the last call, that it ended a program for lack of memory.
    pub fn has_run_out_of_memory(&mut self) -> bool {
        self.process.take_printed_if("Out of memory")
    }

    /// Whether QEMU no longer answers.
    pub async fn has_ended(&mut self) -> bool {
        self.monitor.run("query-status").await.is_err()
    }

    /// Ends a machine that has failed, and returns the last of what it printed, to follow an error.
    pub async fn last_words(&mut self) -> String {
        self.process.last_words().await
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Kills QEMU, and returns once it has gone.
    pub async fn end(&mut self) {
        self.process.end().await;
    }
}
