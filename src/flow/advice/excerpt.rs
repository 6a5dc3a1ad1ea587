//! A patch as a model reads it, within a budget.

use std::time::Duration;

use similar::TextDiff;

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::known::KnownSecrets;

use super::reply::shortened;

const BUDGET: usize = 120 << 10;
pub(super) const MAX_TASK_BYTES: usize = 16 << 10;
const MAX_FILES: usize = 400;
const MAX_FILE_BYTES: usize = 1 << 20;
const DIFF_TIME: Duration = Duration::from_millis(200);

pub struct Excerpt {
    pub text: String,
    /// The files that it does not show in full.
    pub unread: Vec<RepoPath>,
}

impl Excerpt {
    /// The shortest files are served first, so that one huge file cannot crowd out the rest.
    pub fn of(task: &str, patch: &[Change], known: &KnownSecrets) -> Self {
        let (shown, rest) = patch.split_at(patch.len().min(MAX_FILES));
        let mut diffs: Vec<_> = shown
            .iter()
            .map(|change| (&change.path, diff(change, known)))
            .collect();
        diffs.sort_by_key(|(_, diff)| diff.as_ref().map(String::len));
        let mut parts = Vec::new();
        let mut left = BUDGET;
        let mut unread: Vec<_> = rest.iter().map(|change| change.path.clone()).collect();
        for (served, (path, diff)) in diffs.into_iter().enumerate() {
            let share = left / (shown.len() - served);
            if diff.as_ref().is_none_or(|diff| diff.len() > share) {
                unread.push(path.clone());
            }
            let diff = diff.map_or("(binary, or too large to show)".into(), |diff| {
                shortened(&diff, share)
            });
            left = left.saturating_sub(diff.len());
            parts.push(format!("diff {path}\n{}\n", diff.trim_end()));
        }
        parts.sort();
        unread.sort();
        if !rest.is_empty() {
            parts.push(format!("({} more files are not shown)\n", rest.len()));
        }
        let task = shortened(&known.mask(task), MAX_TASK_BYTES);
        let text = format!(
            "<task>\n{task}\n</task>\n\n<patch>\n{}</patch>",
            parts.concat()
        );
        Self { text, unread }
    }
}

fn diff(change: &Change, known: &KnownSecrets) -> Option<String> {
    let side = |entry: &Option<Entry>| {
        Some(match entry {
            None => ("absent", String::new()),
            Some(Entry::File {
                content,
                executable,
            }) if content.len() <= MAX_FILE_BYTES && !content.contains(&0) => (
                if *executable { "executable" } else { "file" },
                known.mask(&String::from_utf8_lossy(content)),
            ),
            Some(Entry::Link { target }) => (
                "symbolic link",
                known.mask(&String::from_utf8_lossy(target)),
            ),
            Some(Entry::Gitlink { commit }) => ("submodule", commit.clone()),
            Some(_) => return None,
        })
    };
    let (was, old) = side(&change.old)?;
    let (is, new) = side(&change.new)?;
    let lines = TextDiff::configure()
        .timeout(DIFF_TIME)
        .diff_lines(&old, &new);
    let kind = if was == is {
        String::new()
    } else {
        format!("({was} -> {is})\n")
    };
    Some(format!("{kind}{}", lines.unified_diff().context_radius(8)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_file_is_cut_and_named_and_hides_no_other() {
        let added = |name: &str, content: String| Change {
            path: RepoPath::new(name).unwrap(),
            old: None,
            new: Some(Entry::File {
                content: content.into(),
                executable: false,
            }),
        };
        let patch = [
            added("a.lock", "filler\n".repeat(50_000)),
            added("z.py", "eval(x)\n".into()),
        ];
        let excerpt = Excerpt::of("task", &patch, &KnownSecrets::default());
        assert!(excerpt.text.contains("+eval(x)") && excerpt.text.len() < BUDGET + 200);
        assert_eq!(excerpt.unread, [patch[0].path.clone()]);
    }
}
