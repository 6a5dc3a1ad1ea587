//! Reading, comparing and editing trees.

use std::fs;

use gix::objs::Write;

use ftl_core::domain::task::{ChangedPath, Status};

use super::support::{TestRepo, lines, path};
use crate::tree::{Difference, Edits, Slot};

fn difference(name: &str, old: Option<Slot>, new: Option<Slot>) -> Difference {
    Difference {
        path: path(name),
        old,
        new,
    }
}

#[test]
fn an_edit_writes_the_same_tree_as_git() {
    let repo = TestRepo::new();
    // Git sorts a folder as if its name ended in a slash, so `a` comes between the other two.
    let files = [("a.txt", "1"), ("a/b/c", "2"), ("a0", "3")];
    fs::create_dir_all(repo.root().join("a/b")).unwrap();
    for (name, content) in files {
        fs::write(repo.root().join(name), content).unwrap();
    }
    repo.run_git(&["add", "--all"]);
    assert_eq!(repo.tree(&files).to_string(), repo.run_git(&["write-tree"]));
}

#[test]
fn an_edit_drops_emptied_folders_and_ignores_a_missing_path() {
    let repo = TestRepo::new();
    let tree = repo.tree(&[("a/b/only", "1"), ("kept", "2")]);
    let edits = Edits::from([(path("a/b/only"), None), (path("never/there"), None)]);
    assert_eq!(
        repo.edit(tree, &edits).unwrap(),
        repo.tree(&[("kept", "2")])
    );
}

#[test]
fn a_view_finds_files_and_nothing_below_them() {
    let repo = TestRepo::new();
    let view = repo.view(repo.tree(&[("a/b", "1")]));
    assert_eq!(view.get(&path("a/b")).unwrap(), Some(repo.file("1")));
    assert_eq!(view.get(&path("a/c")).unwrap(), None);
    assert_eq!(view.get(&path("a/b/c")).unwrap(), None);
}

#[test]
fn a_diff_lists_each_changed_file_in_the_order_of_paths() {
    let repo = TestRepo::new();
    let old = repo.tree(&[("a/x", "1"), ("a-b", "1"), ("gone", "1"), ("same/f", "1")]);
    let new = repo.tree(&[
        ("a/x", "2"),
        ("a-b", "2"),
        ("new/deep/f", "2"),
        ("same/f", "1"),
    ]);
    let one = Some(repo.file("1"));
    let two = Some(repo.file("2"));
    assert_eq!(
        repo.diff(old, new).unwrap(),
        [
            difference("a-b", one, two),
            difference("a/x", one, two),
            difference("gone", one, None),
            difference("new/deep/f", None, two),
        ]
    );
    assert!(repo.diff(old, old).unwrap().is_empty());
}

#[test]
fn a_change_of_mode_alone_is_a_difference() {
    let repo = TestRepo::new();
    let old = repo.tree(&[("run", "1")]);
    let executable = Some(repo.executable("1"));
    let new = repo
        .edit(old, &Edits::from([(path("run"), executable)]))
        .unwrap();
    assert_eq!(
        repo.diff(old, new).unwrap(),
        [difference("run", Some(repo.file("1")), executable)]
    );
}

#[test]
fn a_file_and_a_folder_can_trade_places() {
    let repo = TestRepo::new();
    let as_file = repo.tree(&[("a", "1")]);
    let as_folder = repo.tree(&[("a/b", "2")]);
    assert_eq!(
        repo.diff(as_file, as_folder).unwrap(),
        [
            difference("a", Some(repo.file("1")), None),
            difference("a/b", None, Some(repo.file("2"))),
        ]
    );
    for (from, to) in [(as_file, as_folder), (as_folder, as_file)] {
        let differences = repo.diff(from, to).unwrap();
        let edits: Edits = differences
            .into_iter()
            .map(|file| (file.path, file.new))
            .collect();
        assert_eq!(repo.edit(from, &edits).unwrap(), to);
    }
}

#[test]
fn a_diff_refuses_a_tree_with_two_entries_of_one_name() {
    let repo = TestRepo::new();
    let mut bytes: Vec<u8> = Vec::new();
    for content in ["1", "2"] {
        bytes.extend_from_slice(b"100644 a\0");
        bytes.extend_from_slice(repo.file(content).id.as_bytes());
    }
    let tree = repo
        .objects
        .objects
        .write_buf(gix::objs::Kind::Tree, &bytes)
        .unwrap();
    assert_eq!(
        repo.diff(repo.empty_tree(), tree).unwrap_err().to_string(),
        "cannot use the repository: a tree has two entries named `a`"
    );
}

#[test]
fn a_summary_shows_a_moved_and_edited_file_as_one_rename() {
    let repo = TestRepo::new();
    let old = repo.tree(&[
        ("edited", "1\n"),
        ("gone", "unrelated\n"),
        ("old name", &lines(&[])),
    ]);
    let new = repo.tree(&[
        ("added", "something else\n"),
        ("edited", "2\n"),
        ("new name", &lines(&[(3, "three")])),
    ]);
    let changed = |name: &str, status: Status, from: Option<&str>| ChangedPath {
        path: path(name),
        status,
        from: from.map(path),
    };
    assert_eq!(
        repo.summarise(old, new).unwrap(),
        [
            changed("added", Status::Added, None),
            changed("edited", Status::Modified, None),
            changed("gone", Status::Deleted, None),
            changed("new name", Status::Renamed, Some("old name")),
        ]
    );
}
