//! The review without a screen: the whole sheet is printed, and each line of input is a word of
//! the review or else a question.

use std::io;

use super::talk::Talk;
use super::{Ask, DECISIONS, Decision, Reply, Sheet};
use crate::ui::{self, To, escape, prompt};

const TALK: To = To::Stderr;

pub fn by_lines(sheet: &mut Sheet, ask: Ask) -> io::Result<Decision> {
    ui::heading(&format!("{}: {}", sheet.title, sheet.tally()));
    sheet.print(TALK);
    sheet.notice.iter().for_each(ui::warn);
    let (mut talk, mut section) = (Talk::default(), 1_usize);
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
            "j" | "n" | "next" => (section + 1).min(sheet.items.len()),
            "k" | "p" | "prev" | "previous" => {
                (section.saturating_sub(1).max(1)).min(sheet.items.len())
            }
            _ => {
                answer(&mut talk, &line, ask);
                continue;
            }
        };
        sheet.print_section(section, TALK);
    };
    // What stays unanswered is refused by the approval, which says what to do.
    while let Some(obstacle) = sheet.obstacle() {
        let is_yes = prompt::confirm(&format!("{} {}", obstacle.path, obstacle.question()))?;
        if !is_yes.is_some_and(|is_yes| sheet.answer(obstacle, is_yes)) {
            break;
        }
    }
    Ok(decision)
}

fn answer(talk: &mut Talk, question: &str, ask: Ask) {
    let replies = ask(&talk.answered(), question);
    talk.pose(question);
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
        talk.hear(Some(reply));
    }
    TALK.write(if is_mid_line { "\n" } else { "" });
    talk.hear(None);
}
