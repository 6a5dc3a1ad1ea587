//! Pairs deleted files with the files that they became, in time linear in the patch.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use bstr::ByteSlice;

use super::content::{bytes, is_link};
use crate::domain::change::{Change, Entry, Shape};

/// A line that more deleted files share is boilerplate, and counts for the first few only.
const MAX_SOURCES_PER_LINE: usize = 16;

/// For each change, by index, the other half of its rename.
pub struct Renames(Vec<Option<usize>>);

impl Renames {
    /// Pairs each deletion with its most likely target. A target that `is_kept` is preferred, so
    /// that a copy in a build folder does not hold back a real rename.
    pub fn find(changes: &[Change], is_kept: impl Fn(usize) -> bool) -> Self {
        let mut renames = Self(vec![None; changes.len()]);
        if renames.sources(changes).next().is_none() {
            return renames;
        }
        let (kept, others): (Vec<_>, Vec<_>) = (0..changes.len())
            .filter(|&index| changes[index].new.is_some())
            .partition(|&index| is_kept(index));
        for targets in [kept, others] {
            renames.pair_identical(changes, &targets, |change| change.path.name());
            renames.pair_identical(changes, &targets, |_| b"");
            renames.pair_similar(changes, &targets);
        }
        renames.pair_unread(changes);
        renames
    }

    pub fn partner(&self, index: usize) -> Option<usize> {
        self.0[index]
    }

    fn pair(&mut self, source: usize, target: usize) {
        self.0[source] = Some(target);
        self.0[target] = Some(source);
    }

    /// Returns the deletions that have no partner yet, with their content. Empty files are all
    /// alike, so they are never paired.
    fn sources<'c>(&self, changes: &'c [Change]) -> impl Iterator<Item = (usize, &'c [u8])> {
        changes
            .iter()
            .enumerate()
            .filter(|&(index, change)| change.new.is_none() && self.0[index].is_none())
            .filter_map(|(index, change)| Some((index, bytes(&change.old)?)))
            .filter(|(_, content)| !content.is_empty())
    }

    fn pair_identical(
        &mut self,
        changes: &[Change],
        targets: &[usize],
        name: fn(&Change) -> &[u8],
    ) {
        let mut sources = HashMap::<_, Vec<usize>>::new();
        let mut sizes = HashSet::new();
        for (index, content) in self.sources(changes) {
            let change = &changes[index];
            sources
                .entry((name(change), is_link(&change.old), content))
                .or_default()
                .push(index);
            sizes.insert(content.len());
        }
        for &target in targets.iter().rev() {
            let change = &changes[target];
            if self.0[target].is_none()
                && let Some(content) = bytes(&change.new).filter(|new| sizes.contains(&new.len()))
                && let Some(source) = sources
                    .get_mut(&(name(change), is_link(&change.new), content))
                    .and_then(Vec::pop)
            {
                self.pair(source, target);
            }
        }
    }

    /// Pairs deleted files with similar new ones. As in git, files are similar when they share half
    /// of the larger one's bytes.
    fn pair_similar(&mut self, changes: &[Change], targets: &[usize]) {
        let added: Vec<_> = targets
            .iter()
            .copied()
            .filter(|&index| changes[index].old.is_none() && self.0[index].is_none())
            .collect();
        if added.is_empty() {
            return;
        }
        let mut sources_with_line = HashMap::<_, Vec<usize>>::new();
        let mut sizes = HashMap::new();
        for (source, content) in self.sources(changes) {
            let lines = distinct_lines(content);
            sizes.insert(source, lines.iter().map(|line| line.len()).sum::<usize>());
            for line in lines {
                let sources_with_line = sources_with_line.entry(line).or_default();
                sources_with_line
                    .extend((sources_with_line.len() < MAX_SOURCES_PER_LINE).then_some(source));
            }
        }
        if sources_with_line.is_empty() {
            return;
        }
        let mut candidates = Vec::new();
        for target in added {
            let mut shared = BTreeMap::<usize, usize>::new();
            let mut size = 0;
            for line in distinct_lines(bytes(&changes[target].new).unwrap_or_default()) {
                size += line.len();
                for &source in sources_with_line.get(line).into_iter().flatten() {
                    *shared.entry(source).or_default() += line.len();
                }
            }
            for (source, shared) in shared {
                let percent = shared * 100 / size.max(sizes[&source]);
                candidates.extend((percent >= 50).then_some((Reverse(percent), source, target)));
            }
        }
        candidates.sort_unstable();
        for (_, source, target) in candidates {
            if self.0[source].is_none() && self.0[target].is_none() {
                self.pair(source, target);
            }
        }
    }

    /// Pairs unread files by name and size, which is all that is known of them.
    fn pair_unread(&mut self, changes: &[Change]) {
        let mut sources: HashMap<_, _> = self
            .sources(changes)
            .map(|(index, content)| ((changes[index].path.name(), content.len() as u64), index))
            .collect();
        for (target, change) in changes.iter().enumerate() {
            if let Some(Entry::Unread(Shape::File { size })) = change.new
                && let Some(source) = sources.remove(&(change.path.name(), size))
            {
                self.pair(source, target);
            }
        }
    }
}

/// The distinct lines among a file's first 10,000, which bounds memory on hostile input.
fn distinct_lines(content: &[u8]) -> HashSet<&[u8]> {
    content
        .lines()
        .take(10_000)
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty())
        .collect()
}
