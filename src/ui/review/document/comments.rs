//! Comments on lines, and the follow-up that takes them all to the agent.

use std::fmt::Write;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::follow_ups::REVIEW_COMMENTS_OPENING;

use super::layout::Item;
use super::{Origin, ReviewDocument, ReviewedFile};
use crate::ui::diff::FileLine;
use crate::ui::escape;
use crate::ui::review::view::Position;

/// A quoted line is cut to this length, since a minified file can be one line.
const MAX_QUOTE_CHARS: usize = 500;

/// A comment that has not been sent yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comment {
    path: RepoPath,
    /// None for a comment on the whole file.
    line: Option<FileLine>,
    /// The line's text when the comment was written.
    quote: String,
    pub text: String,
    /// Whether the patch no longer has that line.
    #[serde(skip)]
    is_outdated: bool,
}

impl Comment {
    /// Where the comment is, as in `app.py:3`.
    pub fn place(&self) -> String {
        let number = self.line.map(|line| format!(":{}", line.number));
        let remark = match self.line {
            _ if self.is_outdated => " (changed since this comment)",
            Some(line) if line.is_removed => " (removed line, numbered as in the old file)",
            _ => "",
        };
        format!("{}{}{remark}", self.path, number.unwrap_or_default())
    }

    fn is_at_same_place(&self, other: &Self) -> bool {
        self.path == other.path && self.line == other.line && self.quote == other.quote
    }
}

fn quote_of(line: &[u8]) -> String {
    let mut characters = line.chars();
    let mut quote: String = characters.by_ref().take(MAX_QUOTE_CHARS).collect();
    quote.extend(characters.next().map(|_| '…'));
    escape::lines(&quote)
}

impl ReviewedFile {
    /// An empty comment on one of the file's lines, or on the whole file.
    fn new_comment(&self, line: Option<FileLine>) -> Result<Comment, &'static str> {
        if self.origin != Origin::Patch {
            return Err("This file is not part of the agent's patch, so it takes no comments.");
        }
        let text_of = |line: FileLine| {
            let index = line.number.checked_sub(1)?;
            self.diff.file_lines(line.is_removed).nth(index)
        };
        let text = line.map(|line| text_of(line).ok_or("The file has no such line."));
        Ok(Comment {
            path: self.diff.change.path.clone(),
            line,
            quote: quote_of(text.transpose()?.unwrap_or_default()),
            text: String::new(),
            is_outdated: false,
        })
    }

    /// Where the line with the text `quote` is now: still at `line`, or at the only place that has
    /// that text.
    fn find_quote(&self, line: FileLine, quote: &str) -> Option<FileLine> {
        let lines = self.diff.file_lines(line.is_removed).zip(1..);
        let matching = lines.filter(|(text, _)| quote_of(text) == quote);
        let numbers: Vec<usize> = matching.map(|(_, number)| number).collect();
        match numbers[..] {
            [number] => Some(FileLine { number, ..line }),
            _ => numbers.contains(&line.number).then_some(line),
        }
    }

    /// Works out which line each of the file's comments follows.
    fn place_comments(&mut self, comments: &[Comment], shows_removed: bool) {
        let place = |(index, comment): (usize, &Comment)| {
            let is_own = self.origin == Origin::Patch && comment.path == self.diff.change.path;
            let after = match comment.line {
                _ if !is_own || comment.is_outdated => return None,
                Some(line) if line.is_removed && !shows_removed => return None,
                Some(line) => self.header_lines() + self.diff.index_of(line)?,
                None => 0,
            };
            Some((after, index))
        };
        self.comment_lines = comments.iter().enumerate().filter_map(place).collect();
        self.comment_lines.sort_unstable();
    }
}

impl ReviewDocument {
    pub fn comment_count(&self) -> usize {
        self.comments.len()
    }

    /// The comment at `position`. Its text is empty if none has been written there.
    pub(in crate::ui::review) fn comment_at(
        &self,
        position: Position,
    ) -> Result<Comment, &'static str> {
        const NO_LINE: &str = "Move to a line of code or a file's heading first, with j or k.";
        let line = match self.item(position.section, position.line) {
            Item::Comment(index) => return Ok(self.comments[index].clone()),
            Item::Header(..) => None,
            Item::Diff(file, index) => Some(file.diff.file_line_at(index).ok_or(NO_LINE)?),
            _ => return Err(NO_LINE),
        };
        self.comment_on(position.section, line)
    }

    /// Like `comment_at`, for a line of a section's file, or for the whole file.
    pub(in crate::ui::review) fn comment_on(
        &self,
        section: usize,
        line: Option<FileLine>,
    ) -> Result<Comment, &'static str> {
        let file = self.file(section).filter(|_| self.can_be_changed);
        let file = file.ok_or("This review has no agent to send comments to.")?;
        if self.shows_last_turn && line.is_some_and(|line| line.is_removed) {
            return Err(
                "That line is gone. Comment on a line near it, or press l for the whole patch.",
            );
        }
        let new = file.new_comment(line)?;
        let written = self.comments.iter().find(|old| old.is_at_same_place(&new));
        Ok(written.cloned().unwrap_or(new))
    }

    /// Adds `comment`, in place of any that is on the same line. One with no text only deletes.
    pub(in crate::ui::review) fn set_comment(&mut self, comment: Comment) {
        self.comments.retain(|old| !old.is_at_same_place(&comment));
        if !comment.text.is_empty() {
            self.comments.push(comment);
        }
        self.has_unsaved_marks = true;
        self.place_comments();
    }

    /// Takes up the comments of an earlier review, and follows lines that have moved since.
    pub(super) fn restore_comments(&mut self, comments: &[Comment]) {
        for mut comment in comments.iter().cloned() {
            if let Some(line) = comment.line {
                let last_turn = self.last_turn.iter().flatten().filter(|_| !line.is_removed);
                let found = self
                    .files
                    .iter()
                    .chain(last_turn)
                    .filter(|file| file.origin == Origin::Patch)
                    .filter(|file| file.diff.change.path == comment.path)
                    .find_map(|file| file.find_quote(line, &comment.quote));
                comment.is_outdated = found.is_none();
                comment.line = found.or(comment.line);
            }
            // Two comments end up on one line if their lines had the same text, and one has gone.
            match self
                .comments
                .iter_mut()
                .find(|old| old.is_at_same_place(&comment))
            {
                Some(old) => old.text += &format!("\n{}", comment.text),
                None => self.comments.push(comment),
            }
        }
        self.place_comments();
    }

    fn place_comments(&mut self) {
        self.comments
            .sort_by_key(|comment| (comment.path.clone(), comment.line));
        for file in &mut self.files {
            file.place_comments(&self.comments, true);
        }
        // The last turn's removed lines are numbered in another old file than the patch's.
        for file in self.last_turn.iter_mut().flatten() {
            file.place_comments(&self.comments, false);
        }
    }

    /// The whole follow-up: what the user `typed`, and then each comment with its place and line.
    pub fn follow_up(&self, typed: &str) -> String {
        if self.comments.is_empty() {
            return typed.into();
        }
        let mut text = format!("{typed}\n\n{REVIEW_COMMENTS_OPENING}");
        for comment in &self.comments {
            let _ = writeln!(text, "\n{}", comment.place());
            if comment.line.is_some() {
                let _ = writeln!(text, "> {}", comment.quote);
            }
            let _ = writeln!(text, "{}", comment.text);
        }
        text.trim().into()
    }
}
