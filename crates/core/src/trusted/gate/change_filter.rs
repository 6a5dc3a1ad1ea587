//! Withholds changes until the rest make a safe tree.
//!
//! Withholding one change can spoil another: it brings back a file that was in the way, or a
//! link that another one runs through. So the checks repeat until none finds anything.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use bstr::ByteSlice;

use super::content::{self, bytes, is_link};
use super::limits::{MAX_FILE_BYTES, MAX_FILES, MAX_PATCH_BYTES};
use super::links::{self, Route};
use super::names::{self, Folded, fold};
use super::paths::WithholdReason;
use super::renames::Renames;
use super::tree::Tree;
use super::{Answers, Gate};
use crate::domain::change::{Change, Entry, Node, Shape};
use crate::domain::path::RepoPath;
use crate::domain::rule::RuleId;
use crate::domain::secret_file::{is_env_file, is_key_file, is_token_store};
use crate::domain::verdict::Withheld;
use crate::trusted::known::SHADOW_PREFIX;

/// After this many passes, all remaining deletions and changes to links are withheld. Real patches
/// need two or three passes, but a hostile chain could take one for each change.
const MAX_PASSES: usize = 16;
/// The folded names of the entries that git reads in a repository's own folder.
const REPOSITORY_PARTS: [&[u8]; 7] = [
    b"head",
    b"objects",
    b"refs",
    b"config",
    b"config.worktree",
    b"commondir",
    b"hooks",
];

/// A patch's changes, and which of them are withheld so far.
#[derive(Clone)]
pub struct ChangeFilter<'a> {
    gate: &'a Gate<'a>,
    /// The changes, sorted by path. Other code refers to a change by its index here.
    changes: &'a [Change],
    /// For each change, why it is withheld, or None if it is kept.
    reasons: Vec<Option<WithholdReason>>,
}

impl<'a> ChangeFilter<'a> {
    /// Makes a filter, and withholds what a change's path, type or size rules out.
    pub fn new(gate: &'a Gate<'a>, changes: &'a [Change], answers: &Answers) -> io::Result<Self> {
        let mut filter = Self {
            gate,
            changes,
            reasons: Vec::with_capacity(changes.len()),
        };
        for change in changes {
            let by_path = match change.new {
                Some(Entry::Unread(Shape::Folder)) => {
                    gate.paths.reason_to_withhold_folder(&change.path)?
                }
                _ => gate
                    .paths
                    .reason_to_withhold_file(&change.path, change.new.is_none())?,
            };
            let by_entry = || {
                filter
                    .entry_rule(change, answers)
                    .map(|id| filter.reason(&id))
            };
            let mut reason = by_path.or_else(by_entry);
            if reason.is_none()
                && gate.paths.is_linked_settings(&change.path)?
                && !gate.paths.policy_allows(&change.path)
            {
                reason = Some(filter.reason(&RuleId::FTL_SETTINGS));
            }
            filter.reasons.push(reason);
        }
        filter.withhold_folders_with_markers()?;
        filter.withhold_excess();
        Ok(filter)
    }

    pub fn keeps(&self, index: usize) -> bool {
        self.reasons[index].is_none()
    }

    /// The id of the rule that withholds a change.
    pub fn rule(&self, index: usize) -> Option<&RuleId> {
        self.reasons[index].as_ref().map(|reason| &reason.rule.id)
    }

    pub fn kept(&self) -> impl Iterator<Item = (usize, &'a Change)> {
        self.changes
            .iter()
            .enumerate()
            .filter(|&(index, _)| self.keeps(index))
    }

    fn reason(&self, id: &RuleId) -> WithholdReason {
        WithholdReason {
            rule: self.gate.rules.get(id),
            folder: None,
        }
    }

    /// Withholds the changes at these indices. One that is already withheld keeps its first reason.
    fn withhold(&mut self, found: impl IntoIterator<Item = (usize, WithholdReason)>) {
        for (index, reason) in found {
            self.reasons[index].get_or_insert(reason);
        }
    }

    /// Returns the rule that withholds a change for its type or size, or because the user skips it.
    fn entry_rule(&self, Change { path, old, new }: &Change, answers: &Answers) -> Option<RuleId> {
        let paths = &self.gate.paths;
        let by_type = [new, old]
            .into_iter()
            .flatten()
            .find_map(|entry| match entry {
                Entry::Special => Some(RuleId::SPECIAL_FILE),
                Entry::Gitlink { .. } => Some(RuleId::SUBMODULE),
                Entry::Unread(Shape::File { size }) if *size > MAX_FILE_BYTES => {
                    Some(RuleId::FILE_TOO_LARGE)
                }
                Entry::Unread(_) => Some(RuleId::PATCH_TOO_LARGE),
                Entry::File { .. } | Entry::Link { .. } => None,
            });
        let by_other_checks = if size(new) > MAX_FILE_BYTES {
            Some(RuleId::FILE_TOO_LARGE)
        } else if is_link(new) && names::is_unsafe_for_link(path.name()) {
            Some(RuleId::UNSAFE_NAME)
        } else if is_link(new) && paths.leads_to_settings(path) && !paths.policy_allows(path) {
            Some(RuleId::FTL_SETTINGS)
        } else {
            answers.skips(path).then_some(RuleId::SKIPPED)
        };
        by_type.or(by_other_checks)
    }

    /// Withholds each new folder that holds a marker such as `pyvenv.cfg`, whatever its name.
    fn withhold_folders_with_markers(&mut self) -> io::Result<()> {
        let markers: HashMap<_, _> = self
            .gate
            .rules
            .all
            .iter()
            .flat_map(|rule| rule.markers.iter().map(move |name| (name.as_bytes(), rule)))
            .collect();
        let mut marked = BTreeMap::new();
        for (_, change) in self.kept().filter(|(_, change)| change.old.is_none()) {
            for step in ancestors_and_self(&change.path) {
                if let Some(&rule) = markers.get(&fold(step.name())[..])
                    && self.is_new_folder(&step.parent())?
                {
                    marked.insert(step.parent(), rule);
                }
            }
        }
        for (folder, rule) in marked {
            for index in self.indices_below(&folder) {
                let inside = |reason: &WithholdReason| {
                    reason
                        .folder
                        .as_ref()
                        .is_none_or(|own| own.is_within(&folder))
                };
                if self.reasons[index].as_ref().is_none_or(inside)
                    && !self.gate.paths.policy_allows(&self.changes[index].path)
                {
                    self.reasons[index] = Some(WithholdReason {
                        rule,
                        folder: Some(folder.clone()),
                    });
                }
            }
        }
        Ok(())
    }

    /// Withholds what is past the limits on a whole patch. Edits of tracked files are kept first
    /// and then the smallest files, so that bulk does not crowd out real work.
    fn withhold_excess(&mut self) {
        let mut queue: Vec<_> = self
            .kept()
            .map(|(index, change)| (change.old.is_none(), size(&change.new), index))
            .collect();
        queue.sort_unstable();
        let mut files = 0;
        let mut total = 0;
        for (_, size, index) in queue {
            if files < MAX_FILES && total + size <= MAX_PATCH_BYTES {
                files += 1;
                total += size;
            } else {
                self.reasons[index] = Some(self.reason(&RuleId::PATCH_TOO_LARGE));
            }
        }
    }

    /// Withholds binaries that nobody has allowed, and returns whether there were any. A binary
    /// that only moves or changes mode is kept, since its content is not new.
    pub fn withhold_binaries(&mut self, renames: &Renames, answers: &Answers) -> bool {
        let is_unreviewable = |&(index, change): &(usize, &Change)| {
            let Some(Entry::File { content, .. }) = &change.new else {
                return false;
            };
            let source = renames.partner(index).map(|source| &self.changes[source]);
            let is_old = source
                .into_iter()
                .chain([change])
                .any(|from| bytes(&from.old) == Some(content));
            !is_old
                && content::is_binary(content)
                && !answers.allows(&change.path)
                && !self.gate.paths.policy_allows(&change.path)
        };
        let found: Vec<_> = self
            .kept()
            .filter(is_unreviewable)
            .map(|(index, _)| (index, self.reason(&RuleId::BINARY)))
            .collect();
        let any = !found.is_empty();
        self.withhold(found);
        any
    }

    /// Repeats the checks on the resulting tree until they withhold nothing more.
    pub fn withhold_until_stable(&mut self, renames: &Renames) -> io::Result<()> {
        for pass in 1.. {
            self.withhold_other_halves(renames);
            let tree = Tree::new(self.gate.base, self.kept().map(|(_, change)| change));
            let mut found = self.misplaced_changes(&tree)?;
            // Links can be followed only in a tree that is otherwise sound.
            if found.is_empty() {
                found = self.bad_links(&tree)?;
            }
            if found.is_empty() {
                break;
            }
            if pass == MAX_PASSES {
                // Only links and deletions can keep a chain going.
                let links_and_deletions = self
                    .kept()
                    .filter(|(_, change)| change.new.is_none() || touches_link(change));
                found.extend(
                    links_and_deletions
                        .map(|(index, _)| (index, self.reason(&RuleId::PATH_CONFLICT))),
                );
            }
            self.withhold(found);
        }
        Ok(())
    }

    /// Withholds the other half of each rename or replacement that is partly withheld. Half of a
    /// rename or of a replacement would lose a file or make a broken tree.
    fn withhold_other_halves(&mut self, renames: &Renames) {
        // Where a file and a folder trade places, each change is tied to those on the other side.
        let mut ties = vec![Vec::new(); self.changes.len()];
        for (outer, change) in self.changes.iter().enumerate() {
            for inner in self.indices_below(&change.path) {
                if change.new.is_none() != self.changes[inner].new.is_none() {
                    ties[outer].push(inner);
                    ties[inner].push(outer);
                }
            }
        }
        let mut replacements: Vec<_> = ties.iter().map(Vec::len).collect();
        let mut queue: Vec<_> = (0..self.changes.len())
            .filter(|&index| !self.keeps(index))
            .collect();
        while let Some(index) = queue.pop() {
            let mut lost = Vec::from_iter(
                renames
                    .partner(index)
                    .map(|half| (half, RuleId::RENAME_HALF)),
            );
            for &other in &ties[index] {
                // An addition needs all of its deletions; a deletion needs one of its additions.
                replacements[other] -= 1;
                if self.changes[other].new.is_some() || replacements[other] == 0 {
                    lost.push((other, RuleId::REPLACEMENT_HALF));
                }
            }
            for (other, id) in lost {
                if self.keeps(other) {
                    self.reasons[other] = Some(self.reason(&id));
                    queue.push(other);
                }
            }
        }
    }

    /// Finds the changes that do not fit the tree, or that make part of it a git repository.
    fn misplaced_changes(&self, tree: &Tree) -> io::Result<Vec<(usize, WithholdReason)>> {
        let mut found = Vec::new();
        for (index, Change { path, new, .. }) in self.kept() {
            let is_tracked = matches!(self.gate.base.node(path)?, Some(Node::File | Node::Link));
            if !is_tracked && (new.is_none() || tree.is_obstructed(path)?) {
                found.push((index, self.reason(&RuleId::PATH_CONFLICT)));
            }
            for step in ancestors_and_self(path).filter(|_| new.is_some()) {
                if REPOSITORY_PARTS.contains(&&fold(step.name())[..])
                    && tree.is_repository(&step.parent())?
                {
                    let reason = self.reason(&RuleId::BARE_REPOSITORY);
                    let folder = step.parent();
                    if !self.is_new_folder(&folder)? {
                        found.push((index, reason));
                    } else if fold(step.name()) == b"head" {
                        let reason = WithholdReason {
                            folder: Some(folder.clone()),
                            ..reason
                        };
                        found.extend(
                            self.indices_below(&folder)
                                .map(|index| (index, reason.clone())),
                        );
                    }
                }
                if !is_tracked && tree.collides(&step)? && self.gate.base.node(&step)?.is_none() {
                    let folder = (step != *path).then_some(step);
                    let reason = WithholdReason {
                        folder,
                        ..self.reason(&RuleId::NAME_COLLISION)
                    };
                    found.push((index, reason));
                }
            }
        }
        Ok(found)
    }

    /// Finds the changed links that break a rule, or that make an unchanged link break one.
    fn bad_links(&self, tree: &Tree) -> io::Result<Vec<(usize, WithholdReason)>> {
        let mut found = Vec::new();
        let mut changed = HashMap::new();
        for (index, change) in self.kept().filter(|(_, change)| touches_link(change)) {
            changed.insert(Folded::new(&change.path), index);
            if !is_link(&change.new) {
                continue;
            }
            let route = links::follow(tree, &change.path)?;
            let broken_rule = self.rule_broken_by_link(tree, &change.path, &route)?;
            found.extend(broken_rule.map(|id| (index, self.reason(&id))));
        }
        if changed.is_empty() || !found.is_empty() {
            return Ok(found);
        }
        // `old -> a/../..` stays inside until `a` becomes a link, or stops being one.
        let before = Tree::new(self.gate.base, []);
        for link in self.gate.base.links()? {
            if tree.changes(&link) {
                continue;
            }
            let route = links::follow(tree, &link)?;
            let steps = route.through.iter();
            let changed_links: Vec<_> = steps
                .filter_map(|step| changed.get(&Folded::new(step)))
                .collect();
            if changed_links.is_empty() {
                continue;
            }
            let earlier = links::follow(&before, &link)?;
            if let Some(id) = self.rule_broken_by_link(tree, &link, &route)?
                && earlier.end != route.end
            {
                found.extend(
                    changed_links
                        .into_iter()
                        .map(|&index| (index, self.reason(&id))),
                );
            }
        }
        Ok(found)
    }

    /// Returns the rule that a link with this route breaks, if any.
    fn rule_broken_by_link(
        &self,
        tree: &Tree,
        link: &RepoPath,
        route: &Route,
    ) -> io::Result<Option<RuleId>> {
        let Some(end) = &route.end else {
            return Ok(Some(RuleId::ESCAPING_LINK));
        };
        if self.gate.paths.policy_allows(link) {
            return Ok(None);
        }
        let mut is_private = self.gate.base.has_left_out_below(end) || self.is_secret(end)?;
        for step in &route.through {
            is_private = is_private || self.is_hidden_from_sandbox(tree, step)?;
        }
        Ok(is_private.then_some(RuleId::SECRET_LINK))
    }

    fn is_secret(&self, path: &RepoPath) -> io::Result<bool> {
        let entry = self.gate.base.read(path)?;
        // The user's copy of a masked file holds the real value.
        let is_masked = bytes(&entry).is_some_and(|content| content.contains_str(SHADOW_PREFIX));
        let is_new = self.gate.base.node(path)?.is_none();
        let is_new_key = is_new && (is_key_file(path) || is_token_store(path));
        Ok(is_masked || is_env_file(path) || is_new_key)
    }

    /// Whether the user may keep a file or folder at `path` that the sandbox was not shown.
    fn is_hidden_from_sandbox(&self, tree: &Tree, path: &RepoPath) -> io::Result<bool> {
        let base = self.gate.base;
        if base.is_left_out(path, false)? || base.is_left_out(path, true)? {
            return Ok(true);
        }
        // Ignore rules do not apply to tracked files.
        if tree.changes(path) || base.node(path)?.is_some() {
            return Ok(false);
        }
        for folder in ancestors_and_self(path) {
            if base.is_ignored(&folder, true)? {
                return Ok(true);
            }
        }
        base.is_ignored(path, false)
    }

    fn is_new_folder(&self, path: &RepoPath) -> io::Result<bool> {
        Ok(!path.is_root() && self.gate.base.node(path)? != Some(Node::Folder))
    }

    /// Returns the indices of the changes inside `folder`. They are contiguous, and end before
    /// `folder0`, since `0` is the byte after `/`.
    fn indices_below(&self, folder: &RepoPath) -> std::ops::Range<usize> {
        let first_from = |byte: &[u8]| {
            let bound = [folder.as_bytes(), byte].concat();
            self.changes
                .partition_point(|change| change.path.as_bytes() < &bound[..])
        };
        first_from(b"/")..first_from(b"0")
    }

    /// Returns an entry for each withheld file, or one for its folder if nothing in that is kept.
    pub fn withheld(&self) -> Vec<Withheld> {
        let marked = || {
            self.changes
                .iter()
                .zip(&self.reasons)
                .filter_map(|(change, reason)| Some((change, reason.as_ref()?)))
        };
        let mut whole: HashSet<_> = marked()
            .filter_map(|(_, reason)| reason.folder.as_ref())
            .collect();
        whole.retain(|folder| !self.indices_below(folder).any(|index| self.keeps(index)));
        let mut entries = BTreeMap::new();
        for (change, reason) in marked() {
            let path = match reason
                .folder
                .as_ref()
                .filter(|folder| whole.contains(folder))
            {
                Some(folder) => folder_entry(folder),
                None if change.new == Some(Entry::Unread(Shape::Folder)) => {
                    folder_entry(&change.path)
                }
                None => change.path.to_string(),
            };
            entries.entry(path).or_insert(&reason.rule.id);
        }
        entries
            .into_iter()
            .map(|(path, rule)| Withheld {
                path,
                rule: rule.clone(),
            })
            .collect()
    }
}

fn folder_entry(folder: &RepoPath) -> String {
    format!("{folder}/")
}

fn ancestors_and_self(path: &RepoPath) -> impl Iterator<Item = RepoPath> {
    path.ancestors().chain([path.clone()])
}

fn size(entry: &Option<Entry>) -> u64 {
    bytes(entry).map_or(0, |content| content.len() as u64)
}

fn touches_link(change: &Change) -> bool {
    is_link(&change.old) || is_link(&change.new)
}
