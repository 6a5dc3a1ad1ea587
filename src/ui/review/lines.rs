//! The review without a screen. The whole document is printed, and then each line of input is
//! either a command or a question for a model.

use std::io;

use super::line_commands::{self, Outcome};
use super::questions::QuestionHistory;
use super::{Ask, DECISIONS, Decision, Reply, ReviewDocument, Save};
use crate::ui::{self, To, escape, prompt};

/// Prints the review and reads commands. The answers about single files are left in `document`.
///
/// A piped command that cannot be carried out gives an `InvalidInput` error, because the next line
/// could approve the very file that it was meant to skip.
pub fn by_lines(document: &mut ReviewDocument, ask: Ask, save: Save) -> io::Result<Decision> {
    ui::heading(&format!("{}: {}", document.title, document.counts_line()));
    document.print(To::Stderr);
    document.notice.iter().for_each(ui::warn);
    let mut history = QuestionHistory::default();
    let mut section = 1_usize;
    let decision = loop {
        if let Some(Err(why)) = document.take_unsaved_marks().map(&mut *save) {
            ui::warn(why);
        }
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
                match line_commands::run(document, &line) {
                    Ok(Outcome::NoCommand) => print_answer(&mut history, &line, ask),
                    Ok(Outcome::Done) => {}
                    Ok(Outcome::Finish(decision)) => return Ok(decision),
                    Err(why) if prompt::has_terminal() => ui::warn(why),
                    Err(why) => return Err(io::Error::new(io::ErrorKind::InvalidInput, why)),
                }
                continue;
            }
        };
        document.print_section(section, To::Stderr);
    };
    if document.comment_count() > 0 {
        ui::warn("your comments have not been sent, and approving drops them");
    }
    // A script has one line for each block and hold, so saved answers must not leave any out. If
    // one stays open, the approval refuses it and tells the user what to do.
    while let Some(finding) = document.open_finding(true) {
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
