//! Makes a test that hangs fail, with its name and its processes.
//!
//! The test harness has no time limit, and a test can block in many ways: on a child, a pipe or a
//! socket. So this watches for what all of those have in common: no test starts a command any more.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use super::process;

/// No command of a healthy test takes this long. `FTL_TEST_HANG_SECONDS` changes it.
const DEFAULT_LIMIT: Duration = Duration::from_secs(600);
/// How often to check within the limit. A hung test has until the next check to fail by itself.
const CHECKS_PER_LIMIT: u32 = 20;
/// What the test harness exits with after a failure.
const FAILED: i32 = 101;

struct State {
    last_command: Instant,
    /// The worlds that exist, by their folders.
    worlds: BTreeMap<PathBuf, Watched>,
}

struct Watched {
    test: String,
    has_hung: bool,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
    let parse = |text: String| {
        text.parse()
            .expect("FTL_TEST_HANG_SECONDS must be a number of seconds")
    };
    let chosen = std::env::var("FTL_TEST_HANG_SECONDS").map(parse);
    std::thread::spawn(move || watch(chosen.map_or(DEFAULT_LIMIT, Duration::from_secs)));
    Mutex::new(State {
        last_command: Instant::now(),
        worlds: BTreeMap::new(),
    })
});

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts watching the world in `folder`, which the calling test has just made.
pub fn add(folder: &Path) {
    let thread = std::thread::current();
    let world = Watched {
        test: thread.name().unwrap_or("a thread of a test").into(),
        has_hung: false,
    };
    state().worlds.insert(folder.into(), world);
    note_command();
}

/// Stops watching the world in `folder`. Fails the calling test if it had hung, because killing its
/// processes may have let it pass.
pub fn remove(folder: &Path) {
    let world = state().worlds.remove(folder);
    if world.is_some_and(|world| world.has_hung) && !std::thread::panicking() {
        panic!("this test hung, and went on only because its processes were killed");
    }
}

pub fn note_command() {
    state().last_command = Instant::now();
}

fn watch(limit: Duration) {
    let interval = (limit / CHECKS_PER_LIMIT).max(Duration::from_secs(1));
    loop {
        std::thread::sleep(interval);
        let mut state = state();
        if state.worlds.is_empty() || state.last_command.elapsed() < limit {
            continue;
        }
        let was_reported = state.worlds.values().any(|world| world.has_hung);
        if was_reported {
            report("The hung tests have not ended, so the test run stops here.\n");
            std::process::exit(FAILED);
        }
        end_hung_tests(&mut state, limit);
    }
}

/// Reports the tests that are still running, and kills their processes.
fn end_hung_tests(state: &mut State, limit: Duration) {
    let seconds = limit.as_secs();
    let mut text = format!("\nNo test has started a command for {seconds} s. These have hung:\n");
    for world in state.worlds.values_mut() {
        world.has_hung = true;
        text += &format!("  {}\n", world.test);
    }
    text += "Their processes, with what each thread waits in:\n";
    let processes = process::started_in(state.worlds.keys());
    for &process in &processes {
        text += &format!("  {}\n", process::describe(process));
    }
    report(&text);
    for process in processes {
        let _ = kill_process(process, Signal::KILL);
    }
}

/// Prints at once. The harness would hold back what `eprint!` prints.
fn report(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
