//! A pseudo-terminal inside the sandbox. The user's own terminal never enters the sandbox, so
//! nothing there can type into it.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{grantpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::protocol::TerminalSize;

const FLAGS: OFlags = OFlags::RDWR.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// The master end of a pseudo-terminal.
pub struct Pty(File);

impl Pty {
    pub fn open(size: TerminalSize) -> io::Result<Self> {
        let pty = Self(rustix::fs::open("/dev/ptmx", FLAGS, Mode::empty())?.into());
        grantpt(&pty.0)?;
        unlockpt(&pty.0)?;
        pty.resize(size)?;
        Ok(pty)
    }

    pub fn resize(&self, TerminalSize { rows, columns }: TerminalSize) -> io::Result<()> {
        let size = Winsize {
            ws_row: rows,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        Ok(tcsetwinsize(&self.0, size)?)
    }

    /// Makes this the command's controlling terminal, so that Ctrl-C and job control work.
    pub fn attach(&self, command: &mut Command) -> io::Result<()> {
        let command_end = rustix::fs::open(ptsname(&self.0, Vec::new())?, FLAGS, Mode::empty())?;
        command
            .stdin(command_end.try_clone()?)
            .stdout(command_end.try_clone()?)
            .stderr(command_end);
        let take_terminal = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: the closure makes two system calls and nothing else.
        unsafe { command.pre_exec(take_terminal) };
        Ok(())
    }

    pub fn file(&self) -> io::Result<tokio::fs::File> {
        self.0.try_clone().map(tokio::fs::File::from_std)
    }
}
