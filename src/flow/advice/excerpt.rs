//! Turns a patch into text for a model, within a size limit.

use std::time::Duration;

use similar::TextDiff;

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::known::KnownSecrets;

use super::reply::shortened;

const MAX_EXCERPT_BYTES: usize = 120 << 10;
pub(super) const MAX_TASK_BYTES: usize = 16 << 10;
const MAX_FILES: usize = 400;
const MAX_FILE_BYTES: usize = 1 << 20;
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

/// A task and its patch as a model reads them, with secrets masked.
pub struct Excerpt {
    pub text: String,
    /// The files that `text` does not show in full.
    pub unread: Vec<RepoPath>,
}

impl Excerpt {
    /// Builds the excerpt. The shortest diffs get their space first, so that one huge file cannot
    /// crowd out the rest.
    pub fn of(task: &str, patch: &[Change], known: &KnownSecrets) -> Self {
        let (shown, rest) = patch.split_at(patch.len().min(MAX_FILES));
        let mut diffs: Vec<_> = shown
            .iter()
            .map(|change| (&change.path, diff(change, known)))
            .collect();
        diffs.sort_by_key(|(_, diff)| diff.as_ref().map(String::len));
        let mut parts = Vec::new();
        let mut bytes_left = MAX_EXCERPT_BYTES;
        let mut unread: Vec<_> = rest.iter().map(|change| change.path.clone()).collect();
        for (index, (path, diff)) in diffs.into_iter().enumerate() {
            let allowance = bytes_left / (shown.len() - index);
            if diff.as_ref().is_none_or(|diff| diff.len() > allowance) {
                unread.push(path.clone());
            }
            let diff = diff.map_or("(binary, or too large to show)".into(), |diff| {
                shortened(&diff, allowance)
            });
            bytes_left = bytes_left.saturating_sub(diff.len());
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

/// Returns the change as a unified diff, or None if the file is binary or too large.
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
    let (old_kind, old) = side(&change.old)?;
    let (new_kind, new) = side(&change.new)?;
    let lines = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_lines(&old, &new);
    let kind = if old_kind == new_kind {
        String::new()
    } else {
        format!("({old_kind} -> {new_kind})\n")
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
        assert!(excerpt.text.contains("+eval(x)") && excerpt.text.len() < MAX_EXCERPT_BYTES + 200);
        assert_eq!(excerpt.unread, [patch[0].path.clone()]);
    }
}
