//! The review's screen as a state machine with no I/O: input goes in, and rows and actions come
//! out.
//!
//! A key that decides something counts only on its own, with a pause after it. So the `a` in a
//! paste, or in a command that was meant for another program, approves nothing.

mod frame;

use super::document::OpenFinding;
use super::questions::{Exchange, QuestionHistory, Reply};
use super::view::{Move, Position};
use super::{Decision, ReviewDocument};

const MAX_TYPED_BYTES: usize = 1 << 16;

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

/// What the user is typing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TextKind {
    Question,
    FollowUp,
}

enum Mode {
    Reading,
    Typing(TextKind, String),
    /// The user has decided, but must first answer for this block or hold.
    Confirming(Decision, OpenFinding),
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
    /// The first visible row of each page.
    tops: [Position; 3],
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
        Self {
            note: document.notice.take(),
            document,
            size,
            history: QuestionHistory::default(),
            page: Page::Patch,
            tops: Default::default(),
            mode: Mode::Reading,
            pending_key: None,
            looks_like_text: false,
            keys_since_pause: 0,
        }
    }

    /// Updates the screen for one input, and returns what the caller has to do, if anything.
    pub fn handle(&mut self, input: Input) -> Option<Action> {
        if input == Input::Pause {
            self.keys_since_pause = 0;
            if std::mem::take(&mut self.looks_like_text) {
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
                (Some(movement), _) => self.scroll(movement),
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

    fn top(&self) -> Position {
        self.tops[self.page as usize]
    }

    fn scroll(&mut self, movement: Move) {
        self.tops[self.page as usize] = self.with_view(|view| view.moved(self.top(), movement));
    }

    fn movement(&self, input: &Input) -> Option<Move> {
        let page = self.height().saturating_sub(1).max(1);
        Some(match input {
            Input::Letter('j') | Input::Down => Move::Down(1),
            Input::Letter('k') | Input::Up => Move::Up(1),
            Input::Letter(' ') | Input::PageDown => Move::Down(page),
            Input::Letter('u') | Input::PageUp => Move::Up(page),
            Input::Letter('g') | Input::Home => Move::Start,
            Input::Letter('G') | Input::End => Move::End,
            Input::Letter('n') | Input::Next => Move::NextSection,
            Input::Letter('p') | Input::Previous => Move::PreviousSection,
            _ => return None,
        })
    }

    fn go_back(&mut self) {
        match self.mode {
            Mode::Reading if self.history.is_waiting => {
                self.receive(Some(Reply::Failed("stopped".into())))
            }
            Mode::Reading => self.page = Page::Patch,
            _ => self.mode = Mode::Reading,
        }
    }

    fn command(&mut self, key: char) -> Option<Action> {
        let is_reading = matches!(self.mode, Mode::Reading);
        match key {
            'q' => return Some(Action::Finish(Decision::Leave)),
            'v' => return Some(Action::OpenPager),
            _ if !is_reading => self.looks_like_text = true,
            'a' | 'b' | 'r' => self.decide_after_pause(key),
            // Pressing `y` repeatedly must not allow a held file by accident.
            'y' if self.page == Page::Patch && self.document.is_held(self.top().section) => {
                self.decide_after_pause(key)
            }
            'y' | 's' if self.page == Page::Patch => self.choose(key == 'y'),
            't' if self.document.has_tests() => {
                let done = self.document.keep_tests(!self.document.keeps_tests);
                self.show_note(done);
            }
            't' => self.show_note("There are no generated tests to keep."),
            'f' if !self.document.takes_follow_ups => {
                self.show_note("This review has no agent to send a follow-up to.")
            }
            'f' => self.mode = Mode::Typing(TextKind::FollowUp, String::new()),
            'i' if self.history.is_waiting => self.page = Page::Questions,
            'i' => self.mode = Mode::Typing(TextKind::Question, String::new()),
            '?' if self.page == Page::Help => self.page = Page::Patch,
            '?' => self.page = Page::Help,
            _ => self.looks_like_text = true,
        }
        None
    }

    fn choose(&mut self, accepts: bool) {
        match self.document.choose(self.top().section, accepts) {
            Ok(done) => {
                self.show_note(&done);
                self.scroll(Move::NextSection);
            }
            Err(why) => self.show_note(why),
        }
    }

    /// Acts on a deciding key, once the pause after it has come.
    fn decide(&mut self, key: char) -> Option<Action> {
        let decision = match (std::mem::replace(&mut self.mode, Mode::Reading), key) {
            (Mode::Confirming(decision, finding), _) => {
                if !self.document.answer(finding, key == 'y') {
                    self.show_note(
                        "Nothing was approved. Skip that file, or have the agent fix it.",
                    );
                    return None;
                }
                decision
            }
            (_, 'y') => {
                self.choose(true);
                return None;
            }
            (_, 'a') => Decision::Apply,
            (_, 'b') => Decision::Branch,
            _ => return Some(Action::Finish(Decision::Reject)),
        };
        if let Some(finding) = self.document.open_finding() {
            let section = self.document.section_of(&finding.path).unwrap_or(0);
            self.page = Page::Patch;
            self.tops[Page::Patch as usize] = Position::start_of(section);
            self.mode = Mode::Confirming(decision, finding);
        } else if self.document.is_all_skipped() {
            self.show_note("Every file is skipped, so there is nothing to approve.");
        } else {
            return Some(Action::Finish(decision));
        }
        None
    }

    fn edit(&mut self, input: Input) -> Option<Action> {
        let Mode::Typing(kind, text) = &mut self.mode else {
            return None;
        };
        match input {
            Input::Letter(letter) => text.push(letter),
            Input::Paste(pasted) if text.len() + pasted.len() > MAX_TYPED_BYTES => {
                self.show_note("That paste is over the limit of 64 KiB.")
            }
            Input::Paste(pasted) => *text += &pasted.replace("\r\n", "\n").replace('\r', "\n"),
            Input::Backspace | Input::Control('h') => {
                text.pop();
            }
            Input::Control('u') => text.clear(),
            Input::Control('w') => {
                let last_word = text.trim_end().rfind(' ').map_or(0, |space| space + 1);
                text.truncate(last_word);
            }
            Input::Enter => {
                let kind = *kind;
                let text = text.trim().to_owned();
                self.mode = Mode::Reading;
                return self.send(kind, text);
            }
            _ => {}
        }
        None
    }

    fn send(&mut self, kind: TextKind, text: String) -> Option<Action> {
        if kind == TextKind::FollowUp {
            return (!text.is_empty()).then_some(Action::Finish(Decision::FollowUp(text)));
        }
        let earlier = self.history.completed();
        if text.is_empty() {
            if !earlier.is_empty() {
                self.page = Page::Questions;
            }
            return None;
        }
        self.history.add_question(&text);
        self.page = Page::Questions;
        self.scroll(Move::End);
        Some(Action::Ask(earlier, text))
    }
}
