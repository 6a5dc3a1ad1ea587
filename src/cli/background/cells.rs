//! The short texts that describe a task in `ftl list` and `ftl watch`.

use ftl_core::domain::task::{Activity, Outcome, State};
use ftl_core::domain::test_run::TestResult;

use crate::flow::background::overview::Row;

/// What a running task is doing, or else how it ended.
pub fn result(row: &Row) -> String {
    let Some(activity) = row.activity() else {
        return ending(row);
    };
    match row.turns.len() - 1 {
        0 => activity.to_string(),
        queued => format!("{activity}, {queued} queued"),
    }
}

/// All that is wrong with a task whose turn has ended, or else that it is fine.
pub fn ending(row: &Row) -> String {
    let heading = &row.heading;
    let outcome = heading.outcome.filter(|&outcome| outcome != Outcome::Ok);
    let mut parts = Vec::from_iter(outcome.map(|outcome| outcome.to_string()));
    let is_blocked = heading.is_blocked && heading.state == State::Pending;
    let notes = [
        (heading.tests == Some(TestResult::Failed), "tests failed"),
        (heading.tests == Some(TestResult::NotRun), "tests not run"),
        (heading.tests == Some(TestResult::Passed), "tests passed"),
        (is_blocked, "blocked"),
        (!row.conflicts.is_empty(), "conflicts"),
    ];
    parts.extend(
        notes
            .iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, note)| note.to_string()),
    );
    match heading.outcome {
        _ if !parts.is_empty() => parts.join(", "),
        Some(_) => "ok".into(),
        None => "-".into(),
    }
}

/// Whether anything in [`ending`] is bad news.
pub fn is_troubled(row: &Row) -> bool {
    let heading = &row.heading;
    heading
        .outcome
        .is_some_and(|outcome| outcome != Outcome::Ok)
        || heading
            .tests
            .is_some_and(|tests| tests != TestResult::Passed)
        || heading.is_blocked
        || !row.conflicts.is_empty()
}

/// The dollars that the task has cost, or its tokens if their price is unknown.
pub fn cost(row: &Row) -> String {
    let Some(usage) = row.usage() else {
        return "-".into();
    };
    match (
        usage.dollars,
        usage.input_tokens.saturating_add(usage.output_tokens),
    ) {
        (Some(dollars), _) if dollars > 0.0 && dollars < 0.005 => "<$0.01".into(),
        (Some(dollars), _) => format!("${dollars:.2}"),
        (None, tokens @ ..10_000) => format!("{tokens} tokens"),
        (None, tokens) => format!("{}k tokens", tokens / 1000),
    }
}

/// The last thing that a running task did, or what it waits for. For any other, its request.
pub fn last_step(row: &Row) -> String {
    match (row.turns.first(), row.question()) {
        (_, Some(question)) => format!("asks for {}", question.host),
        (Some(turn), _) if turn.activity == Activity::Waiting => "its UI waits for you".into(),
        (Some(turn), _) => turn
            .last_step
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" "),
        (None, _) => row.heading.title.clone(),
    }
}

pub fn age(row: &Row) -> String {
    match row.age().as_secs() {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} d", seconds / 86_400),
    }
}
