//! Questions about the patch, and their answers as they arrive.

use std::sync::mpsc::Receiver;

use console::Style;

use crate::ui::text::{Line, Row};

/// A question and its answer.
pub type Exchange = (String, String);

/// Starts on a question, given the earlier ones. Dropping the receiver stops the answer.
pub type Ask<'a> = &'a dyn Fn(&[Exchange], &str) -> Receiver<Reply>;

pub enum Reply {
    Text(String),
    Failed(String),
}

#[derive(Default)]
pub struct QuestionHistory {
    /// Each with why its answer is missing or unfinished.
    entries: Vec<(Exchange, Option<String>)>,
    pub is_waiting: bool,
}

impl QuestionHistory {
    pub fn answered(&self) -> Vec<Exchange> {
        let whole = self.entries.iter().filter(|(_, problem)| problem.is_none());
        whole.map(|(exchange, _)| exchange.clone()).collect()
    }

    pub fn pose(&mut self, question: &str) {
        self.entries.push(((question.into(), String::new()), None));
        self.is_waiting = true;
    }

    /// None ends the answer.
    pub fn hear(&mut self, reply: Option<Reply>) {
        let Some(((_, answer), problem)) = self.entries.last_mut().filter(|_| self.is_waiting)
        else {
            return;
        };
        match reply {
            Some(Reply::Text(text)) => answer.push_str(&text),
            Some(Reply::Failed(why)) => (*problem, self.is_waiting) = (Some(why), false),
            None => self.is_waiting = false,
        }
    }

    pub fn lines(&self) -> Vec<Line> {
        let mut lines = Vec::new();
        let mut add = |mark: &str, text: &str, style: Style| {
            let mark = || Row::new(mark, &Style::new().dim());
            let line = |text| Line::prose(text, &style).behind(mark(), mark());
            lines.extend(text.split('\n').map(line));
        };
        for ((question, answer), problem) in &self.entries {
            add("? ", question, Style::new().bold());
            // The bar keeps the model's words from passing for FTL's.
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
