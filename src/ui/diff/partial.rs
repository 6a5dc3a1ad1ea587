//! Builds a file that has only some of its hunks.
//!
//! The diff shows escaped text, so a partial file is made from the original bytes and never from
//! that text.

use std::ops::Range;

use bstr::ByteSlice;
use sha2::{Digest, Sha256};

use ftl_core::domain::change::Entry;
use ftl_core::domain::path::RepoPath;

use super::{FileDiff, content_of, kind_name};

/// A path, with what it is to hold. `None` means that nothing is to be there.
pub type Edit = (RepoPath, Option<Entry>);

/// A part of a file's change that can be accepted or skipped by itself.
pub(super) struct Hunk {
    /// The index of its first line in the diff.
    pub first_line: usize,
    pub kind: HunkKind,
}

#[derive(PartialEq, Eq)]
pub(super) enum HunkKind {
    Rename,
    /// The file becomes executable, or stops being so.
    Mode,
    /// The indexes of its lines in the old file and in the new.
    Lines([Range<usize>; 2]),
    /// All the content, where that cannot be divided, as in a binary or a new file.
    Content,
}

/// Returns `new`, with the old lines put back in each of the `skipped` hunks.
pub(super) fn without<'a>(
    old: &[u8],
    new: &[u8],
    skipped: impl Iterator<Item = &'a [Range<usize>; 2]>,
) -> Vec<u8> {
    let mut old_lines = old.lines_with_terminator();
    let mut new_lines = new.lines_with_terminator();
    let mut done = [0, 0];
    let mut content = Vec::with_capacity(new.len());
    for [old_range, new_range] in skipped {
        content.extend(new_lines.by_ref().take(new_range.start - done[1]).flatten());
        new_lines.by_ref().take(new_range.len()).for_each(drop);
        old_lines
            .by_ref()
            .take(old_range.start - done[0])
            .for_each(drop);
        content.extend(old_lines.by_ref().take(old_range.len()).flatten());
        done = [old_range.end, new_range.end];
    }
    content.extend(new_lines.flatten());
    content
}

impl FileDiff {
    /// How many hunks the file has. There is always at least one.
    pub fn hunk_count(&self) -> usize {
        self.hunks.len()
    }

    /// The indexes of a hunk's lines in the diff.
    pub fn hunk_lines(&self, hunk: usize) -> Range<usize> {
        let next = self.hunks.get(hunk + 1);
        self.hunks[hunk].first_line..next.map_or(self.line_count, |next| next.first_line)
    }

    /// The hunk that has the diff's line at `index`.
    pub fn hunk_at(&self, index: usize) -> usize {
        self.hunks.partition_point(|hunk| hunk.first_line <= index) - 1
    }

    /// The edits that turn the patch's result into one that has only the hunks that `keeps` names.
    pub fn edits_keeping(&self, keeps: impl Fn(usize) -> bool) -> Vec<Edit> {
        let indexes = (0..self.hunks.len()).filter(|&index| !keeps(index));
        let skipped: Vec<_> = indexes.map(|index| &self.hunks[index].kind).collect();
        if skipped.is_empty() {
            return Vec::new();
        }
        let [old, new] = self.entries.each_ref().map(Option::as_ref);
        let is_all_skipped = skipped.len() == self.hunks.len();
        let entry = if is_all_skipped {
            old.cloned()
        } else {
            let lines = skipped.iter().filter_map(|kind| match kind {
                HunkKind::Lines(ranges) => Some(ranges),
                _ => None,
            });
            let source_of = |kind| if skipped.contains(&&kind) { old } else { new };
            let content = content_of(source_of(HunkKind::Content));
            Some(Entry::File {
                content: without(&content_of(old), &content, lines).into(),
                executable: is_executable(source_of(HunkKind::Mode)),
            })
        };
        let path = self.change.path.clone();
        match &self.change.from {
            Some(from) if is_all_skipped || skipped.contains(&&HunkKind::Rename) => {
                vec![(from.clone(), entry), (path, None)]
            }
            _ => vec![(path, entry)],
        }
    }

    /// A digest of the whole change: its paths, modes and content.
    pub fn digest(&self) -> &str {
        self.digest.get_or_init(|| {
            let paths = self.paths().map(|path| path.as_bytes().to_vec().into());
            let sides = self.entries.iter().flat_map(|entry| {
                let content = match entry {
                    Some(Entry::Gitlink { commit }) => commit.clone().into(),
                    _ => content_of(entry.as_ref()),
                };
                [entry.as_ref().map_or("", kind_name).into(), content]
            });
            digest_of(paths.chain(sides))
        })
    }

    /// A digest of each hunk, which stays the same while the file's other hunks change.
    pub fn hunk_digests(&self) -> &[String] {
        self.hunk_digests.get_or_init(|| {
            let [old, new] = self.entries.each_ref().map(Option::as_ref);
            let contents = [old, new].map(content_of);
            let lines = contents
                .each_ref()
                .map(|content| Vec::from_iter(content.lines_with_terminator()));
            let digest = |hunk: &Hunk| match &hunk.kind {
                HunkKind::Rename => digest_of(self.paths().map(RepoPath::as_bytes)),
                HunkKind::Mode => digest_of([new.map_or("", kind_name)]),
                // The place in the old file tells apart hunks that have the same lines.
                HunkKind::Lines([old_range, new_range]) => digest_of([
                    old_range.start.to_string().into_bytes(),
                    lines[0][old_range.clone()].concat(),
                    lines[1][new_range.clone()].concat(),
                ]),
                HunkKind::Content => self.digest().to_owned(),
            };
            self.hunks.iter().map(digest).collect()
        })
    }
}

pub(super) fn is_executable(entry: Option<&Entry>) -> bool {
    matches!(entry, Some(Entry::File { executable, .. }) if *executable)
}

/// A digest of `parts`, in hexadecimal. It also depends on where one part ends and the next starts.
pub fn digest_of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut digest = Sha256::new();
    for part in parts {
        digest.update((part.as_ref().len() as u64).to_le_bytes());
        digest.update(part);
    }
    hex::encode(digest.finalize())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use ftl_core::domain::change::Change;
    use ftl_core::domain::task::{ChangedPath, Status};

    use super::*;
    use crate::ui::diff::files;
    use crate::ui::diff::tests::change;

    type Tree = BTreeMap<RepoPath, Entry>;

    fn path(name: &str) -> RepoPath {
        RepoPath::new(name).unwrap()
    }

    fn file(content: Vec<u8>, executable: bool) -> Entry {
        Entry::File {
            content: content.into(),
            executable,
        }
    }

    /// The diff between two trees that have at most one file each.
    fn diff_of(old: &Tree, new: &Tree) -> FileDiff {
        let mut paths: Vec<_> = old.keys().chain(new.keys()).cloned().collect();
        paths.dedup();
        let rename = (paths.len() == 2).then(|| ChangedPath {
            path: paths[1].clone(),
            status: Status::Renamed,
            from: Some(paths[0].clone()),
        });
        let change = |path: RepoPath| Change {
            old: old.get(&path).cloned(),
            new: new.get(&path).cloned(),
            path,
        };
        let changes: Vec<_> = paths.into_iter().map(change).collect();
        files(&changes, rename.as_slice()).remove(0)
    }

    fn keeping(diff: &FileDiff, new: &Tree, keeps: impl Fn(usize) -> bool) -> Tree {
        let mut tree = new.clone();
        for (path, entry) in diff.edits_keeping(keeps) {
            tree.remove(&path);
            tree.extend(entry.map(|entry| (path, entry)));
        }
        tree
    }

    /// The old and the new lines of a region that has one change. Unchanged lines keep it apart
    /// from the region before, so it is one hunk.
    fn region(random: &mut fastrand::Rng, number: usize, is_last: bool) -> [Vec<u8>; 2] {
        let endings: [&[u8]; 5] = [b"\n", b"\r\n", b"\xe9\n", b"\r \n", "界\n".as_bytes()];
        let mut lines = |label: &str, count: usize| -> Vec<u8> {
            let line = |index| {
                let ending = endings[random.usize(..endings.len())];
                [format!("{label} {number}.{index}").as_bytes(), ending].concat()
            };
            (0..count).flat_map(line).collect()
        };
        let same = lines("same", if number == 0 { 1 } else { 8 });
        let choices =
            [[0, 2], [1, 0], [2, 3]].map(|[old, new]| [lines("old", old), lines("new", new)]);
        let changed = &choices[random.usize(..choices.len())];
        changed.each_ref().map(|changed| {
            let mut text = [&same[..], changed].concat();
            if is_last && random.bool() {
                text.pop();
            }
            text
        })
    }

    #[test]
    fn any_subset_of_hunks_gives_exactly_those_changes() {
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..500 {
            let count = random.usize(1..6);
            let regions: Vec<_> = (0..count)
                .map(|number| region(&mut random, number, number + 1 == count))
                .collect();
            let names = ["a", if random.bool() { "a" } else { "b" }];
            let modes = [random.bool(), random.bool()];
            let is_renamed = usize::from(names[0] != names[1]);
            let first_region = is_renamed + usize::from(modes[0] != modes[1]);
            let expected = |kept: &[bool]| {
                let side = |hunk: usize| usize::from(kept[hunk]);
                let regions = regions.iter().zip(first_region..);
                let content = regions.flat_map(|(region, hunk)| region[side(hunk)].clone());
                let entry = file(content.collect(), modes[side(is_renamed)]);
                Tree::from([(path(names[side(0)]), entry)])
            };
            let total = first_region + count;
            let [none, all] = [false, true].map(|keeps| vec![keeps; total]);
            let new = expected(&all);
            let diff = diff_of(&expected(&none), &new);
            assert_eq!(diff.hunk_count(), total);
            let some = (0..total).map(|_| random.bool()).collect();
            for kept in [none, all, some] {
                assert_eq!(keeping(&diff, &new, |hunk| kept[hunk]), expected(&kept));
            }
        }
    }

    #[test]
    fn all_hunks_give_the_new_entry_and_none_the_old_whatever_they_are() {
        let mut random = fastrand::Rng::with_seed(17);
        let pieces: [&[u8]; 7] = [b"a\n", b"b\r\n", b"\xe9\n", b"\\xe9\n", b"c", b"\n", b"\0"];
        let tree = |random: &mut fastrand::Rng| {
            let mut content = [&b""[..], b"", b"\xff\xfe"][random.usize(..3)].to_vec();
            let variety = random.usize(1..=pieces.len());
            content.extend((0..random.usize(..40)).flat_map(|_| pieces[random.usize(..variety)]));
            let entry = match random.usize(..8) {
                0 => return Tree::new(),
                1 => Entry::Link {
                    target: content.into(),
                },
                _ => file(content, random.bool()),
            };
            Tree::from([(path(if random.bool() { "a" } else { "b" }), entry)])
        };
        for _ in 0..2000 {
            let old = tree(&mut random);
            let new = tree(&mut random);
            if old == new {
                continue;
            }
            let diff = diff_of(&old, &new);
            assert_eq!(keeping(&diff, &new, |_| true), new);
            assert_eq!(keeping(&diff, &new, |_| false), old);
            assert_eq!(diff.hunk_digests().len(), diff.hunk_count());
            // What one choice leaves out, the opposite choice takes.
            let size = |tree: Tree| content_of(tree.values().next()).len();
            let halves = [0, 1].map(|half| size(keeping(&diff, &new, |hunk| hunk % 2 == half)));
            assert_eq!(halves[0] + halves[1], size(old) + size(new));
        }
    }

    #[test]
    fn a_change_that_escaping_hides_cannot_ride_along_with_a_hunk() {
        let gap = "same\n".repeat(9);
        let gap = gap.as_bytes();
        let old = [b"a\n", gap, b"\xe9\n", gap, b"b\n"].concat();
        let new = [b"A\n", gap, b"\\xe9\n", gap, b"B\n"].concat();
        assert_eq!(files(&[change("a", &old, &new)], &[])[0].hunk_count(), 1);
    }

    #[test]
    fn a_hunk_keeps_its_digest_only_while_it_stays_the_same() {
        let gap = "same\n".repeat(9);
        let digests = |first: &str| {
            let old = format!("{gap}x\n{gap}x\n{gap}");
            let new = format!("{gap}{first}\n{gap}y\n{gap}");
            let change = change("a", old.as_bytes(), new.as_bytes());
            files(&[change], &[])[0].hunk_digests().to_vec()
        };
        let [twins, longer] = ["y", "y\nmore"].map(digests);
        assert_ne!(twins[0], twins[1]);
        assert_ne!(twins[0], longer[0]);
        assert_eq!(twins[1], longer[1]);
    }
}
