//! Trees that may be committed under an approval, or written to the working tree.

use gix::ObjectId;

use ftl_core::trusted::gate::ClearedPatch;

use crate::branch::Transplant;
use crate::merge::Merged;
use crate::snapshot::MaskAligner;
use crate::tree::Difference;
use crate::{Repo, RepoError, Result};

/// A tree that differs from the user's own work only by a change that the gate has cleared. This
/// file alone makes one: from a `ClearedPatch`, or by merging another `GatedTree`.
#[derive(Clone, Copy)]
pub struct GatedTree(ObjectId);

impl GatedTree {
    /// Skips the gate, for the tests of what comes after it.
    #[cfg(test)]
    pub(crate) fn unchecked(tree: ObjectId) -> Self {
        Self(tree)
    }

    pub fn id(self) -> ObjectId {
        self.0
    }

    /// Returns the same change, masked like the other sides of a merge.
    pub fn aligned(self, aligner: &MaskAligner) -> Result<Self> {
        aligner.align(self.0).map(Self)
    }

    /// Returns the same change on top of the commit that its task started from.
    pub fn transplanted(self, transplant: &Transplant) -> Result<Self> {
        let tree = transplant.tree_for(self.0).ok_or_else(|| {
            RepoError::Objects("the branch was prepared for another patch".into())
        })?;
        Ok(Self(tree))
    }
}

impl Repo {
    /// Writes `base` plus `patch`. The patch was read from the tree `reviewed`, whose blobs are
    /// reused.
    pub fn gated_tree(
        &self,
        base: ObjectId,
        patch: &ClearedPatch,
        reviewed: ObjectId,
    ) -> Result<GatedTree> {
        self.tree_with(base, patch, Some(reviewed)).map(GatedTree)
    }

    /// Writes `base` plus a patch whose content is already in the form that git stores, as a patch
    /// file's is. No filter runs.
    pub fn gated_stored_tree(&self, base: ObjectId, patch: &ClearedPatch) -> Result<GatedTree> {
        let tree = self.tree_with_side(base, patch.kept(), |change| &change.new)?;
        Ok(GatedTree(tree))
    }

    /// Merges the change from `base` to `theirs` into the user's tree `ours`. Conflict markers
    /// call the two sides `yours` and `label`.
    pub fn merge_gated(
        &self,
        base: ObjectId,
        ours: ObjectId,
        theirs: GatedTree,
        label: &str,
    ) -> Result<Merged<GatedTree>> {
        let merged = self.merge_labelled(base, ours, theirs.0, label)?;
        Ok(Merged {
            tree: GatedTree(merged.tree),
            is_clean: merged.is_clean,
            conflicts: merged.conflicts,
        })
    }

    /// Records each mask that the change from `before` to `after` moves to another file, so that
    /// its real value is filled in there too. Use it only for the user's own tasks, where the gate
    /// has held such a move for their approval.
    pub fn follow_moved_masks(&self, before: ObjectId, after: GatedTree) -> Result<()> {
        self.record_moved_masks(before, after.0)
    }

    /// Copies each file that differs between `before` and `after` into the tree `head`, without
    /// masks. Returns the new tree and those differences. `reviewed` is the change that was merged
    /// to make `after`.
    pub fn copy_gated(
        &self,
        before: ObjectId,
        after: GatedTree,
        head: ObjectId,
        reviewed: GatedTree,
    ) -> Result<(GatedTree, Vec<Difference>)> {
        let [before, after] = self.without_masks(&[head, reviewed.0], [before, after.0])?;
        let differences = self.diff(before, after)?;
        let edits = differences.iter().map(|file| (file.path.clone(), file.new));
        Ok((GatedTree(self.edit(head, &edits.collect())?), differences))
    }
}
