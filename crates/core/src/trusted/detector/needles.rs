//! Finds any of many byte strings in a text, while reading only a part of it.
//!
//! The last `width` bytes of a value hold `stride` short runs, one after another. So wherever the
//! value lies, exactly one of those runs starts at a multiple of `stride`. An automaton would read
//! every byte, and would take far longer to build than a task takes to start.

use std::ops::Range;

const MAX_RUN: usize = size_of::<u64>();
const MAX_WIDTH: usize = 40;
const FILTER_BITS_PER_RUN: usize = 64;

/// A set of values to search for.
#[derive(Default)]
pub struct Needles {
    values: Vec<Vec<u8>>,
    run_length: usize,
    stride: usize,
    /// The short runs of all the values, sorted by content.
    runs: Vec<Run>,
    /// A Bloom filter with one bit for each run's hash, which avoids nearly all lookups in `runs`.
    filter: Vec<u64>,
    shortest: usize,
    longest: usize,
}

/// A few bytes of a value: their content, the value's index, and their offset in it.
struct Run {
    content: u64,
    value: usize,
    offset: usize,
}

/// A place where a value was found.
pub struct Match {
    /// The value's index in the list that `Needles::new` took.
    pub value: usize,
    pub span: Range<usize>,
}

impl Needles {
    /// Prepares to search for `values`. An empty value is never found.
    pub fn new(values: Vec<Vec<u8>>) -> Self {
        let lengths = || values.iter().map(Vec::len).filter(|length| *length > 0);
        let Some(shortest) = lengths().min() else {
            return Self::default();
        };
        let width = shortest.min(MAX_WIDTH);
        let run_length = MAX_RUN.min(width / 2 + 1);
        let mut needles = Self {
            run_length,
            stride: width - run_length + 1,
            shortest,
            longest: lengths().max().unwrap_or(0),
            ..Self::default()
        };
        for (value, bytes) in values.iter().enumerate() {
            let Some(first) = bytes.len().checked_sub(width) else {
                continue;
            };
            for offset in first..first + needles.stride {
                let content = needles.run_at(bytes, offset);
                needles.runs.push(Run {
                    content,
                    value,
                    offset,
                });
            }
        }
        needles.runs.sort_unstable_by_key(|run| run.content);
        let bits = (needles.runs.len() * FILTER_BITS_PER_RUN).next_power_of_two();
        needles.filter = vec![0; bits.max(1 << 16) / 64];
        for index in 0..needles.runs.len() {
            let (word, bit) = needles.filter_bit(needles.runs[index].content);
            needles.filter[word] |= bit;
        }
        needles.values = values;
        needles
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn values(&self) -> &[Vec<u8>] {
        &self.values
    }

    pub fn shortest(&self) -> usize {
        self.shortest
    }

    pub fn longest(&self) -> usize {
        self.longest
    }

    /// Every occurrence, overlapping ones too, in no particular order.
    pub fn find(&self, text: &[u8]) -> Vec<Match> {
        let mut found = Vec::new();
        let mut at = 0;
        while !self.is_empty() && at + self.run_length <= text.len() {
            let content = self.run_at(text, at);
            let (word, bit) = self.filter_bit(content);
            if self.filter[word] & bit != 0 {
                found.extend(self.matches_at(text, at, content));
            }
            at += self.stride;
        }
        found
    }

    fn matches_at(&self, text: &[u8], at: usize, content: u64) -> impl Iterator<Item = Match> {
        let first = self.runs.partition_point(|run| run.content < content);
        self.runs[first..]
            .iter()
            .take_while(move |run| run.content == content)
            .filter_map(move |run| {
                let start = at.checked_sub(run.offset)?;
                let value = &self.values[run.value];
                text[start..].starts_with(value).then(|| Match {
                    value: run.value,
                    span: start..start + value.len(),
                })
            })
    }

    fn run_at(&self, bytes: &[u8], at: usize) -> u64 {
        let word = bytes[at..].first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; MAX_RUN];
            padded[..bytes.len() - at].copy_from_slice(&bytes[at..]);
            padded
        });
        u64::from_be_bytes(word) >> (8 * (MAX_RUN - self.run_length))
    }

    fn filter_bit(&self, content: u64) -> (usize, u64) {
        let hash = (content.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        ((hash / 64) & (self.filter.len() - 1), 1 << (hash % 64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_comparing_at_every_position_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for shortest in 1..50 {
            let mut bytes = |length| Vec::from_iter((0..length).map(|_| random.u8(..3)));
            let values = vec![bytes(shortest), Vec::new(), bytes(shortest + 9)];
            let needles = Needles::new(values.clone());
            for offset in 0..45 {
                let text = [bytes(offset), values[0].clone(), values[2].clone()].concat();
                let matches = needles.find(&text).into_iter();
                let mut found = Vec::from_iter(matches.map(|one| (one.span.start, one.value)));
                found.sort();
                let expected = (0..text.len())
                    .flat_map(|start| [(start, 0), (start, 2)])
                    .filter(|&(start, value)| text[start..].starts_with(&values[value]));
                assert_eq!(found, Vec::from_iter(expected));
            }
        }
    }
}
