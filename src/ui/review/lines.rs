//! The review without a screen. The whole document is printed, and then each line of input is
//! either a command or a question for a model.

use std::io;

use super::questions::QuestionHistory;
use super::{Ask, DECISIONS, Decision, Reply, ReviewDocument};
use crate::ui::{self, To, escape, prompt};

/// Prints the review and reads commands. The answers about single files are left in `document`.
pub fn by_lines(document: &mut ReviewDocument, ask: Ask) -> io::Result<Decision> {
    ui::heading(&format!("{}: {}", document.title, document.counts_line()));
    document.print(To::Stderr);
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
            "j" | "n" | "next" => (section + 1).min(document.files.len()),
            "k" | "p" | "prev" | "previous" => {
                section.saturating_sub(1).max(1).min(document.files.len())
            }
            _ => {
                print_answer(&mut history, &line, ask);
                continue;
            }
        };
        document.print_section(section, To::Stderr);
    };
    // If a block or hold stays open, the approval refuses it and tells the user what to do.
    while let Some(finding) = document.open_finding() {
        let question = format!("{} {}", finding.path, finding.question());
        let Some(is_yes) = prompt::confirm(&question)? else {
            break;
        };
        if !document.answer(finding, is_yes) {
            break;
        }
    }
    Ok(decision)
}

fn print_answer(history: &mut QuestionHistory, question: &str, ask: Ask) {
    let replies = ask(&history.completed(), question);
    history.add_question(question);
    let mut is_mid_line = false;
    for reply in replies {
        match &reply {
            Reply::Text(text) => {
                for part in escape::lines(text).split_inclusive('\n') {
                    let margin = if is_mid_line { "" } else { "│ " };
                    To::Stderr.write(format!("{margin}{part}"));
                    is_mid_line = !part.ends_with('\n');
                }
            }
            Reply::Failed(why) => {
                if std::mem::take(&mut is_mid_line) {
                    To::Stderr.write("\n");
                }
                ui::warn(why);
            }
        }
        history.receive(Some(reply));
    }
    if is_mid_line {
        To::Stderr.write("\n");
    }
    history.receive(None);
}
