//! Holds a change that decides where a masked secret's real value goes, or that drops the value.

use bstr::ByteSlice;

use crate::domain::change::Change;
use crate::domain::rule::RuleId;
use crate::domain::verdict::Finding;
use crate::trusted::gate::Gate;
use crate::trusted::gate::content::bytes;
use crate::trusted::known::MASK_PREFIX;

impl Gate<'_> {
    /// Returns a finding unless the file has the same lines with masks as before, in the same
    /// order. Both halves of a rename get a finding.
    pub(super) fn by_masks(&self, change: &Change) -> Option<Finding> {
        let [old, new] = [&change.old, &change.new]
            .map(|entry| lines_with_masks(bytes(entry).unwrap_or_default()));
        let differs =
            |at: &usize| old.get(*at).map(|(text, _)| text) != new.get(*at).map(|(text, _)| text);
        let first = (0..old.len().max(new.len())).find(differs)?;
        Some(Finding {
            line: new.get(first).map(|(_, line)| *line),
            ..self.rules.get(&RuleId::MASKED_SECRET).finding(None)
        })
    }
}

/// Returns each line that holds a mask, without its indentation and with its number.
fn lines_with_masks(text: &[u8]) -> Vec<(&[u8], u32)> {
    if !text.contains_str(MASK_PREFIX) {
        return Vec::new();
    }
    let lines = text.lines().map(<[u8]>::trim_ascii).zip(1..);
    lines
        .filter(|(line, _)| line.contains_str(MASK_PREFIX))
        .collect()
}
