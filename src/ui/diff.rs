//! The diff that a person reviews.
//!
//! It is made from the very bytes that the gate saw, so no attribute or diff driver can hide a
//! line from it.

mod hunks;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use bytes::Bytes;
use console::Style;
use similar::ChangeTag;

use ftl_core::domain::change::{Change, Entry, Shape};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{ChangedPath, Status};
use ftl_core::domain::text;
use ftl_core::trusted::gate::is_binary;

use self::hunks::Run;
use super::highlight::{Source, Tints};
use super::text::{Line, Row};

/// After this, the remaining files are shown with a diff that is right but not the shortest.
const PATIENCE: Duration = Duration::from_secs(2);
/// A longer line is kept in pieces, so that drawing a screen never has to read all of it.
const MAX_PIECE_BYTES: usize = 8192;
/// A row is found by reading its block from the start.
const MAX_BLOCK_ROWS: usize = 64;
const MAX_HIGHLIGHTED_BYTES: usize = 1 << 20;

pub struct FileDiff {
    pub change: ChangedPath,
    /// Such as `new executable`.
    pub notes: Vec<String>,
    pub added: usize,
    pub removed: usize,
    /// Taken by whoever has it highlighted.
    pub source: Option<Source>,
    pub tints: Tints,
    /// The old and the new text, in UTF-8. Where they can, they share the patch's memory.
    texts: [Bytes; 2],
    ending: &'static str,
    /// Each with the number of its first row.
    blocks: Vec<(usize, Block)>,
    rows: usize,
    digits: usize,
}

enum Block {
    Remark(String),
    /// Whole lines, or one piece of a long line. A removed line has its old number, any other its
    /// new one, and a later piece of a line none.
    Code {
        tag: ChangeTag,
        number: Option<usize>,
        bytes: Range<usize>,
    },
}

/// `summary` says which deletions and additions are renames.
pub fn files(changes: &[Change], summary: &[ChangedPath]) -> Vec<FileDiff> {
    let by_path: HashMap<_, _> = changes
        .iter()
        .map(|change| (&change.path, change))
        .collect();
    let sources: HashMap<_, _> = summary
        .iter()
        .filter_map(|change| Some((&change.path, *by_path.get(change.from.as_ref()?)?)))
        .collect();
    let moved: HashSet<_> = sources.values().map(|source| &source.path).collect();
    let deadline = Instant::now() + PATIENCE;
    changes
        .iter()
        .filter(|change| !moved.contains(&change.path))
        .map(|change| FileDiff::new(change, sources.get(&change.path).copied(), deadline))
        .collect()
}

impl FileDiff {
    fn new(change: &Change, source: Option<&Change>, deadline: Instant) -> Self {
        let old = source.unwrap_or(change).old.as_ref();
        let new = change.new.as_ref();
        let (status, note) = match (old.map(kind), new.map(kind)) {
            (None, Some(kind)) => (Status::Added, Some(format!("new {kind}"))),
            (Some(kind), None) => (Status::Deleted, Some(format!("deleted {kind}"))),
            (Some(old), Some(new)) if old != new => {
                (Status::Modified, Some(format!("{old} -> {new}")))
            }
            _ => (Status::Modified, None),
        };
        let renaming = source.map(|source| format!("renamed from {}", source.path));
        let mut file = Self {
            change: ChangedPath {
                path: change.path.clone(),
                status: source.map_or(status, |_| Status::Renamed),
                from: source.map(|source| source.path.clone()),
            },
            notes: renaming.into_iter().chain(note).collect(),
            added: 0,
            removed: 0,
            source: None,
            tints: Tints::new(),
            texts: Default::default(),
            ending: "\n",
            blocks: Vec::new(),
            rows: 0,
            digits: 3,
        };
        if bytes(old) != bytes(new) {
            file.compare(bytes(old), bytes(new), deadline);
        }
        file
    }

    fn compare(&mut self, old: Bytes, new: Bytes, deadline: Instant) {
        let [before, after] = [old, new].map(readable);
        if before == after {
            self.remark("The bytes differ, but not as text: binary content, or its encoding.");
        }
        // In a file that has CRLF throughout, they would drown the change.
        let is_crlf = |text: &[u8]| text.find_iter("\n").all(|at| text[..at].ends_with(b"\r"));
        if is_crlf(&before) && is_crlf(&after) {
            self.ending = "\r\n";
        }
        self.texts = [before.clone(), after.clone()];
        let mut shown = 0;
        for hunk in hunks::hunks(&before, &after, deadline) {
            self.remark(&hunks::header(&hunk));
            for run in hunk {
                if run.tag != ChangeTag::Delete {
                    shown = run.bytes.end;
                }
                self.code(run);
            }
        }
        self.source = (1..=MAX_HIGHLIGHTED_BYTES)
            .contains(&shown)
            .then(|| Source {
                name: String::from_utf8_lossy(self.change.path.name()).into(),
                text: after[..shown].to_str_lossy().into(),
            });
    }

    fn push(&mut self, block: Block) {
        self.blocks.push((self.rows, block));
        self.rows += 1;
    }

    fn remark(&mut self, text: &str) {
        self.push(Block::Remark(text.into()));
    }

    fn code(
        &mut self,
        Run {
            tag,
            bytes,
            lines,
            after,
        }: Run,
    ) {
        let side = usize::from(tag != ChangeTag::Delete);
        match tag {
            ChangeTag::Insert => self.added += lines,
            ChangeTag::Delete => self.removed += lines,
            ChangeTag::Equal => {}
        }
        self.digits = self.digits.max((after[side] + lines).ilog10() as usize + 1);
        let text = self.texts[side].slice(bytes.clone());
        let mut start = bytes.start;
        let mut has_open_block = false;
        for (line, number) in text.lines_with_terminator().zip(after[side] + 1..) {
            let end = start + line.len();
            let is_short = line.len() <= MAX_PIECE_BYTES;
            match self.blocks.last_mut() {
                Some((first, Block::Code { bytes, .. }))
                    if has_open_block && is_short && self.rows - *first < MAX_BLOCK_ROWS =>
                {
                    bytes.end = end;
                    self.rows += 1;
                }
                _ if is_short => self.push(Block::Code {
                    tag,
                    number: Some(number),
                    bytes: start..end,
                }),
                _ => self.long_line(tag, number, start, line),
            }
            has_open_block = is_short;
            start = end;
        }
        if !text.ends_with(b"\n") {
            self.remark("\\ No newline at end of file");
        }
    }

    /// `line` is at the offset `start` of its text.
    fn long_line(&mut self, tag: ChangeTag, number: usize, mut start: usize, line: &[u8]) {
        let line = line.to_str_lossy();
        let mut rest = line.strip_suffix(self.ending).unwrap_or(&line);
        let mut number = Some(number);
        while !rest.is_empty() {
            let length = rest.floor_char_boundary(MAX_PIECE_BYTES);
            self.push(Block::Code {
                tag,
                number: number.take(),
                bytes: start..start + length,
            });
            start += length;
            rest = &rest[length..];
        }
    }

    /// Both halves of a rename.
    pub fn paths(&self) -> impl Iterator<Item = &RepoPath> {
        [&self.change.path].into_iter().chain(&self.change.from)
    }

    pub fn length(&self) -> usize {
        self.rows
    }

    /// `is_flagged` tells the numbers of the lines that have a finding.
    pub fn line(&self, index: usize, is_flagged: impl Fn(usize) -> bool) -> Line {
        let digits = self.digits;
        let faint = Style::new().dim();
        let (first, block) =
            &self.blocks[self.blocks.partition_point(|(first, _)| *first <= index) - 1];
        let (tag, number, text) = match block {
            Block::Code { tag, number, bytes } => {
                let text = &self.texts[usize::from(*tag != ChangeTag::Delete)][bytes.clone()];
                let line = text
                    .lines_with_terminator()
                    .nth(index - first)
                    .unwrap_or_default();
                let line = line.strip_suffix(self.ending.as_bytes()).unwrap_or(line);
                (
                    *tag,
                    number.map(|number| number + index - first),
                    line.to_str_lossy(),
                )
            }
            Block::Remark(text) => {
                let margin = Row::new(&" ".repeat(digits + 1), &Style::new());
                return Line::prose(text, &faint).labelled(margin);
            }
        };
        let style = match tag {
            ChangeTag::Insert => Style::new().green(),
            ChangeTag::Delete => Style::new().red(),
            ChangeTag::Equal => Style::new(),
        };
        let new_number = number.filter(|_| tag != ChangeTag::Delete);
        let tints = new_number.and_then(|number| self.tints.get(number - 1));
        let mut row = Row::default();
        let mut done = 0;
        for (range, tint) in tints.into_iter().flatten() {
            let end = range.end.min(text.len());
            if let (Some(gap), Some(part)) =
                (text.get(done..range.start), text.get(range.start..end))
            {
                row = row.then(gap, &style).then(part, &tint.over(&style));
                done = end;
            }
        }
        let margin = |label: &str, flag: &str| {
            let look = if tag == ChangeTag::Equal {
                &faint
            } else {
                &style
            };
            Row::new(&format!("{label:>digits$}"), look)
                .then(flag, &style)
                .then(&tag.to_string(), &style)
        };
        let flag = if new_number.is_some_and(is_flagged) {
            "!"
        } else {
            " "
        };
        let label = number.map_or("↪".into(), |number| number.to_string());
        Line::code(row.then(&text[done..], &style)).behind(margin(&label, flag), margin("↪", " "))
    }
}

fn kind(entry: &Entry) -> &'static str {
    match entry {
        Entry::File {
            executable: true, ..
        } => "executable",
        Entry::Link { .. } => "link",
        Entry::Gitlink { .. } => "submodule",
        _ => "file",
    }
}

fn bytes(entry: Option<&Entry>) -> Bytes {
    match entry {
        Some(Entry::File { content, .. } | Entry::Link { target: content }) => content.clone(),
        Some(Entry::Unread(Shape::File { size })) => {
            format!("(too large to show, {size} bytes)\n").into()
        }
        _ => Bytes::new(),
    }
}

/// Bytes that are not UTF-8 are spelled out, so that a change to one shows.
fn readable(bytes: Bytes) -> Bytes {
    if is_binary(&bytes) {
        return format!("(binary, {} bytes)\n", bytes.len()).into();
    }
    if encoding_rs::Encoding::for_bom(&bytes).is_some_and(|(found, _)| found != encoding_rs::UTF_8)
    {
        return text::decode(&bytes).into_owned().into();
    }
    if str::from_utf8(&bytes).is_ok() {
        return bytes;
    }
    let chunks = <[u8]>::utf8_chunks(&bytes);
    let spelled =
        chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()));
    spelled.collect::<String>().into()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// An empty side is no file at all.
    pub fn change(path: &str, old: &[u8], new: &[u8]) -> Change {
        let file = |content: &[u8]| {
            (!content.is_empty()).then(|| Entry::File {
                content: content.to_vec().into(),
                executable: false,
            })
        };
        Change {
            path: RepoPath::new(path).unwrap(),
            old: file(old),
            new: file(new),
        }
    }

    fn shown(old: &[u8], new: &[u8]) -> Vec<String> {
        let file = &files(&[change("a", old, new)], &[])[0];
        let rows =
            (1..file.length()).flat_map(|index| file.line(index, |_| false).rows(usize::MAX));
        rows.map(|row| row.plain().trim_start().into()).collect()
    }

    #[test]
    fn a_change_of_line_endings_shows_and_steady_ones_do_not() {
        assert_eq!(shown(b"a\r\n", b"b\r\n"), ["1 -a", "1 +b"]);
        assert_eq!(shown(b"a\n", b"a\r\n"), ["1 -a", r"1 +a\r"]);
    }

    #[test]
    fn a_changed_latin_1_letter_shows() {
        assert_eq!(
            shown(b"caf\xe9\n", b"caf\xe8\n"),
            [r"1 -caf\xe9", r"1 +caf\xe8"]
        );
    }

    #[test]
    fn a_huge_line_is_shown_whole() {
        let line = format!("a{}evil()", "é".repeat(MAX_PIECE_BYTES));
        let pieces = shown(b"", format!("{line}\n").as_bytes());
        assert_eq!(pieces.concat().replace("↪ +", ""), format!("1 +{line}"));
    }
}
