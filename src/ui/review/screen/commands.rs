//! What each letter does, other than those that only move.

use super::typing::TextKind;
use super::{Action, Doubt, Mode, Page, Screen};
use crate::ui::review::Decision;
use crate::ui::review::view::{Move, Position};

impl Screen<'_> {
    pub(super) fn command(&mut self, key: char) -> Option<Action> {
        let is_reading = matches!(self.mode, Mode::Reading);
        match key {
            'q' => return Some(Action::Finish(Decision::Leave)),
            'v' => return Some(Action::OpenPager),
            _ if !is_reading => self.looks_like_text = true,
            'a' | 'b' | 'r' => self.decide_after_pause(key),
            't' if self.document.has_tests() => {
                let done = self.document.keep_tests(!self.document.keeps_tests);
                self.show_note(done);
            }
            't' => self.show_note("There are no generated tests to keep."),
            'f' if !self.document.can_be_changed => {
                self.show_note("This review has no agent to send a follow-up to.")
            }
            'f' => self.start_typing(TextKind::FollowUp),
            'i' if self.history.is_waiting => self.page = Page::Questions,
            'i' => self.start_typing(TextKind::Question),
            '?' if self.page == Page::Help => self.page = Page::Patch,
            '?' => self.page = Page::Help,
            _ if self.page == Page::Patch => self.command_at_cursor(key),
            _ => self.looks_like_text = true,
        }
        None
    }

    fn command_at_cursor(&mut self, key: char) {
        let cursor = self.cursor();
        let file = self.document.file(cursor.section);
        let divisible = file.filter(|file| file.has_several_hunks());
        match (key, divisible.map(|file| file.hunk_at(cursor.line))) {
            ('Y' | 'S', Some(hunk)) => self.choose_hunk(hunk, key == 'Y'),
            // Pressing `y` repeatedly must not allow a held file by accident.
            ('y' | 'Y', _) if self.document.is_held(cursor.section) => self.decide_after_pause('y'),
            ('y' | 'Y', _) => self.choose(true),
            ('s' | 'S', _) => self.choose(false),
            ('J' | 'K', _) => self.go_to_hunk(key == 'J'),
            ('N' | 'P', _) => self.go_to_match(key == 'N'),
            ('/', _) => self.start_typing(TextKind::Search),
            ('o', _) => self.start_typing(TextKind::FileName),
            ('c', _) => match self.document.comment_at(cursor) {
                Ok(comment) => self.start_typing(TextKind::Comment(comment)),
                Err(why) => self.refuse(why),
            },
            // Words that were meant for a shell start with these letters too.
            ('d' | 'e' | 'l' | 'U', _) => self.decide_after_pause(key),
            _ => self.looks_like_text = true,
        }
    }

    /// Says why a key did nothing. The keys that follow it at once may be the rest of a word.
    pub(super) fn refuse(&mut self, why: &str) {
        self.show_note(why);
        self.looks_like_text = true;
    }

    fn choose(&mut self, accepts: bool) {
        match self.document.choose(self.cursor().section, accepts) {
            Ok(done) => {
                self.show_note(&done);
                self.travel(Move::NextSection);
            }
            Err(why) => self.show_note(why),
        }
    }

    fn choose_hunk(&mut self, hunk: usize, accepts: bool) {
        let section = self.cursor().section;
        match self.document.choose_hunk(section, hunk, accepts) {
            Ok(done) => {
                self.show_note(&done);
                self.go_to_hunk(true);
            }
            Err(why) => self.show_note(why),
        }
    }

    fn delete_comment(&mut self) {
        match self.document.comment_at(self.cursor()) {
            Ok(mut comment) if !comment.text.is_empty() => {
                let text = std::mem::take(&mut comment.text);
                self.document.set_comment(comment);
                self.show_note(&format!("Deleted the comment: {text}"));
            }
            _ => self.show_note("There is no comment here to delete."),
        }
    }

    /// Acts on a deciding key, once the pause after it has come.
    pub(super) fn decide(&mut self, key: char) -> Option<Action> {
        if let Mode::Confirming(decision, doubt) = std::mem::replace(&mut self.mode, Mode::Reading)
        {
            return self.settle(decision, doubt, key == 'y');
        }
        match key {
            'y' => self.choose(true),
            'd' => self.delete_comment(),
            'e' => match self.document.editable(self.cursor().section) {
                Ok(path) => return Some(Action::Finish(Decision::Edit(path))),
                Err(why) => self.show_note(why),
            },
            'l' if self.document.has_last_turn() => self.document.shows_last_turn ^= true,
            'l' => self.show_note("The patch has had no follow-up, so it is all from one turn."),
            'U' if self.document.can_undo => return Some(Action::Finish(Decision::Undo)),
            'U' => self.show_note("You have made no change to this patch."),
            'a' | 'b' if self.document.shows_last_turn => {
                self.document.shows_last_turn = false;
                self.page = Page::Patch;
                self.go_to(Position::default());
                self.show_note(
                    "Nothing was approved: that was only the last turn. This is the whole patch.",
                );
            }
            'a' => return self.begin_approval(Decision::Apply),
            'b' => return self.begin_approval(Decision::Branch),
            'r' => return Some(Action::Finish(Decision::Reject)),
            _ => {}
        }
        None
    }

    fn begin_approval(&mut self, decision: Decision) -> Option<Action> {
        if self.document.comment_count() == 0 {
            return self.approve(decision);
        }
        self.mode = Mode::Confirming(decision, Doubt::UnsentComments);
        None
    }

    /// Takes the answer to a question that held up an approval.
    fn settle(&mut self, decision: Decision, doubt: Doubt, is_yes: bool) -> Option<Action> {
        let (is_settled, advice) = match doubt {
            Doubt::UnsentComments => (is_yes, "Press f to send your comments."),
            Doubt::Finding(finding) => (
                self.document.answer(finding, is_yes),
                "Skip that file, or have the agent fix it.",
            ),
        };
        if is_settled {
            return self.approve(decision);
        }
        self.show_note(&format!("Nothing was approved. {advice}"));
        None
    }

    /// Ends the review with `decision`, unless a block or a hold still needs an answer.
    fn approve(&mut self, decision: Decision) -> Option<Action> {
        if let Some(finding) = self.document.open_finding(false) {
            let section = self.document.section_of(&finding.path).unwrap_or(0);
            self.page = Page::Patch;
            self.go_to(Position::start_of(section));
            self.mode = Mode::Confirming(decision, Doubt::Finding(finding));
        } else if self.document.is_all_skipped() {
            self.show_note("Every file is skipped, so there is nothing to approve.");
        } else {
            return Some(Action::Finish(decision));
        }
        None
    }
}
