//! Lets FTL leave its terminal, and go on in the background.
//!
//! A shell waits until the process that it started has exited. So FTL splits in two before it
//! starts any thread. The child does all the work, and uses the terminal directly. The parent only
//! passes signals on, and exits when the child does. To go into the background, the child starts a
//! session of its own and tells the parent to exit.

mod parent;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio_util::sync::CancellationToken;

use ftl_core::domain::task::Task;

/// Tells the user which tasks go on in the background.
type Announce = Box<dyn FnOnce(&[Task]) + Send>;
/// Makes one turn stop using the terminal.
type LeaveTerminal = Box<dyn FnOnce() + Send>;

/// The child's means of going into the background.
pub struct Detacher {
    /// The connection to the parent.
    link: UnixStream,
    /// The open files that FTL was started with. A caller may wait until they are closed.
    inherited: Vec<RawFd>,
    was_asked_at_start: bool,
    /// Cancelled once the user has asked to go into the background.
    pub requested: CancellationToken,
    is_detached: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_wanted: bool,
    /// None unless turns are running, since only they can go on without the user.
    announce: Option<Announce>,
    /// How many turns are still starting. FTL stays on the terminal to report their errors.
    starting: usize,
    started: Vec<(Task, LeaveTerminal)>,
}

/// Allows FTL to go into the background for as long as it lives.
pub struct Permit(Arc<Detacher>);

/// Keeps FTL in the foreground until one turn has started, has been queued or has failed.
pub struct StartingTurn(Arc<Detacher>);

impl Detacher {
    /// Splits the process, and returns in the child. No other thread may be running. If `at_once`,
    /// FTL goes into the background as soon as it can, and otherwise when the user presses Ctrl-\.
    pub fn split(at_once: bool) -> io::Result<Arc<Self>> {
        let inherited = inherited_files();
        let link = parent::fork()?;
        let mut from_parent = link.try_clone()?;
        let detacher = Arc::new(Self {
            link,
            inherited,
            was_asked_at_start: at_once,
            requested: CancellationToken::new(),
            is_detached: false.into(),
            state: Mutex::new(State {
                is_wanted: at_once,
                ..State::default()
            }),
        });
        if at_once {
            detacher.requested.cancel();
        }
        let listener = detacher.clone();
        std::thread::Builder::new().spawn(move || {
            while from_parent.read_exact(&mut [0]).is_ok() {
                listener.request();
            }
            // Whoever killed the parent meant to kill FTL.
            if !listener.is_detached() {
                let _ = signal_hook::low_level::raise(libc::SIGKILL);
            }
        })?;
        Ok(detacher)
    }

    /// Whether the user gave `-d`.
    pub fn was_asked_at_start(&self) -> bool {
        self.was_asked_at_start
    }

    pub fn is_detached(&self) -> bool {
        self.is_detached.load(Ordering::SeqCst)
    }

    /// Allows going into the background. `announce` is the last use of the terminal.
    pub fn permit(self: &Arc<Self>, announce: impl FnOnce(&[Task]) + Send + 'static) -> Permit {
        self.state().announce = Some(Box::new(announce));
        Permit(self.clone())
    }

    pub fn starting_turn(self: &Arc<Self>) -> StartingTurn {
        self.state().starting += 1;
        StartingTurn(self.clone())
    }

    /// Goes into the background as soon as all turns have started. Does nothing between turns.
    pub fn request(&self) {
        let mut state = self.state();
        if state.announce.is_some() {
            state.is_wanted = true;
            self.requested.cancel();
        }
        self.detach_if_ready(state);
    }

    fn detach_if_ready(&self, mut state: MutexGuard<State>) {
        let is_ready = state.is_wanted && state.starting == 0 && !state.started.is_empty();
        let Some(announce) = state.announce.take_if(|_| is_ready) else {
            return;
        };
        self.is_detached.store(true, Ordering::SeqCst);
        let mut tasks = Vec::new();
        for (task, leave_terminal) in state.started.drain(..) {
            leave_terminal();
            tasks.push(task);
        }
        tasks.sort_by_key(|task| task.attempt);
        announce(&tasks);
        // Without /dev/null the files stay open, which only keeps a reader of FTL's output waiting.
        if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
            for &file in &self.inherited {
                // SAFETY: takes no pointers. The descriptor stays open, so its users stay valid.
                unsafe { libc::dup2(null.as_raw_fd(), file) };
            }
        }
        // This cannot fail, because the child leads no process group.
        let _ = rustix::process::setsid();
        let _ = (&self.link).write_all(&[0]);
        release_free_memory();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl StartingTurn {
    /// Notes that the turn is recorded, so that other commands can find it.
    pub fn started(self, task: Task, leave_terminal: impl FnOnce() + Send + 'static) {
        let leave_terminal: LeaveTerminal = Box::new(leave_terminal);
        self.0.state().started.push((task, leave_terminal));
    }
}

impl Drop for StartingTurn {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.starting -= 1;
        self.0.detach_if_ready(state);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *self.0.state() = State::default();
    }
}

/// Returns stdin, stdout, stderr and every other descriptor that FTL did not open itself.
fn inherited_files() -> Vec<RawFd> {
    let entries = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // SAFETY: takes no pointers, and changes nothing.
    let survives_exec =
        |&file: &RawFd| file > 2 && unsafe { libc::fcntl(file, libc::F_GETFD) } == 0;
    (0..=2).chain(numbers.filter(survives_exec)).collect()
}

/// Gives back the memory that taking the snapshot needed, since the task may now idle for hours.
fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: takes no pointers.
    unsafe {
        libc::malloc_trim(0);
    }
}
