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
        let is_skipped = |old: Option<&str>, new: Option<&str>| {
            let line = new.map_or_else(|| format!("-{}", old.unwrap()), |new| format!("+{new}"));
            let found = hunks.iter().find(|(hunk, _)| hunk.contains(&line));
            found.unwrap_or_else(|| panic!("no hunk shows {line}")).1 == "n"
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
                if before != after && place != NAME && is_skipped(before, after) {
                    chosen.set(place, before);
                }
            }
        }
        if hunks.iter().all(|(_, answer)| *answer == "n") {
            return None;
        }
        // A rename is no line of a hunk, so either name will do.
        let stored = self.record(&model.name);
        let stored = self.files_in(stored["commit"].as_str().unwrap());
        if chosen.file(NAME.0).is_some() && stored.get(NAME) == old.get(NAME) {
            chosen.set(NAME, old.get(NAME));
        }
        assert_eq!(stored, chosen);
        Some(chosen)
    }
}
