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
use super::paths::Mark;
use super::renames::Renames;
use super::tree::Tree;
use super::{Answers, Gate};
use crate::domain::change::{Change, Entry, Node, Shape};
use crate::domain::path::RepoPath;
use crate::domain::rule::RuleId;
use crate::domain::secret_file::{is_env_file, is_key_file, is_token_store};
use crate::domain::verdict::Withheld;
use crate::trusted::known::SHADOW_PREFIX;

/// Real patches settle in two or three rounds. A hostile chain could take one for each change.
const MAX_ROUNDS: usize = 16;
const REPOSITORY_PARTS: [&[u8]; 7] = [
    b"head",
    b"objects",
    b"refs",
    b"config",
    b"config.worktree",
    b"commondir",
    b"hooks",
];

#[derive(Clone)]
pub struct ChangeFilter<'a> {
    gate: &'a Gate<'a>,
    /// Sorted by path.
    changes: &'a [Change],
    /// Why each change is withheld.
    marks: Vec<Option<Mark>>,
}

impl<'a> ChangeFilter<'a> {
    /// Starts with all that can be told of each change by itself.
    pub fn new(gate: &'a Gate<'a>, changes: &'a [Change], answers: &Answers) -> io::Result<Self> {
        let mut filter = Self {
            gate,
            changes,
            marks: Vec::with_capacity(changes.len()),
        };
        for change in changes {
            let by_path = match change.new {
                Some(Entry::Unread(Shape::Folder)) => gate.paths.folder_mark(&change.path)?,
                _ => gate.paths.file_mark(&change.path, change.new.is_none())?,
            };
            let by_entry = || {
                filter
                    .entry_rule(change, answers)
                    .map(|id| filter.mark(&id))
            };
            let mut mark = by_path.or_else(by_entry);
            if mark.is_none()
                && gate.paths.is_linked_settings(&change.path)?
                && !gate.paths.policy_allows(&change.path)
            {
                mark = Some(filter.mark(&RuleId::FTL_SETTINGS));
            }
            filter.marks.push(mark);
        }
        filter.withhold_marked_folders()?;
        filter.withhold_excess();
        Ok(filter)
    }

    pub fn keeps(&self, index: usize) -> bool {
        self.marks[index].is_none()
    }

    /// The id of the rule that withholds a change.
    pub fn rule(&self, index: usize) -> Option<&RuleId> {
        self.marks[index].as_ref().map(|mark| &mark.rule.id)
    }

    pub fn kept(&self) -> impl Iterator<Item = (usize, &'a Change)> {
        self.changes
            .iter()
            .enumerate()
            .filter(|&(index, _)| self.keeps(index))
    }

    fn mark(&self, id: &RuleId) -> Mark {
        Mark {
            rule: self.gate.rules.get(id),
            folder: None,
        }
    }

    /// The first reason given for a change stands.
    fn withhold(&mut self, found: impl IntoIterator<Item = (usize, Mark)>) {
        for (index, mark) in found {
            self.marks[index].get_or_insert(mark);
        }
    }

    fn entry_rule(&self, Change { path, old, new }: &Change, answers: &Answers) -> Option<RuleId> {
        let paths = &self.gate.paths;
        let unfit = [new, old]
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
        unfit.or(if size(new) > MAX_FILE_BYTES {
            Some(RuleId::FILE_TOO_LARGE)
        } else if is_link(new) && names::is_unsafe_for_link(path.name()) {
            Some(RuleId::UNSAFE_NAME)
        } else if is_link(new) && paths.leads_to_settings(path) && !paths.policy_allows(path) {
            Some(RuleId::FTL_SETTINGS)
        } else {
            answers.skips(path).then_some(RuleId::SKIPPED)
        })
    }

    /// A new folder that holds a marker such as `pyvenv.cfg` goes whole, whatever its name.
    fn withhold_marked_folders(&mut self) -> io::Result<()> {
        let markers: HashMap<_, _> = self
            .gate
            .rules
            .all
            .iter()
            .flat_map(|rule| rule.markers.iter().map(move |name| (name.as_bytes(), rule)))
            .collect();
        let mut marked = BTreeMap::new();
        for (_, change) in self.kept().filter(|(_, change)| change.old.is_none()) {
            for step in steps(&change.path) {
                if let Some(&rule) = markers.get(&fold(step.name())[..])
                    && self.is_new_folder(&step.parent())?
                {
                    marked.insert(step.parent(), rule);
                }
            }
        }
        for (folder, rule) in marked {
            for index in self.below(&folder) {
                let inside = |mark: &Mark| {
                    mark.folder
                        .as_ref()
                        .is_none_or(|own| own.is_within(&folder))
                };
                if self.marks[index].as_ref().is_none_or(inside)
                    && !self.gate.paths.policy_allows(&self.changes[index].path)
                {
                    self.marks[index] = Some(Mark {
                        rule,
                        folder: Some(folder.clone()),
                    });
                }
            }
        }
        Ok(())
    }

    /// Edits of tracked files go first and then the smallest, so that bulk does not crowd out work.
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
                self.marks[index] = Some(self.mark(&RuleId::PATCH_TOO_LARGE));
            }
        }
    }

    /// Says whether there were any. A binary that only moves or changes mode brings nothing new.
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
            .map(|(index, _)| (index, self.mark(&RuleId::BINARY)))
            .collect();
        let any = !found.is_empty();
        self.withhold(found);
        any
    }

    pub fn settle(&mut self, renames: &Renames) -> io::Result<()> {
        for round in 1.. {
            self.withhold_halves(renames);
            let tree = Tree::new(self.gate.base, self.kept().map(|(_, change)| change));
            let mut found = self.misplaced(&tree)?;
            // Links can be followed only in a tree that is otherwise sound.
            if found.is_empty() {
                found = self.bad_links(&tree)?;
            }
            if found.is_empty() {
                break;
            }
            if round == MAX_ROUNDS {
                // Only links and deletions can keep a chain going.
                let tangled = self
                    .kept()
                    .filter(|(_, change)| change.new.is_none() || touches_link(change));
                found.extend(tangled.map(|(index, _)| (index, self.mark(&RuleId::PATH_CONFLICT))));
            }
            self.withhold(found);
        }
        Ok(())
    }

    /// Half of a rename or of a replacement would lose a file or make a broken tree.
    fn withhold_halves(&mut self, renames: &Renames) {
        // Where a file and a folder trade places, each change is tied to those on the other side.
        let mut ties = vec![Vec::new(); self.changes.len()];
        for (outer, change) in self.changes.iter().enumerate() {
            for inner in self.below(&change.path) {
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
                    self.marks[other] = Some(self.mark(&id));
                    queue.push(other);
                }
            }
        }
    }

    /// Changes that do not fit the tree, or that make part of it a repository.
    fn misplaced(&self, tree: &Tree) -> io::Result<Vec<(usize, Mark)>> {
        let mut found = Vec::new();
        for (index, Change { path, new, .. }) in self.kept() {
            let is_tracked = matches!(self.gate.base.node(path)?, Some(Node::File | Node::Link));
            if !is_tracked && (new.is_none() || tree.is_obstructed(path)?) {
                found.push((index, self.mark(&RuleId::PATH_CONFLICT)));
            }
            for step in steps(path).filter(|_| new.is_some()) {
                if REPOSITORY_PARTS.contains(&&fold(step.name())[..])
                    && tree.is_repository(&step.parent())?
                {
                    let mark = self.mark(&RuleId::BARE_REPOSITORY);
                    let folder = step.parent();
                    if !self.is_new_folder(&folder)? {
                        found.push((index, mark));
                    } else if fold(step.name()) == b"head" {
                        let mark = Mark {
                            folder: Some(folder.clone()),
                            ..mark
                        };
                        found.extend(self.below(&folder).map(|index| (index, mark.clone())));
                    }
                }
                if !is_tracked && tree.collides(&step)? && self.gate.base.node(&step)?.is_none() {
                    let folder = (step != *path).then_some(step);
                    found.push((
                        index,
                        Mark {
                            folder,
                            ..self.mark(&RuleId::NAME_COLLISION)
                        },
                    ));
                }
            }
        }
        Ok(found)
    }

    fn bad_links(&self, tree: &Tree) -> io::Result<Vec<(usize, Mark)>> {
        let mut found = Vec::new();
        let mut changed = HashMap::new();
        for (index, change) in self.kept().filter(|(_, change)| touches_link(change)) {
            changed.insert(Folded::new(&change.path), index);
            if !is_link(&change.new) {
                continue;
            }
            let route = links::follow(tree, &change.path)?;
            let fault = self.link_fault(tree, &change.path, &route)?;
            found.extend(fault.map(|id| (index, self.mark(&id))));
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
            let culprits: Vec<_> = steps
                .filter_map(|step| changed.get(&Folded::new(step)))
                .collect();
            if culprits.is_empty() {
                continue;
            }
            let earlier = links::follow(&before, &link)?;
            if let Some(id) = self.link_fault(tree, &link, &route)?
                && earlier.end != route.end
            {
                found.extend(culprits.into_iter().map(|&index| (index, self.mark(&id))));
            }
        }
        Ok(found)
    }

    /// The rule that a link with this route breaks.
    fn link_fault(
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
            is_private = is_private || self.is_unseen(tree, step)?;
        }
        Ok(is_private.then_some(RuleId::SECRET_LINK))
    }

    fn is_secret(&self, path: &RepoPath) -> io::Result<bool> {
        let entry = self.gate.base.read(path)?;
        // The user's copy of a masked file holds the real value.
        let is_masked = bytes(&entry).is_some_and(|content| content.contains_str(SHADOW_PREFIX));
        let is_new = self.gate.base.node(path)?.is_none();
        Ok(is_masked || is_env_file(path) || is_new && (is_key_file(path) || is_token_store(path)))
    }

    /// Whether the user may keep a file or folder at `path` that the sandbox was not shown.
    fn is_unseen(&self, tree: &Tree, path: &RepoPath) -> io::Result<bool> {
        let base = self.gate.base;
        if base.is_left_out(path, false)? || base.is_left_out(path, true)? {
            return Ok(true);
        }
        // Ignore rules spare what is tracked.
        if tree.changes(path) || base.node(path)?.is_some() {
            return Ok(false);
        }
        for folder in steps(path) {
            if base.is_ignored(&folder, true)? {
                return Ok(true);
            }
        }
        base.is_ignored(path, false)
    }

    fn is_new_folder(&self, path: &RepoPath) -> io::Result<bool> {
        Ok(!path.is_root() && self.gate.base.node(path)? != Some(Node::Folder))
    }

    /// The changes inside `folder`. They lie together, since `0` is the byte after `/`.
    fn below(&self, folder: &RepoPath) -> std::ops::Range<usize> {
        let first_from = |byte: &[u8]| {
            let bound = [folder.as_bytes(), byte].concat();
            self.changes
                .partition_point(|change| change.path.as_bytes() < &bound[..])
        };
        first_from(b"/")..first_from(b"0")
    }

    /// One entry for each withheld file, or for its folder if nothing in that is kept.
    pub fn withheld(&self) -> Vec<Withheld> {
        let marked = || {
            self.changes
                .iter()
                .zip(&self.marks)
                .filter_map(|(change, mark)| Some((change, mark.as_ref()?)))
        };
        let mut whole: HashSet<_> = marked()
            .filter_map(|(_, mark)| mark.folder.as_ref())
            .collect();
        whole.retain(|folder| !self.below(folder).any(|index| self.keeps(index)));
        let mut entries = BTreeMap::new();
        for (change, mark) in marked() {
            let path = match mark.folder.as_ref().filter(|folder| whole.contains(folder)) {
                Some(folder) => folder_entry(folder),
                None if change.new == Some(Entry::Unread(Shape::Folder)) => {
                    folder_entry(&change.path)
                }
                None => change.path.to_string(),
            };
            entries.entry(path).or_insert(&mark.rule.id);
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

/// The folders above `path`, and then `path`.
fn steps(path: &RepoPath) -> impl Iterator<Item = RepoPath> {
    path.ancestors().chain([path.clone()])
}

fn size(entry: &Option<Entry>) -> u64 {
    bytes(entry).map_or(0, |content| content.len() as u64)
}

fn touches_link(change: &Change) -> bool {
    is_link(&change.old) || is_link(&change.new)
}
