//! Finds out how much of a change to one file is already in the user's version of that file.

use std::collections::HashSet;

use bstr::ByteSlice;
use git2::FileFavor;

use super::{lines, merge_file};
use crate::tree::Slot;
use crate::{Repo, Result};

/// How much of a change a file has. The parts of a change are its hunks and the file's mode. If the
/// change is empty, all three fields are false.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Presence {
    /// Some part is as the change leaves it.
    pub has_some: bool,
    /// Some part is as it was before the change.
    pub lacks_some: bool,
    /// Some part is neither, because the user has edited it or the line next to it.
    pub conflicts: bool,
}

impl Presence {
    /// Whether the file was never given the change, or has lost all of it.
    pub fn is_absent(self) -> bool {
        self.lacks_some && !self.has_some
    }

    /// Whether the user has edited every part, so that the file does not show if it had the change.
    pub fn is_unclear(self) -> bool {
        self.conflicts && !self.has_some && !self.lacks_some
    }
}

impl Repo {
    /// Looks in the file `current` for the change from `old` to `new`. None means that there is no
    /// file.
    pub fn presence(
        &self,
        old: Option<Slot>,
        new: Option<Slot>,
        current: Option<Slot>,
    ) -> Result<Presence> {
        let mut presence = Presence::default();
        if old == new {
            return Ok(presence);
        }
        if current == new || current == old {
            presence.has_some = current == new;
            presence.lacks_some = current == old;
            return Ok(presence);
        }
        let text = |slot: Option<Slot>| slot.map_or(Ok(None), |slot| self.mergeable_text(slot));
        match (text(old)?, text(new)?, text(current)?) {
            (Some(old), Some(new), Some(current)) => {
                // If applying the change alters the file, the file lacks some of it. If reverting
                // the change alters the file, the file has some of it.
                let forwards = merge_file(&old, &current, &new, FileFavor::Ours)?;
                let backwards = merge_file(&new, &current, &old, FileFavor::Ours)?;
                presence.lacks_some = forwards.content() != current;
                presence.has_some = backwards.content() != current;
                if !merge_file(&old, &current, &new, FileFavor::Normal)?.is_automergeable() {
                    let by_line = lines::presence(&old, &new, &current)?;
                    presence.lacks_some |= by_line.lacks_some;
                    presence.has_some |= by_line.has_some;
                    presence.conflicts = true;
                }
            }
            // A new file is a single hunk, so it counts as present if most of its lines are.
            (None, Some(new), Some(current)) if old.is_none() => {
                let present: HashSet<_> = current.lines().collect();
                let kept = new.lines().filter(|line| present.contains(line)).count();
                presence.has_some = kept * 2 > new.lines().count();
                presence.conflicts = true;
            }
            (Some(old), None, Some(current)) if new.is_none() => {
                presence.lacks_some = lines::shares_a_line(&old, &current);
                presence.conflicts = true;
            }
            _ => presence.conflicts = true,
        }
        if let (Some(old), Some(new), Some(current)) = (old, new, current)
            && old.kind != new.kind
        {
            presence.has_some |= current.kind == new.kind;
            presence.lacks_some |= current.kind == old.kind;
        }
        Ok(presence)
    }
}
