//! Starts tasks in the background, and holds them there until a test lets them go on.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::World;
use super::wait::{wait_for, wait_until};

/// A line of shell that waits until [`World::release`].
pub const HOLD: &str = "touch /tmp/held; until [ -e /tmp/go ]; do sleep 0.05; done; rm /tmp/go";

impl World {
    /// Runs a script with `-d` and these flags, and returns the task as it is printed.
    #[track_caller]
    pub fn detach(&self, flags: &[&str], script: &str) -> Value {
        let arguments = [
            &["run", "-d", "--json"],
            flags,
            &["--", "sh", "-ec", script],
        ]
        .concat();
        self.ftl(&arguments).success().json()
    }

    /// Starts a task that runs `before`, and returns once it has. It runs `after` once released.
    #[track_caller]
    pub fn hold(&self, name: &str, before: &str, after: &str) -> Value {
        let task = self.detach(&["--name", name], &format!("{before}\n{HOLD}\n{after}"));
        self.await_held(name);
        task
    }

    #[track_caller]
    pub fn await_held(&self, name: &str) {
        let is_held = || {
            self.ftl(&["exec", name, "--", "test", "-e", "/tmp/held"])
                .code
                == 0
        };
        wait_until("the task holds", is_held);
    }

    /// Lets a task that holds go on. It may end before this command has, so the result is not read.
    pub fn release(&self, name: &str) {
        self.await_held(name);
        self.ftl(&["exec", name, "--", "mv", "/tmp/held", "/tmp/go"]);
    }

    /// Waits for the task with `ftl wait`, which must exit with `code`.
    #[track_caller]
    pub fn wait(&self, name: &str, code: i32) -> Value {
        self.ftl(&["wait", name, "--json", "--timeout", "120"])
            .exits(code)
            .json()
    }

    #[track_caller]
    pub fn await_activity(&self, name: &str, activity: &str) -> Value {
        let look = || Some(self.show(name)).filter(|task| task["activity"] == activity);
        wait_for(activity, look)
    }

    /// The folder of the supervisors' locks and sockets.
    pub fn running_folder(&self) -> PathBuf {
        let home = self.environment.get("FTL_HOME").map(PathBuf::from);
        home.unwrap_or_else(|| self.outside("home/.ftl"))
            .join("running")
    }

    /// The processes that supervise this world's turns, in the order of their tickets' names.
    pub fn supervisors(&self) -> Vec<Pid> {
        let folder = self.running_folder();
        let mut found = Vec::new();
        for process in fs::read_dir("/proc").unwrap().flatten() {
            let pid = process
                .file_name()
                .to_string_lossy()
                .parse()
                .ok()
                .and_then(Pid::from_raw);
            for file in fs::read_dir(process.path().join("fd"))
                .into_iter()
                .flatten()
                .flatten()
            {
                // Only the owner of a ticket has it open for writing.
                let is_writable = || {
                    fs::symlink_metadata(file.path())
                        .is_ok_and(|link| !link.permissions().readonly())
                };
                let target = fs::read_link(file.path()).unwrap_or_default();
                if target.starts_with(&folder)
                    && target.extension() == Some("lock".as_ref())
                    && is_writable()
                {
                    found.extend(pid.map(|pid| (target, pid)));
                }
            }
        }
        found.sort_by(|one, other| one.0.cmp(&other.0));
        found.into_iter().map(|(_, pid)| pid).collect()
    }

    /// Kills what a test has left running in the background.
    pub(super) fn end_supervisors(&self) {
        let mut entries = fs::read_dir(self.running_folder()).into_iter().flatten();
        if entries.next().is_some() {
            for pid in self.supervisors() {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
    }
}
