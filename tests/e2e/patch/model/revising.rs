//! `ftl edit` and `ftl sync`, which change a patch without a turn and leave the user's work alone.

use std::collections::BTreeMap;

use super::Sequence;
use super::files::{Files, NAME, PATHS, groups, path_of};
use super::reference::{Merged, merge};

impl Sequence {
    pub fn edit_patch(&mut self, task: usize) {
        let model = self.tasks[task].clone();
        let mut new = model.latest().clone();
        for _ in 0..self.random.u32(1..3) {
            let place = self.any_place();
            // Where the agent has another name for the file, an edit would leave it with two.
            if place.0 != NAME.0 || model.workspace.get(NAME) == model.latest().get(NAME) {
                self.change(&mut new, place, "editor");
            }
        }
        if new != *model.latest() {
            self.edit_to(task, &new);
            self.tasks[task].revise(new);
            self.check_record(task);
        }
    }

    /// Has the user turn the task's files into `new`, in an editor or in a worktree.
    fn edit_to(&mut self, task: usize, new: &Files) {
        let name = self.tasks[task].name.clone();
        let record = self.record(&name);
        let commit = record["commit"].as_str().or(record["snapshot"].as_str());
        let old = self.list_in(commit.unwrap());
        let new = PATHS.map(|path| new.file(path));
        let mut edits = BTreeMap::from_iter(old.iter().map(|(file, _)| (file.as_str(), None)));
        edits.extend(new.iter().flatten().map(|&(file, text)| (file, Some(text))));
        edits.retain(|file, text| !old.iter().any(|it| it.0 == *file && Some(&*it.1) == *text));
        let write = |file: &str, text: Option<&str>| match text {
            Some(text) => format!("printf {text:?} > {file}; "),
            None => format!("rm {file}; "),
        };

        if record["state"] == "pending" && self.random.bool() {
            let folder = format!("../{}", self.mark("worktree"));
            self.for_task(task, &["worktree", &name, &folder]).success();
            let script: String = edits
                .iter()
                .map(|(file, text)| write(file, *text))
                .collect();
            assert!(self.shell(&format!("set -e; cd {folder}; mkdir -p src; {script}")));
            self.refuses(task, "approve");
            self.for_task(task, &["edit", &name, "--from", &folder])
                .success();
            assert!(self.shell(&format!("git worktree remove --force {folder}")));
            return self.count("edited in a worktree");
        }
        // The editor gets a copy of each file, in the order of the paths.
        let on_next_copy = |text: &Option<&str>| write("\"$1\"", *text) + "shift; ";
        let script: String = edits.values().map(on_next_copy).collect();
        self.world.write("../editor", &script);
        self.steps.push(format!("the editor runs: {script}"));
        let editor = format!("sh -e {}", self.world.outside("editor").display());
        self.world.set("GIT_EDITOR", &editor);
        let arguments = [vec!["edit", &name], edits.into_keys().collect()].concat();
        self.for_task(task, &arguments).success();
        self.world.environment.remove("GIT_EDITOR");
        self.count("edited in an editor");
    }

    /// The user goes on working, and then brings that into a task that has no approval yet.
    pub fn sync(&mut self, mut task: usize) {
        if !self.tasks[task].approved.is_empty() {
            self.refuses(task, "sync");
            self.count("sync refused: approved");
            self.start_task();
            task = self.tasks.len() - 1;
        }
        if self.tasks[task].fetched.is_some() || self.tasks[task].is_stacked {
            return;
        }
        self.edit_by_hand(task);
        match self.random.u32(..4) {
            0 => self.use_git(),
            1 => self.edit_by_hand(task),
            _ => {}
        }
        let old = self.tasks[task].clone();
        let now = self.users_work();
        let merged = merge(&self.world, &old.start, &now.files, old.latest());
        let ran = self.for_task(task, &["sync", &old.name]);
        ran.exits(i32::from(!merged.conflicts.is_empty()));
        assert_eq!(self.record(&old.name)["base"], now.head);
        self.tasks[task].start = now.files;
        let files = if merged.conflicts.is_empty() {
            self.count("synced");
            merged.files
        } else {
            self.resolve(task, merged)
        };
        self.tasks[task].end_turn(files);
        self.check_record(task);
    }

    /// Checks the markers that a sync has left, and replaces each file that has them with the user's
    /// own, newly edited. Returns the task's files.
    fn resolve(&mut self, task: usize, merged: Merged) -> Files {
        let Merged {
            mut files,
            conflicts,
        } = merged;
        let name = self.tasks[task].name.clone();
        let mut marked = self.list_in(self.record(&name)["commit"].as_str().unwrap());
        marked.retain(|(_, text)| text.contains("<<<<<<<"));
        let has_markers = |path: &&str| marked.iter().any(|(file, _)| path_of(file) == Some(path));
        assert_eq!(
            Vec::from_iter(PATHS.into_iter().filter(has_markers)),
            conflicts
        );
        self.refuses(task, "approve").says("conflict");

        let mut script = "mkdir -p src".to_owned();
        for path in conflicts {
            files.edit(groups(path)[0][0], &self.mark("editor"));
            script += &format!("; grep -q '^<<<<<<<' {path}*; rm {path}*");
            if let Some((file, text)) = files.file(path) {
                script += &format!("; printf {text:?} > {file}");
            }
        }
        if self.random.bool() {
            self.run_turn(task, &["--continue"], &script);
            self.count("synced: a follow-up resolved the conflict");
        } else {
            self.edit_to(task, &files);
            self.count("synced: an edit resolved the conflict");
        }
        files
    }
}
