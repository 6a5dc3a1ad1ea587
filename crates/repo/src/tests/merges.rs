//! Three-way merges, and the two questions that are answered with them: what a merge commit adds,
//! and how much of a change a file has.

use gix::ObjectId;

use ftl_core::domain::path::RepoPath;

use super::support::{TestRepo, lines, path};
use crate::merge::Presence;

/// Returns the merged tree, whether the merge is clean, and its conflicts.
fn merge(repo: &TestRepo, [base, ours, theirs]: [ObjectId; 3]) -> (ObjectId, bool, Vec<RepoPath>) {
    let merged = repo.merge_labelled(base, ours, theirs, "login").unwrap();
    (merged.tree, merged.is_clean, merged.conflicts)
}

/// Returns a tree whose one file, `f`, holds `lines(replaced)`.
fn version(repo: &TestRepo, replaced: &[(usize, &str)]) -> ObjectId {
    repo.tree(&[("f", lines(replaced).as_str())])
}

/// Returns a base, and two sides that edit distant lines of its file.
fn distant_edits(repo: &TestRepo) -> [ObjectId; 3] {
    [
        version(repo, &[]),
        version(repo, &[(3, "ours")]),
        version(repo, &[(15, "theirs")]),
    ]
}

#[test]
fn edits_to_distant_lines_merge_cleanly() {
    let repo = TestRepo::new();
    let both = version(&repo, &[(3, "ours"), (15, "theirs")]);
    assert_eq!(merge(&repo, distant_edits(&repo)), (both, true, vec![]));
}

#[test]
fn an_edit_follows_a_renamed_file() {
    let repo = TestRepo::new();
    let edited = lines(&[(15, "theirs")]);
    let sides = [
        version(&repo, &[]),
        repo.tree(&[("moved", &lines(&[]))]),
        repo.tree(&[("f", &edited)]),
    ];
    assert_eq!(
        merge(&repo, sides),
        (repo.tree(&[("moved", &edited)]), true, vec![])
    );
}

#[test]
fn a_new_file_does_not_follow_a_renamed_folder() {
    let repo = TestRepo::new();
    let sides = [
        repo.tree(&[("old/a", "1\n")]),
        repo.tree(&[("new/a", "1\n")]),
        repo.tree(&[("old/a", "1\n"), ("old/b", "2\n")]),
    ];
    let expected = repo.tree(&[("new/a", "1\n"), ("old/b", "2\n")]);
    assert_eq!(merge(&repo, sides), (expected, true, vec![]));
}

#[test]
fn a_custom_merge_driver_cannot_drop_a_side() {
    // This driver succeeds without doing anything, which would keep only our side.
    let repo = TestRepo::with_config("[merge \"keep\"]\ndriver = true\n");
    std::fs::write(repo.root().join(".gitattributes"), "* merge=keep\n").unwrap();
    let both = version(&repo, &[(3, "ours"), (15, "theirs")]);
    assert_eq!(merge(&repo, distant_edits(&repo)), (both, true, vec![]));
}

#[test]
fn conflict_markers_name_the_two_sides() {
    let repo = TestRepo::new();
    let sides = ["base\n", "mine\n", "task\n"].map(|text| repo.tree(&[("f", text)]));
    let marked = "<<<<<<< yours\nmine\n=======\ntask\n>>>>>>> login\n";
    assert_eq!(
        merge(&repo, sides),
        (repo.tree(&[("f", marked)]), false, vec![path("f")])
    );
    assert!(repo.has_conflict_marker(Some(repo.file(marked))).unwrap());
    assert!(!repo.has_conflict_marker(Some(repo.file("mine\n"))).unwrap());
}

#[test]
fn a_file_that_meets_a_folder_is_moved_aside_under_its_sides_name() {
    let repo = TestRepo::new();
    let sides = [
        repo.tree(&[("kept", "0\n")]),
        repo.tree(&[("kept", "0\n"), ("x", "1\n")]),
        repo.tree(&[("kept", "0\n"), ("x/y", "2\n")]),
    ];
    let expected = repo.tree(&[("kept", "0\n"), ("x/y", "2\n"), ("x~yours", "1\n")]);
    assert_eq!(
        merge(&repo, sides),
        (expected, false, vec![path("x~yours")])
    );
}

#[test]
fn departures_are_the_difference_from_gits_own_merge() {
    let repo = TestRepo::new();
    let both = lines(&[(3, "ours"), (15, "theirs")]);
    let with_extra_line = lines(&[(3, "ours"), (9, "extra"), (15, "theirs")]);
    let base = repo.tree(&[("f", &lines(&[])), ("gone", "old\n")]);
    let ours = repo.tree(&[("f", &lines(&[(3, "ours")]))]);
    let theirs = repo.tree(&[
        ("f", &lines(&[(15, "theirs")])),
        ("gone", "old\n"),
        ("new", "new\n"),
    ]);
    let by_git = repo.merge(base, ours, theirs).unwrap().tree;
    assert_eq!(by_git, repo.tree(&[("f", &both), ("new", "new\n")]));

    for (case, result) in [
        ("the automatic merge", by_git),
        (
            "an extra line",
            repo.tree(&[("f", &with_extra_line), ("new", "new\n")]),
        ),
        (
            "an extra file",
            repo.tree(&[("extra", "1\n"), ("f", &both), ("new", "new\n")]),
        ),
        ("only our side", ours),
        ("only their side", theirs),
        ("neither side", base),
    ] {
        assert_eq!(
            repo.departures([base, ours, theirs, result]).unwrap(),
            Some(repo.diff(by_git, result).unwrap()),
            "{case}"
        );
    }
}

#[test]
fn a_resolved_conflict_departs_from_the_text_with_markers() {
    let repo = TestRepo::new();
    let trees = ["base\n", "mine\n", "task\n", "resolved\n"].map(|text| repo.tree(&[("f", text)]));
    let departures = repo.departures(trees).unwrap().unwrap();
    let new_sides: Vec<_> = departures
        .iter()
        .map(|file| (file.path.clone(), file.new))
        .collect();
    assert_eq!(new_sides, [(path("f"), Some(repo.file("resolved\n")))]);

    let old = repo.read_blob(departures[0].old.unwrap().id).unwrap();
    let old = String::from_utf8(old).unwrap();
    // The markers' labels are git2's own, so only the first word of each line is compared.
    let words: Vec<_> = old
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert_eq!(words, ["<<<<<<<", "mine", "=======", "task", ">>>>>>>"]);
}

#[test]
fn departures_leave_renames_folders_and_binary_files_to_git() {
    let repo = TestRepo::new();
    let edited = lines(&[(15, "theirs")]);
    let rename = [
        version(&repo, &[]),
        repo.tree(&[("moved", &lines(&[]))]),
        repo.tree(&[("f", &edited)]),
        repo.tree(&[("moved", &edited)]),
    ];
    let folder = ["base", "x", "x/y", "x/y"].map(|name| repo.tree(&[(name, "1\n")]));
    let binary = ["\0base", "\0mine", "\0task", "\0task"].map(|text| repo.tree(&[("f", text)]));
    for trees in [rename, folder, binary] {
        assert_eq!(repo.departures(trees).unwrap(), None);
    }
}

const PRESENT: Presence = Presence {
    has_some: true,
    lacks_some: false,
    conflicts: false,
};
const ABSENT: Presence = Presence {
    has_some: false,
    lacks_some: true,
    conflicts: false,
};
const PARTLY_PRESENT: Presence = Presence {
    has_some: true,
    lacks_some: true,
    conflicts: false,
};
const UNCLEAR: Presence = Presence {
    has_some: false,
    lacks_some: false,
    conflicts: true,
};

fn conflicting(presence: Presence) -> Presence {
    Presence {
        conflicts: true,
        ..presence
    }
}

#[test]
fn presence_tells_which_hunks_of_a_change_a_file_has() {
    let repo = TestRepo::new();
    let first = (3, "new three");
    let second = (15, "new fifteen");
    let old = Some(repo.file(&lines(&[])));
    let new = Some(repo.file(&lines(&[first, second])));
    for (current, expected) in [
        (lines(&[]), ABSENT),
        (lines(&[(9, "mine")]), ABSENT),
        (lines(&[first, second]), PRESENT),
        (lines(&[first, (9, "mine"), second]), PRESENT),
        (lines(&[first]), PARTLY_PRESENT),
        (lines(&[(3, "my three"), (15, "my fifteen")]), UNCLEAR),
    ] {
        let found = repo.presence(old, new, Some(repo.file(&current))).unwrap();
        assert_eq!(found, expected, "{current}");
    }
}

#[test]
fn presence_sees_a_hunk_whose_neighbouring_line_was_edited() {
    let repo = TestRepo::new();
    let old = Some(repo.file(&lines(&[])));
    let new = Some(repo.file(&lines(&[(3, "new three")])));
    for (current, expected) in [
        (
            lines(&[(3, "new three"), (4, "mine")]),
            conflicting(PRESENT),
        ),
        (lines(&[(4, "mine")]), conflicting(ABSENT)),
    ] {
        let found = repo.presence(old, new, Some(repo.file(&current))).unwrap();
        assert_eq!(found, expected, "{current}");
    }
}

#[test]
fn presence_covers_new_files_deletions_and_modes() {
    let repo = TestRepo::new();
    let file = Some(repo.file(&lines(&[])));
    let executable = Some(repo.executable(&lines(&[])));
    let edited = Some(repo.file(&lines(&[(9, "mine")])));
    let edited_executable = Some(repo.executable(&lines(&[(9, "mine")])));
    let unrelated = Some(repo.file("something else\n"));
    for (case, [old, new, current], expected) in [
        ("no change", [file, file, edited], Presence::default()),
        (
            "added, then edited",
            [None, file, edited],
            conflicting(PRESENT),
        ),
        ("added, then replaced", [None, file, unrelated], UNCLEAR),
        ("deleted", [file, None, None], PRESENT),
        (
            "edited, not deleted",
            [file, None, edited],
            conflicting(ABSENT),
        ),
        ("old mode", [file, executable, edited], ABSENT),
        ("new mode", [file, executable, edited_executable], PRESENT),
    ] {
        assert_eq!(
            repo.presence(old, new, current).unwrap(),
            expected,
            "{case}"
        );
    }
}
