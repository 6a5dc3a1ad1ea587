//! The other names that links give to a file.
//!
//! Given `.husky/pre-commit -> ../scripts/hook.sh`, an edit of the script is an edit of the hook.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;

use super::follow;
use crate::domain::path::RepoPath;
use crate::trusted::gate::names::Folded;
use crate::trusted::gate::rules::Rule;
use crate::trusted::gate::tree::Tree;

/// A name that a tool reads a changed path by.
pub struct Alias {
    pub name: RepoPath,
    /// The path is on the way to what the name stands for, so a change there redirects the name.
    pub is_on_the_way: bool,
}

/// Where the links lead whose names some rule is about.
#[derive(Default)]
pub struct Aliases {
    /// By the file or folder that the names stand for.
    ends: HashMap<Folded, Vec<RepoPath>>,
    /// By each folder and link on the way there.
    steps: HashMap<Folded, Vec<RepoPath>>,
}

impl Aliases {
    /// `links` are all of the tree's. `rule_for` gives a rule that is about a link of that name.
    pub fn find(
        tree: &Tree,
        links: &BTreeSet<RepoPath>,
        rule_for: impl Fn(&RepoPath) -> Option<&'static Rule>,
    ) -> io::Result<Self> {
        let mut aliases = Self::default();
        let mut waiting: Vec<_> = links.iter().map(|link| (link.clone(), link)).collect();
        let mut searched = HashSet::new();
        while let Some((name, link)) = waiting.pop() {
            let Some(rule) = rule_for(&name) else {
                continue;
            };
            let route = follow(tree, link)?;
            for step in &route.through {
                let names = aliases.steps.entry(Folded::new(step)).or_default();
                names.push(name.clone());
            }
            let Some(end) = route.end else {
                continue;
            };
            // The links in a linked folder get new names too. Once for each rule ends any loop.
            if searched.insert((end.clone(), &rule.id)) {
                let nearby = links
                    .range(end.clone()..)
                    .take_while(|inner| inner.as_bytes().starts_with(end.as_bytes()));
                for inner in nearby {
                    waiting.extend(inner.below(&end).map(|rest| (name.append(&rest), inner)));
                }
            }
            let names = aliases.ends.entry(Folded::new(&end)).or_default();
            names.push(name);
        }
        Ok(aliases)
    }

    pub fn of(&self, path: &RepoPath) -> Vec<Alias> {
        if self.steps.is_empty() {
            return Vec::new();
        }
        let mut found = Vec::new();
        let ends = [RepoPath::root()].into_iter().chain(path.ancestors());
        for end in ends.chain([path.clone()]) {
            let rest = path.below(&end).unwrap_or_default();
            for name in self.ends.get(&Folded::new(&end)).into_iter().flatten() {
                found.push(Alias {
                    name: name.append(&rest),
                    is_on_the_way: false,
                });
            }
        }
        let direct: HashSet<_> = found.iter().map(|alias| alias.name.clone()).collect();
        for name in self.steps.get(&Folded::new(path)).into_iter().flatten() {
            if name != path && !direct.contains(name) {
                found.push(Alias {
                    name: name.clone(),
                    is_on_the_way: true,
                });
            }
        }
        found
    }
}
