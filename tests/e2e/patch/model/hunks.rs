//! `ftl approve -p`. A changed line is approved exactly if the question that showed it got a yes.

use super::Sequence;
use super::files::{Files, NAME, groups};
use super::reference::Task;

const QUESTION: &str = "Accept this hunk?";
/// More than any patch of these files has.
const MAX_HUNKS: usize = 12;

impl Sequence {
    /// An answer on each line.
    pub fn any_answers(&mut self) -> String {
        let answer = |_| if self.one_in(3) { "n\n" } else { "y\n" };
        (0..MAX_HUNKS).map(answer).collect()
    }

    /// The files of `model` with only the accepted hunks, or None if there is no such hunk.
    /// `dialogue` is what FTL printed.
    pub fn chosen_hunks(&self, model: &Task, answers: &str, dialogue: &str) -> Option<Files> {
        let (asked, _) = dialogue.rsplit_once(QUESTION).expect("no question");
        let hunks = Vec::from_iter(asked.split(QUESTION).zip(answers.lines()));
        let is_refused = |text: &str| {
            let found = hunks.iter().find(|(hunk, _)| hunk.contains(text));
            found.unwrap_or_else(|| panic!("no hunk shows {text}")).1 == "n"
        };
        let is_skipped = |old: Option<&str>, new: Option<&str>| match new {
            Some(new) => is_refused(&format!("+{new}")),
            None => is_refused(&format!("-{}", old.unwrap())),
        };
        let old = model.result();
        let new = &model.proposal;
        let mut chosen = new.clone();
        for path in old.differing(new) {
            let first_lines = [old, new].map(|files| files.file(path)?.1.lines().next());
            if first_lines.contains(&None) {
                if is_skipped(first_lines[0], first_lines[1]) {
                    chosen.set_text(path, old.text(path));
                }
                continue;
            }
            for place in groups(path).into_iter().flatten() {
                let [before, after] = [old, new].map(|files| files.get(place));
                let stays = match place {
                    _ if before == after => true,
                    NAME => is_refused("renamed from"),
                    _ => is_skipped(before, after),
                };
                if stays {
                    chosen.set(place, before);
                }
            }
        }
        if hunks.iter().all(|(_, answer)| *answer == "n") {
            return None;
        }
        // A renewal replaces the record's patch with the whole branch.
        let record = self.record(&model.name);
        if !record["from_branch"].is_string() {
            assert_eq!(self.files_in(record["commit"].as_str().unwrap()), chosen);
        }
        Some(chosen)
    }
}
