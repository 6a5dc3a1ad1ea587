//! Connects a program in the sandbox to the user's terminal.
//!
//! The program may draw: text, colours, cursor moves and screen modes pass. It may not reach beyond
//! the screen. So FTL drops the sequences that set the clipboard, title or palette, that move the
//! window, that print, or that make the terminal reply with anything but its size and kind.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use anstyle_parse::{Params, Parser, Perform};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use ftl_core::domain::event::{Event, NetworkAnswer, Reporter};
use ftl_core::domain::host::HostPattern;
use ftl_core::domain::terminal::Terminal;

use super::To;

/// The final bytes of the control sequences that only draw, or that ask for the cursor's position
/// or the terminal's kind.
const DRAWING_COMMANDS: &[u8] = b"@ABCDEFGHIJKLMPSTXZ`abcdefghlmnqrsu";
const MAX_DEFERRED_EVENTS: usize = 100;
/// The private modes that a program may set: cursor keys, wrapping, the cursor, the alternate
/// screen, mouse and focus reports in their escaped forms, bracketed paste and synchronised output.
const ALLOWED_MODES: [u16; 15] = [
    1, 7, 12, 25, 47, 1000, 1002, 1003, 1004, 1006, 1047, 1048, 1049, 2004, 2026,
];
const INSERT_MODE: u16 = 4;
/// Resets those modes, and whatever else could hide or garble the review: margins, concealed text,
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
    /// Whether any key has gone to the program. Code that reads stdin holds this lock.
    has_typed: Mutex<bool>,
}

#[derive(Default)]
struct State {
    /// The terminal's modes from before the program got it. `None` while FTL has the terminal.
    saved_modes: Option<Termios>,
    reporter: Option<Arc<dyn Reporter>>,
    /// Events to report once FTL has the terminal again.
    deferred: Vec<Event>,
    parser: Parser,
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

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

impl Reporter for TerminalPassthrough {
    fn report(&self, event: Event) {
        let mut state = self.state();
        if state.saved_modes.is_none()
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
        let state = self.state();
        let reporter = state.reporter.clone()?;
        let Some(saved) = &state.saved_modes else {
            drop(state);
            return reporter.ask(host);
        };
        let raw = tcgetattr(io::stdin()).ok()?;
        state.restore(saved);
        let answer = reporter.ask(host);
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &raw);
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
        let mut filter = OutputFilter::default();
        for &byte in output {
            state.parser.advance(&mut filter, byte);
        }
        // A mode can change only through an escape sequence or a character set shift.
        state.has_changed_modes |= filter.allowed.iter().any(|byte| b"\x1b\x0e".contains(byte));
        To::Stdout.write(filter.allowed);
    }

    fn leave_raw_mode(&self) {
        let mut state = self.state();
        let Some(saved) = state.saved_modes.take() else {
            return;
        };
        state.restore(&saved);
        let deferred = std::mem::take(&mut state.deferred);
        drop(state);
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

/// Collects the output that is allowed. Each sequence is written out again from its parsed form, so
/// that the terminal cannot read it differently from FTL.
#[derive(Default)]
struct OutputFilter {
    allowed: Vec<u8>,
}

impl Perform for OutputFilter {
    fn print(&mut self, character: char) {
        if !character.is_control() {
            let _ = write!(self.allowed, "{character}");
        }
    }

    fn execute(&mut self, byte: u8) {
        // These are the bell, backspace, tabs, line breaks and the character set shifts.
        if (0x07..=0x0f).contains(&byte) {
            self.allowed.push(byte);
        }
    }

    fn csi_dispatch(
        &mut self,
        numbers: &Params,
        intermediates: &[u8],
        is_truncated: bool,
        final_byte: u8,
    ) {
        // Only the `q` sequence that sets the cursor's shape passes. Another one asks for the
        // terminal's name.
        if is_truncated
            || !DRAWING_COMMANDS.contains(&final_byte)
            || (final_byte == b'q' && intermediates != b" ")
        {
            return;
        }
        let is_allowed_mode = |number: &[u16]| match intermediates {
            b"?" => ALLOWED_MODES.iter().any(|mode| number == [*mode]),
            _ => intermediates.is_empty() && number == [INSERT_MODE],
        };
        if matches!(final_byte, b'h' | b'l') && !numbers.iter().all(is_allowed_mode) {
            return;
        }
        let (before, after): (Vec<u8>, Vec<u8>) =
            intermediates.iter().partition(|&&mark| mark >= b'<');
        let group = |parts: &[u16]| {
            parts
                .iter()
                .map(u16::to_string)
                .collect::<Vec<_>>()
                .join(":")
        };
        let numbers = numbers.iter().map(group).collect::<Vec<_>>().join(";");
        // The parser gives a lone missing number as 0, and some sequences take none.
        let numbers = if numbers == "0" { "" } else { &numbers };
        self.allowed.extend(
            [
                b"\x1b[",
                &before[..],
                numbers.as_bytes(),
                &after,
                &[final_byte],
            ]
            .concat(),
        );
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, final_byte: u8) {
        if matches!(
            (intermediates, final_byte),
            (b"", b'7' | b'8' | b'=' | b'>' | b'D' | b'E' | b'M') | (b"(" | b")", b'0' | b'B')
        ) {
            self.allowed
                .extend([b"\x1b", intermediates, &[final_byte]].concat());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filtered(output: &str) -> String {
        let mut parser = <Parser>::default();
        let mut filter = OutputFilter::default();
        output
            .bytes()
            .for_each(|byte| parser.advance(&mut filter, byte));
        String::from_utf8(filter.allowed).unwrap()
    }

    #[test]
    fn drawing_passes() {
        let drawing = "\x1b[?1049h\x1b[2;5H\x1b[38:5:9mé\x1b[m\x1b[K\x1b(B\x1b[2 q\r\n";
        assert_eq!(filtered(drawing), drawing);
    }

    #[test]
    fn what_reaches_beyond_the_screen_is_dropped() {
        let clipboard = "\x1b]52;c;aGk=\x07";
        for sequence in [
            clipboard,
            "\x1b]0;title\x1b\\",
            "\x1bP$qm\x1b\\",
            "\x1b[21t",
            "\x1b[5i",
            "\x1b[?9h",
            "\x1b[?25;2l",
            "\x1b[2h",
            "\x1b[>q",
            "\x05",
            "\u{9d}",
        ] {
            assert_eq!(filtered(&format!("a{sequence}b")), "ab", "{sequence:?}");
        }
    }
}
