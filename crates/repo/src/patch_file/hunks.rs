//! Applies one file's hunks to its old content.
//!
//! git2 does the work in a repository that exists only in memory. It is given a neutral name and
//! mode in place of the file's own, because judging the real ones is the gate's job.

use bstr::ByteSlice;
use bytes::Bytes;
use git2::{Diff, FileMode};

use super::{PatchError, PatchParser, Result, binary, split_before, without_newline};

const NEUTRAL_HEADER: &[u8] = b"diff --git a/f b/f\nindex 1111111..2222222 100644\n";
const NEUTRAL_NAMES: &[u8] = b"--- a/f\n+++ b/f\n";
/// How many lines may be compared in one patch file, in the search for hunks that have moved.
const MAX_COMPARISONS: usize = 50_000_000;

impl PatchParser<'_> {
    /// Applies the hunks or binary data in `body` to `old`. Returns None if they do not apply.
    pub(super) fn apply(&mut self, body: &[u8], old: &Bytes) -> Result<Option<Bytes>> {
        let mut patch = NEUTRAL_HEADER.to_vec();
        if body.is_empty() {
            return Ok(Some(old.clone()));
        } else if body.starts_with(binary::BINARY_LINE) {
            let size = binary::unpacked_size(body, self.limits.bytes - self.bytes_used);
            self.use_bytes(size.ok_or_else(|| PatchError::Damaged("bad binary data".into()))?)?;
            if body.lines().any(|line| line.starts_with(b"@@ -")) {
                return Err(PatchError::NotGit);
            }
            patch.extend(body);
        } else {
            let Some(hunks) = self.relocate(body, old)? else {
                return Ok(None);
            };
            self.use_bytes(body.len() as u64)?;
            patch.extend(NEUTRAL_NAMES.iter().chain(&hunks));
        }

        let store = git2::Odb::new()?;
        store.add_new_mempack_backend(1)?;
        let scratch = git2::Repository::from_odb(store)?;
        let mut tree = scratch.treebuilder(None)?;
        tree.insert("f", scratch.blob(old)?, FileMode::Blob.into())?;
        let tree = scratch.find_tree(tree.write()?)?;
        let index = match scratch.apply_to_tree(&tree, &Diff::from_buffer(&patch)?, None) {
            Err(error) if error.code() == git2::ErrorCode::ApplyFail => return Ok(None),
            other => other?,
        };
        let blob = index.get(0).map(|file| scratch.find_blob(file.id));
        Ok(blob
            .transpose()?
            .map(|blob| Bytes::copy_from_slice(blob.content())))
    }

    /// Rewrites each hunk's line numbers to the nearest position in `old` where it fits, as
    /// `git apply` would. git2 applies a hunk only at the line that it states. Returns None if a
    /// hunk fits nowhere.
    fn relocate(&mut self, body: &[u8], old: &[u8]) -> Result<Option<Vec<u8>>> {
        let diff = Diff::from_buffer(&[NEUTRAL_HEADER, NEUTRAL_NAMES, body].concat())?;
        let patch = git2::Patch::from_diff(&diff, 0)?.ok_or(PatchError::NotGit)?;
        let lines: Vec<_> = old.lines_with_terminator().map(without_newline).collect();
        let mut restated = Vec::new();
        let mut first_free_line = 0;
        let mut lines_written = 0;
        for (number, text) in split_before(body, |line| line.starts_with(b"@@ -")).enumerate() {
            let (hunk, length) = patch.hunk(number)?;
            let mut expected = Vec::new();
            for index in 0..length {
                let line = patch.line_in_hunk(number, index)?;
                if matches!(line.origin(), ' ' | '-') {
                    expected.push(without_newline(line.content()));
                }
            }
            // Git counts lines from 1, and names an empty range by the line before it.
            let mut stated_start = hunk.old_start() as usize;
            if !expected.is_empty() {
                stated_start = stated_start.saturating_sub(1);
            }
            let stated_start = stated_start.min(lines.len());
            let mut candidates = (0..=lines.len())
                .flat_map(|distance| {
                    [
                        Some(stated_start + distance),
                        stated_start.checked_sub(distance),
                    ]
                })
                .flatten();
            let fits = |&start: &usize| {
                let here = lines.get(start..).unwrap_or_default().iter().zip(&expected);
                let same = here.take_while(|(one, other)| one == other).count();
                self.comparisons += same + 1;
                let is_free = (first_free_line..=lines.len()).contains(&start);
                // Going over the limit ends the search too.
                self.comparisons > MAX_COMPARISONS || (is_free && same == expected.len())
            };
            let found = candidates.find(fits);
            let Some(start) = found.filter(|_| self.comparisons <= MAX_COMPARISONS) else {
                return Ok(None);
            };
            lines_written += start - first_free_line;
            let old_lines = hunk.old_lines();
            let new_lines = hunk.new_lines();
            let hunk_header = format!(
                "@@ -{},{old_lines} +{},{new_lines} @@\n",
                start + 1,
                lines_written + 1
            );
            restated.extend(hunk_header.bytes());
            restated.extend(text.lines_with_terminator().skip(1).flatten());
            first_free_line = start + expected.len();
            lines_written += new_lines as usize;
        }
        Ok(Some(restated))
    }
}
