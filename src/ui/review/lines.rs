//! The review without a screen: the whole sheet is printed, and each line of input is a word of
//! the review or else a question.

use std::io;

use super::questions::QuestionHistory;
use super::{Ask, DECISIONS, Decision, Reply, ReviewDocument};
use crate::ui::{self, To, escape, prompt};

const TALK: To = To::Stderr;

pub fn by_lines(document: &mut ReviewDocument, ask: Ask) -> io::Result<Decision> {
    ui::heading(&format!("{}: {}", document.title, document.tally()));
    document.print(TALK);
    document.notice.iter().for_each(ui::warn);
    let mut history = QuestionHistory::default();
    let mut section = 1_usize;
    let decision = loop {
        let Some(line) = prompt::line(DECISIONS)? else {
            return Ok(Decision::Leave);
        };
        section = match line.to_lowercase().as_str() {
            "" => continue,
            "a" | "approve" => break Decision::Apply,
            "b" | "branch" => break Decision::Branch,
            "r" | "reject" => return Ok(Decision::Reject),
            "q" | "quit" | "exit" | "continue" | "back" => return Ok(Decision::Leave),
            "j" | "n" | "next" => (section + 1).min(document.items.len()),
            "k" | "p" | "prev" | "previous" => {
                section.saturating_sub(1).max(1).min(document.items.len())
            }
            _ => {
                answer(&mut history, &line, ask);
                continue;
            }
        };
        document.print_section(section, TALK);
    };
    // What stays unanswered is refused by the approval, which says what to do.
    while let Some(obstacle) = document.obstacle() {
        let is_yes = prompt::confirm(&format!("{} {}", obstacle.path, obstacle.question()))?;
        if !is_yes.is_some_and(|is_yes| document.answer(obstacle, is_yes)) {
            break;
        }
    }
    Ok(decision)
}

fn answer(history: &mut QuestionHistory, question: &str, ask: Ask) {
    let replies = ask(&history.answered(), question);
    history.pose(question);
    let mut is_mid_line = false;
    for reply in replies {
        match &reply {
            Reply::Text(text) => {
                for part in escape::lines(text).split_inclusive('\n') {
                    TALK.write(format!("{}{part}", if is_mid_line { "" } else { "│ " }));
                    is_mid_line = !part.ends_with('\n');
                }
            }
            Reply::Failed(why) => {
                TALK.write(if std::mem::take(&mut is_mid_line) {
                    "\n"
                } else {
                    ""
                });
                ui::warn(why);
            }
        }
        history.hear(Some(reply));
    }
    TALK.write(if is_mid_line { "\n" } else { "" });
    history.hear(None);
}
