//! Starts tasks, and has the agent take its turns.

use super::Sequence;
use super::files::{Files, GONE, places};
use super::reference::Task;
use crate::support::Ran;

impl Sequence {
    fn new_name(&mut self) -> String {
        self.started += 1;
        format!("t{}", self.started - 1)
    }

    fn add(&mut self, task: Task) -> usize {
        self.tasks.push(task);
        self.tasks.len() - 1
    }

    pub fn start_task(&mut self) {
        let name = self.new_name();
        let task = if self.one_in(4) {
            self.teammates_task(name)
        } else {
            Task::new(name, Files::on_disk(&self.world.cwd))
        };
        let task = self.add(task);
        self.take_first_turn(task, &[]);
    }

    pub fn start_from_commit(&mut self) {
        let mut commits = vec!["HEAD", "HEAD^", "main", "side"];
        commits.retain(|commit| self.commit_id(commit).is_some());
        let commit = self.random.choice(commits).unwrap();
        let task = Task::new(self.new_name(), self.files_in(commit));
        let task = self.add(task);
        self.take_first_turn(task, &["--from", commit]);
        self.count("started from a commit");
    }

    /// Nothing builds on a stopped turn that nobody has approved.
    pub fn start_after(&mut self, other: usize) {
        let Task {
            name,
            was_stopped,
            approved,
            ..
        } = self.tasks[other].clone();
        if was_stopped && approved.is_empty() {
            let ran = self.for_task(other, &["run", "--after", &name, "--", "true"]);
            ran.exits(1).says("interrupted");
            return self.count("stacking refused: stopped");
        }
        if was_stopped {
            self.follow_up(other);
        }
        let task = self.add_stacked_on(other);
        self.take_first_turn(task, &["--after", &name]);
        self.count("stacked");
    }

    pub fn add_stacked_on(&mut self, other: usize) -> usize {
        let mut task = Task::new(self.new_name(), self.tasks[other].latest().clone());
        task.is_stacked = true;
        self.add(task)
    }

    pub fn take_first_turn(&mut self, task: usize, flags: &[&str]) {
        let script = self.plan_turn(task, false);
        let ran = self.run_turn(task, &[flags, &["--name"]].concat(), &script);
        self.check_printed(task, ran);
    }

    pub fn follow_up(&mut self, task: usize) {
        if !self.tasks[task].is_rejected {
            let script = self.plan_turn(task, true);
            let ran = self.run_turn(task, &["--continue"], &script);
            self.check_printed(task, ran);
        }
    }

    /// The agent edits, deletes, renames, and takes back what it did before. The model takes the
    /// turn at once, and this returns the script with which FTL is to take it.
    pub fn plan_turn(&mut self, task: usize, is_follow_up: bool) -> String {
        let old = self.tasks[task].clone();
        let mut new = old.workspace.clone();
        for _ in 0..self.random.u32(1..4) {
            let mut changed = places();
            changed.retain(|&place| new.get(place) != old.start.get(place));
            match self.random.choice(changed) {
                Some(place) if is_follow_up && self.one_in(2) => {
                    if [&new, &old.start]
                        .iter()
                        .any(|files| files.get(place) == Some(GONE))
                    {
                        new.set_text(place.0, old.start.text(place.0));
                    } else {
                        new.set(place, old.start.get(place));
                    }
                }
                _ => {
                    let place = self.any_place();
                    self.change(&mut new, place, "agent");
                }
            }
        }
        let script = old.workspace.script_to(&new);
        self.tasks[task].end_turn(new);
        self.tasks[task].was_stopped = false;
        script
    }

    /// Runs `ftl run`, which must succeed. The last of `flags` takes the task's name.
    pub fn run_turn(&mut self, task: usize, flags: &[&str], script: &str) -> Ran {
        let model = self.tasks[task].clone();
        let command = [&model.name, "--", "sh", "-ec", script];
        let mut arguments = [&["run", "--json"], flags, &command].concat();
        let mut ran = self.for_task(task, &arguments);
        if ran.code == 1 && model.is_renewed && ran.stderr.contains("withheld files") {
            arguments.insert(1, "--fresh");
            ran = self.for_task(task, &arguments);
        }
        ran.success()
    }

    /// Compares the model with the task that a command has printed as JSON.
    pub fn check_printed(&self, task: usize, ran: Ran) {
        let shown = ran.json();
        assert_eq!(shown["state"] == "pending", self.tasks[task].is_pending);
        if self.tasks[task].fetched.is_none() {
            self.check_record(task);
        }
    }

    /// Compares the model with a task of the user's own, as FTL has stored it.
    pub fn check_record(&self, task: usize) {
        let model = &self.tasks[task];
        let record = self.record(&model.name);
        assert_eq!(record["state"] == "pending", model.is_pending);
        let files = |key: &str| self.files_in(record[key].as_str().unwrap());
        if model.approved.is_empty() {
            assert_eq!(files("snapshot"), model.start);
        }
        if model.is_pending {
            assert_eq!(files("commit"), model.proposal);
        }
    }
}
