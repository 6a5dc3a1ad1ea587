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

/// Another name under which a tool reads a changed path.
pub struct Alias {
    pub name: RepoPath,
    /// Whether the name's route only passes through the changed path, so that the change redirects
    /// the name.
    pub is_on_the_way: bool,
}

/// An index of the links whose names match a rule, by the paths that they lead to.
#[derive(Default)]
pub struct Aliases {
    /// The names, by the file or folder that they lead to.
    ends: HashMap<Folded, Vec<RepoPath>>,
    /// The names, by each folder and link that their routes pass through.
    steps: HashMap<Folded, Vec<RepoPath>>,
}

impl Aliases {
    /// Builds the index from `links`, which must be all the links in `tree`. `rule_for` returns the
    /// rule, if any, that applies to a link with a given name.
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
            // The links in a linked folder get new names too. Each folder is searched only once for
            // each rule, so a loop of links cannot go on for ever.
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
