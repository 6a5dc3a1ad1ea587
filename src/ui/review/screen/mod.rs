//! The review's screen as a pure model: input goes in, and rows and actions come out.
//!
//! A key that decides something counts only on its own, with silence after it. The `a` in a paste,
//! or in a command that was meant for another program, approves nothing.

mod frame;

use super::document::Obstacle;
use super::questions::{Exchange, QuestionHistory, Reply};
use super::view::{Move, Place};
use super::{Decision, ReviewDocument};

const MAX_TYPED_BYTES: usize = 1 << 16;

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
    /// No key has come for a moment.
    Silence,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Finish(Decision),
    /// A question, after the earlier ones.
    Ask(Vec<Exchange>, String),
    Page,
    Redraw,
    Suspend,
    Interrupt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Page {
    Patch,
    QuestionHistory,
    Help,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Question,
    FollowUp,
}

enum Mode {
    Reading,
    Typing(Purpose, String),
    /// The decision waits for this to be answered.
    Confirming(Decision, Obstacle),
}

pub struct Screen<'a> {
    pub document: &'a mut ReviewDocument,
    /// Rows and columns.
    pub size: (usize, usize),
    /// Stands in place of the keys until the next one is pressed.
    pub note: Option<String>,
    history: QuestionHistory,
    page: Page,
    /// The first row in sight, on each page.
    tops: [Place; 3],
    mode: Mode,
    /// A deciding key that waits for its silence.
    armed: Option<char>,
    /// Whether the keys since the last silence look like text.
    is_noisy: bool,
    /// How many keys have come since the last silence.
    burst: usize,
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
            armed: None,
            is_noisy: false,
            burst: 0,
        }
    }

    pub fn take(&mut self, input: Input) -> Option<Action> {
        if input == Input::Silence {
            self.burst = 0;
            if std::mem::take(&mut self.is_noisy) {
                self.say("Ignored. Press one key at a time; ? lists them.");
            }
            return self.armed.take().and_then(|key| self.decide(key));
        }
        self.note = None;
        // Enter may follow a lone key. After several, as in `ga`, it ends a command for a shell.
        let is_habit = input == Input::Enter && self.burst == 1;
        self.is_noisy |= !is_habit && self.armed.take().is_some();
        self.burst += usize::from(input != Input::Enter);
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
            (Input::Letter(key @ ('y' | 'n')), Mode::Confirming(..)) => self.arm(key),
            (input, _) => match (self.movement(&input), input) {
                (Some(how), _) => self.scroll(how),
                (None, Input::Letter(key)) if !self.is_noisy => return self.command(key),
                _ => self.is_noisy = true,
            },
        }
        None
    }

    pub fn awaits_answer(&self) -> bool {
        self.history.is_waiting
    }

    /// None ends the answer. The view follows it, unless the user has scrolled away.
    pub fn hear(&mut self, reply: Option<Reply>) {
        let follows = self.page == Page::QuestionHistory && !self.has_more();
        self.history.hear(reply);
        if follows {
            self.scroll(Move::End);
        }
    }

    fn say(&mut self, note: &str) {
        self.note = Some(note.into());
    }

    fn arm(&mut self, key: char) {
        self.armed = (!self.is_noisy).then_some(key);
    }

    fn top(&self) -> Place {
        self.tops[self.page as usize]
    }

    fn scroll(&mut self, how: Move) {
        self.tops[self.page as usize] = self.with_view(|view| view.moved(self.top(), how));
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
                self.hear(Some(Reply::Failed("stopped".into())))
            }
            Mode::Reading => self.page = Page::Patch,
            _ => self.mode = Mode::Reading,
        }
    }

    fn command(&mut self, key: char) -> Option<Action> {
        let is_reading = matches!(self.mode, Mode::Reading);
        match key {
            'q' => return Some(Action::Finish(Decision::Leave)),
            'v' => return Some(Action::Page),
            _ if !is_reading => self.is_noisy = true,
            'a' | 'b' | 'r' => self.arm(key),
            // A run of `y` must not carry on through a held file.
            'y' if self.page == Page::Patch && self.document.is_held(self.top().section) => {
                self.arm(key)
            }
            'y' | 's' if self.page == Page::Patch => self.choose(key == 'y'),
            't' if self.document.has_tests() => {
                let done = self.document.keep_tests(!self.document.keeps_tests);
                self.say(done);
            }
            't' => self.say("There are no generated tests to keep."),
            'f' if !self.document.takes_follow_ups => {
                self.say("No agent is here to follow up with.")
            }
            'f' => self.mode = Mode::Typing(Purpose::FollowUp, String::new()),
            'i' if self.history.is_waiting => self.page = Page::QuestionHistory,
            'i' => self.mode = Mode::Typing(Purpose::Question, String::new()),
            '?' if self.page == Page::Help => self.page = Page::Patch,
            '?' => self.page = Page::Help,
            _ => self.is_noisy = true,
        }
        None
    }

    fn choose(&mut self, accepts: bool) {
        match self.document.choose(self.top().section, accepts) {
            Ok(done) => {
                self.say(&done);
                self.scroll(Move::NextSection);
            }
            Err(why) => self.say(why),
        }
    }

    fn decide(&mut self, key: char) -> Option<Action> {
        let decision = match (std::mem::replace(&mut self.mode, Mode::Reading), key) {
            (Mode::Confirming(decision, obstacle), _) => {
                if !self.document.answer(obstacle, key == 'y') {
                    self.say("Nothing was approved. Skip that file, or have the agent fix it.");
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
        if let Some(obstacle) = self.document.obstacle() {
            let section = self.document.section_of(&obstacle.path).unwrap_or(0);
            self.page = Page::Patch;
            self.tops[Page::Patch as usize] = Place::start_of(section);
            self.mode = Mode::Confirming(decision, obstacle);
        } else if self.document.is_all_skipped() {
            self.say("Every file is skipped, so there is nothing to approve.");
        } else {
            return Some(Action::Finish(decision));
        }
        None
    }

    fn edit(&mut self, input: Input) -> Option<Action> {
        let Mode::Typing(purpose, text) = &mut self.mode else {
            return None;
        };
        match input {
            Input::Letter(letter) => text.push(letter),
            Input::Paste(pasted) if text.len() + pasted.len() > MAX_TYPED_BYTES => {
                self.say("That paste is over the limit of 64 KiB.")
            }
            Input::Paste(pasted) => *text += &pasted.replace("\r\n", "\n").replace('\r', "\n"),
            Input::Backspace | Input::Control('h') => drop(text.pop()),
            Input::Control('u') => text.clear(),
            Input::Control('w') => text.truncate(text.trim_end().rfind(' ').map_or(0, |at| at + 1)),
            Input::Enter => {
                let purpose = *purpose;
                let text = text.trim().to_owned();
                self.mode = Mode::Reading;
                return self.send(purpose, text);
            }
            _ => {}
        }
        None
    }

    fn send(&mut self, purpose: Purpose, text: String) -> Option<Action> {
        if purpose == Purpose::FollowUp {
            return (!text.is_empty()).then_some(Action::Finish(Decision::FollowUp(text)));
        }
        let earlier = self.history.answered();
        if text.is_empty() {
            self.page = if earlier.is_empty() {
                self.page
            } else {
                Page::QuestionHistory
            };
            return None;
        }
        self.history.pose(&text);
        self.page = Page::QuestionHistory;
        self.scroll(Move::End);
        Some(Action::Ask(earlier, text))
    }
}
