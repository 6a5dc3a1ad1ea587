//! Puts the review's screen on the terminal, and the terminal back as it was.

use std::fmt::Write;
use std::io;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use rustix::termios::{QueueSelector, tcflush};
use signal_hook::consts::{SIGINT, SIGTERM, SIGTSTP};

use super::screen::{Action, Input, Screen};
use super::{Ask, Decision, Reply, ReviewDocument};
use crate::ui::highlight::Highlighter;
use crate::ui::keyboard::SILENCE;
use crate::ui::signal::Watch;
use crate::ui::text::Row;
use crate::ui::{To, pager};

const TALK: To = To::Stderr;
/// The alternate screen, no cursor, and pastes marked as such.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?2004h";
const LEAVE: &str = "\x1b[?2004l\x1b[?25h\x1b[?1049l";
/// How soon colours, answers and signals are noticed.
const TICK: Duration = Duration::from_millis(50);

/// Holds the terminal, and knows what is on it.
struct Display {
    shown: Vec<Row>,
    interrupt: Watch,
}

/// The answers about single files are left in `document`, and Ctrl-C is `Interrupted`. The caller
/// keeps SIGINT and SIGTERM from ending FTL at once.
pub fn on_screen(document: &mut ReviewDocument, pager: &str, ask: Ask) -> io::Result<Decision> {
    let termination = Watch::new(SIGTERM)?;
    let highlighter = TALK.has_colours().then(Highlighter::start);
    let mut screen = Screen::new(document, size());
    let mut display = Display::enter()?;
    let mut replies = None;
    let mut last_key = None::<Instant>;
    let mut is_stale = true;
    while !termination.has_come() && !display.interrupt.has_come() {
        if screen.size != size() {
            screen.size = size();
            is_stale = true;
            display.shown.clear();
        }
        is_stale |= listen(&mut screen, &mut replies);
        if let Some(highlighter) = &highlighter {
            for section in screen.sections() {
                screen.document.highlight(section, highlighter);
            }
            for (index, tints) in highlighter.tints.try_iter() {
                screen.document.items[index].diff.tints = tints;
                is_stale = true;
            }
        }
        if std::mem::take(&mut is_stale) {
            display.draw(screen.frame());
        }

        let input = match event::poll(TICK)?.then(event::read).transpose()? {
            Some(Event::Resize(..)) => {
                display.shown.clear();
                is_stale = true;
                continue;
            }
            Some(event) => {
                last_key = Some(Instant::now());
                input(event)
            }
            None if last_key.take_if(|at| at.elapsed() >= SILENCE).is_some() => Input::Silence,
            None => continue,
        };
        is_stale = true;
        match screen.take(input) {
            None => {}
            Some(Action::Finish(decision)) => return Ok(decision),
            Some(Action::Interrupt) => break,
            Some(Action::Ask(earlier, question)) => replies = Some(ask(&earlier, &question)),
            Some(Action::Redraw) => display.shown.clear(),
            Some(Action::Suspend) => {
                drop(display);
                signal_hook::low_level::raise(SIGTSTP)?;
                display = Display::enter()?;
            }
            Some(Action::Page) => {
                let text = screen.document.render(TALK);
                drop(display);
                let shown = pager::show(pager, pager::ALWAYS_WAIT, &text, TALK);
                screen.note = shown.err().map(|error| error.to_string());
                display = Display::enter()?;
            }
        }
    }
    Err(io::ErrorKind::Interrupted.into())
}

/// Passes on what has come of an answer, and returns whether anything had.
fn listen(screen: &mut Screen, replies: &mut Option<Receiver<Reply>>) -> bool {
    let mut has_heard = false;
    replies.take_if(|_| !screen.awaits_answer());
    while let Some(waiting) = replies.as_ref().filter(|_| screen.awaits_answer()) {
        match waiting.try_recv() {
            Err(TryRecvError::Empty) => break,
            reply => screen.hear(reply.ok()),
        }
        has_heard = true;
    }
    has_heard
}

fn size() -> (usize, usize) {
    TALK.size().unwrap_or((24, 80))
}

fn input(event: Event) -> Input {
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

impl Display {
    /// Drops the keys typed so far.
    fn enter() -> io::Result<Self> {
        let display = Self {
            shown: Vec::new(),
            interrupt: Watch::new(SIGINT)?,
        };
        enable_raw_mode()?;
        TALK.write(ENTER);
        tcflush(io::stdin(), QueueSelector::IFlush)?;
        while event::poll(Duration::ZERO)? {
            event::read()?;
        }
        Ok(display)
    }

    fn draw(&mut self, frame: Vec<Row>) {
        let mut drawing = String::new();
        for (index, row) in frame.iter().enumerate() {
            if self.shown.get(index) != Some(row) {
                let _ = write!(drawing, "\x1b[{};1H\x1b[K{}", index + 1, row.paint(TALK));
            }
        }
        TALK.write(drawing);
        self.shown = frame;
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        // Keys that were meant for the review must not reach the user's shell.
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
        let _ = disable_raw_mode();
        TALK.write(LEAVE);
    }
}
