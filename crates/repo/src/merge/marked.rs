//! Merges the user's changes into a task, so that every conflict shows as markers in a text file.
//!
//! Git records some conflicts only in its index, which a task does not have. With markers for all
//! of them, a conflict is resolved exactly when its markers are gone.

use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::id::TaskName;
use ftl_core::domain::path::RepoPath;

use super::Merged;
use super::labels::OURS;
use crate::tree::{Difference, Edits, Kind, Slot};
use crate::{Repo, Result};

/// Ends the name of the file that holds the markers for a file that cannot hold them itself.
pub const CONFLICT_NOTE_ENDING: &str = ".ftl-conflict";
/// Starts the name of the task's side of a conflict.
const THEIRS: &str = "task ";

impl Repo {
    /// Merges the user's tree `ours` with `theirs`, the result of the task `name`. Each of the
    /// conflicts that this returns is a file with markers.
    pub fn merge_marked(
        &self,
        [base, ours, theirs]: [ObjectId; 3],
        name: &TaskName,
    ) -> Result<Merged> {
        let label = format!("{THEIRS}{name}");
        let mut merged = self.merge_labelled(base, ours, theirs, &label)?;
        let views = [base, ours, theirs, merged.tree].map(|tree| self.view(tree));
        let mut edits = Edits::new();
        let mut marked = Vec::new();
        for path in std::mem::take(&mut merged.conflicts) {
            let [base, ours, theirs, result] = views.each_ref().map(|view| {
                let slot = view.get(&path);
                slot.map(|slot| slot.filter(|slot| !slot.is_folder()))
            });
            let [base, ours, theirs, result] = [base?, ours?, theirs?, result?];
            if self.conflict_markers(result)?.len() > self.conflict_markers(ours)?.len() {
                marked.push(path);
            } else if let Some(slot) = self.whole_file_conflict([ours, theirs], &label)? {
                edits.insert(path.clone(), Some(slot));
                marked.push(path);
            } else if result.is_some() {
                // The user's version is safe in their own files, so the task's stays in place.
                let kept = if base.or(theirs).is_some() {
                    theirs
                } else {
                    result
                };
                edits.insert(path.clone(), kept);
                let note =
                    RepoPath::new([path.as_bytes(), CONFLICT_NOTE_ENDING.as_bytes()].concat())?;
                let text = note_text([ours, theirs], &label);
                let id = self.write_blob(text.as_bytes())?;
                edits.insert(
                    note.clone(),
                    Some(Slot {
                        kind: Kind::Blob,
                        id,
                    }),
                );
                marked.push(note);
            }
        }
        if !edits.is_empty() {
            merged.tree = self.edit(merged.tree, &edits)?;
        }
        merged.conflicts = marked;
        Ok(merged)
    }

    /// Writes a file that has both sides whole between markers. Returns None unless one side is
    /// text, and the other is text or absent.
    fn whole_file_conflict(&self, sides: [Option<Slot>; 2], label: &str) -> Result<Option<Slot>> {
        let Some(Slot { kind, .. }) = sides[1].or(sides[0]) else {
            return Ok(None);
        };
        let mut texts = [Vec::new(), Vec::new()];
        for (text, slot) in texts.iter_mut().zip(sides) {
            let Some(slot) = slot else {
                continue;
            };
            let Some(content) = self.mergeable_text(slot)? else {
                return Ok(None);
            };
            text.extend(content);
            if !text.is_empty() && !text.ends_with(b"\n") {
                text.push(b'\n');
            }
        }
        let [ours, theirs] = sides.map(|slot| slot.map_or(" (no such file)", |_| ""));
        let text = bstr::concat([
            format!("<<<<<<< {OURS}{ours}\n").as_bytes(),
            &texts[0],
            b"=======\n",
            &texts[1],
            format!(">>>>>>> {label}{theirs}\n").as_bytes(),
        ]);
        let id = self.write_blob(&text)?;
        Ok(Some(Slot { kind, id }))
    }

    /// Returns the line of a file's first conflict marker, if `file` adds any such marker.
    pub fn added_conflict_marker(&self, file: &Difference) -> Result<Option<u32>> {
        let markers = self.conflict_markers(file.new)?;
        let is_added =
            !markers.is_empty() && markers.len() > self.conflict_markers(file.old)?.len();
        Ok(markers.first().copied().filter(|_| is_added))
    }

    /// Returns the numbers of the lines that open or close a conflict of `merge_marked`.
    pub fn conflict_markers(&self, slot: Option<Slot>) -> Result<Vec<u32>> {
        let Some(slot) = slot.filter(|slot| slot.is_file()) else {
            return Ok(Vec::new());
        };
        let opening = format!("<<<<<<< {OURS}");
        let closing = format!(">>>>>>> {THEIRS}");
        let text = self.read_blob(slot.id)?;
        if !text.contains_str(&opening) && !text.contains_str(&closing) {
            return Ok(Vec::new());
        }
        // Git's attributes can make a marker longer. Anything else before it makes it a quotation.
        let is_marker = |line: &[u8]| {
            [&opening, &closing].into_iter().any(|marker| {
                let is_sign = |byte: &u8| marker.as_bytes().first() == Some(byte);
                let start = line.find(marker);
                start.is_some_and(|start| line[..start].iter().all(is_sign))
            })
        };
        let markers = text.lines().zip(1..).filter(|(line, _)| is_marker(line));
        Ok(markers.map(|(_, number)| number).collect())
    }
}

/// Describes a conflict in a binary, a link or a submodule, or between a file and a folder.
fn note_text(sides: [Option<Slot>; 2], label: &str) -> String {
    let [ours, theirs] = sides.map(|slot| match slot.map(|slot| slot.kind) {
        None => "no such file, or a folder in its place",
        Some(Kind::Link) => "a link",
        Some(Kind::Commit) => "a submodule",
        Some(_) => "a file",
    });
    format!(
        "Both sides changed the path that this file is named after, in ways that cannot be merged as text.\n\
         Put that path as it should be, and then delete this file.\n\
         <<<<<<< {OURS}\n{ours}\n=======\n{theirs}\n>>>>>>> {label}\n"
    )
}
