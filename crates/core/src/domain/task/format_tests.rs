//! Pins the keys of the stored record and of `--json`, with their order and values.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Heading, RecordError, State, Task, TaskJson, TaskRecord};

/// A task in which every key has a value of its own, so that two fields cannot be swapped unseen.
const FULL: &str = r#"{
    "version": 2,
    "task": "login",
    "state": "applied",
    "branch": "ftl/login",
    "approval": {
        "tip": "1111111111111111111111111111111111111111",
        "proposed": "2222222222222222222222222222222222222222",
        "allowed": ["logo.png"],
        "skipped": ["notes.txt"]
    },
    "applied": {
        "before": "3333333333333333333333333333333333333333",
        "after": "4444444444444444444444444444444444444444"
    },
    "base": "5555555555555555555555555555555555555555",
    "snapshot": "6666666666666666666666666666666666666666",
    "commit": "7777777777777777777777777777777777777777",
    "changes": [
        {"path": "login.py", "status": "added"},
        {"path": "new.py", "status": "renamed", "from": "old.py"}
    ],
    "findings": [
        {"level": "hold", "rule": "install-script", "path": "package.json", "line": 3, "message": "runs code"}
    ],
    "tests": [{"kind": "project", "result": "passed"}],
    "prompt": "add a login form\nwith a password",
    "follow_ups": ["and a logo"],
    "carried": ["app.py"],
    "advice": {"model": "reviewer", "summary": "sound", "security_findings": [], "prompt_adherence": null},
    "generated": {
        "model": "tester",
        "language": "python",
        "commit": "8888888888888888888888888888888888888888",
        "files": ["test_login.py"],
        "repaired": false,
        "kept": true
    },
    "from_branch": "9999999999999999999999999999999999999999",
    "sandbox": "docker",
    "outcome": "timeout",
    "exit_code": 137,
    "withheld": [{"path": "blob", "rule": "binary"}],
    "denied": [{"host": "example.test", "count": 2}],
    "timings_ms": {"agent": 11, "boot": 234},
    "id": "0123456789abcdef",
    "created": "2026-01-02T03:04:05Z",
    "agent": "claude",
    "summary": "ran out of time",
    "left_out": [{"path": "id_rsa", "reason": "key-file"}],
    "admissible": [{"path": "blob", "sha256": "abc", "executable": true}],
    "usage": {"input_tokens": 30, "output_tokens": 40, "dollars": 0.5},
    "model": "large",
    "folder": "web",
    "replaced": ["aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"],
    "earlier": [],
    "attempt": 4,
    "sitting": {
        "checkout": "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb",
        "seed": "fedcba9876543210",
        "spent": {"input_tokens": 10, "output_tokens": 20, "dollars": null}
    }
}"#;

/// The keys that a record may lack, and that are then written as `null`.
const NULLABLE: [&str; 15] = [
    "branch",
    "approval",
    "applied",
    "base",
    "commit",
    "advice",
    "generated",
    "outcome",
    "exit_code",
    "agent",
    "summary",
    "usage",
    "model",
    "folder",
    "attempt",
];

fn full() -> Value {
    serde_json::from_str(FULL).unwrap()
}

fn with_version(mut record: Value, version: u32) -> Value {
    record["version"] = json!(version);
    record
}

fn without(mut record: Value, key: &str) -> Value {
    record.as_object_mut().unwrap().shift_remove(key).unwrap();
    record
}

/// A task of the first version: none of its rounds came from its branch.
fn plain() -> Value {
    with_version(without(full(), "from_branch"), 1)
}

fn load(record: &Value) -> Result<Task, RecordError> {
    TaskRecord::parse(record.to_string().as_bytes()).map(Task::from)
}

/// Compares texts, since the comparison of two `Value`s ignores the order of keys.
#[track_caller]
fn assert_writes(value: &impl Serialize, expected: &Value) {
    assert_eq!(serde_json::to_string(value).unwrap(), expected.to_string());
}

#[test]
fn a_record_is_written_as_it_was_read() {
    for record in [full(), plain()] {
        assert_writes(&TaskRecord::from(load(&record).unwrap()), &record);
    }
}

#[test]
fn keys_that_are_written_only_when_set_survive_a_round_trip() {
    let mut record = plain();
    record["before_turn"] = record["snapshot"].clone();
    record["unresolved"] = json!(["app.py"]);
    record["answer"] = json!("I added the form.");
    record["budget"] = json!({"dollars": 5.0, "tokens": 1000});
    record["after"] = json!({"task": "users", "id": record["id"], "snapshot": record["base"]});
    assert_writes(&TaskRecord::from(load(&record).unwrap()), &record);
}

#[test]
fn a_task_with_earlier_rounds_survives_a_round_trip() {
    let mut task = load(&full()).unwrap();
    task.start_round(task.resume.checkout).unwrap();
    task.start_turn("and a logout button".into()).unwrap();
    let json = serde_json::to_vec_pretty(&TaskRecord::from(task.clone())).unwrap();
    assert_eq!(Task::from(TaskRecord::parse(&json).unwrap()), task);
}

#[test]
fn the_view_has_the_same_keys_and_always_the_first_version() {
    for record in [full(), plain()] {
        let task = load(&record).unwrap();
        assert_writes(&TaskJson::of(&task), &with_version(record, 1));
    }
}

#[test]
fn an_earlier_round_from_the_branch_raises_only_the_outermost_version_of_the_record() {
    let mut record = plain();
    record["earlier"] = json!([with_version(full(), 1)]);
    let task = load(&record).unwrap();
    assert_writes(&TaskJson::of(&task), &record);
    assert_writes(&TaskRecord::from(task), &with_version(record, 2));
}

#[test]
fn the_version_falls_again_once_no_round_is_from_the_branch() {
    let mut task = load(&full()).unwrap();
    task.from_branch = None;
    assert_writes(&TaskRecord::from(task), &plain());
}

#[test]
fn optional_keys_get_their_defaults_and_unknown_keys_are_ignored() {
    let mut sparse = without(plain(), "replaced");
    let mut expected = plain();
    expected["replaced"] = json!([]);
    for key in NULLABLE {
        sparse = without(sparse, key);
        expected[key] = Value::Null;
    }
    sparse["unknown"] = json!(true);
    let task = load(&sparse).unwrap();
    assert_writes(&TaskJson::of(&task), &expected);
    assert_writes(&TaskRecord::from(task), &expected);
}

#[test]
fn a_record_that_lacks_any_other_key_is_damaged() {
    let record = plain();
    let keys = record.as_object().unwrap().keys().map(String::as_str);
    for key in keys.filter(|key| *key != "replaced" && !NULLABLE.contains(key)) {
        let loaded = load(&without(plain(), key));
        assert!(matches!(loaded, Err(RecordError::Damaged(_))), "{key}");
    }
    assert!(matches!(
        TaskRecord::parse(b"{"),
        Err(RecordError::Damaged(_))
    ));
}

#[test]
fn a_record_from_a_newer_ftl_is_refused_whatever_else_it_holds() {
    for record in [with_version(full(), 3), json!({"version": 3})] {
        assert!(matches!(load(&record), Err(RecordError::Newer(3))));
    }
}

#[test]
fn a_heading_has_the_version_of_its_record_and_the_first_line_of_the_prompt() {
    for record in [full(), plain()] {
        let expected = json!({
            "version": record["version"],
            "task": "login",
            "state": "applied",
            "files": 2,
            "created": "2026-01-02T03:04:05Z",
            "title": "add a login form",
            "id": record["id"],
            "snapshot": record["snapshot"],
            "commit": record["commit"],
            "outcome": "timeout",
            "tests": "passed",
            "is_blocked": false,
            "usage": record["usage"],
        });
        assert_writes(&Heading::of(&load(&record).unwrap()), &expected);

        let heading = Heading::parse(&expected.to_string()).unwrap();
        assert_eq!(heading.state, State::Applied);
        assert!(Heading::parse(&with_version(expected, 3).to_string()).is_none());
    }
    assert!(Heading::parse("").is_none());
}
