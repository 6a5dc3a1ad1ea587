//! Ends a command that takes more than its share.
//!
//! This is process 1, which the agent cannot stop, and it sees the same files under every back
//! end. It samples, so a command can pass a limit by what it does between two looks.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::exec::kill_all;
use crate::protocol::{ALLOWANCE, Allowance, HOME, Limit, UPPER, WORKSPACE};

/// Between two looks at the processes and at the disk's free space, which cost little.
const GLANCE: Duration = Duration::from_millis(100);
/// Adding up files and memory takes at most one part in this many of the time.
const REST_FACTOR: u32 = 20;
const LEAST_REST: Duration = Duration::from_millis(500);
/// What stays free: this, or a twentieth of a small disk.
const RESERVE_BYTES: u64 = 1 << 30;
/// The folders whose files are in memory.
const SCRATCH: [&str; 5] = ["/tmp", "/var/tmp", "/dev", "/dev/shm", "/ftl/run"];
/// The clock that stamps files lags by up to this.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// The sandbox's limits, and the time from which they count.
#[derive(Clone, Copy)]
pub struct Terms {
    allowance: Allowance,
    since: SystemTime,
}

impl Terms {
    /// Reads the limits, if there are any. What is in the sandbox by now is not the agent's doing.
    pub fn begin() -> Option<Self> {
        Some(Self {
            allowance: Allowance::decode(&std::env::var(ALLOWANCE).unwrap_or_default())?,
            since: SystemTime::now() - CLOCK_TICK,
        })
    }
}

pub struct Watch {
    allowance: Allowance,
    since: SystemTime,
    /// The command is stopped if less than this is free.
    least_free: u64,
    printed: AtomicU64,
    met: OnceLock<Limit>,
}

/// The watch goes on for as long as this lives.
pub type Duty = [mpsc::Sender<()>; 2];

impl Watch {
    pub fn start(terms: Option<Terms>) -> io::Result<(Arc<Self>, Duty)> {
        let Terms { allowance, since } = terms.ok_or(io::Error::other("it was given no limits"))?;
        let (free, size) = space(WORKSPACE).unwrap_or_default();
        let reserve = RESERVE_BYTES.min(size / 20);
        let watch = Arc::new(Self {
            allowance,
            since,
            // On a disk that is that full already, a task may take half of what is left.
            least_free: reserve.min(free / 2),
            printed: AtomicU64::default(),
            met: OnceLock::new(),
        });
        // Apart, so that a long count of files does not hide a burst of processes.
        let duty = [
            watch.repeat(GLANCE, Self::glance)?,
            watch.repeat(LEAST_REST, Self::weigh)?,
        ];
        Ok((watch, duty))
    }

    fn repeat(
        self: &Arc<Self>,
        least: Duration,
        look: fn(&Self) -> Option<Limit>,
    ) -> io::Result<mpsc::Sender<()>> {
        let watch = self.clone();
        let (duty, is_over) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let mut rest = least;
            while is_over.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                // By the end of a long look, another command may be running.
                if let Some(limit) = look(&watch)
                    && is_over.try_recv() == Err(mpsc::TryRecvError::Empty)
                {
                    watch.stop(limit);
                }
                if least > GLANCE {
                    rest = (began.elapsed() * REST_FACTOR).clamp(least, least * REST_FACTOR);
                }
            }
        })?;
        Ok(duty)
    }

    /// Has the kernel refuse a process too many, where it can.
    pub fn restrain(&self, command: &mut std::process::Command) {
        let Some(most) = self.allowance.pids.filter(|_| self.allowance.has_own_count) else {
            return;
        };
        let most = Some(most.min(getrlimit(Resource::Nproc).maximum.unwrap_or(most)));
        let limit = Rlimit {
            current: most,
            maximum: most,
        };
        // SAFETY: the closure makes one system call and nothing else.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nproc, limit)?)) };
    }

    fn stop(&self, limit: Limit) {
        self.met.get_or_init(|| limit);
        kill_all();
    }

    /// Whether output of this length may still be passed on.
    pub fn admits(&self, bytes: usize) -> bool {
        let printed = self.printed.fetch_add(bytes as u64, Ordering::Relaxed);
        let is_within = printed + bytes as u64 <= self.allowance.output;
        if !is_within {
            self.stop(Limit::Output);
        }
        is_within
    }

    /// For a command that has just failed, perhaps because the kernel refused it something.
    pub fn look_for_cause(&self) {
        // The process that was refused has gone by now.
        let is_crowded = |most: u64| has_more_processes(most.saturating_sub(2));
        let crowded = self
            .allowance
            .pids
            .is_some_and(is_crowded)
            .then_some(Limit::Pids);
        if let Some(limit) = crowded
            .or_else(|| self.glance())
            .or_else(|| self.weigh_memory())
        {
            self.met.get_or_init(|| limit);
        }
    }

    pub fn met(&self) -> Option<Limit> {
        self.met.get().copied()
    }

    fn glance(&self) -> Option<Limit> {
        if self
            .allowance
            .pids
            .is_some_and(|most| has_more_processes(most.saturating_sub(1)))
        {
            return Some(Limit::Pids);
        }
        let is_low = |(free, _)| free < self.least_free;
        space(WORKSPACE)
            .is_some_and(is_low)
            .then_some(Limit::FreeSpace)
    }

    fn weigh(&self) -> Option<Limit> {
        let is_over = || has_written_more(self.allowance.disk, self.since);
        self.weigh_memory()
            .or_else(|| is_over().then_some(Limit::Disk))
    }

    fn weigh_memory(&self) -> Option<Limit> {
        let most = self.allowance.memory?;
        let mut devices = Vec::new();
        let mut in_files = 0;
        for folder in SCRATCH {
            if let (Ok(found), Some((free, size))) = (fs::metadata(folder), space(folder))
                && !devices.contains(&found.dev())
            {
                devices.push(found.dev());
                in_files += size - free;
            }
        }
        let total = |measure: &dyn Fn(&Path) -> Option<(u64, u64)>| {
            let sizes = processes().filter_map(|process| measure(&process));
            let (own, shared) = sizes.fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1));
            own + in_files.max(shared)
        };
        // The first is quick, but counts a page once for each process that has it.
        let rough = |process: &Path| sizes(&process.join("status"), ["RssAnon:", "RssShmem:"]);
        let exact = |process: &Path| {
            sizes(&process.join("smaps_rollup"), ["Pss_Anon:", "Pss_Shmem:"]).or(rough(process))
        };
        let is_over = total(&rough) >= most && total(&exact) >= most;
        is_over.then_some(Limit::Memory)
    }
}

/// The free and the whole bytes of the disk that `folder` is on.
fn space(folder: &str) -> Option<(u64, u64)> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    Some((disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize))
}

fn processes() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let is_process =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
    entries.filter(is_process).map(|entry| entry.path())
}

/// Threads count, as they do for the kernel's limits.
fn has_more_processes(than: u64) -> bool {
    // The folder of a process's threads has two links, and one more for each of them.
    let threads = |path: PathBuf| fs::metadata(path.join("task")).map_or(0, |task| task.nlink());
    let mut count = 0;
    processes().any(|path| {
        count += threads(path).saturating_sub(2);
        count > than
    })
}

/// Two lines of a file in `/proc`, in bytes.
fn sizes(file: &Path, keys: [&str; 2]) -> Option<(u64, u64)> {
    let text = fs::read_to_string(file).ok()?;
    let [one, other] = keys.map(|key| {
        let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
        Some(rest.split_whitespace().next()?.parse::<u64>().ok()? << 10)
    });
    one.zip(other)
}

/// Adds up the files that were made or changed since the sandbox started.
fn has_written_more(than: u64, since: SystemTime) -> bool {
    let since = since.duration_since(SystemTime::UNIX_EPOCH);
    let since = since.map_or((0, 0), |age| {
        (age.as_secs() as i64, age.subsec_nanos().into())
    });
    let workspace = if Path::new(UPPER).exists() {
        UPPER
    } else {
        WORKSPACE
    };
    let mut waiting = [workspace, HOME].map(PathBuf::from).to_vec();
    let mut bytes = 0;
    while let Some(folder) = waiting.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else {
                continue;
            };
            if found.is_dir() {
                waiting.push(entry.path());
            }
            if (found.ctime(), found.ctime_nsec()) >= since {
                let names = if found.is_dir() {
                    1
                } else {
                    found.nlink().max(1)
                };
                bytes += found.blocks() * 512 / names;
            }
            if bytes > than {
                return true;
            }
        }
    }
    false
}
