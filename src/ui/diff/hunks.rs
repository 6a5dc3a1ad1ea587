//! Compares two texts by line, in memory that does not grow with the number of lines.
//!
//! The result points into the texts, and holds no copy of any line.

use std::ops::Range;
use std::time::Instant;

use bstr::ByteSlice;
use similar::{Algorithm, ChangeTag, DiffTag};

const CONTEXT_LINES: usize = 3;
/// How many lines of each text are compared at once. Where a change moves lines further than this,
/// the diff is correct but not the shortest.
const WINDOW_LINES: usize = 100_000;

/// Consecutive lines that are all added, all removed or all unchanged.
#[derive(Clone)]
pub struct Run {
    pub tag: ChangeTag,
    /// Where the lines are: in the old text if they are removed, and otherwise in the new.
    pub bytes: Range<usize>,
    pub lines: usize,
    /// How many lines of the old and of the new text come before the run.
    pub lines_before: [usize; 2],
}

/// Which text holds the lines of a run: 0 for the old text, and 1 for the new.
pub fn side_of(tag: ChangeTag) -> usize {
    usize::from(tag != ChangeTag::Delete)
}

/// A comparison in progress, which works through both texts from the start. Each pair is for the
/// old text and then the new.
struct Comparison<'a> {
    texts: [&'a [u8]; 2],
    offsets: [usize; 2],
    lines: [usize; 2],
    runs: Vec<Run>,
}

impl Comparison<'_> {
    /// Records the next `length` bytes as added, removed or unchanged.
    fn advance(&mut self, tag: ChangeTag, length: usize) {
        let side = side_of(tag);
        let bytes = self.offsets[side]..self.offsets[side] + length;
        let lines = self.texts[side][bytes.clone()]
            .lines_with_terminator()
            .count();
        match self.runs.last_mut() {
            _ if lines == 0 => {}
            Some(last) if last.tag == tag => {
                last.bytes.end = bytes.end;
                last.lines += lines;
            }
            _ => self.runs.push(Run {
                tag,
                bytes,
                lines,
                lines_before: self.lines,
            }),
        }
        // Unchanged lines are in both texts.
        let sides = if tag == ChangeTag::Equal {
            0..2
        } else {
            side..side + 1
        };
        for side in sides {
            self.offsets[side] += length;
            self.lines[side] += lines;
        }
    }
}

fn length_of(lines: &[&[u8]]) -> usize {
    lines.iter().map(|line| line.len()).sum()
}

/// The length in bytes of the lines that both sides share, up to the first that differs.
fn common_length<'a>(
    old: impl Iterator<Item = &'a [u8]>,
    new: impl Iterator<Item = &'a [u8]>,
) -> usize {
    let same = old.zip(new).take_while(|(old, new)| old == new);
    same.map(|(line, _)| line.len()).sum()
}

fn compare(texts: [&[u8]; 2], deadline: Instant) -> Vec<Run> {
    let mut comparison = Comparison {
        texts,
        offsets: [0; 2],
        lines: [0; 2],
        runs: Vec::new(),
    };
    let [old, new] = texts.map(<[u8]>::lines_with_terminator);
    let start = common_length(old, new);
    comparison.advance(ChangeTag::Equal, start);
    let [old, new] = texts.map(|text| text[start..].lines_with_terminator().rev());
    let end = common_length(old, new);
    loop {
        let rest =
            [0, 1].map(|side| &texts[side][comparison.offsets[side]..texts[side].len() - end]);
        let is_too_slow = Instant::now() > deadline && rest[0].len() > WINDOW_LINES;
        if rest.iter().any(|text| text.is_empty()) || is_too_slow {
            comparison.advance(ChangeTag::Delete, rest[0].len());
            comparison.advance(ChangeTag::Insert, rest[1].len());
            break;
        }
        let [old, new] =
            rest.map(|text| Vec::from_iter(text.lines_with_terminator().take(WINDOW_LINES)));
        let mut steps =
            similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));
        // Lines after the last common one may match lines in the next window, so they wait for it.
        let is_last = [length_of(&old), length_of(&new)] == rest.map(<[u8]>::len);
        let last_common = steps.iter().rposition(|step| step.tag() == DiffTag::Equal);
        if let Some(last_common) = last_common.filter(|_| !is_last) {
            steps.truncate(last_common + 1);
        }
        for (tag, removed, added) in steps.iter().map(|step| step.as_tag_tuple()) {
            if tag == DiffTag::Equal {
                comparison.advance(ChangeTag::Equal, length_of(&new[added]));
            } else {
                comparison.advance(ChangeTag::Delete, length_of(&old[removed]));
                comparison.advance(ChangeTag::Insert, length_of(&new[added]));
            }
        }
    }
    comparison.advance(ChangeTag::Equal, end);
    comparison.runs
}

impl Run {
    /// The first `count` lines of an unchanged run. `new` is the new text.
    fn first(&self, count: usize, new: &[u8]) -> Self {
        let lines = new[self.bytes.clone()].lines_with_terminator().take(count);
        let length: usize = lines.map(<[u8]>::len).sum();
        Self {
            bytes: self.bytes.start..self.bytes.start + length,
            lines: count.min(self.lines),
            ..*self
        }
    }

    /// The last `count` lines of an unchanged run. `new` is the new text.
    fn last(&self, count: usize, new: &[u8]) -> Self {
        let lines = new[self.bytes.clone()]
            .lines_with_terminator()
            .rev()
            .take(count);
        let length: usize = lines.map(<[u8]>::len).sum();
        let skipped = self.lines.saturating_sub(count);
        Self {
            tag: self.tag,
            bytes: self.bytes.end - length..self.bytes.end,
            lines: self.lines - skipped,
            lines_before: self.lines_before.map(|lines| lines + skipped),
        }
    }
}

/// Groups the changes into hunks, each with a few unchanged lines around it.
pub fn hunks(old: &[u8], new: &[u8], deadline: Instant) -> Vec<Vec<Run>> {
    let mut runs = compare([old, new], deadline).into_iter().peekable();
    let mut hunks = Vec::new();
    let mut hunk = Vec::new();
    while let Some(run) = runs.next() {
        let is_between_changes = !hunk.is_empty() && runs.peek().is_some();
        let is_short_gap = is_between_changes && run.lines <= 2 * CONTEXT_LINES;
        if run.tag != ChangeTag::Equal || is_short_gap {
            hunk.push(run);
            continue;
        }
        if !hunk.is_empty() {
            hunk.push(run.first(CONTEXT_LINES, new));
            hunks.push(std::mem::take(&mut hunk));
        }
        if runs.peek().is_some() {
            hunk.push(run.last(CONTEXT_LINES, new));
        }
    }
    if !hunk.is_empty() {
        hunks.push(hunk);
    }
    hunks
}

/// The indexes of a hunk's lines in the old text and in the new.
pub fn line_ranges(hunk: &[Run]) -> [Range<usize>; 2] {
    [(0, ChangeTag::Insert), (1, ChangeTag::Delete)].map(|(side, other)| {
        let before = hunk.first().map_or(0, |run| run.lines_before[side]);
        let own = hunk.iter().filter(|run| run.tag != other);
        before..before + own.map(|run| run.lines).sum::<usize>()
    })
}

/// A hunk's header, such as `@@ -1,4 +1,5 @@`.
pub fn header(hunk: &[Run]) -> String {
    let [old, new] = line_ranges(hunk).map(|lines| match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    });
    format!("@@ -{old} +{new} @@")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Applies the hunks to `old`, checking each line that they claim it has.
    fn patched(old: &str, new: &str, deadline: Instant) -> String {
        let lines: Vec<_> = old.split_inclusive('\n').collect();
        let mut result = String::new();
        let mut done = 0;
        for run in hunks(old.as_bytes(), new.as_bytes(), deadline).concat() {
            result += &lines[done..run.lines_before[0]].concat();
            done = run.lines_before[0];
            let text = if run.tag == ChangeTag::Delete {
                old
            } else {
                new
            };
            if run.tag != ChangeTag::Insert {
                assert_eq!(
                    lines[done..done + run.lines].concat(),
                    text[run.bytes.clone()]
                );
                done += run.lines;
            }
            if run.tag != ChangeTag::Delete {
                result += &text[run.bytes];
            }
        }
        result + &lines[done..].concat()
    }

    #[test]
    fn the_hunks_of_random_texts_turn_one_into_the_other() {
        let mut random = fastrand::Rng::with_seed(1);
        let deadline = Instant::now() + Duration::from_secs(3600);
        for _ in 0..2000 {
            let mut text = || -> String {
                let parts = ["a\n", "a\n", "a\n", "b\n", "\n", "c"];
                (0..random.usize(..40))
                    .map(|_| parts[random.usize(..parts.len())])
                    .collect()
            };
            let [old, new] = [text(), text()];
            assert_eq!(patched(&old, &new, deadline), new);
        }
    }

    #[test]
    fn edits_far_apart_in_a_long_text_stay_small() {
        let old: String = (0..2 * WINDOW_LINES + 50)
            .map(|line| format!("{line}\n"))
            .collect();
        let new = old.replace("\n7\n", "\n").replace("\n200020\n", "\nx\n");
        let deadline = Instant::now() + Duration::from_secs(3600);
        let found = hunks(old.as_bytes(), new.as_bytes(), deadline);
        let headers: Vec<_> = found.iter().map(|hunk| header(hunk)).collect();
        assert_eq!(headers, ["@@ -5,7 +5,6 @@", "@@ -200018,7 +200017,7 @@"]);
        assert_eq!(patched(&old, &new, Instant::now()), new);
    }
}
