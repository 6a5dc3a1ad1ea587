//! FTL's commands that make and decide on patches. None of them may touch the user's work.

use std::fs;

use serde_json::Value;

use super::Sequence;
use super::files::{Files, NAME, path_of, places};
use super::reference::Branch;
use crate::support::Ran;

/// The user's files, index, HEAD and the commit that HEAD is at.
#[derive(Debug, PartialEq, Eq)]
pub struct UsersWork {
    pub files: Files,
    index: Vec<u8>,
    pub branch: String,
    pub head: String,
}

impl UsersWork {
    /// Whether the index and HEAD are the same.
    pub fn has_history_of(&self, other: &Self) -> bool {
        self.index == other.index && self.branch == other.branch && self.head == other.head
    }
}

impl Sequence {
    pub fn users_work(&self) -> UsersWork {
        let branch = self.world.read(".git/HEAD").trim().replace("ref: ", "");
        UsersWork {
            files: Files::on_disk(&self.world.cwd),
            index: fs::read(self.world.path(".git/index")).unwrap(),
            head: self.world.read(&format!(".git/{branch}")).trim().into(),
            branch,
        }
    }

    /// Runs a command where the task lives, and checks that the user's work stays as it is.
    pub fn for_task(&mut self, task: usize, arguments: &[&str]) -> Ran {
        self.for_task_with_input(task, arguments, "")
    }

    fn for_task_with_input(&mut self, task: usize, arguments: &[&str], input: &str) -> Ran {
        let before = self.users_work();
        let project = self.world.cwd.clone();
        if self.tasks[task].fetched.is_some() {
            self.world.cwd = self.world.outside("teammate");
        }
        let ran = self.ftl_with_input(arguments, input);
        self.world.cwd = project;
        assert_eq!(self.users_work(), before);
        ran
    }

    /// Runs a command that must refuse, and leave the task as it is.
    pub fn refuses(&mut self, task: usize, command: &str) -> Ran {
        let name = self.tasks[task].name.clone();
        let branch = format!("ftl/{name}");
        let state = |it: &Self| (it.record(&name)["commit"].clone(), it.commit_id(&branch));
        let before = state(self);
        let ran = self.for_task(task, &[command, &name]).exits(1);
        assert_eq!(state(self), before);
        ran
    }

    /// The later steps show that the task's forks, and those stacked on it, do not need it.
    pub fn remove(&mut self, task: usize) {
        let old = self.tasks[task].clone();
        let record = format!("refs/ftl/tasks/{}", old.name);
        if old.is_pending {
            self.for_task_with_input(task, &["rm", &old.name], "n\n");
            assert!(self.commit_id(&record).is_some(), "removed without a yes");
        }
        self.for_task_with_input(task, &["rm", &old.name], "y\n")
            .success();
        assert_eq!(self.commit_id(&record), None);
        self.tasks.remove(task);
        self.count("removed");
        if self.tasks.is_empty() {
            self.start_task();
        }
    }

    pub fn fork(&mut self, task: usize) {
        let mut fork = self.tasks[task].clone();
        if fork.fetched.is_some() {
            return;
        }
        let ran = self.for_task(task, &["fork", &fork.name, "--json"]);
        if fork.is_rejected {
            ran.exits(1);
            return;
        }
        fork.name = ran.success().json()[0]["task"].as_str().unwrap().into();
        fork.branch = Branch::Absent;
        self.tasks.push(fork);
        self.count("forked");
    }

    pub fn reject(&mut self, task: usize) {
        if self.tasks[task].is_pending {
            let name = self.tasks[task].name.clone();
            self.for_task(task, &["reject", &name]).success();
            self.tasks[task].is_pending = false;
            self.tasks[task].is_rejected = true;
            self.count("rejected");
        }
    }

    pub fn approve(&mut self, task: usize) {
        let old = self.tasks[task].clone();
        let is_moved = old.branch > Branch::Approved;
        if !old.is_pending && !is_moved {
            return;
        }
        let mut result = old.proposal.clone();
        let mut arguments = vec!["approve", &old.name];
        let changed = old.result().differing(&result);
        if old.is_pending && changed.len() > 1 && self.one_in(4) {
            let skipped = self.random.choice(changed).unwrap();
            result.set_text(skipped, old.result().text(skipped));
            let (name, _) = old
                .proposal
                .file(skipped)
                .or(old.result().file(skipped))
                .unwrap();
            arguments.extend(["--skip", name]);
            self.count("skipped a file");
        }
        let is_own_patch = old.is_pending && old.fetched.is_none();
        let mut answers = String::new();
        if is_own_patch && result == old.proposal && self.one_in(8) {
            arguments.push("-p");
            answers = self.any_answers();
        }
        let subject = (is_own_patch && self.one_in(5)).then(|| self.mark("words"));
        arguments.extend(subject.iter().flat_map(|subject| ["-m", subject]));
        let branch = format!("ftl/{}", old.name);
        let on_branch = is_moved.then(|| self.files_in(&branch));
        let mut lines = vec!["main", "side"];
        lines.retain(|line| is_moved && self.contains(&branch, line));
        let ran = self.for_task_with_input(task, &arguments, &answers);
        if !answers.is_empty() {
            let Some(chosen) = self.chosen_hunks(&old, &answers, &ran.stderr) else {
                ran.success();
                self.check_record(task);
                return self.count("accepted no hunk");
            };
            result = chosen;
            self.tasks[task].revise(result.clone());
            self.count("chose hunks");
        }
        let mut reasons = ["builds on work of", "moved after you approved it"].into_iter();
        if ran.code == 1 && old.is_stacked && reasons.any(|why| ran.stderr.contains(why)) {
            return self.count("approval refused: it needs another task's work");
        }
        if ran.code != 0 {
            // Only the user's own changes to the branch can stand in the way.
            assert_eq!(ran.code, 1);
            assert!(old.branch >= Branch::Approved && old.fetched.is_none());
            if ran.stderr.contains("the follow-up conflicts") || !old.is_pending {
                assert!(is_moved || old.is_pending);
                return self.count("approval refused");
            }
        }
        ran.success();
        if old.is_pending {
            let added = &result.tasks_marks() - &old.result().tasks_marks();
            self.approved_marks.extend(added);
        }
        if old.fetched.is_some() {
            self.tasks[task].record_approval(result);
            self.fetch(task);
            self.tasks[task].is_pending = false;
            return self.count("fetched");
        }

        for line in lines {
            assert!(self.contains(&branch, line), "rewrote commits of {line}");
        }
        if let Some(subject) = subject {
            let subjects = self.world.git(&["log", "--format=%s", &branch]);
            assert!(subjects.lines().any(|line| line == subject), "{subjects}");
            self.count("worded a commit");
        }
        let shown = self.record(&old.name);
        let tip = self.files_in(&branch);
        let unapproved = &tip.tasks_marks() - &self.approved_marks;
        assert!(unapproved.is_empty(), "{branch} has {unapproved:?}");
        let is_renewed = shown["from_branch"].is_string()
            && (old.is_pending
                || shown["from_branch"] == self.commit_id(&branch).unwrap().to_string());
        let base = self.files_in(shown["base"].as_str().unwrap());
        let model = &mut self.tasks[task];
        if old.is_pending {
            for place in places() {
                if result.get(place) != old.result().get(place) {
                    assert_eq!(tip.get(place), result.get(place), "{place:?} on {branch}");
                }
            }
            // The user's uncommitted edits to these files went on the branch too.
            let mut rounds = shown["earlier"].as_array().unwrap().iter().chain([&shown]);
            let carried = rounds
                .rfind(|round| !round["from_branch"].is_string())
                .unwrap()["carried"]
                .clone();
            for place in places() {
                let mut names = carried.as_array().unwrap().iter();
                if names.any(|name| path_of(name.as_str().unwrap()) == Some(place.0)) {
                    model
                        .written
                        .push((place, old.result().get(place).map(String::from)));
                    if place == NAME {
                        model.carried_name = old.result().get(NAME).map(String::from);
                    }
                }
            }
            model.record_approval(result);
        } else {
            assert_eq!(
                Some(&tip),
                on_branch.as_ref(),
                "renewing changed the branch's files"
            );
        }
        model.is_pending = false;
        model.branch = Branch::Approved;
        if is_renewed {
            model.rebase(&self.world, base);
            model.is_renewed = true;
            model.workspace = tip.clone();
            model.is_rejected = false;
            model.record_approval(tip);
            self.count("renewed with a difference");
        }
        if is_moved {
            let range = format!("{}..{branch}", self.own_commits_start(&branch, &shown));
            self.ftl(&["check", &range, "--require-approval"]).success();
        }
        self.count("approved");
    }

    /// Where `branch` leaves the user's own branches, or the commit that its task started from.
    fn own_commits_start(&self, branch: &str, record: &Value) -> String {
        let rounds = Vec::from_iter(record["earlier"].as_array().unwrap().iter().chain([record]));
        let renewal = rounds
            .iter()
            .rfind(|round| round["from_branch"].is_string());
        let base = renewal.unwrap_or(&rounds[0])["base"].as_str().unwrap();
        let lines = "$(git for-each-ref --format='%(refname)' refs/heads/main refs/heads/side)";
        self.world
            .shell(&format!("git merge-base {branch} {base} {lines}"))
            .trim()
            .into()
    }
}
