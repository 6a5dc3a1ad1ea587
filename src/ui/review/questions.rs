//! Questions about the patch, and their answers as they arrive.

use std::sync::mpsc::Receiver;

use console::Style;

use crate::ui::text::{Line, Row};

/// A question and its answer.
pub type Exchange = (String, String);

/// A function that sends a question to a model, along with the earlier exchanges. Dropping the
/// receiver stops the answer.
pub type Ask<'a> = &'a dyn Fn(&[Exchange], &str) -> Receiver<Reply>;

/// The next part of an answer, or the reason why there will be no more.
pub enum Reply {
    Text(String),
    Failed(String),
}

/// The questions asked during one review, with their answers.
#[derive(Default)]
pub struct QuestionHistory {
    entries: Vec<Entry>,
    /// Whether the last answer is still arriving.
    pub is_waiting: bool,
}

struct Entry {
    question: String,
    answer: String,
    /// Why the answer is missing or unfinished.
    problem: Option<String>,
}

impl QuestionHistory {
    /// The exchanges whose answers neither failed nor were stopped.
    pub fn completed(&self) -> Vec<Exchange> {
        self.entries
            .iter()
            .filter(|entry| entry.problem.is_none())
            .map(|entry| (entry.question.clone(), entry.answer.clone()))
            .collect()
    }

    pub fn add_question(&mut self, question: &str) {
        self.entries.push(Entry {
            question: question.into(),
            answer: String::new(),
            problem: None,
        });
        self.is_waiting = true;
    }

    /// Adds to the answer that is arriving. `None` means that it is complete.
    pub fn receive(&mut self, reply: Option<Reply>) {
        let Some(entry) = self.entries.last_mut().filter(|_| self.is_waiting) else {
            return;
        };
        match reply {
            Some(Reply::Text(text)) => entry.answer.push_str(&text),
            Some(Reply::Failed(why)) => {
                entry.problem = Some(why);
                self.is_waiting = false;
            }
            None => self.is_waiting = false,
        }
    }

    pub fn lines(&self) -> Vec<Line> {
        let mut lines = Vec::new();
        let mut add = |mark: &str, text: &str, style: Style| {
            let mark = || Row::new(mark, &Style::new().dim());
            let line = |text| Line::prose(text, &style).with_margins(mark(), mark());
            lines.extend(text.split('\n').map(line));
        };
        for Entry {
            question,
            answer,
            problem,
        } in &self.entries
        {
            add("? ", question, Style::new().bold());
            // The bar marks the model's words, so that they cannot be mistaken for FTL's.
            if problem.is_none() || !answer.is_empty() {
                add("│ ", answer.trim(), Style::new());
            }
            if let Some(problem) = problem {
                add("! ", problem, Style::new().red());
            }
            add("", "", Style::new());
        }
        lines
    }
}
