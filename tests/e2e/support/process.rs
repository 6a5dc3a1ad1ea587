//! What the host's `/proc` shows of processes, including those in a sandbox of either back end.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Whether any process has exactly this command line.
pub fn is_running(arguments: &[&str]) -> bool {
    let wanted = arguments.join("\0") + "\0";
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let mut commands = processes.filter_map(|p| fs::read(p.path().join("cmdline")).ok());
    commands.any(|command| command == wanted.as_bytes())
}

/// How much one thread has read since it started.
pub struct Reads {
    pub bytes: usize,
    /// The `read` system calls that have returned, even with no bytes.
    pub calls: usize,
}

impl Reads {
    /// `thread` is its folder in `/proc`. Returns none if the thread has ended.
    pub fn of(thread: &Path) -> Option<Self> {
        let text = fs::read_to_string(thread.join("io")).ok()?;
        let counter = |name: &str| -> Option<usize> {
            let value = text.lines().find_map(|line| line.strip_prefix(name))?;
            value.trim().parse().ok()
        };
        Some(Self {
            bytes: counter("rchar:")?,
            calls: counter("syscr:")?,
        })
    }

    /// The reads of each thread of a process, by the thread's folder in `/proc`.
    pub fn of_each_thread(process: u32) -> BTreeMap<PathBuf, Self> {
        let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
        threads
            .flatten()
            .filter_map(|thread| Some((thread.path(), Self::of(&thread.path())?)))
            .collect()
    }
}

/// The process that does the work of the `ftl` with this id. On a terminal, that can be its child.
pub fn worker_of(process: u32) -> u32 {
    let command = |process: u32| fs::read(format!("/proc/{process}/cmdline")).ok();
    let children = fs::read_to_string(format!("/proc/{process}/task/{process}/children"));
    let children = children.unwrap_or_default();
    let mut children = children.split_whitespace().filter_map(|id| id.parse().ok());
    children
        .find(|&child| command(child) == command(process))
        .unwrap_or(process)
}
