//! Tells a file's path from the prefixes that git put before it.
//!
//! They are usually `a/` and `b/`, but `diff.noprefix`, `diff.mnemonicPrefix`, `diff.srcPrefix` and
//! `diff.dstPrefix` make them any two strings, and a patch does not say which. So the path is an
//! ending that both names share, and the project's files decide among those endings.

use bstr::ByteSlice;

use ftl_core::domain::path::RepoPath;

use super::{Originals, PatchError, Result, bytes};

pub const MAX_PREFIX_BYTES: usize = 128;

/// A file's old and new name, each with its prefix.
pub struct Names(pub [Vec<u8>; 2]);

/// One way to split `Names`.
#[derive(Clone)]
pub struct Reading {
    pub prefixes: [Vec<u8>; 2],
    pub path: RepoPath,
}

impl Reading {
    fn splits_at_folders(&self) -> bool {
        let is_whole = |prefix: &Vec<u8>| matches!(prefix.last(), None | Some(b'/'));
        self.prefixes.iter().all(is_whole)
    }

    fn splits_after_punctuation(&self) -> bool {
        let is_whole = |prefix: &Vec<u8>| prefix.last().is_none_or(u8::is_ascii_punctuation);
        self.prefixes.iter().all(is_whole)
    }
}

impl Names {
    /// The length of the longest ending that both names have.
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

    /// The paths that `git apply` would change: it always drops the first folder.
    pub fn for_git_apply(&self) -> impl Iterator<Item = RepoPath> {
        let rests = self.0.iter().filter_map(|name| name.split_once_str("/"));
        rests.filter_map(|(_, rest)| RepoPath::new(rest).ok())
    }

    /// The reading that the project's files bear out, for a file that was there before the patch.
    /// `blob` is the start of the id of its old content.
    pub fn confirmed(
        &self,
        originals: &dyn Originals,
        blob: Option<&str>,
    ) -> Result<Option<Reading>> {
        let mut is_past_plainest = false;
        for reading in self.readings()? {
            if is_past_plainest && !reading.splits_at_folders() {
                continue;
            }
            // `src/a.py` must not turn into `a.py` merely because only that one is here.
            if let Some(entry) = originals.at(&reading.path)?
                && (!is_past_plainest
                    || blob.and_then(|id| originals.blob(id)) == Some(bytes(&entry)))
            {
                return Ok(Some(reading));
            }
            is_past_plainest |= reading.splits_at_folders();
        }
        Ok(None)
    }

    /// The path of a file that the project lacks. `known` are the prefixes of the patch's other files.
    pub fn guess(
        &self,
        originals: &dyn Originals,
        known: Option<&[Vec<u8>; 2]>,
    ) -> Result<RepoPath> {
        let readings = self.readings()?;
        let plainest = readings.iter().position(Reading::splits_at_folders);
        // These take a part of what looks like a folder for the path, as in `old-src/a new-src/a`.
        let longer = &readings[..plainest.unwrap_or(readings.len())];
        let is_in_known_folder = |reading: &&Reading| {
            let top = reading.path.ancestors().next();
            top.is_some_and(|folder| originals.has_folder(&folder))
        };
        let like_others = readings
            .iter()
            .find(|reading| Some(&reading.prefixes) == known);
        if let Some(reading) = like_others.or_else(|| longer.iter().find(is_in_known_folder)) {
            return Ok(reading.path.clone());
        }
        let rival = longer
            .iter()
            .find(|reading| reading.splits_after_punctuation());
        match (plainest.map(|index| &readings[index]), rival) {
            (Some(reading), None) | (None, Some(reading)) => Ok(reading.path.clone()),
            _ => Err(self.unclear()),
        }
    }

    /// Those with the shortest prefixes come first.
    fn readings(&self) -> Result<Vec<Reading>> {
        let [old, new] = &self.0;
        let reading = |length: usize| -> Result<Reading> {
            Ok(Reading {
                prefixes: [old, new].map(|name| name[..name.len() - length].to_vec()),
                path: RepoPath::new(&old[old.len() - length..])?,
            })
        };
        if self.have_usual_prefixes() {
            if old[2..] != new[2..] {
                return Err(super::header::damaged("names that disagree"));
            }
            return reading(old.len() - 2).map(|only| vec![only]);
        }
        let shortest = old.len().max(new.len()).saturating_sub(MAX_PREFIX_BYTES);
        let lengths = (shortest.max(1)..=self.shared_bytes()).rev();
        // A name that leaves the project is refused whole, never cut down to a part that stays.
        RepoPath::new(new.strip_prefix(b"./").unwrap_or(new))?;
        Ok(lengths.filter_map(|length| reading(length).ok()).collect())
    }

    fn unclear(&self) -> PatchError {
        let [old, new] = self
            .0
            .each_ref()
            .map(|name| name.to_str_lossy().into_owned());
        PatchError::Prefixes { old, new }
    }
}
