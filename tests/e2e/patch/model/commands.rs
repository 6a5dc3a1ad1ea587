//! FTL's commands that make and decide on patches. None of them may touch the user's work.

use std::fs;

use serde_json::Value;

use super::Sequence;
use super::files::{Files, GONE, NAME, path_of, places};
use super::reference::{Branch, Task};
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
    fn for_task(&mut self, task: usize, arguments: &[&str]) -> Ran {
        let before = self.users_work();
        let project = self.world.cwd.clone();
        if self.tasks[task].fetched.is_some() {
            self.world.cwd = self.world.outside("teammate");
        }
        let ran = self.ftl(arguments);
        self.world.cwd = project;
        assert_eq!(self.users_work(), before);
        ran
    }

    pub fn start_task(&mut self) {
        let name = format!("t{}", self.tasks.len());
        let task = if self.one_in(4) {
            self.teammates_task(name)
        } else {
            Task::new(name, Files::on_disk(&self.world.cwd))
        };
        self.tasks.push(task);
        self.take_turn(self.tasks.len() - 1, "--name");
    }

    pub fn follow_up(&mut self, task: usize) {
        if !self.tasks[task].is_rejected {
            self.take_turn(task, "--continue");
        }
    }

    /// The agent edits, deletes, renames, and takes back what it did before.
    pub fn take_turn(&mut self, task: usize, flag: &str) {
        let old = self.tasks[task].clone();
        let mut new = old.workspace.clone();
        for _ in 0..self.random.u32(1..4) {
            let mut changed = places();
            changed.retain(|&place| new.get(place) != old.start.get(place));
            match self.random.choice(changed) {
                Some(place) if flag == "--continue" && self.one_in(2) => {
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
        let mut arguments = vec!["run", "--json", flag, &old.name, "--", "sh", "-ec", &script];
        let mut ran = self.for_task(task, &arguments);
        if ran.code == 1 && old.is_renewed && ran.stderr.contains("withheld files") {
            arguments.insert(1, "--fresh");
            ran = self.for_task(task, &arguments);
        }
        let shown = ran.success().json();
        let is_pending = new != *old.result();
        assert_eq!(shown["state"] == "pending", is_pending);
        if is_pending && old.fetched.is_none() {
            assert_eq!(self.files_in(shown["commit"].as_str().unwrap()), new);
        }
        self.tasks[task].workspace = new;
        self.tasks[task].is_pending = is_pending;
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
        let mut result = old.workspace.clone();
        let mut arguments = vec!["approve", &old.name];
        let changed = old.result().differing(&result);
        if old.is_pending && changed.len() > 1 && self.one_in(4) {
            let skipped = self.random.choice(changed).unwrap();
            result.set_text(skipped, old.result().text(skipped));
            let (name, _) = old
                .workspace
                .file(skipped)
                .or(old.result().file(skipped))
                .unwrap();
            arguments.extend(["--skip", name]);
            self.count("skipped a file");
        }
        let branch = format!("ftl/{}", old.name);
        let on_branch = is_moved.then(|| self.files_in(&branch));
        let mut lines = vec!["main", "side"];
        lines.retain(|line| is_moved && self.contains(&branch, line));
        let ran = self.for_task(task, &arguments);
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
        if old.fetched.is_some() {
            self.tasks[task].record_approval(result);
            self.fetch(task);
            self.tasks[task].is_pending = false;
            return self.count("fetched");
        }

        for line in lines {
            assert!(self.contains(&branch, line), "rewrote commits of {line}");
        }
        let shown = self.record(&old.name);
        let tip = self.files_in(&branch);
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
