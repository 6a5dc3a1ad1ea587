//! Runs the review's screen on the terminal: it reads events, draws frames, and restores the
//! terminal afterwards.

use std::io;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_current_process_group};

use super::screen::{Action, Screen};
use super::{Ask, Decision, Reply, ReviewDocument, Save};
use crate::ui::full_screen::{FullScreen, Input, is_terminal_closed};
use crate::ui::highlight::Highlighter;
use crate::ui::keyboard::PAUSE;
use crate::ui::signal::SignalFlag;
use crate::ui::{To, pager};

/// How often the loop checks for highlights, answers and signals.
const TICK: Duration = Duration::from_millis(50);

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
    let mut screen = Screen::new(document, FullScreen::size());
    let result = run(&mut screen, pager, ask, save);
    screen.keep_unfinished_comment();
    if let Some(Err(why)) = document.take_unsaved_marks().map(save) {
        crate::ui::warn(why);
    }
    // Whichever call was the first to fail on a closed terminal, the user has simply left.
    result.map_err(|error| {
        if is_terminal_closed() {
            io::ErrorKind::Interrupted.into()
        } else {
            error
        }
    })
}

fn run(screen: &mut Screen, pager: &str, ask: Ask, save: Save) -> io::Result<Decision> {
    // These count while the screen is left too, unlike a Ctrl-C that was meant for the pager.
    let termination = SignalFlag::termination()?;
    let highlighter = To::Stderr.has_colours().then(Highlighter::start);
    let mut display = FullScreen::enter()?;
    let mut replies = None;
    let mut last_key: Option<Instant> = None;
    let mut needs_redraw = true;
    while !termination.was_received() {
        if screen.size != FullScreen::size() {
            screen.size = FullScreen::size();
            needs_redraw = true;
            display.forget();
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
        if std::mem::take(&mut needs_redraw) || display.needs_frame() {
            display.draw(screen.frame());
        }

        let input = match display.next_key(TICK)? {
            Some(input) => {
                last_key = Some(Instant::now());
                input
            }
            // A resize is no pause, since more keys may be waiting behind it.
            None if display.needs_frame() => continue,
            None if last_key.take_if(|at| at.elapsed() >= PAUSE).is_some() => Input::Pause,
            None => continue,
        };
        needs_redraw = true;
        match screen.handle(input) {
            None => {}
            Some(Action::Finish(decision)) => return Ok(decision),
            Some(Action::Interrupt) => break,
            Some(Action::Ask(earlier, question)) => replies = Some(ask(&earlier, &question)),
            Some(Action::Redraw) => display.forget(),
            Some(Action::Suspend) => {
                drop(display);
                // The user's shell waits for the whole job, and this process may be only part of it.
                kill_current_process_group(Signal::TSTP)?;
                display = FullScreen::enter()?;
            }
            Some(Action::OpenPager) => {
                let text = screen.document.render(To::Stderr);
                drop(display);
                let shown = pager::show(pager, pager::ALWAYS_WAIT, &text, To::Stderr);
                screen.note = shown.err().map(|error| error.to_string());
                display = FullScreen::enter()?;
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
