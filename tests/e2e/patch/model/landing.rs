//! `ftl apply` and `ftl undo`. Exit 0 means that the working tree holds the reviewed change merged
//! with the user's work. Any other exit means that nothing changed, but for markers asked for.

use super::Sequence;
use super::commands::UsersWork;
use super::files::{Files, PATHS};
use super::reference::{Branch, Merged, Task, merge, merge_file};

/// An apply that `ftl undo` can take back.
pub struct Apply {
    before: UsersWork,
    after: UsersWork,
    /// The task and the number of the approval that was applied.
    source: (String, usize),
}

impl Sequence {
    pub fn apply(&mut self, task: usize) {
        let model = self.tasks[task].clone();
        let flag = ["", "", "", "--commit", "--merge"][self.random.usize(..5)];
        let before = self.users_work();
        let mut arguments = vec!["apply", &model.name, flag];
        arguments.retain(|argument| !argument.is_empty());
        let ran = self.ftl(&arguments);
        let after = self.users_work();
        let is_undecided = model.is_pending && !model.is_fetched;
        if model.approved.is_empty() || is_undecided {
            assert!(
                ran.code != 0 && after == before,
                "applied without an approval"
            );
            return self.count("apply refused: not approved");
        }
        if model.branch > Branch::Approved && ran.stderr.contains("moved after you approved it") {
            assert!(ran.code == 1 && after == before);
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
            self.tasks[task].landed = model.approved.len();
            return self.note_apply(&model, before, after);
        }
        assert_eq!(ran.code, 1);
        // The user's files may have several true bases, such as after a revert of one round.
        let may_conflict =
            !expected.conflicts.is_empty() || model.overlaps_other_work(&before.files);
        if after != before {
            assert!(
                flag == "--merge" && may_conflict,
                "a refusal changed the user's work"
            );
            self.check_markers(&model, &before, &expected, &after);
        } else if ran.stderr.contains("uncommitted edits") {
            let edited = Files::in_commit(&self.world, "HEAD").differing(&before.files);
            let is_staged = !self
                .world
                .git(&["diff", "--cached", "--name-only"])
                .is_empty();
            assert!(flag == "--commit" && (is_staged || !edited.is_empty()));
            self.count("apply refused: uncommitted edits");
        } else if expected.conflicts.is_empty() {
            assert!(may_conflict, "refused a change that merges");
            self.count("apply refused: the user has edited its lines");
        } else {
            self.count("apply refused: a conflict");
        }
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
            let explains = |base: &&Files| {
                let sides = [base, before, model.result()].map(|files| files.text(path));
                merge_file(&self.world, sides) == Some(after.text(path).map(String::from))
            };
            assert!(
                model.possibly_edited(path, before).iter().any(explains),
                "{path} was\n{:?}\nand is\n{:?}\nbut should be\n{:?}\nwith conflicts in {:?}",
                before.text(path),
                after.text(path),
                expected.files.text(path),
                expected.conflicts,
            );
            outcome = "applied, taking a partly lost file for an edited one";
        }
        self.count(outcome);
    }

    fn check_commit(&mut self, is_asked: bool, before: &UsersWork, after: &UsersWork) {
        let touched = before.files.differing(&after.files);
        if !is_asked || touched.is_empty() {
            return assert!(after.has_history_of(before));
        }
        let mut expected = Files::in_commit(&self.world, &before.head);
        for &path in &touched {
            assert_eq!(
                expected.text(path),
                before.files.text(path),
                "committed the user's edits"
            );
            expected.set_text(path, after.files.text(path));
        }
        assert_eq!(Files::in_commit(&self.world, "HEAD"), expected);
        assert_eq!(self.world.git(&["rev-parse", "HEAD^"]).trim(), before.head);
        let status = [&["status", "--short", "--"], &touched[..]].concat();
        assert_eq!(self.world.git(&status), "");
        self.count("committed");
    }

    /// Then takes the markers back, since the model cannot read a file that has any.
    fn check_markers(
        &mut self,
        model: &Task,
        before: &UsersWork,
        expected: &Merged,
        after: &UsersWork,
    ) {
        assert!(after.has_history_of(before));
        for path in before.files.differing(&after.files) {
            let text = after.files.text(path).unwrap_or_default();
            if text.contains("<<<<<<<") {
                assert!(text.contains("<<<<<<< yours"), "{text}");
                assert!(text.contains(&format!("{}\n", model.name)), "{text}");
            } else if expected.conflicts.is_empty() && !model.overlaps_other_work(&before.files) {
                assert_eq!(after.files.text(path), expected.files.text(path));
            }
        }
        self.ftl(&["undo"]).success();
        assert_eq!(self.users_work(), *before);
        self.count("applied with markers");
    }

    fn note_apply(&mut self, model: &Task, before: UsersWork, after: UsersWork) {
        if after.files == before.files {
            return;
        }
        let source = (model.approved_as.clone(), model.approved.len());
        // Making the latest apply whole again leaves nothing more to undo.
        if let Some(latest) = self.applies.last()
            && latest.source == source
            && latest.after.files == after.files
            && latest.before.head == latest.after.head
            && before.head == after.head
            && latest.before.branch == before.branch
        {
            let is_on_line = format!("git merge-base --is-ancestor {} HEAD", latest.before.head);
            if self.shell(&is_on_line) {
                return;
            }
        }
        self.applies.push(Apply {
            before,
            after,
            source,
        });
    }

    pub fn undo(&mut self) {
        let now = self.users_work();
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
