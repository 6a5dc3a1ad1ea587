//! Ctrl-C ends FTL at once, except while an agent runs: then it ends the agent, and FTL goes on to
//! collect the work.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use signal_hook::SigId;
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::failure::Exit;

static EXITS_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));

pub fn install() -> io::Result<()> {
    for number in [SIGINT, SIGTERM] {
        let code = Exit::Interrupted as i32;
        signal_hook::flag::register_conditional_shutdown(number, code, EXITS_AT_ONCE.clone())?;
    }
    Ok(())
}

/// While one lives, Ctrl-C and SIGTERM do not end FTL: its holder deals with them.
pub struct Deferred(());

impl Deferred {
    pub fn new() -> Self {
        Self::count(1);
        Self(())
    }

    fn count(change: isize) {
        static HOLDERS: Mutex<isize> = Mutex::new(0);
        let mut holders = HOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
        *holders += change;
        EXITS_AT_ONCE.store(*holders == 0, Ordering::SeqCst);
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        Self::count(-1);
    }
}

/// While one lives, FTL and the programs that it starts ignore every signal that would end them
/// and can be caught. For a short step that must not stop halfway.
pub struct Uninterrupted {
    previous: Vec<(libc::c_int, libc::sigaction)>,
    _deferred: Deferred,
}

impl Uninterrupted {
    pub fn new() -> Self {
        use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
        const HARMLESS: [libc::c_int; 7] = [
            SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH,
        ];
        const LAST_SIGNAL: libc::c_int = 64;

        let _deferred = Deferred::new();
        let ignore = |number| {
            // SAFETY: all zeros is a valid `sigaction`, and both pointers are to live values. The
            // call refuses a number that is no signal, or one that cannot be caught.
            unsafe {
                let mut ignored: libc::sigaction = std::mem::zeroed();
                let mut previous = ignored;
                ignored.sa_sigaction = libc::SIG_IGN;
                let code = libc::sigaction(number, &ignored, &mut previous);
                (code == 0).then_some((number, previous))
            }
        };
        let numbers = (1..=LAST_SIGNAL).filter(|number| !HARMLESS.contains(number));
        Self {
            previous: numbers.filter_map(ignore).collect(),
            _deferred,
        }
    }
}

impl Drop for Uninterrupted {
    fn drop(&mut self) {
        for (number, previous) in &self.previous {
            // SAFETY: puts back what the same call returned.
            unsafe { libc::sigaction(*number, previous, std::ptr::null_mut()) };
        }
    }
}

/// Whether the tasks under an `InterruptAllGuard` have had their signal.
static STOPS_ALL: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// While one lives, a signal stops every task, even one whose agent starts only later. A second
/// signal ends FTL at once.
pub struct InterruptAllGuard {
    handlers: Vec<SigId>,
    _deferred: Deferred,
}

impl InterruptAllGuard {
    pub fn start() -> io::Result<Self> {
        use signal_hook::flag::{register, register_conditional_shutdown};
        let mut handlers = Vec::new();
        let code = Exit::Interrupted as i32;
        for number in [SIGINT, SIGTERM] {
            // Handlers run in this order.
            handlers.push(register_conditional_shutdown(
                number,
                code,
                STOPS_ALL.clone(),
            )?);
            handlers.push(register(number, STOPS_ALL.clone())?);
        }
        Ok(Self {
            handlers,
            _deferred: Deferred::new(),
        })
    }

    pub fn was_interrupted(&self) -> bool {
        STOPS_ALL.load(Ordering::SeqCst)
    }
}

impl Drop for InterruptAllGuard {
    fn drop(&mut self) {
        for &handler in &self.handlers {
            signal_hook::low_level::unregister(handler);
        }
        STOPS_ALL.store(false, Ordering::SeqCst);
    }
}

/// Takes the signals for as long as it lives.
pub struct Interrupts {
    signals: [Signal; 2],
    _deferred: Deferred,
}

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        let _entered = ftl_core::runtime::shared()?.enter();
        let signals = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        ];
        Ok(Self {
            signals,
            _deferred: Deferred::new(),
        })
    }

    pub async fn next(&mut self) {
        if STOPS_ALL.load(Ordering::SeqCst) {
            return;
        }
        let [interrupt, terminate] = &mut self.signals;
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }
}
