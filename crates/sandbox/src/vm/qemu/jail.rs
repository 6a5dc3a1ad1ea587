//! Confines QEMU, in case its guest takes it over. On Linux it runs inside bubblewrap, with no
//! network, and sees only its own program and the files that it is shown.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::process::{Resource, Rlimit, setrlimit};

use ftl_core::domain::choice::Limits;

use super::{Qemu, Result};
use crate::bubblewrap::cgroup::{Cgroup, Delegation};
use crate::bubblewrap::command_line::{hidden_folders, show_system_folders};
use crate::confine::confine;
use crate::unavailable;

/// Runs its arguments, and kills them ten seconds after its stdin has closed. So if FTL is killed,
/// the machine has time to write its files, and is ended even if the agent has taken it over.
const KEEPER: &str = r#"trap 'kill -KILL 0' EXIT PIPE
exec 9<&0 </dev/null
(trap 'kill -KILL 0' EXIT PIPE; read -r _ <&9; sleep 10) &
"$@" 9<&-"#;
/// The script above uses lower descriptors itself.
const LOWEST_DESCRIPTOR: RawFd = 20;
/// With these calls, QEMU could stop that script, or leave the group that it kills.
#[cfg(target_os = "linux")]
const DENIED_CALLS: [libc::c_long; 3] = [libc::SYS_kill, libc::SYS_setsid, libc::SYS_setpgid];
#[cfg(not(target_os = "linux"))]
const DENIED_CALLS: [libc::c_long; 0] = [];
/// What QEMU may use besides the machine's memory. Under emulation, most of it is translated code.
const OWN_MEMORY_BYTES: u64 = 2 << 30;

/// How much QEMU may do with a file.
#[derive(Clone, Copy)]
pub enum Access {
    Read,
    Write,
    Device,
}

/// The command that runs QEMU, while it is still being given files.
pub struct Jail {
    command: Command,
    is_bubblewrap: bool,
    program: PathBuf,
    inherited: Vec<OwnedFd>,
}

/// Returns the `bwrap` program, or None on a system that has no such thing.
pub fn find_bubblewrap() -> Result<Option<PathBuf>> {
    let missing = |_| {
        unavailable(
            "a virtual machine's QEMU runs inside bubblewrap (`bwrap`), which is not installed",
            crate::bubblewrap::INSTALL,
        )
    };
    let find = || which::which("bwrap").map_err(missing);
    cfg!(target_os = "linux").then(find).transpose()
}

impl Jail {
    pub fn new(qemu: &Qemu, private: &[PathBuf]) -> Result<Self> {
        let mut command = Command::new("/bin/sh");
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .current_dir("/");
        command.args(["-c", KEEPER, "ftl-vm"]);
        let bubblewrap = find_bubblewrap()?;
        if let Some(program) = &bubblewrap {
            command.arg(program);
            command.args([
                "--unshare-all",
                "--unshare-user",
                "--die-with-parent",
                "--as-pid-1",
            ]);
            command.args(["--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"]);
            show_system_folders(&mut command, &qemu.root);
            if qemu.is_the_systems() {
                command.args(["--ro-bind-try", "/etc/ld.so.cache", "/etc/ld.so.cache"]);
                for folder in hidden_folders(private) {
                    command.arg("--tmpfs").arg(folder);
                }
            }
            command.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/var/tmp"]);
        }
        Ok(Self {
            command,
            is_bubblewrap: bubblewrap.is_some(),
            program: qemu.program.clone(),
            inherited: Vec::new(),
        })
    }

    /// Shows QEMU a file or a folder, and returns the path by which it knows it.
    pub fn show(&mut self, file: &Path, inside: &str, access: Access) -> PathBuf {
        if !self.is_bubblewrap {
            return file.into();
        }
        self.command.arg(match access {
            Access::Read => "--ro-bind",
            Access::Write => "--bind",
            Access::Device => "--dev-bind",
        });
        self.command.arg(file).arg(inside);
        inside.into()
    }

    /// Lets QEMU inherit `file`, and returns its number there. QEMU could open it again for
    /// writing, so it must be nothing that other tasks use.
    pub fn pass(&mut self, file: impl AsFd) -> io::Result<RawFd> {
        let copy = fcntl_dupfd_cloexec(file, LOWEST_DESCRIPTOR)?;
        let number = copy.as_raw_fd();
        self.inherited.push(copy);
        Ok(number)
    }

    /// Ends QEMU if it writes further into any file than this.
    pub fn limit_file_size(&mut self, bytes: u64) {
        let limit = Rlimit {
            current: Some(bytes),
            maximum: Some(bytes),
        };
        // SAFETY: the closure makes one system call and nothing else.
        unsafe {
            self.command
                .pre_exec(move || Ok(setrlimit(Resource::Fsize, limit)?))
        };
    }

    /// Returns the command, which still needs QEMU's arguments, and the cgroup that limits it if this
    /// user may make one. It starts a session of its own, so that it has no terminal, and Ctrl-C goes
    /// to FTL alone.
    pub fn finish(mut self, memory_bytes: u64) -> io::Result<(Command, Option<Cgroup>)> {
        let limits = Limits {
            memory: serde_json::from_value((memory_bytes + OWN_MEMORY_BYTES).into())?,
            ..Limits::default()
        };
        let cgroup = Delegation::find(&limits).and_then(|found| found.create(&limits).ok());
        if let Some(cgroup) = &cgroup {
            cgroup.attach(&mut self.command)?;
        }
        if self.is_bubblewrap {
            self.command.args(["--remount-ro", "/"]);
            confine(&mut self.command, false, &DENIED_CALLS)?;
            self.command.arg("--");
        }
        let inherited = self.inherited;
        let prepare = move || {
            rustix::process::setsid()?;
            for file in &inherited {
                fcntl_setfd(file, FdFlags::empty())?;
            }
            Ok(())
        };
        // SAFETY: the closure makes system calls only; it neither allocates nor takes a lock.
        unsafe { self.command.pre_exec(prepare) };
        self.command.arg(self.program);
        Ok((self.command, cgroup))
    }
}
