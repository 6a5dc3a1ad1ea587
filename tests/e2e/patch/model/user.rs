//! What the user does with an editor and with git. A command that conflicts is abandoned.

use super::Sequence;
use super::files::{Files, is_short, places};
use super::reference::Branch;

const COMMIT: &str = "git add -A; git commit -qm work";

impl Sequence {
    pub fn edit_by_hand(&mut self) {
        let old = Files::on_disk(&self.world.cwd);
        let mut new = old.clone();
        let place = self.random.choice(places()).unwrap();
        if is_short(place.0) && self.one_in(4) {
            new.set(place, None);
        } else {
            new.edit(place, &self.mark("user"));
        }
        self.steps.push(old.script_to(&new));
        new.write(&self.world.cwd);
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
        self.shell(&script);
    }

    /// Brings the task's branch into HEAD without FTL.
    pub fn merge_branch(&mut self, task: usize) {
        let model = self.tasks[task].clone();
        if model.approved.is_empty() || model.branch == Branch::Edited {
            return;
        }
        let branch = format!("ftl/{}", model.name);
        let merge = match self.random.u32(..3) {
            _ if model.is_fetched => format!("git merge -q --no-edit mate/{branch}"),
            0 => format!("git merge -q --no-edit {branch}"),
            1 => format!("git merge -q --squash {branch} && git commit -q --no-edit"),
            _ => format!("git merge -q --squash {branch} && git commit -qm 'in my own words'"),
        };
        if self.shell(&format!(
            "{COMMIT}; {merge} || {{ git reset -q --hard; false; }}"
        )) {
            self.tasks[task].landed = model.approved.len();
            self.count("merged with git");
        }
    }

    /// Changes the task's branch, in a working tree of its own.
    pub fn rewrite_branch(&mut self, task: usize) {
        let model = self.tasks[task].clone();
        if model.branch == Branch::Absent {
            return;
        }
        let branch = format!("ftl/{}", model.name);
        let (script, state) = match self.random.u32(..6) {
            0 => (
                "git log -1 --format=%B | sed '1s/^/Reworded: /' | git commit -q --amend -F -".into(),
                Branch::Approved,
            ),
            1 => (
                "start=$(git merge-base main HEAD); text=$(git log --reverse --format=%B $start..); \
                 git reset -q --soft $start; git commit -qm \"$text\" || { git reset -q --hard ORIG_HEAD; false; }".into(),
                Branch::Rewritten,
            ),
            2 => ("git rebase -q main || { git rebase --abort; false; }".into(), Branch::Rewritten),
            3 => ("git merge -q --no-edit main || { git merge --abort; false; }".into(), Branch::Rewritten),
            _ => {
                let old = Files::in_commit(&self.world, &branch);
                let mut new = old.clone();
                let place = self.random.choice(places()).unwrap();
                new.edit(place, &self.mark("hand"));
                (format!("{}; {COMMIT}", old.script_to(&new)), Branch::Edited)
            }
        };
        // A branch that main has merged is finished, and is left alone.
        let enter = format!(
            "for line in main HEAD; do git merge-base --is-ancestor {branch} $line && exit 1; done; \
             test -d ../aside || git worktree add -q --detach ../aside; cd ../aside; git switch -q {branch}"
        );
        if self.shell(&format!(
            "{enter}; ({script}); done=$?; git switch -q --detach; exit $done"
        )) {
            self.tasks[task].branch = model.branch.max(state);
            self.count("changed a branch");
        }
    }
}
