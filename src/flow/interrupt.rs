//! Handles Ctrl-C and SIGTERM.
//!
//! By default they end FTL at once. The guards here change that for as long as they live. While an
//! agent runs, for example, Ctrl-C ends the agent, and FTL goes on to collect its work.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use signal_hook::SigId;
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::failure::Exit;

/// Whether a signal ends FTL. It is false while any guard is alive.
static EXITS_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));

/// Installs the handlers that end FTL on Ctrl-C and SIGTERM.
pub fn install() -> io::Result<()> {
    for number in [SIGINT, SIGTERM] {
        let code = Exit::Interrupted as i32;
        signal_hook::flag::register_conditional_shutdown(number, code, EXITS_AT_ONCE.clone())?;
    }
    Ok(())
}

/// A guard that keeps Ctrl-C and SIGTERM from ending FTL. Its holder must deal with them.
pub struct DeferSignalsGuard(());

impl DeferSignalsGuard {
    pub fn new() -> Self {
        Self::add_guards(1);
        Self(())
    }

    fn add_guards(change: isize) {
        static GUARDS: Mutex<isize> = Mutex::new(0);
        let mut guards = GUARDS.lock().unwrap_or_else(PoisonError::into_inner);
        *guards += change;
        EXITS_AT_ONCE.store(*guards == 0, Ordering::SeqCst);
    }
}

impl Drop for DeferSignalsGuard {
    fn drop(&mut self) {
        Self::add_guards(-1);
    }
}

/// A guard that makes FTL, and the programs that it starts, ignore every catchable signal that
/// would end them. Use it for a short step that must not stop halfway.
pub struct IgnoreSignalsGuard {
    /// Each ignored signal, with the action to restore.
    previous: Vec<(libc::c_int, libc::sigaction)>,
    _deferred: DeferSignalsGuard,
}

impl IgnoreSignalsGuard {
    pub fn new() -> Self {
        use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
        const NOT_FATAL: [libc::c_int; 7] = [
            SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH,
        ];
        const LAST_SIGNAL: libc::c_int = 64;

        let _deferred = DeferSignalsGuard::new();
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
        let numbers = (1..=LAST_SIGNAL).filter(|number| !NOT_FATAL.contains(number));
        Self {
            previous: numbers.filter_map(ignore).collect(),
            _deferred,
        }
    }
}

impl Drop for IgnoreSignalsGuard {
    fn drop(&mut self) {
        for (number, previous) in &self.previous {
            // SAFETY: `previous` is an action that `sigaction` returned for this signal.
            unsafe { libc::sigaction(*number, previous, std::ptr::null_mut()) };
        }
    }
}

/// Whether a signal has arrived while an `InterruptAllGuard` is alive.
static ALL_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// A guard that makes one signal stop every task, even a task whose agent has not started yet. A
/// second signal ends FTL at once.
pub struct InterruptAllGuard {
    handlers: Vec<SigId>,
    _deferred: DeferSignalsGuard,
}

impl InterruptAllGuard {
    pub fn start() -> io::Result<Self> {
        use signal_hook::flag::{register, register_conditional_shutdown};
        let mut handlers = Vec::new();
        let code = Exit::Interrupted as i32;
        for number in [SIGINT, SIGTERM] {
            // Handlers run in the order of registration, so the first signal finds the flag unset
            // and only sets it.
            handlers.push(register_conditional_shutdown(
                number,
                code,
                ALL_INTERRUPTED.clone(),
            )?);
            handlers.push(register(number, ALL_INTERRUPTED.clone())?);
        }
        Ok(Self {
            handlers,
            _deferred: DeferSignalsGuard::new(),
        })
    }

    pub fn was_interrupted(&self) -> bool {
        ALL_INTERRUPTED.load(Ordering::SeqCst)
    }
}

impl Drop for InterruptAllGuard {
    fn drop(&mut self) {
        for &handler in &self.handlers {
            signal_hook::low_level::unregister(handler);
        }
        ALL_INTERRUPTED.store(false, Ordering::SeqCst);
    }
}

/// Receives Ctrl-C and SIGTERM, and keeps them from ending FTL for as long as it lives.
pub struct InterruptListener {
    signals: [Signal; 2],
    _deferred: DeferSignalsGuard,
}

impl InterruptListener {
    pub fn catch() -> io::Result<Self> {
        let _entered = ftl_core::runtime::shared()?.enter();
        let signals = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        ];
        Ok(Self {
            signals,
            _deferred: DeferSignalsGuard::new(),
        })
    }

    /// Waits for the next signal. Returns at once if a signal has already stopped every task.
    pub async fn next(&mut self) {
        if ALL_INTERRUPTED.load(Ordering::SeqCst) {
            return;
        }
        let [interrupt, terminate] = &mut self.signals;
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }
}
