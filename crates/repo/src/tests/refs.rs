//! Moving refs: compare-and-swap, transactions, stale locks and the quarantine.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Barrier;
use std::time::{Duration, SystemTime};

use super::support::TestRepo;
use crate::{Repo, RepoError};

const NAME: &str = "refs/ftl/test/one";
const OTHER_NAME: &str = "refs/ftl/test/two";

/// Leaves a lock on the ref `name`, as a git that was killed `age_seconds` ago would have.
fn leave_lock(repo: &TestRepo, name: &str, age_seconds: u64) -> PathBuf {
    let lock = repo.common_dir().join(format!("{name}.lock"));
    fs::create_dir_all(lock.parent().unwrap()).unwrap();
    let time = SystemTime::now() - Duration::from_secs(age_seconds);
    File::create(&lock).unwrap().set_modified(time).unwrap();
    lock
}

#[test]
fn a_ref_is_created_moved_and_deleted() {
    let repo = TestRepo::new();
    let first = Some(repo.commit_of("first"));
    let second = Some(repo.commit_of("second"));
    for (old, new) in [(None, first), (first, second), (second, None)] {
        repo.move_ref(NAME, old, new).unwrap();
        assert_eq!(repo.resolve(NAME).unwrap(), new);
    }
}

#[test]
fn a_ref_that_is_not_where_the_caller_expects_stays_put() {
    let repo = TestRepo::new();
    let actual = Some(repo.commit_of("actual"));
    let outdated = Some(repo.commit_of("outdated"));
    let wanted = Some(repo.commit_of("wanted"));
    repo.move_ref(NAME, None, actual).unwrap();
    for (old, new) in [(None, wanted), (outdated, wanted), (outdated, None)] {
        let outcome = repo.move_ref(NAME, old, new);
        assert!(matches!(outcome, Err(RepoError::Git { .. })), "{outcome:?}");
        assert_eq!(repo.resolve(NAME).unwrap(), actual);
    }
}

#[test]
fn of_several_racing_moves_exactly_one_wins() {
    let repo = TestRepo::new();
    let start = Some(repo.commit_of("start"));
    repo.move_ref(NAME, None, start).unwrap();
    let targets = ["a", "b", "c", "d"].map(|content| repo.commit_of(content));
    let barrier = &Barrier::new(targets.len());
    let outcomes = std::thread::scope(|scope| {
        let threads = targets.map(|target| {
            let handle = Repo::clone(&repo);
            scope.spawn(move || {
                barrier.wait();
                let has_won = handle.move_ref(NAME, start, Some(target)).is_ok();
                has_won.then_some(target)
            })
        });
        threads.map(|thread| thread.join().unwrap())
    });
    let winners: Vec<_> = outcomes.into_iter().flatten().collect();
    assert_eq!(winners, [repo.resolve(NAME).unwrap().unwrap()]);
}

#[test]
fn a_transaction_that_fails_for_one_ref_moves_none() {
    let repo = TestRepo::new();
    let first = repo.commit_of("first");
    let second = repo.commit_of("second");
    repo.move_ref(OTHER_NAME, None, Some(first)).unwrap();
    let commands = format!("create {NAME} {second}\ncreate {OTHER_NAME} {second}\n");
    assert!(repo.update_refs(commands).is_err());
    assert_eq!(
        repo.resolve_all(&[NAME, OTHER_NAME]).unwrap(),
        [None, Some(first)]
    );
}

#[test]
fn a_stale_lock_on_one_of_ftls_refs_does_not_stop_a_move() {
    let repo = TestRepo::new();
    let commit = Some(repo.commit_of("first"));
    let lock = leave_lock(&repo, NAME, 3600);
    repo.move_ref(NAME, None, commit).unwrap();
    assert_eq!(repo.resolve(NAME).unwrap(), commit);
    assert!(!lock.exists());
}

#[test]
fn a_fresh_lock_and_a_lock_on_the_users_branch_are_left_alone() {
    let repo = TestRepo::new();
    for (name, age_seconds) in [(NAME, 0), ("refs/heads/main", 3600)] {
        let lock = leave_lock(&repo, name, age_seconds);
        assert!(!repo.break_stale_lock(name), "{name}");
        assert!(lock.exists(), "{name}");
    }
}

#[test]
fn a_quarantined_commit_enters_the_repository_only_with_its_ref() {
    let repo = TestRepo::new();
    let tree = repo.tree(&[("file", "1")]);
    let quarantined = Repo::clone(&repo).quarantined();
    let named = quarantined.commit_internally(tree, &[], "named").unwrap();
    let unnamed = quarantined.commit_internally(tree, &[], "unnamed").unwrap();
    let visible = || {
        repo.resolve_all(&[&named.to_string(), &unnamed.to_string()])
            .unwrap()
    };
    assert_eq!(visible(), [None, None]);
    quarantined.move_ref(NAME, None, Some(named)).unwrap();
    assert_eq!(visible(), [Some(named), None]);
}
