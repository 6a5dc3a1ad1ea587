//! A teammate, whose tasks reach the user as fetched branches.

use super::Sequence;
use super::reference::Task;

const FETCH: &str = "git fetch -q --prune mate";

/// What the model knows of a task that is the teammate's.
#[derive(Clone, Default)]
pub struct Fetched {
    /// The commit that the branch starts from.
    pub base: String,
    /// The branch's tip after each approval.
    pub tips: Vec<String>,
    /// Whether the user has applied a branch of this name that this one does not build on.
    pub replaces_applied: bool,
}

impl Sequence {
    /// A task of the teammate's, on the user's HEAD.
    pub fn teammates_task(&mut self, name: String) -> Task {
        assert!(self.shell(
            "test -d ../teammate || { git init -q --template= ../teammate && git remote add mate ../teammate; }
            git -C ../teammate fetch -q ../project HEAD && git -C ../teammate checkout -q --detach FETCH_HEAD"
        ));
        let mut task = Task::new(name, self.files_in("HEAD"));
        task.fetched = Some(Fetched {
            base: self.commit_id("HEAD").unwrap().to_string(),
            ..Fetched::default()
        });
        task
    }

    /// Fetches the branch, and notes its tip as that of the latest approval.
    pub fn fetch(&mut self, task: usize) {
        assert!(self.shell(FETCH));
        let tip = self.commit_id(&format!("mate/ftl/{}", self.tasks[task].name));
        let approvals = self.tasks[task].approved.len();
        let tips = &mut self.tasks[task].fetched.as_mut().unwrap().tips;
        tips.truncate(approvals - 1);
        tips.push(tip.unwrap().to_string());
    }

    /// The teammate rewords or squashes the branch, or uses its name for other work.
    pub fn force_push(&mut self, task: usize) {
        let old = self.tasks[task].clone();
        let fetched = old.fetched.clone().unwrap();
        let branch = format!("ftl/{}", old.name);
        let is_merged = |tip: &String| self.contains("HEAD", tip) || self.contains("main", tip);
        let may_rewrite =
            !old.is_pending && *old.result() != old.start && !fetched.tips.iter().any(is_merged);
        let rewrite = |log: &str, parent: &str| {
            format!(
                "cd ../teammate; git branch -f {branch} $(git log --format=%B {log} \
                 | sed '1s/^/Again: /' | git commit-tree -p {parent} {branch}^{{tree}})"
            )
        };
        let mut new = match self.random.u32(..3) {
            0 if may_rewrite => {
                assert!(self.shell(&rewrite(&format!("-1 {branch}"), &format!("{branch}^"))));
                self.fetch(task);
                return self.count("force-pushed: reworded");
            }
            1 if may_rewrite && old.approved.len() > 1 => {
                let log = format!("--reverse {}..{branch}", fetched.base);
                assert!(self.shell(&rewrite(&log, &fetched.base)));
                self.count("force-pushed: squashed");
                let mut new = Task::new(old.name.clone(), old.start.clone());
                new.workspace = old.workspace.clone();
                new.is_rejected = old.is_rejected;
                new.record_approval(old.result().clone());
                new.landed = old.landed.min(1);
                new.fetched = old.fetched.clone();
                new
            }
            _ => {
                assert!(self.shell(&format!(
                    "for ref in heads/{branch} ftl/tasks/{}; do git -C ../teammate update-ref -d refs/$ref; done; {FETCH}",
                    old.name
                )));
                self.count("force-pushed: the name was reused");
                self.teammates_task(old.name.clone())
            }
        };
        new.fetched.as_mut().unwrap().replaces_applied = old.landed > 0 || fetched.replaces_applied;
        for apply in &mut self.applies {
            apply.source.take_if(|(name, _)| *name == old.name);
        }
        let is_reused = new.approved.is_empty();
        self.tasks[task] = new;
        if is_reused {
            self.take_first_turn(task, &[]);
        } else {
            self.fetch(task);
        }
    }

    /// A fetched branch's change starts after the approvals that HEAD has merged, unless that is
    /// all of them. It starts earlier if the user has dropped commits that the branch builds on.
    pub fn as_reviewed(&self, task: &Task) -> Task {
        if let Some(Fetched { base, .. }) = &task.fetched
            && !["HEAD", "main"]
                .iter()
                .any(|line| self.contains(line, base))
        {
            let parted = self.world.git(&["merge-base", base, "HEAD", "main"]);
            return task.restarted(self.files_in(parted.trim()), 0);
        }
        let tips = task.fetched.iter().flat_map(|fetched| &fetched.tips);
        let merged = tips.take_while(|tip| self.contains("HEAD", tip)).count();
        if merged == 0 || merged == task.approved.len() {
            return task.clone();
        }
        task.restarted(task.approved[merged - 1].clone(), merged)
    }
}
