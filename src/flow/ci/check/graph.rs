//! Answers questions about the ancestry of a range's commits, without starting a git process.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gix::ObjectId;

use ftl_core::domain::id::CommitId;
use ftl_repo::history::Commit;

/// The commits of a range, indexed by id.
pub struct Graph<'a> {
    /// Each commit comes after its parents.
    commits: &'a [Commit],
    positions: HashMap<ObjectId, usize>,
}

impl<'a> Graph<'a> {
    pub fn new(commits: &'a [Commit]) -> Self {
        let positions = commits.iter().map(|commit| commit.id.0).zip(0..).collect();
        Self { commits, positions }
    }

    /// Returns the commits outside the range that are parents of commits inside it.
    pub fn boundary(&self) -> Vec<CommitId> {
        let parents = self.commits.iter().flat_map(|commit| &commit.parents);
        let outside = parents.filter(|parent| !self.positions.contains_key(&parent.0));
        Vec::from_iter(outside.copied().collect::<BTreeSet<_>>())
    }

    /// Returns the latest common ancestor of a merge's two parents, if the range shows one.
    pub fn merge_base(&self, merge: &Commit) -> Option<CommitId> {
        let [one, other] = merge.parents[..] else {
            return None;
        };
        let key = |id: CommitId| (self.positions.get(&id.0).copied(), id);
        // Walk back from both parents, newest first. Each of the two bits says that one of the
        // parents can reach the commit.
        let mut queue = BTreeMap::from([(key(one), 0b01), (key(other), 0b10)]);
        while let Some(((position, id), sides)) = queue.pop_last() {
            if sides == 0b11 {
                return Some(id);
            }
            // A commit outside the range has no known parents.
            let Some(position) = position else {
                continue;
            };
            for &parent in &self.commits[position].parents {
                *queue.entry(key(parent)).or_insert(0u8) |= sides;
            }
        }
        None
    }
}
