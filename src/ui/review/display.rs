//! Runs the review's screen on the terminal: it reads events, draws frames, and restores the
//! terminal afterwards.

use std::fmt::Write;
use std::io;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use rustix::process::{Signal, kill_current_process_group};
use rustix::termios::{QueueSelector, tcflush};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::events::{self, Events};
use super::screen::{Action, Input, Screen};
use super::{Ask, Decision, Reply, ReviewDocument, Save};
use crate::ui::highlight::Highlighter;
use crate::ui::keyboard::PAUSE;
use crate::ui::signal::SignalFlag;
use crate::ui::text::Row;
use crate::ui::{To, pager};

/// Switches to the alternate screen, hides the cursor and turns on bracketed paste.
const ENTER_SCREEN: &str = "\x1b[?1049h\x1b[?25l\x1b[?2004h";
const LEAVE_SCREEN: &str = "\x1b[?2004l\x1b[?25h\x1b[?1049l";
/// How often the loop checks for highlights, answers and signals.
const TICK: Duration = Duration::from_millis(50);

/// The terminal while the review is on it. Dropping this restores the terminal.
struct Display {
    /// The rows on the screen, so that only those that change are drawn again.
    shown: Vec<Row>,
    interrupt: SignalFlag,
}

/// Runs the review on the full screen. The answers about single files are left in `document`.
///
/// Ctrl-C, SIGTERM and a closed terminal give an `Interrupted` error. The caller must keep signals
/// from ending FTL at once.
pub fn on_screen(
    document: &mut ReviewDocument,
    pager: &str,
    ask: Ask,
    save: Save,
) -> io::Result<Decision> {
    let mut screen = Screen::new(document, terminal_size());
    let result = run(&mut screen, pager, ask, save);
    screen.keep_unfinished_comment();
    if let Some(Err(why)) = document.take_unsaved_marks().map(save) {
        crate::ui::warn(why);
    }
    // Whichever call was the first to fail on a closed terminal, the user has simply left.
    result.map_err(|error| {
        if events::is_terminal_closed() {
            io::ErrorKind::Interrupted.into()
        } else {
            error
        }
    })
}

fn run(screen: &mut Screen, pager: &str, ask: Ask, save: Save) -> io::Result<Decision> {
    let endings = [SignalFlag::new(SIGTERM)?, SignalFlag::new(SIGHUP)?];
    let highlighter = To::Stderr.has_colours().then(Highlighter::start);
    let events = Events::start();
    let mut display = Display::enter(&events)?;
    let mut replies = None;
    let mut last_key: Option<Instant> = None;
    let mut needs_redraw = true;
    while !endings.iter().any(SignalFlag::was_received) && !display.interrupt.was_received() {
        if screen.size != terminal_size() {
            screen.size = terminal_size();
            needs_redraw = true;
            display.shown.clear();
        }
        needs_redraw |= receive_replies(screen, &mut replies);
        if let Some(Err(why)) = screen.document.take_unsaved_marks().map(&mut *save) {
            screen.note = Some(why);
        }
        if let Some(highlighter) = &highlighter {
            for section in screen.visible_sections() {
                screen.document.request_highlights(section, highlighter);
            }
            for (number, highlights) in highlighter.results.try_iter() {
                if let Some(diff) = screen.document.numbered_diff(number) {
                    diff.highlights = highlights;
                }
                needs_redraw = true;
            }
        }
        if std::mem::take(&mut needs_redraw) {
            display.draw(screen.frame());
        }

        let input = match events.next(TICK)? {
            Some(Event::Resize(..)) => {
                display.shown.clear();
                needs_redraw = true;
                continue;
            }
            Some(event) => {
                last_key = Some(Instant::now());
                to_input(event)
            }
            None if last_key.take_if(|at| at.elapsed() >= PAUSE).is_some() => Input::Pause,
            None => continue,
        };
        needs_redraw = true;
        match screen.handle(input) {
            None => {}
            Some(Action::Finish(decision)) => return Ok(decision),
            Some(Action::Interrupt) => break,
            Some(Action::Ask(earlier, question)) => replies = Some(ask(&earlier, &question)),
            Some(Action::Redraw) => display.shown.clear(),
            Some(Action::Suspend) => {
                drop(display);
                // The user's shell waits for the whole job, and this process may be only part of it.
                kill_current_process_group(Signal::TSTP)?;
                display = Display::enter(&events)?;
            }
            Some(Action::OpenPager) => {
                let text = screen.document.render(To::Stderr);
                drop(display);
                let shown = pager::show(pager, pager::ALWAYS_WAIT, &text, To::Stderr);
                screen.note = shown.err().map(|error| error.to_string());
                display = Display::enter(&events)?;
            }
        }
    }
    Err(io::ErrorKind::Interrupted.into())
}

/// Gives the screen the parts of an answer that have arrived, and returns whether there were any.
fn receive_replies(screen: &mut Screen, replies: &mut Option<Receiver<Reply>>) -> bool {
    let mut has_received = false;
    if !screen.awaits_answer() {
        // Dropping the receiver stops the answer.
        *replies = None;
    }
    while let Some(waiting) = replies.as_ref().filter(|_| screen.awaits_answer()) {
        match waiting.try_recv() {
            Err(TryRecvError::Empty) => break,
            reply => screen.receive(reply.ok()),
        }
        has_received = true;
    }
    has_received
}

fn terminal_size() -> (usize, usize) {
    To::Stderr.size().unwrap_or((24, 80))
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

impl Display {
    /// Takes over the terminal, and drops the keys typed so far.
    fn enter(events: &Events) -> io::Result<Self> {
        let display = Self {
            shown: Vec::new(),
            interrupt: SignalFlag::new(SIGINT)?,
        };
        enable_raw_mode()?;
        To::Stderr.write(ENTER_SCREEN);
        tcflush(io::stdin(), QueueSelector::IFlush)?;
        while events.next(Duration::ZERO)?.is_some() {}
        Ok(display)
    }

    fn draw(&mut self, frame: Vec<Row>) {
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
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        // Keys that were meant for the review must not reach the user's shell.
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
        let _ = disable_raw_mode();
        To::Stderr.write(LEAVE_SCREEN);
    }
}
