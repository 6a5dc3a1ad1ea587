//! Narrows two versions of a file to the parts that the lint has to search.
//!
//! What is dropped is the same, byte for byte, on both sides, and lies at least a margin away from
//! any difference. So it can neither hold part of a new secret nor change how often a line occurs.

use std::ops::Range;

use bstr::ByteSlice;

/// Where to try cutting a window in two, in eighths of its length.
const CUTS: [usize; 5] = [4, 3, 5, 2, 6];
/// A window shorter than this many margins is not worth cutting.
const MIN_MARGINS_TO_CUT: usize = 16;

/// Returns the windows to search, in order. Each is a range of whole lines in `old`, and the
/// corresponding range in `new`.
pub fn differing(old: &[u8], new: &[u8], margin: usize) -> Vec<(Range<usize>, Range<usize>)> {
    let mut windows = Vec::new();
    let mut waiting = vec![(0..old.len(), 0..new.len())];
    while let Some((before, after)) = waiting.pop() {
        let (head, tail) = unchanged_ends(&old[before.clone()], &new[after.clone()], margin);
        let [before, after] = [before, after].map(|range| range.start + head..range.end - tail);
        match common_cut(&old[before.clone()], &new[after.clone()], margin) {
            Some((in_old, in_new)) => {
                let in_old = before.start + in_old;
                let in_new = after.start + in_new;
                waiting.push((in_old..before.end, in_new..after.end));
                waiting.push((before.start..in_old, after.start..in_new));
            }
            None => windows.push((before, after)),
        }
    }
    windows
}

/// The start of a line in each version, around which the two are the same for a margin.
fn common_cut(old: &[u8], new: &[u8], margin: usize) -> Option<(usize, usize)> {
    if new.len() < MIN_MARGINS_TO_CUT * margin {
        return None;
    }
    CUTS.into_iter().find_map(|eighths| {
        let at = line_start(new, new.len() / 8 * eighths);
        // A cut near one end would gain little, and many of them would take quadratic time.
        let around = (at > new.len() / 8).then(|| &new[at - margin..at + margin])?;
        Some((old.find(around)? + margin, at))
    })
}

/// How many bytes at each end need no search. Both cuts fall between lines.
fn unchanged_ends(old: &[u8], new: &[u8], margin: usize) -> (usize, usize) {
    const STEP: usize = 256;
    let same = |(a, b): &(&[u8], &[u8])| a == b;
    let heads = old.chunks_exact(STEP).zip(new.chunks_exact(STEP));
    let head = STEP * heads.take_while(same).count();
    let tails = old[head..]
        .rchunks_exact(STEP)
        .zip(new[head..].rchunks_exact(STEP));
    let tail = STEP * tails.take_while(same).count();
    (
        line_start(new, head.saturating_sub(margin)),
        new.len() - line_end(new, new.len() - tail.saturating_sub(margin)),
    )
}

pub fn line_start(text: &[u8], at: usize) -> usize {
    text[..at].rfind_byte(b'\n').map_or(0, |end| end + 1)
}

pub fn line_end(text: &[u8], at: usize) -> usize {
    text[at..]
        .find_byte(b'\n')
        .map_or(text.len(), |end| at + end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_dropped_is_the_same_on_both_sides_and_far_from_any_change() {
        const MARGIN: usize = 64;
        let mut random = fastrand::Rng::with_seed(1);
        let mut cuts = 0;
        for _ in 0..200 {
            let mut lines: Vec<_> = (0..600)
                .map(|_| format!("{}\n", "ab".repeat(random.usize(..30))))
                .collect();
            let old = lines.concat().into_bytes();
            for _ in 0..random.usize(..8) {
                let at = random.usize(..lines.len() - 3);
                lines.splice(at..at + random.usize(..3), ["NEW\n".to_owned()]);
            }
            let new = lines.concat().into_bytes();
            let windows = differing(&old, &new, MARGIN);
            cuts += windows.len() - 1;

            let mut done = (0, 0);
            for (before, after) in windows
                .iter()
                .chain([&(old.len()..old.len(), new.len()..new.len())])
            {
                assert_eq!(old[done.0..before.start], new[done.1..after.start]);
                done = (before.end, after.end);
            }
            for at in new.find_iter("NEW") {
                let near = at.saturating_sub(MARGIN)..new.len().min(at + 3 + MARGIN);
                assert!(
                    windows
                        .iter()
                        .any(|(_, after)| after.start <= near.start && near.end <= after.end)
                );
            }
        }
        assert!(cuts > 200);
    }
}
