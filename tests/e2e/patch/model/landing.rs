//! `ftl apply` and `ftl undo`. Exit 0 means that the working tree holds the reviewed change merged
//! with the user's work. Any other exit means that nothing changed, but for markers asked for.

use std::panic::resume_unwind;

use super::Sequence;
use super::commands::UsersWork;
use super::files::{Files, NAME, PATHS, Place, Twins, path_of, places};
use super::reference::{Branch, Merged, Task, merge, merge_file, merge_lines};

/// An apply that `ftl undo` can take back.
pub struct Apply {
    before: UsersWork,
    after: UsersWork,
    /// The task and the number of the approval that was applied, until its name is reused.
    pub source: Option<(String, usize)>,
}

impl Sequence {
    pub fn apply(&mut self, task: usize) {
        let model = self.as_reviewed(&self.tasks[task]);
        let flag = ["", "", "", "--commit", "--merge"][self.random.usize(..5)];
        let before = self.users_work();
        let mut arguments = vec!["apply", &model.name, flag];
        arguments.retain(|argument| !argument.is_empty());
        let ran = self.ftl(&arguments);
        if ran.stderr.contains("conflicts to resolve") {
            assert!(flag == "--merge" && ran.code == 1 && model.branch != Branch::Edited);
            return self.check_markers(task, &model, &before);
        }
        let after = self.users_work();
        let is_undecided = model.is_pending && model.fetched.is_none();
        if model.approved.is_empty() || is_undecided {
            assert!(
                ran.code != 0 && after == before,
                "applied without an approval"
            );
            return self.count("apply refused: not approved");
        }
        if ran.stderr.contains("moved after you approved it") {
            assert!(model.branch > Branch::Approved || self.has_merged_side(&model));
            assert!(ran.code == 1 && after == before);
            self.tasks[task].branch = model.branch.max(Branch::Rewritten);
            return self.count("apply refused: the branch moved");
        }

        let base = model.true_base(&before.files);
        let expected = merge(&self.world, &base, &before.files, model.result());
        if ran.code == 0 {
            assert!(
                model.branch != Branch::Edited,
                "applied a branch with an unapproved edit"
            );
            self.check_applied(&model, &before.files, &expected, &after.files);
            self.check_commit(flag == "--commit", &before, &after);
            self.note_landed(task);
            return self.note_apply(task, before, after);
        }
        assert_eq!(ran.code, 1);
        assert_eq!(after, before, "a refusal changed the user's work");
        let doubtful = self.doubtful(task, &model, &base, &before);
        let says = |text| ran.stderr.contains(text);
        let has_uncommitted = || self.files_in("HEAD") != before.files;
        let outcome = if says("uncommitted edits") {
            let staged = self.world.git(&["diff", "--cached", "--name-only"]);
            assert!(flag == "--commit" && (!staged.is_empty() || has_uncommitted()));
            "apply refused: uncommitted edits"
        } else if says("was rewritten or replaced") {
            assert!(model.fetched.unwrap().replaces_applied && has_uncommitted());
            "apply refused: an earlier branch of that name is uncommitted"
        } else if says("is not approved as it stands") {
            let base = model.fetched.unwrap().base;
            if self.contains("HEAD", &base) {
                // Once a branch is merged, only its trailers show where it began.
                let message = self.world.git(&["log", "-1", "--format=%B", &base]);
                assert!(message.contains(&format!("FTL-Task: {}", model.name)));
                assert!(self.contains("HEAD", &format!("mate/ftl/{}", model.name)));
                "apply refused: a merged branch follows an amended commit of the same name"
            } else {
                "apply refused: the branch has commits that the user has dropped"
            }
        } else if says("no change that the gate keeps") {
            assert!(model.fetched.is_some() && *model.result() == model.start);
            "apply refused: the branch has taken everything back"
        } else if says("builds on commits that you lack") {
            let base = self.record(&model.name)["base"].clone();
            assert!(model.is_renewed && !self.contains("HEAD", base.as_str().unwrap()));
            "apply refused: HEAD lacks the branch's base"
        } else {
            assert!(says("your edits conflict"));
            let named = ran.stderr.lines().filter_map(|line| path_of(line.trim()));
            let named: Vec<_> = named.collect();
            assert!(!named.is_empty());
            for path in named {
                let is_needed = expected.conflicts.contains(&path) || doubtful.contains(&path);
                assert!(is_needed, "refused {path}, which merges");
            }
            if expected.conflicts.is_empty() {
                "apply refused: the base of the user's lines is in doubt"
            } else {
                "apply refused: a conflict"
            }
        };
        self.count(outcome);
    }

    /// Whether the task's branch has merged `side`, which was a main line only while it was checked
    /// out. Its commits then count as changes to the branch.
    fn has_merged_side(&self, model: &Task) -> bool {
        let merges = format!("HEAD..ftl/{}", model.name);
        model.branch == Branch::Approved
            && self.world.read(".git/HEAD").contains("main")
            && !self
                .world
                .git(&["rev-list", "--merges", &merges])
                .is_empty()
    }

    /// A fork and its original share their first approvals.
    fn note_landed(&mut self, task: usize) {
        let applied = self.tasks[task].clone();
        for other in self
            .tasks
            .iter_mut()
            .filter(|other| other.start == applied.start)
        {
            let pairs = other.approved.iter().zip(&applied.approved);
            other.landed = other
                .landed
                .max(pairs.take_while(|(one, other)| one == other).count());
        }
    }

    /// The files in which FTL may find a conflict that the model does not. Plain git must conflict
    /// there from some version, and neither the record nor the file may show which one is the base.
    fn doubtful(
        &self,
        task: usize,
        model: &Task,
        base: &Files,
        work: &UsersWork,
    ) -> Vec<&'static str> {
        let now = &work.files;
        let is_never_landed = self.tasks[task].landed == 0 && *base == model.start;
        // A fetched branch that HEAD has merged in part starts from that merge, as in git.
        let is_on_record = self.recorded_version(task, work) == Some(base)
            && model.start == self.tasks[task].start;
        let is_doubtful = |&path: &&'static str| {
            let conflicts = |version: &Files| {
                let sides = [version, now, model.result()].map(|files| files.text(path));
                merge_file(&self.world, sides).is_none()
            };
            let is_known = is_never_landed && !model.shares_a_removal(path, now)
                || is_on_record
                    && !model.hides_an_insertion(path, base, now)
                    && !model.edits_a_taken_back_line(path, base, now);
            // Each half of a rename is looked for by itself.
            let is_renamed = model.renames(path) && !is_known;
            // A fetched branch's own commits are no evidence of what the user was given.
            let is_replaced = model
                .fetched
                .as_ref()
                .is_some_and(|branch| branch.replaces_applied);
            is_renamed
                || !is_known
                    && (is_replaced || model.overlaps_other_work(path, now))
                    && model.versions().any(conflicts)
        };
        PATHS.into_iter().filter(is_doubtful).collect()
    }

    /// The version that FTL last applied, if that was on this line of history.
    fn recorded_version(&self, task: usize, work: &UsersWork) -> Option<&Files> {
        let model = &self.tasks[task];
        let (apply, number) = self.applies.iter().rev().find_map(|apply| {
            let (name, number) = apply.source.as_ref()?;
            (*name == model.approved_as).then_some((apply, number))
        })?;
        let is_here =
            apply.before.branch == work.branch && self.contains("HEAD", &apply.before.head);
        is_here.then(|| &model.approved[number - 1])
    }

    fn check_applied(&mut self, model: &Task, before: &Files, expected: &Merged, after: &Files) {
        let mut outcome = "applied";
        if after == before {
            outcome = "already applied";
        }
        for path in PATHS {
            if !expected.conflicts.contains(&path) && after.text(path) == expected.files.text(path)
            {
                continue;
            }
            let by_line = merge_lines(path, [&model.true_base(before), before, model.result()]);
            if by_line.is_some_and(|files| files.text(path) == after.text(path)) {
                continue;
            }
            let explains = |base: &&Files| {
                let sides = [base, before, model.result()].map(|files| files.text(path));
                merge_file(&self.world, sides) == Some(after.text(path).map(String::from))
            };
            if explains(&&model.landed_base(before)) {
                outcome = "applied, keeping a deletion of the user's own";
                continue;
            }
            let renamed = model.with_users_former_name(&model.true_base(before), before);
            if renamed.is_some_and(|base| explains(&&base)) {
                outcome = "applied, under the user's later name for a file";
                continue;
            }
            if self.was_deleted_since_apply(model, path, before) && after.text(path).is_none() {
                continue;
            }
            if self.has_come_unseen(model, path, before)
                && model.versions().any(|base| explains(&base))
            {
                outcome = "applied, with no sign that an earlier version had come";
                continue;
            }
            assert!(
                model.possibly_edited(path, before).iter().any(explains),
                "{path} was\n{}\nand is\n{}\nbut should be\n{}\nwith conflicts in {:?}",
                before.marked_lines(path),
                after.marked_lines(path),
                expected.files.marked_lines(path),
                expected.conflicts,
            );
            outcome = "applied, taking a partly lost file for an edited one";
        }
        self.count(outcome);
    }

    /// Whether the user had `path` when the last approval was applied, and has deleted it since.
    /// That is an edit of theirs, even if an earlier approval that they never got deleted it too.
    fn was_deleted_since_apply(&self, model: &Task, path: &str, now: &Files) -> bool {
        let last_approval = Some((model.approved_as.clone(), model.approved.len()));
        let apply = self.applies.iter().rfind(|it| it.source == last_approval);
        now.text(path).is_none() && apply.is_some_and(|it| it.before.files.text(path).is_some())
    }

    /// Whether git may have brought a version that FTL has no record of, and of which the user has
    /// edited every line, or else the name that it gave `path`.
    fn has_come_unseen(&self, model: &Task, path: &str, now: &Files) -> bool {
        let mut sources = self
            .applies
            .iter()
            .filter_map(|apply| apply.source.as_ref());
        let is_unseen = |version: &Files| {
            let mut changed = places();
            changed.retain(|&place| version.get(place) != model.start.get(place));
            let is_edited = |&place: &Place| {
                ![version, &model.start]
                    .iter()
                    .any(|files| files.get(place) == now.get(place))
            };
            let is_renamed_again = path == NAME.0 && changed.contains(&NAME) && is_edited(&NAME);
            is_renamed_again && model.has_lost_trailers || changed.iter().all(is_edited)
        };
        let earlier = &model.approved[..model.landed.min(model.approved.len() - 1)];
        // Of a fetched branch, only the journal shows what came.
        let is_unseen = |version| model.fetched.is_some() || is_unseen(version);
        !sources.any(|(name, _)| *name == model.approved_as) && earlier.iter().any(is_unseen)
    }

    fn check_commit(&mut self, is_asked: bool, before: &UsersWork, after: &UsersWork) {
        let touched = before.files.differing(&after.files);
        if !is_asked || touched.is_empty() {
            return assert!(after.has_history_of(before));
        }
        let mut expected = self.files_in(&before.head);
        for &path in &touched {
            assert_eq!(
                expected.text(path),
                before.files.text(path),
                "committed the user's edits"
            );
            expected.set_text(path, after.files.text(path));
        }
        assert_eq!(self.files_in("HEAD"), expected);
        assert_eq!(self.commit_id("HEAD^").unwrap().to_string(), before.head);
        for line in self.world.git(&["status", "--short", "-uall"]).lines() {
            assert!(!touched.contains(&path_of(&line[3..]).unwrap()), "{line}");
        }
        self.count("committed");
    }

    /// Then takes the markers back, since the model cannot read a file that has any.
    fn check_markers(&mut self, task: usize, model: &Task, before: &UsersWork) {
        let base = model.true_base(&before.files);
        let expected = merge(&self.world, &base, &before.files, model.result());
        let mut open = self.doubtful(task, model, &base, before);
        open.extend(expected.conflicts);
        assert!(!open.is_empty(), "left conflicts in a change that merges");
        // A conflict over a rename leaves the file under two names, so the files are read singly.
        for (name, text) in Files::list(&self.world.cwd) {
            let path = path_of(&name).unwrap();
            if text.contains("<<<<<<<") {
                assert!(open.contains(&path), "markers in {name}, which merges");
                assert!(text.contains("<<<<<<< yours"), "{text}");
                let is_named = |line: &str| line.starts_with(">>>") && line.contains(&model.name);
                assert!(text.lines().any(is_named), "{text}");
            } else if !open.contains(&path) && model.landed == 0 {
                assert_eq!(Some((&*name, &*text)), expected.files.file(path));
            }
        }
        self.ftl(&["undo"]).success();
        assert_eq!(self.users_work(), *before);
        self.count("applied with markers");
    }

    fn note_apply(&mut self, task: usize, before: UsersWork, after: UsersWork) {
        if after.files == before.files {
            return;
        }
        let model = &self.tasks[task];
        let source = Some((model.approved_as.clone(), model.approved.len()));
        // Making the latest apply whole again leaves nothing more to undo.
        if let Some(latest) = self.applies.last()
            && latest.source == source
            && latest.after.files == after.files
            && latest.before.head == latest.after.head
            && before.head == after.head
            && latest.before.branch == before.branch
            && self.contains("HEAD", &latest.before.head)
        {
            return;
        }
        self.applies.push(Apply {
            before,
            after,
            source,
        });
    }

    pub fn undo(&mut self) {
        let now = self.users_work();
        // As in git, undoing a deletion adds the old name beside one that the user has got back.
        if let Some(Apply { before, after, .. }) = self.applies.last()
            && after.files.text(NAME.0).is_none()
            && let (Some((old, _)), Some((new, _))) =
                (before.files.file(NAME.0), now.files.file(NAME.0))
            && old != new
        {
            resume_unwind(Box::new(Twins));
        }
        let ran = self.ftl(&["undo"]);
        let undone = self.users_work();
        let Some(Apply { before, after, .. }) = self.applies.last() else {
            return assert!(ran.code == 1 && undone == now);
        };
        let expected = merge(&self.world, &after.files, &now.files, &before.files);
        if ran.code != 0 {
            assert!(ran.code == 1 && undone == now);
            assert!(!expected.conflicts.is_empty() || ran.stderr.contains("staged edits"));
            return self.count("undo refused");
        }
        assert_eq!(expected.conflicts, [""; 0]);
        assert_eq!(undone.files, expected.files);
        let is_at_its_commit = now.head == after.head && now.branch == after.branch;
        assert_eq!(
            &undone.head,
            if is_at_its_commit {
                &before.head
            } else {
                &now.head
            }
        );
        self.applies.pop();
        self.count("undone");
    }
}
