//! What the user does with an editor and with git. A command that conflicts is abandoned.

use std::fs;

use super::Sequence;
use super::files::{Files, GONE, NAME, PATHS, Place, groups, is_optional, is_short, places};
use super::reference::Branch;

const COMMIT: &str = "git add -A; git commit -qm work";

impl Sequence {
    /// Edits a line, or deletes it or its file.
    pub fn change(&mut self, files: &mut Files, place: Place, author: &str) {
        if is_optional(place)
            && files.get(place).is_some_and(|line| line != GONE)
            && self.random.bool()
        {
            files.set(place, None);
        } else if !is_short(place.0) && self.one_in(20) {
            files.set_text(place.0, None);
        } else {
            files.edit(place, &self.mark(author));
        }
    }

    pub fn any_place(&mut self) -> Place {
        self.random.choice(places()).unwrap()
    }

    fn change_on_disk(&mut self, place: Place) {
        let old = Files::on_disk(&self.world.cwd);
        let mut new = old.clone();
        self.change(&mut new, place, "user");
        self.steps.push(old.script_to(&new));
        new.write(&self.world.cwd);
    }

    pub fn edit_at_random(&mut self) {
        let place = self.any_place();
        self.change_on_disk(place);
    }

    /// Half of the edits are in a line that the task has changed, or next to one.
    pub fn edit_by_hand(&mut self, task: usize) {
        let model = &self.tasks[task];
        let groups = PATHS.into_iter().flat_map(groups);
        let near = groups.filter(|group| !model.workspace.agrees_with(&model.start, group));
        match self.random.choice(Vec::from_iter(near.flatten())) {
            Some(place) if self.random.bool() => self.change_on_disk(place),
            _ => self.edit_at_random(),
        }
    }

    /// Throws away what may have been applied, and goes on working.
    pub fn discard_and_edit(&mut self, task: usize) {
        let script = ["git stash -q", "git stash -qu", "git checkout -q ."][self.random.usize(..3)];
        self.git(script);
        self.edit_by_hand(task);
    }

    pub fn rename_by_hand(&mut self) {
        self.change_on_disk(NAME);
        if !self.one_in(4) {
            self.git(COMMIT);
        }
    }

    /// Runs git in the working tree. If that leaves a file under two names, the user deletes one.
    fn git(&mut self, script: &str) -> bool {
        let has_worked = self.shell(script);
        let names = Files::list(&self.world.cwd)
            .into_iter()
            .map(|(name, _)| name);
        for name in names.filter(|name| name.starts_with(NAME.0)).skip(1) {
            fs::remove_file(self.world.path(&name)).unwrap();
            self.steps.push(format!("rm {name}"));
        }
        has_worked
    }

    pub fn use_git(&mut self) {
        let script = match self.random.u32(..14) {
            0..3 => COMMIT.into(),
            3 => "git add -A".into(),
            4 => "git add -A; git commit -q --amend --no-edit --allow-empty; git rev-parse -q --verify HEAD^ || git reset -q --soft HEAD@{1}".into(),
            5 => "git stash -q".into(),
            6 => "git stash -qu".into(),
            7 => "git stash pop -q || git reset -q --hard".into(),
            8 => "git checkout -q app".into(),
            9 => "git switch -q side || git switch -qc side".into(),
            10 => "git switch -q main".into(),
            11 => format!("{COMMIT}; git rebase -q main || git rebase --abort"),
            12 => format!("{COMMIT}; git merge -q --no-edit side || git merge --abort"),
            _ => format!("{COMMIT}; git rev-parse -q --verify HEAD^ && git revert --no-edit HEAD || git reset -q --hard"),
        };
        self.git(&script);
    }

    /// Brings the task's branch into HEAD without FTL.
    pub fn merge_branch(&mut self, task: usize) {
        let model = self.tasks[task].clone();
        if model.approved.is_empty() || model.branch == Branch::Edited || model.is_stacked {
            return;
        }
        let branch = format!("ftl/{}", model.name);
        let merge = match self.random.u32(..3) {
            _ if model.fetched.is_some() => format!("git merge -q --no-edit mate/{branch}"),
            0 => format!("git merge -q --no-edit {branch}"),
            1 => format!("git merge -q --squash {branch} && git commit -q --no-edit"),
            _ => format!("git merge -q --squash {branch} && git commit -qm 'in my own words'"),
        };
        if self.git(&format!(
            "{COMMIT}; {merge} || {{ git reset -q --hard; false; }}"
        )) {
            self.tasks[task].landed = model.approved.len();
            self.tasks[task].has_lost_trailers |= merge.contains("my own words");
            self.count("merged with git");
        }
    }

    /// Changes the task's branch, in a working tree of its own.
    pub fn rewrite_branch(&mut self, task: usize) {
        let model = self.tasks[task].clone();
        if model.branch == Branch::Absent || model.is_stacked {
            return;
        }
        let branch = format!("ftl/{}", model.name);
        let line = ["main", "main", "side"][self.random.usize(..3)];
        let (script, state) = match self.random.u32(..6) {
            0 => (
                "git log -1 --format=%B | sed '1s/^/Reworded: /' | git commit -q --amend -F -".into(),
                Branch::Approved,
            ),
            1 => (
                "start=$(git merge-base HEAD $(git rev-parse --branches=[ms]*)); text=$(git log --reverse --format=%B $start..); \
                 git reset -q --soft $start; git commit -qm \"$text\" || { git reset -q --hard ORIG_HEAD; false; }".into(),
                Branch::Rewritten,
            ),
            2 => (format!("git rebase -q {line} || {{ git rebase --abort; false; }}"), Branch::Rewritten),
            3 => (format!("git merge -q --no-edit {line} || {{ git merge --abort; false; }}"), Branch::Rewritten),
            _ => {
                let old = self.files_in(&branch);
                let mut new = old.clone();
                let place = self.any_place();
                new.edit(place, &self.mark("hand"));
                (format!("{}; {COMMIT}", old.script_to(&new)), Branch::Edited)
            }
        };
        // Nobody rewrites a branch that has been merged, but it may get more commits.
        let is_merged = |line: &str| self.contains(line, &branch);
        if state != Branch::Edited && ["main", "side"].into_iter().any(is_merged) {
            return;
        }
        let enter = format!(
            "test -d ../aside || git worktree add -q --detach ../aside; cd ../aside; git switch -q {branch}"
        );
        if self.shell(&format!(
            "{enter}; ({script}); done=$?; git switch -q --detach; exit $done"
        )) {
            self.tasks[task].branch = model.branch.max(state);
            self.count("changed a branch");
        }
    }
}
