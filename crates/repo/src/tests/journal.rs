//! The journal that `ftl undo` reads.

use serde_json::{Value, json};

use super::support::TestRepo;
use crate::journal::{Direction, KEPT_STEPS, UndoStep, UnfinishedMove};

/// The journal of a repository's main working tree.
const JOURNAL: &str = "refs/ftl/undo/e3b0c44298fc1c14";

fn new_step(repo: &TestRepo, label: &str) -> UndoStep {
    UndoStep {
        label: label.into(),
        task: None,
        source: None,
        tip: None,
        snapshot: None,
        before: repo.commit_of(&format!("before {label}")),
        after: repo.commit_of(&format!("after {label}")),
        head: None,
        branch: Some("refs/heads/main".into()),
        started_at: None,
    }
}

/// Returns the change to the working tree that makes `step` for the first time.
fn doing(step: &UndoStep) -> UnfinishedMove {
    UnfinishedMove {
        direction: Direction::Do,
        from: step.before,
        to: step.after,
        head: None,
        branch: step.branch.clone(),
        started_at: None,
    }
}

fn push(repo: &TestRepo, step: &UndoStep) {
    repo.push_step(step.clone(), doing(step)).unwrap();
}

fn latest_json(repo: &TestRepo) -> Value {
    let top = repo.resolve(JOURNAL).unwrap().unwrap();
    serde_json::from_slice(&repo.commit(top).unwrap().message).unwrap()
}

#[test]
fn steps_are_listed_and_popped_newest_first() {
    let repo = TestRepo::new();
    let first = new_step(&repo, "first");
    let second = new_step(&repo, "second");
    push(&repo, &first);
    push(&repo, &second);
    assert_eq!(repo.steps(9).unwrap(), [second.clone(), first.clone()]);
    assert_eq!(repo.steps(1).unwrap(), [second]);

    repo.pop_step().unwrap();
    assert_eq!(repo.steps(9).unwrap(), [first]);
    repo.pop_step().unwrap();
    assert_eq!(repo.resolve(JOURNAL).unwrap(), None);
    // Popping an empty journal is no error.
    repo.pop_step().unwrap();
    assert_eq!(repo.latest_step().unwrap(), None);
}

#[test]
fn a_step_is_unfinished_until_it_is_amended() {
    let repo = TestRepo::new();
    let first = new_step(&repo, "first");
    let second = new_step(&repo, "second");
    push(&repo, &first);
    push(&repo, &second);
    assert_eq!(
        repo.latest_step().unwrap(),
        Some((second.clone(), Some(doing(&second))))
    );

    repo.amend_step(second.clone(), None).unwrap();
    assert_eq!(repo.latest_step().unwrap(), Some((second.clone(), None)));
    assert_eq!(repo.steps(9).unwrap(), [second, first]);
}

#[test]
fn an_entry_is_stored_under_its_fixed_keys() {
    let repo = TestRepo::new();
    let step = new_step(&repo, "first");
    push(&repo, &step);
    let before = step.before.to_string();
    let after = step.after.to_string();
    let expected = json!({
        "version": 1,
        "previous": null,
        "step": {
            "label": "first",
            "task": null,
            "source": null,
            "snapshot": null,
            "before": before,
            "after": after,
            "head": null,
            "branch": "refs/heads/main",
            "started_at": null,
        },
        "under_way": {
            "direction": "do",
            "from": before,
            "to": after,
            "head": null,
            "branch": "refs/heads/main",
            "started_at": null,
        },
    });
    assert_eq!(latest_json(&repo), expected);
}

#[test]
fn the_journal_and_a_rescue_keep_the_users_files_from_being_pruned() {
    let repo = TestRepo::new();
    let step = new_step(&repo, "first");
    let rescued = repo.commit_of("rescued");
    let unused = repo.commit_of("unused");
    push(&repo, &step);
    repo.amend_step(step.clone(), None).unwrap();
    repo.rescue(rescued).unwrap();
    repo.run_git(&["prune", "--expire=now"]);
    let survivors = [step.before, step.after, rescued, unused]
        .map(|commit| repo.resolve(&commit.to_string()).unwrap());
    assert_eq!(
        survivors,
        [Some(step.before), Some(step.after), Some(rescued), None]
    );
}

#[test]
fn an_entry_that_is_damaged_or_from_a_newer_ftl_is_refused() {
    let repo = TestRepo::new();
    let step = new_step(&repo, "first");
    push(&repo, &step);
    let tree = repo.tree_of(step.after).unwrap();
    let mut newer = latest_json(&repo);
    newer["version"] = json!(2);
    for message in [newer.to_string(), "not JSON".to_owned()] {
        let entry = repo.commit_internally(tree, &[], &message).unwrap();
        repo.run_git(&["update-ref", JOURNAL, &entry.to_string()]);
        assert_eq!(
            repo.latest_step().unwrap_err().to_string(),
            format!(
                "cannot use the repository: the journal that `ftl undo` reads is damaged, or a \
                 newer FTL wrote it; `git update-ref -d {JOURNAL}` starts a new one"
            )
        );
    }
}

#[test]
fn trimming_drops_the_oldest_steps_and_the_journals_of_removed_working_trees() {
    let repo = TestRepo::new();
    let template = new_step(&repo, "any");
    let mut steps = Vec::new();
    for number in 0..KEPT_STEPS + 2 {
        let step = UndoStep {
            label: number.to_string(),
            ..template.clone()
        };
        push(&repo, &step);
        steps.push(step);
    }
    let orphan = "refs/ftl/undo/0123456789abcdef";
    repo.run_git(&["update-ref", orphan, JOURNAL]);

    repo.trim_journals().unwrap();
    steps.reverse();
    steps.truncate(KEPT_STEPS);
    assert_eq!(repo.steps(usize::MAX).unwrap(), steps);
    assert_eq!(repo.resolve(orphan).unwrap(), None);
}
