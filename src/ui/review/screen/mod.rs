//! The review's screen as a state machine with no I/O: input goes in, and rows and actions come
//! out.
//!
//! A key that decides something counts only on its own, with a pause after it. So the `a` in a
//! paste, or in a command that was meant for another program, approves nothing.

mod commands;
mod frame;
mod keys;
mod moving;
mod typing;

use self::moving::Window;
use self::typing::TextKind;
use super::document::OpenFinding;
use super::questions::{Exchange, QuestionHistory, Reply};
use super::view::{Move, Position};
use super::{Decision, ReviewDocument};
use crate::ui::full_screen::Input;

/// Something that the screen needs its caller to do.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Finish(Decision),
    /// Ask a model this question. The earlier exchanges come with it.
    Ask(Vec<Exchange>, String),
    OpenPager,
    Redraw,
    Suspend,
    Interrupt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Page {
    Patch,
    Questions,
    Help,
}

enum Mode {
    Reading,
    Typing(TextKind, String),
    /// The user has decided to approve, but must first answer a question.
    Confirming(Decision, Doubt),
}

/// Something to settle before an approval.
enum Doubt {
    Finding(OpenFinding),
    UnsentComments,
}

/// The state of the review's screen.
pub struct Screen<'a> {
    pub document: &'a mut ReviewDocument,
    /// The terminal's rows and columns.
    pub size: (usize, usize),
    /// A message that replaces the list of keys until the next key is pressed.
    pub note: Option<String>,
    history: QuestionHistory,
    page: Page,
    /// Where the user is in each page, and then in the view of the last turn.
    windows: [Window; 4],
    /// The text that the user last searched for.
    wanted: String,
    mode: Mode,
    /// A deciding key, which takes effect only if a pause follows it.
    pending_key: Option<char>,
    /// Whether the keys since the last pause look like text, and so must not run commands.
    looks_like_text: bool,
    /// How many keys other than Enter have been pressed since the last pause.
    keys_since_pause: usize,
}

impl<'a> Screen<'a> {
    pub fn new(document: &'a mut ReviewDocument, size: (usize, usize)) -> Self {
        let opens_at = document.opens_at.as_ref();
        let section = opens_at.and_then(|path| document.section_of(path));
        let mut screen = Self {
            note: document.notice.take(),
            document,
            size,
            history: QuestionHistory::default(),
            page: Page::Patch,
            windows: Default::default(),
            wanted: String::new(),
            mode: Mode::Reading,
            pending_key: None,
            looks_like_text: false,
            keys_since_pause: 0,
        };
        screen.go_to(Position::start_of(section.unwrap_or(0)));
        screen
    }

    /// Updates the screen for one input, and returns what the caller has to do, if anything.
    pub fn handle(&mut self, input: Input) -> Option<Action> {
        if input == Input::Pause {
            self.keys_since_pause = 0;
            if std::mem::take(&mut self.looks_like_text) && self.note.is_none() {
                self.show_note("Ignored. Press one key at a time; ? lists them.");
            }
            return self.pending_key.take().and_then(|key| self.decide(key));
        }
        self.note = None;
        // People press Enter after a single key out of habit. After several keys, as in `ga`, it
        // suggests a command that was meant for a shell.
        let is_habit = input == Input::Enter && self.keys_since_pause == 1;
        if !is_habit && self.pending_key.take().is_some() {
            self.looks_like_text = true;
        }
        if input != Input::Enter {
            self.keys_since_pause += 1;
        }
        match (input, &self.mode) {
            (Input::Control('c'), Mode::Reading) if !self.history.is_waiting => {
                return Some(Action::Interrupt);
            }
            (Input::Control('c'), Mode::Confirming(..)) => return Some(Action::Interrupt),
            (Input::Control('c') | Input::Escape, _) => self.go_back(),
            (Input::Control('l'), _) => return Some(Action::Redraw),
            (Input::Control('z'), _) => return Some(Action::Suspend),
            (input, Mode::Typing(..)) => return self.edit(input),
            (Input::Control('d'), _) => return Some(Action::Finish(Decision::Leave)),
            (Input::Enter, _) => {}
            (Input::Letter(key @ ('y' | 'n')), Mode::Confirming(..)) => {
                self.decide_after_pause(key)
            }
            (input, _) => match (self.movement(&input), input) {
                (Some(movement), _) => self.travel(movement),
                (None, Input::Letter(key)) if !self.looks_like_text => return self.command(key),
                _ => self.looks_like_text = true,
            },
        }
        None
    }

    pub fn awaits_answer(&self) -> bool {
        self.history.is_waiting
    }

    /// Adds to the answer that is arriving, or ends it on `None`. The view scrolls to follow the
    /// answer, unless the user has scrolled away.
    pub fn receive(&mut self, reply: Option<Reply>) {
        let follows = self.page == Page::Questions && !self.has_more();
        self.history.receive(reply);
        if follows {
            self.scroll(Move::End);
        }
    }

    fn show_note(&mut self, note: &str) {
        self.note = Some(note.into());
    }

    fn decide_after_pause(&mut self, key: char) {
        self.pending_key = (!self.looks_like_text).then_some(key);
    }

    fn go_back(&mut self) {
        match self.mode {
            Mode::Reading if self.history.is_waiting => {
                self.receive(Some(Reply::Failed("stopped".into())))
            }
            Mode::Reading if self.page == Page::Patch => self.document.shows_last_turn = false,
            Mode::Reading => self.page = Page::Patch,
            _ => self.mode = Mode::Reading,
        }
    }
}
