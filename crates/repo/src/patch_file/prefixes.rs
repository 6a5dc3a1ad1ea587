//! Tells a file's path from the prefixes that git put before it.
//!
//! They are usually `a/` and `b/`, but `diff.noprefix`, `diff.mnemonicPrefix`, `diff.srcPrefix` and
//! `diff.dstPrefix` make them any two strings, and a patch does not say which. So the path is an
//! ending that both names share, and the project's files decide among those endings.

use bstr::ByteSlice;

use ftl_core::domain::path::RepoPath;

use super::{Originals, PatchError, Result, content_of};

pub const MAX_PREFIX_BYTES: usize = 128;

/// A file's old and new name, each with its prefix.
pub struct PrefixedNames(pub [Vec<u8>; 2]);

/// One way to split a file's two names into their prefixes and a common path.
#[derive(Clone)]
pub struct Split {
    pub prefixes: [Vec<u8>; 2],
    pub path: RepoPath,
}

impl Split {
    fn splits_at_folders(&self) -> bool {
        let is_whole = |prefix: &Vec<u8>| matches!(prefix.last(), None | Some(b'/'));
        self.prefixes.iter().all(is_whole)
    }

    fn splits_after_punctuation(&self) -> bool {
        let is_whole = |prefix: &Vec<u8>| prefix.last().is_none_or(u8::is_ascii_punctuation);
        self.prefixes.iter().all(is_whole)
    }
}

impl PrefixedNames {
    /// Returns the length of the longest ending that both names have.
    pub fn shared_bytes(&self) -> usize {
        let [old, new] = &self.0;
        let pairs = old.iter().rev().zip(new.iter().rev());
        pairs.take_while(|(one, other)| one == other).count()
    }

    /// Whether they start like `a/` and `b/`, or like the mnemonic `i/` and `w/`.
    pub fn have_usual_prefixes(&self) -> bool {
        let [old, new] = self.0.each_ref().map(|name| match name[..] {
            [letter, b'/', ..] if b"abciow12".contains(&letter) => Some(letter),
            _ => None,
        });
        // Where only one name has a prefix, the other may start with a folder such as `a/`.
        let is_prefixed = |one: usize| self.0[one].get(2..) == Some(&self.0[1 - one]);
        old.is_some() && new.is_some() && old != new && !is_prefixed(0) && !is_prefixed(1)
    }

    /// Returns the paths that `git apply` would change. It always drops the first folder.
    pub fn for_git_apply(&self) -> impl Iterator<Item = RepoPath> {
        let rests = self.0.iter().filter_map(|name| name.split_once_str("/"));
        rests.filter_map(|(_, rest)| RepoPath::new(rest).ok())
    }

    /// Returns the split whose path exists in the project, for a file that was there before the
    /// patch. `blob` is the start of the id of the file's old content.
    pub fn confirmed(
        &self,
        originals: &dyn Originals,
        blob: Option<&str>,
    ) -> Result<Option<Split>> {
        // The plainest split is the first whose prefixes are whole folders. A later one drops more
        // folders, so it counts only if the file there has the content that the patch names.
        let mut is_past_plainest = false;
        for split in self.splits()? {
            if is_past_plainest && !split.splits_at_folders() {
                continue;
            }
            // `src/a.py` must not turn into `a.py` merely because only that one is here.
            if let Some(entry) = originals.at(&split.path)?
                && (!is_past_plainest
                    || blob.and_then(|id| originals.blob(id)) == Some(content_of(&entry)))
            {
                return Ok(Some(split));
            }
            is_past_plainest |= split.splits_at_folders();
        }
        Ok(None)
    }

    /// Works out the path of a file that the project lacks, or fails if that is ambiguous. `known`
    /// holds the prefixes of the patch's other files.
    pub fn guess(
        &self,
        originals: &dyn Originals,
        known: Option<&[Vec<u8>; 2]>,
    ) -> Result<RepoPath> {
        let splits = self.splits()?;
        let plainest = splits.iter().position(Split::splits_at_folders);
        // These take a part of what looks like a folder for the path, as in `old-src/a new-src/a`.
        let longer = &splits[..plainest.unwrap_or(splits.len())];
        let is_in_known_folder = |split: &&Split| {
            let top = split.path.ancestors().next();
            top.is_some_and(|folder| originals.has_folder(&folder))
        };
        let like_others = splits.iter().find(|split| Some(&split.prefixes) == known);
        if let Some(split) = like_others.or_else(|| longer.iter().find(is_in_known_folder)) {
            return Ok(split.path.clone());
        }
        let alternative = longer.iter().find(|split| split.splits_after_punctuation());
        match (plainest.map(|index| &splits[index]), alternative) {
            (Some(split), None) | (None, Some(split)) => Ok(split.path.clone()),
            _ => Err(self.unclear()),
        }
    }

    /// Returns every possible split, with the shortest prefixes first.
    fn splits(&self) -> Result<Vec<Split>> {
        let [old, new] = &self.0;
        let split = |length: usize| -> Result<Split> {
            Ok(Split {
                prefixes: [old, new].map(|name| name[..name.len() - length].to_vec()),
                path: RepoPath::new(&old[old.len() - length..])?,
            })
        };
        if self.have_usual_prefixes() {
            if old[2..] != new[2..] {
                return Err(super::header::damaged("names that disagree"));
            }
            return split(old.len() - 2).map(|only| vec![only]);
        }
        let shortest = old.len().max(new.len()).saturating_sub(MAX_PREFIX_BYTES);
        let lengths = (shortest.max(1)..=self.shared_bytes()).rev();
        // A name that leaves the project is refused whole, never cut down to a part that stays.
        RepoPath::new(new.strip_prefix(b"./").unwrap_or(new))?;
        Ok(lengths.filter_map(|length| split(length).ok()).collect())
    }

    fn unclear(&self) -> PatchError {
        let [old, new] = self
            .0
            .each_ref()
            .map(|name| name.to_str_lossy().into_owned());
        PatchError::Prefixes { old, new }
    }
}
