//! The processes of one running QEMU, and the last of what they have printed.

use std::io;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::session::GRACE_PERIOD;

const MAX_PRINTED_BYTES: usize = 16 << 10;
const LAST_LINES: usize = 3;
const MAX_LINE_CHARACTERS: usize = 200;
/// How long a machine that has failed may take to say why.
const LAST_WORDS_PATIENCE: Duration = Duration::from_millis(500);

/// The group of processes around one QEMU. Dropping it kills them.
pub struct Process {
    /// The group's leader. It is not waited for before the kill, so its id cannot be another's.
    leader: tokio::process::Child,
    printed: Arc<Mutex<Vec<u8>>>,
    /// Cancelled once every process has closed the console, and so has ended.
    has_ended: CancellationToken,
}

impl Process {
    /// Runs `command`, which starts a group of its own and writes to the other end of `console`.
    pub fn start(mut command: Command, console: UnixStream) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::null());
        console.set_nonblocking(true)?;
        let mut console = tokio::net::UnixStream::from_std(console)?;
        let process = Self {
            leader: tokio::process::Command::from(command).spawn()?,
            printed: Arc::default(),
            has_ended: CancellationToken::new(),
        };
        let printed = process.printed.clone();
        let note_end = process.has_ended.clone().drop_guard();
        tokio::spawn(async move {
            let mut buffer = [0; 1024];
            while let Ok(length @ 1..) = console.read(&mut buffer).await {
                let mut printed = printed.lock().unwrap_or_else(PoisonError::into_inner);
                printed.extend(&buffer[..length]);
                let excess = printed.len().saturating_sub(MAX_PRINTED_BYTES);
                printed.drain(..excess);
            }
            drop(note_end);
        });
        Ok(process)
    }

    /// Whether `text` was printed. If so, all that was printed is forgotten.
    pub fn take_printed_if(&self, text: &str) -> bool {
        let mut printed = self.printed.lock().unwrap_or_else(PoisonError::into_inner);
        let has_text = String::from_utf8_lossy(&printed).contains(text);
        printed.retain(|_| !has_text);
        has_text
    }

    pub async fn last_words(&mut self) -> String {
        let _ = timeout(LAST_WORDS_PATIENCE, self.has_ended.cancelled()).await;
        self.end().await;
        let printed = self.printed.lock().unwrap_or_else(PoisonError::into_inner);
        last_words_in(&String::from_utf8_lossy(&printed))
    }

    pub fn kill(&self) {
        if let Some(leader) = self.leader.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }

    pub async fn end(&mut self) {
        self.kill();
        let _ = self.leader.wait().await;
        let _ = timeout(GRACE_PERIOD, self.has_ended.cancelled()).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Returns the lines that tell why a machine has ended, to follow an error's own text.
fn last_words_in(printed: &str) -> String {
    let is_usual = |line: &str| {
        ["reboot: ", "PCI: Fatal"]
            .iter()
            .any(|text| line.contains(text))
    };
    let mut lines = Vec::from_iter(printed.lines().map(str::trim));
    lines.retain(|line| !line.is_empty() && !is_usual(line));
    // A panic is followed by a long list of calls.
    if let Some(panic) = lines.iter().position(|line| line.contains("Kernel panic")) {
        lines.truncate(panic + 1);
    }
    let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
    let shorten = |line: &&str| String::from_iter(line.chars().take(MAX_LINE_CHARACTERS));
    match Vec::from_iter(last.iter().map(shorten)).join(" | ") {
        nothing if nothing.is_empty() => nothing,
        text => format!("; it printed: {text}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_words_end_with_a_panic_and_leave_out_its_calls() {
        let printed = "one\r\n\r\ntwo\nthree\nKernel panic - no init\n call\n call\n";
        let expected = "; it printed: two | three | Kernel panic - no init";
        assert_eq!(last_words_in(printed), expected);
        assert_eq!(last_words_in("[1.0] reboot: Restarting system\n"), "");
    }
}
