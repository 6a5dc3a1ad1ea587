//! Takes over the whole terminal, for the review and `ftl watch`.

use std::fmt::Write;
use std::io;
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use rustix::termios::{QueueSelector, tcflush, tcgetattr};
use signal_hook::consts::SIGINT;

use super::To;
use super::signal::SignalFlag;
use super::text::Row;

/// Switches to the alternate screen, hides the cursor and turns on bracketed paste.
const ENTER_SCREEN: &str = "\x1b[?1049h\x1b[?25l\x1b[?2004h";
const LEAVE_SCREEN: &str = "\x1b[?2004l\x1b[?25h\x1b[?1049l";
/// How long to wait for keys that crossterm has read already. It returns none if given no time.
const TYPED_AHEAD_WAIT: Duration = Duration::from_millis(5);

/// A key or other event, in a form that does not depend on the terminal library.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    Letter(char),
    Control(char),
    Enter,
    Escape,
    Backspace,
    Up,
    Down,
    PageUp,
    PageDown,
    Home,
    End,
    Next,
    Previous,
    Paste(String),
    Unknown,
    /// No key has been pressed for a moment.
    Pause,
}

/// The terminal while FTL draws on all of it. Dropping this restores the terminal.
pub struct FullScreen {
    /// The rows on the screen, so that only those that change are drawn again.
    shown: Vec<Row>,
    shown_size: (usize, usize),
    needs_frame: bool,
    interrupts: [SignalFlag; 2],
}

impl FullScreen {
    /// Takes over the terminal, and drops the keys typed so far. The caller must keep signals from
    /// ending FTL at once.
    pub fn enter() -> io::Result<Self> {
        let screen = Self {
            shown: Vec::new(),
            shown_size: Self::size(),
            needs_frame: true,
            interrupts: [SignalFlag::new(SIGINT)?, SignalFlag::termination()?],
        };
        enable_raw_mode()?;
        To::Stderr.write(ENTER_SCREEN);
        tcflush(io::stdin(), QueueSelector::IFlush)?;
        // On a busy machine, the wait can end before crossterm has looked, so ask twice.
        while next_event(TYPED_AHEAD_WAIT)?.is_some() || next_event(TYPED_AHEAD_WAIT)?.is_some() {}
        Ok(screen)
    }

    /// The terminal's rows and columns.
    pub fn size() -> (usize, usize) {
        To::Stderr.size().unwrap_or((24, 80))
    }

    /// Returns the next key, or None if none comes within `patience` or the terminal is resized. A
    /// signal or a closed terminal gives an `Interrupted` error.
    pub fn next_key(&mut self, patience: Duration) -> io::Result<Option<Input>> {
        let event = next_event(patience);
        if self.interrupts.iter().any(SignalFlag::was_received) || is_terminal_closed() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        match event? {
            Some(Event::Resize(..)) => {
                self.forget();
                Ok(None)
            }
            event => Ok(event.map(to_input)),
        }
    }

    /// Makes the next frame draw every row.
    pub fn forget(&mut self) {
        self.shown.clear();
        self.needs_frame = true;
    }

    /// Whether nothing has been drawn since the screen was entered, resized or forgotten.
    pub fn needs_frame(&self) -> bool {
        self.needs_frame
    }

    pub fn draw(&mut self, frame: Vec<Row>) {
        if std::mem::replace(&mut self.shown_size, Self::size()) != self.shown_size {
            self.forget();
        }
        let mut drawing = String::new();
        for (index, row) in frame.iter().enumerate() {
            if self.shown.get(index) != Some(row) {
                let _ = write!(
                    drawing,
                    "\x1b[{};1H\x1b[K{}",
                    index + 1,
                    row.paint(To::Stderr)
                );
            }
        }
        To::Stderr.write(drawing);
        self.shown = frame;
        self.needs_frame = false;
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        // Keys that were meant for FTL must not reach the user's shell.
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
        let _ = disable_raw_mode();
        To::Stderr.write(LEAVE_SCREEN);
    }
}

pub fn is_terminal_closed() -> bool {
    tcgetattr(io::stdin()).is_err()
}

/// The next key, paste or change of size, if one comes within `timeout`.
fn next_event(timeout: Duration) -> io::Result<Option<Event>> {
    event::poll(timeout)?.then(event::read).transpose()
}

fn to_input(event: Event) -> Input {
    let (code, modifiers) = match event {
        Event::Paste(text) => return Input::Paste(text),
        Event::Key(KeyEvent {
            code, modifiers, ..
        }) => (code, modifiers - KeyModifiers::SHIFT),
        _ => return Input::Unknown,
    };
    match code {
        KeyCode::Char('j') if modifiers == KeyModifiers::CONTROL => Input::Enter,
        KeyCode::Char(letter) if modifiers == KeyModifiers::CONTROL => Input::Control(letter),
        _ if !modifiers.is_empty() => Input::Unknown,
        KeyCode::Char(letter) => Input::Letter(letter),
        KeyCode::Enter => Input::Enter,
        KeyCode::Esc => Input::Escape,
        KeyCode::Backspace => Input::Backspace,
        KeyCode::Up => Input::Up,
        KeyCode::Down => Input::Down,
        KeyCode::PageUp => Input::PageUp,
        KeyCode::PageDown => Input::PageDown,
        KeyCode::Home => Input::Home,
        KeyCode::End => Input::End,
        KeyCode::Right | KeyCode::Tab => Input::Next,
        KeyCode::Left | KeyCode::BackTab => Input::Previous,
        _ => Input::Unknown,
    }
}
