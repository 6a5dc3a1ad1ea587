//! Looks for a change line by line. Git calls it a conflict if the user has only edited the line
//! next to a hunk, so a merge cannot tell whether that hunk is there.

use std::collections::HashSet;
use std::ops::Range;

use bstr::ByteSlice;

use super::Presence;
use crate::{RepoError, Result};

/// The numbers, from 0, of the lines that a hunk removes and of those that it adds.
struct Hunk {
    removed: Range<usize>,
    added: Range<usize>,
}

/// Works out how much of the change from `old` to `new` the text `current` has, for a change that
/// conflicts with that text.
pub(super) fn presence(old: &[u8], new: &[u8], current: &[u8]) -> Result<Presence> {
    let change = hunks(old, new)?;
    let since_old = hunks(old, current)?;
    let since_new = hunks(new, current)?;
    let [old, new, current] = [old, new, current].map(|text| Vec::from_iter(text.lines()));
    let removed = distinctive(change.iter().flat_map(|hunk| &old[hunk.removed.clone()]));
    let added = distinctive(change.iter().flat_map(|hunk| &new[hunk.added.clone()]));
    let not_from_old = added_numbers(&since_old);
    let not_from_new = added_numbers(&since_new);
    let has_removed_line = not_from_new
        .difference(&not_from_old)
        .any(|&number| removed.contains(current[number]));
    let has_added_line = not_from_old
        .difference(&not_from_new)
        .any(|&number| added.contains(current[number]));

    // An insertion that is missing leaves no old line behind to be found. If the user has edited
    // the line next to it, the text that stands there need not be an edit of the insertion.
    let gone_from_old = removed_numbers(&since_old);
    let gone_from_new = removed_numbers(&since_new);
    let is_lost_insertion = |hunk: &Hunk| {
        let position = hunk.removed.start;
        let mut neighbours = position.saturating_sub(1)..=position;
        let is_kept = |number| !gone_from_new.contains(&number) && added.contains(new[number]);
        hunk.removed.is_empty()
            && neighbours.any(|number| gone_from_old.contains(&number))
            && !hunk.added.clone().any(is_kept)
    };
    Ok(Presence {
        has_some: has_added_line,
        lacks_some: has_removed_line || change.iter().any(is_lost_insertion),
        conflicts: true,
    })
}

/// Whether `current` has any distinctive line of `file`, at any position.
pub(super) fn shares_a_line(file: &[u8], current: &[u8]) -> bool {
    let lines = Vec::from_iter(file.lines());
    let lines = distinctive(lines.iter());
    current.lines().any(|line| lines.contains(line))
}

/// Returns the lines that have a letter or a digit, because blank lines and lone brackets occur in
/// any edit. If there is no such line, it returns them all.
fn distinctive<'a>(lines: impl Iterator<Item = &'a &'a [u8]>) -> HashSet<&'a [u8]> {
    let is_distinctive = |line: &&[u8]| line.chars().any(char::is_alphanumeric);
    let (distinctive, others): (HashSet<_>, _) = lines.copied().partition(is_distinctive);
    if distinctive.is_empty() {
        others
    } else {
        distinctive
    }
}

fn added_numbers(hunks: &[Hunk]) -> HashSet<usize> {
    hunks.iter().flat_map(|hunk| hunk.added.clone()).collect()
}

fn removed_numbers(hunks: &[Hunk]) -> HashSet<usize> {
    hunks.iter().flat_map(|hunk| hunk.removed.clone()).collect()
}

/// Returns the hunks that turn `old` into `new`, without context lines.
fn hunks(old: &[u8], new: &[u8]) -> Result<Vec<Hunk>> {
    let failed = |error: git2::Error| RepoError::Objects(error.to_string());
    let mut options = git2::DiffOptions::new();
    options.context_lines(0).interhunk_lines(0).force_text(true);
    let patch = git2::Patch::from_buffers(old, None, new, None, Some(&mut options));
    let patch = patch.map_err(failed)?;
    // Git counts from 1, and names an empty range by the line before it.
    let range = |start: u32, count: u32| {
        let start = (start - u32::from(count > 0)) as usize;
        start..start + count as usize
    };
    let read = |number| {
        let (hunk, _) = patch.hunk(number).map_err(failed)?;
        Ok(Hunk {
            removed: range(hunk.old_start(), hunk.old_lines()),
            added: range(hunk.new_start(), hunk.new_lines()),
        })
    };
    (0..patch.num_hunks()).map(read).collect()
}
