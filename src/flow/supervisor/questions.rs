//! Puts the proxy's question about a host to whoever can answer: the user at FTL's own terminal, an
//! attached viewer, or `ftl watch`. The first answer counts.

use std::sync::PoisonError;
use std::time::Duration;

use ftl_core::domain::event::{Event, NetworkAnswer, Reporter};
use ftl_core::domain::host::HostPattern;

use super::messages::{Question, Reply};
use super::{Supervisor, queue};

/// How long a task in the background waits for an answer. Its request waits all that time.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(300);

/// What a supervisor knows of its questions, besides the open one in its status.
#[derive(Default)]
pub struct Questions {
    asked: u64,
    /// The number of the last question that was answered from elsewhere, with the answer.
    answer: Option<(u64, NetworkAnswer)>,
    /// Whether a question has timed out, which shows that nobody is there.
    was_ignored: bool,
    /// How many attached viewers can answer.
    pub listeners: usize,
}

impl Supervisor {
    pub(super) fn ask_anyone(&self, host: &HostPattern) -> Option<NetworkAnswer> {
        let mut state = self.state();
        // The agent's sandbox and the tests' can both ask, and only one question is shown.
        while state.status.question.is_some() {
            state = self
                .answered
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
        }
        state.questions.asked += 1;
        let number = state.questions.asked;
        let question = Question {
            number,
            host: host.to_string(),
        };
        state.status.question = Some(question.clone());
        drop(state);
        self.needs_attention.notify_one();

        let is_local = !self.invocation.is_detached();
        let local_answer = is_local.then(|| self.local.ask(host)).flatten();
        if local_answer.is_none() && self.invocation.is_detached() {
            self.wait_for_answer(question);
        }
        let answered_elsewhere = self
            .state()
            .questions
            .answer
            .take_if(|(of, _)| *of == number);
        self.answer(number, None);
        local_answer.or(answered_elsewhere.map(|(_, answer)| answer))
    }

    /// Waits until the question is closed, unless nobody is likely to see it. A script that starts
    /// tasks gets prompt denials, as it does in the foreground.
    fn wait_for_answer(&self, question: Question) {
        let state = self.state();
        let is_watched = state.questions.listeners > 0 || queue::has_watcher(&self.home);
        if !is_watched && (state.questions.was_ignored || !self.alerts.can_reach_user()) {
            return;
        }
        let _ = self.viewers.send(Reply::Ask(question.clone()));
        let is_open = |state: &mut super::State| state.status.question.as_ref() == Some(&question);
        let waited = self
            .answered
            .wait_timeout_while(state, BACKGROUND_TIMEOUT, is_open);
        let (mut state, waited) = waited.unwrap_or_else(PoisonError::into_inner);
        state.questions.was_ignored |= waited.timed_out();
    }

    /// Closes the question with this number, and returns whether it was still open.
    pub(super) fn answer(&self, number: u64, answer: Option<NetworkAnswer>) -> bool {
        let mut state = self.state();
        if state
            .status
            .question
            .take_if(|open| open.number == number)
            .is_none()
        {
            return false;
        }
        state.questions.answer = answer.map(|answer| (number, answer));
        let _ = self.viewers.send(Reply::Event(Event::QuestionClosed));
        drop(state);
        self.answered.notify_all();
        if answer.is_some() {
            self.report(Event::QuestionClosed);
        }
        true
    }

    /// Closes any open question without an answer.
    pub(super) fn close_question(&self) {
        let number = self.state().questions.asked;
        self.answer(number, None);
    }
}
