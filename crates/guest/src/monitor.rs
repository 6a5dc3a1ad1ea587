//! Stops a command that exceeds the sandbox's limits.
//!
//! This runs in process 1, which the agent cannot stop, and it sees the same files under every back
//! end. It works by sampling, so a command can exceed a limit in the time between two samples.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::children::kill_all;
use crate::protocol::{ALLOWANCE, GuestLimits, HOME, Limit, UPPER, WORKSPACE};

/// The time between the cheap checks, which count processes and read the disk's free space.
const FAST_INTERVAL: Duration = Duration::from_millis(100);
/// After a slow check, which adds up files and memory, the monitor waits this many times as long as
/// the check took. The wait is also at most this many times the shortest one.
const INTERVAL_FACTOR: u32 = 20;
/// The shortest time between two slow checks.
const MIN_SLOW_INTERVAL: Duration = Duration::from_millis(500);
/// The sandbox is idle once it has done next to nothing between this many slow checks in a row.
const QUIET_CHECKS: u32 = 6;
/// The time between the cheap checks while the sandbox is idle, so that idle tasks cost little.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// While the sandbox is idle, only one check in this many is a slow one.
const IDLE_CHECKS_PER_SLOW: u32 = 30;
/// The folders whose files are kept in memory, and so count towards the memory limit.
const MEMORY_FOLDERS: [&str; 5] = ["/tmp", "/var/tmp", "/dev", "/dev/shm", "/ftl/run"];
/// How far the clock that stamps files can lag behind the system's.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// The sandbox's limits, and the time from which they count.
#[derive(Clone, Copy)]
pub struct Budget {
    allowance: GuestLimits,
    since: SystemTime,
}

impl Budget {
    /// Reads the limits that the host has set, or returns None if it set none.
    pub fn from_environment() -> Option<Self> {
        GuestLimits::decode(&std::env::var(ALLOWANCE).unwrap_or_default()).map(Self::starting_now)
    }

    /// Files that are already in the sandbox are not the agent's, so they do not count.
    pub fn starting_now(allowance: GuestLimits) -> Self {
        let since = SystemTime::now() - CLOCK_TICK;
        Self { allowance, since }
    }
}

/// Checks a main command, and those beside it, against the sandbox's limits.
pub struct Monitor {
    allowance: GuestLimits,
    since: SystemTime,
    /// The command is stopped if less than this is free.
    min_free: u64,
    /// How many bytes the command has printed.
    printed: AtomicU64,
    /// The first limit that the command reached.
    limit_reached: OnceLock<Limit>,
    is_idle: AtomicBool,
    has_ended: AtomicBool,
}

/// Keeps a monitor's two sampling threads running. They end when this is dropped.
pub struct Sampling {
    monitor: Arc<Monitor>,
    threads: Vec<Thread>,
}

impl Sampling {
    pub fn monitor(&self) -> Arc<Monitor> {
        self.monitor.clone()
    }

    fn spawn(&mut self, sample: impl FnOnce(&Monitor) + Send + 'static) -> io::Result<Thread> {
        let monitor = self.monitor();
        let handle = thread::Builder::new().spawn(move || sample(&monitor))?;
        self.threads.push(handle.thread().clone());
        Ok(handle.thread().clone())
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        self.monitor.has_ended.store(true, Ordering::SeqCst);
        self.threads.iter().for_each(Thread::unpark);
    }
}

impl Monitor {
    /// Starts sampling. Fails if there is no `budget`, so that no command runs without limits.
    pub fn start(budget: Option<Budget>) -> io::Result<Sampling> {
        let Budget { allowance, since } =
            budget.ok_or(io::Error::other("the guest was given no limits"))?;
        let (free, size) = disk_space(WORKSPACE).unwrap_or_default();
        let monitor = Arc::new(Self {
            allowance,
            since,
            min_free: GuestLimits::space_to_keep(free, size),
            printed: AtomicU64::default(),
            limit_reached: OnceLock::new(),
            is_idle: false.into(),
            has_ended: false.into(),
        });
        let mut sampling = Sampling {
            monitor,
            threads: Vec::new(),
        };
        // Each check has its own thread, so that a long count of files does not hide a burst of
        // processes.
        let fast = sampling.spawn(Self::sample_fast)?;
        sampling.spawn(move |monitor| monitor.sample_slow(&fast))?;
        Ok(sampling)
    }

    /// Makes the cheap checks, except while the sandbox is idle.
    fn sample_fast(&self) {
        while self.pause(FAST_INTERVAL) {
            self.enforce(self.check_fast());
            if self.is_idle.load(Ordering::SeqCst) {
                thread::park();
            }
        }
    }

    /// Makes the slow checks. While the sandbox is idle, it also does the work of the `fast` thread.
    fn sample_slow(&self, fast: &Thread) {
        let mut interval = MIN_SLOW_INTERVAL;
        let mut before = Effort::default();
        let mut quiet_checks = 0_u32;
        while self.pause(interval) {
            let started = Instant::now();
            let now = Effort::measure();
            let is_quiet = now.is_little_more_than(&before);
            before = now;
            quiet_checks = if is_quiet {
                quiet_checks.wrapping_add(1)
            } else {
                0
            };
            let is_idle = quiet_checks >= QUIET_CHECKS;
            if self.is_idle.swap(is_idle, Ordering::SeqCst) && !is_idle {
                fast.unpark();
            }
            if is_idle && !quiet_checks.is_multiple_of(IDLE_CHECKS_PER_SLOW) {
                self.enforce(self.check_free_space());
                interval = IDLE_INTERVAL;
                continue;
            }
            self.enforce(self.check_slow());
            let wanted = started.elapsed() * INTERVAL_FACTOR;
            let longest = if is_idle {
                IDLE_INTERVAL
            } else {
                MIN_SLOW_INTERVAL * INTERVAL_FACTOR
            };
            interval = wanted.clamp(MIN_SLOW_INTERVAL, longest);
        }
    }

    /// Waits for at most `interval`, and returns whether to go on sampling.
    fn pause(&self, interval: Duration) -> bool {
        if !self.has_ended.load(Ordering::SeqCst) {
            thread::park_timeout(interval);
        }
        !self.has_ended.load(Ordering::SeqCst)
    }

    fn enforce(&self, reached: Option<Limit>) {
        // By the end of a long check, another command may be running.
        if let Some(limit) = reached.filter(|_| !self.has_ended.load(Ordering::SeqCst)) {
            self.stop(limit);
        }
    }

    /// Makes the kernel enforce the limit on processes, if it counts the sandbox's separately.
    pub fn limit_processes(&self, command: &mut std::process::Command) {
        let Some(max) = self.allowance.pids.filter(|_| self.allowance.has_own_count) else {
            return;
        };
        let max = Some(max.min(getrlimit(Resource::Nproc).maximum.unwrap_or(max)));
        let limit = Rlimit {
            current: max,
            maximum: max,
        };
        // SAFETY: the closure makes one system call and nothing else.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nproc, limit)?)) };
    }

    fn stop(&self, limit: Limit) {
        self.limit_reached.get_or_init(|| limit);
        kill_all();
    }

    /// Counts `bytes` more of output. If that exceeds the limit, it stops the command and returns
    /// false.
    pub fn allows_output(&self, bytes: usize) -> bool {
        let printed = self.printed.fetch_add(bytes as u64, Ordering::Relaxed);
        let is_within = printed + bytes as u64 <= self.allowance.output;
        if !is_within {
            self.stop(Limit::Output);
        }
        is_within
    }

    /// Records the limit, if any, that explains why a command has just failed. The kernel may have
    /// refused it something between two samples.
    pub fn find_limit_behind_failure(&self) {
        // The process that was refused has gone by now.
        let is_near_limit = |max: u64| has_more_processes(max.saturating_sub(2));
        let lacks_pids = self.allowance.pids.is_some_and(is_near_limit);
        if let Some(limit) = lacks_pids
            .then_some(Limit::Pids)
            .or_else(|| self.check_fast())
            .or_else(|| self.check_memory())
        {
            self.limit_reached.get_or_init(|| limit);
        }
    }

    pub fn limit_reached(&self) -> Option<Limit> {
        self.limit_reached.get().copied()
    }

    /// Checks the number of processes and the disk's free space.
    fn check_fast(&self) -> Option<Limit> {
        let is_at_limit = |max: u64| has_more_processes(max.saturating_sub(1));
        if self.allowance.pids.is_some_and(is_at_limit) {
            return Some(Limit::Pids);
        }
        self.check_free_space()
    }

    fn check_free_space(&self) -> Option<Limit> {
        let is_low = |(free, _)| free < self.min_free;
        disk_space(WORKSPACE)
            .is_some_and(is_low)
            .then_some(Limit::FreeSpace)
    }

    /// Checks the memory in use and the bytes written to disk.
    fn check_slow(&self) -> Option<Limit> {
        let is_over = || has_written_more(self.allowance.disk, self.since);
        self.check_memory()
            .or_else(|| is_over().then_some(Limit::Disk))
    }

    fn check_memory(&self) -> Option<Limit> {
        let max = self.allowance.memory?;
        let mut devices = Vec::new();
        let mut in_files = 0;
        for folder in MEMORY_FOLDERS {
            if let (Ok(metadata), Some((free, size))) = (fs::metadata(folder), disk_space(folder))
                && !devices.contains(&metadata.dev())
            {
                devices.push(metadata.dev());
                in_files += size - free;
            }
        }
        let total = |measure: &dyn Fn(&Path) -> Option<(u64, u64)>| {
            let mut private = 0;
            let mut shared = 0;
            for (its_private, its_shared) in processes().filter_map(|process| measure(&process)) {
                private += its_private;
                shared += its_shared;
            }
            // A mapped file in memory counts as shared memory too, so take the larger of the two.
            private + in_files.max(shared)
        };
        // The rough measure is quick, but counts a page once for each process that has it.
        let rough = |process: &Path| read_sizes(&process.join("status"), ["RssAnon:", "RssShmem:"]);
        let exact = |process: &Path| {
            read_sizes(&process.join("smaps_rollup"), ["Pss_Anon:", "Pss_Shmem:"])
                .or(rough(process))
        };
        let is_over = total(&rough) >= max && total(&exact) >= max;
        is_over.then_some(Limit::Memory)
    }
}

/// How much the sandbox's processes have done so far.
#[derive(Default)]
struct Effort {
    /// The processor time of all but the guest, in hundredths of a second.
    ticks: u64,
    threads: u64,
}

impl Effort {
    fn measure() -> Self {
        let mut total = Self::default();
        for process in processes().filter(|process| !process.ends_with("1")) {
            let stat = fs::read(process.join("stat")).unwrap_or_default();
            // The fields follow the program's name, which is in brackets and may hold any byte.
            let fields = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
            let fields = String::from_utf8_lossy(fields);
            let numbers = Vec::from_iter(fields.split_whitespace().map(|n| n.parse().unwrap_or(0)));
            // See proc_pid_stat(5): the four times are fields 14 to 17, and the threads field 20.
            total.ticks += numbers.iter().skip(11).take(4).sum::<u64>();
            total.threads += numbers.get(17).unwrap_or(&0);
        }
        total
    }

    /// An agent that waits for its user still wakes now and then, which may cost a tick or two.
    fn is_little_more_than(&self, before: &Self) -> bool {
        self.threads == before.threads && (before.ticks..=before.ticks + 2).contains(&self.ticks)
    }
}

/// Returns the free and the total bytes of the disk that `folder` is on.
fn disk_space(folder: &str) -> Option<(u64, u64)> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    Some((disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize))
}

fn processes() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let is_process =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
    entries.filter(is_process).map(|entry| entry.path())
}

/// Whether the sandbox has more than `max` processes. Threads count, as they do for the kernel's
/// limits.
fn has_more_processes(max: u64) -> bool {
    // The folder of a process's threads has two links, and one more for each of them.
    let threads = |path: PathBuf| fs::metadata(path.join("task")).map_or(0, |task| task.nlink());
    let mut count = 0;
    processes().any(|path| {
        count += threads(path).saturating_sub(2);
        count > max
    })
}

/// Reads the two sizes that `keys` name from a file in `/proc`, in bytes.
fn read_sizes(file: &Path, keys: [&str; 2]) -> Option<(u64, u64)> {
    let text = fs::read_to_string(file).ok()?;
    let [one, other] = keys.map(|key| {
        let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
        Some(rest.split_whitespace().next()?.parse::<u64>().ok()? << 10)
    });
    one.zip(other)
}

/// Whether the files made or changed after `since` take more than `max` bytes on disk.
fn has_written_more(max: u64, since: SystemTime) -> bool {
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
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            if metadata.is_dir() {
                waiting.push(entry.path());
            }
            if (metadata.ctime(), metadata.ctime_nsec()) >= since {
                // A file with several hard links counts once in all.
                let links = if metadata.is_dir() {
                    1
                } else {
                    metadata.nlink().max(1)
                };
                bytes += metadata.blocks() * 512 / links;
            }
            if bytes > max {
                return true;
            }
        }
    }
    false
}
