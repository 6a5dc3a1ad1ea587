//! Restates a committed change as a change to another tree.

use gix::ObjectId;

use ftl_repo::merge::Merged;
use ftl_repo::tree::Edits;

use super::land::LockedWorktree;
use crate::flow::Result;

impl LockedWorktree<'_> {
    /// The change from `old` to `new`, made to `onto`. A file that conflicts is as `new` has it.
    pub(super) fn replay(&self, old: ObjectId, new: ObjectId, onto: ObjectId) -> Result<ObjectId> {
        Ok(self.merge_favouring([old, onto, new], new)?.tree)
    }

    /// `tree` without what it has of the change from `old` to `new`. A file that conflicts stays.
    pub(super) fn revert(&self, old: ObjectId, new: ObjectId, tree: ObjectId) -> Result<Merged> {
        self.merge_favouring([new, tree, old], tree)
    }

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
