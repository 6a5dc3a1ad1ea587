//! Three-way merges of trees, away from the index and the working tree.

mod labels;
mod lines;
mod presence;

use bstr::ByteSlice;
use bytes::Bytes;
use gix::ObjectId;

use ftl_core::domain::change::Entry;
use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;

use crate::git::parse_id;
use crate::tree::{Difference, Slot};
use crate::{Repo, RepoError, Result};

pub use self::presence::Presence;

/// A larger file is left to git.
const MAX_MERGED_BYTES: u64 = 8 << 20;

/// The result of a three-way merge.
pub struct Merged<Tree = ObjectId> {
    /// Holds conflict markers, unless `is_clean`.
    pub tree: Tree,
    pub is_clean: bool,
    pub conflicts: Vec<RepoPath>,
}

impl Repo {
    /// Where `result` departs from the merge of `ours` and `theirs`, with that merge as the old
    /// side. Works path by path in this process, and gives up where a rename may matter.
    pub fn departures(
        &self,
        [base, ours, theirs, result]: [ObjectId; 4],
    ) -> Result<Option<Vec<Difference>>> {
        let mut paths = std::collections::BTreeSet::new();
        for parent in [ours, theirs] {
            paths.extend(
                self.diff(parent, result)?
                    .into_iter()
                    .map(|difference| difference.path),
            );
        }
        let views = [base, ours, theirs, result].map(|tree| self.view(tree));
        let mut departures = Vec::new();
        for path in paths {
            let [base, ours, theirs, new] = views.each_ref().map(|view| view.get(&path));
            let slots = [base?, ours?, theirs?, new?];
            if slots.iter().flatten().any(|slot| slot.is_folder()) {
                return Ok(None);
            }
            let [base, ours, theirs, new] = slots;
            let old = match (base, ours, theirs) {
                _ if ours == theirs || theirs == base => ours,
                _ if ours == base => theirs,
                (Some(base), Some(ours), Some(theirs)) => {
                    match self.merge_text([base, ours, theirs], new)? {
                        None => return Ok(None),
                        merged => merged,
                    }
                }
                _ => return Ok(None),
            };
            departures.extend((old != new).then_some(Difference { path, old, new }));
        }
        Ok(Some(departures))
    }

    /// The content of a text file that is small enough to merge in this process.
    fn mergeable_text(&self, slot: Slot) -> Result<Option<Bytes>> {
        Ok(match self.stored_entry(slot, &mut { MAX_MERGED_BYTES })? {
            Entry::File { content, .. } if content.find_byte(0).is_none() => Some(content),
            _ => None,
        })
    }

    /// The merged file, with markers at any conflict. `likely` spares writing it if it is the same.
    fn merge_text(&self, sides: [Slot; 3], likely: Option<Slot>) -> Result<Option<Slot>> {
        let kind = sides[0].kind;
        let mut texts = Vec::new();
        for slot in sides {
            match self.mergeable_text(slot)? {
                Some(text) if slot.kind == kind => texts.push(text),
                _ => return Ok(None),
            }
        }
        let mut inputs = [(); 3].map(|()| git2::MergeFileInput::new());
        for (input, text) in inputs.iter_mut().zip(&texts) {
            input.content(text);
        }
        let Ok(merged) = git2::merge_file(&inputs[0], &inputs[1], &inputs[2], None) else {
            return Ok(None);
        };
        if let Some(slot) = likely.filter(|slot| slot.kind == kind)
            && matches!(self.stored_entry(slot, &mut { MAX_MERGED_BYTES })?, Entry::File { content, .. } if content == merged.content())
        {
            return Ok(likely);
        }
        let id = self.write_blob(merged.content())?;
        Ok(Some(Slot { kind, id }))
    }

    /// Merges as `git merge` would, with its rename detection.
    pub fn merge(&self, base: ObjectId, ours: ObjectId, theirs: ObjectId) -> Result<Merged> {
        if ours == base || ours == theirs {
            return Ok(Merged {
                tree: theirs,
                is_clean: true,
                conflicts: Vec::new(),
            });
        }
        let [_, ours, theirs] = self.commit_sides(base, ours, theirs)?;
        self.merge_commits(ours, theirs)
    }

    /// Before 2.40, `merge-tree` takes its base from the commits' ancestry only.
    fn commit_sides(
        &self,
        base: ObjectId,
        ours: ObjectId,
        theirs: ObjectId,
    ) -> Result<[CommitId; 3]> {
        let base = self.commit_internally(base, &[], "base")?;
        let ours = self.commit_internally(ours, &[base], "yours")?;
        let theirs = self.commit_internally(theirs, &[base], "the task's")?;
        Ok([base, ours, theirs])
    }

    /// The tree that git would make of these commits unaided, conflict markers included.
    pub fn remerge(&self, parents: &[CommitId]) -> Result<ObjectId> {
        let mut merged = parents.first().copied();
        for &next in parents.iter().skip(1) {
            let ours = merged.unwrap_or(next);
            merged = Some(self.commit_internally(
                self.merge_commits(ours, next)?.tree,
                &[ours, next],
                "merge",
            )?);
        }
        self.tree_of(merged)
    }

    pub fn merge_commits(&self, ours: CommitId, theirs: CommitId) -> Result<Merged> {
        // A custom driver could drop or alter what was reviewed, so each becomes the plain one.
        let config = self.objects.config_snapshot();
        let sections = config.sections_by_name("merge").into_iter().flatten();
        let plain = |name| {
            format!(
                "merge.{name}.driver=git merge-file -q -L yours -L base -L theirs %A %O %B || exit 1"
            )
        };
        let mut settings: Vec<_> = sections
            .filter_map(|section| section.header().subsection_name().map(ToString::to_string))
            .map(plain)
            .collect();
        settings.push("merge.renormalize=false".into());
        let merged = self
            .git
            .call_with("merge-tree", &settings)
            .args(["--allow-unrelated-histories"])
            .args(["--write-tree", "-z", "--name-only", "--no-messages"])
            .args([ours.to_string(), theirs.to_string()])
            .run_accepting(&[0, 1]);
        let merged = merged.map_err(|error| match error {
            RepoError::Git { command, complaint } if complaint.contains("usage:") => {
                let complaint = "FTL needs git 2.38 or newer".into();
                RepoError::Git { command, complaint }
            }
            other => other,
        })?;
        let mut fields = merged.stdout.split_str("\0").filter(|f| !f.is_empty());
        Ok(Merged {
            tree: parse_id(fields.next().unwrap_or_default())?,
            is_clean: merged.status.success(),
            conflicts: fields.map(RepoPath::new).collect::<Result<_, _>>()?,
        })
    }
}
