//! Finds the holds that depend on something besides the change itself: a link, a manifest, or the
//! user's own files.

use std::collections::{BTreeSet, HashSet};
use std::io;

use bytes::Bytes;

use super::{attributes, called};
use crate::domain::change::{Change, Entry, Unignored};
use crate::domain::rule::RuleId;
use crate::domain::verdict::{Finding, Level};
use crate::trusted::gate::Gate;
use crate::trusted::gate::change_filter::ChangeFilter;
use crate::trusted::gate::content::is_link;
use crate::trusted::gate::links::aliases::{Alias, Aliases};
use crate::trusted::gate::tree::Tree;

/// How many of the user's files one finding names.
const MAX_NAMES: usize = 20;

impl Gate<'_> {
    /// Adds the findings that depend on more than one change, and sorts all by path.
    pub(in crate::trusted::gate) fn add_indirect_findings(
        &self,
        filter: &ChangeFilter,
        findings: &mut Vec<Finding>,
    ) -> io::Result<()> {
        let kept: Vec<_> = filter.kept().map(|(_, change)| change).collect();
        if kept.is_empty() {
            return Ok(());
        }
        let tree = Tree::new(self.base, kept.iter().copied());
        let mut found = Vec::new();
        for change in &kept {
            found.extend(self.rules.manifests.findings(self.rules, &tree, change)?);
            found.extend(attributes::changed(self.rules, &tree, change)?);
        }
        found.extend(self.through_links(&tree, &kept)?);
        found.extend(called::scripts(self.rules, &tree, &kept)?);
        let unignored = self.base.unignored_by(&kept)?;
        found.extend(unignored.iter().map(|files| self.unignored_finding(files)));

        let mut seen: HashSet<_> = findings
            .iter()
            .map(|finding| (finding.path.clone(), finding.rule.clone()))
            .collect();
        for finding in found {
            let path = finding.path.as_ref();
            let is_allowed = path.is_some_and(|path| self.paths.policy_allows(path));
            if !is_allowed && seen.insert((finding.path.clone(), finding.rule.clone())) {
                findings.push(finding);
            }
        }
        findings.sort_by(|one, other| (&one.path, one.level).cmp(&(&other.path, other.level)));
        Ok(())
    }

    /// Checks each change under the other names that links give it, before the patch and after it.
    fn through_links(&self, tree: &Tree, kept: &[&Change]) -> io::Result<Vec<Finding>> {
        let before = self.paths.aliases()?;
        let mut after = Aliases::default();
        if kept.iter().any(|change| is_link(&change.new)) {
            let mut links = BTreeSet::from_iter(self.base.links()?);
            for change in kept {
                if is_link(&change.new) {
                    links.insert(change.path.clone());
                } else {
                    links.remove(&change.path);
                }
            }
            after = Aliases::find(tree, &links, |name| self.paths.rule_for_link(name))?;
        }
        let mut found = Vec::new();
        for change in kept {
            for aliases in [before, &after] {
                for alias in aliases.of(&change.path) {
                    found.extend(self.holds_as(tree, change, alias)?);
                }
            }
        }
        Ok(found)
    }

    /// Returns the holds that `change` would get if its path were `alias`.
    fn holds_as(&self, tree: &Tree, change: &Change, alias: Alias) -> io::Result<Vec<Finding>> {
        let mut renamed = Change {
            path: alias.name,
            ..change.clone()
        };
        if alias.is_on_the_way {
            renamed.new = Some(Entry::Link {
                target: Bytes::new(),
            });
        }
        let mut found = self.findings(&renamed, None);
        found.extend(self.rules.manifests.findings(self.rules, tree, &renamed)?);
        found.retain(|finding| {
            finding.level == Level::Hold && self.rules.get(&finding.rule).follows_links()
        });
        for finding in &mut found {
            if finding.path.as_ref() == Some(&renamed.path) {
                finding.path = Some(change.path.clone());
                finding.message += &format!(" `{}` leads here through a link.", renamed.path);
            }
        }
        Ok(found)
    }

    fn unignored_finding(&self, Unignored { ignore_file, names }: &Unignored) -> Finding {
        let mut finding = self
            .rules
            .get(&RuleId::UNIGNORED_FILE)
            .finding(Some(ignore_file));
        let (named, others) = names.split_at(names.len().min(MAX_NAMES));
        finding.message += &format!(" They are: {}", named.join(", "));
        if !others.is_empty() {
            finding.message += &format!(" and {} more", others.len());
        }
        finding
    }
}
