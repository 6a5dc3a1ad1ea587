//! What an approval's digest covers, and the status that a commit gets.

use gix::ObjectId;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::rule::RuleId;
use ftl_core::domain::trailers::Trailers;

use super::support::{TestRepo, path};
use crate::approval::{ApprovalStatus, ApprovedCommit, GatedTree};
use crate::tree::Edits;

/// The message that approves the change from `BEFORE` to `AFTER`. Approved commits that users
/// already have stay valid only while this digest stays the same.
const MESSAGE: &str = "\
Add login

FTL-Task: login
FTL-Agent: claude
FTL-Approved-By: Dev <dev@example.test>
FTL-Allowed: added
FTL-Digest: v1:sha256:0d3a1cafe5a95d92dbe53f57272c95ac69d9b850f50fae108e568574cdb13ef6
";
const BEFORE: &[(&str, &str)] = &[("edited", "old\n"), ("gone", "gone\n")];
const AFTER: &[(&str, &str)] = &[("added", "added\n"), ("edited", "new\n")];

fn trailers(allowed: &[&str]) -> Trailers {
    Trailers {
        task: "login".into(),
        agent: "claude".into(),
        approver: "Dev <dev@example.test>".into(),
        allowed: allowed.iter().copied().map(path).collect(),
    }
}

/// Returns an approval of `tree` on top of `parent`. It names no approver, since git supplies that.
fn approval(parent: CommitId, tree: ObjectId, allowed: &[&str]) -> ApprovedCommit<'static> {
    let unattributed = Trailers {
        approver: String::new(),
        ..trailers(allowed)
    };
    ApprovedCommit::new(
        GatedTree::unchecked(tree),
        Some(parent),
        "Add login",
        unattributed,
    )
}

fn message_of(repo: &TestRepo, commit: CommitId) -> String {
    String::from_utf8(repo.commit(commit).unwrap().message).unwrap()
}

/// Returns the status of an unsigned commit with `message` that turns the tree `old` into `new`.
fn status(
    repo: &TestRepo,
    [old, new]: [ObjectId; 2],
    message: &str,
    signers: Option<&str>,
) -> ApprovalStatus {
    let parent = repo.commit_internally(old, &[], "Start").unwrap();
    let id = repo.commit_internally(new, &[parent], message).unwrap();
    let commit = repo.commit(id).unwrap();
    let differences = repo.diff(old, new).unwrap();
    repo.approval_status(&commit, &differences, signers)
        .unwrap()
}

#[test]
fn an_approved_commit_has_the_approver_the_touched_allowed_paths_and_the_digest() {
    let repo = TestRepo::new();
    let parent = repo
        .commit_internally(repo.tree(BEFORE), &[], "Start")
        .unwrap();
    let tree = repo.tree(AFTER);
    let id = repo
        .commit_approved(approval(parent, tree, &["added", "untouched", "added"]))
        .unwrap();
    assert_eq!(message_of(&repo, id), MESSAGE);
    let commit = repo.commit(id).unwrap();
    assert_eq!(commit.tree, tree);
    assert_eq!(commit.parents, [parent]);
}

#[test]
fn an_approval_is_valid_for_its_change_even_after_a_rebase_or_a_new_subject() {
    let repo = TestRepo::new();
    let original = [BEFORE, AFTER].map(|files| repo.tree(files));
    let other_file = Edits::from([(path("other"), Some(repo.file("other\n")))]);
    let rebased = original.map(|tree| repo.edit(tree, &other_file).unwrap());
    let reworded = MESSAGE.replace("Add login", "Let users log in");
    for (trees, message) in [
        (original, MESSAGE),
        (rebased, MESSAGE),
        (original, reworded.as_str()),
    ] {
        assert_eq!(
            status(&repo, trees, message, None),
            ApprovalStatus::Valid(trailers(&["added"]))
        );
    }
}

#[test]
fn an_approval_does_not_match_any_other_change() {
    let repo = TestRepo::new();
    let old = repo.tree(BEFORE);
    let new = repo.tree(AFTER);
    let with = |tree: ObjectId, name: &str, slot| {
        let edits = Edits::from([(path(name), Some(slot))]);
        repo.edit(tree, &edits).unwrap()
    };
    for (case, trees) in [
        (
            "other new content",
            [old, with(new, "edited", repo.file("other\n"))],
        ),
        (
            "other old content",
            [with(old, "edited", repo.file("other\n")), new],
        ),
        (
            "another mode",
            [old, with(new, "edited", repo.executable("new\n"))],
        ),
        (
            "an extra file",
            [old, with(new, "extra", repo.file("extra\n"))],
        ),
        (
            "a missing deletion",
            [old, with(new, "gone", repo.file("gone\n"))],
        ),
        (
            "another path",
            [
                old,
                repo.tree(&[("added2", "added\n"), ("edited", "new\n")]),
            ],
        ),
    ] {
        assert_eq!(
            status(&repo, trees, MESSAGE, None),
            ApprovalStatus::Mismatched,
            "{case}"
        );
    }
}

#[test]
fn a_message_whose_trailers_were_changed_is_not_valid() {
    let repo = TestRepo::new();
    let trees = [BEFORE, AFTER].map(|files| repo.tree(files));
    for (from, to, expected) in [
        ("Task: login", "Task: other", ApprovalStatus::Mismatched),
        ("Agent: claude", "Agent: other", ApprovalStatus::Mismatched),
        ("By: Dev", "By: Other", ApprovalStatus::Mismatched),
        ("Allowed: added", "Allowed: .", ApprovalStatus::Mismatched),
        ("v1:sha256:", "v2:sha256:", ApprovalStatus::UnknownFormat),
        ("FTL-Digest", "Other", ApprovalStatus::Missing),
        ("FTL-", "Other-", ApprovalStatus::Missing),
    ] {
        let message = MESSAGE.replace(from, to);
        assert_eq!(status(&repo, trees, &message, None), expected, "{message}");
    }
}

#[test]
fn an_unsigned_approval_is_not_valid_where_signers_are_required() {
    let repo = TestRepo::new();
    let trees = [BEFORE, AFTER].map(|files| repo.tree(files));
    let signers = Some("dev@example.test ssh-ed25519 AAAA");
    assert_eq!(
        status(&repo, trees, MESSAGE, signers),
        ApprovalStatus::Unsigned
    );
}

#[test]
fn a_squash_is_valid_only_if_the_whole_branch_was_approved() {
    let repo = TestRepo::new();
    let start = repo.tree(&[("kept", "0\n")]);
    let middle = repo.tree(&[("a", "1\n"), ("kept", "0\n")]);
    let end = repo.tree(&[("a", "1\n"), ("b", "2\n"), ("kept", "0\n")]);
    let root = repo.commit_internally(start, &[], "Start").unwrap();
    let first = repo
        .commit_approved(approval(root, middle, &["a"]))
        .unwrap();
    for (branch_start, expected) in [
        (Some(start), ApprovalStatus::Valid(trailers(&["b", "a"]))),
        (None, ApprovalStatus::Mismatched),
    ] {
        let second = ApprovedCommit {
            branch_start,
            ..approval(first, end, &["b"])
        };
        let second = repo.commit_approved(second).unwrap();
        let message = [first, second].map(|id| message_of(&repo, id)).join("\n");
        assert_eq!(status(&repo, [start, end], &message, None), expected);
    }
}

#[test]
fn each_status_but_valid_names_the_rule_that_it_breaks() {
    for (approval_status, expected) in [
        (ApprovalStatus::Valid(trailers(&[])), None),
        (ApprovalStatus::Missing, Some(RuleId::APPROVAL_MISSING)),
        (ApprovalStatus::Mismatched, Some(RuleId::APPROVAL_MISMATCH)),
        (
            ApprovalStatus::UnknownFormat,
            Some(RuleId::APPROVAL_MISMATCH),
        ),
        (ApprovalStatus::Unsigned, Some(RuleId::APPROVAL_UNSIGNED)),
    ] {
        assert_eq!(approval_status.objection().map(|(rule, _)| rule), expected);
    }
}
