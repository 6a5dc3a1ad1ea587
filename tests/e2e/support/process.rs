//! What the host's `/proc` shows of processes, including those in a sandbox of either back end.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::process::{Pid, getpid};

/// Whether any process has exactly this command line.
pub fn is_running(arguments: &[&str]) -> bool {
    let wanted = arguments.join("\0") + "\0";
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let mut commands = processes.filter_map(|p| fs::read(p.path().join("cmdline")).ok());
    commands.any(|command| command == wanted.as_bytes())
}

/// Whether every thread of a process has ended. Only then are its files closed.
pub fn has_ended(process: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{process}/status"));
    let Ok(status) = status else { return true };
    status.contains("State:\tZ") && status.contains("Threads:\t1\n")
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
    children_of_main_thread(process)
        .into_iter()
        .find(|&child| command(child) == command(process))
        .unwrap_or(process)
}

pub fn children_of_main_thread(process: u32) -> Vec<u32> {
    let listed = fs::read_to_string(format!("/proc/{process}/task/{process}/children"));
    let listed = listed.unwrap_or_default();
    listed.split_whitespace().flat_map(str::parse).collect()
}

/// Every descendant of the test harness, and the background processes of the worlds in these folders.
/// Those are known by `GIT_CEILING_DIRECTORIES`, which each world sets to its folder.
pub fn started_in<'a>(folders: impl Iterator<Item = &'a PathBuf> + Clone) -> Vec<Pid> {
    let names_a_folder = |process: &Pid| {
        let environment = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
        let variables = environment.split_str("\0");
        let mut values = variables.filter_map(|one| one.strip_prefix(b"GIT_CEILING_DIRECTORIES="));
        values.any(|value| {
            folders
                .clone()
                .any(|folder| folder.as_os_str().as_bytes() == value)
        })
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| parse_id(entry.file_name().to_str()?));
    let mut waiting: Vec<_> = all.filter(names_a_folder).collect();
    waiting.extend(children(getpid()));
    let mut found = Vec::new();
    while let Some(process) = waiting.pop() {
        if !found.contains(&process) {
            found.push(process);
            waiting.extend(children(process));
        }
    }
    found
}

/// One line with a process's id, its command line, and the kernel function that each thread is in.
pub fn describe(process: Pid) -> String {
    let command = fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    let command = command.to_str_lossy().replace(['\0', '\n'], " ");
    let waits = of_each_thread(process, "wchan").join(", ");
    format!("{process} {command:.160} [{waits}]")
}

fn children(process: Pid) -> Vec<Pid> {
    let listed = of_each_thread(process, "children").join(" ");
    listed.split_whitespace().filter_map(parse_id).collect()
}

/// The text of the file `name` in the `/proc` folder of each thread of a process.
fn of_each_thread(process: Pid, name: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter();
    let read = |thread: fs::DirEntry| fs::read_to_string(thread.path().join(name)).ok();
    threads.flatten().flatten().filter_map(read).collect()
}

fn parse_id(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
