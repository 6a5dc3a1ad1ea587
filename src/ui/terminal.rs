//! Lends the terminal to a program in the sandbox.
//!
//! The program may draw: text, colours, cursor moves and screen modes pass. It may not reach
//! beyond the screen, so the sequences that set the clipboard, title or palette, move the window,
//! print, or make the terminal type something back other than its size and kind, are dropped.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use anstyle_parse::{Params, Parser, Perform};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use ftl_core::domain::event::{Answer, Event, Reporter};
use ftl_core::domain::host::HostPattern;
use ftl_core::domain::terminal::Terminal;

use super::To;

/// The final letters of the control sequences that only draw or ask for the cursor or terminal kind.
const DRAWING: &[u8] = b"@ABCDEFGHIJKLMPSTXZ`abcdefghlmnqrsu";
const MAX_DEFERRED: usize = 100;
/// The private modes that a program may set: cursor keys, wrapping, the cursor, the alternate
/// screen, mouse and focus reports in their escaped forms, bracketed paste and synchronised output.
const MODES: [u16; 15] = [
    1, 7, 12, 25, 47, 1000, 1002, 1003, 1004, 1006, 1047, 1048, 1049, 2004, 2026,
];
const INSERT_MODE: u16 = 4;
/// Undoes those, and whatever else could hide or garble the review: margins, concealed text, another
/// character set, and keyboard protocols.
const RESTORE: &str = "\x1b7\x1b[?1047l\x1b[r\x1b8\x1b[0m\x0f\x1b(B\x1b>\x1b[4l\x1b[?7;25h\x1b[<99u\x1b[>4m\
                       \x1b[?1;1000;1002;1003;1004;1006;2004;2026l";
/// How long the keyboard must be silent before FTL asks anything of someone who was typing.
const SILENCE: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

#[derive(Default)]
pub struct TerminalPassthrough {
    state: Mutex<State>,
    /// Whether any key has gone to the program. Whoever reads stdin holds this.
    has_typed: Mutex<bool>,
}

#[derive(Default)]
struct State {
    saved: Option<Termios>,
    reporter: Option<Arc<dyn Reporter>>,
    deferred: Vec<Event>,
    parser: Parser,
    has_changed_modes: bool,
}

impl State {
    fn give_back(&self, saved: &Termios) {
        if self.has_changed_modes {
            To::Stdout.write(RESTORE);
        }
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, saved);
    }
}

impl TerminalPassthrough {
    /// A reporter that holds back FTL's own messages while the program has the screen.
    pub fn in_front_of(self: Arc<Self>, reporter: Arc<dyn Reporter>) -> Arc<dyn Reporter> {
        self.state().reporter = Some(reporter);
        self
    }

    pub fn was_typed_to(&self) -> bool {
        self.has_typed.lock().is_ok_and(|has_typed| *has_typed)
    }

    /// A program chooses when it ends, and so could have the user's next key answer the review.
    /// This drops keys until they stop coming.
    pub fn await_silence(&self) -> io::Result<()> {
        self.seize()?;
        let stdin = io::stdin();
        let mut typing = [PollFd::new(&stdin, PollFlags::IN)];
        while poll(&mut typing, Some(&SILENCE)) == Ok(1)
            && rustix::io::read(&stdin, &mut [0; 256]).is_ok_and(|n| n > 0)
        {}
        self.release();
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
        if let (None, Some(reporter)) = (&state.saved, &state.reporter) {
            reporter.report(event);
        } else if state.deferred.len() < MAX_DEFERRED {
            state.deferred.push(event);
        }
    }

    /// Someone who is typing to the program is never asked: the program could time its request so
    /// that their next key answers.
    fn ask(&self, place: &HostPattern) -> Option<Answer> {
        let _keyboard = self
            .has_typed
            .lock()
            .ok()
            .filter(|has_typed| !**has_typed)?;
        let state = self.state();
        let reporter = state.reporter.clone()?;
        let Some(saved) = &state.saved else {
            drop(state);
            return reporter.ask(place);
        };
        let raw = tcgetattr(io::stdin()).ok()?;
        state.give_back(saved);
        let answer = reporter.ask(place);
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &raw);
        answer
    }
}

impl Terminal for TerminalPassthrough {
    fn size(&self) -> (u16, u16) {
        tcgetwinsize(io::stdout()).map_or((24, 80), |size| (size.ws_row, size.ws_col))
    }

    fn seize(&self) -> io::Result<()> {
        let saved = tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        self.state().saved = Some(saved);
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
        let mut drawing = Drawing::default();
        for &byte in output {
            state.parser.advance(&mut drawing, byte);
        }
        state.has_changed_modes |= drawing.0.iter().any(|byte| b"\x1b\x0e".contains(byte));
        To::Stdout.write(drawing.0);
    }

    fn release(&self) {
        let mut state = self.state();
        let Some(saved) = state.saved.take() else {
            return;
        };
        state.give_back(&saved);
        let deferred = std::mem::take(&mut state.deferred);
        drop(state);
        deferred.into_iter().for_each(|event| self.report(event));
    }
}

impl Drop for TerminalPassthrough {
    fn drop(&mut self) {
        self.release();
    }
}

/// Writes out again what it admits, so that the terminal cannot read a sequence differently.
#[derive(Default)]
struct Drawing(Vec<u8>);

impl Perform for Drawing {
    fn print(&mut self, letter: char) {
        if !letter.is_control() {
            let _ = write!(self.0, "{letter}");
        }
    }

    fn execute(&mut self, byte: u8) {
        // From the bell to the character set shifts.
        if (0x07..=0x0f).contains(&byte) {
            self.0.push(byte);
        }
    }

    fn csi_dispatch(&mut self, numbers: &Params, marks: &[u8], is_cut: bool, letter: u8) {
        // Of the `q` sequences only the cursor's shape: another asks for the terminal's name.
        if is_cut || !DRAWING.contains(&letter) || (letter == b'q' && marks != b" ") {
            return;
        }
        let is_mode = |number: &[u16]| match marks {
            b"?" => MODES.iter().any(|mode| number == [*mode]),
            _ => marks.is_empty() && number == [INSERT_MODE],
        };
        if matches!(letter, b'h' | b'l') && !numbers.iter().all(is_mode) {
            return;
        }
        let (before, after): (Vec<u8>, Vec<u8>) = marks.iter().partition(|&&mark| mark >= b'<');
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
        self.0
            .extend([b"\x1b[", &before[..], numbers.as_bytes(), &after, &[letter]].concat());
    }

    fn esc_dispatch(&mut self, marks: &[u8], _: bool, letter: u8) {
        if matches!(
            (marks, letter),
            (b"", b'7' | b'8' | b'=' | b'>' | b'D' | b'E' | b'M') | (b"(" | b")", b'0' | b'B')
        ) {
            self.0.extend([b"\x1b", marks, &[letter]].concat());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(output: &str) -> String {
        let mut parser = <Parser>::default();
        let mut drawing = Drawing::default();
        output
            .bytes()
            .for_each(|byte| parser.advance(&mut drawing, byte));
        String::from_utf8(drawing.0).unwrap()
    }

    #[test]
    fn drawing_passes() {
        let drawing = "\x1b[?1049h\x1b[2;5H\x1b[38:5:9mé\x1b[m\x1b[K\x1b(B\x1b[2 q\r\n";
        assert_eq!(admitted(drawing), drawing);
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
            assert_eq!(admitted(&format!("a{sequence}b")), "ab", "{sequence:?}");
        }
    }
}
