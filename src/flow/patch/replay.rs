//! Makes a committed change to another tree, or takes it out of one.

use gix::ObjectId;

use ftl_repo::merge::Merged;
use ftl_repo::tree::Edits;

use super::land::LockedWorktree;
use crate::flow::Result;

impl LockedWorktree<'_> {
    /// Returns `onto` with the change from `old` to `new`. A file that conflicts is taken from
    /// `new`.
    pub(super) fn replay(&self, old: ObjectId, new: ObjectId, onto: ObjectId) -> Result<ObjectId> {
        Ok(self.merge_favouring([old, onto, new], new)?.tree)
    }

    /// Returns `tree` without the change from `old` to `new`. A file that conflicts stays as it is.
    pub(super) fn revert(&self, old: ObjectId, new: ObjectId, tree: ObjectId) -> Result<Merged> {
        self.merge_favouring([new, tree, old], tree)
    }

    /// Merges `sides`, which are the base, ours and theirs. Each file that conflicts is taken from
    /// `favoured`, and is still listed as a conflict.
    fn merge_favouring(&self, sides: [ObjectId; 3], favoured: ObjectId) -> Result<Merged> {
        let repo = &self.project.repo;
        let [base, ours, theirs] = sides.map(|tree| self.aligner.align(tree));
        let mut merged = repo.merge(base?, ours?, theirs?)?;
        let favoured = repo.view(self.aligner.align(favoured)?);
        let mut edits = Edits::new();
        for path in &merged.conflicts {
            let slot = favoured.get(path)?.filter(|slot| !slot.is_folder());
            edits.insert(path.clone(), slot);
        }
        merged.tree = repo.edit(merged.tree, &edits)?;
        Ok(merged)
    }
}
