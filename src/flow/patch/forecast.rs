//! Tells beforehand whether a patch would still merge with the user's files.

use std::collections::BTreeSet;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_repo::Repo;

use crate::flow::Result;
use crate::flow::context::Project;
use crate::flow::records::finish::task_name_of;

/// A task's patch: the change from its snapshot to its commit.
#[derive(Clone, Copy)]
pub struct Patch {
    pub snapshot: CommitId,
    pub commit: CommitId,
}

/// Returns, for each patch, the paths in which it conflicts with the working tree as it is now.
///
/// This is only a forecast, and applying makes the real merge. So a patch that cannot be compared,
/// because a file is unreadable or a filter fails, has no conflicts here and hides no other's.
pub fn conflicts(project: &Project, patches: &[Patch]) -> Result<Vec<Vec<RepoPath>>> {
    if patches.is_empty() {
        return Ok(Vec::new());
    }
    let repo = &project.repo;
    let mut forecaster = repo.forecaster()?;
    let mut compare = |patch: &Patch| -> Result<Vec<RepoPath>> {
        let result = repo.tree_of(patch.commit)?;
        let mut paths = forecaster.conflicts(repo.tree_of(patch.snapshot)?, result)?;
        if paths.is_empty() {
            return Ok(paths);
        }
        for snapshot in snapshots_beneath(repo, patch)? {
            let from_there = forecaster.conflicts(repo.tree_of(snapshot)?, result)?;
            paths.retain(|path| from_there.contains(path));
        }
        Ok(paths)
    };
    Ok(patches
        .iter()
        .map(|patch| compare(patch).unwrap_or_default())
        .collect())
}

/// Returns the snapshots from before the work that `patch` builds on: its task's earlier rounds,
/// and any task that it is stacked on. A file that merely lacks that work is no conflict.
fn snapshots_beneath(repo: &Repo, patch: &Patch) -> Result<Vec<CommitId>> {
    let stored = task_name_of(repo, patch.commit)?.map(|name| repo.task(&name));
    let Some(stored) = stored.transpose()?.flatten() else {
        return Ok(Vec::new());
    };
    let rounds = stored.task.rounds();
    let snapshots = rounds.flat_map(|round| [round.snapshot, round.users_snapshot()]);
    let mut snapshots = BTreeSet::from_iter(snapshots);
    snapshots.remove(&patch.snapshot);
    Ok(snapshots.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fs;
    use std::process::Command;

    use ftl_core::domain::change::Entry;
    use ftl_core::trusted::known::{KnownSecrets, KnownValueKind};
    use ftl_repo::Repo;

    const TEXT: &str = "one\ntwo\nthree\nfour\nfive\nsix\nseven\n";
    const SECRET: &str = "made-up-4f9Qz74f9Qz74f9Qz7";

    /// Returns the conflicts between a patch, which sets or deletes files, and what the shell
    /// script `user` does to the working tree. `SECRET` is masked in the patch's snapshot.
    fn forecast(files: &[(&str, &str)], patch: &[(&str, Option<&str>)], user: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("project");
        let masks = folder.path().join("masks");
        let repo = Repo::create(&root, files)
            .unwrap()
            .with_mask_store(masks.clone());
        let known = KnownSecrets::new([("TOKEN", KnownValueKind::Real, SECRET.as_bytes())]);
        let head = repo.tree_of(repo.head()).unwrap();
        let with = |tree, files: BTreeMap<&str, Option<&str>>| {
            let edit = |(path, text): (&str, Option<&str>)| {
                let file = text.map(|text| Entry::File {
                    content: text.to_owned().into(),
                    executable: false,
                });
                (super::RepoPath::new(path).unwrap(), file)
            };
            let edits = Vec::from_iter(files.into_iter().map(edit));
            repo.tree_with_edits(head, tree, &edits, &known)
                .unwrap()
                .tree
        };
        let snapshot = with(
            head,
            files
                .iter()
                .map(|&(path, text)| (path, Some(text)))
                .collect(),
        );
        let result = with(snapshot, patch.iter().copied().collect());

        let mut shell = Command::new("sh");
        shell
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin");
        let status = shell.args(["-ec", user]).current_dir(&root).status();
        assert!(status.unwrap().success());
        let repo = Repo::discover(Some(&root)).unwrap().with_mask_store(masks);
        let objects = || fs::read_dir(root.join(".git/objects")).unwrap().count();
        let before = objects();
        let conflicts = repo.forecaster().unwrap().conflicts(snapshot, result);
        assert_eq!(objects(), before);
        conflicts.unwrap().iter().map(ToString::to_string).collect()
    }

    #[test]
    fn only_what_git_would_not_merge_is_a_conflict() {
        let edited = TEXT.replace("two", "agent");
        let commit = "git -c user.name=a -c user.email=a@example.test commit -qm moved";
        let renamed = format!("git mv a b; {commit}");
        let edit = [("a", Some(edited.as_str()))];
        let rename = [("a", None), ("b", Some(TEXT))];
        let addition = [("new/file", Some("agent\n"))];
        for (patch, user, expected) in [
            (&edit[..], "true", &[][..]),
            (&edit, "sed -i s/six/user/ a", &[]),
            (&edit, "sed -i s/two/agent/ a", &[]),
            (&edit, "sed -i s/two/user/ a", &["a"]),
            (&edit, "rm a", &["a"]),
            (&edit, &renamed, &[]),
            (&rename, "sed -i s/six/user/ a", &[]),
            (&rename[..1], "sed -i s/six/user/ a", &["a"]),
            (&rename[..1], "rm a", &[]),
            (&addition, "mkdir new", &[]),
            (&addition, "mkdir new; echo user > new/file", &["new/file"]),
            (&addition, "echo user > new", &["new/file"]),
        ] {
            assert_eq!(forecast(&[("a", TEXT)], patch, user), expected, "{user}");
        }
    }

    #[test]
    fn masks_and_line_endings_are_no_conflict() {
        let text = format!("{SECRET}\n{TEXT}");
        let edited = text.replace("one", "agent");
        let files = [(".gitattributes", "* text=auto\n"), ("a", &text)];
        let patch = [("a", Some(edited.as_str()))];
        for user in ["true", r"sed -i 's/six/user/; s/$/\r/' a"] {
            assert_eq!(forecast(&files, &patch, user), [""; 0], "{user}");
        }
        assert_eq!(forecast(&files, &patch, "sed -i s/one/user/ a"), ["a"]);
    }
}
