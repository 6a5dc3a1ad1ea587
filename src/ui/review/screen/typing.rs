//! The line at the bottom of the screen in which the user types text.

use super::{Action, Input, Mode, Page, Screen};
use crate::ui::review::Decision;
use crate::ui::review::document::Comment;
use crate::ui::review::view::{Move, Position};

const MAX_TYPED_BYTES: usize = 1 << 16;

/// What the user is typing.
pub enum TextKind {
    Question,
    FollowUp,
    /// New text for this comment.
    Comment(Comment),
    Search,
    FileName,
}

impl TextKind {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Question => "Question: ",
            Self::FollowUp => "Follow-up: ",
            Self::Comment(_) => "Comment: ",
            Self::Search => "Search: ",
            Self::FileName => "File: ",
        }
    }
}

impl Screen<'_> {
    pub(super) fn start_typing(&mut self, kind: TextKind) {
        let text = match &kind {
            TextKind::Comment(comment) => comment.text.clone(),
            _ => String::new(),
        };
        self.mode = Mode::Typing(kind, text);
    }

    pub(super) fn edit(&mut self, input: Input) -> Option<Action> {
        let Mode::Typing(_, text) = &mut self.mode else {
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
            Input::Enter => return self.finish_typing(),
            _ => {}
        }
        None
    }

    /// Keeps a comment that the user was still typing when the review was cut short.
    pub fn keep_unfinished_comment(&mut self) {
        if matches!(&self.mode, Mode::Typing(TextKind::Comment(_), text) if !text.trim().is_empty())
        {
            self.finish_typing();
        }
    }

    fn finish_typing(&mut self) -> Option<Action> {
        let Mode::Typing(kind, typed) = std::mem::replace(&mut self.mode, Mode::Reading) else {
            return None;
        };
        let text = typed.trim().to_owned();
        match kind {
            TextKind::Question => return self.ask(text),
            TextKind::FollowUp if self.document.follow_up(&text).is_empty() => {}
            TextKind::FollowUp => return Some(Action::Finish(Decision::FollowUp(text))),
            TextKind::Comment(mut comment) => {
                comment.text = text;
                self.document.set_comment(comment);
            }
            TextKind::Search => {
                if !typed.is_empty() {
                    self.wanted = typed;
                }
                self.go_to_match(true);
            }
            TextKind::FileName => match self.section_named(&text) {
                Some(section) => self.go_to(Position::start_of(section)),
                None => self.show_note(&format!("No file here has `{text}` in its path.")),
            },
        }
        None
    }

    fn ask(&mut self, question: String) -> Option<Action> {
        let earlier = self.history.completed();
        if question.is_empty() {
            if !earlier.is_empty() {
                self.page = Page::Questions;
            }
            return None;
        }
        self.history.add_question(&question);
        self.page = Page::Questions;
        self.scroll(Move::End);
        Some(Action::Ask(earlier, question))
    }
}
