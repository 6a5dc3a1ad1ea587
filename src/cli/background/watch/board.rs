//! The state of `ftl watch`, and what each key does to it.

use ftl_core::domain::event::NetworkAnswer;
use ftl_core::domain::id::Token;
use ftl_core::domain::task::State;

use crate::flow::background::overview::{Row, Urgency};
use crate::flow::supervisor::messages::Question;
use crate::ui::full_screen::Input;

/// The tasks on the screen, and what the user is doing with them.
pub struct Board {
    pub rows: Vec<Row>,
    /// The selected task. It is not an index, because the rows change their order.
    selected: Option<Token>,
    /// The open prompt, with its task as it was when the prompt opened.
    pub prompt: Option<(Row, Prompt)>,
    /// The result of the last action.
    pub note: String,
    /// A follow-up that could not be sent, which the next one starts from.
    pub unsent: String,
}

/// What the bottom of the screen asks for.
pub enum Prompt {
    Answer(Question),
    FollowUp(String),
    Stop,
}

/// What the user has chosen to do.
pub enum Action {
    Quit,
    Interrupt,
    /// Gives the terminal to this command of FTL's.
    Open(Row, &'static str),
    Answer(Row, Question, NetworkAnswer),
    FollowUp(Row, String),
    Stop(Row),
}

impl Board {
    pub fn new(rows: Vec<Row>) -> Self {
        Self {
            selected: rows.first().map(|row| row.heading.id.clone()),
            rows,
            prompt: None,
            note: String::new(),
            unsent: String::new(),
        }
    }

    /// Replaces the rows. Returns whether a task has come to need the user.
    pub fn update(&mut self, rows: Vec<Row>) -> bool {
        let is_news = |row: &Row| {
            let before = self
                .rows
                .iter()
                .find(|old| old.heading.id == row.heading.id);
            let was_running = before.is_some_and(|old| old.activity().is_some());
            let has_changed = before.is_none_or(|old| old.urgency() != row.urgency());
            has_changed
                && (row.urgency() <= Urgency::Ended || (was_running && row.activity().is_none()))
        };
        let has_news = rows.iter().any(is_news);
        let index = self.index().unwrap_or_default();
        self.rows = rows;
        if self.index().is_none() {
            self.select(index);
        }
        has_news
    }

    pub fn index(&self) -> Option<usize> {
        let is_selected = |row: &Row| Some(&row.heading.id) == self.selected.as_ref();
        self.rows.iter().position(is_selected)
    }

    fn select(&mut self, index: usize) {
        let row = self.rows.get(index).or(self.rows.last());
        self.selected = row.map(|row| row.heading.id.clone());
    }

    pub fn handle(&mut self, key: Input) -> Option<Action> {
        self.note.clear();
        match (key, self.prompt.take()) {
            (Input::Control('c'), None) => Some(Action::Interrupt),
            (Input::Control('c') | Input::Escape, _) => None,
            (key, Some((row, prompt))) => self.handle_in_prompt(key, row, prompt),
            (key, None) => self.handle_in_list(key),
        }
    }

    fn handle_in_list(&mut self, key: Input) -> Option<Action> {
        if matches!(key, Input::Letter('q')) {
            return Some(Action::Quit);
        }
        let index = self.index()?;
        let row = self.rows[index].clone();
        let is_running = row.activity().is_some();
        match (key, row.question().cloned()) {
            (Input::Up | Input::Letter('k'), _) => self.select(index.saturating_sub(1)),
            (Input::Down | Input::Letter('j'), _) => self.select(index + 1),
            (Input::Home | Input::Letter('g'), _) => self.select(0),
            (Input::End | Input::Letter('G'), _) => self.select(usize::MAX),
            (Input::Enter, Some(question)) => self.prompt = Some((row, Prompt::Answer(question))),
            (Input::Enter, _) if is_running => return Some(Action::Open(row, "attach")),
            (Input::Enter | Input::Letter('r'), _) if row.state() == State::Pending => {
                return Some(Action::Open(row, "review"));
            }
            (Input::Enter | Input::Letter('t'), _) => return Some(Action::Open(row, "transcript")),
            (Input::Letter('f'), _) => {
                self.prompt = Some((row, Prompt::FollowUp(self.unsent.clone())))
            }
            (Input::Letter('s'), _) if is_running => self.prompt = Some((row, Prompt::Stop)),
            (Input::Letter('r' | 's'), _) => {
                self.note = format!("{} is {}.", row.heading.name, row.state())
            }
            _ => {}
        }
        None
    }

    fn handle_in_prompt(&mut self, key: Input, row: Row, mut prompt: Prompt) -> Option<Action> {
        match (&mut prompt, key) {
            (Prompt::Stop, Input::Letter('y')) => return Some(Action::Stop(row)),
            (Prompt::Stop, _) => return None,
            (Prompt::Answer(question), Input::Letter(letter)) => {
                let answer = NetworkAnswer::ALL
                    .into_iter()
                    .find(|answer| answer.key() == letter);
                // Any other letter closes the prompt, so that stray typing cannot run into an answer.
                return answer.map(|answer| Action::Answer(row, question.clone(), answer));
            }
            (Prompt::FollowUp(text), Input::Enter) if text.trim().is_empty() => return None,
            (Prompt::FollowUp(text), Input::Enter) => {
                return Some(Action::FollowUp(row, text.clone()));
            }
            (Prompt::FollowUp(text), Input::Letter(letter)) => text.push(letter),
            (Prompt::FollowUp(text), Input::Paste(pasted)) => {
                *text += &pasted.replace("\r\n", "\n").replace('\r', "\n")
            }
            (Prompt::FollowUp(text), Input::Backspace) => drop(text.pop()),
            (Prompt::FollowUp(text), Input::Control('u')) => text.clear(),
            _ => {}
        }
        self.prompt = Some((row, prompt));
        None
    }
}
