//! Asks about each hunk of a patch in turn, as `git add -p` does.

use ftl_core::domain::io_error::{IoContext, IoError};

use super::ReviewDocument;
use crate::ui::{self, To, prompt};

const HELP: &str = "\
[y] accept this hunk
[n] skip this hunk
[a] accept this hunk and the rest of this file
[d] skip this hunk and the rest of this file
[q] skip this hunk and all the rest, and approve those that you have accepted
[?] show this help";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Yes,
    No,
    RestOfFile,
    NoMoreOfFile,
    Quit,
}

/// Marks every hunk in `document`, and returns whether any is accepted. A hunk that gets no answer
/// is skipped.
pub fn ask_about_each_hunk(document: &mut ReviewDocument) -> Result<bool, IoError> {
    document.highlight_all(To::Stderr);
    let mut answer = Answer::No;
    for index in 0..document.files.len() {
        let section = index + 1;
        let count = document.files[index].diff.hunk_count();
        for hunk in 0..count {
            let still_applies = match answer {
                Answer::Yes | Answer::No => false,
                Answer::RestOfFile | Answer::NoMoreOfFile => hunk > 0,
                Answer::Quit => true,
            };
            if !still_applies {
                To::Stderr.write("\n");
                document.print_lines(section, document.files[index].hunk_lines(hunk), To::Stderr);
                answer = ask(hunk + 1, count)?;
            }
            let accepts = matches!(answer, Answer::Yes | Answer::RestOfFile);
            let marked = document.choose_hunk(section, hunk, accepts);
            marked
                .map_err(std::io::Error::other)
                .doing("choose hunks")?;
        }
    }
    Ok(!document.is_all_skipped())
}

fn ask(number: usize, count: usize) -> Result<Answer, IoError> {
    let question = format!("({number}/{count}) Accept this hunk? [y/n/a/d/q/?]");
    let choices = [
        ("yes", Some(Answer::Yes)),
        ("no", Some(Answer::No)),
        ("all", Some(Answer::RestOfFile)),
        ("done", Some(Answer::NoMoreOfFile)),
        ("quit", Some(Answer::Quit)),
        ("?", None),
    ];
    loop {
        match prompt::choose(&question, &choices)? {
            Some(Some(answer)) => return Ok(answer),
            Some(None) => ui::say(HELP),
            None => return Ok(Answer::Quit),
        }
    }
}
