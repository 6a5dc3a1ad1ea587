//! Parsing patch files, both those that git writes and faulty ones.

use gix::ObjectId;

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::path::RepoPath;

use super::support::{TestRepo, lines, path};
use crate::patch_file::{self, ParsedPatch, PatchError, PatchLimits};
use crate::stored::PatchTarget;
use crate::tree::Edits;

const LIMITS: PatchLimits = PatchLimits {
    files: 10,
    bytes: 1 << 20,
};
const ORIGINAL: &str = "one\ntwo\nthree\n";
const PATCHED: &str = "one\nTWO\nthree\n";
/// Turns `ORIGINAL` into `PATCHED`.
const EDIT: &str = "\
diff --git a/f b/f
--- a/f
+++ b/f
@@ -1,3 +1,3 @@
 one
-two
+TWO
 three
";

fn parse(
    repo: &TestRepo,
    tree: ObjectId,
    text: impl AsRef<[u8]>,
) -> Result<ParsedPatch, PatchError> {
    let target = PatchTarget {
        repo,
        tree: repo.view(tree),
        allows_blobs_by_id: false,
    };
    patch_file::parse(text.as_ref(), &target, &LIMITS)
}

fn edit(name: &str, old: &str, new: &str) -> Change {
    let file = |content: &str| Entry::File {
        content: content.to_owned().into(),
        executable: false,
    };
    Change {
        path: path(name),
        old: Some(file(old)),
        new: Some(file(new)),
    }
}

#[test]
fn a_patch_from_git_gives_the_changes_that_it_was_made_from() {
    let repo = TestRepo::new();
    let old = repo.tree(&[
        ("binary", "\0old"),
        ("caf\u{e9} menu", "old\n"),
        ("deleted", "deleted\n"),
        ("no newline", "old"),
        ("old name", &lines(&[])),
        ("script", "run\n"),
    ]);
    let new = repo.tree(&[
        ("added/file", "something else\n"),
        ("binary", "\0new"),
        ("caf\u{e9} menu", "new\n"),
        ("new name", &lines(&[(3, "three"), (15, "fifteen")])),
        ("no newline", "new"),
    ]);
    let script = Edits::from([(path("script"), Some(repo.executable("run\n")))]);
    let new = repo.edit(new, &script).unwrap();

    let parsed = parse(&repo, old, repo.patch_text(old, new).unwrap()).unwrap();
    let expected = repo.stored_changes(&repo.diff(old, new).unwrap()).unwrap();
    assert_eq!(parsed.commit_changes, [expected]);
    assert!(parsed.misread_by_git.is_empty());
    assert!(parsed.prose.is_empty());
}

#[test]
fn a_hunk_is_applied_where_its_lines_have_moved_to() {
    let repo = TestRepo::new();
    let old = format!("new first line\n{ORIGINAL}");
    let new = format!("new first line\n{PATCHED}");
    let parsed = parse(&repo, repo.tree(&[("f", &old)]), EDIT).unwrap();
    assert_eq!(parsed.commit_changes, [vec![edit("f", &old, &new)]]);
}

#[test]
fn each_commit_of_a_series_builds_on_the_one_before() {
    let repo = TestRepo::new();
    let first_mail = "From 1111111 Mon Sep 17 00:00:00 2001\nSubject: First\n\n";
    let second_mail = "From 2222222 Mon Sep 17 00:00:00 2001\nSubject: Second\n\n";
    let second_edit = EDIT.replace("-two\n+TWO", "-TWO\n+2");
    let text = format!("{first_mail}{EDIT}{second_mail}{second_edit}");
    let parsed = parse(&repo, repo.tree(&[("f", ORIGINAL)]), text).unwrap();
    assert_eq!(
        parsed.commit_changes,
        [
            vec![edit("f", ORIGINAL, PATCHED)],
            vec![edit("f", PATCHED, "one\n2\nthree\n")],
        ]
    );
    assert_eq!(
        String::from_utf8(parsed.prose).unwrap(),
        format!("{first_mail}{second_mail}")
    );
}

#[test]
fn a_patch_without_prefixes_also_names_the_file_that_git_apply_would_change() {
    let repo = TestRepo::new();
    let tree = repo.tree(&[("f", ORIGINAL), ("src/f", ORIGINAL)]);
    let text = EDIT.replace("a/f", "src/f").replace("b/f", "src/f");
    let parsed = parse(&repo, tree, text).unwrap();
    assert_eq!(
        parsed.commit_changes,
        [vec![edit("src/f", ORIGINAL, PATCHED)]]
    );
    assert_eq!(parsed.misread_by_git, [edit("f", ORIGINAL, PATCHED)]);
}

#[test]
fn a_faulty_patch_is_refused_with_its_reason() {
    let repo = TestRepo::new();
    let tree = repo.tree(&[("f", ORIGINAL)]);
    let damaged = |what: &str| PatchError::Damaged(format!("a file's header has {what}"));
    let mode_change = "diff --git a/f b/f\nold mode 100644\nnew mode 100755\n";
    let cases: [(String, PatchError); 10] = [
        ("just words\n".into(), PatchError::NotGit),
        (EDIT.replace("diff --git a/f b/f\n", ""), PatchError::NotGit),
        (EDIT.replace('\n', "\r\n"), PatchError::Crlf),
        (
            format!("Content-Transfer-Encoding: base64\n\n{EDIT}"),
            PatchError::Encoded,
        ),
        (
            EDIT.replace("+++ b/f", "+++ b/g"),
            damaged("names that disagree"),
        ),
        (
            mode_change.replace("100755", "104755"),
            damaged("a file mode that git does not use"),
        ),
        (
            EDIT.replace("/f", "/../f"),
            PatchError::Path(RepoPath::new("../f").unwrap_err()),
        ),
        (
            EDIT.replace("-two", "-other"),
            PatchError::DoesNotApply(path("f")),
        ),
        (
            "diff --git a/f b/f\nBinary files a/f and b/f differ\n".into(),
            PatchError::NoContent(path("f")),
        ),
        (mode_change.repeat(11), PatchError::Limit("10 files".into())),
    ];
    for (text, expected) in cases {
        let error = parse(&repo, tree, &text)
            .err()
            .map(|error| error.to_string());
        assert_eq!(error, Some(expected.to_string()), "{text}");
    }
}

#[test]
fn a_small_binary_patch_cannot_unpack_past_the_limit() {
    let repo = TestRepo::new();
    let old = repo.tree(&[("f", ORIGINAL)]);
    let zeros = "\0".repeat((1 << 20) + 1);
    let new = repo.tree(&[("f", ORIGINAL), ("zeros", &zeros)]);
    let text = repo.patch_text(old, new).unwrap();
    assert!(text.len() < 1 << 16);
    let error = parse(&repo, old, text).err().map(|error| error.to_string());
    assert_eq!(error.as_deref(), Some("it is over the limit of 1 MiB"));
}
