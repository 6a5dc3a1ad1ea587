//! Makes the findings (blocks, holds and warnings) for one kept change.

mod attributes;
mod called;
mod indirect;
pub mod manifests;
mod masks;

use std::borrow::Cow;

use bstr::ByteSlice;

use super::content::{bytes, is_binary, is_executable, is_link, is_utf16, plain_runs};
use super::lint::Lint;
use super::names::{Folded, is_portable};
use super::rules::Rule;
use super::{Gate, scripts};
use crate::domain::change::Change;
use crate::domain::rule::RuleId;
use crate::domain::text;
use crate::domain::verdict::{Finding, Level};

impl Gate<'_> {
    /// Returns the findings for one change. `partner` is the other half, if it is part of a rename.
    pub(super) fn findings(&self, change: &Change, partner: Option<&Change>) -> Vec<Finding> {
        let folded = Folded::new(&change.path);
        let mut found = self.by_path(change, partner, &folded);
        if change.new.is_some() {
            found.extend(self.by_content(change, partner, &folded));
        }
        found.extend(self.by_masks(change));
        if change.old.is_none() {
            found.extend(self.by_name(change));
        }
        if self.paths.policy_allows(&change.path) {
            found.retain(|finding| finding.level != Level::Hold);
        }
        for finding in &mut found {
            finding.path = Some(change.path.clone());
        }
        found.sort();
        found.dedup();
        found
    }

    pub(super) fn lint<F: Fn(&Rule) -> bool>(&self, applies: F) -> Lint<'_, F> {
        Lint {
            rules: self.rules,
            known: &self.context.known,
            applies,
        }
    }

    fn by_path(&self, change: &Change, partner: Option<&Change>, folded: &Folded) -> Vec<Finding> {
        let is_tracked = change.old.is_some();
        let is_deleted = change.new.is_none();
        let is_moved_test = |rule: &Rule| {
            rule.id == RuleId::DELETED_TEST
                && partner.is_some_and(|to| rule.paths.covers(&Folded::new(&to.path), false))
        };
        let mut rules: Vec<_> = self
            .paths
            .reporting_rules(&change.path, folded, is_link(&change.new))
            .filter(|rule| rule.when.includes(is_tracked, is_deleted) && !is_moved_test(rule))
            .collect();
        let was_executable =
            is_executable(&change.old) || partner.is_some_and(|from| is_executable(&from.old));
        if is_executable(&change.new) && !was_executable {
            rules.push(self.rules.get(&RuleId::NEW_EXECUTABLE));
        }
        if !is_tracked && !change.path.components().all(is_portable) {
            rules.push(self.rules.get(&RuleId::UNPORTABLE_NAME));
        }
        rules.iter().map(|rule| rule.finding(None)).collect()
    }

    /// Runs the lint on the path of a new file, which can hold a credential as content can.
    fn by_name(&self, change: &Change) -> Vec<Finding> {
        let lint = self.lint(|rule| rule.credential || rule.non_ascii);
        let mut found = lint.added(b"", change.path.as_bytes());
        for finding in &mut found {
            finding.line = None;
            finding.message.push_str(" It is in the file's name.");
        }
        found
    }

    fn by_content(
        &self,
        change: &Change,
        partner: Option<&Change>,
        folded: &Folded,
    ) -> Vec<Finding> {
        let new = bytes(&change.new).unwrap_or_default();
        let mut found = Vec::new();
        let mut is_read_by_tool = false;
        for rule in &self.rules.all {
            if (rule.pattern.is_none() && rule.json.is_empty())
                || !rule.paths.matches(folded, false)
            {
                continue;
            }
            is_read_by_tool = true;
            if is_link(&change.new) {
                // The tool would read the link's target, which this rule does not see.
                found.push(rule.finding(None));
            } else if !rule.json.is_empty() {
                found.extend(scripts::changed(rule, bytes(&change.old), new));
            }
        }

        // Lines that move with their file are not added, unless the new name gives them a meaning.
        let is_exempt = |path: &Folded, rule: &Rule| rule.except.covers(path, false);
        let source = partner.filter(|from| {
            let from = Folded::new(&from.path);
            !is_read_by_tool
                && self
                    .rules
                    .all
                    .iter()
                    .all(|rule| !is_exempt(&from, rule) || is_exempt(folded, rule))
        });
        let old = bytes(&source.unwrap_or(change).old).unwrap_or_default();

        let is_text = !is_binary(new);
        let lint = self.lint(|rule| {
            (is_text || rule.credential)
                && (rule.paths.is_empty() || rule.paths.matches(folded, false))
                && !is_exempt(folded, rule)
        });
        found.extend(
            lint.in_file(&change.path)
                .added(&searchable_text(old), &searchable_text(new)),
        );
        if is_utf16(new) && is_text {
            let became_utf16 = !old.is_empty() && !is_utf16(old);
            if became_utf16 || !plain_runs(new).is_subset(&plain_runs(old)) {
                found.push(self.rules.get(&RuleId::DISGUISED_TEXT).finding(None));
            }
        }
        if is_utf16(new) || !is_text {
            // A byte-order mark must not hide plain bytes from the lint.
            let mut raw = self
                .lint(|rule| rule.credential || is_text && rule.paths.is_empty() && !rule.non_ascii)
                .in_file(&change.path)
                .added(old, new);
            raw.retain(|finding| found.iter().all(|seen| seen.rule != finding.rule));
            found.extend(raw);
        }
        found
    }
}

/// Converts `content` to the text that the lint searches. It decodes UTF-16 and drops a byte-order
/// mark. From a binary it drops the NULs, which reveals any UTF-16 strings in it.
fn searchable_text(content: &[u8]) -> Cow<'_, [u8]> {
    if is_utf16(content) {
        text::decode(content).into_owned().into_bytes().into()
    } else if content.find_byte(0).is_some() {
        content.iter().copied().filter(|&byte| byte != 0).collect()
    } else {
        content
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(content)
            .into()
    }
}
