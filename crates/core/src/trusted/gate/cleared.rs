//! The proof that no finding prevents a checked patch from being committed.

use std::ops::Deref;

use super::CheckedPatch;
use crate::domain::verdict::Finding;

/// A checked patch with no block, and no hold that the user has not allowed. Only
/// `CheckedPatch::clear` makes one, and every approved commit and every apply starts from one.
#[must_use]
pub struct ClearedPatch(CheckedPatch);

impl CheckedPatch {
    /// Adds findings from outside the gate, such as a guardrail's, to which the user's answers
    /// apply too. Fails with the findings that prevent approval, if there are any.
    pub fn clear(mut self, more: Vec<Finding>) -> Result<ClearedPatch, Vec<Finding>> {
        self.findings.extend(more);
        self.findings.sort();
        self.findings.dedup_by(|one, other| {
            (&one.rule, &one.path, one.line) == (&other.rule, &other.path, other.line)
        });
        let obstacles: Vec<_> = self.obstacles().into_iter().cloned().collect();
        if obstacles.is_empty() {
            Ok(ClearedPatch(self))
        } else {
            Err(obstacles)
        }
    }
}

impl Deref for ClearedPatch {
    type Target = CheckedPatch;

    fn deref(&self) -> &CheckedPatch {
        &self.0
    }
}
