//! Connects a program in the sandbox to the user's terminal, through the filter in `drawing.rs`.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use ftl_core::domain::event::{Event, NetworkAnswer, Reporter};
use ftl_core::domain::host::HostPattern;
use ftl_core::domain::terminal::Terminal;

use super::To;
use crate::drawing::DrawingFilter;

const MAX_DEFERRED_EVENTS: usize = 100;
/// If a program draws more than this while a question is open, the question is closed.
const MAX_HELD_BYTES: usize = 8 << 20;
/// Resets the modes that a program may set, and whatever else could hide or garble the review: margins, concealed text,
/// another character set, and keyboard protocols.
const RESTORE: &str = "\x1b7\x1b[?1047l\x1b[r\x1b8\x1b[0m\x0f\x1b(B\x1b>\x1b[4l\x1b[?7;25h\x1b[<99u\x1b[>4m\
                       \x1b[?1;1000;1002;1003;1004;1006;2004;2026l";
/// How long the user must have stopped typing to the program before FTL asks them anything.
const TYPING_PAUSE: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

/// Passes the user's keys to a program in the sandbox, and its filtered output to the terminal.
#[derive(Default)]
pub struct TerminalPassthrough {
    state: Mutex<State>,
    /// Whether any key has gone to the program. Code that reads stdin or sets its modes holds this
    /// lock, and takes it before `state`.
    has_typed: Mutex<bool>,
}

#[derive(Default)]
struct State {
    /// The terminal's modes from before the program got it. `None` while FTL has the terminal.
    saved_modes: Option<Termios>,
    reporter: Option<Arc<dyn Reporter>>,
    /// Events to report once FTL has the terminal again.
    deferred: Vec<Event>,
    filter: DrawingFilter,
    /// What the program has drawn since a question was opened. None unless one is open.
    held_output: Option<Vec<u8>>,
    has_changed_modes: bool,
}

impl State {
    fn restore(&self, saved: &Termios) {
        if self.has_changed_modes {
            To::Stdout.write(RESTORE);
        }
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, saved);
    }
}

impl TerminalPassthrough {
    /// Wraps `reporter`, so that FTL's own messages wait while the program has the screen.
    pub fn wrap_reporter(self: Arc<Self>, reporter: Arc<dyn Reporter>) -> Arc<dyn Reporter> {
        self.state().reporter = Some(reporter);
        self
    }

    pub fn was_typed_to(&self) -> bool {
        self.has_typed.lock().is_ok_and(|has_typed| *has_typed)
    }

    /// Drops keys until the user stops typing. The program chooses when it ends, so it could
    /// otherwise have the user's next key answer the review.
    pub fn wait_until_typing_stops(&self) -> io::Result<()> {
        self.enter_raw_mode()?;
        let stdin = io::stdin();
        let mut typing = [PollFd::new(&stdin, PollFlags::IN)];
        while poll(&mut typing, Some(&TYPING_PAUSE)) == Ok(1)
            && rustix::io::read(&stdin, &mut [0; 256]).is_ok_and(|n| n > 0)
        {}
        self.leave_raw_mode();
        Ok(())
    }

    /// Closes any open question, and returns the lock on the keyboard once that has let go of it.
    fn close_question(&self) -> Option<MutexGuard<'_, bool>> {
        loop {
            match self.has_typed.try_lock() {
                Err(TryLockError::WouldBlock) => {}
                locked => return locked.ok(),
            }
            // A question that is only about to open misses this, so it is repeated.
            self.report(Event::QuestionClosed);
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

impl Reporter for TerminalPassthrough {
    fn report(&self, event: Event) {
        let mut state = self.state();
        if (state.saved_modes.is_none() || event == Event::QuestionClosed)
            && let Some(reporter) = &state.reporter
        {
            reporter.report(event);
        } else if state.deferred.len() < MAX_DEFERRED_EVENTS {
            state.deferred.push(event);
        }
    }

    /// Asks about `host`, unless the user has typed to the program. The program could time its
    /// request so that their next key answers the question.
    fn ask(&self, host: &HostPattern) -> Option<NetworkAnswer> {
        let _keyboard = self
            .has_typed
            .lock()
            .ok()
            .filter(|has_typed| !**has_typed)?;
        let raw = tcgetattr(io::stdin()).ok()?;
        let mut state = self.state();
        let reporter = state.reporter.clone()?;
        // The program must not draw over the question.
        state.held_output = Some(Vec::new());
        state
            .saved_modes
            .iter()
            .for_each(|saved| state.restore(saved));
        drop(state);
        let answer = reporter.ask(host);
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &raw);
        let mut state = self.state();
        To::Stdout.write(state.held_output.take().unwrap_or_default());
        answer
    }
}

impl Terminal for TerminalPassthrough {
    fn size(&self) -> (u16, u16) {
        let size = tcgetwinsize(io::stdout())
            .ok()
            .filter(|size| size.ws_row > 0 && size.ws_col > 0);
        size.map_or((24, 80), |size| (size.ws_row, size.ws_col))
    }

    fn enter_raw_mode(&self) -> io::Result<()> {
        let _keyboard = self.has_typed.lock();
        let saved = tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        self.state().saved_modes = Some(saved);
        Ok(tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?)
    }

    fn take_keys(&self, buffer: &mut [u8]) -> Option<usize> {
        let stdin = io::stdin();
        let mut has_typed = self.has_typed.lock().ok()?;
        let mut waiting = [PollFd::new(&stdin, PollFlags::IN)];
        poll(&mut waiting, Some(&Timespec::default()))
            .ok()
            .filter(|&ready| ready > 0)?;
        *has_typed = true;
        Some(rustix::io::read(&stdin, buffer).unwrap_or(0))
    }

    fn draw(&self, output: &[u8]) {
        let mut state = self.state();
        let allowed = state.filter.allowed(output);
        // A mode can change only through an escape sequence or a character set shift.
        state.has_changed_modes |= allowed.iter().any(|byte| b"\x1b\x0e".contains(byte));
        let Some(held) = &mut state.held_output else {
            return To::Stdout.write(allowed);
        };
        held.extend(allowed);
        if held.len() > MAX_HELD_BYTES {
            drop(state);
            drop(self.close_question());
        }
    }

    fn leave_raw_mode(&self) {
        let keyboard = self.close_question();
        let mut state = self.state();
        let Some(saved) = state.saved_modes.take() else {
            return;
        };
        state.restore(&saved);
        let deferred = std::mem::take(&mut state.deferred);
        drop((state, keyboard));
        for event in deferred {
            self.report(event);
        }
    }
}

impl Drop for TerminalPassthrough {
    fn drop(&mut self) {
        self.leave_raw_mode();
    }
}
