//! How much of a change to one file the user's version of that file has.

use std::collections::HashSet;

use bstr::ByteSlice;
use git2::{FileFavor, MergeFileInput, MergeFileOptions, MergeFileResult};

use super::lines;
use crate::tree::Slot;
use crate::{Repo, RepoError, Result};

/// A change has parts: each hunk, and the file's mode. A change of nothing has none.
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
    /// The file was never given the change, or has lost all of it.
    pub fn is_absent(self) -> bool {
        self.lacks_some && !self.has_some
    }

    /// The user has edited every part, so the file does not show whether it had the change.
    pub fn is_unclear(self) -> bool {
        self.conflicts && !self.has_some && !self.lacks_some
    }
}

impl Repo {
    /// Looks in `now` for the change from `old` to `new`. None stands for no file.
    pub fn presence(
        &self,
        old: Option<Slot>,
        new: Option<Slot>,
        now: Option<Slot>,
    ) -> Result<Presence> {
        let mut presence = Presence::default();
        if old == new {
            return Ok(presence);
        }
        if now == new || now == old {
            presence.has_some = now == new;
            presence.lacks_some = now == old;
            return Ok(presence);
        }
        let text = |slot: Option<Slot>| slot.map_or(Ok(None), |slot| self.mergeable_text(slot));
        match (text(old)?, text(new)?, text(now)?) {
            (Some(old), Some(new), Some(now)) => {
                let forwards = merge(&old, &now, &new, FileFavor::Ours)?;
                let backwards = merge(&new, &now, &old, FileFavor::Ours)?;
                presence.lacks_some = forwards.content() != now;
                presence.has_some = backwards.content() != now;
                if !merge(&old, &now, &new, FileFavor::Normal)?.is_automergeable() {
                    let by_line = lines::presence(&old, &new, &now)?;
                    presence.lacks_some |= by_line.lacks_some;
                    presence.has_some |= by_line.has_some;
                    presence.conflicts = true;
                }
            }
            // A new file is one hunk, so its lines are counted instead.
            (None, Some(new), Some(now)) if old.is_none() => {
                let present: HashSet<_> = now.lines().collect();
                let kept = new.lines().filter(|line| present.contains(line)).count();
                presence.has_some = kept * 2 > new.lines().count();
                presence.conflicts = true;
            }
            (Some(old), None, Some(now)) if new.is_none() => {
                presence.lacks_some = lines::shares_a_line(&old, &now);
                presence.conflicts = true;
            }
            _ => presence.conflicts = true,
        }
        if let (Some(old), Some(new), Some(now)) = (old, new, now)
            && old.kind != new.kind
        {
            presence.has_some |= now.kind == new.kind;
            presence.lacks_some |= now.kind == old.kind;
        }
        Ok(presence)
    }
}

fn merge(base: &[u8], ours: &[u8], theirs: &[u8], favor: FileFavor) -> Result<MergeFileResult> {
    // git2 sets up its C library in most calls, such as this one, but not in `merge_file`.
    git2::opts::enable_caching(false);
    let [base, ours, theirs] = [base, ours, theirs].map(|text| {
        let mut input = MergeFileInput::new();
        input.content(text);
        input
    });
    let mut options = MergeFileOptions::new();
    options.favor(favor);
    git2::merge_file(&base, &ours, &theirs, Some(&mut options))
        .map_err(|error| RepoError::Objects(error.to_string()))
}
