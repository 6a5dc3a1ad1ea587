//! The line-by-line review's commands for what the screen does with a cursor. Each starts with a
//! slash, so that it cannot be mistaken for a question.

use super::view::{Document, Position};
use super::{Decision, ReviewDocument};
use crate::ui::diff::FileLine;
use crate::ui::{self, To};

const HELP: &str = "\
/skip PATH[:LINE]          skip a file, or the hunk that shows this line
/accept PATH[:LINE]        accept it
/comment PATH[:LINE] TEXT  comment on a file or a line; with no text, delete the comment
/send [TEXT]               send the agent a follow-up, with all your comments
/undo                      take back your last change to the patch
/last                      print only what has changed since the latest follow-up began
/file NAME                 print the files with this name
/search TEXT               print the lines that have this text
LINE is a line's number in the diff. For a removed line, put - before it.";

/// What came of a line of input.
pub enum Outcome {
    /// The line is none of these commands.
    NoCommand,
    Done,
    Finish(Decision),
}

/// Carries out `line` if it is a command. The error says why that was not possible.
pub fn run(document: &mut ReviewDocument, line: &str) -> Result<Outcome, String> {
    let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let rest = rest.trim();
    let done = match word.to_lowercase().as_str() {
        "/skip" => choose(document, rest, false),
        "/accept" => choose(document, rest, true),
        "/comment" => comment(document, rest),
        "/send" if !document.can_be_changed => Err("This review has no agent.".into()),
        "/send" if document.follow_up(rest).is_empty() => {
            Err("There is no text and no comment to send.".into())
        }
        "/send" => return Ok(Outcome::Finish(Decision::FollowUp(rest.into()))),
        "/undo" if document.can_undo => return Ok(Outcome::Finish(Decision::Undo)),
        "/undo" => Err("You have made no change to this patch.".into()),
        "/last" => Ok(print_last_turn(document)),
        "/file" => Ok(print_files(document, rest)),
        "/search" => Ok(print_matches(document, rest)),
        "/help" => Ok(HELP.into()),
        _ => return Ok(Outcome::NoCommand),
    };
    ui::say(done.map_err(|why| format!("`{line}` failed. {why}"))?);
    Ok(Outcome::Done)
}

/// Splits `PATH[:LINE] TEXT` into the file's section, the line and the text. A path can hold spaces
/// and colons, so this looks for the longest of the review's paths.
fn parse_place<'a>(
    document: &ReviewDocument,
    typed: &'a str,
) -> Result<(usize, Option<FileLine>, &'a str), String> {
    let typed = typed.strip_prefix("./").unwrap_or(typed);
    let files = document.files.iter().zip(1_usize..);
    let candidates = files.filter_map(|(file, section)| {
        let rest = typed.strip_prefix(&file.diff.change.path.to_string())?;
        (rest.is_empty() || rest.starts_with([':', ' ', '\t'])).then_some((section, rest))
    });
    let found = candidates.min_by_key(|(_, rest)| rest.len());
    let (section, rest) = found.ok_or("It names no file of this review.")?;
    let Some(rest) = rest.strip_prefix(':') else {
        return Ok((section, None, rest.trim()));
    };
    let (number, text) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    let number = number.trim_end_matches(':').parse::<isize>();
    let number = number.map_err(|_| "A line's number must follow the colon.")?;
    let line = FileLine {
        number: number.unsigned_abs(),
        is_removed: number < 0,
    };
    Ok((section, Some(line), text.trim()))
}

fn choose(document: &mut ReviewDocument, typed: &str, accepts: bool) -> Result<String, String> {
    let (section, line, "") = parse_place(document, typed)? else {
        return Err("It takes one path.".into());
    };
    let Some(line) = line else {
        return Ok(document.choose(section, accepts)?);
    };
    let diff = &document.files[section - 1].diff;
    let index = diff.index_of(line).ok_or("No hunk shows that line.")?;
    let hunk = diff.hunk_at(index);
    Ok(document.choose_hunk(section, hunk, accepts)?)
}

fn comment(document: &mut ReviewDocument, typed: &str) -> Result<String, String> {
    let (section, line, text) = parse_place(document, typed)?;
    let mut comment = document.comment_on(section, line)?;
    let done = match text {
        "" if comment.text.is_empty() => return Err("The comment has no text.".into()),
        "" => format!("Deleted the comment on {}.", comment.place()),
        _ => format!(
            "Commented on {}. /send sends all comments.",
            comment.place()
        ),
    };
    comment.text = text.into();
    document.set_comment(comment);
    Ok(done)
}

fn print_last_turn(document: &mut ReviewDocument) -> String {
    if !document.has_last_turn() {
        return "The patch has had no follow-up, so it is all from one turn.".into();
    }
    document.shows_last_turn = true;
    document.print(To::Stderr);
    document.shows_last_turn = false;
    let counts = document.counts_line();
    format!("That was only the last turn. Approving takes the whole patch: {counts}.")
}

fn print_files(document: &ReviewDocument, name: &str) -> String {
    let sections = document.sections_named(name);
    for &section in &sections {
        document.print_section(section, To::Stderr);
    }
    format!("Files that match: {}.", sections.len())
}

fn print_matches(document: &ReviewDocument, wanted: &str) -> String {
    let mut count = 0;
    for section in 0..document.section_count() {
        let lines = 0..document.line_count(section);
        let found = lines.filter(|&line| document.line_has(Position::at(section, line), wanted));
        for (position, line) in found.enumerate() {
            if position == 0 && line > 0 && section > 0 {
                document.print_lines(section, 0..1, To::Stderr);
            }
            document.print_lines(section, line..line + 1, To::Stderr);
            count += 1;
        }
    }
    format!("Lines that match: {count}.")
}
