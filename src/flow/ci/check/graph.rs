//! The ancestry of the commits in a range, without a git process for each question.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gix::ObjectId;

use ftl_core::domain::id::CommitId;
use ftl_repo::history::Commit;

pub struct Graph<'a> {
    /// Parents first.
    commits: &'a [Commit],
    places: HashMap<ObjectId, usize>,
}

impl<'a> Graph<'a> {
    pub fn new(commits: &'a [Commit]) -> Self {
        let places = commits.iter().map(|commit| commit.id.0).zip(0..).collect();
        Self { commits, places }
    }

    /// The commits outside the range that it stands on.
    pub fn boundary(&self) -> Vec<CommitId> {
        let parents = self.commits.iter().flat_map(|commit| &commit.parents);
        let outside = parents.filter(|parent| !self.places.contains_key(&parent.0));
        Vec::from_iter(outside.copied().collect::<BTreeSet<_>>())
    }

    /// The latest ancestor that both parents of a merge have, if the range shows one.
    pub fn fork(&self, merge: &Commit) -> Option<CommitId> {
        let [one, other] = merge.parents[..] else {
            return None;
        };
        let key = |id: CommitId| (self.places.get(&id.0).copied(), id);
        // Each bit stands for a parent that reaches the commit.
        let mut waiting = BTreeMap::from([(key(one), 0b01), (key(other), 0b10)]);
        while let Some(((place, id), sides)) = waiting.pop_last() {
            if sides == 0b11 {
                return Some(id);
            }
            for &parent in place.iter().flat_map(|&place| &self.commits[place].parents) {
                *waiting.entry(key(parent)).or_insert(0u8) |= sides;
            }
        }
        None
    }
}
