//! The reference model: what a task's reviewed change is, and what `git merge-file` makes of it.
//!
//! The model has an advantage over FTL. Each line shows which edits it has been through, so the
//! model knows the true base of every line, whatever git commands brought it there.

use std::fs;

use super::files::{Files, GONE, NAME, PATHS, Place, groups, is_short, places};
use super::teammate::Fetched;
use crate::support::{Ran, World};

#[derive(Clone)]
pub struct Task {
    pub name: String,
    /// The task whose approval is the latest in `approved`. A fork starts with its original's.
    pub approved_as: String,
    /// None for a task of the user's own.
    pub fetched: Option<Fetched>,
    pub is_pending: bool,
    pub is_rejected: bool,
    /// Whether the user stopped its last turn.
    pub was_stopped: bool,
    /// Whether an approval has come from the branch, as the user changed it.
    pub is_renewed: bool,
    /// What the reviewed change starts from.
    pub start: Files,
    /// The agent's files, with what was skipped and what is not approved yet.
    pub workspace: Files,
    /// The files that are up for approval, while the task is pending.
    pub proposal: Files,
    /// Whether it started from the result of another task.
    pub is_stacked: bool,
    /// The result of each approval, oldest first.
    pub approved: Vec<Files>,
    /// Every line that an approval has put on the branch.
    pub written: Vec<(Place, Option<String>)>,
    /// The name that the user's own uncommitted rename gave a file, if that went on the branch.
    pub carried_name: Option<String>,
    /// How many of `approved` the user has ever applied or merged.
    pub landed: usize,
    /// Whether the user has merged an approval without its trailers.
    pub has_lost_trailers: bool,
    pub branch: Branch,
}

/// What the user has done to the task's branch since its last approval.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Branch {
    Absent,
    /// Nothing, or nothing that ends the approval.
    Approved,
    /// Its approval may have lapsed, but it has no new edit.
    Rewritten,
    /// It has an edit that nobody has approved.
    Edited,
}

/// The result of a three-way merge.
pub struct Merged {
    /// A file that conflicts is as the user has it.
    pub files: Files,
    pub conflicts: Vec<&'static str>,
}

impl Task {
    pub fn new(name: String, start: Files) -> Self {
        Self {
            approved_as: name.clone(),
            name,
            fetched: None,
            is_pending: false,
            is_rejected: false,
            was_stopped: false,
            is_renewed: false,
            workspace: start.clone(),
            proposal: start.clone(),
            is_stacked: false,
            start,
            approved: Vec::new(),
            written: Vec::new(),
            carried_name: None,
            landed: 0,
            has_lost_trailers: false,
            branch: Branch::Absent,
        }
    }

    /// The reviewed change ends here, and the next round starts here.
    pub fn result(&self) -> &Files {
        self.approved.last().unwrap_or(&self.start)
    }

    /// The files with all of the task's change, approved or not.
    pub fn latest(&self) -> &Files {
        if self.is_pending {
            &self.proposal
        } else {
            self.result()
        }
    }

    /// A turn ends, and all that is in its workspace is up for approval.
    pub fn end_turn(&mut self, workspace: Files) {
        self.is_pending = workspace != *self.result();
        self.proposal = workspace.clone();
        self.workspace = workspace;
    }

    /// The user changes the patch by hand. The agent gets the files that they have changed.
    pub fn revise(&mut self, new: Files) {
        for path in self.latest().differing(&new) {
            self.workspace.set_text(path, new.text(path));
        }
        self.is_pending = new != *self.result();
        self.proposal = new;
    }

    pub fn record_approval(&mut self, result: Files) {
        for place in places() {
            if result.get(place) != self.start.get(place) {
                self.written
                    .push((place, result.get(place).map(String::from)));
            }
        }
        self.approved.push(result);
        self.approved_as = self.name.clone();
    }

    /// The approvals after the first `skipped`, as changes to `start`.
    pub fn restarted(&self, start: Files, skipped: usize) -> Self {
        let mut rest = Self {
            start,
            approved: Vec::new(),
            written: Vec::new(),
            landed: self.landed.saturating_sub(skipped),
            ..self.clone()
        };
        for result in &self.approved[skipped..] {
            rest.record_approval(result.clone());
        }
        rest
    }

    /// Restates the approvals so far as changes to the branch's new `base`. What that has merged
    /// of them stays part of the task's change.
    pub fn rebase(&mut self, world: &World, base: Files) {
        let old_start = std::mem::replace(&mut self.start, base);
        for version in self.approved.iter().rev() {
            self.start = merge(world, version, &self.start, &old_start).files;
        }
        for version in &mut self.approved {
            for path in PATHS {
                let sides = [&old_start, &self.start, &*version];
                if sides.iter().all(|files| files.text(path).is_some()) {
                    for place in groups(path).into_iter().flatten() {
                        if version.get(place) == old_start.get(place) {
                            version.set(place, self.start.get(place));
                        }
                    }
                } else if version.text(path) == old_start.text(path) {
                    version.set_text(path, self.start.text(path));
                }
            }
        }
    }

    /// Each line as it was when the user's version of it parted from the task's.
    pub fn true_base(&self, now: &Files) -> Files {
        let mut base = self.start.clone();
        for (place, written) in &self.written {
            let is_nearer = match (written.as_deref(), now.get(*place)) {
                (None, now) => now.is_none(),
                (Some(written), Some(now)) => {
                    let so_far = base.get(*place).filter(|so_far| now.starts_with(so_far));
                    let is_beneath_start = self
                        .start
                        .get(*place)
                        .is_some_and(|start| start.starts_with(written));
                    now.starts_with(written)
                        && so_far.is_none_or(|so_far| so_far.len() < written.len())
                        && (!is_beneath_start
                            || self
                                .approved
                                .iter()
                                .any(|files| files.get(*place) == Some(written)))
                }
                (Some(_), None) => false,
            };
            if is_nearer {
                base.set(*place, written.as_deref());
            }
        }
        base
    }

    /// The true base among the approvals that the user has had. A deletion leaves no mark, so
    /// `true_base` takes one of the user's own for that of any approval that makes it too.
    pub fn landed_base(&self, now: &Files) -> Files {
        let mut landed = self.clone();
        landed.approved.truncate(self.landed);
        landed.restarted(self.start.clone(), 0).true_base(now)
    }

    /// `base` with the name that the user had given a file when the task started, if they have
    /// given it another since. A renewal makes that first rename part of the branch's change, but it
    /// is still the user's own, so their later name may replace it.
    pub fn with_users_former_name(&self, base: &Files, now: &Files) -> Option<Files> {
        let former = self.carried_name.as_deref()?;
        let name = base.get(NAME).filter(|name| *name != GONE)?;
        let is_renamed_again = now.get(NAME).is_some_and(|now| now != GONE && now != name);
        let is_before_former = former.starts_with(name);
        (self.is_renewed && is_before_former && is_renamed_again).then(|| {
            let mut base = base.clone();
            base.set(NAME, Some(former));
            base
        })
    }

    /// The versions of `path` that the user was given and may still have, edited. Where their file
    /// has lost part of one, no tool can tell an edit of it from an accident, and FTL takes it
    /// for an edit. A file that has lost the whole of a version does not count.
    pub fn possibly_edited(&self, path: &str, now: &Files) -> Vec<&Files> {
        let has_lost = |earlier: &Files, version: &Files| {
            let mut changed = places();
            changed.retain(|&place| place.0 == path && earlier.get(place) != version.get(place));
            // A line that is added next to an edited one is part of that edit.
            let edits = changed.clone();
            let is_in_an_edit = |&(path, line): &Place| {
                line > 0 && earlier.get((path, line)).is_none() && edits.contains(&(path, line - 1))
            };
            changed.retain(|place| !is_in_an_edit(place) || now.get(*place).is_some());
            // The user may have taken back by hand what the last approval takes back too.
            changed.retain(|&place| {
                now.get(place) != earlier.get(place) || now.get(place) != self.result().get(place)
            });
            let has = |files: &Files| {
                changed
                    .iter()
                    .any(|&place| now.get(place) == files.get(place))
            };
            has(earlier) && !has(version)
        };
        let given = self.approved[..self.landed].iter().enumerate();
        let kept = given.filter(|&(number, version)| {
            let mut earlier = self.approved[..number].iter().chain([&self.start]);
            !earlier.any(|earlier| has_lost(earlier, version))
        });
        kept.map(|(_, version)| version).collect()
    }

    pub fn versions(&self) -> impl Iterator<Item = &Files> {
        [&self.start].into_iter().chain(&self.approved)
    }

    /// The places in `path` that the task changes, and their neighbours.
    fn touched(&self, path: &'static str) -> Vec<Place> {
        let mut groups = groups(path);
        groups.retain(|group| self.written.iter().any(|(place, _)| group.contains(place)));
        groups.concat()
    }

    /// Whether, in the parts of `path` that the task changes, the user's lines are no one version's.
    pub fn overlaps_other_work(&self, path: &'static str, now: &Files) -> bool {
        let touched = self.touched(path);
        !self
            .versions()
            .any(|files| files.agrees_with(now, &touched))
    }

    /// Whether the user has thrown away a line that the task started from and has removed itself.
    /// That looks the same as a version that came without a record.
    pub fn shares_a_removal(&self, path: &'static str, now: &Files) -> bool {
        self.touched(path).into_iter().any(|place| {
            let keeps = |files: &Files| {
                let lines = self.start.get(place).zip(files.get(place));
                lines.is_some_and(|(first, line)| line.starts_with(first))
            };
            keeps(&self.start) && !keeps(now) && !self.approved.iter().all(keeps)
        })
    }

    /// Whether the user has edited both a line that `version` inserted and its neighbour. That
    /// looks the same as an insertion that was lost.
    pub fn hides_an_insertion(&self, path: &'static str, version: &Files, now: &Files) -> bool {
        groups(path).iter().any(|group| {
            let &[neighbour, line] = &group[..] else {
                return false;
            };
            self.versions().any(|files| files.get(line).is_none())
                && version.get(line).is_some_and(|text| text != GONE)
                && version.get(line) != now.get(line)
                && version.get(neighbour) != now.get(neighbour)
        })
    }

    /// Whether the user has edited a line that one approval after `version` changes and a later one
    /// takes back. That looks the same as an edit of the first approval, brought in without a record.
    pub fn edits_a_taken_back_line(
        &self,
        path: &'static str,
        version: &Files,
        now: &Files,
    ) -> bool {
        let mut later = self.approved.iter().skip_while(|files| *files != version);
        later.any(|between| {
            groups(path).iter().any(|group| {
                [version, self.result()]
                    .iter()
                    .all(|files| !files.agrees_with(between, group))
                    && !now.agrees_with(version, group)
            })
        })
    }

    pub fn renames(&self, path: &str) -> bool {
        let is_name = |name: &Option<String>| name.as_deref() != Some(GONE);
        let mut written = self.written.iter();
        path == NAME.0 && written.any(|(place, name)| *place == NAME && is_name(name))
    }
}

/// Merges each line by itself, so that neighbours do not conflict. None on a conflict.
pub fn merge_lines(path: &'static str, [base, ours, theirs]: [&Files; 3]) -> Option<Files> {
    let is_deleted = |files: &&Files| files.text(path).is_none();
    if is_short(path) || [base, ours, theirs].iter().any(is_deleted) {
        return None;
    }
    let mut merged = ours.clone();
    for place in groups(path).into_iter().flatten() {
        if base.get(place) == ours.get(place) {
            merged.set(place, theirs.get(place));
        } else if ![base, ours]
            .iter()
            .any(|side| side.get(place) == theirs.get(place))
        {
            return None;
        }
    }
    Some(merged)
}

pub fn merge(world: &World, base: &Files, ours: &Files, theirs: &Files) -> Merged {
    let mut merged = Merged {
        files: ours.clone(),
        conflicts: Vec::new(),
    };
    for path in PATHS {
        match merge_file(world, [base, ours, theirs].map(|files| files.text(path))) {
            Some(text) => merged.files.set_text(path, text.as_deref()),
            None => merged.conflicts.push(path),
        }
    }
    merged
}

/// None on a conflict. Within, none stands for no file.
pub fn merge_file(world: &World, sides: [Option<&str>; 3]) -> Option<Option<String>> {
    match sides {
        [base, ours, theirs] if base == theirs || ours == theirs => Some(ours.map(String::from)),
        [base, ours, theirs] if base == ours => Some(theirs.map(String::from)),
        [Some(base), Some(ours), Some(theirs)] => {
            let sides = [("ours", ours), ("base", base), ("theirs", theirs)];
            let paths = sides.map(|(name, text)| {
                fs::write(world.outside(name), text).unwrap();
                world.outside(name)
            });
            let ran = Ran::of(
                world.command("git").args(["merge-file", "-p"]).args(paths),
                "",
            );
            (ran.code == 0).then_some(Some(ran.stdout))
        }
        _ => None,
    }
}
